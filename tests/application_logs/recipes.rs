//! The recipes of `docs/application-logs.md`, each in a real application.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use flumen_engine::testkit::eventually;

use super::Collector;
use crate::support::java::Peer;
use crate::support::{Signal, lacks};

const PAGE: &str = include_str!("../../docs/application-logs.md");
/// More lines than any recipe's queue holds. With a timeout for each, they would take days.
const FLOOD: usize = 102_000;
const PYTHON_APP: &str = r#"
import sys
for order in sys.stdin:
    level, count, word = order.split()
    for _ in range(int(count)):
        cause = ValueError("empty") if level == "ERROR" else None
        logging.getLogger("shop.Cart").log(getattr(logging, level), '"café" %s', word, exc_info=cause)
    print(order, end="", flush=True)
"#;

/// The blocks of code under a heading of the page.
fn recipes(heading: &str, collector: &Collector) -> Vec<String> {
    let section = PAGE.split(&format!("\n### {heading}\n")).nth(1).unwrap();
    let blocks = section.split("\n### ").next().unwrap().split("```").skip(1).step_by(2);
    blocks.map(|block| collector.with_own_ports(block.split_once('\n').unwrap().1)).collect()
}

/// A program that logs as it is told, and prints each order once it has.
struct Application {
    child: Child,
    output: PathBuf,
    orders: usize,
}

impl Application {
    fn start(command: &mut Command, collector: &Collector) -> Self {
        let (output, errors) = (collector.project.path("stdout"), collector.project.path("stderr"));
        command.stdin(Stdio::piped()).stdout(File::create(&output).unwrap());
        Self {
            child: command.stderr(File::create(errors).unwrap()).spawn().unwrap(),
            output,
            orders: 0,
        }
    }

    #[track_caller]
    fn log(&mut self, level: &str, count: usize, word: &str) {
        self.orders += 1;
        let order = format!("{level} {count} {word}-{}\n", self.orders);
        self.child.stdin.as_mut().unwrap().write_all(order.as_bytes()).unwrap();
        eventually(&format!("the application has done {order:?}"), || {
            fs::read_to_string(&self.output).unwrap().contains(&order)
        });
    }

    #[track_caller]
    fn exit(mut self) {
        drop(self.child.stdin.take());
        eventually("the application exits", || self.child.try_wait().unwrap().is_some());
        assert!(self.child.wait().unwrap().success());
    }
}

impl Drop for Application {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// Takes an application through an agent that is stopped, runs and hangs. The result is the log.
fn assert_never_blocked(mut command: Command, collector: &Collector) -> String {
    let mut application = Application::start(&mut command, collector);
    application.log("WARN", 1, "stopped");
    application.log("INFO", 1000, "below-the-range");

    let agent = collector.start("WARN");
    eventually("the application has found the agent", || {
        application.log("WARN", 1, "back");
        collector.shops_log().contains("back")
    });
    application.log("INFO", 1, "below-the-range");
    application.log("ERROR", 1, "failed");
    let log = collector.wait_for(": empty");
    assert!(log.contains(" ERROR shop.Cart \"café\" failed-"), "{log}");
    assert!(!log.contains("below-the-range") && !log.contains("\n\n"), "{log}");

    agent.signal(Signal::STOP);
    application.log("INFO", FLOOD, "hung");
    application.exit();
    agent.signal(Signal::CONT);

    let mut application = Application::start(&mut command, collector);
    application.log("WARN", 1, "last");
    application.exit();
    collector.wait_for("last")
}

fn assert_java_is_never_blocked(peer: &'static str, heading: &str, file: &str, property: &str) {
    let Some(peer) = Peer::find(peer) else { return };
    let collector = Collector::new();
    collector.project.write(file, &recipes(heading, &collector)[0]);
    let mut java = peer.java(&collector.project.path(""));
    java.arg(format!("-D{property}=file:{}", collector.project.path(file).display()));
    java.arg(peer.file("App.java"));
    let log = assert_never_blocked(java, &collector);
    assert!(log.contains("\njava.lang.IllegalStateException: empty\n\tat App."), "{log}");
}

#[test]
fn log4j_1_is_never_blocked() {
    assert_java_is_never_blocked("log4j1", "log4j 1.2", "log4j.xml", "log4j.configuration");
}

#[test]
fn log4j_2_is_never_blocked() {
    assert_java_is_never_blocked("log4j2", "log4j 2", "log4j2.xml", "log4j2.configurationFile");
}

fn python(recipe: &str, collector: &Collector) -> Command {
    collector.project.write("app.py", format!("{recipe}{PYTHON_APP}"));
    let mut python = Command::new("python3");
    python.arg(collector.project.path("app.py"));
    python
}

#[test]
fn python_is_never_blocked_and_keeps_its_lines_for_the_agent() {
    if lacks(&["python3"]) {
        return;
    }
    let collector = Collector::new();
    let command = python(&recipes("Python", &collector)[0], &collector);
    let log = assert_never_blocked(command, &collector);
    assert!(log.lines().next().unwrap().ends_with("WARNING shop.Cart \"café\" stopped-1"), "{log}");
}

#[test]
fn pythons_own_handler_is_served_by_get_and_post() {
    if lacks(&["python3"]) {
        return;
    }
    let collector = Collector::new();
    let agent = collector.start("ERROR");
    let posting = recipes("Python", &collector).remove(1);
    // Here another handler formats each record first.
    let getting =
        format!("import logging\nlogging.basicConfig()\n{}", posting.replace("POST", "GET"));
    for recipe in [posting, getting] {
        let mut application = Application::start(&mut python(&recipe, &collector), &collector);
        application.log("WARN", 1, "below-the-range");
        application.log("ERROR", 1, "failed");
        application.exit();
    }
    agent.stop();
    let unformatted =
        "\"café\" %s % ('failed-2',)\n(<class 'ValueError'>, ValueError('empty'), None)";
    assert_eq!(
        collector.shops_log(),
        format!("{unformatted}\n\"café\" failed-2\nValueError: empty")
    );
}
