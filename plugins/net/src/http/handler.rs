use std::borrow::Cow;
use std::fmt::Display;
use std::net::SocketAddr;

use bytes::Bytes;
use flumen_engine::lines::{Charset, Multiline};
use flumen_engine::plugin::Kind;
use flumen_engine::{Batch, Result};
use hyper::http::request::Parts;
use hyper::{Response, StatusCode};

use super::keys;

/// Turns a request to the `http` source into events.
pub trait HttpHandler: Send + Sync {
    /// The events of one request, which are stored all or not at all. An error is sent back with
    /// the status 400, unless it is a [`Refusal`].
    fn events(&self, request: &Request) -> Result<Batch>;

    /// Changes an answer before it is sent, for clients that expect another. It is 200 with no body
    /// if the events are stored, and else has the reason as text. `request` has lost its body.
    fn answer(&self, _request: &Request, _answer: &mut Response<Bytes>) {}

    /// Whether a browser's `OPTIONS` request reaches [`answer`](Self::answer) as a success.
    fn serves_browsers(&self) -> bool {
        false
    }

    /// How it joins lines into one event, for `flumen try`.
    fn multiline(&self) -> Option<Multiline> {
        None
    }
}

impl Kind for dyn HttpHandler {
    const NAME: &str = "HTTP handler";
}

/// A GET or POST request that has arrived in full.
pub struct Request {
    pub(super) head: Parts,
    pub(super) body: Bytes,
    pub(super) peer: SocketAddr,
    /// Whether the source asks for a key, which must then not end up in an event.
    pub(super) hides_keys: bool,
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

    /// The names and values in the query, decoded, but for a key of `handler.apiKeys`.
    pub fn parameters(&self) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)> {
        form_urlencoded::parse(self.head.uri.query().unwrap_or_default().as_bytes())
            .filter(|(name, _)| !(self.hides_keys && keys::is_parameter(name)))
    }

    /// The body as UTF-8, from the charset of its byte order mark or else of its `Content-Type`.
    /// A body that is said to be UTF-8 is not checked.
    pub fn text(&self) -> Result<Bytes, Refusal> {
        let (charset, mark) = self.charset()?.for_stream(&self.body);
        Ok(match charset.decode(&self.body[mark..]) {
            Cow::Borrowed(_) => self.body.slice(mark..),
            Cow::Owned(decoded) => decoded.into(),
        })
    }

    pub(super) fn charset(&self) -> Result<Charset, Refusal> {
        let parameters = self.header("content-type").unwrap_or_default().split(';');
        let mut parameters = parameters.filter_map(|parameter| parameter.split_once('='));
        match parameters.find(|(key, _)| key.trim().eq_ignore_ascii_case("charset")) {
            Some((_, name)) => Charset::try_from(name.trim_matches([' ', '"']).to_owned())
                .map_err(|problem| Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, problem)),
            None => Ok(Charset::default()),
        }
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
