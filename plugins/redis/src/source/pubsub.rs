//! Subscribing to channels and patterns.

use std::time::Duration;

use anyhow::ensure;
use flumen_engine::plugin::Intake;
use flumen_engine::{BatchBuilder, Context, Result};

use super::Reading;
use crate::resp::{Replies, Request};
use crate::server::Server;

/// After this long in silence Redis is pinged, and after as long again it is given up.
const QUIET: Duration = Duration::from_secs(20);

pub async fn run(server: &Server, reading: &Reading, intake: &Intake) -> Result<()> {
    let mut connection = tokio::select! {
        () = intake.stopped() => return Ok(()),
        connection = server.connect() => connection?,
    };
    let mut request = Request::default();
    for (command, names) in [("SUBSCRIBE", &reading.key), ("PSUBSCRIBE", &reading.patterns)] {
        for name in names {
            request.command(&[command, name], 0);
        }
    }
    connection.send(&request).await?;
    let (mut is_pinged, mut is_leaving) = (false, false);
    loop {
        let replies = tokio::select! {
            biased;
            () = intake.stopped(), if !is_leaving => {
                // What Redis has sent exists nowhere else. All of it comes before the answer to this.
                is_leaving = true;
                connection.send(&Request::of(&["PING", "goodbye"])).await?;
                continue;
            }
            replies = connection.receive(1) => replies?,
            () = tokio::time::sleep(QUIET) => {
                ensure!(!std::mem::replace(&mut is_pinged, true), "Redis does not answer");
                connection.send(&Request::of(&["PING"])).await?;
                continue;
            }
        };
        is_pinged = false;
        let mut events = BatchBuilder::with_capacity(replies.0.len());
        let is_over = read(replies, &mut events, intake.context())?;
        if !events.is_empty() {
            drop(intake.send(events.finish()).await?);
        }
        if is_over {
            return Ok(());
        }
    }
}

/// Whether the answer to the goodbye is among the replies.
fn read(mut replies: Replies<'_>, events: &mut BatchBuilder, context: &Context) -> Result<bool> {
    let mut is_over = false;
    while !replies.0.is_empty() {
        replies.array()?;
        match replies.text()? {
            kind @ (b"message" | b"pmessage") => {
                if kind == b"pmessage" {
                    replies.text()?;
                }
                let (channel, body) = (String::from_utf8_lossy(replies.text()?), replies.text()?);
                let headers = [("channel", &*channel)].into_iter();
                events.push_with_headers(headers, |out| out.extend_from_slice(body));
            }
            b"pong" => is_over |= replies.text()? == b"goodbye",
            _ => {
                let (name, _count) = (replies.text()?, replies.value()?);
                context.note(format_args!("subscribed to {}", String::from_utf8_lossy(name)));
            }
        }
    }
    Ok(is_over)
}
