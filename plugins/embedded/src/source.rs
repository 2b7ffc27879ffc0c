//! The source through which a program's events enter its agent.

use std::cell::Cell;
use std::pin::Pin;

use anyhow::{Context as _, Result};
use flumen_engine::async_trait;
use flumen_engine::config::{Check, Invalid};
use flumen_engine::plugin::{Intake, Plugin, Source, Task};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;

type Job = Box<dyn FnOnce(Intake) -> Pin<Box<dyn Future<Output = ()> + Send>> + Send>;

tokio::task_local! {
    /// What the source of the agent that is starting is to serve.
    static JOBS: Cell<Option<UnboundedReceiver<Job>>>;
}

/// Takes the events and log lines of the Rust program that the agent runs inside.
///
/// It starts only there, and an agent has one.
#[derive(Deserialize, JsonSchema)]
struct Embedded {}

flumen_engine::register!(Embedded);

impl Plugin for Embedded {
    type Kind = dyn Source;
    const NAMES: &[&str] = &["embedded"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Source>, Invalid> {
        match check.claim("the embedding program".to_owned()) {
            Some(other) => Err(check.error(
                "type",
                format_args!("{other} is `embedded` too; keep one, and route with a selector"),
            )),
            None => Ok(Box::new(self)),
        }
    }
}

#[async_trait]
impl Source for Embedded {
    async fn start(&self, intake: Intake) -> Result<Task> {
        let jobs = JOBS.try_with(Cell::take).ok().flatten();
        let mut jobs = jobs.context("it runs only inside a program; see docs/embedding.md")?;
        Ok(Box::pin(async move {
            let mut running = JoinSet::new();
            loop {
                tokio::select! {
                    Some(job) = jobs.recv() => drop(running.spawn(job(intake.clone()))),
                    Some(_) = running.join_next() => {}
                    () = intake.stopped() => break,
                }
            }
            jobs.close();
            while let Some(job) = jobs.recv().await {
                running.spawn(job(intake.clone()));
            }
            while running.join_next().await.is_some() {}
            Ok(())
        }))
    }
}

/// The program's way to its source.
#[derive(Clone)]
pub struct Link(UnboundedSender<Job>);

impl Link {
    /// The outcome of `start`, and a link to the source that it started, if it did.
    pub async fn during<T>(start: impl Future<Output = T>) -> (T, Option<Self>) {
        let (sender, receiver) = unbounded_channel();
        let start =
            async { (start.await, JOBS.with(Cell::take).is_none().then_some(Self(sender))) };
        JOBS.scope(Cell::new(Some(receiver)), start).await
    }

    /// Runs `job` as a part of the source, so that a stop waits for it. After a stop it is dropped.
    pub fn run<Work>(&self, job: impl FnOnce(Intake) -> Work + Send + 'static)
    where
        Work: Future<Output = ()> + Send + 'static,
    {
        _ = self.0.send(Box::new(|intake| Box::pin(job(intake))));
    }
}
