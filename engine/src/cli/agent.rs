//! `flumen agent`.

use std::io::{Write, stdout};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use super::state_dir::StateArguments;
use super::{ConfigArguments, monitor, plural};
use crate::config::{Config, Plan, Seconds};
use crate::metrics::UNREAD_BYTES;
use crate::runtime::{Agent, Options, Summary};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    config: ConfigArguments,
    /// Read what is there now, deliver it, print a summary and exit
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    state: StateArguments,
    /// Serve metrics, health and a live page on this port of loopback, or at HOST:PORT
    #[arg(long, value_name = "ADDRESS")]
    monitor: Option<String>,
    /// How long a stop may take
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = seconds)]
    shutdown_timeout: Duration,
    /// Do not reload when the config changes; SIGHUP still reloads
    #[arg(long)]
    no_reload_conf: bool,
    /// How often to look for changes to the config
    #[arg(short = 'i', long, value_name = "TIME", default_value = "2s", value_parser = seconds)]
    poll_interval: Duration,
}

fn seconds(text: &str) -> Result<Duration, String> {
    Seconds::try_from(text.to_owned()).map(|time| time.0)
}

pub fn run(mut arguments: Arguments) -> Result<()> {
    let config = arguments.config.load()?;
    let plan = arguments.config.plan(&config)?;
    arguments.config.name = Some(plan.name().to_owned());
    let state_dir = arguments.state.prepare(plan.name(), &arguments.config.files[0])?;
    let options = Options {
        once: arguments.once,
        shutdown_timeout: arguments.shutdown_timeout,
        ..Options::new(state_dir)
    };
    // The usual soft limit of 1024 is there for programs that call select().
    let files = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });

    crate::heap::share_among_threads();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        // Each source that follows files keeps a thread, so the usual 512 could leave none for syncs.
        .max_blocking_threads(1 << 16)
        .enable_all()
        .build()?;
    let result = runtime.block_on(serve(&arguments, config, plan, options));
    // Tasks must be dropped before C libraries clean up at exit, or Kerberos aborts the process.
    // But a thread that hangs on a dead disk must not keep it alive.
    runtime.shutdown_timeout(Duration::from_millis(500));
    result
}

async fn serve(
    arguments: &Arguments,
    mut config: Config,
    plan: Plan,
    options: Options,
) -> Result<()> {
    let (mut terminate, mut interrupt, mut hang_up) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
        signal(SignalKind::hangup())?,
    );
    let (name, state_dir, started) =
        (plan.name().to_owned(), options.state_dir.clone(), Instant::now());
    let monitor = monitor::bind(arguments.monitor.as_deref(), &arguments.config.defines)?;
    let mut agent = Agent::start(plan, options).await?;
    let _monitoring = monitor.map(|serve| serve(agent.observer(), &state_dir));
    if !arguments.once {
        tracing::info!("agent {name} is running, with its state in {}", state_dir.display());
    }
    // With no service manager this does nothing, and one that is gone is no reason to stop.
    _ = sd_notify::notify(&[NotifyState::Ready]);
    let is_finished = loop {
        tokio::select! {
            _ = terminate.recv() => break false,
            _ = interrupt.recv() => break false,
            () = finish_with_progress(&agent), if arguments.once => break true,
            _ = hang_up.recv(), if !arguments.once => {}
            () = changed(arguments, &config), if !arguments.once && !arguments.no_reload_conf => {}
        }
        let reloaded = reload(arguments, &mut agent, &mut config).await;
        agent.observer().note_reload(reloaded.as_ref().err().map(|error| format!("{error:#}")));
        match reloaded {
            Ok(changed) if changed.is_empty() => {
                tracing::info!("reloaded the config; nothing changed")
            }
            Ok(changed) => tracing::info!("reloaded the config; changed: {}", changed.join(", ")),
            Err(error) => tracing::error!("the old config keeps running: {error:#}"),
        }
    };
    _ = sd_notify::notify(&[NotifyState::Stopping]);
    let summary = agent.shutdown().await;
    let line = describe(&summary, started.elapsed());
    if arguments.once {
        // The exit status tells of the events, even if nobody reads this.
        _ = writeln!(stdout(), "{line}");
        ensure!(is_finished, "stopped before the end");
        ensure!(
            summary.undelivered == 0,
            "not everything was delivered; the next run goes on from here"
        );
    } else {
        tracing::info!("agent {name} has stopped. {line}");
    }
    ensure!(!summary.has_failed, "a component failed; the log above has the cause");
    Ok(())
}

async fn reload(
    arguments: &Arguments,
    agent: &mut Agent,
    config: &mut Config,
) -> Result<Vec<String>> {
    *config = arguments.config.load()?;
    let plan = arguments.config.plan(config);
    agent
        .reload(plan.map_err(|error| anyhow!("{error}, which the log and `flumen check` show"))?)
        .await
}

/// Waits until the files differ from `current` and have stopped changing.
async fn changed(arguments: &Arguments, current: &Config) {
    const SETTLING: Duration = Duration::from_millis(250);
    loop {
        sleep(arguments.poll_interval.max(SETTLING)).await;
        if let Some(seen) = arguments.config.load().ok().filter(|seen| seen != current) {
            sleep(SETTLING).await;
            if arguments.config.load().is_ok_and(|again| again == seen) {
                return;
            }
        }
    }
}

/// The bar draws nothing unless standard error is a terminal.
async fn finish_with_progress(agent: &Agent) {
    let style = ProgressStyle::with_template("{wide_bar} {percent:>3}% {bytes_per_sec:>13} {msg}")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar =
        ProgressBar::new(0).with_style(style).with_finish(indicatif::ProgressFinish::AndClear);
    let draw = async {
        loop {
            sleep(Duration::from_millis(100)).await;
            let sources =
                agent.metrics().filter(|(kind, ..)| *kind == "source").map(|(.., metrics)| metrics);
            let (events, read, unread) = sources.fold((0, 0, 0), |sum, metrics| {
                (
                    sum.0 + metrics.events.get(),
                    sum.1 + metrics.bytes.get(),
                    sum.2 + metrics.gauge(UNREAD_BYTES),
                )
            });
            bar.set_length(read + unread);
            bar.set_position(read);
            bar.set_message(plural(events, "event"));
        }
    };
    tokio::select! {
        () = agent.finished() => {}
        () = draw => {}
    }
}

fn describe(summary: &Summary, time: Duration) -> String {
    let count = indicatif::HumanCount;
    let mut line = format!(
        "Read {} ({}) in {:.2} s: {} delivered",
        plural(summary.read, "event"),
        HumanBytes(summary.read_bytes),
        time.as_secs_f64(),
        count(summary.delivered)
    );
    for (events, fate) in [
        (summary.filtered, "filtered out"),
        (summary.dead_letters, "dead-lettered"),
        (summary.dropped, "dropped"),
        (summary.undelivered, "waiting"),
    ] {
        if events > 0 {
            line += &format!(", {} {fate}", count(events));
        }
    }
    line + "."
}
