//! Telling a new file from the copy or archive that rotation has made of a known one.
//!
//! An heir takes over a stream only if its name resembles the original's, it has the same bytes at
//! the start and before each remembered cursor, and the original is truncated or gone. Anything less
//! is a new file: a doubt costs repeats, never a loss.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use super::SETTLE_TIME;
use super::content::{Content, Fit, HEAD_BYTES};
use super::file::{Followed, Inspection};
use super::listing::{FileId, Look, possible_stems, stem};
use super::positions::Seal;
use super::scan::Scan;
use super::tracker::Tracker;

/// How long a small copy waits for its original to be truncated.
const COPY_WAIT: Duration = Duration::from_secs(5);

/// The streams that have bytes, by the stems of their first and present names.
type Originals = HashMap<Vec<u8>, Vec<u64>>;

impl Tracker {
    /// Places each file that has its first bytes, and looks for the heirs of those that are gone.
    /// The result is whether a file has been put off.
    pub fn place_begun(&mut self, scan: &mut Scan) -> bool {
        let follows_rotation = self.follower.follows_rotation();
        let mut originals = Originals::new();
        if follows_rotation && !scan.begun.is_empty() {
            for (stream, Followed { position, .. }) in
                self.files.iter().filter(|(_, file)| file.has_begun())
            {
                let mut stems = vec![stem(&position.name), stem(&position.path)];
                stems.dedup();
                stems
                    .into_iter()
                    .for_each(|stem| originals.entry(stem.to_owned()).or_default().push(*stream));
            }
        }
        let mut has_put_off = false;
        for (stream, head) in std::mem::take(&mut scan.begun) {
            match self.place(stream, &head, &originals, scan) {
                Ok(true) => {}
                Ok(false) => (self.file(stream).seen, has_put_off) = (None, true),
                Err(error) => self.fail(stream, &error),
            }
        }
        for stream in std::mem::take(&mut self.orphans) {
            if !(follows_rotation && self.find_heir(stream, scan)) {
                self.report_gap(stream);
            }
        }
        has_put_off
    }

    /// The result is false if it is too early to tell.
    fn place(
        &mut self,
        stream: u64,
        head: &[u8],
        originals: &Originals,
        scan: &mut Scan,
    ) -> io::Result<bool> {
        self.ensure_open(stream)?;
        let file = &self.files[&stream];
        let (Some(id), Some(look)) = (file.position.id, file.seen) else { return Ok(true) };
        // An archive can be read only from its start, so it is read once it is whole.
        if file.is_packed() && look.modified.elapsed().is_ok_and(|age| age < SETTLE_TIME) {
            return Ok(false);
        }
        let path = file.position.path.clone();
        let mut twins = Vec::new();
        for &original in possible_stems(&path).filter_map(|stem| originals.get(stem)).flatten() {
            let alike =
                self.files.get(&original).filter(|old| old.position.head.fit(head) == Fit::Same);
            match alike.map(|old| old.position.lost.is_none() && !old.is_deleted) {
                Some(true) => twins.push(original),
                Some(false) if self.inherit(original, &path, id, scan) => return Ok(true),
                _ => {}
            }
        }
        if self.may_be_copy(stream, look, &twins) {
            return Ok(false);
        }
        self.begin(stream, head)?;
        scan.readable.push(stream);
        Ok(true)
    }

    /// Whether a file is so far a copy of one of `twins`, which rotation may be about to truncate.
    fn may_be_copy(&mut self, stream: u64, look: Look, twins: &[u64]) -> bool {
        // Between the copy and the truncation lies a sync of the copy.
        let patience = COPY_WAIT + Duration::from_millis(look.size / 50_000);
        let file = self.file(stream);
        // Two logs may also get the same lines for ever.
        let doubted = file.doubted.get_or_insert_with(Instant::now).elapsed();
        if twins.is_empty() || !look.is_touched_within(patience) || doubted > 3 * patience {
            return false;
        }
        let Some(content) = file.content.as_mut().filter(|content| !content.is_packed()) else {
            return true;
        };
        let Ok(Some((end, _))) = content.cursor_at(look.size) else { return true };
        twins.iter().any(|twin| {
            let Followed { position, .. } = &self.files[twin];
            let Some(mut original) =
                position.id.and_then(|id| Content::open(&position.path, id).ok())
            else {
                return false;
            };
            // One that has been truncated since the listing is found so by the next scan.
            original.fit(end).is_ok_and(|fit| fit == Fit::Same)
                || original.look().is_ok_and(|now| now.size < position.length)
        })
    }

