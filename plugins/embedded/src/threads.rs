//! An embedded agent's own threads, from their start to the exit of the process.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::{Arc, Once, Weak, mpsc};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use flumen_engine::config::Plan;
use flumen_engine::runtime::{Agent, Options, Summary};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::source::Link;

const NAME: &str = "flumen";
const WORKERS: usize = 2;
/// How long a thread that hangs on a dead disk may hold up the program's end.
const LAST_WAIT: Duration = Duration::from_millis(500);

/// What the engine may need past its timeout for a slow disk. The wait must end at all, because
/// the waiting thread may hold a lock, such as that of standard output, that the agent's log needs.
const TIME_TO_SAVE: Duration = Duration::from_secs(65);

thread_local! {
    static IS_AN_AGENTS: Cell<bool> = const { Cell::new(false) };
}

static RUNNING: Mutex<Vec<Weak<Threads>>> = Mutex::new(Vec::new());

#[allow(unsafe_code, reason = "the call only keeps a function, which lives as long as the process")]
unsafe extern "C" {
    safe fn atexit(callback: extern "C" fn()) -> c_int;
}

/// Whether the calling thread works for an agent.
#[inline]
pub fn is_an_agents() -> bool {
    IS_AN_AGENTS.get()
}

/// A runtime of the agent's own, so that it neither needs the program's nor ends with it.
pub struct Threads {
    stop: CancellationToken,
    summary: Mutex<Option<mpsc::Receiver<Summary>>>,
    patience: Duration,
    process: u32,
}

impl Threads {
    pub fn start(plan: Plan, options: Options) -> Result<(Arc<Self>, Link)> {
        let (stop, patience) =
            (CancellationToken::new(), options.shutdown_timeout.saturating_add(TIME_TO_SAVE));
        let ((started, outcome), (ended, summary)) = (mpsc::channel(), mpsc::channel());
        let stopped = stop.clone();
        std::thread::Builder::new().name(NAME.to_owned()).spawn(move || {
            match run(plan, options, &stopped, &started) {
                Ok(summary) => _ = ended.send(summary),
                Err(error) => _ = started.send(Err(error)),
            }
        })?;
        let link = outcome.recv().context("the agent panicked as it started")??;
        let (summary, process) = (Mutex::new(Some(summary)), std::process::id());
        let threads = Arc::new(Self { stop, summary, patience, process });

        static HOOK: Once = Once::new();
        HOOK.call_once(|| _ = atexit(stop_all));
        let mut running = RUNNING.lock();
        running.retain(|other| other.strong_count() > 0);
        running.push(Arc::downgrade(&threads));
        Ok((threads, link))
    }

    /// Waits until the agent has stopped. Only the first call has a summary.
    pub fn stop(&self) -> Option<Summary> {
        // A forked child has none of the threads, and they cannot wait for themselves.
        if self.process != std::process::id() || is_an_agents() {
            return None;
        }
        self.stop.cancel();
        // The lock is held to the end, so that an exit on another thread waits too.
        let mut summary = self.summary.lock();
        summary.take()?.recv_timeout(self.patience).ok()
    }
}

/// `process::exit` runs no destructor, and nothing runs that of a static.
extern "C" fn stop_all() {
    let running = std::mem::take(&mut *RUNNING.lock());
    running.iter().filter_map(Weak::upgrade).for_each(|threads| _ = threads.stop());
}

fn run(
    plan: Plan,
    options: Options,
    stop: &CancellationToken,
    started: &mpsc::Sender<Result<Link>>,
) -> Result<Summary> {
    IS_AN_AGENTS.set(true);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(WORKERS)
        .thread_name(NAME)
        .on_thread_start(|| IS_AN_AGENTS.set(true))
        .enable_all()
        .build()?;
    let summary = runtime.block_on(async {
        let (agent, link) = Link::during(Agent::start(plan, options)).await;
        let agent = agent?;
        let Some(link) = link else {
            agent.shutdown().await;
            return Err(anyhow!("the config needs a source with `type = embedded`"));
        };
        _ = started.send(Ok(link));
        stop.cancelled().await;
        Ok(agent.shutdown().await)
    });
    runtime.shutdown_timeout(LAST_WAIT);
    summary
}
