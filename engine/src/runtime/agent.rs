//! Starting an agent's components, and changing them on a reload.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context as _, Result};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::dead_letters::DeadLetters;
use super::delivery::Delivery;
use super::group::{Group, Seat};
use super::outlet::Outlet;
use super::resend::{Target, resend_if_asked};
use super::running::{Running, supervise};
use super::{Intake, Options};
use crate::Context;
use crate::config::{ChannelPlan, Plan, SinkPlan, SourcePlan};
use crate::flow::LiveStreams;
use crate::metrics::Metrics;
use crate::storage::Access;
use crate::task::catching;

/// A running agent. It needs tokio's multi-threaded runtime.
///
/// Dropping it stops every task at once, as a crash would. [`shutdown`](Self::shutdown) drains.
pub struct Agent {
    pub(super) plan: Plan,
    pub(super) options: Options,
    pub(super) live: LiveStreams,
    pub(super) channels: BTreeMap<String, RunningChannel>,
    pub(super) sinks: BTreeMap<String, (SinkPlan, Running)>,
    pub(super) sources: BTreeMap<String, (SourcePlan, Running)>,
    pub(super) dead_letters: Arc<DeadLetters>,
    /// By kind and name. They outlive their components, so that counts go on across a reload.
    pub(super) contexts: BTreeMap<(&'static str, String), Context>,
    /// Where each component's dead letters go when they are sent again, by its label.
    pub(super) targets: Arc<Mutex<BTreeMap<String, Target>>>,
    pub(super) housekeeping: Option<Running>,
    pub(super) has_failed: Arc<AtomicBool>,
    _lock: Box<dyn Send + Sync>,
}

pub(super) struct RunningChannel {
    pub plan: ChannelPlan,
    pub outlet: Arc<Outlet>,
    pub draining: CancellationToken,
}

impl Agent {
    /// Starts every component of `plan`. If one cannot start, none is left running.
    pub async fn start(plan: Plan, options: Options) -> Result<Self> {
        options.storage.create_dirs(&options.state_dir, Access::Private)?;
        let live = LiveStreams::default();
        let mut agent = Self {
            _lock: crate::blocking(|| options.storage.lock(&options.state_dir))?,
            dead_letters: Arc::new(DeadLetters::new(
                Context::new(&options, &live, "store", "of dead letters"),
                &options.state_dir,
            )),
            plan,
            options,
            live,
            channels: BTreeMap::new(),
            sinks: BTreeMap::new(),
            sources: BTreeMap::new(),
            contexts: BTreeMap::new(),
            targets: Arc::default(),
            housekeeping: None,
            has_failed: Arc::default(),
        };
        let _streams = agent.live.hold_all();
        if let Err(error) = agent.start_missing(&agent.plan.clone()).await {
            agent.shutdown().await;
            return Err(error);
        }
        agent.start_housekeeping();
        Ok(agent)
    }

