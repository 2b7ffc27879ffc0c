//! Routing, failures, reloads and stops, on agents that run inside the test with plugins whose
//! faults it switches on and off.

mod failures;
mod lifecycle;
mod panics;
mod plugins;
mod routing;

use std::ops::Range;
use std::sync::Arc;

use flumen as _;
use flumen_engine::Batch;
use flumen_engine::metrics::Metrics;
use flumen_engine::plugin::Rejected;
use flumen_engine::runtime::Agent;
use flumen_engine::testkit::Sandbox;
use plugins::{Feed, Receiver};

use crate::support::numbered;

/// A sandbox, and the far ends of the `feed` sources and `probe` sinks of its agents.
#[derive(Default)]
struct Rig {
    sandbox: Sandbox,
}

impl Rig {
    /// Gives each `feed` and `probe` the key that finds its far end.
    fn expand(yaml: &str) -> String {
        format!("a1: {{{yaml}}}")
            .replace("type: feed", "type: feed, rig: '${dir}'")
            .replace("type: probe", "type: probe, rig: '${dir}'")
    }

    async fn start(&self, yaml: &str) -> Agent {
        self.sandbox.start(&Self::expand(yaml)).await
    }

    async fn reload(&self, agent: &mut Agent, yaml: &str) -> flumen_engine::Result<Vec<String>> {
        agent.reload(self.sandbox.plan(&Self::expand(yaml))).await
    }

    fn feed(&self, name: &str) -> Arc<Feed> {
        plugins::far_end(&self.sandbox.path().display().to_string(), name)
    }

    fn receiver(&self, name: &str) -> Arc<Receiver> {
        plugins::far_end(&self.sandbox.path().display().to_string(), name)
    }
}

impl Feed {
    async fn send(&self, bodies: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        self.intake().send(Batch::from_bodies(bodies)).await.unwrap().await.unwrap();
    }

    /// Sends the numbered lines in batches of `size`.
    async fn send_lines(&self, numbers: Range<usize>, size: usize) {
        for lines in numbered(numbers).chunks(size) {
            self.send(lines).await;
        }
    }

    async fn offer(&self, numbers: Range<usize>) -> Result<(), Rejected> {
        self.intake().offer(Batch::from_bodies(numbered(numbers))).await
    }
}

fn metrics<'a>(agent: &'a Agent, wanted: &str) -> &'a Metrics {
    agent.metrics().find(|(_, name, _)| *name == wanted).unwrap().2
}

/// Numbered lines in the order of their numbers.
fn sorted(lists: impl IntoIterator<Item = Vec<String>>) -> Vec<String> {
    let mut lines: Vec<_> = lists.into_iter().flatten().collect();
    lines.sort_by(|left, right| (left.len(), left).cmp(&(right.len(), right)));
    lines
}
