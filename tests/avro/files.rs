//! Files of the avro_event serializer, read by Avro's own Java library.

use std::path::PathBuf;

use flumen_engine::plugin::Serializer;
use flumen_engine::testkit::{build, eventually, shared_path};
use flumen_engine::{BatchBuilder, testkit::shared_file};
use serde_json::Value;

use super::{bodies, sequence};
use crate::support::Project;
use crate::support::java::Peer;
use crate::support::server::run;

const CODECS: [&str; 6] = ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"];

fn read(flume: &Peer, project: &Project, files: &[PathBuf]) -> Vec<Value> {
    let output = run(flume.java(&project.path("")).arg(flume.file("ReadAvro.java")).args(files));
    output.lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn every_codec_holds_what_flumes_file_holds() {
    let Some(flume) = Peer::find("flume") else { return };
    let Some(input) = shared_file("flume/golden/serializers/input.json") else { return };
    let mut builder = BatchBuilder::default();
    for event in serde_json::from_str::<Vec<Value>>(&input).unwrap() {
        let mut new = builder.push(event["body"].as_str().unwrap().as_bytes());
        for (name, value) in event["headers"].as_object().unwrap() {
            new.header(name, value.as_str().unwrap());
        }
    }
    let (project, batch) = (Project::new(), builder.finish());
    let mut files = vec![shared_path("flume/golden/serializers/avro_event.avro").unwrap()];
    for codec in CODECS {
        let settings =
            format!("type = avro_event\ncompressionCodec = {codec}\nsyncIntervalBytes = 100");
        let (serializer, mut out) = (build::<dyn Serializer>(&settings).unwrap(), Vec::new());
        serializer.begin_file(&mut out);
        serializer.serialize(&batch.slice(0..1), &mut out).unwrap();
        serializer.serialize(&batch.slice(1..4), &mut out).unwrap();
        project.write(codec, out);
        files.push(project.path(codec));
    }
    let events = read(&flume, &project, &files);
    assert_eq!(events.len(), 4 * files.len());
    for (index, own) in events[4..].iter().enumerate() {
        assert_eq!(own["codec"], CODECS[index / 4]);
        for part in ["schema", "headers", "body"] {
            assert_eq!(own[part], events[index % 4][part]);
        }
    }
}

#[test]
fn files_are_whole_and_hold_each_event_once_after_kills() {
    const COUNT: usize = 100_000;
    let Some(flume) = Peer::find("flume") else { return };
    let project = Project::new();
    let configure = |count: usize, sinks: &str| {
        let source = format!("sources.r: {{type: seq, totalEvents: {count}, channels: c}}");
        project.write("a.yaml", format!("a:\n  {source}\n  channels.c: {{type: file}}\n  {sinks}"));
    };
    configure(COUNT, "");
    project.run("agent -f a.yaml --once");
    let sink = "directory: out, rollInterval: 0, serializer: avro_event, serializer.compressionCodec: deflate";
    configure(0, &format!("sinks.k: {{type: file_roll, channel: c, sink: {{{sink}}}}}"));
    let written = || -> u64 {
        project.files("out").iter().filter_map(|file| Some(file.metadata().ok()?.len())).sum()
    };
    for bytes in [1, 60_000, 120_000] {
        let agent = project.start("-f a.yaml");
        eventually("more is written", || written() >= bytes);
        agent.kill();
        // As if the kill had come in the middle of a write.
        let last = project.files("out").pop().unwrap();
        if bytes == 1 {
            project.append(last.to_str().unwrap(), b"\x80\x01\xfe\x07half a block");
        }
    }
    project.succeed("agent -f a.yaml --once");
    assert!(bodies(&read(&flume, &project, &project.files("out"))) == sequence(COUNT));
}

#[test]
fn what_cannot_be_written_is_refused_by_name() {
    for (settings, expected) in [
        (
            "type = org.apache.flume.sink.hdfs.AvroEventSerializer$Builder",
            "in a schema that the events name",
        ),
        ("type = avro_event\ncompressionCodec = lzo", "snappy"),
    ] {
        let report = build::<dyn Serializer>(settings).err().unwrap();
        assert!(report.contains(expected), "{report}");
    }
}
