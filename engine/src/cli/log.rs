//! The agent's own log, on standard error.

use std::io::IsTerminal;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::context::Repeats;

pub fn install() {
    let level = std::env::var("FLUMEN_LOG")
        .ok()
        .and_then(|level| level.parse().ok())
        .unwrap_or(Level::INFO);
    let format = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let levels = Targets::new().with_default(level.min(Level::WARN)).with_target("flumen", level);
    // On a terminal the times would only be in the way.
    _ = if std::io::stderr().is_terminal() {
        tracing::subscriber::set_global_default(
            tracing_subscriber::registry().with(format.without_time()).with(levels),
        )
    } else {
        tracing::subscriber::set_global_default(
            tracing_subscriber::registry().with(format).with(levels),
        )
    };
    // Finding the event that makes a plugin panic takes many more panics.
    let repeats = Repeats::default();
    std::panic::set_hook(Box::new(move |panic| {
        if let Some(line) = repeats.fold(panic.to_string()) {
            tracing::error!("{line}");
        }
    }));
}
