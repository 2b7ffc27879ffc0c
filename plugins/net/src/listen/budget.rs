//! The memory that the connections of one source share.
//!
//! When it is used up, reading waits. Two rules keep everyone moving: each connection may always
//! hold a little, and one at a time may overdraw until its message is whole.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

const ALWAYS_ALLOWED: usize = 8 << 10;
const OVERDRAFT_STEP: usize = 64 << 10;

pub(super) struct Budget {
    max_bytes: usize,
    max_connections: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By connection.
    held: HashMap<u64, usize>,
    total: usize,
    last_id: u64,
    overdrawn: Option<u64>,
    waiting: HashMap<u64, Waker>,
}

/// One connection's part of its source's memory. All that its socket reads counts against it.
#[derive(Clone)]
pub struct Share(Arc<Account>);

struct Account {
    budget: Arc<Budget>,
    id: u64,
}

impl Budget {
    pub fn new(max_bytes: usize, max_connections: usize) -> Arc<Self> {
        Arc::new(Self { max_bytes, max_connections, state: Mutex::default() })
    }

    pub fn share(self: &Arc<Self>) -> Share {
        let mut state = self.state.lock();
        state.last_id += 1;
        let id = state.last_id;
        state.held.insert(id, 0);
        Share(Arc::new(Account { budget: self.clone(), id }))
    }
}

impl Share {
    /// Says that the connection has handed over or dropped all but `bytes`.
    pub fn keep(&self, bytes: usize) {
        self.0.budget.state.lock().settle(self.0.id, bytes);
    }

    /// Waits for memory, then counts `bytes` that did not come from the socket, as when inflating.
    /// Call it for each piece, not once for a large whole.
    pub async fn grow(&self, bytes: usize) {
        std::future::poll_fn(|context| self.poll_allowance(context)).await;
        self.add(bytes);
    }

    pub(super) fn add(&self, bytes: usize) {
        let mut state = self.0.budget.state.lock();
        state.total += bytes;
        *state.held.entry(self.0.id).or_default() += bytes;
    }

    /// How much the connection may read next.
    pub(super) fn poll_allowance(&self, context: &Context<'_>) -> Poll<usize> {
        let Account { budget, id } = &*self.0;
        let mut state = budget.state.lock();
        // Buffers grow to the size of reads, so many connections get small ones.
        let fair = (budget.max_bytes / 4 / state.held.len()).max(ALWAYS_ALLOWED);
        // The others do not wait for the one that overdraws, which may be slow.
        let overdrawn =
            state.overdrawn.filter(|other| other != id).map_or(0, |other| state.held[&other]);
        let free = budget.max_bytes.saturating_sub(state.total - overdrawn).min(fair);
        match free.max(ALWAYS_ALLOWED.saturating_sub(state.held[id])) {
            0 if *state.overdrawn.get_or_insert(*id) == *id => Poll::Ready(OVERDRAFT_STEP),
            0 => {
                state.waiting.insert(*id, context.waker().clone());
                Poll::Pending
            }
            allowed => Poll::Ready(allowed),
        }
    }

    /// Whether the connection has a place or memory that another may be waiting for.
    pub(super) fn is_in_the_way(&self) -> bool {
        let Account { budget, id } = &*self.0;
        let state = budget.state.lock();
        state.held.len() >= budget.max_connections
            || (state.total >= budget.max_bytes && state.held[id] >= ALWAYS_ALLOWED)
    }
}

impl State {
    fn settle(&mut self, id: u64, bytes: usize) {
        self.total = self.total - self.held.insert(id, bytes).unwrap_or_default() + bytes;
        self.overdrawn.take_if(|overdrawn| *overdrawn == id);
        self.waiting.drain().for_each(|(_, waker)| waker.wake());
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        let mut state = self.budget.state.lock();
        state.settle(self.id, 0);
        state.held.remove(&self.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_the_limit_small_messages_flow_and_one_large_one_at_a_time() {
        let budget = Budget::new(100_000, 10);
        let [first, second, third] = [(); 3].map(|()| budget.share());
        let allowance = |share: &Share| share.poll_allowance(&Context::from_waker(Waker::noop()));
        first.add(50_000);
        second.add(50_000);
        assert_eq!(allowance(&first), Poll::Ready(OVERDRAFT_STEP));
        assert!(allowance(&second).is_ready());
        second.add(50_000);
        assert_eq!(allowance(&second), Poll::Pending);
        assert_eq!(allowance(&third), Poll::Ready(ALWAYS_ALLOWED));
        assert!(first.is_in_the_way() && !third.is_in_the_way());
        drop(first);
        assert_eq!(allowance(&second), Poll::Ready(OVERDRAFT_STEP));
        second.keep(50_000);
        assert!(allowance(&second).is_ready() && !second.is_in_the_way());
    }
}
