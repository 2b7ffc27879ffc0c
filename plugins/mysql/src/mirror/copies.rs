//! The mirror's folder, which is all the state that it has.
//!
//! - A copy is the start of its log, with no gap, and at least its head. Only its unsynced end may
//!   hold zeros instead, after a power cut, and the channel then has those pieces again.
//! - A copy has the in-use flag until it is complete and synced, and never changes after that.
//! - A copy is begun only once the one before it is whole and synced.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use flumen_engine::Context;
use flumen_engine::storage::{Access, File, draft_of};

use super::piece::Piece;
use super::{FLAG, FLAG_AT, Head};
use crate::binlog::folder::{name_after, split_name};

/// The folder for the lock, and for an empty `NAME.cut` while a copy is being cut short.
const HIDDEN: &str = ".flumen";

pub struct Copies {
    folder: PathBuf,
    context: Context,
    /// The copy that was last written to, until it is synced.
    open: Option<Copy>,
    _lock: Box<dyn Send + Sync>,
}

struct Copy {
    name: String,
    path: PathBuf,
    file: Arc<dyn File>,
    length: u64,
    head: Head,
}

impl Copies {
    pub fn open(folder: PathBuf, context: Context) -> Result<Self> {
        let (storage, hidden) = (context.storage(), folder.join(HIDDEN));
        storage.create_dirs(&folder, Access::Shared)?;
        storage.create_dirs(&hidden, Access::Private)?;
        let lock = storage.lock(&hidden)?;
        // The last owner may have died between making a file and syncing its name.
        storage.sync_dir(&folder)?;
        Ok(Self { folder, context, open: None, _lock: lock })
    }

    /// Hands over the file whose sync makes all pieces since the last call durable.
    pub fn take_unsynced(&mut self) -> Option<Arc<dyn File>> {
        self.open.take().map(|copy| copy.file)
    }

    /// Adds what is new in `piece`. An error says what must be mended before it can be.
    pub fn put(&mut self, piece: Piece<'_>) -> Result<()> {
        let mut copy = match self.open.take() {
            Some(copy) if copy.name == piece.file => copy,
            other => {
                other.map(|copy| copy.file.sync()).transpose()?;
                let Some(copy) = self.find_or_begin(piece)? else { return Ok(()) };
                copy
            }
        };
        self.write(&mut copy, piece)?;
        self.open = Some(copy);
        Ok(())
    }

    fn find(&self, name: &str) -> Result<Option<Copy>> {
        let (storage, path) = (self.context.storage(), self.folder.join(name));
        ensure!(
            !path.is_symlink(),
            "{} is a link, which the mirror does not follow",
            path.display()
        );
        let Some(stat) = storage.stat(&path)? else { return Ok(None) };
        ensure!(
            stat.length > FLAG_AT as u64,
            "{} is too short for a log; remove it",
            path.display()
        );
        let (file, mut head) = (storage.open(&path)?, Head([0; _]));
        file.read_at(&mut head.0, 0)?;
        Ok(Some(Copy { name: name.to_owned(), path, file, length: stat.length, head }))
    }

    fn find_or_begin(&self, piece: Piece<'_>) -> Result<Option<Copy>> {
        if let Some(copy) = self.find(piece.file)? {
            return Ok(Some(copy));
        }
        let (storage, own) = (self.context.storage(), split_name(piece.file));
        let paths = storage.list(&self.folder)?;
        let names = paths.iter().filter_map(|path| path.file_name()?.to_str());
        let base = own.map(|(base, _)| base);
        let series = names.filter(|name| split_name(name).map(|(base, _)| base) == base);
        match series.max_by_key(|name| split_name(name)) {
            Some(newest) if split_name(newest) > own && piece.offset > 0 => {
                self.context.note(format_args!(
                    "a part of {} came again after its copy was removed, and is left out",
                    piece.file
                ));
                return Ok(None);
            }
            _ if piece.offset > 0 => bail!(self.hole(piece.file, 0)),
            Some(newest) if split_name(newest) < own => self.check_whole(newest, piece)?,
            _ => {}
        }
        let (path, mut head) = (self.folder.join(piece.file), piece.bytes[..=FLAG_AT].to_vec());
        head[FLAG_AT] |= FLAG;
        let draft = draft_of(&path);
        storage.remove(&draft)?;
        let file = storage.create(&draft, Access::Shared)?;
        file.append(&head)?;
        file.sync()?;
        storage.rename(&draft, &path)?;
        storage.sync_dir(&self.folder)?;
        self.find(piece.file)
    }

