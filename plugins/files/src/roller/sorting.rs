//! Sorting a batch's events by the file that each belongs in.

use std::collections::HashMap;
use std::ops::Range;

use flumen_engine::{Batch, Event};

use super::Naming;

/// What the events of one file have in common.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Bucket {
    pub place: String,
    pub period: Option<Range<i64>>,
}

impl Bucket {
    fn holds(&self, time: impl FnOnce() -> i64) -> bool {
        self.period.as_ref().is_none_or(|period| period.contains(&time()))
    }

    /// Becomes the bucket of `event`, keeping its allocation.
    fn move_to(&mut self, naming: &Naming, event: Event<'_>) {
        self.place.clear();
        naming.place.render_path(event, &mut self.place);
        if self.period.is_none() || !self.holds(|| event.time()) {
            self.period = naming.path_manager.period(event.time());
        }
    }
}

/// The buckets of `batch`, which is not empty, each with its events in their order.
pub fn sort(batch: Batch, naming: &Naming) -> Vec<(Bucket, Batch)> {
    let mut bucket = Bucket::default();
    bucket.move_to(naming, batch.event(0));
    if batch.has_uniform_headers() || (!naming.place.varies() && bucket.period.is_none()) {
        return vec![(bucket, batch)];
    }
    let mut slots = HashMap::from([(bucket.clone(), 0)]);
    let mut indexes = vec![vec![0]];
    let mut slot = 0;
    for (index, (event, previous)) in (1..).zip(batch.events().skip(1).zip(batch.events())) {
        if !naming.place.is_same_for(event, previous) || !bucket.holds(|| event.time()) {
            bucket.move_to(naming, event);
            slot = slots.get(&bucket).copied().unwrap_or_else(|| {
                slots.insert(bucket.clone(), indexes.len());
                indexes.push(Vec::new());
                indexes.len() - 1
            });
        }
        indexes[slot].push(index);
    }
    let mut buckets: Vec<_> = slots.into_iter().collect();
    buckets.sort_unstable_by_key(|(_, slot)| *slot);
    buckets
        .into_iter()
        .zip(indexes)
        .map(|((bucket, _), indexes)| (bucket, batch.select(indexes)))
        .collect()
}
