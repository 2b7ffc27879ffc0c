//! What a server says of itself and its logs.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};

use super::client::{Client, ServerError};
use super::dump::{Dump, FILE_HEAD, Request};
use super::login::Account;
use crate::binlog::folder::split_name;
use crate::gtid::GtidSet;

/// How long a login or a statement may take.
const PATIENCE: Duration = Duration::from_secs(60);
const SYNTAX_ERROR: u16 = 1064;

/// A server's address. Behind it may be another server at any time.
pub struct Server {
    pub account: Account,
    pub replica_id: u32,
}

/// The server that was at the address when the source last connected. All further connections
/// must reach the same, or names, rows and positions of two servers would mix.
pub struct Peer<'a> {
    server: &'a Server,
    /// Its UUID, or for MariaDB and MySQL 5.5 its id.
    pub name: String,
    pub has_gtids: bool,
}

/// A file and a position in it, which compare as the log runs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spot {
    number: u64,
    pub position: u64,
    pub file: String,
}

impl Spot {
    pub fn new(file: &str, position: u64) -> Self {
        Self {
            number: split_name(file).map_or(0, |(_, number)| number),
            position,
            file: file.to_owned(),
        }
    }
}

impl Server {
    pub async fn meet(&self) -> Result<(Peer<'_>, Client)> {
        let mut client = Client::connect(&self.account, PATIENCE).await?;
        let show = "SHOW GLOBAL VARIABLES WHERE Variable_name IN \
            ('log_bin', 'server_id', 'server_uuid', 'gtid_mode')";
        let mut variables: HashMap<_, _> =
            client.rows(show).await?.into_iter().map(<(_, _)>::from).collect();
        let mut take = |name: &str| variables.remove(name).unwrap_or_default();
        ensure!(
            take("log_bin") == "ON",
            "{} keeps no binlog; start it with --log-bin",
            self.account
        );
        let name = match take("server_uuid") {
            uuid if uuid.is_empty() => format!("server {}", take("server_id")),
            uuid => uuid,
        };
        let has_gtids = client.is_mariadb || take("gtid_mode") == "ON";
        Ok((Peer { server: self, name, has_gtids }, client))
    }
}

impl Peer<'_> {
    pub async fn connect(&self) -> Result<Client> {
        let (peer, client) = self.server.meet().await?;
        ensure!(
            peer.name == self.name,
            "{} leads to both {} and {}",
            self.server.account,
            self.name,
            peer.name
        );
        Ok(client)
    }

    /// See [`Dump::open`].
    pub async fn dump(&self, request: &Request, heartbeat: Option<Duration>) -> Result<Dump> {
        // A reader with no id displaces no replica, so it can run beside the one that follows.
        let id = if heartbeat.is_some() { self.server.replica_id } else { 0 };
        Dump::open(self.connect().await?, request, id, heartbeat).await
    }

    /// The server id and time in a log's first event.
    pub async fn birth_of(&self, file: &str) -> Result<(u32, u32)> {
        self.dump(&Request::At(file.to_owned(), FILE_HEAD), None).await?.birth().await
    }
}

impl Client {
    /// The names of the logs, oldest first, and their lengths.
    pub async fn logs(&mut self) -> Result<(Vec<String>, Vec<u64>)> {
        let logs = self.rows("SHOW BINARY LOGS").await?;
        ensure!(!logs.is_empty(), "the server lists no logs");
        logs.into_iter().map(|[name, length]| Ok((name, length.parse::<u64>()?))).collect()
    }

    /// Where the log ends. MySQL also says which transactions it has committed.
    pub async fn log_end(&mut self) -> Result<(Spot, GtidSet)> {
        let [file, position, _, _, gtids] = match self.row("SHOW MASTER STATUS").await {
            // MySQL 8.4 has only the new name.
            Err(error) if ServerError::code_of(&error) == Some(SYNTAX_ERROR) => {
                self.row("SHOW BINARY LOG STATUS").await?
            }
            status => status?,
        };
        let position = position.parse().context("the server's position is no number")?;
        let gtids = if self.is_mariadb { GtidSet::default() } else { gtids.parse()? };
        Ok((Spot::new(&file, position), gtids))
    }

    /// The transactions that the server has logged.
    pub async fn gtids(&mut self) -> Result<GtidSet> {
        let variable = if self.is_mariadb { "gtid_binlog_pos" } else { "gtid_executed" };
        let [set] = self.row(&format!("SELECT @@GLOBAL.{variable}")).await?;
        set.parse()
    }
}
