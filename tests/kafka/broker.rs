//! A real Kafka broker on loopback, and Kafka's Java client to fill and read it.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, OnceLock};

use crate::support::free_port;
use crate::support::java::Peer;
use crate::support::server::{Server, run, shared_folder};

/// That of the user `ann` and of the stores.
pub const PASSWORD: &str = "open-sesame";

pub struct Broker {
    peer: Peer,
    /// It holds `key.p12`, `trust.p12` and `certificate.pem` if the broker is the shared one.
    pub folder: PathBuf,
    /// The port of each listener, by its protocol.
    ports: BTreeMap<&'static str, u16>,
    server: Mutex<Option<Server>>,
    client: Mutex<Child>,
}

#[derive(Debug)]
pub struct Record {
    pub partition: u32,
    pub timestamp: i64,
    pub key: String,
    pub headers: String,
    pub value: String,
}

impl Broker {
    /// The broker for tests that do not stop it. Each uses topics and groups of its own.
    pub fn shared() -> Option<&'static Self> {
        static SHARED: OnceLock<Broker> = OnceLock::new();
        let peer = Peer::find("kafka")?;
        Some(
            SHARED.get_or_init(|| {
                Self::create(peer, "kafka", &["SSL", "SASL_PLAINTEXT", "SASL_SSL"])
            }),
        )
    }

    pub fn of_its_own(name: &str) -> Option<Self> {
        Some(Self::create(Peer::find("kafka")?, name, &[]))
    }

    fn create(peer: Peer, name: &str, secure: &[&'static str]) -> Self {
        let folder = shared_folder(name);
        let protocols = ["PLAINTEXT", "CONTROLLER"].iter().chain(secure);
        let ports: BTreeMap<_, _> = protocols.map(|protocol| (*protocol, free_port())).collect();
        let listeners: Vec<_> =
            ports.iter().map(|(protocol, port)| format!("{protocol}://127.0.0.1:{port}")).collect();
        let mut config = fs::read_to_string(peer.file("server.properties")).unwrap();
        config += &format!("listeners={}\n", listeners.join(","));
        config += &format!("controller.quorum.voters=1@127.0.0.1:{}\n", ports["CONTROLLER"]);
        if !secure.is_empty() {
            config += &secured(&folder);
        }
        fs::write(folder.join("server.properties"), config).unwrap();
        let format = format!(
            "kafka.tools.StorageTool format -c server.properties -t Zmx1bWVuLXRlc3RzLTAwMA \
             --add-scram SCRAM-SHA-512=[name=ann,password={PASSWORD}]"
        );
        run(peer.java(&folder).args(format.split_whitespace()));

        let mut client = peer.java(&folder);
        client.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=error").arg(peer.file("Client.java"));
        client.arg(format!("127.0.0.1:{}", ports["PLAINTEXT"]));
        let client = client.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap().into();
        let broker = Self { peer, folder, ports, server: Mutex::default(), client };
        broker.start();
        broker
    }

    pub fn start(&self) {
        let arguments = ["-Xmx512m", "kafka.Kafka", "server.properties"];
        let mut server = Server::start(self.peer.java(&self.folder).args(arguments));
        server.wait_for_log("Kafka Server started");
        *self.server.lock().unwrap() = Some(server);
    }

    pub fn kill(&self) {
        *self.server.lock().unwrap() = None;
    }

    pub fn port(&self, protocol: &str) -> u16 {
        self.ports[protocol]
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port("PLAINTEXT"))
    }

    fn ask(&self, words: &[&str]) -> Vec<String> {
        let mut client = self.client.lock().unwrap();
        writeln!(client.stdin.as_mut().unwrap(), "{}", words.join("\t")).unwrap();
        let mut lines = BufReader::new(client.stdout.as_mut().unwrap()).lines();
        let next = || lines.next().expect("the Java client has failed").unwrap();
        std::iter::repeat_with(next).take_while(|line| !line.is_empty()).collect()
    }

    /// `settings` are as in `a=1,b=2`.
    pub fn create_topic(&self, topic: &str, partitions: usize, settings: &str) {
        self.ask(&["create", topic, &partitions.to_string(), settings]);
    }

    pub fn delete_topic(&self, topic: &str) {
        self.ask(&["delete", topic]);
    }

    /// Writes `prefix n` for each number, to partition n modulo their count.
    pub fn fill(&self, topic: &str, prefix: &str, numbers: Range<usize>) {
        self.ask(&["fill", topic, prefix, &numbers.start.to_string(), &numbers.end.to_string()]);
    }

    /// Each record is as in `key|a=1,b=2|value`.
    pub fn send(&self, topic: &str, records: &[&str]) {
        self.ask(&[&["send", topic], records].concat());
    }

    pub fn records(&self, topic: &str) -> Vec<Record> {
        let parse = |line: &String| {
            let mut fields = line.splitn(5, '\t').map(str::to_owned);
            let mut next = || fields.next().unwrap();
            let (partition, timestamp) = (next().parse().unwrap(), next().parse().unwrap());
            Record { partition, timestamp, key: next(), headers: next(), value: next() }
        };
        self.ask(&["read", topic]).iter().map(parse).collect()
    }

    pub fn values(&self, topic: &str) -> Vec<String> {
        self.records(topic).into_iter().map(|record| record.value).collect()
    }

    /// The offsets of a group that reads one topic, by partition.
    pub fn committed(&self, group: &str) -> BTreeMap<usize, usize> {
        let lines = self.ask(&["committed", group]);
        let pairs = lines.iter().filter_map(|line| line.split_once('\t'));
        pairs
            .map(|(partition, offset)| (partition.parse().unwrap(), offset.parse().unwrap()))
            .collect()
    }

    pub fn committed_count(&self, group: &str) -> usize {
        self.committed(group).values().sum()
    }

    /// Sets a group's offsets to 0, as an operator's tool would.
    pub fn rewind(&self, group: &str, keeps_metadata: bool) {
        self.ask(&["rewind", group, if keeps_metadata { "keep" } else { "drop" }]);
    }

    /// The ids of the members that have partitions. The group must exist.
    pub fn members(&self, group: &str) -> Vec<String> {
        self.ask(&["members", group])
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        let client = self.client.get_mut().unwrap_or_else(|poisoned| poisoned.into_inner());
        _ = client.kill();
        _ = client.wait();
    }
}

/// Makes one certificate that serves the broker and its clients, and returns the broker's settings.
fn secured(folder: &std::path::Path) -> String {
    for arguments in [
        "-genkeypair -keystore key.p12 -keyalg EC -dname CN=test -ext san=ip:127.0.0.1",
        "-exportcert -keystore key.p12 -rfc -file certificate.pem",
        "-importcert -keystore trust.p12 -noprompt -file certificate.pem",
    ] {
        let mut keytool = Command::new("keytool");
        run(keytool.current_dir(folder).args(arguments.split(' ')).args(["-storepass", PASSWORD]));
    }
    let mut config = format!(
        "ssl.keystore.location=key.p12\nssl.keystore.password={PASSWORD}
         ssl.truststore.location=trust.p12\nssl.truststore.password={PASSWORD}
         listener.name.ssl.ssl.client.auth=required\nsasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512\n"
    );
    for listener in ["listener.name.sasl_plaintext", "listener.name.sasl_ssl"] {
        config += &format!(
            "{listener}.plain.sasl.jaas.config=\
               org.apache.kafka.common.security.plain.PlainLoginModule required user_ann=\"{PASSWORD}\";
             {listener}.scram-sha-512.sasl.jaas.config=\
               org.apache.kafka.common.security.scram.ScramLoginModule required;\n"
        );
    }
    config
}
