//! `flumen queue`. It only reads, so it works beside a running agent.

use std::collections::BTreeMap;
use std::io::{BufWriter, Write, stdout};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use indicatif::HumanBytes;
use serde::Serialize;

use super::state_dir::StateArguments;
use super::{ConfigArguments, plural};
use crate::context::component_dir;
use crate::plugin::Durability;
use crate::queue::{Contents, Finding};
use crate::runtime::{COMPONENT_HEADER, DEAD_LETTER_FOLDER, REASON_HEADER, RESEND_FILE};
use crate::storage::{Disk, Storage};

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_enum, default_value = "show")]
    action: Action,
    /// A channel's name, or dead-letters [default: all; for dump, the dead letters]
    queue: Option<String>,
    #[command(flatten)]
    config: ConfigArguments,
    #[command(flatten)]
    state: StateArguments,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Action {
    /// How many events wait, and why the dead letters were refused
    Show,
    /// Read every waiting record and test its checksum
    Verify,
    /// Print the waiting events as JSON lines
    Dump,
    /// Give the dead letters to the components that refused them
    Resend,
}

/// Reasons can quote events, so there may be as many as there are dead letters.
const MOST_REASONS: usize = 20;

pub fn run(arguments: &Arguments) -> Result<()> {
    let plan = arguments.config.plan(&arguments.config.load()?)?;
    let state_dir = arguments.state.locate(plan.name(), &arguments.config.files[0])?;
    ensure!(
        state_dir.exists(),
        "agent {} has no state in {}; if it runs with --state-dir, give the same here",
        plan.name(),
        state_dir.display()
    );
    let channels = plan.channels.iter().filter_map(|(name, channel)| {
        Some((
            name.as_str(),
            channel.channel.queue_folder(&component_dir(&state_dir, "channel", name))?,
        ))
    });
    let mut queues: Vec<(&str, PathBuf)> =
        channels.chain([(DEAD_LETTER_FOLDER, state_dir.join(DEAD_LETTER_FOLDER))]).collect();
    if let Some(wanted) =
        arguments
            .queue
            .as_deref()
            .or(matches!(arguments.action, Action::Dump | Action::Resend)
                .then_some(DEAD_LETTER_FOLDER))
    {
        let names = queues.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
        queues.retain(|(name, _)| *name == wanted);
        ensure!(!queues.is_empty(), "there is no queue `{wanted}`, only {names}");
    }
    let storage: Arc<dyn Storage> = Arc::new(Disk);
    let mut damaged = 0;
    for (name, folder) in queues {
        let contents = Contents::read(&storage, &folder)?;
        match arguments.action {
            Action::Show => {
                let durability = plan.channels.get(name).map(|plan| plan.channel.durability());
                show(name, &folder, &contents, durability == Some(Durability::Memory))?
            }
            Action::Verify => damaged += verify(name, &contents)?,
            Action::Dump => dump(&contents)?,
            Action::Resend => resend(name, &folder, &contents, storage.as_ref())?,
        }
    }
    ensure!(
        damaged == 0,
        "found {}; the agent will skip them and keep a copy",
        plural(damaged, "damaged part")
    );
    Ok(())
}

fn show(name: &str, folder: &Path, contents: &Contents, is_memory: bool) -> Result<()> {
    let remark =
        if is_memory { " (saved at a stop; events in memory are not counted)" } else { "" };
    writeln!(
        stdout(),
        "{name}: {}, {}, in {}{remark}",
        plural(contents.events()?, "event"),
        HumanBytes(contents.bytes()),
        folder.display()
    )?;
    if name != DEAD_LETTER_FOLDER {
        return Ok(());
    }
    let mut reasons = BTreeMap::<String, usize>::new();
    contents.scan(|finding| {
        if let Finding::Events(batch) = finding {
            let header = |name| {
                batch.event(0).header(name).unwrap_or_default().replace(char::is_control, " ")
            };
            let reason = Some(format!("{}: {}", header(COMPONENT_HEADER), header(REASON_HEADER)));
            let reason = reason
                .filter(|reason| reasons.len() < MOST_REASONS || reasons.contains_key(reason));
            *reasons.entry(reason.unwrap_or_else(|| "other reasons".to_owned())).or_default() +=
                batch.len();
        }
        Ok(())
    })?;
    Ok(reasons.iter().try_for_each(|(reason, count)| writeln!(stdout(), "{count:>9}  {reason}"))?)
}

fn verify(name: &str, contents: &Contents) -> Result<u64> {
    let (mut events, mut damaged) = (0, 0);
    contents.scan(|finding| {
        match finding {
            Finding::Events(batch) => events += batch.len() as u64,
            Finding::Damage(path, bytes) => {
                damaged += 1;
                writeln!(stdout(), "{name}: bytes {bytes:?} of {} are damaged", path.display())?;
            }
            Finding::Unfinished(path, bytes) => writeln!(
                stdout(),
                "{name}: bytes {bytes:?} of {} are an unfinished write",
                path.display()
            )?,
        }
        Ok(())
    })?;
    writeln!(stdout(), "{name}: {} intact", plural(events, "event"))?;
    Ok(damaged)
}

#[derive(Serialize)]
struct Dumped<'a> {
    headers: BTreeMap<&'a str, &'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_base64: Option<String>,
}

fn dump(contents: &Contents) -> Result<()> {
    let mut out = BufWriter::with_capacity(64 << 10, stdout().lock());
    contents.scan(|finding| {
        match finding {
            Finding::Events(batch) => {
                for event in batch.events() {
                    let body = std::str::from_utf8(event.body()).ok();
                    let body_base64 = body.is_none().then(|| BASE64_STANDARD.encode(event.body()));
                    serde_json::to_writer(
                        &mut out,
                        &Dumped { headers: event.headers().collect(), body, body_base64 },
                    )
                    .map_err(std::io::Error::from)?;
                    out.write_all(b"\n")?;
                }
            }
            Finding::Damage(path, bytes) => {
                tracing::warn!("skipped the damaged bytes {bytes:?} of {}", path.display())
            }
            Finding::Unfinished(..) => {}
        }
        Ok(())
    })?;
    Ok(out.flush()?)
}

fn resend(
    name: &str,
    folder: &Path,
    contents: &Contents,
    storage: &(dyn Storage + 'static),
) -> Result<()> {
    ensure!(
        name == DEAD_LETTER_FOLDER,
        "only dead letters can be sent again; a channel delivers its events by itself"
    );
    let line = match contents.events()? {
        0 => "There are no dead letters.".to_owned(),
        events => {
            storage.write_atomically(&folder.join(RESEND_FILE), b"")?;
            format!(
                "The agent will send {} again: now if it is running, else when it next starts.",
                plural(events, "dead letter")
            )
        }
    };
    Ok(writeln!(stdout(), "{line}")?)
}
