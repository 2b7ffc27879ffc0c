//! Statements and their results, in the text protocol.

use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use mysql_common::io::ParseBuf;

use super::login::Account;
use super::packets::Packets;

const COM_QUIT: u8 = 1;
const COM_QUERY: u8 = 3;

/// A connection to a server.
pub struct Client {
    pub packets: Packets,
    pub is_mariadb: bool,
}

/// What a server says in an error packet.
#[derive(Debug)]
pub struct ServerError {
    pub code: u16,
    pub message: String,
}

/// The values of one row of a result. `None` is NULL.
pub struct Fields<'a>(ParseBuf<'a>);

impl ServerError {
    /// `payload`, unless it is an error.
    #[inline]
    pub fn check(payload: &[u8]) -> Result<&[u8], Self> {
        let [0xff, low, high, rest @ ..] = payload else { return Ok(payload) };
        let message = match rest {
            [b'#', _, _, _, _, _, after_state @ ..] => after_state,
            _ => rest,
        };
        let message = String::from_utf8_lossy(message).into_owned();
        Err(Self { code: u16::from_le_bytes([*low, *high]), message })
    }

    /// The server's code for `error`, if it came from there.
    pub fn code_of(error: &anyhow::Error) -> Option<u16> {
        error.downcast_ref::<Self>().map(|error| error.code)
    }
}

impl std::fmt::Display for ServerError {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{} (error {})", self.message, self.code)
    }
}

impl std::error::Error for ServerError {}

/// Whether `payload` ends a list of columns, rows or events.
#[inline]
pub fn is_end(payload: &[u8]) -> bool {
    payload.len() < 9 && payload.first() == Some(&0xfe)
}

/// A name as it must stand in a statement.
pub fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// Text as it may stand in a statement, whatever the `sql_mode`.
pub fn literal(text: &str) -> String {
    let digits: String = text.bytes().map(|byte| format!("{byte:02x}")).collect();
    format!("_utf8mb4 x'{digits}'")
}

impl Client {
    /// Logs in. The server may be silent for `patience` whenever it is waited for.
    pub async fn connect(account: &Account, patience: Duration) -> Result<Self> {
        let login = tokio::time::timeout(patience, account.log_in(patience)).await;
        let (packets, version) = login
            .unwrap_or_else(|_| Err(anyhow!("no answer within {patience:?}")))
            .with_context(|| format!("cannot connect to {account}"))?;
        let mut client = Self { packets, is_mariadb: version.contains("MariaDB") };
        // A full channel may keep the agent from reading for a long time.
        let set_up = "SET NAMES utf8mb4, sql_mode = '', sql_quote_show_create = 1, \
            sql_select_limit = 18446744073709551615, time_zone = '+00:00', autocommit = 1, \
            net_write_timeout = 86400, wait_timeout = 86400";
        client.query(set_up).await?;
        Ok(client)
    }

    /// Sends a statement, and says whether rows follow. They must be read to their end.
    pub async fn start(&mut self, statement: &str) -> Result<bool> {
        self.packets.command(&[&[COM_QUERY], statement.as_bytes()].concat()).await?;
        if ServerError::check(self.packets.read().await?)?.first() == Some(&0) {
            return Ok(false);
        }
        while !is_end(ServerError::check(self.packets.read().await?)?) {}
        Ok(true)
    }

    /// The rows of a small result. NULL is empty.
    pub async fn query(&mut self, statement: &str) -> Result<Vec<Vec<String>>> {
        let run = async {
            let (mut rows, has_rows) = (Vec::new(), self.start(statement).await?);
            if has_rows {
                while let Some(fields) = Fields::of(self.packets.read().await?)? {
                    let text = |field: Result<Option<&[u8]>>| {
                        Ok(String::from_utf8_lossy(field?.unwrap_or_default()).into_owned())
                    };
                    rows.push(fields.map(text).collect::<Result<_>>()?);
                }
            }
            anyhow::Ok(rows)
        };
        run.await.with_context(|| format!("`{statement:.80}` failed"))
    }

    /// The first `N` values of each row.
    pub async fn rows<const N: usize>(&mut self, statement: &str) -> Result<Vec<[String; N]>> {
        let first = |mut row: Vec<String>| {
            row.resize(N, String::new());
            std::array::from_fn(|index| std::mem::take(&mut row[index]))
        };
        Ok(self.query(statement).await?.into_iter().map(first).collect())
    }

    /// The first `N` values of a statement that gives one row.
    pub async fn row<const N: usize>(&mut self, statement: &str) -> Result<[String; N]> {
        self.rows(statement).await?.pop().with_context(|| format!("`{statement:.80}` gave no row"))
    }

    /// Takes leave, which spares the server's log a warning.
    pub async fn close(mut self) {
        _ = self.packets.command(&[COM_QUIT]).await;
    }
}

impl<'a> Fields<'a> {
    /// The row that `payload` holds, or none at the end of the result.
    #[inline]
    pub fn of(payload: &'a [u8]) -> Result<Option<Self>> {
        Ok((!is_end(ServerError::check(payload)?)).then_some(Self(ParseBuf(payload))))
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = Result<Option<&'a [u8]>>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        const NULL: u8 = 0xfb;
        if *self.0.0.first()? == NULL {
            self.0.skip(1);
            return Some(Ok(None));
        }
        Some(self.0.checked_eat_lenenc_str().map(Some).context("the server sent a broken row"))
    }
}
