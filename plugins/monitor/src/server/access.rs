//! Who may see what on the port.
//!
//! A browser keeps one site from reading another's answers, unless the site points a name of its
//! own at this address (DNS rebinding). Its requests then carry that name as `Host`, and no token.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use flumen_engine::storage::{Disk, Storage};
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HOST};
use hyper::http::uri::Authority;
use subtle::ConstantTimeEq;

use crate::status::host_name;

pub const TOKEN_VARIABLE: &str = "FLUMEN_MONITOR_TOKEN";
const TOKEN_FILE: &str = "monitor.token";

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Access {
    /// The page's own files only.
    None,
    /// Counts and health.
    Counts,
    /// Samples, settings and every error too.
    Full,
}

pub struct Gate {
    is_loopback: bool,
    /// There is none if it could not be stored.
    token: Option<String>,
    /// Where the token is, unless the operator chose it. A chosen one is needed on loopback too.
    token_file: Option<PathBuf>,
}

impl Gate {
    pub fn new(address: SocketAddr, state_dir: &Path) -> Self {
        let is_loopback = address.ip().to_canonical().is_loopback();
        let chosen = std::env::var(TOKEN_VARIABLE).ok().map(|token| token.trim().to_owned());
        if let Some(token) = chosen.filter(|token| !token.is_empty()) {
            return Self { is_loopback, token: Some(token), token_file: None };
        }
        let file = state_dir.join(TOKEN_FILE);
        let token = stored_token(&file)
            .inspect_err(|error| tracing::warn!("monitoring has no token: {error:#}"));
        Self { is_loopback, token: token.ok(), token_file: Some(file) }
    }

    pub fn admit(&self, headers: &HeaderMap) -> Access {
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let shown = header(AUTHORIZATION).and_then(|value| value.split_once(' '));
        let has_token = shown.zip(self.token.as_ref()).is_some_and(|((scheme, shown), token)| {
            scheme.eq_ignore_ascii_case("bearer")
                && bool::from(shown.trim().as_bytes().ct_eq(token.as_bytes()))
        });
        if has_token {
            Access::Full
        } else if !self.is_loopback {
            Access::Counts
        } else if headers.contains_key(HOST) && !header(HOST).is_some_and(is_this_machine) {
            Access::None
        } else if self.token_file.is_none() || is_forwarded(headers) {
            Access::Counts
        } else {
            Access::Full
        }
    }
}

impl fmt::Display for Gate {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.token_file {
            None => write!(out, "samples and settings need the token in ${TOKEN_VARIABLE}"),
            Some(_) if self.is_loopback => out.write_str("only this machine can reach it"),
            Some(file) => write!(out, "samples and settings need the token in {}", file.display()),
        }
    }
}

/// Whether a browser says that a page of another origin has made the request.
pub fn is_from_another_site(headers: &HeaderMap) -> bool {
    headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none")
}

/// A proxy on this machine passes on requests from anywhere.
fn is_forwarded(headers: &HeaderMap) -> bool {
    ["forwarded", "x-forwarded-for", "x-real-ip"].iter().any(|name| headers.contains_key(*name))
}

/// Whether `host` is a name that no other website can have.
fn is_this_machine(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host();
        let address = name.trim_matches(['[', ']']).parse::<IpAddr>();
        address.is_ok_and(|address| address.to_canonical().is_loopback())
            || name.eq_ignore_ascii_case("localhost")
            || name.eq_ignore_ascii_case(&host_name())
    })
}

fn stored_token(file: &Path) -> Result<String> {
    let storage: &dyn Storage = &Disk;
    let stored = String::from_utf8(storage.read(file)?.unwrap_or_default());
    let stored = stored.with_context(|| format!("{} is not text", file.display()))?;
    match stored.trim_start_matches('\u{feff}').trim() {
        "" => {
            let mut random = [0; 24];
            getrandom::fill(&mut random).map_err(anyhow::Error::msg)?;
            let token = BASE64_URL_SAFE_NO_PAD.encode(random);
            storage.write_atomically(file, format!("{token}\n").as_bytes())?;
            Ok(token)
        }
        token => Ok(token.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admit(is_loopback: bool, headers: &[(&'static str, &str)]) -> Access {
        let gate = Gate { is_loopback, token: Some("right".into()), token_file: Some("f".into()) };
        let headers = headers.iter().map(|(name, value)| (name.parse(), value.parse()));
        gate.admit(&headers.map(|(name, value)| (name.unwrap(), value.unwrap())).collect())
    }

    #[test]
    fn loopback_trusts_only_its_own_names() {
        for host in ["localhost:1", "LOCALHOST", "127.0.0.1:41414", "[::1]:41414"] {
            assert_eq!(admit(true, &[("host", host)]), Access::Full, "{host}");
        }
        for host in ["site.test:1", "localhost.site.test", "127.0.0.1.site.test", "0.0.0.0", ""] {
            assert_eq!(admit(true, &[("host", host)]), Access::None, "{host}");
        }
        let proxied = [("host", "localhost"), ("x-forwarded-for", "192.0.2.1")];
        assert_eq!(admit(true, &proxied), Access::Counts);
    }

    #[test]
    fn elsewhere_only_the_token_gives_more_than_counts() {
        assert_eq!(admit(false, &[("host", "localhost")]), Access::Counts);
        for wrong in ["Bearer ", "Bearer righ", "Bearer right2", "Basic right", "right"] {
            assert_eq!(admit(false, &[("authorization", wrong)]), Access::Counts, "{wrong}");
        }
        assert_eq!(admit(false, &[("authorization", "bearer right")]), Access::Full);
    }
}
