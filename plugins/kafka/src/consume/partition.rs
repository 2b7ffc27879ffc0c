//! How far an assigned partition has been sent, made safe and committed.

use anyhow::{Result, ensure};
use flumen_engine::new_stream;

use super::bookmark::Bookmark;

/// A topic and a partition's number.
pub type Key = (String, i32);

pub struct Partition {
    /// Tells this assignment from earlier ones, whose batches may still be on their way.
    pub tenure: u64,
    pub topic_id: u128,
    pub committed: Option<Bookmark>,
    safe: Option<Bookmark>,
    /// The offset after the last record that was sent.
    sent: Option<i64>,
    /// The offset below which there is nothing left to send.
    pub reached: i64,
}

impl Partition {
    pub fn new(topic_id: u128, committed: Option<Bookmark>) -> Self {
        Self { tenure: new_stream(), topic_id, committed, safe: committed, sent: None, reached: 0 }
    }

    /// The stream for records from `first` on, or `None` if they must wait for receipts or a commit.
    pub fn stream_for(&mut self, first: i64, leader_epoch: i32) -> Result<Option<u64>> {
        ensure!(self.sent <= Some(first), "its offsets have gone back to {first}");
        let continues = |safe: Bookmark| safe.leader_epoch == leader_epoch && safe.offset <= first;
        if !self.safe.is_some_and(continues) {
            if self.sent > self.safe.map(|safe| safe.offset) {
                return Ok(None);
            }
            let (topic_id, stream) = (self.topic_id, new_stream());
            self.safe = Some(Bookmark { topic_id, leader_epoch, stream, offset: first });
        }
        let stream = |bookmark: Option<Bookmark>| bookmark.map(|bookmark| bookmark.stream);
        Ok(stream(self.safe).filter(|_| stream(self.safe) == stream(self.committed)))
    }

    /// The offset of the next record to send, unless the group has never read the partition.
    pub fn next(&self) -> Option<i64> {
        self.sent.or(self.safe.map(|safe| safe.offset))
    }

    pub fn set_sent(&mut self, next: i64) {
        (self.sent, self.reached) = (Some(next), next);
    }

    pub fn set_safe(&mut self, next: i64) {
        self.safe.iter_mut().for_each(|safe| safe.offset = next);
    }

    pub fn uncommitted(&self) -> Option<Bookmark> {
        self.safe.filter(|_| self.safe != self.committed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resumed() -> Partition {
        Partition::new(7, Some(Bookmark { topic_id: 7, leader_epoch: 3, stream: 1, offset: 50 }))
    }

    #[test]
    fn a_replay_continues_its_stream_across_gaps() {
        assert_eq!(resumed().stream_for(50, 3).unwrap(), Some(1));
        assert_eq!(resumed().stream_for(58, 3).unwrap(), Some(1));
    }

    #[test]
    fn records_that_may_not_be_the_same_get_a_new_stream_once_it_is_committed() {
        for (first, leader_epoch) in [(50, 4), (0, 3)] {
            let mut partition = resumed();
            assert_eq!(partition.stream_for(first, leader_epoch).unwrap(), None);
            let claim = partition.uncommitted().unwrap();
            assert!(claim.stream != 1 && claim.offset == first);
            partition.committed = Some(claim);
            assert_eq!(partition.stream_for(first, leader_epoch).unwrap(), Some(claim.stream));
        }
    }

    #[test]
    fn a_new_stream_is_not_committed_over_events_that_are_not_safe() {
        let mut partition = resumed();
        partition.set_sent(60);
        assert_eq!(partition.stream_for(60, 4).unwrap(), None);
        assert_eq!(partition.uncommitted(), None);
        partition.set_safe(60);
        assert_eq!(partition.stream_for(60, 4).unwrap(), None);
        assert_eq!(partition.uncommitted().map(|claim| claim.leader_epoch), Some(4));
        assert!(partition.stream_for(59, 4).is_err());
    }
}
