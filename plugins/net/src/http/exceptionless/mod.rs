//! The endpoints that Exceptionless clients use.
//!
//! Clients discard a batch that gets 400, so nothing that a body holds is ever refused.

mod reports;

use std::borrow::Cow;

use anyhow::bail;
use bytes::Bytes;
use flumen_engine::config::{Check, Invalid, Secret};
use flumen_engine::plugin::Plugin;
use flumen_engine::{Batch, Result};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{Method, Response, StatusCode};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::{HttpHandler, Refusal, Request};
use reports::Reports;

/// There are no settings for clients, so their version is always this.
const VERSION: &str = "0";
const VERSION_HEADER: &str = "x-exceptionless-configversion";
const SHORTEST_KEY: usize = 10;
const ON_EVERY_ANSWER: [(HeaderName, &str); 5] = [
    (HeaderName::from_static(VERSION_HEADER), VERSION),
    (header::ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
    (header::ACCESS_CONTROL_ALLOW_HEADERS, "authorization, *"),
    (header::ACCESS_CONTROL_EXPOSE_HEADERS, VERSION_HEADER),
    (header::ACCESS_CONTROL_MAX_AGE, "7200"),
];

/// Serves Exceptionless clients. Each of their events becomes one, with its JSON as the body.
///
/// It sets the headers `id`, which is unique, `type` and `timestamp`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Settings {
    /// A list of the keys that clients may have.
    api_keys: Vec<Secret>,
}

/// The source checks the keys, as it does for every handler.
struct Exceptionless;

flumen_engine::register!(Settings);

impl Plugin for Settings {
    type Kind = dyn HttpHandler;
    const NAMES: &[&str] = &["exceptionless"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn HttpHandler>, Invalid> {
        if self.api_keys.iter().any(|key| key.0.len() < SHORTEST_KEY) {
            let problem =
                format!("clients send nothing with a key of under {SHORTEST_KEY} characters");
            return Err(check.error("apiKeys", problem));
        }
        Ok(Box::new(Exceptionless))
    }
}

enum Endpoint<'a> {
    Events,
    /// One event in the query, with its type perhaps in the path.
    Submit(Option<Cow<'a, str>>),
    /// What a user said of the event with this reference.
    Description(Cow<'a, str>),
    Settings,
    Heartbeat,
}

/// The endpoint, and the project if the path names one. Any prefix may stand before `/api`.
fn route(request: &Request) -> Option<(Endpoint<'_>, Option<&str>)> {
    let parts: Vec<_> = request.path().split('/').filter(|part| !part.is_empty()).collect();
    let start = parts.windows(2).position(|pair| matches!(pair, ["api", "v1" | "v2"]))?;
    let (project, parts) = match &parts[start + 2..] {
        ["projects", project, rest @ ..] if !rest.is_empty() => (Some(*project), rest),
        parts => (None, parts),
    };
    let decode = |part| percent_encoding::percent_decode_str(part).decode_utf8_lossy();
    let endpoint = match (request.head.method == Method::POST, parts) {
        (true, ["events" | "error"]) => Endpoint::Events,
        (true, ["events", "by-ref", reference, "user-description"]) => {
            Endpoint::Description(decode(reference))
        }
        (false, ["events", "submit"]) => Endpoint::Submit(None),
        (false, ["events", "submit", kind]) => Endpoint::Submit(Some(decode(kind))),
        (false, ["projects" | "project", "config"] | ["config"]) => Endpoint::Settings,
        (false, ["events", "session", "heartbeat"]) => Endpoint::Heartbeat,
        _ => return None,
    };
    Some((endpoint, project))
}

impl HttpHandler for Exceptionless {
    fn events(&self, request: &Request) -> Result<Batch> {
        let Some((endpoint, project)) = route(request) else {
            bail!(Refusal::new(StatusCode::NOT_FOUND, "events go to POST /api/v2/events"));
        };
        let mut reports = Reports::new(request.body().len());
        match endpoint {
            Endpoint::Events => reports.add_posted(&request.text()?)?,
            Endpoint::Submit(kind) => reports.add_query(kind, request.parameters())?,
            Endpoint::Description(of) => reports.add_description(&of, &request.text()?)?,
            Endpoint::Settings | Endpoint::Heartbeat => {}
        }
        let mut batch = reports.finish();
        if let Some(project) = project {
            batch.set_header("project", project);
        }
        Ok(batch)
    }

    fn answer(&self, request: &Request, answer: &mut Response<Bytes>) {
        let is_current =
            || request.parameters().any(|(name, value)| name == "v" && value == VERSION);
        let (status, json) = match route(request).map(|(endpoint, _)| endpoint) {
            // The JavaScript client parses every answer, and heeds no status if that fails.
            _ if !answer.status().is_success() => {
                let reason = String::from_utf8_lossy(answer.body());
                (answer.status(), Some(json!({"message": reason.trim_end()})))
            }
            _ if request.head.method == Method::OPTIONS => (StatusCode::NO_CONTENT, None),
            Some(Endpoint::Events | Endpoint::Description(_)) => (StatusCode::ACCEPTED, None),
            Some(Endpoint::Settings) if is_current() => (StatusCode::NOT_MODIFIED, None),
            Some(Endpoint::Settings) => {
                (StatusCode::OK, Some(json!({"version": 0, "settings": {}})))
            }
            _ => (StatusCode::OK, None),
        };
        *answer.status_mut() = status;
        let kind = json.map(|json| {
            *answer.body_mut() = json.to_string().into();
            (header::CONTENT_TYPE, "application/json")
        });
        for (name, value) in ON_EVERY_ANSWER.into_iter().chain(kind) {
            answer.headers_mut().insert(name, HeaderValue::from_static(value));
        }
    }

    fn serves_browsers(&self) -> bool {
        true
    }
}
