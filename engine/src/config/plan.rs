use std::collections::BTreeMap;
use std::sync::Arc;

use super::Description;
use crate::plugin::{Channel, Interceptor, Selector, Sink, SinkProcessor, Source};

/// One agent's checked components, and how they are wired. Nothing in it is running.
#[derive(Clone, Default)]
pub struct Plan {
    pub(crate) name: String,
    pub(crate) sources: BTreeMap<String, SourcePlan>,
    pub(crate) channels: BTreeMap<String, ChannelPlan>,
    pub(crate) sinks: BTreeMap<String, SinkPlan>,
    /// By kind and name.
    pub(crate) descriptions: BTreeMap<(&'static str, String), Description>,
}

// A `digest` covers all that a component runs on, so a reload restarts those whose digest changed.

#[derive(Clone)]
pub(crate) struct SourcePlan {
    pub source: Arc<dyn Source>,
    pub interceptors: Arc<[Box<dyn Interceptor>]>,
    pub interceptor_names: Vec<String>,
    pub selector: Arc<dyn Selector>,
    pub channels: Vec<String>,
    /// A digest of the settings that decide where an event goes.
    pub route: u64,
    pub digest: u64,
}

#[derive(Clone)]
pub(crate) struct ChannelPlan {
    pub channel: Arc<dyn Channel>,
    pub digest: u64,
}

#[derive(Clone)]
pub(crate) struct SinkPlan {
    pub sink: Arc<dyn Sink>,
    pub channel: String,
    /// Whether other sinks take from the channel too, so that a replay could go to another.
    pub shares_channel: bool,
    pub group: Option<Membership>,
    pub digest: u64,
}

#[derive(Clone)]
pub(crate) struct Membership {
    pub name: String,
    pub processor: Arc<dyn SinkProcessor>,
    pub index: usize,
}

impl Plan {
    /// The agent's name.
    pub fn name(&self) -> &str {
        &self.name
    }
}
