//! The agent's own log, on standard error.

use std::fmt;
use std::io::{IsTerminal, Write, stderr};
use std::sync::OnceLock;

use chrono::{SecondsFormat, Utc};
use serde::Serialize;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::FmtContext;
use tracing_subscriber::fmt::format::{FormatEvent, FormatFields, Writer};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use crate::context::Repeats;

/// The start of the names of our own crates.
const OURS: &str = "flumen";

static FORMAT: OnceLock<Format> = OnceLock::new();

#[derive(clap::Args)]
#[group(id = "log")]
pub struct Arguments {
    /// The form of the log on standard error
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text", display_order = 900)]
    log_format: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

struct Lines {
    format: Format,
    /// On a terminal the times would only be in the way.
    has_times: bool,
    /// Our own components fold their repeats themselves.
    of_libraries: Repeats,
}

#[derive(Serialize)]
struct JsonLine<'a> {
    time: String,
    level: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    component: Option<&'a str>,
    message: &'a str,
}

pub fn install(matches: &clap::ArgMatches) {
    let format = *FORMAT.get_or_init(|| *matches.get_one("log_format").unwrap_or(&Format::Text));
    let level = std::env::var("FLUMEN_LOG")
        .ok()
        .and_then(|level| level.parse().ok())
        .unwrap_or(Level::INFO);
    let lines =
        Lines { format, has_times: !stderr().is_terminal(), of_libraries: Repeats::default() };
    let output = tracing_subscriber::fmt::layer()
        .with_writer(stderr)
        .log_internal_errors(false)
        .event_format(lines);
    let levels = Targets::new().with_default(level.min(Level::WARN)).with_target(OURS, level);
    _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(output).with(levels),
    );
    // Finding the event that makes a plugin panic takes many more panics.
    let repeats = Repeats::default();
    std::panic::set_hook(Box::new(move |panic| {
        if let Some(line) = repeats.fold(panic.to_string()) {
            tracing::error!("{line}");
        }
    }));
}

/// Prints text that is laid out for a reader: as it is, or as one record of a JSON log.
pub fn print(level: Level, text: &str) {
    _ = match (FORMAT.get(), text.trim_end()) {
        (_, "") => Ok(()),
        (Some(Format::Json), text) => writeln!(stderr(), "{}", json_line(level, text)),
        (_, text) => writeln!(stderr(), "{text}"),
    };
}

impl<S, Fields> FormatEvent<S, Fields> for Lines
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    Fields: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, Fields>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let (level, mut message) = (*event.metadata().level(), String::new());
        context.format_fields(Writer::new(&mut message), event)?;
        if !event.metadata().target().starts_with(OURS) {
            let Some(line) = self.of_libraries.fold(message) else { return Ok(()) };
            message = line;
        }
        match self.format {
            Format::Json => writeln!(out, "{}", json_line(level, &message)),
            Format::Text if self.has_times => writeln!(out, "{} {level:>5} {message}", now()),
            Format::Text => writeln!(out, "{level:>5} {message}"),
        }
    }
}

fn json_line(level: Level, text: &str) -> String {
    let labelled = text.split_once(": ").and_then(|(label, message)| {
        let (kind, name) = label.split_once(' ')?;
        let is_label = ["source", "channel", "sink"].contains(&kind) && !name.contains(' ');
        is_label.then_some((Some(kind), Some(name), message))
    });
    let (kind, component, message) = labelled.unwrap_or((None, None, text));
    let level = level.as_str().to_ascii_lowercase();
    serde_json::to_string(&JsonLine { time: now(), level, kind, component, message })
        .expect("strings can be written as JSON")
}

fn now() -> String {
    Utc::now().to_rfc3339_opts(SecondsFormat::Micros, true)
}
