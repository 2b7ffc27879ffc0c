//! Following files and rolling them.

mod crashes;
mod formats;
mod positions;
mod power_cuts;
mod rolling;
mod rotation;
mod spooling;

use std::fs::{self, File};
use std::io::Write;
use std::time::{Duration, SystemTime};

use crate::support::Project;

const RUN: &str = "-f agent.yaml";
const ONCE: &str = "agent -f agent.yaml --once";

/// A project whose one source, with these settings, goes through a memory channel into `out`.
fn project(source: &str) -> Project {
    project_with_sink(source, "")
}

fn project_with_sink(source: &str, sink: &str) -> Project {
    let project = Project::new();
    fs::create_dir(project.path("in")).unwrap();
    configure(&project, source, Some(sink));
    project
}

/// Without a sink, the channel takes one batch and then stalls its source.
fn configure(project: &Project, source: &str, sink: Option<&str>) {
    let sink = sink.map_or(String::new(), |sink| {
        format!("sinks.k1: {{type: file_roll, channel: c1, sink.directory: out, {sink}}}")
    });
    project.write(
        "agent.yaml",
        format!(
            "a1:\n  sources.r1: {{channels: [c1], {source}}}\n  channels.c1.type: memory\n  {sink}"
        ),
    );
}

/// The settings of a TAILDIR source on `in/<pattern>`.
fn tail(pattern: &str) -> String {
    format!("type: taildir, filegroups.f1: 'in/{pattern}'")
}

fn rename(project: &Project, from: &str, to: &str) {
    fs::rename(project.path(from), project.path(to)).unwrap();
}

/// Makes a file look as if it was last written this many seconds ago.
fn age(project: &Project, name: &str, seconds: u64) {
    let file = File::open(project.path(name)).unwrap();
    file.set_modified(SystemTime::now() - Duration::from_secs(seconds)).unwrap();
}

fn gzip(content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(content.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

/// The files that a process has open.
fn open_files(process: &crate::support::Process) -> Vec<String> {
    let links = fs::read_dir(format!("/proc/{}/fd", process.id())).unwrap().flatten();
    links
        .filter_map(|link| fs::read_link(link.path()).ok())
        .map(|path| path.display().to_string())
        .collect()
}

fn start_with_few_descriptors(project: &Project) -> crate::support::Process {
    let mut command = std::process::Command::new("sh");
    let script = r#"ulimit -n 512; exec "$0" agent -f agent.yaml --state-dir state"#;
    command.args(["-c", script, env!("CARGO_BIN_EXE_flumen")]);
    command.current_dir(project.path("")).env("HOME", project.path(""));
    project.start_command(command)
}
