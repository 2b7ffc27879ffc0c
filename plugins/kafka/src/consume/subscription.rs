//! Looking for the topics to read, at the start and from time to time.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use flumen_engine::{Backoff, Result, finished};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};

use super::member::{Member, Survey};
use crate::topics::Topics;

pub struct Subscription {
    wanted: Arc<Topics>,
    subscribed: BTreeSet<String>,
    period: Duration,
    due: Instant,
    /// Shortens the period while something is missing.
    misses: Backoff,
    survey: Option<JoinHandle<Result<Survey>>>,
}

impl Subscription {
    pub fn new(wanted: Arc<Topics>, period: Duration) -> Self {
        let (subscribed, misses) = Default::default();
        Self { wanted, subscribed, period, due: Instant::now(), misses, survey: None }
    }

    /// How many surveys in a row have failed or lacked a topic.
    pub fn misses(&self) -> u32 {
        self.misses.failures()
    }

    pub fn is_empty(&self) -> bool {
        self.subscribed.is_empty()
    }

    /// Waits for the next survey, and subscribes to what it finds. It may be cancelled.
    pub async fn next(&mut self, member: &Arc<Member>) -> Result<Survey> {
        if self.survey.is_none() {
            sleep_until(self.due).await;
            let (member, wanted) = (member.clone(), self.wanted.clone());
            self.survey = Some(tokio::task::spawn_blocking(move || member.survey(&wanted)));
        }
        let survey = finished(&mut self.survey).await;
        let pause = if survey.as_ref().is_ok_and(|survey| survey.missing.is_empty()) {
            self.misses.reset();
            self.period
        } else {
            self.misses.next_delay()
        };
        self.due = Instant::now() + pause;
        let survey = survey?;
        let mut topics: BTreeSet<_> = survey.topics.keys().cloned().collect();
        // A topic that has only lost its leader for a moment is not worth a rebalance.
        if !survey.missing.is_empty() {
            topics.extend(self.subscribed.iter().cloned());
        }
        if topics != self.subscribed && !topics.is_empty() {
            member.subscribe(&topics)?;
            self.subscribed = topics;
        }
        Ok(survey)
    }
}
