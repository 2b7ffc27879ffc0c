//! The packets of the client protocol: three bytes of length, a sequence number, and the payload.
//! A payload of 16 MiB or more goes on in further packets.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use flumen_net::Stream;
use futures_util::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

const HEADER: usize = 4;
const FULL: usize = 0xff_ffff;
const USUAL_BUFFER: usize = 256 << 10;
/// The ceiling of `max_allowed_packet`, and room for headers.
const LARGEST_PAYLOAD: usize = (1 << 30) + (1 << 20);
const NO_REST: (usize, bool) = (0, false);

/// A connection that lends each payload from its read buffer.
pub struct Packets {
    pub stream: Stream,
    /// How long the server may be silent while it is waited for.
    pub patience: Duration,
    buffer: Vec<u8>,
    taken: usize,
    sequence: u8,
    /// Of a payload that is taken in pieces: the bytes left of its packet, and whether more follow.
    rest: (usize, bool),
}

impl Packets {
    pub fn new(stream: Stream, patience: Duration) -> Self {
        Self { stream, patience, buffer: Vec::new(), taken: 0, sequence: 0, rest: NO_REST }
    }

    /// The lengths of the next payload's packets, as far as their headers have been read.
    fn parts(&self) -> impl Iterator<Item = usize> {
        let mut next = Some(self.taken);
        std::iter::from_fn(move || {
            let at = next?;
            let &[low, middle, high, _] = self.buffer.get(at..)?.first_chunk()?;
            let length = u32::from_le_bytes([low, middle, high, 0]) as usize;
            next = (length == FULL).then_some(at + HEADER + length);
            Some(length)
        })
    }

    /// How many bytes the next payload is known to take up, with its headers.
    fn wanted(&self) -> usize {
        let next_header = |length| if length == FULL { HEADER } else { 0 };
        HEADER + self.parts().map(|length| length + next_header(length)).sum::<usize>()
    }

    /// Takes the next payload if all of it has been read. It stays in place until the next `fill`.
    /// Pieces that are left of the last one are dropped.
    #[inline]
    pub fn take(&mut self) -> Option<Range<usize>> {
        while self.rest != NO_REST {
            self.take_piece()?;
        }
        let (start, end) = (self.taken + HEADER, self.taken + self.wanted());
        if end > self.buffer.len() {
            return None;
        }
        let (mut part, mut joined) = (start, end.min(start + FULL));
        while part + FULL < end {
            part += FULL + HEADER;
            self.sequence = self.buffer[part - 1];
            let length = FULL.min(end - part);
            self.buffer.copy_within(part..part + length, joined);
            joined += length;
        }
        if part == start {
            self.sequence = self.buffer[start - 1];
        }
        (self.taken, self.sequence) = (end, self.sequence.wrapping_add(1));
        Some(start..joined)
    }

    /// What has been read of the payload that `take` has just found to be incomplete.
    pub fn head(&self) -> &[u8] {
        self.buffer.get(self.taken + HEADER..).filter(|_| self.rest == NO_REST).unwrap_or_default()
    }

    /// Has the next payload come through [`piece`](Self::piece), so that it is never held whole.
    pub fn split_next(&mut self) {
        self.rest = (0, true);
    }

    fn take_piece(&mut self) -> Option<Range<usize>> {
        if self.rest.0 == 0 {
            let length = self.parts().next()?;
            (self.taken, self.rest) = (self.taken + HEADER, (length, length == FULL));
        } else if self.unread() == 0 {
            return None;
        }
        let (start, length) = (self.taken, self.rest.0.min(self.unread()));
        (self.taken, self.rest.0) = (start + length, self.rest.0 - length);
        Some(start..self.taken)
    }

    /// Waits for the next piece of a payload that was split. There is none after its end.
    pub async fn piece(&mut self) -> Result<Option<&[u8]>> {
        while self.rest != NO_REST {
            match self.take_piece() {
                Some(taken) => return Ok(Some(self.payload(taken))),
                None => self.fill().await?,
            }
        }
        Ok(None)
    }

