//! What an embedded agent does to a whole process: its exit, its signals, its global subscriber.

use std::process::Command;
use std::time::Duration;

use flumen::embedded::{Agent, Batch};
use flumen_engine::testkit::eventually;
use tracing::Level;
use tracing_subscriber::prelude::*;

use crate::support::Project;

const ENDING: &str = "FLUMEN_TEST_ENDING";
/// The `logger` sink logs each event that it gets.
const CONFIG: &str = "a1:
  sources.r1: {type: embedded, channels: [c1, c2]}
  channels: {c1: {type: file}, c2: {type: memory}}
  sinks.k1: {type: file_roll, channel: c1, sink.directory: out}
  sinks.k2: {type: logger, channel: c2}";

fn caught_signals() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.lines().find(|line| line.starts_with("SigCgt:")).unwrap().to_owned()
}

fn program(ending: &str) {
    // The C library takes a signal for itself when a process starts its first thread.
    let before = std::thread::spawn(caught_signals).join().unwrap();
    let agent = Agent::from_yaml(CONFIG).start("state").unwrap();
    let layer = agent.layer("shop").levels(Level::TRACE, Level::ERROR).max_age(Duration::MAX);
    let own_log =
        tracing_subscriber::fmt::layer().with_writer(std::fs::File::create("log").unwrap());
    let subscriber = tracing_subscriber::registry().with(layer.build()).with(own_log);
    tracing::subscriber::set_global_default(subscriber).unwrap();

    agent.send(Batch::from_bodies(["sent"])).unwrap();
    eventually("the agent has logged", || std::fs::read_to_string("log").unwrap().contains("sent"));
    assert_eq!(caught_signals(), before);
    std::thread::spawn(|| tracing::trace!("from a thread that ends")).join().unwrap();
    tracing::error!("last");
    match ending {
        "exit" => std::process::exit(0),
        "leak" => std::mem::forget(agent),
        _ => panic!("the program fails"),
    }
}

/// It runs itself again as the program, which needs a process of its own.
#[test]
fn any_exit_flushes_the_programs_lines_and_none_of_the_agents() {
    if let Ok(ending) = std::env::var(ENDING) {
        return program(&ending);
    }
    let name =
        "application_logs::process::any_exit_flushes_the_programs_lines_and_none_of_the_agents";
    for ending in ["exit", "leak", "panic"] {
        let project = Project::new();
        let mut again = Command::new(std::env::current_exe().unwrap());
        again.args(["--exact", name]).env(ENDING, ending).current_dir(project.path(""));
        let output = again.output().unwrap();
        assert_eq!(output.status.success(), ending != "panic", "{output:?}");
        let lines = project.lines("out");
        let texts: Vec<_> = lines.iter().map(|line| line.rsplit(": ").next().unwrap()).collect();
        assert_eq!(texts, ["sent", "from a thread that ends", "last"], "{ending}: {output:?}");
    }
}
