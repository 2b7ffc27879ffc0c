//! From Flume's keys and the Java client's to a librdkafka config.

mod jaas;
mod java;
mod security;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use flumen_engine::config::{Check, Invalid, Secret};
use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use schemars::JsonSchema;
use serde::Deserialize;

/// The keys below `kafka.producer` or `kafka.consumer`.
pub type JavaSettings = BTreeMap<String, Secret>;

/// Where the brokers are, as a `+group`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    /// Some of the cluster's brokers, as comma-separated `host:port`. It is required.
    #[serde(rename = "kafka.bootstrap.servers")]
    servers: Option<Vec<String>>,
    /// The old name of `kafka.bootstrap.servers`.
    broker_list: Option<Vec<String>>,
}

/// Addresses as `host:port`.
#[derive(Clone, Debug)]
pub struct Brokers(Vec<String>);

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Producer,
    Consumer,
}

impl Cluster {
    pub fn brokers(self, check: &mut Check<'_>) -> Result<Brokers, Invalid> {
        const KEY: &str = "kafka.bootstrap.servers";
        let names_zookeeper = check.value::<String>("zookeeperConnect")?.is_some();
        let (key, listed) = match (self.servers, self.broker_list) {
            (Some(listed), _) => (KEY, listed),
            (None, Some(listed)) => ("brokerList", listed),
            (None, None) if names_zookeeper => {
                let message = format!(
                    "brokers cannot be looked up in ZooKeeper; set `{KEY}` to their addresses, \
                     such as `kafka1:9092,kafka2:9092`"
                );
                return Err(check.error("zookeeperConnect", message));
            }
            (None, None) => (KEY, Vec::new()),
        };
        if listed.is_empty() {
            return Err(
                check.error(key, "this setting is required. It lists brokers as `host:port`.")
            );
        }
        if names_zookeeper {
            let message = "it has no effect, and offsets that only ZooKeeper holds are not copied";
            check.warn("zookeeperConnect", message);
        }
        let addresses = listed.iter().map(|text| {
            address(text)
                .ok_or_else(|| check.error(key, format_args!("`{text}` is not a `host:port`")))
        });
        addresses.collect::<Result<_, _>>().map(Brokers)
    }
}

fn address(text: &str) -> Option<String> {
    // Java's client takes `PLAINTEXT://host:port`, and pays no heed to the first part.
    let (host, port) = text.rsplit("://").next()?.rsplit_once(':')?;
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "-._[]:%".contains(letter);
    let port: u16 = port.parse().ok()?;
    (!host.is_empty() && host.chars().all(is_allowed))
        .then(|| format!("{}:{port}", host.to_lowercase()))
}

impl Brokers {
    pub fn overlap(&self, other: &Self) -> bool {
        self.0.iter().any(|address| other.0.contains(address))
    }

    /// The config of a client. `old` are Java settings that came under Flume's old keys, each as
    /// the Java name, that key and the value.
    pub fn client_config(
        &self,
        role: Role,
        settings: JavaSettings,
        old: &[(&str, &str, Option<String>)],
        check: &mut Check<'_>,
    ) -> Result<ClientConfig, Invalid> {
        let mut given = Given::new(role, settings, check);
        for (name, key, value) in old {
            if let Some(value) = value {
                let setting = Setting { key: (*key).to_owned(), value: value.clone() };
                given.settings.entry((*name).to_owned()).or_insert(setting);
            }
        }
        let mut config = ClientConfig::new();
        config.set_log_level(RDKafkaLogLevel::Warning).set("bootstrap.servers", self.0.join(","));
        let secured = security::translate(&mut given, &mut config, check);
        java::translate(given, &mut config, check).and(secured).map(|()| config)
    }
}

/// The Java settings of one client that are still to be translated.
struct Given {
    role: Role,
    settings: BTreeMap<String, Setting>,
}

struct Setting {
    /// Where the config has it.
    key: String,
    value: String,
}

impl Given {
    fn new(role: Role, settings: JavaSettings, check: &mut Check<'_>) -> Self {
        let mut given = Self { role, settings: BTreeMap::new() };
        for (name, Secret(text)) in settings {
            let key = given.key(&name);
            // Only in these can ` #` be a part of the value.
            let is_free_text = name.ends_with("password") || name == "sasl.jaas.config";
            let value = if is_free_text { Some(text) } else { check.value(&key).ok().flatten() };
            given.settings.extend(value.map(|value| (name, Setting { key, value })));
        }
        given
    }

    fn key(&self, name: &str) -> String {
        match self.role {
            Role::Producer => format!("kafka.producer.{name}"),
            Role::Consumer => format!("kafka.consumer.{name}"),
        }
    }

    fn take(&mut self, name: &str) -> Option<String> {
        self.settings.remove(name).map(|setting| setting.value)
    }
}

/// A number in a config that this module made.
pub fn number(config: &ClientConfig, name: &str) -> Option<u64> {
    config.get(name)?.parse().ok()
}
