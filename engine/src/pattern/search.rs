//! Finding matches and their groups.

use std::borrow::Cow;
use std::ops::Range;

use anyhow::Result;
use fancy_regex::RegexInput;
use regex::bytes::CaptureLocations;

use super::{Engine, Pattern, gave_up};

/// Finds the matches of one [`Pattern`] in one text after another.
#[derive(Debug)]
pub struct Searcher<'a> {
    pattern: &'a Pattern,
    locations: Option<CaptureLocations>,
    groups: Groups,
    /// For each U+FFFD that stands for bad bytes, where it ends and where they do.
    repairs: Vec<(usize, usize)>,
}

/// Where the groups of one match lie in the text. Group 0 is the whole match.
#[derive(Debug)]
pub struct Groups(Vec<Option<Range<usize>>>);

impl Groups {
    /// The bounds of the match.
    pub fn whole(&self) -> Range<usize> {
        self.get(0).unwrap_or_default()
    }

    /// The bounds of a group, if there is one of that number and it took part in the match.
    pub fn get(&self, group: usize) -> Option<Range<usize>> {
        self.0.get(group)?.clone()
    }
}

impl<'a> Searcher<'a> {
    pub(super) fn new(pattern: &'a Pattern) -> Self {
        let groups = Groups(vec![None; pattern.group_count() + 1]);
        Self { pattern, locations: None, groups, repairs: Vec::new() }
    }

    /// The first match in `text`. It fails if the search needs too much backtracking.
    pub fn first(&mut self, text: &[u8]) -> Result<Option<&Groups>> {
        let mut found = false;
        self.search(text, |_| {
            found = true;
            false
        })?;
        Ok(found.then_some(&self.groups))
    }

    /// Calls `visit` with each match in turn. As in Java, an empty one may directly follow another.
    pub fn for_each(&mut self, text: &[u8], mut visit: impl FnMut(&Groups)) -> Result<()> {
        self.search(text, |groups| {
            visit(groups);
            true
        })
    }

    fn search(&mut self, text: &[u8], mut goes_on: impl FnMut(&Groups) -> bool) -> Result<()> {
        let engine = self.pattern.engine_for(text);
        let seen = self.repair(text);
        let (mut start, mut follows_match) = (0, true);
        while let Some(found) = self.find(engine, &seen, start, follows_match)? {
            self.undo_repairs();
            if !goes_on(&self.groups) {
                break;
            }
            follows_match = !found.is_empty();
            start = match seen[found.end..].chars().next() {
                _ if follows_match => found.end,
                Some(next) => found.end + next.len_utf8(),
                None => break,
            };
        }
        Ok(())
    }

    /// Fills in the groups of the first match from `start` on, and returns its bounds.
    fn find(
        &mut self,
        engine: Engine<'_>,
        text: &str,
        start: usize,
        follows_match: bool,
    ) -> Result<Option<Range<usize>>> {
        let groups = &mut self.groups.0;
        groups[0] = None;
        match engine {
            Engine::Linear(regex) if groups.len() == 1 => {
                groups[0] = regex.find_at(text.as_bytes(), start).map(|found| found.range());
            }
            Engine::Linear(regex) => {
                let locations = self.locations.get_or_insert_with(|| regex.capture_locations());
                if regex.captures_read_at(locations, text.as_bytes(), start).is_some() {
                    for (index, group) in groups.iter_mut().enumerate() {
                        *group = locations.get(index).map(|(start, end)| start..end);
                    }
                }
            }
            Engine::Backtracking(regex) => {
                let input = RegexInput::new(text)
                    .from_pos(start)
                    .continue_from_previous_match_end(follows_match);
                if let Some(captures) = regex.captures_input(input).map_err(gave_up)? {
                    for (index, group) in groups.iter_mut().enumerate() {
                        *group = captures.get(index).map(|found| found.range());
                    }
                }
            }
        }
        Ok(groups[0].clone())
    }

    /// `text` with U+FFFD for its bad bytes.
    fn repair<'t>(&mut self, text: &'t [u8]) -> Cow<'t, str> {
        self.repairs.clear();
        if let Ok(text) = str::from_utf8(text) {
            return text.into();
        }
        let (mut repaired, mut read) = (String::new(), 0);
        for chunk in text.utf8_chunks() {
            repaired += chunk.valid();
            read += chunk.valid().len() + chunk.invalid().len();
            if !chunk.invalid().is_empty() {
                repaired.push(char::REPLACEMENT_CHARACTER);
                self.repairs.push((repaired.len(), read));
            }
        }
        repaired.into()
    }

    /// Turns the groups' positions in the repaired text into positions in the original.
    fn undo_repairs(&mut self) {
        if self.repairs.is_empty() {
            return;
        }
        let original = |position: usize| {
            let before = self.repairs.partition_point(|(end, _)| *end <= position);
            self.repairs[..before].last().map_or(position, |(end, read)| read + position - end)
        };
        for group in self.groups.0.iter_mut().flatten() {
            *group = original(group.start)..original(group.end);
        }
    }
}
