//! A client that delivers events in order, and after a failure goes on from the first one that was
//! not confirmed.

use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use flumen_engine::config::ByteSize;
use flumen_engine::{Backoff, Batch, MAX_HEADERS, Refusals};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Notify, Semaphore, mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};

use super::Target;
use super::backlog::{Backlog, LARGEST_CALL};
use super::call::{CALL_OVERHEAD, Reply, put_call};
use super::frame::MessageReader;
use super::link::Link;
use crate::binary::Reader;

/// The most calls under way to a server that takes pipelined ones.
const PIPELINE_DEPTH: u32 = 64;
const SMALLEST_CALL: usize = 8 << 10;
/// Calls that were made smaller double again after this many successes.
const CALLS_BEFORE_GROWING: u64 = 1024;

/// Sends in the background until it is dropped.
pub struct Forwarder {
    shared: Arc<Shared>,
    pushed: u64,
    task: JoinHandle<()>,
}

/// Why events are held up, once every address has failed.
#[derive(Clone, Debug)]
pub struct Trouble {
    pub text: String,
    /// Whether no server has answered any call so far.
    pub is_unanswered: bool,
}

struct Shared {
    target: Arc<Target>,
    backlog: Mutex<Backlog>,
    more: Notify,
    status: watch::Sender<Status>,
    refused: Mutex<Refusals>,
    pace: Mutex<Pace>,
}

#[derive(Default)]
struct Status {
    /// The number of events that were confirmed or refused.
    done: u64,
    /// Set from a failure until the next success.
    trouble: Option<Trouble>,
    is_pipelined: bool,
}

/// Flume fails every call that is larger than its channel's `transactionCapacity`, in the same way
/// as when it is full. So a failure halves the size of calls.
struct Pace {
    events: usize,
    /// It falls at each timeout, since a thin link may never carry a large call in time.
    bytes: usize,
    answers: u64,
    is_just_halved: bool,
}

impl Forwarder {
    pub fn start(target: Arc<Target>) -> Self {
        let shared = Arc::new(Shared {
            pace: Mutex::new(Pace {
                events: target.batch_size,
                bytes: LARGEST_CALL,
                answers: 0,
                is_just_halved: false,
            }),
            target,
            backlog: Mutex::default(),
            more: Notify::new(),
            status: watch::Sender::default(),
            refused: Mutex::default(),
        });
        Self { task: tokio::spawn(shared.clone().run()), shared, pushed: 0 }
    }

    pub fn push(&mut self, batch: Batch) {
        self.pushed += batch.len() as u64;
        self.shared.backlog.lock().push(batch);
        self.shared.more.notify_one();
    }

    /// The number of events that were ever pushed.
    pub fn pushed(&self) -> u64 {
        self.pushed
    }

    pub fn is_pipelined(&self) -> bool {
        self.shared.status.borrow().is_pipelined
    }

    /// Waits until the first `count` events are done with, or are held up. It gives the events that
    /// were found too large for the server since it last did.
    pub fn done(&self, count: u64) -> impl Future<Output = Result<Refusals, Trouble>> + use<> {
        let shared = self.shared.clone();
        async move {
            let mut status = shared.status.subscribe();
            let status = status.wait_for(|status| status.done >= count || status.trouble.is_some());
            match &*status.await.expect("the sender is held") {
                Status { done, trouble: Some(trouble), .. } if *done < count => {
                    Err(trouble.clone())
                }
                _ => Ok(std::mem::take(&mut *shared.refused.lock())),
            }
        }
    }
}

impl Drop for Forwarder {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Shared {
    async fn run(self: Arc<Self>) {
        let (addresses, mut backoff) = (&self.target.addresses, Backoff::default());
        let (mut failures, mut last_progress) = (0, 0);
        loop {
            while self.backlog.lock().is_empty() {
                self.more.notified().await;
            }
            let (host, port) = &addresses[failures % addresses.len()];
            let done_before = self.status.borrow().done;
            let ended =
                async { self.converse(self.target.connect(host, *port).await?).await }.await;
            self.backlog.lock().rewind();
            if self.status.borrow().done > done_before {
                backoff.reset();
                last_progress = failures;
            }
            let Err(error) = ended else { continue };
            failures += 1;
            let (is_unanswered, is_just_halved) = {
                let mut pace = self.pace.lock();
                (pace.answers == 0, std::mem::take(&mut pace.is_just_halved))
            };
            if (failures - last_progress) % addresses.len() != 0 {
                continue;
            }
            let trouble = Trouble { text: format!("{host}:{port}: {error:#}"), is_unanswered };
            self.status.send_modify(|status| status.trouble = Some(trouble));
            if !is_just_halved {
                tokio::time::sleep(backoff.next_delay()).await;
            }
        }
    }