    /// Looks beside a content's last file for a copy or archive that no group holds.
    fn find_heir(&mut self, stream: u64, scan: &mut Scan) -> bool {
        let file @ Followed { position, .. } = &self.files[&stream];
        if !file.has_begun() || (position.lost.is_none() && !file.is_deleted) {
            return true;
        }
        let is_archive =
            |path: &Path| path.extension().is_some_and(|end| end == "gz" || end == "zst");
        let mut named = scan.neighbours.named_after(position.real_path()).to_vec();
        if position.is_rotated() {
            named.extend_from_slice(scan.neighbours.named_after(&position.name));
        }
        let mut heirs: Vec<_> = named
            .into_iter()
            .filter(|path| position.id.is_none() || is_archive(path))
            .filter_map(|path| {
                Some((path.metadata().ok().filter(std::fs::Metadata::is_file)?, path))
            })
            .map(|(metadata, path)| (path, FileId::of(&metadata), Look::of(&metadata)))
            .filter(|(_, id, _)| {
                self.by_id.get(id).is_none_or(|known| !self.files[known].has_begun())
            })
            .collect();
        heirs.sort_by_key(|(_, _, look)| Reverse(look.modified));
        heirs.into_iter().any(|(path, id, _)| self.inherit(stream, &path, id, scan))
    }

    /// Continues `stream` in the file at `path`, if that has its content.
    fn inherit(&mut self, stream: u64, path: &Path, id: FileId, scan: &mut Scan) -> bool {
        let Ok(Some(seal)) = compare(&self.files[&stream], path, id) else { return false };
        if let Some(&newcomer) = self.by_id.get(&id) {
            self.forget(newcomer);
        }
        self.close(stream);
        self.move_to(stream, path.to_owned());
        let position = self.edit(stream);
        position.seal = seal;
        position.id.replace(id).and_then(|old| self.by_id.remove(&old));
        self.by_id.insert(id, stream);
        self.file(stream).seen = None;
        if let Some(Inspection::Continued { .. }) = self.inspect(stream) {
            scan.readable.push(stream);
        }
        true
    }

    fn report_gap(&self, stream: u64) {
        let file = &self.files[&stream];
        if file.position.lost.is_some() && file.unread_bytes() > 0 {
            self.context.report(format_args!(
                "{} was {} with {} bytes unread, and no copy of it was found",
                file.position.path.display(),
                if file.position.id.is_some() { "removed" } else { "truncated" },
                file.unread_bytes(),
            ));
        }
    }
}

/// Whether the file at `path` is an heir of `old`, and then its seal if it ends before what was read.
fn compare(old: &Followed, path: &Path, id: FileId) -> io::Result<Option<Option<Seal>>> {
    let Followed { position, sent, .. } = old;
    let mut content = Content::open(path, id)?;
    let head = content.head(true)?;
    let is_in_line = match position.id {
        None => path != position.path && path != position.target,
        // After a reboot, the same file may show under another device number.
        Some(old) => content.is_packed() || (old.inode, old.birth) == (id.inode, id.birth),
    };
    if !is_in_line || position.head.fit(&head) != Fit::Same {
        return Ok(None);
    }
    let mut same_until = 0;
    for cursor in position.trail.iter().chain([&position.safe, sent]) {
        match content.fit(*cursor)? {
            Fit::Same => same_until = cursor.offset,
            // We have read lines that were written between the copy and the truncation.
            Fit::Shorter if same_until > (cursor.offset / 2).max(HEAD_BYTES as u64) => {
                return Ok(Some(Some(Seal { size: content.look()?.size, end: sent.offset })));
            }
            _ => return Ok(None),
        }
    }
    Ok(Some(None))
}