    /// Checks that nothing is missing between the copy `name` and the first piece of a later log.
    fn check_whole(&self, name: &str, next: Piece<'_>) -> Result<()> {
        let (Some(copy), Some(after)) = (self.find(name)?, name_after(name)) else { return Ok(()) };
        let is_direct = split_name(&after) == split_name(next.file);
        let is_whole = copy.is_closed() || is_direct && next.follows == Some(copy.length);
        ensure!(is_whole, self.hole(name, copy.length));
        ensure!(is_direct, self.hole(&after, 0));
        Ok(copy.file.sync()?)
    }

    fn hole(&self, name: &str, from: u64) -> String {
        format!(
            "the mirror would have a hole: {name} has not arrived from byte {from} on; copy that \
             log from the server into {}, and the mirror goes on",
            self.folder.display()
        )
    }

    fn write(&self, copy: &mut Copy, mut piece: Piece<'_>) -> Result<()> {
        let storage = self.context.storage();
        let other_log = |copy: &Copy| {
            format!(
                "{} differs from the log of that name that is arriving; if the server's logs were \
                 reset, move the old copies away",
                copy.path.display()
            )
        };
        ensure!(copy.head.id() == piece.id, other_log(copy));
        if piece.offset == 0 {
            (piece.offset, piece.bytes) = (FLAG_AT as u64 + 1, &piece.bytes[FLAG_AT + 1..]);
        }
        // Pieces from beyond a closed copy's end were cut off by the server's crash recovery.
        let cut_mark = || self.folder.join(HIDDEN).join(format!("{}.cut", piece.file));
        if piece.offset > copy.length
            && !piece.closes
            && (copy.is_closed() || storage.stat(&cut_mark())?.is_some())
        {
            return Ok(());
        }
        ensure!(piece.offset <= copy.length, self.hole(piece.file, copy.length));
        let mut known = vec![0; (copy.length.min(piece.end()) - piece.offset) as usize];
        copy.file.read_at(&mut known, piece.offset)?;
        let same =
            known.iter().zip(piece.bytes).take_while(|(ours, theirs)| ours == theirs).count();
        if let Some(&differing) = known.get(same) {
            ensure!(differing == 0 && !copy.is_closed(), other_log(copy));
            copy.length = piece.offset + same as u64;
            storage.truncate(&copy.path, copy.length)?;
        }
        if copy.is_closed() {
            ensure!(
                !piece.closes || piece.end() <= copy.length,
                self.hole(piece.file, copy.length)
            );
            return Ok(());
        }
        copy.file.append(&piece.bytes[same..])?;
        copy.length = copy.length.max(piece.end());
        if piece.closes {
            // A crash may come between the cut and the flag, and those pieces then come again.
            if piece.end() < copy.length && storage.stat(&cut_mark())?.is_none() {
                storage.create(&cut_mark(), Access::Private)?;
            }
            storage.sync_dir(&self.folder.join(HIDDEN))?;
            storage.truncate(&copy.path, piece.end())?;
            copy.length = piece.end();
            copy.head.0[FLAG_AT] &= !FLAG;
            storage.set_byte(&copy.path, FLAG_AT as u64, copy.head.0[FLAG_AT])?;
            storage.remove(&cut_mark())?;
        }
        Ok(())
    }
}

impl Copy {
    fn is_closed(&self) -> bool {
        !self.head.is_in_use()
    }
}
