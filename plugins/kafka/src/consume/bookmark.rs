//! What is committed with a partition's offset, so that stores can skip what is read again.
//!
//! Stores keep a mark for each stream, and skip the offsets below it. That is right only while an
//! offset stands for the same record, and while nobody has asked for the records again. So the
//! stream's number is kept in the metadata of the group's commit, with all that it depends on:
//!
//! ```text
//! flumen/1 <topic id, hex> <leader epoch> <stream, hex> <offset>
//! ```
//!
//! - A tool that rewinds the group leaves no metadata, or metadata for another offset.
//! - A topic that was made again has another id.
//! - Records that took the place of lost ones have another leader epoch.
//!
//! In each case a new stream begins. It is committed before its first event is sent, and after
//! the last event of the old one is safe.

const VERSION: &str = "flumen/1";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bookmark {
    pub topic_id: u128,
    /// That of every record in the stream.
    pub leader_epoch: i32,
    pub stream: u64,
    /// That of the next record.
    pub offset: i64,
}

impl Bookmark {
    /// The bookmark in a commit of `offset`, if it is ours and nobody has moved the offset.
    pub fn parse(metadata: &str, offset: i64) -> Option<Self> {
        let fields: Vec<_> = metadata.split(' ').collect();
        let [VERSION, topic_id, leader_epoch, stream, own_offset] = fields[..] else { return None };
        Some(Self {
            topic_id: u128::from_str_radix(topic_id, 16).ok()?,
            leader_epoch: leader_epoch.parse().ok()?,
            stream: u64::from_str_radix(stream, 16).ok()?,
            offset: own_offset.parse().ok().filter(|own| *own == offset)?,
        })
    }

    pub fn metadata(self) -> String {
        let Self { topic_id, leader_epoch, stream, offset } = self;
        format!("{VERSION} {topic_id:x} {leader_epoch} {stream:x} {offset}")
    }
}

/// Whether two ids of a topic show that it was made again. Brokers before 2.8 give only 0.
pub fn is_recreated(one: u128, other: u128) -> bool {
    one != 0 && other != 0 && one != other
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_commit_of_the_same_offset_is_a_bookmark() {
        let bookmark = Bookmark { topic_id: 0xabc, leader_epoch: -1, stream: 255, offset: 70 };
        assert_eq!(bookmark.metadata(), "flumen/1 abc -1 ff 70");
        assert_eq!(Bookmark::parse("flumen/1 abc -1 ff 70", 70), Some(bookmark));
        for other in ["", "flumen/1 abc -1 ff 71", "flumen/2 abc -1 ff 70", "5f0c-41d2"] {
            assert_eq!(Bookmark::parse(other, 70), None);
        }
    }
}
