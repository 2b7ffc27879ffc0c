//! The tooling that runs real servers for other tests.

use std::net::TcpStream;

use crate::support::java::Peer;
#[cfg(any(feature = "mysql", feature = "sql"))]
use crate::support::mysql::{Flavour, MySql};
use crate::support::server::Server;
use crate::support::{Project, free_port};

#[test]
fn a_java_server_ends_when_it_is_dropped() {
    let Some(flume) = Peer::find("flume") else { return };
    let (project, port) = (Project::new(), free_port());
    project.write(
        "flume.conf",
        format!(
            "a.sources = r\na.channels = c\na.channels.c.type = memory\na.sources.r.channels = c
             a.sources.r.type = avro\na.sources.r.bind = 127.0.0.1\na.sources.r.port = {port}"
        ),
    );
    let arguments = ["org.apache.flume.node.Application", "-n", "a", "-f", "flume.conf"];
    let mut server = Server::start(flume.java(&project.path("")).args(arguments));
    server.wait_for_port(port);
    drop(server);
    assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
}

#[cfg(any(feature = "mysql", feature = "sql"))]
#[test]
fn a_database_server_keeps_its_data_when_it_is_killed() {
    for flavour in [Flavour::MariaDb, Flavour::MySql] {
        let Some(mut server) = MySql::start(flavour, &[]) else { continue };
        server.query("CREATE DATABASE kept; FLUSH LOGS");
        server.kill();
        server.resume();
        assert_eq!(server.query("SHOW DATABASES LIKE 'kept'"), ["kept"]);
    }
}
