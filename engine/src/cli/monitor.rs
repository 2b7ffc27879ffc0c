//! Where `flumen agent` meets the plugin that monitors it.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::runtime::Observer;

/// Flume's default.
const DEFAULT_PORT: &str = "41414";

/// What lets an operator watch an agent. Register it with `inventory::submit!`.
#[derive(Debug)]
pub struct Monitor {
    /// Binds the monitoring port, if one is wanted, before the agent starts. An error stops the
    /// start.
    pub bind: fn(address: Option<&str>) -> Result<Serve>,
}

inventory::collect!(Monitor);

/// Starts to serve an agent that has locked this state folder, until the result is dropped.
pub type Serve = Box<dyn FnOnce(Observer, &Path) -> Box<dyn Send>>;

/// `address` is that of `--monitor`, which wins over Flume's properties.
pub(super) fn bind(address: Option<&str>, defines: &[String]) -> Result<Option<Serve>> {
    let define = |key: &str| {
        let start = format!("flume.monitoring.{key}=");
        defines.iter().rev().find_map(|define| define.strip_prefix(&start))
    };
    let flumes = match define("type") {
        Some(kind) if kind.eq_ignore_ascii_case("http") || kind.ends_with(".HTTPMetricsServer") => {
            Some(define("port").unwrap_or(DEFAULT_PORT))
        }
        Some(kind) => {
            tracing::warn!("-Dflume.monitoring.type={kind} has no effect; only `http` has");
            None
        }
        None => None,
    };
    let (address, monitor) = (address.or(flumes), inventory::iter::<Monitor>.into_iter().next());
    ensure!(
        monitor.is_some() || address.is_none(),
        "this program has no monitoring port; the crate flumen-monitor adds it"
    );
    monitor.map(|monitor| (monitor.bind)(address)).transpose()
}
