//! Importing what Flume's file channel has left on disk.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use flumen_engine::testkit::{shared_file, shared_path};
use serde_json::Value;

use crate::support::java::Peer;
use crate::support::server::Server;
use crate::support::{Project, visible_files};

const ONCE: &str = "agent -f a.yaml --once";
const FOLDERS: &str = "type: file, dataDirs: data, checkpointDir: checkpoint";

/// An agent that writes the channel's events, and then one new one, as JSON.
fn configure(project: &Project, channel: &str, out: &str) {
    let config = format!(
        "a:
          sources.r: {{type: seq, totalEvents: 1, channels: c}}
          channels.c: {{{channel}}}
          sinks.k: {{type: file_roll, channel: c, sink.directory: {out}, sink.serializer: json}}"
    );
    project.write("a.yaml", config);
}

fn unpacked(name: &str, folder: &str) -> Option<Project> {
    let archive = shared_path(&format!("flume/golden/file-channel/{name}.tar.gz"))?;
    let project = Project::new();
    fs::create_dir_all(project.path(folder)).unwrap();
    let tar =
        Command::new("tar").arg("xzf").arg(archive).current_dir(project.path(folder)).status();
    assert!(tar.unwrap().success());
    Some(project)
}

fn bodies(project: &Project, out: &str) -> Vec<String> {
    let body = |line: &String| Some(line.parse::<Value>().ok()?["body"].as_str()?.to_owned());
    project.lines(out).iter().map(|line| body(line).unwrap()).collect()
}

