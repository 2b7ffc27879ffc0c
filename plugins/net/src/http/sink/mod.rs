//! The `http` sink.

mod payload;
mod statuses;

use flumen_engine::config::{ByteSize, Check, Invalid, Millis, Text, count};
use flumen_engine::plugin::{Outcome, Plugin, Sink};
use flumen_engine::{Batch, Context, Result, async_trait};
use reqwest::Url;
use schemars::JsonSchema;
use serde::Deserialize;

use super::client::{Answer, Client, Header, HttpSettings, Lanes, Receiver, web_url};
use payload::Format;
use statuses::{Meaning, Statuses};

/// Reading an answer to its end keeps the connection, but a long one is not worth that.
const LONGEST_ANSWER: usize = 1 << 20;

/// Posts events to a URL. An answer of 2xx means that they are stored.
///
/// An event that gets 400, 409, 413 or 422 becomes a dead letter; a batch that does is halved until
/// the event is found. After any other answer, or none, the events are sent again.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Settings {
    /// The URL. With `https`, the server's certificate is verified.
    endpoint: String,
    /// What a request holds: `body`, the body of one event; `ndjson`, bodies as lines of JSON, with
    /// other text as `{"message": "text"}`; or `json`, Flume's array of events with their headers.
    #[serde(default)]
    format: Format,
    /// The most events in one request of `ndjson` or `json`.
    #[serde(default = "count::<1000>")]
    batch_size: usize,
    /// The most bytes of bodies and headers in one request, unless it holds a single event.
    #[serde(default = "ByteSize::mib::<1>")]
    batch_bytes: ByteSize,
    /// How many requests may be under way at once. With more than 1, events may change their order.
    #[serde(default = "count::<1>")]
    concurrency: usize,
    /// How long a request may take until its answer is in. 0 is no limit.
    #[serde(default = "Millis::of::<30_000>")]
    request_timeout: Millis,
    /// The Content-Type. Without it, `text/plain`, `application/x-ndjson` or `application/json`.
    content_type_header: Option<Text>,
    /// The Accept header. Without it, `text/plain` for `body`, and else any type.
    accept_header: Option<Text>,
    #[serde(rename = "+statuses")]
    statuses: Statuses,
    #[serde(rename = "+client")]
    client: HttpSettings,
}

flumen_engine::register!(Settings);

struct Endpoint {
    client: Client,
    url: Url,
    format: Format,
    statuses: Statuses,
}

impl Plugin for Settings {
    type Kind = dyn Sink;
    const NAMES: &[&str] = &["http", "org.apache.flume.sink.http.HttpSink"];
    const IGNORED: &[&str] =
        &["defaultBackoff", "defaultIncrementMetrics", "backoff.*", "incrementMetrics.*"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Sink>, Invalid> {
        let url = web_url(&self.endpoint).ok_or_else(|| {
            check.error("endpoint", "it is not a URL such as http://host:8080/path")
        });
        let (content_type, accept) = match self.format {
            Format::Body => ("text/plain", "text/plain"),
            Format::Ndjson => ("application/x-ndjson", "*/*"),
            Format::Json => ("application/json; charset=UTF-8", "*/*"),
        };
        let content_type = self.content_type_header.as_ref().map_or(content_type, |text| &text.0);
        let accept = self.accept_header.as_ref().map_or(accept, |text| &text.0);
        let headers = [
            Header { key: "contentTypeHeader", name: "content-type", value: content_type },
            Header { key: "acceptHeader", name: "accept", value: accept },
        ];
        let has_tls = url.as_ref().is_ok_and(|url| url.scheme() == "https");
        let client = self.client.build(&headers, self.request_timeout, has_tls, check);
        let statuses = self.statuses.checked(check)?;
        let endpoint = Endpoint { client: client?, url: url?, format: self.format, statuses };
        let most = if self.format == Format::Body { 1 } else { usize::MAX };
        Lanes::sink(
            endpoint,
            (self.batch_size.min(most), self.batch_bytes, self.concurrency),
            check,
        )
    }
}

#[async_trait]
impl Receiver for Endpoint {
    async fn post(&self, request: &[Batch], _: &Context) -> Result<Answer> {
        let reply = self.client.post(&self.url, self.format.pack(request)?, LONGEST_ANSWER).await;
        Ok(reply.map_or_else(Answer::Again, |reply| match self.statuses.meaning(reply.status) {
            Meaning::Stored => Answer::Each(Outcome::stored()),
            Meaning::Again => Answer::Again(reply.to_string()),
            Meaning::BadEvent => Answer::BadEvent(reply.to_string()),
            Meaning::GivenUp => Answer::GivenUp(reply.to_string()),
        }))
    }
}
