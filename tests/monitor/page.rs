//! Starts agents for `page.mjs`, which has the checks.

use std::path::Path;
use std::process::Command;

use super::*;
use crate::support::{lacks, server, skip};

/// The flow of [`config`], one with a hostile name that is stuck, and 44 components more.
fn crowded_config() -> String {
    let (mut sources, mut channels, mut sinks) = (String::new(), String::new(), String::new());
    for number in 0..11 {
        let source = format!("{{type: seq, totalEvents: 3, channels: [c{number}]}}");
        sources += &format!("    r{number}: {source}\n    s{number}: {source}\n");
        channels += &format!("    c{number}: {{type: memory}}\n");
        sinks += &format!("    k{number}: {{type: 'null', channel: c{number}}}\n");
    }
    sources += "    few: {type: seq, totalEvents: 3, channels: [held]}\n";
    channels += "    held: {type: memory}\n";
    sinks += &format!("    '<u>down</u>': {{channel: held, {}}}\n", to_nowhere());
    config(TO_FILES)
        .replace("  sources:\n", &format!("  sources:\n{sources}"))
        .replace("  channels:\n", &format!("  channels:\n{channels}"))
        .replace("  sinks:\n", &format!("  sinks:\n{sinks}"))
}

#[test]
fn the_page_works_in_a_browser() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let modules = root.join("target/servers/browser");
    let Some(chromium) = server::installed("chromium").filter(|_| !lacks(&["node"])) else {
        return;
    };
    if !modules.exists() {
        return skip("there is no driver for the browser; `tests/run --fetch browser` gets it");
    }
    let (crowded, small) = (project(&crowded_config()), project(&config(TO_FILES)));
    let (_crowded, open) = monitored(&crowded);
    let locked = Port::free();
    let mut command = small.command(&format!("agent -f a.yaml --monitor {}", locked.0));
    command.env("FLUMEN_MONITOR_TOKEN", "sesame");
    let agent = small.start_command(command);
    small.write("in/a.log", "");

    let mut script = Command::new("node");
    script.arg(root.join("tests/monitor/page.mjs")).args([
        modules,
        chromium,
        small.path("in/a.log"),
    ]);
    server::run(script.args([open.0.into(), locked.0.into(), agent.id()].map(|id| id.to_string())));
}
