mod process_group;

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context as _, ensure};
use flumen_engine::config::{ByteSize, Check, Invalid, Millis, Text};
use flumen_engine::lines::{
    Charset, LineFormat, LineReader, Multiline, MultilineSettings, OneLine,
};
use flumen_engine::plugin::{Intake, Plugin, Source, Task};
use flumen_engine::{Result, async_trait};
use process_group::ProcessGroup;
use rustix::process::Signal;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::process::{Child, ChildStderr, Command};
use tokio::time::sleep;

/// How long a command has between SIGTERM and SIGKILL.
const TIME_TO_END: Duration = Duration::from_millis(500);
const LONGEST_LOGGED_LINE: usize = 8 << 10;

/// Runs a command, and makes an event of each line that it prints.
///
/// A full channel slows the command. It and its children end with the source, or with a killed
/// agent. Under `--once` it runs to its end, and the run fails if it does. No position is kept, so
/// for files `taildir` is safer than `tail -F`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Settings {
    /// The program and its arguments. Without `shell` it is split at blanks, and quotes mean nothing.
    command: Text,
    /// A program that is given `command` as its last argument, such as `/bin/sh -c`.
    shell: Option<String>,
    /// Whether to run the command again when it ends.
    #[serde(default)]
    restart: bool,
    /// The pause before it is run again.
    #[serde(default = "Millis::of::<10_000>")]
    restart_throttle: Millis,
    /// Whether its standard error goes to the agent's log, rather than nowhere.
    #[serde(default)]
    log_std_err: bool,
    /// The charset of its output.
    #[serde(default)]
    charset: Charset,
    /// A longer line is split, and each part but the last has the header `flumen.continues`.
    #[serde(default = "ByteSize::mib::<1>")]
    max_line_length: ByteSize,
    #[serde(rename = "+multiline")]
    multiline: MultilineSettings,
}

flumen_engine::register!(Settings);

impl Plugin for Settings {
    type Kind = dyn Source;
    const NAMES: &[&str] = &["exec", "org.apache.flume.source.ExecSource"];
    const IGNORED: &[&str] = &["batchSize", "batchTimeout"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Source>, Invalid> {
        let mut words = match &self.shell {
            Some(shell) => with_shell(shell, self.command.0, check),
            None => without_shell(check)?,
        };
        if words.is_empty() {
            return Err(check.error("command", "it names no program"));
        }
        Ok(Box::new(Exec {
            program: words.remove(0),
            arguments: words,
            restart_after: self.restart.then_some(self.restart_throttle.0),
            logs_errors: self.log_std_err,
            format: LineFormat {
                charset: self.charset,
                max_length: self.max_line_length.0 as usize,
                multiline: self.multiline.build(check)?,
            },
        }))
    }
}

fn with_shell(shell: &str, command: String, check: &mut Check<'_>) -> Vec<String> {
    if !shell.contains(char::is_whitespace) && command.contains(char::is_whitespace) {
        check.warn(
            "shell",
            format_args!(
                "it will take the whole command for a file's name; did you mean `{shell} -c`?"
            ),
        );
    }
    shell.split_whitespace().map(str::to_owned).chain([command]).collect()
}

fn without_shell(check: &mut Check<'_>) -> Result<Vec<String>, Invalid> {
    // Read as a name, since no shell is there to leave out a comment.
    let command: String = check.value("command")?.unwrap_or_default();
    let is_syntax = |word: &str| word.starts_with(['|', '&', ';', '<', '>', '"', '\'', '`']);
    if command.split_whitespace().any(is_syntax) {
        check.warn(
            "command",
            "quotes, pipes and redirections reach the program as plain arguments, unless `shell` is set, such as to `/bin/sh -c`",
        );
    }
    Ok(command.split_whitespace().map(str::to_owned).collect())
}

/// Messages name only the program, since its arguments may hold a password.
#[derive(Clone)]
struct Exec {
    program: String,
    arguments: Vec<String>,
    restart_after: Option<Duration>,
    logs_errors: bool,
    format: LineFormat,
}

#[async_trait]
impl Source for Exec {
    fn multiline(&self) -> Option<Multiline> {
        self.format.multiline.clone()
    }

    async fn start(&self, intake: Intake) -> Result<Task> {
        let (exec, mut started) = (self.clone(), Ok(self.spawn()?));
        Ok(Box::pin(async move {
            let context = intake.context();
            loop {
                // An error from here would have the engine run the command again, unasked.
                match async { exec.run(started?, &intake).await }.await {
                    result if context.is_once() || intake.is_stopped() => return result,
                    Err(error) => context.report(error),
                    Ok(()) => {}
                }
                let Some(pause) = exec.restart_after else {
                    tracing::info!("{}: the command has ended; `restart` is off", context.label());
                    return Ok(());
                };
                tokio::select! {
                    biased;
                    () = intake.stopped() => return Ok(()),
                    () = sleep(pause) => started = exec.spawn(),
                }
            }
        }))
    }

    fn can_end(&self) -> bool {
        true
    }
}

impl Exec {
    fn spawn(&self) -> Result<(ProcessGroup, Child)> {
        let group = ProcessGroup::new()?;
        let errors = if self.logs_errors { Stdio::piped() } else { Stdio::null() };
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(errors);
        let child =
            group.spawn(&mut command).with_context(|| format!("cannot run `{}`", self.program))?;
        Ok((group, child))
    }

    /// Reads to the end of the output even at a stop, since the pipe holds the only copy.
    async fn run(&self, (group, mut child): (ProcessGroup, Child), intake: &Intake) -> Result<()> {
        let output = child.stdout.take().context("the command has no output")?;
        let errors = child.stderr.take();
        let send_output = async {
            let mut lines = LineReader::new(output, self.format.clone());
            while let Some(batch) = lines.next().await? {
                intake.send(batch).await?;
            }
            let status = child.wait().await;
            // What it left in the background could keep standard error open.
            group.signal(Signal::KILL);
            anyhow::Ok(status?)
        };
        let end_at_stop = async {
            intake.stopped().await;
            group.signal(Signal::TERM);
            sleep(TIME_TO_END).await;
            group.signal(Signal::KILL);
            std::future::pending().await
        };
        let (status, ()) = tokio::select! {
            ended = async { tokio::try_join!(send_output, self.log_errors(errors, intake)) } => ended?,
            never = end_at_stop => never,
        };
        let advice = if self.logs_errors { "" } else { "; `logStdErr = true` shows what it said" };
        ensure!(
            status.success() || intake.is_stopped(),
            "`{}` failed with {status}{advice}",
            self.program
        );
        Ok(())
    }

    async fn log_errors(&self, errors: Option<ChildStderr>, intake: &Intake) -> Result<()> {
        let Some(errors) = errors else { return Ok(()) };
        let format =
            LineFormat { charset: self.format.charset, ..LineFormat::new(LONGEST_LOGGED_LINE) };
        let mut lines = LineReader::new(errors, format);
        while let Some(batch) = lines.next().await? {
            for line in batch.events() {
                let text = String::from_utf8_lossy(line.body());
                tracing::info!("{}: stderr: {}", intake.context().label(), OneLine(&text));
            }
        }
        Ok(())
    }
}
