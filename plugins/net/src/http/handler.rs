use std::borrow::Cow;
use std::fmt::Display;
use std::net::SocketAddr;

use bytes::Bytes;
use flumen_engine::plugin::Kind;
use flumen_engine::{Batch, Result};
use hyper::StatusCode;
use hyper::http::request::Parts;

/// Turns a request to the `http` source into events.
pub trait HttpHandler: Send + Sync {
    /// The events of one request, which are stored all or not at all. An error is sent back with
    /// the status 400, unless it is a [`Refusal`].
    fn events(&self, request: &Request) -> Result<Batch>;
}

impl Kind for dyn HttpHandler {
    const NAME: &str = "HTTP handler";
}

/// A GET or POST request that has arrived in full.
pub struct Request {
    pub(super) head: Parts,
    pub(super) body: Bytes,
    pub(super) peer: SocketAddr,
}

/// An error that chooses the status of the answer.
#[derive(Debug)]
pub struct Refusal {
    pub(super) status: StatusCode,
    pub(super) reason: String,
}

impl Request {
    /// The body, decompressed.
    pub fn body(&self) -> &Bytes {
        &self.body
    }

    /// The path, as it was sent.
    pub fn path(&self) -> &str {
        self.head.uri.path()
    }

    /// The names and values in the query, decoded.
    pub fn parameters(&self) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)> {
        form_urlencoded::parse(self.head.uri.query().unwrap_or_default().as_bytes())
    }

    /// The first value of a header, if it is UTF-8. Letter case does not matter in `name`.
    pub fn header(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.head.headers.get(name)?.as_bytes()).ok()
    }

    /// The sender.
    pub fn peer(&self) -> SocketAddr {
        self.peer
    }
}

impl Refusal {
    /// A refusal whose `reason` goes to the sender and to the log.
    pub fn new(status: StatusCode, reason: impl Display) -> Self {
        Self { status, reason: format!("{reason:#}") }
    }
}

impl Display for Refusal {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.reason)
    }
}

impl std::error::Error for Refusal {}
