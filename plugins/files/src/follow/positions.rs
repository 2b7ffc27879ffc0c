//! What is stored of each followed file: one journal entry, `file/<stream>`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use flumen_engine::Context;
use flumen_engine::storage::{Access, Changes, Journal};
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize, Serializer};

use super::content::{Cursor, Digest};
use super::listing::FileId;

const KEY_PREFIX: &str = "file/";

/// One content, wherever rotation takes it. It is one stream of events.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Position {
    /// The path at which it was first read. Headers keep to it, so that a replay takes the same route.
    #[serde(serialize_with = "lossy")]
    pub name: PathBuf,
    /// Where it is now.
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
    /// Where `path` leads, if that is a link, or else empty.
    #[serde(serialize_with = "lossy")]
    pub target: PathBuf,
    pub group: String,
    /// `None` once that file has been truncated, and so holds another content.
    pub id: Option<FileId>,
    /// Its first bytes. They are durable before any event from them is sent.
    pub head: Digest,
    /// The most bytes that it is known to have had.
    pub length: u64,
    /// The end of its safe events.
    pub safe: Cursor,
    /// Some earlier values of `safe`, oldest first, by which a copy that ends before it is known.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub trail: Vec<Cursor>,
    /// Offsets past `safe` at which an event ends only because nothing followed for a while.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub breaks: Vec<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seal: Option<Seal>,
    /// When it could no longer be found, in milliseconds since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost: Option<i64>,
}

/// While an archive or a copy has this size, its content reaches no further than `end`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Seal {
    pub size: u64,
    pub end: u64,
}

fn lossy<S: Serializer>(path: &Path, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(&path.to_string_lossy())
}

impl Position {
    pub fn is_rotated(&self) -> bool {
        self.path != self.name
    }

    /// Notes that its events are safe up to `cursor`.
    pub fn settle(&mut self, cursor: Cursor) {
        self.trail.push(std::mem::replace(&mut self.safe, cursor));
        // One for each power of four in the distance behind keeps it short, and dense near the end.
        self.trail.retain(|earlier| earlier.offset > cursor.offset / 4);
        self.trail.dedup_by_key(|earlier| (cursor.offset - earlier.offset).checked_ilog(4));
        self.breaks.retain(|end| *end > cursor.offset);
    }

    /// The path beside which rotation leaves its files.
    pub fn real_path(&self) -> &Path {
        if self.target.as_os_str().is_empty() { &self.path } else { &self.target }
    }
}

/// The journal. Changes are staged at once and saved in order, by whichever thread comes first.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    journal: Mutex<Journal>,
    staged: Mutex<Changes>,
    _lock: Box<dyn Send + Sync>,
}

impl Store {
    pub fn open(context: &Context, folder: &Path) -> Result<Self> {
        let storage = context.storage();
        storage.create_dirs(folder, Access::Private)?;
        let _lock = storage.lock(folder)?;
        let journal = Journal::open(storage, &folder.join("positions.state"), "positions")?;
        Ok(Self(Arc::new(Shared { journal: Mutex::new(journal), staged: Mutex::default(), _lock })))
    }

    pub fn journal(&self) -> MutexGuard<'_, Journal> {
        self.0.journal.lock()
    }

    pub fn positions(&self) -> Result<Vec<(u64, Position)>> {
        let entries = self.journal().entries(KEY_PREFIX)?;
        entries.into_iter().map(|(stream, position)| Ok((stream.parse()?, position))).collect()
    }

    pub fn stage(&self, key: &str, value: &impl Serialize) {
        self.0.staged.lock().set(key, value);
    }

    /// Stages these positions together. `None` forgets a stream.
    pub fn stage_positions<'a>(
        &self,
        positions: impl Iterator<Item = (u64, Option<&'a Position>)>,
    ) {
        let mut staged = self.0.staged.lock();
        for (stream, position) in positions {
            match position {
                Some(position) => staged.set(format!("{KEY_PREFIX}{stream}"), position),
                None => staged.remove(format!("{KEY_PREFIX}{stream}")),
            }
        }
    }

    /// Makes all that is staged durable.
    pub fn save(&self) -> Result<()> {
        let mut journal = self.journal();
        let changes = std::mem::take(&mut *self.0.staged.lock());
        journal.commit(changes)
    }
}
