//! Finding the routing keys that topic permissions forbid, before events are published with them.
//!
//! The broker tells of such a key only by closing the channel, which leaves the fate of other
//! messages unknown. So keys are tried on a connection of their own, with empty messages in a
//! transaction that is rolled back.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::connection::{Closed, Connection};
use crate::sink::put_publish;
use crate::wire::{self, Put};

pub struct Screen(Connection);

/// If `error` is the refusal of a routing key, the broker's words from that key on.
pub fn refusal(error: &anyhow::Error) -> Option<&str> {
    let Closed { code: 403, text } = error.downcast_ref::<Closed>()? else { return None };
    Some(text.split_once("access to topic '")?.1)
}

impl Screen {
    pub async fn new(mut connection: Connection) -> Result<Self> {
        connection.call(wire::TX_SELECT, |out| out).await?;
        Ok(Self(connection))
    }

    /// Those of `keys` that may not be published with. It takes one round trip if there are none.
    pub async fn forbidden(&mut self, exchange: &str, keys: &[String]) -> Result<BTreeSet<String>> {
        let (mut forbidden, mut groups) = (BTreeSet::new(), vec![keys]);
        while let Some(group) = groups.pop() {
            let Err(error) = self.try_out(exchange, group).await else { continue };
            let Some(words) = refusal(&error) else { return Err(error) };
            match group {
                [] => return Err(error),
                // An authorization backend that fails has not judged the key.
                [key] if words.get(key.len()..).is_some_and(|end| end.contains("', backend ")) => {
                    return Err(error);
                }
                [key] => _ = forbidden.insert(key.clone()),
                _ => groups.extend(group.chunks(group.len().div_ceil(2))),
            }
            self.0.send(wire::CHANNEL_CLOSE_OK, |out| out);
            self.0.open_channel().await?;
            self.0.call(wire::TX_SELECT, |out| out).await?;
        }
        Ok(forbidden)
    }

    async fn try_out(&mut self, exchange: &str, keys: &[String]) -> Result<()> {
        let mut frames = Vec::new();
        for key in keys {
            put_publish(exchange, key, 0, &mut frames, |properties| properties.raw(&[0, 0]));
        }
        _ = self.0.output.send(frames);
        self.0.call(wire::TX_ROLLBACK, |out| out).await.map(drop)
    }

    pub async fn close(&mut self) -> Result<()> {
        self.0.close().await
    }
}
