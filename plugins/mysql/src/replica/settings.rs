use std::num::NonZeroU32;
use std::time::Duration;

use flumen_engine::config::{Check, Invalid, Seconds, Secret};
use flumen_net::tls::ClientSettings;
use schemars::JsonSchema;
use serde::Deserialize;

use super::feed::Replica;
use super::login::Account;
use super::server::Server;
use crate::pointer::Start;
use crate::tables::Tables;

/// The settings that go with `url`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplicaSettings {
    /// The server to follow as a replica, as `mysql://user:password@host:3306`.
    url: Option<Secret>,
    /// The password, if it is not in `url`. It needs no escapes here.
    password: Option<Secret>,
    /// Whether to resume by GTID, which goes on after a failover. `startGtids` turns it on.
    gtid: Option<bool>,
    /// Whether the first start sends the rows that the tables hold, before their changes.
    #[serde(default)]
    snapshot: bool,
    /// The replica's id, which no other of the server's replicas may have. Without it, a random one.
    server_id: Option<NonZeroU32>,
    /// How often an idle server is to show that it lives. After three silent periods it reconnects.
    #[serde(default = "Seconds::of::<10>")]
    heartbeat_interval: Seconds,
    /// Whether the connection uses TLS.
    #[serde(default)]
    ssl: bool,
    #[serde(rename = "+tls")]
    tls: ClientSettings,
}

impl ReplicaSettings {
    /// The feed, if `url` is set.
    pub fn build(
        self,
        start: &Start,
        tables: &mut Tables,
        check: &mut Check<'_>,
    ) -> Result<Option<Replica>, Invalid> {
        let Some(Secret(url)) = self.url else {
            return match ["snapshot", "gtid", "ssl"].into_iter().find(|key| check.has(key)) {
                Some(key) => Err(check.error(key, "it is for a source with `url`")),
                None => Ok(None),
            };
        };
        let tls = self.tls.build(self.ssl, check);
        let mut account = Account::parse(&url).map_err(|error| check.error("url", error))?;
        account.tls = Some(tls?).filter(|_| self.ssl);
        if let Some(Secret(password)) = self.password {
            account.password = password;
        }
        if let Some(database) = account.database.as_ref().filter(|_| tables.included.is_empty()) {
            let pattern = format!("{}.*", globset::escape(database)).parse();
            tables.included.push(
                pattern.map_err(|_| check.error("url", "name its database in `tables` instead"))?,
            );
        }
        let heartbeat = self.heartbeat_interval.0;
        if !(Duration::from_millis(100)..=Duration::from_secs(3600)).contains(&heartbeat) {
            return Err(check.error("heartbeatInterval", "it must be from 100ms to 1h"));
        }
        if self.snapshot && *start != Start::Oldest {
            return Err(
                check.error("snapshot", "a snapshot sets the start, so leave the other out")
            );
        }
        let random_id = || flumen_engine::new_stream() as u32 | 1 << 31;
        Ok(Some(Replica {
            server: Server {
                account,
                replica_id: self.server_id.map_or_else(random_id, u32::from),
            },
            tables: tables.clone(),
            by_gtid: self.gtid.unwrap_or(matches!(start, Start::After(_))),
            takes_snapshot: self.snapshot,
            heartbeat,
        }))
    }
}
