//! The `elasticsearch` sink for flumen, for OpenSearch too.

mod bulk;
mod document;
mod hosts;
mod items;

use std::collections::BTreeMap;

use chrono::{Offset, Utc};
use flumen_engine::config::{ByteSize, Check, Invalid, Millis, Seconds, Secret, Text, count};
use flumen_engine::plugin::{Plugin, Sink};
use flumen_engine::template::Template;
use flumen_engine::time::Zone;
use flumen_net::http::client::{Header, HttpSettings, Lanes};
use schemars::JsonSchema;
use serde::Deserialize;

use bulk::Bulk;
use document::Documents;
use hosts::Hosts;
use items::Judge;

/// Indexes events in Elasticsearch 7 or later, or in OpenSearch.
///
/// A body that is a JSON object is the document; any other goes in `message`. Each document has an
/// id that a replay repeats, so it is stored once.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Settings {
    /// The nodes, each as `host`, `host:port` or a URL. With `https`, certificates are verified.
    hosts: Vec<String>,
    /// The index, alias or data stream. It may hold escapes such as `%Y.%m.%d` and `%{header}`, and
    /// is put in lower case.
    index: Template,
    /// The time zone for the escapes. The default is UTC.
    time_zone: Option<Zone>,
    /// A header whose value is the document's id as it stands, so that of events with the same
    /// value only the first is stored.
    id_header: Option<String>,
    /// The field that holds the event's headers, or `none`.
    #[serde(default = "headers_field")]
    headers_field: String,
    /// An ingest pipeline for the documents.
    pipeline: Option<String>,
    /// Index templates as JSON, each under its name. They are installed before the first document.
    #[serde(default)]
    templates: BTreeMap<String, Text>,
    /// An API key, in the encoded form that Elasticsearch gives.
    api_key: Option<Secret>,
    /// The most events in one request.
    #[serde(default = "count::<5000>")]
    batch_size: usize,
    /// The most bytes of bodies and headers in one request, unless it holds a single event.
    #[serde(default = "ByteSize::mib::<4>")]
    batch_bytes: ByteSize,
    /// How many requests may be under way at once.
    #[serde(default = "count::<4>")]
    concurrency: usize,
    /// How long a request may take until its answer is in. 0 is no limit.
    #[serde(default = "Millis::of::<90_000>")]
    request_timeout: Millis,
    /// Where `index` has escapes, how long one closed, missing or forbidden index may hold up the
    /// others. Its events then become dead letters.
    #[serde(default = "Seconds::of::<60>")]
    blocked_index_timeout: Seconds,
    #[serde(rename = "+client")]
    client: HttpSettings,
}

fn headers_field() -> String {
    "@headers".to_owned()
}

flumen_engine::register!(Settings);

impl Plugin for Settings {
    type Kind = dyn Sink;
    const NAMES: &[&str] = &["elasticsearch", "opensearch"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Sink>, Invalid> {
        let hosts = Hosts::new(&self.hosts, self.pipeline.as_deref())
            .map_err(|problem| check.error("hosts", problem));
        if self.api_key.is_some() && (check.has("username") || check.has("token")) {
            return Err(check.error("apiKey", "it cannot go with `username` or `token`"));
        }
        let api_key = self.api_key.map(|key| format!("ApiKey {}", key.0));
        let mut headers = vec![Header { key: "", name: "content-type", value: "application/json" }];
        let as_header = |value| Header { key: "apiKey", name: "authorization", value };
        headers.extend(api_key.as_deref().map(as_header));
        let has_tls = hosts.as_ref().is_ok_and(Hosts::have_tls);
        let client = self.client.build(&headers, self.request_timeout, has_tls, check)?;
        let zone = self.time_zone.unwrap_or(Zone::Fixed(Utc.fix()));
        let documents = Documents {
            index: self.index.in_zone(zone),
            id_header: self.id_header,
            headers_field: Some(self.headers_field)
                .filter(|field| !field.eq_ignore_ascii_case("none")),
        };
        documents.check_index().map_err(|problem| check.error("index", problem))?;
        let judge = Judge::new(self.blocked_index_timeout.0, documents.index.varies());
        for (name, Text(json)) in &self.templates {
            serde_json::from_str::<serde::de::IgnoredAny>(json).map_err(|error| {
                check.error(&format!("templates.{name}"), format_args!("it is not JSON: {error}"))
            })?;
        }
        let templates = self.templates.into();
        let bulk = Bulk { client, hosts: hosts?, documents, judge, templates };
        Lanes::sink(bulk, (self.batch_size, self.batch_bytes, self.concurrency), check)
    }
}
