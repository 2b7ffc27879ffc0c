//! Topic names, and which topics the agent reads.

use std::sync::{Arc, Weak};

use flumen_engine::config::{Check, Invalid};
use flumen_engine::pattern::Pattern;
use parking_lot::Mutex;

use crate::settings::Brokers;

/// What the sources of this process read, for as long as they are configured.
static READ_BY_SOURCES: Mutex<Vec<(Brokers, Weak<Topics>)>> = Mutex::new(Vec::new());

/// What a consumer subscribes to.
pub enum Topics {
    Named(Vec<String>),
    Matching(Pattern),
}

impl Topics {
    pub fn includes(&self, topic: &str) -> bool {
        const INTERNAL: [&str; 3] =
            ["__consumer_offsets", "__transaction_state", "__share_group_state"];
        match self {
            Self::Named(names) => names.iter().any(|name| name == topic),
            Self::Matching(pattern) => {
                !INTERNAL.contains(&topic) && pattern.is_match(topic.as_bytes()).unwrap_or(false)
            }
        }
    }

    /// Makes the topics known to [`is_read_by_a_source`].
    pub fn announce(self: &Arc<Self>, brokers: &Brokers) {
        let mut read = READ_BY_SOURCES.lock();
        read.retain(|(_, topics)| topics.strong_count() > 0);
        read.push((brokers.clone(), Arc::downgrade(self)));
    }
}

/// Whether a record written to `topic` would come back to this agent.
pub fn is_read_by_a_source(brokers: &Brokers, topic: &str) -> bool {
    READ_BY_SOURCES.lock().iter().any(|(read_from, topics)| {
        read_from.overlap(brokers) && topics.upgrade().is_some_and(|topics| topics.includes(topic))
    })
}

pub fn is_legal(topic: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    !matches!(topic, "" | "." | "..") && topic.len() <= 249 && topic.bytes().all(is_allowed)
}

pub fn check_name(check: &mut Check<'_>, key: &str, topic: &str) -> Result<(), Invalid> {
    if is_legal(topic) {
        return Ok(());
    }
    let rule = "it may have up to 249 letters, digits, dots, dashes and underscores";
    Err(check.error(key, format_args!("`{topic}` cannot be the name of a topic; {rule}")))
}
