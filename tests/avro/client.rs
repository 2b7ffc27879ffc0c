//! `flumen avro-client`.

use std::fs::File;
use std::time::{Duration, SystemTime};

use serde_json::json;

use super::{Collector, MEMORY, bodies};
use crate::support::{Project, free_port, numbered, text};

#[test]
fn a_file_or_standard_input_is_sent_with_headers() {
    let (collector, project) = (Collector::start("", MEMORY), Project::new());
    let command = format!("avro-client -c conf -Dx=y -Xmx20m -H 127.0.0.1 -p {}", collector.port);
    project.write("headers", "\u{feff}k = café #1\r\n# no header\r\nb: c\r\n");
    project.write("saved", "\u{feff}one\r\n\r\nthree");
    project.succeed(&format!("{command} -F saved --headerFile headers"));
    project.write("many", text(&numbered(0..50_000)));
    let piped = project.command(&command).stdin(File::open(project.path("many")).unwrap()).status();
    assert!(piped.unwrap().success());

    let events = collector.finish(50_003);
    assert_eq!(bodies(&events[..3]), ["one", "", "three"]);
    assert_eq!(events[2]["headers"], json!({"k": "café #1", "b": "c"}));
    assert!(bodies(&events[3..]) == numbered(0..50_000));
}

#[test]
fn a_folder_is_sent_once_to_the_first_host_that_works() {
    let (collector, project) =
        (Collector::start("compression-type: deflate", MEMORY), Project::new());
    let (down, up) = (free_port(), collector.port);
    let properties = format!(
        "client.type = DEFAULT_FAILOVER\nhosts = h1 h2\nhosts.h1 = 127.0.0.1:{down}
        hosts.h2 = 127.0.0.1:{up}\ncompression-type = deflate"
    );
    project.write("rpc", properties);
    for name in ["a", "b.log", ".hidden"] {
        project.write(&format!("spool/{name}"), name);
    }
    let earlier = SystemTime::now() - Duration::from_secs(60);
    File::open(project.path("spool/b.log")).unwrap().set_modified(earlier).unwrap();
    project.succeed("avro-client -P rpc --dirname spool");
    project.succeed("avro-client -P rpc --dirname spool");
    assert_eq!(bodies(&collector.finish(2)), ["b.log", "a"]);
    assert!(project.path("spool/b.log.COMPLETED").exists());
}

#[test]
fn what_is_not_delivered_is_a_failure() {
    let (project, port) = (Project::new(), free_port());
    project.write("spool/a", "x\n");
    let problem = project.fail(&format!("avro-client -H 127.0.0.1 -p {port} --dirname spool"));
    assert!(problem.contains(&format!("cannot send spool/a: 127.0.0.1:{port}: ")), "{problem}");
    assert!(project.path("spool/a").exists());

    project.write("rpc", "hosts = h1\nhosts.h1 = 127.0.0.1");
    assert!(project.fail("avro-client -P rpc").contains("rpc:2: error: avro-client, `hosts.h1`"));
}
