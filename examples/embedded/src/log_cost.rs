//! Times each call that logs through an embedded agent whose receiver never answers, and the same
//! through `tracing_subscriber`'s own layer into a file. It works in the current folder.

use std::fs::File;
use std::net::TcpListener;
use std::time::{Duration, Instant};

use flumen::embedded::{Agent, Result};
use tracing::{Dispatch, Span, info, info_span};
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy)]
struct Case {
    name: &'static str,
    threads: usize,
    has_span: bool,
}

const CASES: [Case; 3] = [
    Case { name: "1 thread", threads: 1, has_span: false },
    Case { name: "1 thread, in a span", threads: 1, has_span: true },
    Case { name: "4 threads", threads: 4, has_span: false },
];
/// Each thread rests after this many lines, so that none is dropped, which would be cheaper.
const BURST: usize = 500;

fn main() -> Result<()> {
    let lines: usize = std::env::args().nth(1).map_or(Ok(300_000), |count| count.parse())?;
    let receiver = TcpListener::bind("127.0.0.1:0")?;
    println!("nanoseconds for a call, with one reading of the clock");
    for (number, case) in CASES.into_iter().enumerate() {
        let agent = Agent::from_yaml(include_str!("../agent.yaml"))
            .define("COLLECTOR_PORT", receiver.local_addr()?.port())
            .shutdown_timeout(Duration::from_secs(1))
            .start(format!("state-{number}"))?;
        let layer = agent.layer("shop").build();
        let ours = time(&tracing_subscriber::registry().with(layer).into(), case, lines);
        let summary = agent.shutdown();
        assert_eq!((summary.undelivered, summary.dropped), (ours.len() as u64, 0));

        let to_file = tracing_subscriber::fmt().with_writer(File::create("plain.log")?);
        let theirs = time(&to_file.finish().into(), case, lines);
        let at = |times: &[u128], percent| times[times.len() * percent / 100];
        println!(
            "  {:<20} flumen: median {:>5}, p99 {:>6}   fmt to a file: median {:>5}   {:.1}x",
            case.name,
            at(&ours, 50),
            at(&ours, 99),
            at(&theirs, 50),
            at(&theirs, 50) as f64 / at(&ours, 50) as f64
        );
    }
    Ok(())
}

/// The nanoseconds of each call, in rising order.
fn time(subscriber: &Dispatch, case: Case, lines: usize) -> Vec<u128> {
    let log = || {
        let _default = tracing::dispatcher::set_default(subscriber);
        let span = if case.has_span { info_span!("request", id = 4711) } else { Span::none() };
        let _entered = span.enter();
        let one = |order: usize| {
            if order.is_multiple_of(BURST) {
                std::thread::sleep(Duration::from_millis(case.threads as u64));
            }
            let start = Instant::now();
            info!(order, user = "ann@example.com", "paid {} cents at the till", order * 3);
            start.elapsed().as_nanos()
        };
        (0..lines / case.threads).map(one).collect::<Vec<_>>()
    };
    let mut times: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..case.threads).map(|_| scope.spawn(log)).collect();
        threads.into_iter().flat_map(|thread| thread.join().expect("no panic")).collect()
    });
    times.sort_unstable();
    times
}
