//! An agent's life: its start, its reloads and its background chores.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context as _, Result};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::Options;
use super::components::Components;
use super::dead_letters::DeadLetters;
use super::observer::Observer;
use super::resend::{Target, resend_if_asked};
use super::running::Running;
use super::start::OnFailure;
use crate::config::Plan;
use crate::context::{Context, component_dir};
use crate::flow::LiveStreams;
use crate::metrics::Metrics;
use crate::queue::Queue;
use crate::storage::{Access, folder_of};

/// A running agent. It needs tokio's multi-threaded runtime.
///
/// Dropping it stops every task at once, as a crash would. [`shutdown`](Self::shutdown) drains.
pub struct Agent {
    pub(super) plan: Plan,
    pub(super) observer: Observer,
    pub(super) options: Options,
    pub(super) live: LiveStreams,
    pub(super) components: Components,
    pub(super) dead_letters: Arc<DeadLetters>,
    /// By kind and name. They outlive their components, so that counts go on across a reload.
    pub(super) contexts: BTreeMap<(&'static str, String), Context>,
    /// Where each component's dead letters go when they are sent again, by its label.
    pub(super) targets: Arc<Mutex<BTreeMap<String, Target>>>,
    pub(super) housekeeping: Option<Running>,
    pub(super) has_failed: Arc<AtomicBool>,
    _lock: Box<dyn Send + Sync>,
}

impl Agent {
    /// Starts every component of `plan`. If one cannot start, none is left running.
    pub async fn start(plan: Plan, options: Options) -> Result<Self> {
        options.storage.create_dirs(&options.state_dir, Access::Private)?;
        let live = LiveStreams::default();
        let store = Context::new(&options, &live, "store", "of dead letters");
        let mut agent = Self {
            _lock: crate::blocking(|| options.storage.lock(&options.state_dir))?,
            observer: Observer::new(plan.name(), store.clone()),
            dead_letters: Arc::new(DeadLetters::new(store, &options.state_dir)),
            plan: plan.clone(),
            options,
            live,
            components: Components::default(),
            contexts: BTreeMap::new(),
            targets: Arc::default(),
            housekeeping: None,
            has_failed: Arc::default(),
        };
        let _streams = agent.live.hold_all();
        if let Err(error) = agent.start_missing(&plan, OnFailure::Abandon).await {
            agent.shutdown().await;
            return Err(error);
        }
        agent.warn_of_stranded_events(&plan);
        agent.start_housekeeping();
        agent.publish();
        Ok(agent)
    }

    /// Changes to `plan`, restarting only what differs. If a component cannot start, the agent
    /// goes back to its former plan. The result names the components that were stopped or started.
    pub async fn reload(&mut self, plan: Plan) -> Result<Vec<String>> {
        let changed = self.change_to(plan).await;
        self.publish();
        changed
    }

    async fn change_to(&mut self, plan: Plan) -> Result<Vec<String>> {
        let (_streams, former) = (self.live.hold_all(), self.plan.clone());
        let mut changed = self.stop_all_but(&plan).await;
        match self.start_missing(&plan, OnFailure::Abandon).await {
            Ok(started) => {
                self.plan = plan;
                self.warn_of_stranded_events(&former);
                changed.extend(started);
                changed.sort();
                changed.dedup();
                Ok(changed)
            }
            Err(error) => {
                self.stop_all_but(&former).await;
                self.start_missing(&former, OnFailure::KeepTrying).await.with_context(|| {
                    format!("{error:#}; and a flow of the old config is down until the next reload")
                })?;
                Err(error)
            }
        }
    }

    /// Each component's kind, name and counts.
    pub fn metrics(&self) -> impl Iterator<Item = (&str, &str, &Metrics)> {
        self.contexts
            .iter()
            .map(|((kind, name), context)| (*kind, name.as_str(), context.metrics()))
    }

    /// A channel that is removed, renamed or given another folder leaves its backlog behind.
    fn warn_of_stranded_events(&self, former: &Plan) {
        let state_dir = |name: &str| component_dir(&self.options.state_dir, "channel", name);
        let folders = |plan: &Plan| -> Vec<PathBuf> {
            let channels = plan.channels.iter();
            channels
                .filter_map(|(name, plan)| plan.channel.queue_folder(&state_dir(name)))
                .collect()
        };
        let mut known = self.options.storage.list(folder_of(&state_dir("any"))).unwrap_or_default();
        known.extend(folders(former));
        known.sort();
        known.dedup();
        let in_use = folders(&self.plan);
        for folder in known.iter().filter(|folder| !in_use.contains(folder)) {
            if Queue::has_segments(&self.dead_letters.context, folder).unwrap_or(false) {
                tracing::warn!(
                    "{} may hold events, but no channel uses it now; put its channel back to deliver them, or remove the folder",
                    folder.display()
                );
            }
        }
    }

    /// Under `--once` it ends after one round.
    fn start_housekeeping(&mut self) {
        let (dead_letters, targets) = (self.dead_letters.clone(), self.targets.clone());
        let stop = CancellationToken::new();
        self.housekeeping = Some(Running::spawn(stop.clone(), async move {
            for second in (1_u64..).take_while(|_| !stop.is_cancelled()) {
                if let Err(error) = resend_if_asked(&dead_letters, &targets, &stop).await {
                    dead_letters.context.report(format_args!("cannot send them again: {error:#}"));
                }
                if dead_letters.context.is_once() {
                    return;
                }
                stop.run_until_cancelled(tokio::time::sleep(Duration::from_secs(1))).await;
                crate::block::release_if_idle();
                if second % 5 == 0 {
                    crate::heap::trim();
                }
            }
        }));
    }
}
