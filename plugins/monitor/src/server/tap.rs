//! `/api/tap`: events as JSON lines, for as long as the client listens.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use flumen_engine::runtime::{Sample, Tap};
use hyper::body::{Body, Frame};
use serde::{Deserialize, Serialize};
use tokio::time::{Interval, MissedTickBehavior};

/// The most events a second that one watcher can ask for.
pub const MOST_RATE: usize = 1000;
const TICKS_A_SECOND: u32 = 10;
/// After this many ticks with nothing to say, an empty line shows whether the client is there.
const TICKS_A_HEARTBEAT: u32 = 100;

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum Line {
    Event {
        /// In milliseconds since 1970.
        received: i64,
        headers: BTreeMap<String, String>,
        /// Bytes that are not UTF-8 are written as `\xNN`.
        body: String,
        /// The whole length, if the body is only the start.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        cut_from: Option<usize>,
    },
    Skipped {
        skipped: u64,
    },
}

/// A client that does not read is not polled for, and so gets no new allowance.
pub struct Samples {
    tap: Tap,
    rate: usize,
    ticks: Interval,
    count: u32,
}

impl Samples {
    pub fn new(tap: Tap, rate: usize) -> Self {
        let mut ticks = tokio::time::interval(Duration::from_secs(1) / TICKS_A_SECOND);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        tap.allow(rate);
        Self { tap, rate, ticks, count: 0 }
    }

    fn tick(&mut self) -> Vec<u8> {
        self.count = self.count.wrapping_add(1);
        let mut lines: Vec<_> = self.tap.take_samples().into_iter().map(Line::of).collect();
        if self.count.is_multiple_of(TICKS_A_SECOND) {
            let skipped = self.tap.take_skipped();
            lines.extend((skipped > 0).then_some(Line::Skipped { skipped }));
            self.tap.allow(self.rate);
        }
        let mut text = Vec::new();
        for line in lines {
            serde_json::to_writer(&mut text, &line).expect("every key is a string");
            text.push(b'\n');
        }
        if text.is_empty() && self.count.is_multiple_of(TICKS_A_HEARTBEAT) {
            text.push(b'\n');
        }
        text
    }
}

impl Body for Samples {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        loop {
            ready!(self.ticks.poll_tick(context));
            let text = self.tick();
            if !text.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(text.into()))));
            }
        }
    }
}

impl Line {
    fn of(Sample { received, headers, body, length }: Sample) -> Self {
        let pieces = body.utf8_chunks();
        Self::Event {
            received,
            headers: headers.into_iter().collect(),
            body: pieces
                .map(|piece| piece.valid().to_owned() + &piece.invalid().escape_ascii().to_string())
                .collect(),
            cut_from: (length > body.len()).then_some(length),
        }
    }
}