fn flumes_files(project: &Project) -> Vec<(PathBuf, Vec<u8>)> {
    let files = ["data", "checkpoint"].into_iter().flat_map(|folder| project.files(folder));
    let files = files.filter(|path| !path.starts_with(project.path("data/flumen")));
    files.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

fn edit(project: &Project, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(project.path(name)).unwrap();
    change(&mut bytes);
    project.write(name, bytes);
}

fn place_of(bytes: &[u8], text: &str) -> usize {
    bytes.windows(text.len()).position(|window| window == text.as_bytes()).unwrap()
}

#[test]
fn recorded_channels_are_imported_once_and_left_untouched() {
    for name in ["clean-stop", "killed"] {
        let Some(project) = unpacked(name, "") else { return };
        let before = flumes_files(&project);
        // The import is not held to the capacity.
        configure(&project, &format!("{FOLDERS}, capacity: 1"), "out");
        project.succeed(ONCE);
        project.succeed(ONCE);
        let expected = shared_file(&format!("flume/golden/file-channel/{name}.expected.json"));
        let mut expected: Vec<Value> = serde_json::from_str(&expected.unwrap()).unwrap();
        expected.extend(vec![serde_json::json!({"headers": {}, "body": "0"}); 2]);
        let events: Vec<Value> =
            project.lines("out").iter().map(|line| line.parse().unwrap()).collect();
        assert_eq!(events, expected);
        assert!(flumes_files(&project) == before);
    }
}

#[test]
fn after_a_return_to_flume_only_its_new_events_are_imported() {
    let Some((project, later)) = unpacked("clean-stop", "").zip(unpacked("killed", "")) else {
        return;
    };
    configure(&project, FOLDERS, "out");
    project.succeed(ONCE);
    for (path, bytes) in flumes_files(&later) {
        fs::write(project.path("").join(path.strip_prefix(later.path("")).unwrap()), bytes)
            .unwrap();
    }
    project.succeed(ONCE);
    assert_eq!(bodies(&project, "out")[3..], ["0", "pending-4 after the checkpoint", "0"]);
}

#[test]
fn a_log_that_has_grown_since_is_imported_from_where_it_ended() {
    let Some(project) = unpacked("killed", "") else { return };
    configure(&project, "type: file, dataDirs: data", "out");
    let [second, third] =
        ["data/log-2", "data/log-3"].map(|name| fs::read(project.path(name)).unwrap());
    fs::remove_file(project.path("data/log-3")).unwrap();
    project.succeed(ONCE);
    let end = second.iter().rposition(|byte| *byte != 0x80).unwrap() + 1;
    project.write("data/log-2", [&second[..end], &third].concat());
    project.succeed(ONCE);
    assert_eq!(bodies(&project, "out")[3..], ["0", "pending-4 after the checkpoint", "0"]);
}

#[test]
fn the_default_folder_is_read_only_for_a_channel_that_could_be_flumes() {
    for (channel, count) in
        [("type: file", 5), ("capacity: 9", 1), ("type: file, importFlume: false", 1)]
    {
        let Some(project) = unpacked("killed", ".flume/file-channel") else { return };
        let before = project.files(".flume");
        configure(&project, channel, "out");
        project.succeed(ONCE);
        assert_eq!(bodies(&project, "out").len(), count, "{channel}");
        assert_eq!(project.files(".flume"), before);
    }
}

#[test]
fn damage_that_would_lose_events_stops_the_start_and_imports_nothing() {
    type Harm = fn(&mut Vec<u8>);
    let cases: [(Harm, &str); 4] = [
        (|log| log[0] = 1, "data/log-2 is damaged at byte 0"),
        (|log| log.truncate(place_of(log, "pending-3")), "data/log-2 is damaged at byte"),
        (|log| log[1] = 0x7f, "data/log-2 is damaged at byte 0"),
        (
            |log| {
                let place = place_of(log, "pending-3");
                log[place] = b'P';
            },
            "data/log-2 is damaged at byte",
        ),
    ];
    for (harm, expected) in cases {
        let Some(project) = unpacked("killed", "") else { return };
        configure(&project, FOLDERS, "out");
        edit(&project, "data/log-2", harm);
        let problem = project.fail(ONCE);
        assert!(problem.contains(expected), "{problem}");
        fs::remove_file(project.path("data/log-2")).unwrap();
        let problem = project.fail(ONCE);
        assert!(problem.contains("3 events that are in none of `dataDirs`"), "{problem}");
        configure(&project, &format!("{FOLDERS}, importFlume: false"), "out");
        project.succeed(ONCE);
        assert_eq!(bodies(&project, "out"), ["0"]);
    }
}

#[test]
fn a_torn_last_record_and_a_lost_checkpoint_do_no_harm() {
    let Some(project) = unpacked("killed", "") else { return };
    configure(&project, FOLDERS, "out");
    edit(&project, "checkpoint/checkpoint", |checkpoint| checkpoint.truncate(100));
    edit(&project, "data/log-3", |log| {
        let place = place_of(log, "after the checkpoint");
        log[place..].fill(0x80);
    });
    project.succeed(ONCE);
    assert_eq!(bodies(&project, "out"), ["pending-1", "", "pending-3 café", "0"]);
}

#[test]
fn channels_of_a_killed_flume_are_imported_exactly_once() {
    let Some(flume) = Peer::find("flume") else { return };
    let project = Project::new();
    let choose = |name: &str| {
        let folders =
            format!("dataDirs: '{name}/data, {name}/more', checkpointDir: {name}/checkpoint");
        configure(&project, &format!("type: file, {folders}"), &format!("{name}/out"));
    };
    let finish = |name: &str| {
        project.succeed(ONCE);
        let expected = fs::read_to_string(project.path(&format!("{name}/expected"))).unwrap();
        let mut imported = bodies(&project, &format!("{name}/out"));
        imported.retain(|body| body != "0");
        assert!(imported == expected.lines().collect::<Vec<_>>(), "{name}: {imported:.20?}");
    };
    let mut java =
        Server::start(flume.java(&project.path("")).arg(flume.file("FileChannels.java")));
    java.wait_for_log("\nready");
    choose("busy0");
    assert!(project.fail(ONCE).contains("Flume is still running on busy0/data"));
    drop(java);

    choose("encrypted");
    assert!(project.fail(ONCE).contains("log-1 is encrypted"));
    for name in ["busy0", "busy1", "busy2", "busy3"] {
        choose(name);
        finish(name);
    }

    choose("large");
    let stored = || -> u64 {
        let files = visible_files(&project.path("large/data/flumen"));
        files.iter().filter_map(|file| Some(file.metadata().ok()?.len())).sum()
    };
    for bytes in [200_000, 800_000] {
        let mut agent = project.command(ONCE).stderr(std::process::Stdio::null()).spawn().unwrap();
        while stored() < bytes && agent.try_wait().unwrap().is_none() {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        _ = agent.kill();
        agent.wait().unwrap();
    }
    finish("large");
}
