//! The events of one request from an Exceptionless client.

use std::borrow::Cow;

use anyhow::ensure;
use chrono::{DateTime, SecondsFormat, Utc};
use flumen_engine::{Batch, BatchBuilder, Result, new_stream};
use hyper::StatusCode;
use serde_json::{Number, json};

use crate::http::Refusal;
use crate::http::json::reader::Text;
use crate::http::json::values::{Value, Values};

/// Clients send 50 at a time.
const MOST_EVENTS: usize = 100_000;
/// The length of an id before the event's number in its request.
const ID_PREFIX: usize = 28;

pub struct Reports {
    builder: BatchBuilder,
    now: DateTime<Utc>,
    /// The time, 64 random bits and a number. An index takes ids that rise faster than random ones.
    id: String,
}

impl Reports {
    pub fn new(bytes: usize) -> Self {
        let now = Utc::now();
        let id = format!("{:012x}{:016x}", now.timestamp_millis(), new_stream());
        Self { builder: BatchBuilder::with_capacity(bytes), now, id }
    }

    pub fn finish(mut self) -> Batch {
        self.builder.finish()
    }

    /// Each object is an event as it is. Anything else becomes `log` events, a line each.
    pub fn add_posted(&mut self, body: &[u8]) -> Result<()> {
        let may_be_json = matches!(body.trim_ascii_start(), [b'[' | b'{', ..]);
        if may_be_json
            && let Ok(values) = Values::check(body)
            && let Ok(values) = values.list()
        {
            return values.into_iter().try_for_each(|value| match value.is_object() {
                true => self.add(value),
                false => self.add_own(json!({"message": value.into_string()})),
            });
        }
        let text = String::from_utf8_lossy(body);
        let mut lines = text.lines().filter(|line| !line.trim().is_empty());
        lines.try_for_each(|line| self.add_own(json!({"message": line})))
    }

    pub fn add_query<'a>(
        &mut self,
        kind: Option<Cow<'_, str>>,
        parameters: impl Iterator<Item = (Cow<'a, str>, Cow<'a, str>)>,
    ) -> Result<()> {
        let mut event = json!({"type": kind});
        for (name, value) in parameters {
            match (&*name, value.parse::<Number>()) {
                ("type" | "source" | "message" | "date" | "geo", _) => event[&*name] = value.into(),
                ("count" | "value", Ok(number)) => event[&*name] = number.into(),
                ("reference", _) => event["reference_id"] = value.into(),
                ("tags", _) => event["tags"] = value.split(',').map(str::trim).collect(),
                ("identity", _) => event["data"]["@user"]["identity"] = value.into(),
                ("identity.name", _) => event["data"]["@user"]["name"] = value.into(),
                ("@user", _) => event["data"]["@user"]["data"] = json!({"text": value}),
                _ => event["data"][&*name] = value.into(),
            }
        }
        self.add_own(event)
    }

    pub fn add_description(&mut self, reference: &str, body: &[u8]) -> Result<()> {
        let description = match serde_json::from_slice::<serde_json::Value>(body) {
            Ok(object) if object.is_object() => object,
            _ => json!({"description": String::from_utf8_lossy(body)}),
        };
        let data = json!({"@user_description": description});
        self.add_own(json!({"type": "user-description", "reference_id": reference, "data": data}))
    }

    /// Adds an event that the client did not send as JSON.
    fn add_own(&mut self, mut event: serde_json::Value) -> Result<()> {
        if event["type"].is_null() {
            event["type"] = "log".into();
        }
        if event["date"].is_null() {
            event["date"] = self.now.to_rfc3339_opts(SecondsFormat::Millis, true).into();
        }
        Values::check(event.to_string().as_bytes())?
            .list()?
            .into_iter()
            .try_for_each(|event| self.add(event))
    }

    fn add(&mut self, event: Value<'_>) -> Result<()> {
        ensure!(
            self.builder.len() < MOST_EVENTS,
            Refusal::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format_args!("there are more than {MOST_EVENTS} events")
            )
        );
        let (mut kind, mut date, mut data) = (None, None, None);
        event.fields(|name, value| match &*name.bytes() {
            b"type" => kind = value.as_text().map(Text::string),
            b"date" => date = value.as_text().map(Text::string),
            b"data" => data = Some(value),
            _ => {}
        });
        let kind = kind.unwrap_or_else(|| default_type(data).into());
        // A client whose clock runs ahead must not create the files and indexes of days to come.
        let now = self.now.timestamp_millis();
        let stated = date.and_then(|date| DateTime::parse_from_rfc3339(&date).ok());
        let time =
            stated.map(|date| date.timestamp_millis()).filter(|time| (1..now).contains(time));

        let mut digits = itoa::Buffer::new();
        self.id.truncate(ID_PREFIX);
        self.id += digits.format(self.builder.len());
        self.builder
            .push_with(|body| event.write(body))
            .header("id", &self.id)
            .header("type", &kind)
            .header("timestamp", digits.format(time.unwrap_or(now)));
        Ok(())
    }
}

fn default_type(data: Option<Value<'_>>) -> &'static str {
    let mut has_error = false;
    if let Some(data) = data {
        data.fields(|name, _| has_error |= matches!(&*name.bytes(), b"@error" | b"@simple_error"));
    }
    if has_error { "error" } else { "log" }
}
