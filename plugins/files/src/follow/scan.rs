//! Comparing the folders with what is tracked: new, renamed, truncated, copied and deleted files.
//!
//! A renamed file is known by its [`FileId`]. A copy or archive takes over a stream only if its
//! name resembles the original's, it has the same bytes at the start and before the cursor, and the
//! original is truncated or gone. Anything less is a new file: a doubt costs repeats, never a loss.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::content::{Content, Fit};
use super::file::{Followed, Framing, Inspection};
use super::listing::{FileId, Found, Listing, Look, Neighbours, possible_stems, stem};
use super::positions::{Position, Seal};
use super::tracker::Tracker;
use super::{Order, SETTLE_TIME};

/// What one scan has found so far.
#[derive(Default)]
struct Scan {
    neighbours: Neighbours,
    changed: Vec<u64>,
    /// Files with their first bytes.
    begun: Vec<(u64, Vec<u8>)>,

    readable: Vec<u64>,
}

impl Tracker {
    /// Brings the files up to date with `listing`. The result is whether one has been put off.
    pub fn scan(&mut self, listing: Listing) -> bool {
        self.scans += 1;
        self.needs_scan = false;
        self.has_failed |= !listing.failures.is_empty();
        listing
            .failures
            .into_iter()
            .chain(listing.oddities)
            .for_each(|problem| self.report_once(problem));

        let mut scan = Scan::default();
        let mut others: Vec<_> = listing
            .files
            .into_iter()
            .filter(|found| !self.take_unmoved(found, &mut scan))
            .collect();
        others.sort_by_key(|found| found.is_link);
        others.into_iter().for_each(|found| self.take_moved_or_new(found, &mut scan));
        let is_unlisted =
            |file: &Followed| file.listed != self.scans && file.position.lost.is_none();
        let unlisted: Vec<_> = self
            .files
            .iter()
            .filter(|(_, file)| is_unlisted(file))
            .map(|(stream, _)| *stream)
            .collect();
        unlisted.into_iter().for_each(|stream| self.trace(stream, &mut scan));

        while let Some(stream) = scan.changed.pop() {
            self.sort_out(stream, &mut scan);
        }
        let has_put_off = self.place_begun(&mut scan);
        self.enqueue_in_order(scan.readable);
        self.is_first_start = false;
        has_put_off
    }

    fn take_unmoved(&mut self, found: &Found, scan: &mut Scan) -> bool {
        let Some(&stream) = self.by_id.get(&found.id) else { return false };
        let position = &self.files[&stream].position;
        let is_unmoved =
            position.path.as_os_str() == found.path.as_os_str() && position.lost.is_none();
        if is_unmoved {
            self.take_listed(stream, found, scan);
        }
        is_unmoved
    }

    fn take_moved_or_new(&mut self, found: Found, scan: &mut Scan) {
        let stream = match self.by_id.get(&found.id) {
            // A second name of the same file.
            Some(stream) if self.files[stream].listed == self.scans => return,
            Some(stream) => *stream,
            None if self.context.is_once() && self.scans > 1 => return,
            None => self.register(Position { id: Some(found.id), ..Position::default() }),
        };
        let group = self.follower.groups[found.group].name.clone();
        self.move_to(stream, found.path.clone());
        let is_unnamed = !self.files[&stream].has_begun();
        let position = self.edit(stream);
        position.target =
            found.is_link.then(|| found.path.canonicalize().ok()).flatten().unwrap_or_default();
        if is_unnamed {
            (position.name, position.group) = (found.path.clone(), group);
        }
        self.take_listed(stream, &found, scan);
    }

    fn take_listed(&mut self, stream: u64, found: &Found, scan: &mut Scan) {
        let scans = self.scans;
        if std::mem::replace(&mut self.file(stream).listed, scans) == scans {
            return;
        }
        let groups = &self.follower.groups;
        if scans == 1
            && !groups.iter().any(|group| group.name == self.files[&stream].position.group)
        {
            self.edit(stream).group = self.follower.groups[found.group].name.clone();
        }
        self.compare(stream, found.look, scan);
    }

    fn compare(&mut self, stream: u64, look: Look, scan: &mut Scan) {
        let is_once = self.context.is_once();
        let file = self.file(stream);
        match file.seen {
            Some(seen) if seen == look => {}
            // What is added during a single pass is for the next one.
            Some(seen) if is_once && seen.size <= look.size => {
                (file.rest, file.is_read) = (None, false)
            }
            _ => scan.changed.push(stream),
        }
    }

