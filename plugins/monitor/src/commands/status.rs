//! `flumen status`.

use std::io::{self, Write, stdout};
use std::time::Duration;

use anyhow::{Result, ensure};
use chrono::{DateTime, Local};
use clap::{CommandFactory, FromArgMatches, Parser};
use console::{Alignment, StyledObject, measure_text_width, pad_str, style};
use flumen_engine::cli::Command;
use flumen_engine::lines::OneLine;
use flumen_engine::metrics::{CONNECTED, LAG_EVENTS};
use indicatif::{HumanBytes, HumanCount};

use super::Choice;
use crate::health::{Finding, State};
use crate::status::{Counts, Kind, Part, Status};
use crate::words::{events, time};

/// Rates are measured over this long.
const SPAN: Duration = Duration::from_secs(1);
const MOST_INPUTS: usize = 5;

/// Show whether data is flowing in the running agents, and if not, where it is stuck and why
///
/// It fails if a flow is stuck.
#[derive(Parser)]
#[command(name = "status")]
struct Arguments {
    #[command(flatten)]
    choice: Choice,
    /// Print a line of JSON for each agent
    #[arg(long)]
    json: bool,
}

flumen_engine::inventory::submit!(Command {
    definition: Arguments::command,
    run: |matches| super::run(run(Arguments::from_arg_matches(matches)?)),
});

async fn run(arguments: Arguments) -> Result<()> {
    let (agents, mut is_stuck) = (arguments.choice.agents().await?, false);
    if !arguments.json {
        tokio::time::sleep(SPAN).await;
    }
    for (index, (agent, before)) in agents.iter().enumerate() {
        let (status, out) = (agent.status().await?, &mut stdout());
        is_stuck |= status.state == State::Stuck;
        if arguments.json {
            writeln!(out, "{}", serde_json::to_string(&status)?)?;
            continue;
        }
        let gap = if index > 0 { "\n" } else { "" };
        let place = if agents.len() > 1 { format!(" {agent}") } else { String::new() };
        let (name, uptime) = (OneLine(&status.agent), time(status.uptime));
        writeln!(out, "{gap}agent {name}{place} is {}, up {uptime}", coloured(status.state))?;
        if let Some(page) = &status.page {
            writeln!(out, "{}", OneLine(page))?;
        }
        status.findings.iter().try_for_each(|finding| write_finding(out, finding))?;
        write_table(out, before, &status)?;
        status.components.iter().try_for_each(|part| write_details(out, part, &status.findings))?;
    }
    ensure!(!is_stuck, "a flow is stuck");
    Ok(())
}

fn coloured(state: State) -> StyledObject<&'static str> {
    match state {
        State::Idle => style("idle").dim(),
        State::Finished => style("finished").dim(),
        State::Flowing => style("flowing").green(),
        State::Warning => style("warning").yellow(),
        State::Blocked => style("blocked").yellow(),
        State::Stuck => style("stuck").red().bold(),
    }
}

fn write_finding(out: &mut impl Write, finding: &Finding) -> io::Result<()> {
    let state = coloured(if finding.is_stuck { State::Stuck } else { State::Warning });
    writeln!(out, "\n{state}: {}", OneLine(&finding.problem))?;
    let mut lines = finding.cause.iter().chain(&finding.effect);
    lines.try_for_each(|line| writeln!(out, "  {}", OneLine(line)))
}

