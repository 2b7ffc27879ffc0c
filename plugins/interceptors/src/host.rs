use std::sync::OnceLock;

use flumen_engine::config::{Check, Invalid, yes};
use flumen_engine::plugin::{Interceptor, Plugin};
use flumen_engine::{Batch, Refusals, Reporter, blocking};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::stamps::stamp;

/// Sets a header to this machine's address or name.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Settings {
    /// The header to set.
    #[serde(default = "host_header")]
    host_header: String,
    /// Whether to give the address that the machine's name resolves to, not its full name.
    #[serde(rename = "useIP", default = "yes")]
    use_ip: bool,
    /// Whether an event that has the header keeps its value.
    #[serde(default)]
    preserve_existing: bool,
}

fn host_header() -> String {
    "host".to_owned()
}

flumen_engine::register!(Settings);

impl Plugin for Settings {
    type Kind = dyn Interceptor;
    const NAMES: &[&str] = &["host", "org.apache.flume.interceptor.HostInterceptor$Builder"];

    fn build(self, check: &mut Check<'_>) -> Result<Box<dyn Interceptor>, Invalid> {
        Ok(Box::new(Host { settings: self, reporter: check.reporter(), value: OnceLock::new() }))
    }
}

struct Host {
    settings: Settings,
    reporter: Reporter,
    /// Looked up for the first event, since checking a config must not use the network.
    value: OnceLock<String>,
}

impl Host {
    fn look_up(&self) -> String {
        let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let addresses = dns_lookup::lookup_host(&name).into_iter().flatten();
        // Java prefers IPv4.
        match addresses.min_by_key(|address| address.is_ipv6()) {
            Some(address) if self.settings.use_ip => address.to_string(),
            // A name that stands for the loopback address may lead back to `localhost`.
            Some(address) => dns_lookup::lookup_addr(&address)
                .ok()
                .filter(|full| !address.is_loopback() || full.starts_with(&name))
                .unwrap_or(name),
            None => {
                self.reporter.report(format_args!("`{name}` has no address, so the name is used"));
                name
            }
        }
    }
}

impl Interceptor for Host {
    fn intercept(&self, batch: &mut Batch) -> Refusals {
        let value = self.value.get_or_init(|| blocking(|| self.look_up()));
        stamp(batch, &self.settings.host_header, value, self.settings.preserve_existing)
    }
}