    fn move_to(&mut self, stream: u64, path: PathBuf) {
        self.file(stream).is_deleted = false;
        let position = self.edit(stream);
        (position.path, position.target, position.lost) = (path, PathBuf::new(), None);
    }

    /// Looks for a file that no group holds any more.
    fn trace(&mut self, stream: u64, scan: &mut Scan) {
        let file = &self.files[&stream];
        let Some(id) = file.position.id else { return };
        let is_here = |path: &PathBuf| matches!(id.look_at(path), Ok(Some(_)));
        let follows_rotation = self.follower.completion.is_none();
        match id.look_at(&file.position.path) {
            Ok(Some(look)) if follows_rotation && file.position.is_rotated() => {
                return self.compare(stream, look, scan);
            }
            // The config no longer names it. Its position is kept in case it does again.
            Ok(Some(_)) | Err(_) => return,
            Ok(None) => {}
        }
        let moved = (follows_rotation && !file.is_deleted).then(|| {
            let by_descriptor =
                file.content.as_ref().and_then(Content::present_path).filter(is_here);
            by_descriptor.or_else(|| {
                scan.neighbours.with_inode(file.position.real_path(), id.inode).filter(is_here)
            })
        });
        if let Some(path) = moved.flatten() {
            self.move_to(stream, path);
            scan.changed.push(stream);
        } else if let Some(look) = file.content.as_ref().and_then(|content| content.look().ok()) {
            let is_needed = look.size > file.position.safe.offset && !file.is_packed();
            if !std::mem::replace(&mut self.file(stream).is_deleted, true) && is_needed {
                self.orphans.push(stream);
            }
            self.compare(stream, look, scan);
        } else {
            let is_done =
                file.position.is_rotated() && file.is_read && file.rest.is_none() && file.is_safe();
            self.orphans.extend((!is_done).then_some(stream));
            self.lose(stream);
        }
    }

    pub fn lose(&mut self, stream: u64) {
        self.close(stream);
        let file = self.file(stream);
        (file.seen, file.rest, file.is_read) = (None, None, false);
        self.edit(stream).lost = Some(self.context.clock().now());
    }

    /// Gives a file that has been truncated a new stream, which is returned.
    pub fn replace(&mut self, stream: u64) -> u64 {
        self.lose(stream);
        self.orphans.push(stream);
        self.must_save = true;
        let old = self.edit(stream);
        let (id, path, target, group) =
            (old.id.take(), old.path.clone(), old.target.clone(), old.group.clone());
        self.register(Position {
            name: path.clone(),
            path,
            target,
            group,
            id,
            ..Position::default()
        })
    }

    fn sort_out(&mut self, stream: u64, scan: &mut Scan) {
        match self.inspect(stream) {
            Some(Inspection::Continued { .. }) => scan.readable.push(stream),
            Some(Inspection::Begun(head)) => scan.begun.push((stream, head)),
            Some(Inspection::Replaced) => scan.changed.push(self.replace(stream)),
            None => {}
        }
    }