    /// The bytes that were read and are not yet taken.
    pub fn unread(&self) -> usize {
        self.buffer.len() - self.taken
    }

    /// A payload that was taken.
    #[inline]
    pub fn payload(&self, taken: Range<usize>) -> &[u8] {
        &self.buffer[taken]
    }

    /// Waits for more bytes. Cancelling it loses none.
    pub async fn fill(&mut self) -> Result<()> {
        self.buffer.drain(..std::mem::take(&mut self.taken));
        let wanted = if self.rest == NO_REST { self.wanted() } else { 0 };
        ensure!(wanted <= LARGEST_PAYLOAD, "the server sends a packet of more than 1 GiB");
        let size = wanted.max(self.buffer.len() + 1).max(USUAL_BUFFER);
        if size == USUAL_BUFFER {
            self.buffer.shrink_to(size);
        }
        self.buffer.reserve_exact(size - self.buffer.len());
        let read = tokio::time::timeout(self.patience, self.stream.read_buf(&mut self.buffer));
        let silent = |_| anyhow!("the server has been silent for {:?}", self.patience);
        let count = read.await.map_err(silent)?.context("the connection broke")?;
        ensure!(count > 0, "the server closed the connection");
        // TLS gives one small record at a time. The next call meets an end or an error again.
        while self.buffer.len() < size
            && let Some(Ok(1..)) = self.stream.read_buf(&mut self.buffer).now_or_never()
        {}
        Ok(())
    }

    /// Waits for the next payload.
    pub async fn read(&mut self) -> Result<&[u8]> {
        loop {
            if let Some(taken) = self.take() {
                return Ok(self.payload(taken));
            }
            self.fill().await?;
        }
    }

    /// Sends the first payload of an exchange.
    pub async fn command(&mut self, payload: &[u8]) -> Result<()> {
        self.sequence = 0;
        self.reply(payload).await
    }

    /// Sends the next payload of an exchange.
    pub async fn reply(&mut self, payload: &[u8]) -> Result<()> {
        let mut bytes = Vec::with_capacity(HEADER + payload.len());
        for start in (0..=payload.len()).step_by(FULL) {
            let part = &payload[start..payload.len().min(start + FULL)];
            bytes.extend_from_slice(&part.len().to_le_bytes()[..3]);
            bytes.push(self.sequence);
            bytes.extend_from_slice(part);
            self.sequence = self.sequence.wrapping_add(1);
        }
        let write = async {
            self.stream.write_all(&bytes).await?;
            self.stream.flush().await
        };
        let written = tokio::time::timeout(self.patience, write).await;
        written.context("the server takes no request")?.context("the connection broke")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn payloads_around_the_size_at_which_they_split_arrive_whole_or_in_pieces() {
        let (near, far) = tokio::io::duplex(100_003);
        let [mut near, mut far] =
            [near, far].map(|end| Packets::new(Box::new(end), Duration::from_secs(60)));
        let pattern = (0..=250).collect::<Vec<u8>>().repeat(2 * FULL / 250);
        let lengths = [0, 1, FULL - 1, FULL, 5, FULL + 1, 2 * FULL, 7];
        let send = async {
            for length in lengths.repeat(3) {
                near.reply(&pattern[..length]).await.unwrap();
            }
        };
        let receive = async {
            for length in lengths {
                far.split_next();
                let mut joined = Vec::new();
                while let Some(piece) = far.piece().await.unwrap() {
                    assert!(piece.len() <= USUAL_BUFFER);
                    joined.extend_from_slice(piece);
                }
                assert!(joined == pattern[..length], "{length}");
            }
            for pair in lengths.chunks(2) {
                far.split_next();
                assert!(far.read().await.unwrap() == &pattern[..pair[1]], "after {}", pair[0]);
            }
            for length in lengths {
                assert!(far.read().await.unwrap() == &pattern[..length], "{length}");
            }
        };
        tokio::join!(send, receive);
        assert_eq!(near.sequence, far.sequence);
    }
}
