//! Reading a stream in a consumer group.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, bail};
use flumen_engine::metrics::LAG_EVENTS;
use flumen_engine::{Context, Result, async_trait};

use super::entries::{Entries, Id};
use super::numbering::{Numbered, Numbering};
use super::pull::{Appetite, Backlog, SIGN_OF_LIFE, Taken};
use super::{Reading, Start};
use crate::connection::Connection;
use crate::resp::{Refusal, Request, Token};

/// No entry is pending after this id, but asking for them counts as a sign of life.
const END_OF_TIME: Id = Id(u64::MAX, u64::MAX - 2);

/// A larger reply is dropped. Its entries are pending by then, and are read again in smaller parts.
const LARGEST_READ: usize = 16 << 20;

#[derive(Debug)]
struct TooLarge;

impl std::fmt::Display for TooLarge {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("a read is too large")
    }
}

pub struct Stream {
    connection: Connection,
    reading: Arc<Reading>,
    consumer: String,
    numbering: Numbering,
    context: Context,
    phase: Phase,
    appetite: Appetite,
    /// How many reads are unacknowledged, and the last id in them.
    unacknowledged: (usize, Id),
    next_survey: Instant,
}

enum Phase {
    /// Sending again what an earlier connection has sent.
    Replay,
    /// Reading this consumer's other pending entries, after this id.
    Pending(Id),
    New,
    /// About to take over from this consumer.
    Claim(String),
}

pub struct Held {
    read: Numbered,
    acknowledgement: Request,
}

impl Stream {
    pub async fn join(
        connection: Connection,
        reading: Arc<Reading>,
        consumer: String,
        numbering: Numbering,
        context: Context,
    ) -> Result<Self> {
        let mut this = Self {
            appetite: Appetite::new(reading.batch_size),
            connection,
            reading: reading.clone(),
            consumer,
            numbering,
            context,
            phase: Phase::Replay,
            unacknowledged: Default::default(),
            next_survey: Instant::now(),
        };
        let (key, group) = (&reading.key[0], &reading.group);
        match this.read_pending(END_OF_TIME, 1).await {
            Err(error) if Refusal::is(&error, "NOGROUP") => {
                let start = if reading.start_from == Start::End { "$" } else { "0" };
                let create = ["XGROUP", "CREATE", key, group, start, "MKSTREAM"];
                let created = this.connection.call(&create).await?.succeeded();
                created.or_else(|error| Refusal::is(&error, "BUSYGROUP").then_some(()).ok_or(error))
            }
            other => other.map(drop),
        }?;
        this.context.note(format_args!("reading the stream {key} in the group {group}"));
        Ok(this)
    }

    async fn read(&mut self, options: &[&str], from: &str, most: usize) -> Result<Option<Entries>> {
        let Self { reading, consumer, .. } = &*self;
        let head = ["XREADGROUP", "GROUP", &reading.group, consumer];
        let request = Request::of(&[&head, options, &["STREAMS", &reading.key[0], from]].concat());
        self.connection.send(&request).await?;
        Entries::read(
            self.connection.receive_up_to(1, most).await?.context(TooLarge)?,
            &self.reading,
        )
    }

    async fn read_pending(&mut self, after: Id, count: usize) -> Result<Option<Entries>> {
        self.read(&["COUNT", &count.to_string()], &after.to_string(), usize::MAX).await
    }

    /// Reads as many entries as should fit, after the id `from`. The error may be [`TooLarge`].
    async fn read_some(&mut self, from: &str, wait: Option<Duration>) -> Result<Option<Entries>> {
        let most = if self.appetite.count > 1 { LARGEST_READ } else { usize::MAX };
        let count = self.appetite.count.to_string();
        let millis = wait.map(|wait| wait.as_millis().to_string());
        let mut options = vec!["COUNT", &count];
        options.extend(millis.iter().flat_map(|millis| ["BLOCK", millis]));
        self.read(&options, from, most).await
    }

    async fn read_new(&mut self, wait: Option<Duration>) -> Result<Taken<Held>> {
        let Some(entries) = self.read_some(">", wait).await? else { return Ok(Taken::Nothing) };
        if let (1.., last) = self.unacknowledged
            && entries.fingerprint.first <= last
        {
            // Acknowledging the earlier reads would now let go of these entries too.
            self.numbering.forget_all()?;
            bail!("the group was rewound, or the stream was made again");
        }
        self.give_as_new(entries)
    }

    fn give_as_new(&mut self, entries: Entries) -> Result<Taken<Held>> {
        self.appetite.note(entries.fingerprint.count, entries.bytes);
        let read = self.numbering.number(entries.fingerprint)?;
        Ok(self.give(entries, read))
    }

    fn give(&mut self, entries: Entries, read: Numbered) -> Taken<Held> {
        let Entries { mut batch, last, acknowledgement, .. } = entries;
        if let deleted @ 1.. = read.fingerprint.count - batch.len() {
            self.context.report(format_args!(
                "{deleted} pending entries were deleted from the stream, and are lost unless they \
                 had been stored"
            ));
        }
        self.unacknowledged = (self.unacknowledged.0 + 1, last);
        batch.set_origin(read.stream, read.base);
        Taken::Events(batch, Held { read, acknowledgement })
    }

