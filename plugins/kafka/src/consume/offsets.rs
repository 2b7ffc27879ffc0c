//! The assigned partitions, and the commits that follow their safe events.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use flumen_engine::flow::{LiveStream, Progress, Receipt};
use flumen_engine::{Context, Result, finished};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};

use super::bookmark::Bookmark;
use super::member::Member;
use super::partition::{Key, Partition};
use crate::client::code_of;

/// The least time between commits that nothing waits for.
const COMMIT_EVERY: Duration = Duration::from_millis(100);

type Commit = (Vec<(Key, Bookmark)>, KafkaResult<()>);

pub struct Offsets {
    context: Context,
    pub partitions: BTreeMap<Key, Partition>,
    /// The partition, its tenure and the offset after each batch that is not yet safe.
    progress: Progress<(Key, u64, i64)>,
    /// Only one runs at a time, so that a late one cannot move an offset back.
    commit: Option<JoinHandle<Result<Commit>>>,
    next_commit: Instant,
    has_failed: bool,
    /// Those of revoked partitions stay too, since a partition often comes back.
    streams: BTreeMap<Key, LiveStream>,
    /// Until the first assignment, any stream may turn out to be ours.
    unknown_streams: Option<LiveStream>,
}

impl Offsets {
    pub fn new(context: Context) -> Self {
        Self {
            unknown_streams: Some(context.hold_all_streams()),
            context,
            partitions: BTreeMap::new(),
            progress: Progress::default(),
            commit: None,
            next_commit: Instant::now(),
            has_failed: false,
            streams: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, partitions: Vec<(Key, Partition)>) {
        for (key, partition) in partitions {
            partition.committed.into_iter().for_each(|bookmark| self.hold(&key, bookmark));
            self.partitions.insert(key, partition);
        }
        self.unknown_streams = None;
    }

    fn hold(&mut self, key: &Key, bookmark: Bookmark) {
        self.streams.insert(key.clone(), self.context.hold_stream(bookmark.stream));
    }

    /// Notes that the records below `next` will be safe when `receipt` resolves.
    pub fn sent(&mut self, key: Key, next: i64, receipt: Receipt) {
        if let Some(partition) = self.partitions.get_mut(&key) {
            partition.set_sent(next);
            self.progress.push(receipt, (key, partition.tenure, next));
        }
    }

    pub fn is_all_safe(&self) -> bool {
        self.progress.is_empty()
    }

    /// Has the next commit start at once, unless the last one failed.
    pub fn hurry(&mut self) {
        if !self.has_failed {
            self.next_commit = Instant::now();
        }
    }

    /// Waits for a batch to become safe, or for a commit to start or end. It may be cancelled.
    pub async fn advance(&mut self, member: &Arc<Member>) -> Result<()> {
        let is_wanted = self.commit.is_none()
            && self.partitions.values().any(|partition| partition.uncommitted().is_some());
        if is_wanted && self.next_commit <= Instant::now() {
            self.start_commit(member);
            return Ok(());
        }
        tokio::select! {
            biased;
            commit = finished(&mut self.commit) => self.end_commit(commit?),
            safe = self.progress.next() => {
                let (key, tenure, next) = safe?;
                let partition = self.partitions.get_mut(&key);
                partition.filter(|now| now.tenure == tenure).into_iter().for_each(|now| now.set_safe(next));
            }
            () = sleep_until(self.next_commit), if is_wanted => {}
        }
        Ok(())
    }

    /// Tries once to commit all that is safe. After it, no commit is running.
    pub async fn flush(&mut self, member: &Arc<Member>) -> Result<()> {
        self.join_commit().await?;
        self.start_commit(member);
        self.join_commit().await
    }

    async fn join_commit(&mut self) -> Result<()> {
        if self.commit.is_some() {
            let commit = finished(&mut self.commit).await?;
            self.end_commit(commit);
        }
        Ok(())
    }

    fn start_commit(&mut self, member: &Arc<Member>) {
        let bookmarks: Vec<_> = (self.partitions.iter())
            .filter_map(|(key, partition)| Some((key.clone(), partition.uncommitted()?)))
            .collect();
        let member = member.clone();
        self.commit = (!bookmarks.is_empty()).then(|| {
            tokio::task::spawn_blocking(move || {
                let result = member.commit(&bookmarks);
                Ok((bookmarks, result))
            })
        });
    }

    fn end_commit(&mut self, (bookmarks, result): Commit) {
        (self.next_commit, self.has_failed) = (Instant::now() + COMMIT_EVERY, result.is_err());
        match result.map_err(|error| code_of(&error)) {
            Ok(()) => {
                for (key, bookmark) in bookmarks {
                    self.hold(&key, bookmark);
                    self.partitions.entry(key).and_modify(|own| own.committed = Some(bookmark));
                }
            }
            // A rebalance is under way, and will settle who goes on.
            Err(Code::RebalanceInProgress | Code::IllegalGeneration) => {}
            Err(code) => self.context.report(format_args!("cannot commit offsets: {code}")),
        }
    }
}
