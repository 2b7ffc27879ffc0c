//! `flumen tap`.

use std::io::{Write, stderr, stdout};

use anyhow::{Result, bail};
use chrono::{DateTime, Local};
use clap::builder::RangedU64ValueParser;
use clap::{CommandFactory, FromArgMatches, Parser};
use console::style;
use flumen_engine::cli::Command;
use flumen_engine::config::did_you_mean;
use flumen_engine::lines::OneLine;
use http_body_util::BodyExt;

use super::{Agent, Choice};
use crate::server::{Line, MOST_RATE};
use crate::status::{Kind, Part, Status};
use crate::words::events;

/// Show the events that pass a component of a running agent
///
/// They are shown as a source has read them, as they enter a channel, or as a sink has stored them.
/// The flow never waits for a tap: what is past the rate is skipped and counted.
#[derive(Parser)]
#[command(name = "tap")]
struct Arguments {
    /// Its name, or its kind and name as in sink:k1
    component: String,
    #[command(flatten)]
    choice: Choice,
    /// The most events to show each second
    #[arg(long, default_value = "100", value_name = "EVENTS")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=MOST_RATE as u64))]
    rate: usize,
    /// End after this many events
    #[arg(short, long, value_name = "EVENTS", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Print each event as a line of JSON
    #[arg(long)]
    json: bool,
}

flumen_engine::inventory::submit!(Command {
    definition: Arguments::command,
    run: |matches| super::run(run(Arguments::from_arg_matches(matches)?)),
});

async fn run(arguments: Arguments) -> Result<()> {
    let agents = arguments.choice.agents().await?;
    let (agent, part) = find(&agents, &arguments.component)?;
    let id = String::from_iter(form_urlencoded::byte_serialize(part.id.as_bytes()));
    let mut body = agent.get(&format!("/api/tap?component={id}&rate={}", arguments.rate)).await?;
    let moment = match part.kind {
        Kind::Source => "reads",
        Kind::Channel => "takes in",
        Kind::Sink => "stores",
    };
    note(&format!("watching what {} {moment}", OneLine(&part.label())));
    let (mut text, mut shown) = (Vec::new(), 0);
    while let Some(Ok(frame)) = body.frame().await {
        text.extend_from_slice(&frame.into_data().unwrap_or_default());
        let whole = text.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
        for line in serde_json::Deserializer::from_slice(&text[..whole]).into_iter() {
            shown += u64::from(show(&line?, arguments.json)?);
            if Some(shown) == arguments.count {
                return Ok(());
            }
        }
        text.drain(..whole);
    }
    bail!("the agent has stopped")
}

fn find<'a>(agents: &'a [(Agent, Status)], wanted: &str) -> Result<(&'a Agent, &'a Part)> {
    let all = || {
        let parts = |(agent, status): &'a (Agent, Status)| {
            status.components.iter().map(move |part| (agent, part))
        };
        agents.iter().flat_map(parts)
    };
    match Vec::from_iter(all().filter(|(_, part)| part.name == wanted || part.id == wanted))[..] {
        [only] => Ok(only),
        [] => {
            let names = Vec::from_iter(all().map(|(_, part)| part.name.as_str()));
            let hint = did_you_mean(wanted, names.iter().copied());
            bail!("there is no component `{wanted}`, only {}{hint}", OneLine(&names.join(", ")))
        }
        ref several => {
            let choices = several.iter().map(|(agent, part)| match agents.len() {
                1 => format!("\n  {}", OneLine(&part.id)),
                _ => format!("\n  {} {agent}", OneLine(&part.id)),
            });
            bail!("`{wanted}` could be any of:{}", String::from_iter(choices))
        }
    }
}

/// Whether the line is an event.
fn show(line: &Line, as_json: bool) -> Result<bool> {
    match line {
        Line::Skipped { skipped } => {
            note(&format!("skipped {}", events(*skipped)));
            return Ok(false);
        }
        event if as_json => writeln!(stdout(), "{}", serde_json::to_string(event)?)?,
        Line::Event { received, headers, body, cut_from } => {
            let time = DateTime::from_timestamp_millis(*received).unwrap_or_default();
            let time = style(time.with_timezone(&Local).format("%T%.3f")).dim();
            let pairs =
                Vec::from_iter(headers.iter().map(|(name, value)| format!("{name}={value}")));
            let headers =
                if pairs.is_empty() { String::new() } else { format!("{{{}}} ", pairs.join(", ")) };
            let rest = cut_from.map(|length| format!("… ({length} bytes)")).unwrap_or_default();
            writeln!(
                stdout(),
                "{time} {}{}{rest}",
                style(OneLine(&headers)).cyan(),
                OneLine(body)
            )?;
        }
    }
    Ok(true)
}

fn note(text: &str) {
    _ = writeln!(stderr(), "{}", style(text).for_stderr().dim());
}
