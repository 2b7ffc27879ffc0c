//! The stock agent: the engine with every built-in plugin linked in.
//!
//! A crate that registers plugins of its own becomes an agent by calling [`main`]. A program that
//! wants an agent inside it uses [`embedded`].

// A plugin crate that nothing names is not linked, and so would register nothing.
use flumen_avro as _;
use flumen_basic as _;
use flumen_channels as _;
#[cfg(feature = "elasticsearch")]
use flumen_elasticsearch as _;
use flumen_files as _;
#[cfg(feature = "hdfs")]
use flumen_hdfs as _;
use flumen_interceptors as _;
#[cfg(feature = "kafka")]
use flumen_kafka as _;
use flumen_monitor as _;
#[cfg(feature = "mysql")]
use flumen_mysql as _;
use flumen_net as _;
#[cfg(feature = "rabbitmq")]
use flumen_rabbitmq as _;
#[cfg(feature = "redis")]
use flumen_redis as _;
#[cfg(feature = "sql")]
use flumen_sql as _;

pub use flumen_embedded as embedded;
pub use flumen_engine::cli::main;

flumen_engine::inventory::submit!(flumen_engine::plugin::Unavailable { advise: left_out });

/// Names the Cargo feature that a missing component needs.
fn left_out(_kind: &str, name: &str) -> Option<String> {
    const FEATURES: [(&str, bool); 7] = [
        ("elasticsearch", cfg!(feature = "elasticsearch")),
        ("hdfs", cfg!(feature = "hdfs")),
        ("kafka", cfg!(feature = "kafka")),
        ("mysql", cfg!(feature = "mysql")),
        ("rabbitmq", cfg!(feature = "rabbitmq")),
        ("redis", cfg!(feature = "redis")),
        ("sql", cfg!(feature = "sql")),
    ];
    let name = name.to_lowercase().replace("opensearch", "elasticsearch");
    let is_built_in = !name.contains('.') || name.starts_with("org.apache.flume.");
    let (feature, is_on) =
        FEATURES.iter().find(|(feature, _)| name.split(['.', '_']).any(|part| part == *feature))?;
    (is_built_in && !is_on)
        .then(|| format!("this flumen was built without it; build with `--features {feature}`"))
}
