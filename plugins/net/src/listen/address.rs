use std::net::{IpAddr, SocketAddr};

use anyhow::Context as _;
use flumen_engine::config::{Check, Invalid};
use flumen_engine::{Context, Result};
use schemars::JsonSchema;
use serde::Deserialize;

const LOOPBACK: &str = "127.0.0.1";

/// The keys `bind` and `port`, as a `+group`.
#[derive(Deserialize, JsonSchema)]
pub struct Address {
    /// The address to listen on; 0.0.0.0 is all. Without it, only this machine can connect.
    bind: Option<String>,
    /// The port to listen on.
    port: u16,
}

/// Where a source listens, and the keys that say so.
#[derive(Clone, Debug)]
pub struct Endpoints {
    /// The key of `host`.
    pub host_key: &'static str,
    /// An address or a name. `None` is loopback.
    pub host: Option<String>,
    /// The key of `ports`.
    pub port_key: &'static str,
    /// The ports.
    pub ports: Vec<u16>,
}

impl From<Address> for Endpoints {
    fn from(Address { bind, port }: Address) -> Self {
        Self { host_key: "bind", host: bind, port_key: "port", ports: vec![port] }
    }
}

impl Endpoints {
    fn host(&self) -> &str {
        self.host.as_deref().unwrap_or(LOOPBACK).trim_matches(['[', ']'])
    }

    /// Fails if another source of the agent has one of the ports.
    pub(crate) fn claim(&self, protocol: &str, check: &mut Check<'_>) -> Result<(), Invalid> {
        if self.host.is_none() {
            let notice = "it is not set, so only this machine can connect; 0.0.0.0 lets all in";
            check.warn(self.host_key, notice);
        }
        let host = match self.host() {
            host if host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()) => "*",
            "localhost" => LOOPBACK,
            host => host,
        };
        for &port in self.ports.iter().filter(|port| **port != 0) {
            let mut claim = |host: &str| check.claim(format!("{protocol} {host}:{port}"));
            // Two addresses can share a port, unless one of them stands for all.
            let (first, same) = (claim(""), claim(host));
            let rival = same.or_else(|| {
                first.filter(|first| host == "*" || claim("*").as_ref() == Some(first))
            });
            if let Some(rival) = rival {
                let problem = format!("{rival} listens on {protocol} port {port} too");
                return Err(check.error(self.port_key, problem));
            }
        }
        Ok(())
    }

    /// Binds each port with `bind`, which also gives the address that it got.
    pub(crate) async fn bind<T>(
        &self,
        context: &Context,
        bind: impl Fn(SocketAddr) -> std::io::Result<(SocketAddr, T)>,
    ) -> Result<Vec<T>> {
        let Self { host_key, port_key, .. } = self;
        let unknown = || format!("`{host_key}`: cannot find the address of {}", self.host());
        let found = tokio::net::lookup_host((self.host(), 0)).await.with_context(unknown)?;
        // Java prefers IPv4, so that is what senders to a name such as `localhost` have used.
        let ip = found.min_by_key(SocketAddr::is_ipv6).with_context(unknown)?.ip();
        let bind_port = |&port| {
            let wanted = SocketAddr::new(ip, port);
            let (address, bound) = bind(wanted).with_context(|| {
                format!("`{host_key}` and `{port_key}`: cannot listen on {wanted}")
            })?;
            tracing::info!("{} listens on {address}", context.label());
            Ok(bound)
        };
        self.ports.iter().map(bind_port).collect()
    }
}
