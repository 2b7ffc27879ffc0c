//! What the source and the sink share: the way to the server, and the name that they have there.

use anyhow::Result;
use flumen_engine::Context;
use flumen_engine::config::{Check, Invalid};
use flumen_engine::storage::{Access, Journal};
use flumen_net::remote::{Remote, RemoteSettings, Scheme};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::connection::Connection;
use crate::resp::Request;

const SCHEME: Scheme = Scheme { name: "redis", port: 6379, tls_port: 6379 };

#[derive(Deserialize, JsonSchema)]
pub struct ServerSettings {
    /// `redis://user:password@host:6379/database`, or `rediss://` for TLS.
    url: String,
    /// The number of the database. It wins over one in `url`. The default is 0.
    database: Option<u32>,
    #[serde(rename = "+remote")]
    remote: RemoteSettings,
}

pub struct Server {
    remote: Remote,
    greeting: Request,
}

impl ServerSettings {
    pub fn build(self, check: &mut Check<'_>) -> Result<Server, Invalid> {
        let remote = self.remote.build(&[self.url], &SCHEME, check)?.remove(0);
        let database = self.database.or(remote.path.is_empty().then_some(0));
        let database = database.or_else(|| remote.path.parse().ok());
        let database = database.ok_or_else(|| check.error("url", "its path is not a number"))?;
        let mut greeting = Request::default();
        match (&remote.username, &remote.password) {
            (Some(user), Some(password)) => _ = greeting.command(&["AUTH", user, &password.0], 0),
            (None, Some(password)) => _ = greeting.command(&["AUTH", &password.0], 0),
            (Some(_), None) => {
                let hint =
                    "a user needs a password; a URL with only a password is redis://:pw@host";
                return Err(check.error("password", hint));
            }
            (None, None) => {}
        }
        if database != 0 {
            greeting.command(&["SELECT", &database.to_string()], 0);
        }
        greeting.command(&["PING"], 0);
        Ok(Server { remote, greeting })
    }
}

impl Server {
    pub async fn connect(&self) -> Result<Connection> {
        let greet = |stream| async {
            let mut connection = Connection::new(stream);
            connection.exchange(&self.greeting).await?.succeeded()?;
            Ok(connection)
        };
        self.remote.connect(greet).await
    }
}

/// A component's state, which is locked for as long as this is held.
pub struct State {
    pub journal: Journal,
    /// A name that no other component has, and that lasts as long as the state.
    pub id: String,
    _lock: Box<dyn Send + Sync>,
}

impl State {
    pub fn open(context: &Context) -> Result<Self> {
        flumen_engine::blocking(|| {
            let (storage, folder) = (context.storage(), context.state_dir());
            storage.create_dirs(folder, Access::Private)?;
            let _lock = storage.lock(folder)?;
            let mut journal = Journal::open(storage, &folder.join("redis.state"), "redis")?;
            Ok(Self { id: journal.id()?, journal, _lock })
        })
    }
}

/// Warns of those `keys` that are set, since the chosen mode has no use for them.
pub fn warn_of_unused(check: &mut Check<'_>, keys: &[&str]) {
    for key in keys {
        if check.has(key) {
            check.warn(key, "it has no effect in this `mode`");
        }
    }
}
