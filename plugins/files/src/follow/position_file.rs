//! Flume's position file, which is read to take over from Flume and kept current to hand back.
//!
//! The journal is what counts. It holds the digests that the file may have, so that one which the
//! user has edited or deleted is noticed, and then replaces the journal's positions.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result};
use flumen_engine::Context;
use serde::{Deserialize, Serialize};

use super::content::{Content, Digest};
use super::listing::{FileId, Group, Neighbours};
use super::positions::{Position, Store};

const DIGESTS_KEY: &str = "position_file";

/// Where positions are kept.
#[derive(Default)]
pub struct PositionFiles {
    /// The file to keep current. The journal lies beside it, or else in the state folder.
    pub own: Option<PathBuf>,
    /// A file that is only read, at the first start.
    pub inherited: Option<PathBuf>,
    pub interval: Duration,
}

#[derive(Serialize, Deserialize)]
pub struct Entry {
    inode: u64,
    pos: u64,
    file: String,
}

impl PositionFiles {
    pub fn journal_folder(&self, context: &Context) -> PathBuf {
        self.own.as_ref().map_or_else(
            || context.state_dir().to_owned(),
            |file| {
                file.with_file_name(format!(
                    ".{}.flumen",
                    file.file_name().unwrap_or_default().display()
                ))
            },
        )
    }

    pub fn is_first_start(store: &Store) -> Result<bool> {
        Ok(store.journal().get::<serde::de::IgnoredAny>(DIGESTS_KEY)?.is_none())
    }

    /// The positions to start from instead of the journal's: at the first start, and after an edit.
    pub fn replacement(
        &self,
        context: &Context,
        store: &Store,
        groups: &[Group],
    ) -> Result<Option<Vec<Position>>> {
        let read = |path: &Option<PathBuf>| match path {
            Some(path) => {
                anyhow::Ok(context.storage().read(path)?.map(|text| (path.clone(), text)))
            }
            None => Ok(None),
        };
        let own = read(&self.own)?;
        let digest = own.as_ref().map(|(_, text)| Digest::of(text));
        let expected: Option<Vec<Option<Digest>>> = store.journal().get(DIGESTS_KEY)?;
        store.stage(DIGESTS_KEY, &[digest]);
        let source = match expected {
            Some(expected) if expected.contains(&digest) => return Ok(None),
            Some(_) => {
                tracing::info!(
                    "{}: its position file was edited or deleted, and now counts",
                    context.label()
                );
                own
            }
            None if own.is_some() => own,
            None => read(&self.inherited)?,
        };
        let Some((path, text)) = source else { return Ok(Some(Vec::new())) };
        let text = encoding_rs::UTF_8.decode(&text).0;
        let entries: Vec<Entry> =
            serde_json::from_str(if text.trim().is_empty() { "[]" } else { &text }).with_context(
                || {
                    format!(
                        "{} is not a position file; mend it, or delete it to read all files again",
                        path.display()
                    )
                },
            )?;
        let mut neighbours = Neighbours::default();
        Ok(Some(
            entries
                .iter()
                .filter_map(|entry| entry.position(context, groups, &mut neighbours))
                .collect(),
        ))
    }

    /// Brings the file up to date, in such a way that a crash is never taken for an edit.
    pub fn write(&self, context: &Context, store: &Store, entries: &[Entry]) -> Result<()> {
        let Some(path) = &self.own else { return Ok(()) };
        let (text, old) = (serde_json::to_vec(entries)?, context.storage().read(path)?);
        if old.as_ref() != Some(&text) {
            let digest = Some(Digest::of(&text));
            store.stage(DIGESTS_KEY, &[old.as_deref().map(Digest::of), digest]);
            store.save()?;
            context.storage().write_atomically(path, &text)?;
            store.stage(DIGESTS_KEY, &[digest]);
        }
        store.save()
    }
}

impl Entry {
    pub fn of(position: &Position) -> Option<Self> {
        Some(Self {
            inode: position.id.filter(|_| position.lost.is_none())?.inode,
            pos: position.safe.offset.min(position.length),
            file: position.path.to_string_lossy().into_owned(),
        })
    }

    /// The position in the file that has this inode, if it is still there and is ours to read.
    fn position(
        &self,
        context: &Context,
        groups: &[Group],
        neighbours: &mut Neighbours,
    ) -> Option<Position> {
        let name = Path::new(&self.file);
        let group = groups.iter().find(|group| group.holds(name))?.name.clone();
        let is_there = name.metadata().is_ok_and(|metadata| metadata.ino() == self.inode);
        let path =
            if is_there { name.to_owned() } else { neighbours.with_inode(name, self.inode)? };
        let metadata = path.metadata().ok()?;
        let id = FileId::of(&metadata);
        let mut content = Content::open(&path, id).ok()?;
        let head = Digest::of(&content.head(true).ok()?);
        let is_event_end = |before: &[u8]| {
            self.pos == 0
                || self.pos == metadata.len()
                || matches!(before, [.., b'\n'] | [.., b'\n', 0])
        };
        let safe = content.cursor_at(self.pos).ok()?.filter(|(_, before)| is_event_end(before));
        if safe.is_none() {
            context.report(format_args!(
                "no line ends at byte {} of {}, so it is read from its start",
                self.pos,
                path.display()
            ));
        }
        let safe = safe.map(|(cursor, _)| cursor).unwrap_or_default();
        let (name, length) = (name.to_owned(), safe.offset);
        Some(Position {
            name,
            path,
            group,
            id: Some(id),
            head,
            length,
            safe,
            ..Position::default()
        })
    }
}
