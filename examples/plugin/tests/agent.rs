//! This crate's own program, run from its config.

use std::process::Command;

use flumen_engine::testkit::TempDir;

fn run(folder: &TempDir, arguments: &[&str]) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_flumen-example-plugin"));
    let output = command.args(arguments).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_config_runs_with_all_four_plugins() {
    let folder = TempDir::new().unwrap();
    let config = concat!(env!("CARGO_MANIFEST_DIR"), "/agent.yaml");
    run(&folder, &["check", "--strict", "-f", config]);
    run(&folder, &["agent", "--once", "--state-dir", "state", "-f", config]);
    let read = |name| std::fs::read_to_string(folder.path().join(name)).unwrap();
    assert_eq!(read("beats.log"), "beat 1\nbeat 2\nbeat 3\n");
    assert_eq!([read("out/part-0001"), read("out/part-0002")], ["beat 1\nbeat 2\n", "beat 3\n"]);
}

#[test]
fn a_plugin_is_documented_from_its_struct() {
    let text = run(&TempDir::new().unwrap(), &["components", "heartbeat"]);
    assert!(text.contains("interval = 1s\n      The time between two events."), "{text}");
}
