//! The one listener set-up: address, TLS, limits, and an accept loop that stops with its source.
//!
//! ```
//! use flumen_engine::config::{Check, Invalid};
//! use flumen_engine::plugin::{Intake, Plugin, Source, Task};
//! use flumen_engine::{Batch, Result, async_trait};
//! use flumen_net::listen::{Address, Listener, ListenerSettings};
//! use tokio::io::AsyncReadExt;
//!
//! /// Makes one event of the first KiB of each connection.
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Settings {
//!     #[serde(rename = "+address")]
//!     address: Address,
//!     #[serde(rename = "+listener")]
//!     listener: ListenerSettings,
//! }
//!
//! struct Greetings(Listener);
//!
//! impl Plugin for Settings {
//!     type Kind = dyn Source;
//!     const NAMES: &[&str] = &["greetings"];
//!
//!     fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Source>, Invalid> {
//!         Ok(Box::new(Greetings(self.listener.build(self.address, check)?)))
//!     }
//! }
//!
//! #[async_trait]
//! impl Source for Greetings {
//!     async fn start(&self, intake: Intake) -> Result<Task> {
//!         let serve = |socket, connection: flumen_net::listen::Connection| async move {
//!             let mut body = Vec::new();
//!             connection.secure(socket).await?.take(1024).read_to_end(&mut body).await?;
//!             Ok(connection.intake.send(Batch::from_bodies([body])).await?.await?)
//!         };
//!         self.0.start(intake, serve).await
//!     }
//! }
//! ```

mod accept;
mod address;
mod budget;
mod datagrams;
mod name;
mod socket;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context as _;
use flumen_engine::Result;
use flumen_engine::config::{ByteSize, Check, Invalid, Seconds, count};
use flumen_engine::plugin::Intake;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_rustls::TlsAcceptor;

pub use address::{Address, Endpoints};
pub use budget::Share;
pub(crate) use datagrams::{DatagramSettings, Datagrams, Decoder, Receiver};
pub use name::host_name;
pub use socket::Socket;

use crate::tls::ServerSettings;
use crate::{Duplex, Stream};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

/// The limits and TLS settings of a TCP source, as a `+group`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ListenerSettings {
    /// The most open connections. Further ones wait until one closes.
    #[serde(default = "count::<1000>")]
    max_connections: usize,
    /// How long a connection may be silent before it is closed. Without it, one is closed after
    /// 30 s of silence, and only while connections or memory are short.
    idle_timeout: Option<Seconds>,
    /// The memory for what all connections have sent and no channel has yet. Past it, reading waits.
    #[serde(default = "ByteSize::mib::<16>")]
    max_buffered_bytes: ByteSize,
    #[serde(rename = "+tls")]
    tls: ServerSettings,
}

/// A checked listener, not yet bound.
#[derive(Clone)]
pub struct Listener {
    endpoints: Endpoints,
    tls: Option<TlsAcceptor>,
    max_connections: usize,
    idle_timeout: Option<Duration>,
    max_buffered_bytes: usize,
}

/// What a source knows of one accepted connection.
#[derive(Clone)]
pub struct Connection {
    /// The sender.
    pub peer: SocketAddr,
    /// The port that it connected to.
    pub port: u16,
    /// Where its events go.
    pub intake: Intake,
    /// Its part of the source's memory. Call [`Share::keep`] after handing events over.
    pub share: Share,
    tls: Option<TlsAcceptor>,
}

impl ListenerSettings {
    /// Checks the settings, reads the key store and claims the ports.
    pub fn build(
        self,
        endpoints: impl Into<Endpoints>,
        check: &mut Check<'_>,
    ) -> Result<Listener, Invalid> {
        let endpoints = endpoints.into();
        let (claimed, tls) = (endpoints.claim("TCP", check), self.tls.build(check));
        if self.max_connections == 0 {
            return Err(check.error("maxConnections", "it must be at least 1"));
        }
        claimed?;
        Ok(Listener {
            endpoints,
            tls: tls?,
            max_connections: self.max_connections,
            idle_timeout: self.idle_timeout.map(|time| time.0).filter(|time| !time.is_zero()),
            max_buffered_bytes: usize::try_from(self.max_buffered_bytes.0).unwrap_or(usize::MAX),
        })
    }
}

impl Connection {
    /// `stream` after the TLS handshake, or as it is if the source has no TLS. It is the
    /// connection's [`Socket`], or a layer over that.
    pub async fn secure(&self, stream: impl Duplex) -> Result<Stream> {
        let Some(tls) = &self.tls else { return Ok(Box::new(stream)) };
        let handshake = async {
            tokio::select! {
                shaken = tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)) => shaken?,
                () = self.intake.stopped() => Err(socket::stopping()),
            }
        };
        let stream = handshake.await.context("the TLS handshake failed")?;
        Ok(Box::new(stream))
    }
}

/// A listener on `::` sees IPv4 senders under IPv6 addresses.
fn canonical(peer: SocketAddr) -> SocketAddr {
    SocketAddr::new(peer.ip().to_canonical(), peer.port())
}
