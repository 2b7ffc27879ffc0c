use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use flumen_net::Stream;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::resp::{Replies, Request, Token, split_token};

const SILENCE: Duration = Duration::from_secs(60);
const BLOCK_BYTES: usize = 256 << 10;
const KEPT_BYTES: usize = 8 << 20;

pub struct Connection {
    stream: Stream,
    buffer: Vec<u8>,
    /// How much of `buffer` has been handed out.
    used: usize,
}

impl Connection {
    pub fn new(stream: Stream) -> Self {
        Self { stream, buffer: Vec::new(), used: 0 }
    }

    pub async fn call(&mut self, words: &[&str]) -> Result<Replies<'_>> {
        self.exchange(&Request::of(words)).await
    }

    /// The replies to all commands. If it fails or is cancelled, the connection is of no more use.
    pub async fn exchange(&mut self, request: &Request) -> Result<Replies<'_>> {
        self.send(request).await?;
        self.receive(request.commands).await
    }

    pub async fn send(&mut self, request: &Request) -> Result<()> {
        for block in request.bytes.chunks(BLOCK_BYTES) {
            let written = async {
                self.stream.write_all(block).await?;
                self.stream.flush().await
            };
            let written = timeout(SILENCE, written).await.ok().context("Redis does not read")?;
            written.context("the connection broke")?;
        }
        Ok(())
    }

    /// At least `count` replies, and whichever others have arrived. It may be cancelled.
    pub async fn receive(&mut self, count: usize) -> Result<Replies<'_>> {
        self.receive_up_to(count, usize::MAX).await?.context("the reply is too large")
    }

    /// Replies of more than `bytes` are read to their end and dropped, and then it gives none.
    pub async fn receive_up_to(
        &mut self,
        count: usize,
        bytes: usize,
    ) -> Result<Option<Replies<'_>>> {
        let mut fits = true;
        self.buffer.drain(..std::mem::take(&mut self.used));
        self.buffer.shrink_to(KEPT_BYTES);
        let (mut whole, mut end, mut scanned, mut values_due) = (0, 0, 0, 1);
        loop {
            while let Some((token, length)) = split_token(&self.buffer[scanned..])? {
                scanned += length;
                values_due += if let Token::Array(values) = token { values } else { 0 };
                values_due -= 1;
                if values_due == 0 {
                    (whole, end, values_due) = (whole + 1, scanned, 1);
                }
            }
            if whole >= count {
                self.used = end;
                return Ok(fits.then_some(Replies(&self.buffer[..end])));
            }
            fits &= scanned <= bytes;
            if !fits {
                self.buffer.drain(..std::mem::take(&mut scanned));
            }
            self.buffer.reserve(BLOCK_BYTES);
            let read = timeout(SILENCE, self.stream.read_buf(&mut self.buffer)).await;
            let read =
                read.ok().context("Redis does not answer")?.context("the connection broke")?;
            ensure!(read > 0, "Redis closed the connection");
        }
    }
}
