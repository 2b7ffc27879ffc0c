//! The `http` sink.

mod payload;
mod statuses;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;

use flumen_engine::config::{ByteSize, Check, Invalid, Millis, Secret, Text, count};
use flumen_engine::plugin::{Plugin, Sink, Writer};
use flumen_engine::{Context, Result, async_trait};
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Url, redirect};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::tls::ClientSettings;
use payload::{Compression, Format, Packing};
use statuses::Statuses;
use writer::{Endpoint, HttpWriter};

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
    /// `gzip` or `none`.
    #[serde(default)]
    compression: Compression,
    /// How many requests may be under way at once. With more than 1, events may change their order.
    #[serde(default = "count::<1>")]
    concurrency: usize,
    /// How long connecting may take. 0 is no limit.
    #[serde(default = "Millis::of::<5000>")]
    connect_timeout: Millis,
    /// How long a request may take until its answer is in. 0 is no limit.
    #[serde(default = "Millis::of::<30_000>")]
    request_timeout: Millis,
    /// The Content-Type. Without it, `text/plain`, `application/x-ndjson` or `application/json`.
    content_type_header: Option<Text>,
    /// The Accept header. Without it, `text/plain` for `body`, and else any type.
    accept_header: Option<Text>,
    /// More headers for every request, as in `headers.X-Tenant = shop`.
    #[serde(default)]
    headers: BTreeMap<String, Secret>,
    /// The user for Basic authentication.
    username: Option<String>,
    /// That user's password.
    password: Option<Secret>,
    /// A token to send as `Authorization: Bearer`.
    token: Option<Secret>,
    #[serde(rename = "+statuses")]
    statuses: Statuses,
    #[serde(rename = "+tls")]
    tls: ClientSettings,
}

flumen_engine::register!(Settings);

struct HttpSink(Arc<Endpoint>);

impl Plugin for Settings {
    type Kind = dyn Sink;
    const NAMES: &[&str] = &["http", "org.apache.flume.sink.http.HttpSink"];
    const IGNORED: &[&str] =
        &["defaultBackoff", "defaultIncrementMetrics", "backoff.*", "incrementMetrics.*"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Sink>, Invalid> {
        let (url, headers) = (self.url(check), self.headers(check));
        let statuses = self.statuses.checked(check);
        let tls = self.tls.build(url.as_ref().is_ok_and(|url| url.scheme() == "https"), check);
        for (key, count) in [("batchSize", self.batch_size), ("concurrency", self.concurrency)] {
            if count == 0 {
                return Err(check.error(key, "it must be at least 1"));
            }
        }
        // A redirected POST turns into a GET, whose 200 would pass for delivery.
        let mut client = Client::builder()
            .redirect(redirect::Policy::none())
            .no_proxy()
            .user_agent(concat!("flumen/", env!("CARGO_PKG_VERSION")))
            .default_headers(headers?);
        client = match tls?.0 {
            Some(config) => client.tls_backend_preconfigured(Arc::unwrap_or_clone(config)),
            None => client.tls_certs_only([]),
        };
        if !self.connect_timeout.0.is_zero() {
            client = client.connect_timeout(self.connect_timeout.0);
        }
        if !self.request_timeout.0.is_zero() {
            client = client.timeout(self.request_timeout.0);
        }
        Ok(Box::new(HttpSink(Arc::new(Endpoint {
            client: client.build().map_err(|error| check.error("endpoint", error))?,
            url: url?,
            packing: Packing {
                format: self.format,
                compression: self.compression,
                events: if self.format == Format::Body { 1 } else { self.batch_size },
                bytes: self.batch_bytes.0,
            },
            concurrency: self.concurrency,
            statuses: statuses?,
        }))))
    }
}

impl Settings {
    fn url(&self, check: &mut Check<'_>) -> Result<Url, Invalid> {
        let url = Url::parse(&self.endpoint).ok();
        url.filter(|url| ["http", "https"].contains(&url.scheme()))
            .ok_or_else(|| check.error("endpoint", "it is not a URL such as http://host:8080/path"))
    }

    fn headers(&self, check: &mut Check<'_>) -> Result<HeaderMap, Invalid> {
        let (content_type, accept) = match self.format {
            Format::Body => ("text/plain", "text/plain"),
            Format::Ndjson => ("application/x-ndjson", "*/*"),
            Format::Json => ("application/json; charset=UTF-8", "*/*"),
        };
        let mut headers = HeaderMap::new();
        let mut set = |key: &str, name: &str, value: &str| {
            let pair = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            let (name, mut value) =
                pair.ok_or_else(|| check.error(key, "an HTTP header cannot hold this"))?;
            value.set_sensitive(true);
            headers.insert(name, value);
            Ok(())
        };
        let stated = |text: &Option<Text>, default: &str| {
            text.as_ref().map_or_else(|| default.to_owned(), |text| text.0.clone())
        };
        let content_type = stated(&self.content_type_header, content_type);
        set("contentTypeHeader", CONTENT_TYPE.as_str(), &content_type)?;
        set("acceptHeader", ACCEPT.as_str(), &stated(&self.accept_header, accept))?;
        if self.compression == Compression::Gzip {
            set("compression", CONTENT_ENCODING.as_str(), "gzip")?;
        }
        for (name, value) in &self.headers {
            set(&format!("headers.{name}"), name, &value.0)?;
        }
        match (&self.username, &self.password, &self.token) {
            (None, None, None) => {}
            (None, None, Some(token)) => {
                set("token", AUTHORIZATION.as_str(), &format!("Bearer {}", token.0))?;
            }
            (Some(user), password, None) => {
                let pair = format!("{user}:{}", password.as_ref().map_or("", |secret| &secret.0));
                let encoded = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, pair);
                set("username", AUTHORIZATION.as_str(), &format!("Basic {encoded}"))?;
            }
            (None, Some(_), None) => return Err(check.error("password", "it needs `username`")),
            _ => return Err(check.error("token", "it cannot go with `username` or `password`")),
        }
        Ok(headers)
    }
}

#[async_trait]
impl Sink for HttpSink {
    async fn open(&self, context: Context) -> Result<Box<dyn Writer>> {
        Ok(Box::new(HttpWriter { endpoint: self.0.clone(), context }))
    }
}
