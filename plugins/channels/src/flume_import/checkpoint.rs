//! Flume's checkpoint: the events that were pending at one moment.
//!
//! The logs alone say too much once Flume has removed one whose takes were of events in another
//! folder, and cannot show that a log is missing.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use super::log::{Log, Pointer};
use super::proto::Message;

const HEADER_WORDS: u64 = 1029;
const CHECKSUM_BYTES: usize = 16;

#[derive(Default)]
pub struct Checkpoint {
    /// The write order of the moment.
    pub order: u64,
    /// With those that a sink had taken and not yet committed.
    pub pending: HashSet<Pointer>,
}

impl Checkpoint {
    /// The checkpoint in `folder`, if it is complete and is that of `logs`. Without one, Flume too
    /// goes by the logs alone.
    pub fn read(folder: &Path, logs: &[Log]) -> Option<Self> {
        let meta = fs::read(folder.join("checkpoint.meta")).ok()?;
        let meta = Message::take(&mut &meta[..])?;
        let (order, size, head) = (meta.fixed64(2)?, meta.fixed32(3)?, meta.fixed32(4)?);
        logs.iter().find(|log| log.checkpoints.contains(&Some(order)))?;

        let mut ring = BufReader::new(File::open(folder.join("checkpoint")).ok()?);
        let capacity = (ring.get_ref().metadata().ok()?.len() / 8).checked_sub(HEADER_WORDS)?;
        let [_, own_order, _, _, is_incomplete] = [(); 5].map(|()| word(&mut ring));
        if own_order? != order || is_incomplete? != 0 || u64::from(size) > capacity {
            return None;
        }
        let mut pending = taken(&fs::read(folder.join("inflighttakes")).ok()?)?;
        for index in 0..u64::from(size) {
            let slot = (u64::from(head) + index) % capacity;
            if index == 0 || slot == 0 {
                ring.seek(SeekFrom::Start((HEADER_WORDS + slot) * 8)).ok()?;
            }
            pending.insert(word(&mut ring)?);
        }
        Some(Self { order, pending })
    }
}

/// After a checksum, each open transaction has its number, a count and that many pointers.
fn taken(file: &[u8]) -> Option<HashSet<Pointer>> {
    let (mut rest, mut pointers) = (file.get(CHECKSUM_BYTES..).unwrap_or_default(), HashSet::new());
    while let Some((_, count)) = word(&mut rest).zip(word(&mut rest)) {
        for _ in 0..count {
            pointers.insert(word(&mut rest)?);
        }
    }
    Some(pointers)
}

fn word(input: &mut impl Read) -> Option<u64> {
    let mut bytes = [0; 8];
    input.read_exact(&mut bytes).ok().map(|()| u64::from_be_bytes(bytes))
}