    /// Each file with its first bytes is a copy that takes over, may become one, or is new.
    fn place_begun(&mut self, scan: &mut Scan) -> bool {
        let follows_rotation = self.follower.completion.is_none();
        let mut originals: HashMap<Vec<u8>, Vec<u64>> = HashMap::new();
        if follows_rotation && !scan.begun.is_empty() {
            for (stream, file) in self.files.iter().filter(|(_, file)| file.has_begun()) {
                originals.entry(stem(&file.position.path).to_owned()).or_default().push(*stream);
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
        originals: &HashMap<Vec<u8>, Vec<u64>>,
        scan: &mut Scan,
    ) -> io::Result<bool> {
        self.ensure_open(stream)?;
        let file = &self.files[&stream];
        let (Some(id), Some(look)) = (file.position.id, file.seen) else { return Ok(true) };
        // An archive can be read only from its start, so it is read once it is whole.
        let is_recent = |time: Duration| look.age() < time && look.modified.elapsed().is_ok();
        if file.is_packed() && is_recent(SETTLE_TIME) {
            return Ok(false);
        }
        let path = file.position.path.clone();
        let mut has_twin = false;
        for &original in possible_stems(&path).filter_map(|stem| originals.get(stem)).flatten() {
            let Some(old) =
                self.files.get(&original).filter(|old| old.position.head.fit(head) == Fit::Same)
            else {
                continue;
            };
            let is_live = old.position.lost.is_none() && !old.is_deleted;
            if is_live {
                has_twin = true;
            } else if self.inherit(original, &path, id, scan) {
                return Ok(true);
            }
        }
        // Between the copy and the truncation lies a sync of the copy.
        if has_twin && is_recent(2 * SETTLE_TIME + Duration::from_millis(look.size / 50_000)) {
            return Ok(false);
        }
        self.begin(stream, head)?;
        scan.readable.push(stream);
        Ok(true)
    }

    fn begin(&mut self, stream: u64, head: &[u8]) -> io::Result<()> {
        let follower = self.follower.clone();
        let skips = follower.skip_to_end && self.is_first_start;
        let file = self.file(stream);
        if skips {
            file.skip_to_end(&follower.framing)?;
        } else if let (Framing::Lines(format), Some(content)) =
            (&follower.framing, &mut file.content)
            && format.charset.is_utf8()
            && head.starts_with(&[0; 4])
        {
            // A writer that keeps its offset across a truncation leaves a hole.
            let start = content.first_data()?;
            file.skip_to(start)?;
        }
        file.take_head(head);
        self.unsaved.insert(stream);
        self.must_save = true;
        Ok(())
    }

    /// Looks beside a content's last file for a copy or archive that no group holds.
    fn find_heir(&mut self, stream: u64, scan: &mut Scan) -> bool {
        let file = &self.files[&stream];
        if !file.has_begun() || (file.position.lost.is_none() && !file.is_deleted) {
            return true;
        }
        let is_archive =
            |path: &Path| path.extension().is_some_and(|end| end == "gz" || end == "zst");
        let named = scan.neighbours.named_after(file.position.real_path()).iter();
        let mut heirs: Vec<_> = named
            .filter(|path| file.position.id.is_none() || is_archive(path))
            .filter_map(|path| {
                Some((path.clone(), path.metadata().ok().filter(std::fs::Metadata::is_file)?))
            })
            .map(|(path, metadata)| (path, FileId::of(&metadata), Look::of(&metadata)))
            .filter(|(_, id, _)| {
                self.by_id.get(id).is_none_or(|known| !self.files[known].has_begun())
            })
            .collect();
        heirs.sort_by_key(|(_, _, look)| Reverse(look.modified));
        heirs.into_iter().any(|(path, id, _)| self.inherit(stream, &path, id, scan))
    }

    /// Continues `stream` in the file at `path`, if that has its content.
    fn inherit(&mut self, stream: u64, path: &Path, id: FileId, scan: &mut Scan) -> bool {
        let Followed { position, sent, .. } = &self.files[&stream];
        let compare = || {
            let mut content = Content::open(path, id).ok()?;
            let head = content.head(true).ok()?;
            let is_heir = match position.id {
                None => path != position.path && path != position.target,
                // After a reboot, the same file may show under another device number.
                Some(old) => content.is_packed() || (old.inode, old.birth) == (id.inode, id.birth),
            };
            (is_heir && position.head.fit(&head) == Fit::Same).then_some(())?;
            match content.fit(*sent).ok()? {
                Fit::Same => Some(None),
                // We have read lines that were written between the copy and the truncation.
                Fit::Shorter if position.id.is_none() => {
                    Some(Some(Seal { size: content.look().ok()?.size, end: sent.offset }))
                }
                _ => None,
            }
        };
        let Some(seal) = compare() else { return false };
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

    fn enqueue_in_order(&mut self, mut streams: Vec<u64>) {
        streams.retain(|stream| self.files.contains_key(stream));
        let follows_rotation = self.follower.completion.is_none();
        streams.sort_by_key(|stream| {
            let Followed { position, seen, .. } = &self.files[stream];
            let birth = position.id.filter(|_| follows_rotation).map(|id| id.birth);
            (
                seen.map(|look| look.modified),
                !position.is_rotated(),
                birth,
                position.path.as_os_str(),
            )
        });
        match self.follower.order {
            Order::Oldest => {}
            Order::Youngest => streams.reverse(),
            Order::Random => fastrand::shuffle(&mut streams),
        }
        for stream in streams {
            self.end_if_finished(stream);
            self.enqueue(stream);
        }
    }
}
