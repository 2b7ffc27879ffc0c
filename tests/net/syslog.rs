use std::io::Write;
use std::net::TcpStream;
use std::process::Command;

use serde_json::json;

use super::{Server, run};
use crate::support::{free_port, lacks};

fn logger(server: &Server, arguments: &str, message: &str) {
    let mut command = Command::new("logger");
    command.args([
        "-n",
        "127.0.0.1",
        "-P",
        &server.port.to_string(),
        "-t",
        "app",
        "-p",
        "mail.err",
    ]);
    assert!(run(command.args(arguments.split(' ')).arg(message)).status.success());
}

#[test]
fn logger_is_understood_in_each_of_its_forms() {
    if lacks(&["logger"]) {
        return;
    }
    let started = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    for (source, arguments, message, body) in [
        ("syslogtcp", "--tcp --rfc3164", "hello", "app: hello"),
        ("syslogtcp", "--tcp --rfc5424=notq", "hello", "app - - - hello"),
        ("syslogtcp", "--tcp --rfc5424=notq --octet-count", "a\nb", "app - - - a\nb"),
        ("syslogudp", "--udp --rfc3164", "a\nb", "app: a\nb"),
        ("syslogudp", "--udp --rfc5424=notq", "hello", "app - - - hello"),
    ] {
        let server = Server::start_for_events(&format!("type: {source}, port: PORT"));
        logger(&server, arguments, message);
        let event = &server.events(1)[0];
        let header = |name| event["headers"][name].as_str().unwrap();
        assert_eq!(event["body"], body, "{arguments}");
        assert_eq!(["Facility", "Severity", "priority"].map(header), ["2", "3", "19"]);
        let delay = header("timestamp").parse::<u64>().unwrap().abs_diff(started);
        assert!(delay < 600_000 && !header("host").is_empty(), "{event}");
    }
}

#[test]
fn each_port_has_its_header_and_its_charset() {
    let other = free_port();
    let server = Server::start_for_events(&format!(
        "type: multiport_syslogtcp, ports: [PORT, {other}], portHeader: port, clientIPHeader: host, \
         clientHostnameHeader: name, charset.port.{other}: ISO-8859-1, keepFields: priority"
    ));
    server.exchange("<14>1 - web café\n");
    server.events(1);
    TcpStream::connect(("127.0.0.1", other)).unwrap().write_all(b"<14>1 - web caf\xE9\n").unwrap();
    let event = |port: u16| {
        json!({"body": "<14>café", "headers": {
            "Facility": "1", "Severity": "6", "Priority": "14", "Version": "1",
            "host": "127.0.0.1", "name": "localhost", "port": port.to_string(),
        }})
    };
    assert_eq!(server.events(2), [server.port, other].map(event));
}

#[test]
fn a_datagram_arrives_whole_with_its_sender() {
    let server = Server::start_for_events("type: syslogudp, port: PORT, clientIPHeader: from");
    let long = "x".repeat(60_000);
    server.send_datagram("\n");
    server.send_datagram(format!("<14>1 - web {long}\0"));
    let event = &server.events(1)[0];
    assert!(event["body"] == long && event["headers"]["from"] == "127.0.0.1");
}

#[test]
fn a_stop_keeps_all_that_open_connections_have_sent() {
    let server = Server::start_for_events("type: syslogtcp, port: PORT");
    let mut streams = [(); 20].map(|()| server.connect());
    for stream in &mut streams {
        stream.write_all(b"<14>1 - web whole\n<14>1 - web hal").unwrap();
    }
    let events = super::events(&server.stop(), 40);
    let is_cut =
        |event: &&serde_json::Value| event["headers"]["flume.syslog.status"] == "Incomplete";
    let cut: Vec<_> = events.iter().filter(is_cut).map(|event| &event["body"]).collect();
    assert_eq!((events.len(), cut), (40, vec![&json!("hal"); 20]));
}