    /// Ends well when the connection has grown old, or is closed with no call under way.
    async fn converse(&self, Link { input, output, pipeline_limit }: Link) -> Result<()> {
        self.status.send_modify(|status| status.is_pipelined = pipeline_limit.is_some());
        let depth = pipeline_limit.map_or(1, |_| PIPELINE_DEPTH);
        let window = Window { places: Semaphore::new(depth as usize), depth };
        let (sent, calls) = mpsc::unbounded_channel();
        let send = async {
            // After a failed write the answers that are still to be read say how far it came.
            if self.send(output, pipeline_limit, &window, &sent).await.is_err() {
                std::future::pending::<()>().await;
            }
        };
        tokio::select! {
            biased;
            received = self.receive(input, &window, calls) => received,
            () = send => Ok(()),
        }
    }

    /// Tells `sent` the number of events in each call.
    async fn send(
        &self,
        mut output: impl AsyncWrite + Unpin,
        pipeline_limit: Option<usize>,
        window: &Window,
        sent: &mpsc::UnboundedSender<usize>,
    ) -> Result<()> {
        let room = pipeline_limit.unwrap_or(usize::MAX).saturating_sub(CALL_OVERHEAD);
        let renewal = self.target.lifetime.map(|lifetime| Instant::now() + lifetime);
        let (mut events, mut message, mut serial) = (Vec::new(), Vec::new(), 0u32);
        loop {
            let place = window.places.acquire().await?;
            let most = pipeline_limit.map_or_else(|| self.pace.lock().events, |_| usize::MAX);
            let Some(unsent) = self.backlog.lock().unsent(most) else {
                self.more.notified().await;
                continue;
            };
            if serial > 0 && renewal.is_some_and(|renewal| renewal <= Instant::now()) {
                drop(place);
                window.emptied().await?;
                _ = timeout(self.target.request_timeout, output.shutdown()).await;
                return Ok(());
            }
            let most_bytes = room.min(self.pace.lock().bytes);
            let most_headers = pipeline_limit.map_or(usize::MAX, |_| MAX_HEADERS);
            let count = unsent.encode(most, most_bytes, most_headers, &mut events);
            if count == 0 || events.len() > room {
                drop(place);
                window.emptied().await?;
                let limit = String::from(ByteSize(pipeline_limit.unwrap_or_default() as u64));
                let reason = match count {
                    0 => format!(
                        "it has more than the {MAX_HEADERS} headers that the receiver takes"
                    ),
                    _ => format!("it is larger than the receiver's `maxRequestSize` of {limit}"),
                };
                self.refused.lock().push(unsent.first(), reason);
                self.backlog.lock().mark_sent(1);
                self.finish(1);
                continue;
            }
            place.forget();
            self.backlog.lock().mark_sent(count);
            sent.send(count)?;
            serial = serial.wrapping_add(1);
            message.clear();
            put_call(&mut message, serial, count, &events);
            output.write_all(&message).await?;
            output.flush().await?;
        }
    }

    async fn receive(
        &self,
        mut input: MessageReader<impl AsyncRead + Unpin>,
        window: &Window,
        mut calls: mpsc::UnboundedReceiver<usize>,
    ) -> Result<()> {
        let mut serial = 0u32;
        loop {
            let count = tokio::select! {
                biased;
                Some(count) = calls.recv() => count,
                _ = input.has_more() => {
                    ensure!(serial > 0, "the connection was closed");
                    return Ok(());
                }
            };
            serial = serial.wrapping_add(1);
            let message = timeout(self.target.request_timeout, input.read())
                .await
                .inspect_err(|_| self.pace.lock().slow_down())
                .map_err(|_| anyhow!("no answer within `request-timeout`"))?
                .context("the connection broke")?;
            ensure!(message.serial == serial, "it answered a call that was not the next");
            let reply = Reply::read(Reader(&message.bytes))?;
            if window.depth == 1 && reply != Reply::Ok {
                self.pace.lock().halve(count);
            }
            self.pace.lock().count_answer(self.target.batch_size);
            match reply {
                Reply::Ok => self.finish(count),
                Reply::Failed => bail!("it does not take the events, as when its channel is full"),
                Reply::Error(text) => bail!("it answered: {text:.500}"),
            }
            window.places.add_permits(1);
        }
    }

    fn finish(&self, count: usize) {
        self.backlog.lock().confirm(count);
        self.status.send_modify(|status| {
            status.done += count as u64;
            status.trouble = None;
        });
    }
}

/// One place for each call that may be under way.
struct Window {
    places: Semaphore,
    depth: u32,
}

impl Window {
    async fn emptied(&self) -> Result<()> {
        Ok(self.places.acquire_many(self.depth).await.map(drop)?)
    }
}

impl Pace {
    fn halve(&mut self, failed: usize) {
        (self.events, self.is_just_halved) = (failed.div_ceil(2), failed > 1);
    }

    fn slow_down(&mut self) {
        self.bytes = (self.bytes / 4).max(SMALLEST_CALL);
    }

    fn count_answer(&mut self, batch_size: usize) {
        self.answers += 1;
        if self.answers.is_multiple_of(CALLS_BEFORE_GROWING) {
            self.events = self.events.saturating_mul(2).min(batch_size);
            self.bytes = (self.bytes * 2).min(LARGEST_CALL);
        }
    }
}
