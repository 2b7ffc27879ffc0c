//! A program that logs through an agent inside it. What the collector cannot take now waits in
//! `state`, and goes out with the next run.

use std::time::Duration;

use flumen::embedded::{Agent, Batch, Result};
use tracing::{Level, debug, info, info_span, warn};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;

fn main() -> Result<()> {
    let agent = Agent::from_yaml(include_str!("../agent.yaml"))
        .shutdown_timeout(Duration::from_secs(2))
        .start("state")?;
    // The agent's own warnings, such as of a collector that is down, go to the terminal alone.
    let terminal = tracing_subscriber::fmt::layer().with_filter(LevelFilter::WARN);
    let layer = agent.layer("shop").levels(Level::INFO, Level::ERROR).build();
    tracing_subscriber::registry().with(layer).with(terminal).init();

    for order in 1..=3 {
        let _span = info_span!("checkout", order).entered();
        debug!("this is below the range");
        info!(cents = order * 250, "paid");
    }
    warn!("the stock is low");

    // Unlike a log line, this waits until the event is on disk.
    let mut audit = Batch::from_bodies(["the till was closed"]);
    audit.set_header("systemName", "audit");
    agent.send(audit)?;

    let summary = agent.shutdown();
    println!("{} delivered, {} waiting", summary.delivered, summary.undelivered);
    Ok(())
}
