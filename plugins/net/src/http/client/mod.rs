//! What every sink that posts over HTTP shares: the client's set-up, and [`Lanes`] of requests.

mod body;
mod lanes;

use std::collections::BTreeMap;
use std::sync::Arc;

use flumen_engine::config::{Check, Invalid, Millis, Secret};
use reqwest::header::{AUTHORIZATION, CONTENT_ENCODING, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Url, redirect};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::tls::ClientSettings;
pub use body::{compact_json, text, write_message};
pub use lanes::{Answer, Lanes, Receiver};

/// The settings of an HTTP client, as a `+group`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HttpSettings {
    /// `gzip` or `none`.
    #[serde(default)]
    compression: Compression,
    /// How long connecting may take. 0 is no limit.
    #[serde(default = "Millis::of::<5000>")]
    connect_timeout: Millis,
    /// More headers for every request, as in `headers.X-Tenant = shop`.
    #[serde(default)]
    headers: BTreeMap<String, Secret>,
    /// The user for Basic authentication.
    username: Option<String>,
    /// That user's password.
    password: Option<Secret>,
    /// A token to send as `Authorization: Bearer`.
    token: Option<Secret>,
    #[serde(rename = "+tls")]
    tls: ClientSettings,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Compression {
    #[default]
    None,
    Gzip,
}

/// A header for every request.
pub struct Header<'a> {
    /// The setting at which a bad value is reported.
    pub key: &'a str,
    /// The header's name.
    pub name: &'a str,
    /// Its value.
    pub value: &'a str,
}

/// Posts bodies, with the configured headers, compression and time limits.
pub struct Client {
    client: reqwest::Client,
    compression: Compression,
}

/// What a server has answered.
pub struct Reply {
    /// Its status.
    pub status: reqwest::StatusCode,
    /// Its body, as far as that arrived and was wanted.
    pub body: Vec<u8>,
}

/// `text` as a URL of `http` or `https`.
pub fn web_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()))
}

impl HttpSettings {
    /// A client that sends `headers` too, and waits for an answer up to `timeout` unless that is 0.
    pub fn build(
        self,
        headers: &[Header<'_>],
        timeout: Millis,
        has_tls: bool,
        check: &mut Check<'_>,
    ) -> Result<Client, Invalid> {
        let (headers, tls) = (self.headers(headers, check), self.tls.build(has_tls, check));
        // A redirected POST turns into a GET, whose 200 would pass for delivery.
        let mut client = reqwest::Client::builder()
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
        if !timeout.0.is_zero() {
            client = client.timeout(timeout.0);
        }
        let client = client.build().map_err(|error| check.error("", error))?;
        Ok(Client { client, compression: self.compression })
    }

    fn headers(&self, given: &[Header<'_>], check: &mut Check<'_>) -> Result<HeaderMap, Invalid> {
        let mut headers = HeaderMap::new();
        let mut set = |key: &str, name: &str, value: &str| {
            let pair = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            let (name, mut value) =
                pair.ok_or_else(|| check.error(key, "an HTTP header cannot hold this"))?;
            value.set_sensitive(true);
            headers.insert(name, value);
            Ok(())
        };
        for Header { key, name, value } in given {
            set(key, name, value)?;
        }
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

impl Client {
    /// Posts `body`, and reads about `most` bytes of the answer at most. An error names the server
    /// but not the rest of the URL, which may hold a key.
    pub async fn post(&self, url: &Url, body: Vec<u8>, most: usize) -> Result<Reply, String> {
        let unanswered = |error: anyhow::Error| {
            format!("no answer from {}: {error:#}", url.origin().ascii_serialization())
        };
        let body = match self.compression {
            Compression::None => body,
            Compression::Gzip => body::gzip(&body).map_err(unanswered)?,
        };
        let sent = self.client.post(url.clone()).body(body).send().await;
        let mut answer = sent.map_err(|error| unanswered(error.without_url().into()))?;
        let mut body = Vec::new();
        while body.len() < most
            && let Ok(Some(chunk)) = answer.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
        Ok(Reply { status: answer.status(), body })
    }
}

impl std::fmt::Display for Reply {
    /// The status, and how the body begins.
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        const QUOTED_BYTES: usize = 200;
        write!(out, "the server answered {}", self.status)?;
        // A server that turns credentials or a URL down may quote them, and a URL may hold a key.
        let is_about_access = matches!(self.status.as_u16(), 300..=399 | 401 | 403..=405 | 407);
        match text(&self.body[..self.body.len().min(QUOTED_BYTES)]).trim() {
            text if text.is_empty() || is_about_access => Ok(()),
            text => write!(out, ": {text}"),
        }
    }
}
