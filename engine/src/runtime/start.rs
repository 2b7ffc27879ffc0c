//! Starting components. All are opened before any runs, so a plan that fails moves no event.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use anyhow::{Context as _, Result};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Intake;
use super::agent::Agent;
use super::components::{RunningChannel, RunningSink, RunningSource};
use super::delivery::{Delivery, open_writer};
use super::group::{Group, Seat};
use super::outlet::Outlet;
use super::resend::Target;
use super::running::{Running, supervise};
use crate::Context;
use crate::config::{ChannelPlan, Plan, SinkPlan, SourcePlan};
use crate::plugin::{Task, Writer};
use crate::task::catching;

/// What a component that cannot start means for the others.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OnFailure {
    /// None of them runs.
    Abandon,
    /// They run, and a source or sink is started again as after any failure.
    KeepTrying,
}

struct OpenSource {
    intake: Intake,
    /// Ends the tasks that the source has spawned of its own, should the plan be abandoned.
    stop: DropGuard,
    task: Task,
}

impl Agent {
    /// Starts what is not running, and returns the labels.
    pub(super) async fn start_missing(
        &mut self,
        plan: &Plan,
        on_failure: OnFailure,
    ) -> Result<Vec<String>> {
        let before = self.components.labels();
        let mut channels_opened = Ok(());
        for (name, channel) in &plan.channels {
            if !self.components.channels.contains_key(name) {
                match self.open_channel(name, channel).await {
                    Err(error) if on_failure == OnFailure::Abandon => return Err(error),
                    opened => channels_opened = channels_opened.and(opened),
                }
            }
        }
        // Every sink of a group has its seat before any of them runs, or a standby could go first.
        let (mut groups, mut sinks) = (BTreeMap::new(), Vec::new());
        for (name, sink) in &plan.sinks {
            if !self.components.sinks.contains_key(name) && self.is_open(&sink.channel) {
                sinks.push((name, self.open_sink(name, sink, &mut groups, on_failure).await?));
            }
        }
        let mut sources = Vec::new();
        for (name, source) in &plan.sources {
            if !self.components.sources.contains_key(name)
                && source.channels.iter().all(|channel| self.is_open(channel))
            {
                sources.push((name, source, self.open_source(name, source, on_failure).await?));
            }
        }
        for (name, (delivery, writer)) in sinks {
            self.run_sink(name, delivery, writer);
        }
        for (name, plan, source) in sources {
            self.run_source(name, plan, source);
        }
        let started = self.components.labels().into_iter().filter(|label| !before.contains(label));
        channels_opened.map(|()| started.collect())
    }

    fn is_open(&self, channel: &str) -> bool {
        self.components.channels.contains_key(channel)
    }

    /// The context of a component that is about to start.
    fn context(&mut self, kind: &'static str, name: &str) -> Context {
        let context = (self.contexts.entry((kind, name.to_owned())))
            .or_insert_with(|| Context::new(&self.options, &self.live, kind, name));
        context.metrics().note_start();
        context.clone()
    }

    fn set_target(&self, context: &Context, target: Target) {
        self.targets.lock().insert(context.label().to_owned(), target);
    }

    async fn open_channel(&mut self, name: &str, plan: &ChannelPlan) -> Result<()> {
        let context = self.context("channel", name);
        context.set_dead_letters(&self.dead_letters);
        let outlet = Outlet::open(plan.channel.as_ref(), context.clone()).await;
        let outlet = outlet.with_context(|| context.label().to_owned())?;
        self.set_target(&context, Target::Channel(outlet.clone()));
        let channel =
            RunningChannel { plan: plan.clone(), outlet, draining: CancellationToken::new() };
        self.components.channels.insert(name.to_owned(), channel);
        Ok(())
    }

    async fn open_sink(
        &mut self,
        name: &str,
        plan: &SinkPlan,
        groups: &mut BTreeMap<String, Group>,
        on_failure: OnFailure,
    ) -> Result<(Delivery, Option<Box<dyn Writer>>)> {
        let context = self.context("sink", name);
        let writer = match on_failure {
            OnFailure::Abandon => {
                let writer = open_writer(plan, &context).await;
                Some(writer.with_context(|| context.label().to_owned())?)
            }
            OnFailure::KeepTrying => None,
        };
        let seat = plan.group.as_ref().map(|member| {
            let group = groups.entry(member.name.clone()).or_default();
            Seat::new(group, member.processor.clone(), member.index)
        });
        let RunningChannel { outlet, draining, .. } = &self.components.channels[&plan.channel];
        let delivery = Delivery {
            context,
            plan: plan.clone(),
            outlet: outlet.clone(),
            dead_letters: self.dead_letters.clone(),
            seat,
            draining: draining.clone(),
            stop: CancellationToken::new(),
        };
        Ok((delivery, writer))
    }

    fn run_sink(&mut self, name: &str, delivery: Delivery, writer: Option<Box<dyn Writer>>) {
        self.set_target(&delivery.context, Target::Channel(delivery.outlet.clone()));
        let sink = RunningSink {
            plan: delivery.plan.clone(),
            context: delivery.context.clone(),
            outlet: delivery.outlet.clone(),
            task: Running::spawn(delivery.stop.clone(), delivery.run(writer)),
        };
        self.components.sinks.insert(name.to_owned(), sink);
    }

    async fn open_source(
        &mut self,
        name: &str,
        plan: &SourcePlan,
        on_failure: OnFailure,
    ) -> Result<OpenSource> {
        let (context, stop) = (self.context("source", name), CancellationToken::new());
        let outlets =
            plan.channels.iter().map(|name| self.components.channels[name].outlet.clone());
        let intake = Intake::new(
            context.clone(),
            plan.clone(),
            outlets.collect(),
            self.dead_letters.clone(),
            stop.clone(),
        );
        let stop = stop.drop_guard();
        if self.options.once && !plan.source.can_end() {
            tracing::info!("{} has no end, so --once does not start it", context.label());
            return Ok(OpenSource { intake, stop, task: Box::pin(async { Ok(()) }) });
        }
        let task = match catching(plan.source.start(intake.clone())).await {
            Ok(task) => task,
            Err(error) if on_failure == OnFailure::KeepTrying => Box::pin(async { Err(error) }),
            Err(error) => return Err(error.context(context.label().to_owned())),
        };
        Ok(OpenSource { intake, stop, task })
    }

    fn run_source(&mut self, name: &str, plan: &SourcePlan, source: OpenSource) {
        let OpenSource { intake, stop, task } = source;
        self.set_target(intake.context(), Target::Source(intake.clone()));
        let (source, own_intake) = (plan.source.clone(), intake.clone());
        let has_failed = self.has_failed.clone();
        let task = Running::spawn(stop.disarm(), async move {
            if let Err(error) = supervise(source.as_ref(), &own_intake, task).await {
                tracing::error!("{}: {error:#}", own_intake.context().label());
                has_failed.store(true, Ordering::Relaxed);
            }
        });
        let source = RunningSource { plan: plan.clone(), intake, task };
        self.components.sources.insert(name.to_owned(), source);
    }
}