    /// Changes to `plan`, restarting only what differs. If a component cannot start, the agent
    /// goes back to its former plan. The result names the components that were stopped or started.
    pub async fn reload(&mut self, plan: Plan) -> Result<Vec<String>> {
        let _streams = self.live.hold_all();
        let mut changed = self.stop_all_but(&plan).await;
        match self.start_missing(&plan).await {
            Ok(started) => {
                self.plan = plan;
                changed.extend(started);
                changed.sort();
                changed.dedup();
                Ok(changed)
            }
            Err(error) => {
                let former = self.plan.clone();
                self.stop_all_but(&former).await;
                self.start_missing(&former)
                    .await
                    .with_context(|| format!("{error:#}; going back failed too"))?;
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

    fn context(&mut self, kind: &'static str, name: &str) -> Context {
        self.contexts
            .entry((kind, name.to_owned()))
            .or_insert_with(|| Context::new(&self.options, &self.live, kind, name))
            .clone()
    }

    /// Starts channels, then sinks, then sources, and returns their labels.
    async fn start_missing(&mut self, plan: &Plan) -> Result<Vec<String>> {
        let mut started = Vec::new();
        for (name, channel) in &plan.channels {
            if !self.channels.contains_key(name) {
                let context = self.context("channel", name);
                let label = started.push_mut(context.label().to_owned());
                context.set_dead_letters(&self.dead_letters);
                let outlet =
                    Outlet::open(channel.channel.as_ref(), context).await.context(label.clone())?;
                self.targets.lock().insert(label.clone(), Target::Channel(outlet.clone()));
                self.channels.insert(
                    name.clone(),
                    RunningChannel {
                        plan: channel.clone(),
                        outlet,
                        draining: CancellationToken::new(),
                    },
                );
            }
        }
        // Every sink of a group has its seat before any of them runs, or a standby could go first.
        let mut groups = BTreeMap::<&str, Group>::new();
        let mut deliveries = Vec::new();
        for (name, sink) in &plan.sinks {
            if !self.sinks.contains_key(name) {
                let context = self.context("sink", name);
                let label = started.push_mut(context.label().to_owned());
                let writer =
                    catching(sink.sink.open(context.clone())).await.context(label.clone())?;
                let seat = sink.group.as_ref().map(|member| {
                    Seat::new(
                        groups.entry(&member.name).or_default(),
                        member.processor.clone(),
                        member.index,
                    )
                });
                let RunningChannel { outlet, draining, .. } = &self.channels[&sink.channel];
                self.targets.lock().insert(label.clone(), Target::Channel(outlet.clone()));
                let (plan, dead_letters, stop) =
                    (sink.clone(), self.dead_letters.clone(), CancellationToken::new());
                deliveries.push((
                    name,
                    writer,
                    Delivery {
                        context,
                        plan,
                        outlet: outlet.clone(),
                        dead_letters,
                        seat,
                        draining: draining.clone(),
                        stop,
                    },
                ));
            }
        }
        for (name, writer, delivery) in deliveries {
            self.sinks.insert(
                name.clone(),
                (
                    delivery.plan.clone(),
                    Running::spawn(delivery.stop.clone(), delivery.run(writer)),
                ),
            );
        }
        for (name, source) in &plan.sources {
            if !self.sources.contains_key(name) {
                let context = self.context("source", name);
                let label = started.push_mut(context.label().to_owned());
                self.start_source(name, source, context).await.context(label.clone())?;
            }
        }
        Ok(started)
    }

    async fn start_source(
        &mut self,
        name: &str,
        plan: &SourcePlan,
        context: Context,
    ) -> Result<()> {
        let stop = CancellationToken::new();
        let outlets =
            plan.channels.iter().map(|channel| self.channels[channel].outlet.clone()).collect();
        let intake = Intake::new(
            context.clone(),
            plan.clone(),
            outlets,
            self.dead_letters.clone(),
            stop.clone(),
        );
        self.targets.lock().insert(context.label().to_owned(), Target::Source(intake.clone()));
        if self.options.once && !plan.source.can_end() {
            tracing::info!("{} has no end, so --once does not start it", context.label());
            return Ok(());
        }
        let task = catching(plan.source.start(intake.clone())).await?;
        let (source, has_failed) = (plan.source.clone(), self.has_failed.clone());
        let running = Running::spawn(stop, async move {
            if let Err(error) = supervise(source.as_ref(), intake, task).await {
                tracing::error!("{}: {error:#}", context.label());
                has_failed.store(true, Ordering::Relaxed);
            }
        });
        self.sources.insert(name.to_owned(), (plan.clone(), running));
        Ok(())
    }

    /// Under `--once` it ends after one round.
    fn start_housekeeping(&mut self) {
        let (dead_letters, targets) = (self.dead_letters.clone(), self.targets.clone());
        self.housekeeping = Some(Running::spawn(CancellationToken::new(), async move {
            loop {
                if let Err(error) = resend_if_asked(&dead_letters, &targets).await {
                    dead_letters.context.report(format_args!("cannot send them again: {error:#}"));
                }
                if dead_letters.context.is_once() {
                    return;
                }
                tokio::time::sleep(Duration::from_secs(1)).await;
                crate::block::release_if_idle();
            }
        }));
    }
}
