//! The framing of Avro's Netty transport, which is not that of the Avro specification.
//!
//! A message is its serial number, a count of buffers, and each buffer after its length. All three
//! numbers are 32 bits, big-endian. Where one buffer ends and the next begins means nothing.

use std::io::{self, ErrorKind};

use anyhow::{Result, ensure};
use flumen_engine::config::ByteSize;
use flumen_net::listen::Share;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

const READ_BUFFER: usize = 8 << 10;
/// Memory is set aside this far ahead of what has come, whatever length a buffer claims.
const LARGEST_READ: usize = 512 << 10;

/// Appends a message that consists of `buffers`.
pub fn put_message(out: &mut Vec<u8>, serial: u32, buffers: &[&[u8]]) {
    out.extend(serial.to_be_bytes());
    out.extend((buffers.len() as u32).to_be_bytes());
    for buffer in buffers {
        out.extend((buffer.len() as u32).to_be_bytes());
        out.extend_from_slice(buffer);
    }
}

pub struct Message {
    pub serial: u32,
    /// The buffers, joined.
    pub bytes: Vec<u8>,
}

pub struct MessageReader<R> {
    input: BufReader<R>,
    limit: usize,
    /// Where to count what is read, if the socket below has seen only its compressed size.
    share: Option<Share>,
}

impl<R: AsyncRead + Unpin> MessageReader<R> {
    /// A reader of messages of up to `limit` bytes.
    pub fn new(input: R, limit: usize, share: Option<Share>) -> Self {
        Self { input: BufReader::with_capacity(READ_BUFFER, input), limit, share }
    }

    /// Waits for the start of a message, and is false if the input ends instead. Cancelling the
    /// call loses nothing.
    pub async fn has_more(&mut self) -> io::Result<bool> {
        Ok(!self.input.fill_buf().await?.is_empty())
    }

    /// Drops all input that is there, or waits for some. The result is false at its end.
    pub async fn skip(&mut self) -> bool {
        let has_more = self.has_more().await.unwrap_or(false);
        self.input.consume(self.input.buffer().len());
        has_more
    }

    pub async fn read(&mut self) -> Result<Message> {
        let (serial, buffers) = (self.input.read_u32().await?, self.input.read_u32().await?);
        // Java cuts messages into buffers of 8 KiB, or at values that are larger than 1 KiB.
        ensure!(
            buffers as usize <= 16 + self.limit / 256,
            "this is not Avro RPC, or `ssl` or `compression-type` differs between the two ends"
        );
        let mut bytes = Vec::new();
        for _ in 0..buffers {
            let end = bytes.len().saturating_add(self.input.read_u32().await? as usize);
            ensure!(end <= self.limit, TooLarge(self.limit));
            while let wanted @ 1.. = LARGEST_READ.min(end - bytes.len()) {
                // The spare bytes save a copy when a short last buffer follows.
                bytes.reserve(if bytes.capacity() < bytes.len() + wanted {
                    wanted + 16
                } else {
                    0
                });
                let count = (&mut self.input).take(wanted as u64).read_buf(&mut bytes).await?;
                if count == 0 {
                    return Err(io::Error::from(ErrorKind::UnexpectedEof).into());
                }
                if let Some(share) = &self.share {
                    share.grow(count).await;
                }
            }
        }
        Ok(Message { serial, bytes })
    }
}

/// The error for a message that is larger than this many bytes.
#[derive(Debug)]
pub struct TooLarge(usize);

impl std::fmt::Display for TooLarge {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "a message is larger than {}", String::from(ByteSize(self.0 as u64)))
    }
}

impl std::error::Error for TooLarge {}
