//! This crate's own program, with a collector that never answers.

use std::net::TcpListener;
use std::process::Command;

#[test]
fn what_the_collector_does_not_take_waits_for_the_next_run() {
    let (folder, collector) =
        (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut shop = Command::new(env!("CARGO_BIN_EXE_shop"));
    shop.current_dir(&folder)
        .env("COLLECTOR_PORT", collector.local_addr().unwrap().port().to_string());
    for waiting in [5, 10] {
        let output = shop.output().unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        assert!(printed.ends_with(&format!("0 delivered, {waiting} waiting\n")), "{output:?}");
    }
}
