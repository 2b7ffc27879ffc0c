//! The headers in which the events of a batch differ.

/// Ends a list, and stands for the value of a shared header that one event has dropped.
pub(super) const NONE: u32 = u32::MAX;

/// One linked list for each event, all in two allocations.
#[derive(Clone, Debug, Default)]
pub(super) struct HeaderTable {
    text: String,
    entries: Vec<Entry>,
}

/// The name is `text[start..middle]`, and the value runs on to `end`.
#[derive(Clone, Copy, Debug)]
struct Entry {
    start: u32,
    middle: u32,
    end: u32,
    next: u32,
}

impl HeaderTable {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn weight(&self) -> usize {
        self.text.len() + size_of_val(self.entries.as_slice())
    }

    pub fn reserve(&mut self, entries: usize, text: usize) {
        self.entries.reserve(entries);
        self.text.reserve(text);
    }

    /// The list that starts at `head`. A value of `None` hides the shared header of that name.
    #[inline]
    pub fn list(&self, head: u32) -> impl Iterator<Item = (&str, Option<&str>)> + Clone {
        std::iter::successors(self.entries.get(head as usize), |entry| {
            self.entries.get(entry.next as usize)
        })
        .map(|entry| {
            let value =
                (entry.end != NONE).then(|| &self.text[entry.middle as usize..entry.end as usize]);
            (&self.text[entry.start as usize..entry.middle as usize], value)
        })
    }

    #[inline]
    pub fn set(&mut self, head: &mut u32, name: &str, value: Option<&str>) {
        let (previous, found) = self.locate(*head, name);
        let next = self.entries.get(found as usize).map_or(NONE, |entry| entry.next);
        let start = self.text.len() as u32;
        self.text.push_str(name);
        let middle = self.text.len() as u32;
        self.text.push_str(value.unwrap_or_default());
        let end = if value.is_some() { self.text.len() as u32 } else { NONE };
        self.link(head, previous, self.entries.len() as u32);
        self.entries.push(Entry { start, middle, end, next });
    }

    /// Starts a second list with the headers of the one at `head`. Their text is not copied.
    #[inline]
    pub fn duplicate(&mut self, mut head: u32) -> u32 {
        let first = if head == NONE { NONE } else { self.entries.len() as u32 };
        while let Some(&entry) = self.entries.get(head as usize) {
            head = entry.next;
            let next = if head == NONE { NONE } else { self.entries.len() as u32 + 1 };
            self.entries.push(Entry { next, ..entry });
        }
        first
    }

    pub fn remove(&mut self, head: &mut u32, name: &str) {
        let (previous, found) = self.locate(*head, name);
        if let Some(entry) = self.entries.get(found as usize) {
            self.link(head, previous, entry.next);
        }
    }

    pub fn remove_all(&mut self, head: &mut u32, mut unwanted: impl FnMut(&str) -> bool) {
        let (mut previous, mut current) = (NONE, *head);
        while let Some(&entry) = self.entries.get(current as usize) {
            if unwanted(&self.text[entry.start as usize..entry.middle as usize]) {
                self.link(head, previous, entry.next);
            } else {
                previous = current;
            }
            current = entry.next;
        }
    }

    /// The entry before the one called `name` (else the last), and that entry.
    #[inline]
    fn locate(&self, head: u32, name: &str) -> (u32, u32) {
        let (mut previous, mut current) = (NONE, head);
        while let Some(entry) = self.entries.get(current as usize) {
            if &self.text.as_bytes()[entry.start as usize..entry.middle as usize] == name.as_bytes()
            {
                break;
            }
            (previous, current) = (current, entry.next);
        }
        (previous, current)
    }

    #[inline]
    fn link(&mut self, head: &mut u32, previous: u32, next: u32) {
        *self.entries.get_mut(previous as usize).map_or(head, |entry| &mut entry.next) = next;
    }
}
