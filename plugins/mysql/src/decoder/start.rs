//! Which transactions lie before the start, or after the stop. Those before it are read for their
//! DDL and their prepared rows alone.

use anyhow::{Context, Result, bail, ensure};

use super::{Decoder, Step};
use crate::binlog::folder::split_name;
use crate::gtid::{Gtid, GtidSet};
use crate::pointer::Start;

/// Reading ends at the first transaction that is at or after either.
#[derive(Clone, Debug, Default)]
pub struct Stop {
    pub position: Option<(String, u64)>,
    /// In seconds since 1970.
    pub time: Option<i64>,
}

impl Decoder {
    /// Before the file `name` is entered.
    pub(super) fn check_start_in(&mut self, name: &str) -> Result<()> {
        match &self.pointer.start {
            Start::Position { file, position } if file != name && *file == self.pointer.file => {
                ensure!(
                    *position <= self.position,
                    "{file} ends before the start position {position}"
                );
                self.pointer.start = Start::Oldest;
            }
            Start::Position { file, .. } if file != name => {
                let numbered = split_name(name).zip(split_name(file));
                ensure!(
                    numbered.is_some_and(|(this, start)| this.0 == start.0 && this.1 < start.1),
                    "the start position is in {file}, which is purged or never was: the log goes on with {name}"
                );
            }
            _ => {}
        }
        Ok(())
    }

    /// `earlier` are the transactions before the present file.
    pub(super) fn check_start_after(&self, earlier: &GtidSet) -> Result<()> {
        if let (Start::After(set), None) = (&self.pointer.start, &self.pointer.gtids) {
            ensure!(
                set.covers(earlier),
                "transactions after {set} are purged: the log begins after {earlier}"
            );
        }
        Ok(())
    }

    /// Whether the pointer is at or past the start, as far as that shows between transactions.
    pub(super) fn has_reached_start(&mut self) -> bool {
        if let Start::Position { file, position } = &self.pointer.start
            && *file == self.pointer.file
            && *position <= self.position
        {
            self.pointer.start = Start::Oldest;
        }
        self.pointer.start == Start::Oldest
    }

    /// Whether the transaction that has just begun is before the start.
    pub(super) fn is_before_start(&mut self) -> Result<bool> {
        let commit = self.writer.commit();
        let (stop, seconds) = (&self.options.stop, commit.millis / 1000);
        self.has_stopped = stop.time.is_some_and(|time| seconds >= time)
            || (stop.position.as_ref())
                .is_some_and(|(file, at)| **file == *commit.file && commit.position >= *at);
        let is_before = match &mut self.pointer.start {
            Start::Oldest => return Ok(self.has_stopped),
            Start::Time(time) => seconds < *time,
            Start::Position { file, position } => {
                **file != *commit.file || commit.position < *position
            }
            Start::After(set) if set.is_empty() => false,
            Start::After(set) => {
                let gtid = commit.gtid.as_ref();
                let gtid =
                    gtid.context("the start is a set of GTIDs, but this transaction has none")?;
                let is_before = set.contains(gtid);
                // Once a domain has begun, its numbers need not rise.
                if let (Gtid::MariaDb { domain, .. }, false) = (gtid, is_before) {
                    set.mariadb.remove(domain);
                }
                return Ok(is_before || self.has_stopped);
            }
        };
        if !is_before {
            self.pointer.start = Start::Oldest;
        }
        Ok(is_before || self.has_stopped)
    }

    /// After a transaction that began before the start.
    pub(super) fn check_start_is_outside(&self) -> Result<()> {
        if let Start::Position { file, position } = &self.pointer.start
            && *file == self.pointer.file
            && *position < self.position
        {
            let begins = self.writer.commit().position;
            bail!(
                "the start position {position} is inside the transaction that begins at {begins}"
            );
        }
        Ok(())
    }

    /// `begun` is when the server began the present file.
    pub(super) fn report_early_start(&mut self, begun: u32) -> Result<()> {
        match self.pointer.start {
            Start::Time(time)
                if self.is_first_file && self.file_number > 1 && time < begun.into() =>
            {
                let file = &self.pointer.file;
                (self.out)(Step::Problem(format!(
                    "the oldest log, {file}, begins after the start time, so earlier changes are missing"
                )))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn report_distant_start(&mut self) -> Result<()> {
        match &self.pointer.start {
            Start::Position { file, position }
                if *file != self.pointer.file || *position > self.position =>
            {
                let end = format!("{}:{}", self.pointer.file, self.position);
                (self.out)(Step::Problem(format!(
                    "the log ends at {end}, before the start {file}:{position}"
                )))
            }
            _ => Ok(()),
        }
    }
}
