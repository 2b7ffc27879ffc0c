//! `flumen try`.

use std::io::{BufWriter, Write, stdout};

use anyhow::{Context, Result, bail};
use serde::Serialize;

use super::ConfigArguments;
use crate::config::{Plan, SourcePlan, did_you_mean};
use crate::lines::{LineFormat, LineReader, OneLine};
use crate::time::Clock;
use crate::{Batch, Event, Refusals};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    config: ConfigArguments,
    /// The source whose interceptors and selector to use, needed only if the agent has several
    #[arg(short, long, value_name = "NAME")]
    source: Option<String>,
    /// A header that the source would set
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE", value_parser = pair)]
    headers: Vec<(String, String)>,
    /// Print a line of JSON for each event
    #[arg(long)]
    json: bool,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("it lacks the `=`")?;
    Ok((name.to_owned(), value.to_owned()))
}

/// What would become of one event.
#[derive(Default, Serialize)]
struct Fate<'a> {
    line: u64,
    body: String,
    headers: std::collections::BTreeMap<String, String>,
    routes: Vec<Route<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    filtered_by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dead_letter: Option<String>,
}

#[derive(Serialize)]
struct Route<'a> {
    channel: &'a str,
    optional: bool,
    sink: Option<&'a str>,
    destination: Option<String>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let plan = arguments.config.plan(&arguments.config.load()?)?;
    let source = choose(&plan, arguments.source.as_deref())?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    let multiline = source.source.multiline();
    let format = LineFormat { multiline, ..LineFormat::new(LineFormat::LONGEST) };
    let mut input = LineReader::new(tokio::io::stdin(), format);
    let (mut out, mut line) = (BufWriter::new(stdout().lock()), 1);
    while let Some(mut batch) = runtime.block_on(input.next()).context("cannot read the input")? {
        batch.set_received(Clock::default().now());
        for (name, value) in source.source.sample_headers().iter().chain(&arguments.headers) {
            batch.set_header(name, value);
        }
        for index in 0..batch.len() {
            let mut fate = Fate { line, ..Fate::default() };
            line += batch.event(index).body().split(|byte| *byte == b'\n').count() as u64;
            fate.follow(batch.slice(index..index + 1), source, &plan);
            match arguments.json {
                true => writeln!(out, "{}", serde_json::to_string(&fate)?)?,
                false => fate.describe(&mut out)?,
            }
        }
        out.flush()?;
    }
    Ok(())
}

fn choose<'a>(plan: &'a Plan, name: Option<&str>) -> Result<&'a SourcePlan> {
    let names: Vec<_> = plan.sources.keys().map(String::as_str).collect();
    match (name, &names[..]) {
        (_, []) => bail!("agent {} has no source", plan.name),
        (None, [only]) => Ok(&plan.sources[*only]),
        (None, _) => bail!("choose one of the sources {} with --source", names.join(", ")),
        (Some(name), _) => plan.sources.get(name).with_context(|| {
            let hint = did_you_mean(name, names.iter().copied());
            format!("there is no source `{name}`, only {}{hint}", names.join(", "))
        }),
    }
}

impl<'a> Fate<'a> {
    /// `batch` holds one event.
    fn follow(&mut self, mut batch: Batch, source: &'a SourcePlan, plan: &'a Plan) {
        for (interceptor, name) in source.interceptors.iter().zip(&source.interceptor_names) {
            let before = batch.clone();
            let refused = interceptor.intercept(&mut batch);
            if batch.is_empty() {
                return self.end_at(format!("interceptor {name}"), before.event(0), &refused);
            }
        }
        let routing = source.selector.select(batch.clone());
        for route in routing.routes.iter().filter(|route| !route.batch.is_empty()) {
            let (channel, optional) = (source.channels[route.channel].as_str(), route.optional);
            let count = self.routes.len();
            for (name, sink) in plan.sinks.iter().filter(|(_, sink)| sink.channel == channel) {
                let destination = sink.sink.destination(route.batch.event(0));
                self.routes.push(Route { channel, optional, sink: Some(name), destination });
            }
            if self.routes.len() == count {
                self.routes.push(Route { channel, optional, sink: None, destination: None });
            }
        }
        match self.routes.is_empty() {
            true => self.end_at("the selector".to_owned(), batch.event(0), &routing.refused),
            false => self.set_event(batch.event(0)),
        }
    }

    fn end_at(&mut self, place: String, event: Event<'_>, refused: &Refusals) {
        self.set_event(event);
        match refused.iter().next() {
            Some((_, reason)) => self.dead_letter = Some(format!("{place}: {reason}")),
            None => self.filtered_by = Some(place),
        }
    }

    fn set_event(&mut self, event: Event<'_>) {
        self.body = String::from_utf8_lossy(event.body()).into_owned();
        self.headers = event.headers().map(|(name, value)| (name.into(), value.into())).collect();
    }

    fn describe(&self, out: &mut impl Write) -> std::io::Result<()> {
        let mut details: Vec<_> =
            self.headers.iter().map(|(name, value)| format!("{name} = {value}")).collect();
        for Route { channel, optional, sink, destination } in &self.routes {
            let optional = if *optional { " (optional)" } else { "" };
            let sink = sink.map(|sink| format!(" -> {sink}")).unwrap_or_default();
            let place = destination.as_ref().map(|place| format!(": {place}")).unwrap_or_default();
            details.push(format!("-> {channel}{optional}{sink}{place}"));
        }
        details.extend(self.filtered_by.iter().map(|place| format!("filtered out by {place}")));
        details.extend(self.dead_letter.iter().map(|cause| format!("a dead letter of {cause}")));
        writeln!(out, "{}: {}", self.line, OneLine(&self.body))?;
        details.iter().try_for_each(|detail| writeln!(out, "    {}", OneLine(detail)))
    }
}
