//! Syslog over TCP and UDP, through one parser.

mod fields;
mod format;
mod framing;
mod parser;
mod tcp;
mod times;
mod udp;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::listen::Endpoints;

#[derive(Deserialize, JsonSchema)]
struct Host {
    /// The address to listen on; 0.0.0.0 is all. Without it, only this machine can connect.
    #[serde(alias = "bind")]
    host: Option<String>,
}

impl Host {
    fn with_ports(self, port_key: &'static str, ports: Vec<u16>) -> Endpoints {
        Endpoints { host_key: "host", host: self.host, port_key, ports }
    }
}

/// The value of a few ASCII digits.
#[inline]
fn number(digits: &[u8]) -> usize {
    digits.iter().fold(0, |number, digit| number * 10 + usize::from(digit - b'0'))
}

#[cfg(test)]
mod tests;
