//! The commands of one commit, and the events behind each.

use flumen_engine::{Batch, Event, Refusals};

use super::targets::{Target, Targets};
use super::{Mode, Writing};
use crate::resp::{Refusal, Request};

#[derive(Default)]
pub struct Round {
    pub request: Request,
    batches: Vec<Batch>,
    /// For each event, the index of its command, unless it was refused.
    commands: Vec<Option<usize>>,
}

impl Round {
    pub fn events(&self) -> usize {
        self.commands.len()
    }

    /// Adds commands for the events, but for those that it returns.
    pub fn add(&mut self, batches: Vec<Batch>, targets: &Targets, writing: &Writing) -> Refusals {
        let mut refused = Refusals::none();
        let mut sums: Vec<(&Target, i64)> = Vec::new();
        let (mut sum_of_target, mut scratch) = (vec![None; targets.distinct.len()], String::new());
        let mut rest = targets.of_events.as_slice();
        for batch in &batches {
            let own;
            (own, rest) = rest.split_at(batch.len());
            let mut end = 0;
            for run in own.chunk_by(PartialEq::eq) {
                let (target, indexes) = (&targets.distinct[run[0]], end..end + run.len());
                end = indexes.end;
                if let Some(problem) = &target.problem {
                    refused.push(batch.slice(indexes), problem);
                    self.commands.resize(self.commands.len() + run.len(), None);
                    continue;
                }
                if writing.mode == Mode::List {
                    self.request.command(&["RPUSH", &target.key], run.len());
                }
                for index in indexes {
                    let command = if writing.mode == Mode::Counter {
                        let place = *sum_of_target[run[0]].get_or_insert_with(|| {
                            sums.push((target, 0));
                            sums.len() - 1
                        });
                        let amount = amount(batch.event(index), writing, &mut scratch);
                        let sum = amount.and_then(|amount| sums[place].1.checked_add(amount));
                        match sum {
                            Some(sum) => sums[place].1 = sum,
                            None => refused.push(batch.select([index]), NOT_A_NUMBER),
                        }
                        sum.map(|_| self.request.commands + place)
                    } else {
                        put(batch.event(index), &target.key, writing, &mut self.request);
                        Some(self.request.commands - 1)
                    };
                    self.commands.push(command);
                }
            }
        }
        for (target, sum) in sums {
            target.increment(itoa::Buffer::new().format(sum), &mut self.request);
        }
        self.batches.extend(batches);
        refused
    }

    /// The events of the commands that have `failed`, which are listed in their order.
    pub fn events_of<'a>(&self, failed: &'a [(usize, Refusal)]) -> Vec<(Batch, &'a Refusal)> {
        let failure = |command: &Option<usize>| {
            failed.binary_search_by_key(&(*command)?, |(index, _)| *index).ok()
        };
        let (mut found, mut rest) = (Vec::new(), self.commands.as_slice());
        for batch in self.batches.iter().filter(|_| !failed.is_empty()) {
            let (own, mut start);
            ((own, rest), start) = (rest.split_at(batch.len()), 0);
            for run in own.chunk_by(PartialEq::eq) {
                let events = || batch.slice(start..start + run.len());
                found.extend(failure(&run[0]).map(|index| (events(), &failed[index].1)));
                start += run.len();
            }
        }
        found
    }
}

/// One event must not overflow the sum that it shares with others.
const LARGEST_AMOUNT: i64 = 999_999_999_999_999;
const NOT_A_NUMBER: &str = "`by` does not give a whole number of up to 15 digits";

fn amount(event: Event<'_>, writing: &Writing, scratch: &mut String) -> Option<i64> {
    let Some(by) = &writing.by else { return Some(1) };
    scratch.clear();
    by.render(event, scratch);
    scratch.trim().parse().ok().filter(|amount| (-LARGEST_AMOUNT..=LARGEST_AMOUNT).contains(amount))
}

/// Adds the event's command, or its part of the list's command that has been begun.
fn put(event: Event<'_>, key: &str, writing: &Writing, request: &mut Request) {
    if writing.mode == Mode::Pubsub {
        request.command(&["PUBLISH", key], 1);
    } else if writing.mode == Mode::Stream {
        let values = 2 * event.headers().count() + 2;
        match writing.max_length {
            Some(most) => request.command(
                &["XADD", key, "MAXLEN", "~", itoa::Buffer::new().format(most), "*"],
                values,
            ),
            None => request.command(&["XADD", key, "*"], values),
        };
        for (name, value) in event.headers() {
            request.argument(name.as_bytes()).argument(value.as_bytes());
        }
        // It comes last, since a header may have its name, and readers keep the last of a name.
        request.argument(writing.body_field.as_bytes());
    }
    request.argument(event.body());
}
