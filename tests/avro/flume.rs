//! Avro RPC with the real Flume.

use std::collections::BTreeSet;

use flumen_engine::testkit::shared_file;
use serde_json::{Value, json};

use super::{Collector, MEMORY, bodies, events};
use crate::support::java::Peer;
use crate::support::server::{Server, run};
use crate::support::{Project, free_port, numbered, text};

/// Flume takes each flow from one flumen sink, and hands it back to one flumen source.
#[test]
fn events_pass_through_flume_and_back_in_every_mode() {
    const COUNT: usize = 3000;
    let Some(flume) = Peer::find("flume") else { return };
    let project = Project::new();
    for arguments in [
        "-genkeypair -keyalg RSA -dname CN=agent -keystore own.p12",
        "-exportcert -file own.der -keystore own.p12",
        "-importcert -noprompt -file own.der -keystore trusted.p12",
    ] {
        let mut keytool = std::process::Command::new("keytool");
        keytool.args(arguments.split(' ')).args(["-storepass", "sesame"]);
        run(keytool.current_dir(project.path("")));
    }
    let flows = [("none", false), ("deflate", false), ("none", true), ("deflate", true)];
    let lists = "a.sources = r0 r1 r2 r3\na.channels = c0 c1 c2 c3\na.sinks = k0 k1 k2 k3\n";
    let mut flumes = lists.to_owned();
    let mut ours = "a.sources = in r0 r1 r2 r3
        a.channels = c0 c1 c2 c3 d0 d1 d2 d3
        a.sinks = k0 k1 k2 k3 f0 f1 f2 f3
        a.sources.in.type = exec
        a.sources.in.command = cat lines
        a.sources.in.channels = c0 c1 c2 c3
        a.sources.in.interceptors = i
        a.sources.in.interceptors.i.type = static
        a.sources.in.interceptors.i.value = café\n"
        .to_owned();
    let mut flume_ports = Vec::new();
    for (n, (compression, ssl)) in flows.into_iter().enumerate() {
        let hop = |from: u16, into: char, to: u16, batch: usize| {
            format!(
                "a.sources.r{n}.type = avro
                a.sources.r{n}.bind = 127.0.0.1
                a.sources.r{n}.port = {from}
                a.sources.r{n}.channels = {into}{n}
                a.sources.r{n}.compression-type = {compression}
                a.sources.r{n}.ssl = {ssl}
                a.sources.r{n}.keystore = own.p12
                a.sources.r{n}.keystore-password = sesame
                a.channels.c{n}.type = memory
                a.channels.c{n}.capacity = {COUNT}
                a.channels.c{n}.transactionCapacity = 100
                a.sinks.k{n}.type = avro
                a.sinks.k{n}.channel = c{n}
                a.sinks.k{n}.hostname = 127.0.0.1
                a.sinks.k{n}.port = {to}
                a.sinks.k{n}.batch-size = {batch}
                a.sinks.k{n}.compression-type = {compression}
                a.sinks.k{n}.ssl = {ssl}
                a.sinks.k{n}.truststore = trusted.p12
                a.sinks.k{n}.truststore-password = sesame\n"
            )
        };
        let (flume_port, own_port) = (free_port(), free_port());
        flumes += &hop(flume_port, 'c', own_port, 100);
        // Flume fails every call above its `transactionCapacity`.
        ours += &hop(own_port, 'd', flume_port, if n == 0 { 1000 } else { 100 });
        ours += &format!(
            "a.channels.d{n}.type = file\na.sinks.f{n}.type = file_roll\na.sinks.f{n}.channel = d{n}
            a.sinks.f{n}.sink.directory = out{n}\na.sinks.f{n}.sink.serializer = json\n"
        );
        flume_ports.push(flume_port);
    }
    let mut lines = numbered(0..COUNT);
    lines[7] = "long ".repeat(100_000);
    project.write("lines", text(&lines));
    project.write("flume.conf", flumes);
    project.write("a.conf", ours);

    let agent = project.start("-f a.conf");
    let arguments = ["org.apache.flume.node.Application", "-n", "a", "-f", "flume.conf"];
    let mut server = Server::start(flume.java(&project.path("")).args(arguments));
    flume_ports.into_iter().for_each(|port| server.wait_for_port(port));
    let folders = ["out0", "out1", "out2", "out3"];
    folders.into_iter().for_each(|folder| drop(project.wait_for_lines(folder, COUNT)));
    server.stop();
    agent.stop();
    for folder in folders {
        let events = events(&project, folder);
        assert!(bodies(&events) == lines, "{folder}");
        assert!(events.iter().all(|event| event["headers"] == json!({"key": "café"})), "{folder}");
    }
}

#[test]
fn flumes_log4j_appender_is_heard() {
    let Some(flume) = Peer::find("flume") else { return };
    let collector = Collector::start("", MEMORY);
    let mut java = flume.java(&collector.project.path(""));
    run(java.arg(flume.file("Log.java")).arg(collector.port.to_string()));
    let events = collector.finish(3);
    assert_eq!(bodies(&events), ["café 0", "café 1", "café 2"]);
    assert_eq!(events[0]["headers"]["flume.client.log4j.log.level"], "30000");

    let Some(recorded) = shared_file("flume/golden/rpc/log4j-appender-event.json") else { return };
    let names = |event: &Value| -> BTreeSet<_> {
        event["headers"].as_object().unwrap().keys().cloned().collect()
    };
    assert_eq!(names(&events[0]), names(&recorded.parse::<Value>().unwrap()[0]));
}