    /// Shows a sign of life, notes the lag, and names a consumer that is gone with entries pending.
    async fn survey(&mut self) -> Result<Option<String>> {
        self.read_pending(END_OF_TIME, 1).await?;
        let Reading { key, group, claim_after, .. } = &*self.reading;
        let mut request = Request::of(&["XINFO", "GROUPS", &key[0]]);
        request.command(&["XINFO", "CONSUMERS", &key[0], group], 0);
        let mut replies = self.connection.exchange(&request).await?;
        for described in replies.described(["name", "lag"])? {
            if let [Token::Text(name), Token::Number(lag)] = described
                && name == group.as_bytes()
            {
                self.context.metrics().set_gauge(LAG_EVENTS, lag.unsigned_abs());
            }
        }
        let patience = claim_after.0.as_millis() as i64;
        let mut consumers = replies.described(["name", "pending", "idle"])?.into_iter();
        Ok(consumers.find_map(|described| match described {
            [Token::Text(name), Token::Number(1..), Token::Number(idle)]
                if (1..idle).contains(&patience) && name != self.consumer.as_bytes() =>
            {
                String::from_utf8(name.to_vec()).ok()
            }
            _ => None,
        }))
    }

    /// Makes some of the entries that `gone` has pending this consumer's.
    async fn claim(&mut self, gone: &str) -> Result<()> {
        let Reading { key, group, claim_after, batch_size, .. } = &*self.reading;
        let (patience, most) = (claim_after.0.as_millis().to_string(), batch_size.to_string());
        let list = ["XPENDING", &key[0], group, "IDLE", &patience, "-", "+", &most, gone];
        let mut pending = self.connection.call(&list).await?;
        let (count, mut request) = (pending.array()?, Request::default());
        if count == 0 {
            return Ok(());
        }
        // With the idle time as a condition, only one of several claimants gets an entry.
        request.command(&["XCLAIM", &key[0], group, &self.consumer, &patience], count + 1);
        for _ in 0..count {
            let (_fields, id) = (pending.array()?, pending.text()?);
            let _owner_idle_and_deliveries = (pending.text()?, pending.value()?, pending.value()?);
            request.argument(id);
        }
        self.connection.exchange(request.argument(b"JUSTID")).await?.succeeded()?;
        self.context.note(format_args!("taking over {count} entries from the consumer {gone}"));
        self.next_survey = Instant::now();
        Ok(())
    }

    async fn advance(&mut self, wait: Option<Duration>) -> Result<Taken<Held>> {
        loop {
            match std::mem::replace(&mut self.phase, Phase::New) {
                Phase::Replay => {
                    let Some(read) = self.numbering.earlier.pop_front() else {
                        self.phase = Phase::Pending(Id::default());
                        return Ok(Taken::NotYet);
                    };
                    self.phase = Phase::Replay;
                    let old = read.fingerprint;
                    match self.read_pending(old.first.previous(), old.count).await? {
                        Some(again) if old.is_read_again_as(&again.fingerprint) => {
                            return Ok(self.give(again, read));
                        }
                        _ => self.numbering.forget([read])?,
                    }
                }
                Phase::Pending(after) => {
                    if let Some(entries) = self.read_some(&after.to_string(), None).await? {
                        self.phase = Phase::Pending(entries.last);
                        return self.give_as_new(entries);
                    }
                }
                Phase::New => {
                    if Instant::now() >= self.next_survey {
                        self.next_survey = Instant::now() + SIGN_OF_LIFE;
                        if let Some(gone) = self.survey().await? {
                            self.phase = Phase::Claim(gone);
                            return Ok(Taken::NotYet);
                        }
                    }
                    return self.read_new(wait).await;
                }
                Phase::Claim(gone) => {
                    self.claim(&gone).await?;
                    self.phase = Phase::Pending(Id::default());
                }
            }
        }
    }
}

#[async_trait]
impl Backlog for Stream {
    type Held = Held;

    async fn take(&mut self, wait: Option<Duration>) -> Result<Taken<Held>> {
        match self.advance(wait).await {
            Err(error) if error.is::<TooLarge>() => {
                (self.phase, self.appetite.count) = (Phase::Pending(Id::default()), 1);
                Ok(Taken::NotYet)
            }
            taken => taken,
        }
    }

    async fn confirm(&mut self, safe: Vec<Held>) -> Result<()> {
        if !safe.is_empty() {
            let mut request = Request::default();
            safe.iter().fold(&mut request, |request, held| request.append(&held.acknowledgement));
            self.connection.exchange(&request).await?.succeeded()?;
            self.unacknowledged.0 -= safe.len();
            self.numbering.forget(safe.iter().map(|held| held.read))?;
        }
        self.survey().await.map(drop)
    }
}
