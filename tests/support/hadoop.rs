//! A real HDFS on loopback, driven through `tests/servers/hadoop/Cluster.java`.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use flumen_engine::testkit::eventually;

use super::java::Peer;
use super::server::{Server, shared_folder};
use super::{Project, free_port};

pub struct Hadoop {
    pub folder: PathBuf,
    /// The port of the first NameNode.
    pub port: u16,
    control: u16,
    server: Server,
}

#[derive(Debug)]
pub struct HdfsFile {
    pub path: String,
    pub length: u64,
    pub owner: String,
    pub is_closed: bool,
}

impl Hadoop {
    /// Starts a `plain`, `pair` or `kerberos` cluster, with blocks of 1 MiB, in a folder `name`.
    #[track_caller]
    pub fn start(kind: &str, name: &str) -> Option<Self> {
        let (peer, folder) = (Peer::find("hadoop")?, shared_folder(&format!("hadoop-{name}")));
        let ports = [free_port(), free_port(), free_port()];
        let mut java = peer.java(&folder);
        java.args(["-Xmx512m", "-Ddfs.blocksize=1m"]).arg(peer.file("Cluster.java")).arg(kind);
        let mut server = Server::start(java.args(ports.map(|port| port.to_string())));
        server.wait_for_port(ports[0]);
        Some(Self { folder, port: ports[1], control: ports[0], server })
    }

    /// The cluster for tests that leave its daemons alone.
    #[track_caller]
    pub fn shared() -> Option<&'static Self> {
        static SHARED: OnceLock<Option<Hadoop>> = OnceLock::new();
        Peer::find("hadoop")?;
        SHARED.get_or_init(|| Self::start("plain", "shared")).as_ref()
    }

    /// `flumen` with these arguments, as a client of this cluster.
    pub fn client(&self, project: &Project, arguments: &str) -> Command {
        let mut command = project.command(arguments);
        command.env("HADOOP_CONF_DIR", self.folder.join("conf")).env("HADOOP_USER_NAME", "agent");
        command.env("KRB5_CONFIG", self.folder.join("krb5.conf"));
        command.env("KRB5CCNAME", project.path("tickets"));
        command
    }

    pub fn log(&self) -> String {
        self.server.log()
    }

    /// The answer to one of the commands in `Cluster.java`.
    #[track_caller]
    pub fn ask(&self, command: &str) -> String {
        let mut socket = TcpStream::connect(("127.0.0.1", self.control)).unwrap();
        writeln!(socket, "{command}").unwrap();
        let mut answer = Vec::new();
        socket.read_to_end(&mut answer).unwrap();
        let answer = String::from_utf8_lossy(&answer);
        let end = &answer[answer.floor_char_boundary(answer.len().saturating_sub(4000))..];
        answer.strip_suffix("done").unwrap_or_else(|| panic!("{command}: {end}")).to_owned()
    }

    /// The files below a folder, hidden ones too, in the order of their paths.
    #[track_caller]
    pub fn files(&self, folder: &str) -> Vec<HdfsFile> {
        let file = |line: &str| {
            let [state, owner, length, path] = line.rsplitn(4, ' ').collect::<Vec<_>>()[..] else {
                panic!("{line}")
            };
            let (path, owner) = (path.to_owned(), owner.to_owned());
            HdfsFile { path, length: length.parse().unwrap(), owner, is_closed: state == "closed" }
        };
        self.ask(&format!("list {folder}")).lines().map(file).collect()
    }

    /// The events in those files, as Hadoop's codecs and SequenceFile reader give them.
    #[track_caller]
    pub fn lines(&self, folder: &str) -> Vec<String> {
        self.ask(&format!("read {folder}")).lines().map(str::to_owned).collect()
    }

    /// Waits until the visible files below a folder hold this many synced bytes.
    #[track_caller]
    pub fn wait_for_bytes(&self, folder: &str, bytes: usize) {
        eventually(&format!("{folder} has {bytes} bytes"), || {
            let visible = self.files(folder).into_iter().filter(|file| !file.path.contains("/."));
            visible.map(|file| file.length).sum::<u64>() >= bytes as u64
        });
    }
}
