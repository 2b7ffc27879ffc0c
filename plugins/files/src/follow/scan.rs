//! Comparing the folders with what is tracked: new, renamed, truncated and deleted files.

use std::io;
use std::path::PathBuf;
use std::time::Instant;

use super::Order;
use super::content::Content;
use super::file::{Followed, Framing, Inspection};
use super::listing::{Found, Listing, Look, Neighbours};
use super::positions::Position;
use super::tracker::Tracker;

/// What one scan has found so far.
#[derive(Default)]
pub struct Scan {
    pub neighbours: Neighbours,
    changed: Vec<u64>,
    /// Files with their first bytes.
    pub begun: Vec<(u64, Vec<u8>)>,

    pub readable: Vec<u64>,
}

impl Tracker {
    /// Brings the files up to date with `listing`, which was begun at `start`. The result is whether
    /// one has been put off.
    pub fn scan(&mut self, listing: Listing, start: Instant) -> bool {
        self.scans += 1;
        self.needs_scan = false;
        self.has_failed |= !listing.failures.is_empty();
        let was_failing = std::mem::replace(&mut self.is_failing, !listing.failures.is_empty());
        self.context.metrics().set_failing(was_failing);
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
        self.survey_time = start.elapsed();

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

    pub fn move_to(&mut self, stream: u64, path: PathBuf) {
        self.file(stream).is_deleted = false;
        let position = self.edit(stream);
        (position.path, position.target, position.lost) = (path, PathBuf::new(), None);
    }

    /// Looks for a file that no group holds any more.
    fn trace(&mut self, stream: u64, scan: &mut Scan) {
        let file = &self.files[&stream];
        let Some(id) = file.position.id else { return };
        let is_here = |path: &PathBuf| matches!(id.look_at(path), Ok(Some(_)));
        let follows_rotation = self.follower.follows_rotation();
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

    /// Takes a file with these first bytes as a new content.
    pub fn begin(&mut self, stream: u64, head: &[u8]) -> io::Result<()> {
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

    fn enqueue_in_order(&mut self, mut streams: Vec<u64>) {
        streams.retain(|stream| self.files.contains_key(stream));
        let follows_rotation = self.follower.follows_rotation();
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
