use std::sync::atomic::{AtomicUsize, Ordering};

use flumen_engine::Batch;
use flumen_engine::config::{Check, Invalid};
use flumen_engine::plugin::{Plugin, Route, Routing, Selector};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::members::Policy;

/// Sends each event to one of the source's channels.
#[derive(Deserialize, JsonSchema)]
struct LoadBalancing {
    /// `round_robin` or `random`.
    #[serde(default)]
    policy: Policy,
}

flumen_engine::register!(LoadBalancing);

impl Plugin for LoadBalancing {
    type Kind = dyn Selector;
    const NAMES: &[&str] =
        &["load_balancing", "org.apache.flume.channel.LoadBalancingChannelSelector"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Selector>, Invalid> {
        let channels = check.members().len();
        Ok(Box::new(Dealer { policy: self.policy, channels, dealt: AtomicUsize::new(0) }))
    }
}

struct Dealer {
    policy: Policy,
    channels: usize,
    dealt: AtomicUsize,
}

impl Selector for Dealer {
    fn select(&self, batch: Batch) -> Routing {
        let dealt = self.dealt.fetch_add(batch.len(), Ordering::Relaxed);
        let (mut shares, mut random) = (vec![Vec::new(); self.channels], fastrand::Rng::new());
        for index in 0..batch.len() {
            let channel = match self.policy {
                Policy::RoundRobin => (dealt + index) % self.channels,
                Policy::Random => random.usize(..self.channels),
            };
            shares[channel].push(index);
        }
        let route =
            |(channel, share)| Route { channel, optional: false, batch: batch.select(share) };
        Routing {
            routes: shares.into_iter().enumerate().map(route).collect(),
            ..Routing::default()
        }
    }

    fn is_repeatable(&self) -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    use flumen_engine::testkit::{bodies, build_with_members};

    use super::*;

    fn selector(policy: &str) -> Box<dyn Selector> {
        let settings = format!("type = load_balancing\npolicy = {policy}");
        build_with_members(&settings, &["x", "y", "z"]).unwrap()
    }

    fn shares(selector: &dyn Selector, events: &str) -> Vec<String> {
        let routing = selector.select(Batch::from_bodies(events.as_bytes().chunks(1)));
        routing.routes.iter().map(|route| bodies(&route.batch).concat()).collect()
    }

    #[test]
    fn the_round_goes_on_from_batch_to_batch() {
        let selector = selector("ROUND_ROBIN");
        assert_eq!(shares(&*selector, "abcd"), ["ad", "b", "c"]);
        assert_eq!(shares(&*selector, "e"), ["", "e", ""]);
    }

    #[test]
    fn random_gives_each_event_to_one_channel() {
        fastrand::seed(1);
        let shares = shares(&*selector("random"), &"a".repeat(3000));
        assert_eq!(shares.concat().len(), 3000);
        assert!(shares.iter().all(|share| share.len() > 800));
    }
}
