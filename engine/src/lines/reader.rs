use std::io;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::LineFormat;
use crate::Batch;

const SMALLEST_READ: usize = 4 << 10;
const LARGEST_READ: usize = 256 << 10;

/// Reads events from a pipe or a socket. It holds a large buffer only while the input is fast.
#[derive(Debug)]
pub struct LineReader<R> {
    input: R,
    format: LineFormat,
    /// Bytes that are not yet part of an event.
    pending: Vec<u8>,
    read_size: usize,
    at_start: bool,
}

impl<R: AsyncRead + Unpin> LineReader<R> {
    /// A reader at the start of `input`.
    pub fn new(input: R, format: LineFormat) -> Self {
        Self { input, format, pending: Vec::new(), read_size: SMALLEST_READ, at_start: true }
    }

    /// The input, for a protocol that also writes to it.
    pub fn input_mut(&mut self) -> &mut R {
        &mut self.input
    }

    /// The number of bytes that have been read and are not yet part of an event.
    pub fn pending_bytes(&self) -> usize {
        self.pending.len()
    }

    /// The next events, or `None` at the end. An unfinished last line is an event. Cancelling the
    /// call loses nothing.
    pub async fn next(&mut self) -> io::Result<Option<Batch>> {
        loop {
            let held = self.pending.len();
            self.pending.reserve(self.read_size);
            // Only whole lines are sent on a timeout: the rest of a half line is still to come.
            let whole_lines = self.pending.iter().rev().take(2).any(|byte| *byte == b'\n');
            let patience = self
                .format
                .multiline
                .as_ref()
                .filter(|_| whole_lines)
                .map(|multiline| multiline.timeout);
            let mut input = (&mut self.input).take(LARGEST_READ as u64);
            let read = input.read_buf(&mut self.pending);
            let count = match patience {
                Some(patience) => match tokio::time::timeout(patience, read).await {
                    Ok(count) => count?,
                    Err(_) => return Ok(self.flush()),
                },
                None => read.await?,
            };
            if count == 0 {
                return Ok(self.flush());
            }
            self.read_size = (count * 4).clamp(SMALLEST_READ, LARGEST_READ);
            let may_end_a_line =
                memchr::memchr(b'\n', &self.pending[held.saturating_sub(1)..]).is_some();
            if (may_end_a_line || self.pending.len() > self.format.longest())
                && let Some(batch) = self.split(false)
            {
                return Ok(Some(batch));
            }
        }
    }

    /// What has been read but not yet returned, as events.
    pub fn flush(&mut self) -> Option<Batch> {
        self.split(true)
    }

    fn split(&mut self, flush: bool) -> Option<Batch> {
        if std::mem::take(&mut self.at_start) {
            let mark;
            (self.format.charset, mark) = self.format.charset.for_stream(&self.pending);
            self.pending.drain(..mark);
        }
        let (batch, taken) = self.format.split(Bytes::copy_from_slice(&self.pending), flush);
        self.pending.drain(..taken);
        self.pending.shrink_to(2 * (self.pending.len() + self.read_size));
        (!batch.is_empty()).then_some(batch)
    }
}
