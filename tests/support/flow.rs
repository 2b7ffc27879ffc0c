//! An agent with one source, channel and sink, in `agent.conf`.

use flumen_engine::testkit::eventually;

use super::Project;

pub const RUN: &str = "-f agent.conf";
pub const ONCE: &str = "agent --once -f agent.conf";

pub const TAILDIR: &str = "type = taildir\nfilegroups = all\nfilegroups.all = in/.*";
pub const MEMORY: &str = "type = memory";
pub const FILES: &str = "type = file_roll\nsink.directory = out\nsink.rollInterval = 0";
pub const JSON_FILES: &str = "type = file_roll\nsink.directory = out\nsink.serializer = json";

/// The agent `a` with one source, channel and sink. Those with no settings are left out.
pub fn agent(source: &str, channel: &str, sink: &str) -> String {
    let parts = [
        ("sources", "r", source, "channels = c"),
        ("channels", "c", channel, ""),
        ("sinks", "k", sink, "channel = c"),
    ];
    let mut config = String::new();
    for (kind, name, settings, wiring) in parts.into_iter().filter(|part| !part.2.is_empty()) {
        config += &format!("a.{kind} = {name}\n");
        for line in settings.lines().chain([wiring]).map(str::trim).filter(|line| !line.is_empty())
        {
            config += &format!("a.{kind}.{name}.{line}\n");
        }
    }
    config
}

pub fn project(source: &str, channel: &str, sink: &str) -> Project {
    let project = Project::new();
    project.write("in/log", "");
    project.write("agent.conf", agent(source, channel, sink));
    project
}

/// Each as a line of JSON.
pub fn dead_letters(project: &Project) -> Vec<String> {
    project.succeed("queue dump -f agent.conf").lines().map(str::to_owned).collect()
}

/// Waits for `count` events in the output of [`JSON_FILES`].
#[track_caller]
pub fn events(project: &Project, count: usize) -> Vec<serde_json::Value> {
    let read = || -> Result<Vec<_>, _> {
        project.lines("out").iter().map(|line| serde_json::from_str(line)).collect()
    };
    eventually("the events are written", || read().is_ok_and(|events| events.len() >= count));
    read().unwrap()
}
