//! Network sources and sinks for flumen: netcat, syslog and HTTP.
//!
//! Other plugins build on its one listener set-up, [`listen`], and on [`tls`].

pub mod http;
pub mod listen;
mod netcat;
pub mod remote;
mod syslog;
pub mod tls;

use tokio::io::{AsyncRead, AsyncWrite};

/// A two-way stream of bytes.
pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Duplex for T {}

/// A connection, with or without TLS.
pub type Stream = Box<dyn Duplex>;