fn write_table(out: &mut impl Write, before: &Status, status: &Status) -> io::Result<()> {
    use Alignment::{Left, Right};
    const COLUMNS: [(&str, Alignment); 6] = [
        ("COMPONENT", Left),
        ("TYPE", Left),
        ("STATE", Left),
        ("EVENTS/S", Right),
        ("EVENTS", Right),
        ("", Left),
    ];
    let mut rows = vec![COLUMNS.map(|(title, _)| title.to_owned())];
    rows.extend(status.components.iter().map(|part| {
        let former = before.components.iter().find(|former| former.id == part.id);
        let former = former.map_or(part.counts, |former| former.counts);
        let moved = part.counts.events.saturating_sub(former.events);
        let rate = moved as f64 / (status.uptime - before.uptime);
        [
            OneLine(&part.label()).to_string(),
            OneLine(&part.plugin).to_string(),
            coloured(part.state).to_string(),
            HumanCount(rate.round() as u64).to_string(),
            HumanCount(part.counts.events).to_string(),
            notes(part, &former).join(", "),
        ]
    }));
    let widths: [usize; COLUMNS.len()] = std::array::from_fn(|column| {
        rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or_default()
    });
    writeln!(out)?;
    rows.iter().try_for_each(|row| {
        let cells = row.iter().zip(widths).zip(COLUMNS);
        let cells = cells.map(|((cell, width), (_, side))| pad_str(cell, width, side, None));
        writeln!(out, "{}", Vec::from_iter(cells).join("  ").trim_end())
    })
}

fn notes(part: &Part, former: &Counts) -> Vec<String> {
    let (mut notes, counts) = (Vec::new(), &part.counts);
    if let Some(backlog) = part.backlog.filter(|backlog| backlog.events > 0) {
        let (waiting, percent) = (HumanCount(backlog.events), backlog.fill * 100.0);
        notes
            .push(format!("{waiting} waiting for up to {}, {percent:.0}% full", time(backlog.age)));
    }
    if part.kind == Kind::Sink && counts.events > former.events {
        let total = counts.delivery_seconds - former.delivery_seconds;
        notes.push(format!("delivers in {}", time(total / (counts.events - former.events) as f64)));
    }
    for (name, value) in
        part.gauges.iter().filter(|(name, value)| **value > 0 && *name != CONNECTED)
    {
        notes.push(match part.lags().any(|(lag, _)| lag == name) {
            true => format!("{} behind", amount(name, *value)),
            false => format!("{}: {}", OneLine(&name.replace('_', " ")), amount(name, *value)),
        });
    }
    let fates = [
        (counts.filtered, "filtered out"),
        (counts.rejected, "turned away"),
        (counts.dead_letters, "dead-lettered"),
        (counts.dropped, "dropped"),
    ];
    let fates = fates.into_iter().filter(|(count, _)| *count > 0);
    notes.extend(fates.map(|(count, fate)| format!("{} {fate}", HumanCount(count))));
    notes
}

/// A gauge's value in the unit that its name gives.
fn amount(gauge: &str, value: u64) -> String {
    match gauge.rsplit('_').next() {
        Some("bytes") => HumanBytes(value).to_string(),
        Some("seconds") => time(value as f64),
        Some("time") => {
            let time = DateTime::from_timestamp(value as i64, 0).unwrap_or_default();
            time.with_timezone(&Local).format("%F %T").to_string()
        }
        _ if gauge == LAG_EVENTS => events(value),
        _ => HumanCount(value).to_string(),
    }
}

/// The inputs that are behind, and a last error that no finding has shown.
fn write_details(out: &mut impl Write, part: &Part, findings: &[Finding]) -> io::Result<()> {
    let mut lines = Vec::new();
    if let Some(inputs) = &part.inputs {
        let behind = inputs.worst.iter().filter(|(_, lag)| *lag > 0).take(MOST_INPUTS);
        lines.extend(
            behind.map(|(name, lag)| format!("{} behind in {name}", amount(&inputs.gauge, *lag))),
        );
    }
    if let Some(error) = &part.last_error
        && !findings.iter().any(|finding| finding.cause == error.text)
    {
        let text = error.text.as_deref().unwrap_or("its text needs the token");
        lines.push(format!("last error, {} ago: {text}", time(error.age)));
    }
    if !lines.is_empty() {
        writeln!(out, "\n{}", OneLine(&part.label()))?;
    }
    lines.iter().try_for_each(|line| writeln!(out, "  {}", OneLine(line)))
}
