//! The loop of a source that takes from Redis and confirms later: a stream's or a list's.

use std::pin::pin;
use std::time::Duration;

use flumen_engine::flow::Progress;
use flumen_engine::plugin::Intake;
use flumen_engine::{Batch, Result, async_trait};
use futures_util::FutureExt;
use tokio::time::sleep;

/// How often a consumer shows the others that it is alive, whatever it waits for.
pub const SIGN_OF_LIFE: Duration = Duration::from_secs(2);
/// A read blocks the one connection, so it is this short while there is something to confirm.
const SHORT_WAIT: Duration = Duration::from_millis(100);
const BYTES_PER_READ: usize = 2 << 20;

#[async_trait]
pub trait Backlog: Send {
    /// What it takes to confirm a batch.
    type Held: Send;

    /// Takes events. If there are none, it waits up to `wait` for them.
    async fn take(&mut self, wait: Option<Duration>) -> Result<Taken<Self::Held>>;

    /// Lets go of the oldest batches, which are safe. With none, it is only a sign of life.
    async fn confirm(&mut self, safe: Vec<Self::Held>) -> Result<()>;
}

pub enum Taken<Held> {
    Events(Batch, Held),
    Nothing,
    /// It can go on only when all that it has given is confirmed.
    NotYet,
}

/// How many entries to ask for. Redis limits a reply by count alone, so this follows their size.
pub struct Appetite {
    pub count: usize,
    most: usize,
}

impl Appetite {
    pub fn new(most: usize) -> Self {
        Self { count: most.min(16), most }
    }

    pub fn note(&mut self, entries: usize, bytes: usize) {
        if entries > 0 {
            let fitting = entries * BYTES_PER_READ / bytes.max(1);
            self.count = fitting.min(self.count * 4).clamp(1, self.most);
        }
    }
}

struct Puller<B: Backlog> {
    backlog: B,
    progress: Progress<B::Held>,
}

pub async fn run<B: Backlog>(join: impl Future<Output = Result<B>>, intake: Intake) -> Result<()> {
    let backlog = tokio::select! {
        () = intake.stopped() => return Ok(()),
        backlog = join => backlog?,
    };
    let mut puller = Puller { backlog, progress: Progress::default() };
    let is_once = intake.context().is_once();
    while !intake.is_stopped() {
        puller.confirm(Vec::new()).await?;
        let is_idle = puller.progress.is_empty();
        let wait = (!is_once).then_some(if is_idle { SIGN_OF_LIFE } else { SHORT_WAIT });
        let taken = tokio::select! {
            () = intake.stopped(), if is_idle => return Ok(()),
            taken = puller.backlog.take(wait) => taken?,
        };
        match taken {
            Taken::Events(batch, held) => {
                let mut sending = pin!(intake.send(batch));
                loop {
                    tokio::select! {
                        biased;
                        receipt = &mut sending => break puller.progress.push(receipt?, held),
                        () = intake.stopped() => break,
                        safe = puller.next_safe() => puller.attend(safe?).await?,
                    }
                }
            }
            Taken::Nothing if is_once => break,
            Taken::Nothing => {}
            Taken::NotYet => puller.confirm_all().await?,
        }
    }
    puller.confirm_all().await
}

impl<B: Backlog> Puller<B> {
    /// The next batch to become safe, or none when a sign of life is due.
    async fn next_safe(&mut self) -> Result<Option<B::Held>> {
        tokio::select! {
            held = self.progress.next() => Ok(Some(held?)),
            () = sleep(SIGN_OF_LIFE) => Ok(None),
        }
    }

    async fn attend(&mut self, safe: Option<B::Held>) -> Result<()> {
        match safe {
            Some(held) => self.confirm(vec![held]).await,
            None => self.backlog.confirm(Vec::new()).await,
        }
    }

    /// Confirms these, and all others that are safe by now.
    async fn confirm(&mut self, mut safe: Vec<B::Held>) -> Result<()> {
        let mut settled = Ok(());
        while let Some(next) = self.progress.next().now_or_never() {
            settled = next.map(|held| safe.push(held));
        }
        if !safe.is_empty() {
            self.backlog.confirm(safe).await?;
        }
        Ok(settled?)
    }

    async fn confirm_all(&mut self) -> Result<()> {
        while !self.progress.is_empty() {
            let safe = self.next_safe().await?;
            self.attend(safe).await?;
        }
        Ok(())
    }
}
