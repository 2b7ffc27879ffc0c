//! A server that a URL names, and the way to it.

use std::time::Duration;

use anyhow::Context as _;
use flumen_engine::Result;
use flumen_engine::config::{Check, Invalid, Secret};
use percent_encoding::percent_decode_str;
use reqwest::Url;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::net::TcpStream;

use crate::Stream;
use crate::tls::{ClientSettings, ClientTls};

/// What a client needs beside its `url`, as a `+group`.
#[derive(Deserialize, JsonSchema)]
pub struct RemoteSettings {
    /// The user. It wins over one in `url`.
    username: Option<String>,
    /// The password, as it is. It wins over one in `url`, where signs must be percent-encoded.
    password: Option<Secret>,
    #[serde(rename = "+tls")]
    tls: ClientSettings,
}

/// A protocol's URL scheme. With an `s` after it, it stands for the same over TLS.
pub struct Scheme {
    /// Such as `redis`.
    pub name: &'static str,
    /// The port of a plain URL that has none.
    pub port: u16,
    /// The same with TLS.
    pub tls_port: u16,
}

/// A server. It prints as its host and port.
pub struct Remote {
    host: String,
    port: u16,
    tls: ClientTls,
    /// The user to log in as.
    pub username: Option<String>,
    /// That user's password.
    pub password: Option<Secret>,
    /// The URL's path, decoded and without its first slash.
    pub path: String,
}

impl RemoteSettings {
    /// The servers at `urls`, which are the value of the key `url`. There is at least one.
    pub fn build(
        self,
        urls: &[String],
        scheme: &Scheme,
        check: &mut Check<'_>,
    ) -> Result<Vec<Remote>, Invalid> {
        let (plain, secure) = (scheme.name, format!("{}s", scheme.name));
        let parsed: Option<Vec<Url>> = urls.iter().map(|url| Url::parse(url).ok()).collect();
        let parsed = parsed.filter(|urls| {
            let is_usable = |url: &Url| {
                [plain, &secure].contains(&url.scheme())
                    && url.has_host()
                    && url.query().or(url.fragment()).is_none()
            };
            !urls.is_empty() && urls.iter().all(is_usable)
        });
        let is_secure = |url: &Url| url.scheme() == secure;
        let tls = self.tls.build(parsed.iter().flatten().any(is_secure), check)?;
        let urls = parsed.ok_or_else(|| {
            let example = format!("{plain}://host:{} or {secure}://host", scheme.port);
            check.error("url", format!("it is not a URL such as {example}, with no ? or # in it"))
        })?;
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let remote = |url: &Url| Remote {
            host: url.host_str().unwrap_or_default().to_owned(),
            port: url.port().unwrap_or(if is_secure(url) { scheme.tls_port } else { scheme.port }),
            tls: if is_secure(url) { tls.clone() } else { ClientTls::default() },
            username: (self.username.clone())
                .or_else(|| Some(decode(url.username())).filter(|name| !name.is_empty())),
            password: self.password.clone().or_else(|| url.password().map(decode).map(Secret)),
            path: decode(url.path().strip_prefix('/').unwrap_or_default()),
        };
        Ok(urls.iter().map(remote).collect())
    }
}

impl Remote {
    /// Looks the host up, connects, and lets `greet` log in, all within ten seconds.
    pub async fn connect<T, Greeting: Future<Output = Result<T>>>(
        &self,
        greet: impl FnOnce(Stream) -> Greeting,
    ) -> Result<T> {
        let connect = async {
            let socket =
                TcpStream::connect((self.host.trim_matches(['[', ']']), self.port)).await?;
            socket.set_nodelay(true)?;
            greet(self.tls.secure(&self.host, socket).await?).await
        };
        let connected = tokio::time::timeout(Duration::from_secs(10), connect).await;
        (connected.ok().context("no answer").flatten())
            .with_context(|| format!("cannot connect to {self}"))
    }
}

impl std::fmt::Display for Remote {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}:{}", self.host, self.port)
    }
}
