//! This process's waiters for the same global locks, in the coordinator's order, so that each can tell the
//! next to get ready. They are only hints: the coordinator alone decides whose turn it is.

use std::{
    collections::{BTreeMap, hash_map::Entry},
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tutti_proto::v1::LockSet;

/// After a head start that was wasted, nobody gets one for this long.
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Default, Clone)]
pub(crate) struct Lines(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    lines: HashMap<Arc<[LockSet]>, BTreeMap<u64, oneshot::Sender<()>>>,
    arrivals: u64,
    wasted_at: Option<Instant>,
}

/// A waiter's place, which it leaves when this is dropped.
pub(crate) struct Place {
    lines: Lines,
    pub locks: Arc<[LockSet]>,
    number: u64,
}

impl Lines {
    /// Takes the last place, in one step with `ask`, which queues at the coordinator. The receiver hears when the
    /// waiter before has committed its write.
    pub fn join(&self, locks: Arc<[LockSet]>, ask: impl FnOnce()) -> (Place, oneshot::Receiver<()>) {
        let (mut state, (call, called)) = (self.0.lock(), oneshot::channel());
        state.arrivals += 1;
        let number = state.arrivals;
        state.lines.entry(locks.clone()).or_default().insert(number, call);
        ask();
        (Place { lines: self.clone(), locks, number }, called)
    }
}

impl Place {
    /// Says that this waiter's write has committed, so that the next can have its rows.
    pub fn call_next(self) {
        let mut state = self.lines.0.lock();
        if state.wasted_at.is_none_or(|at| at.elapsed() > PAUSE)
            && let Some(line) = state.lines.get_mut(&self.locks)
        {
            line.remove(&self.number);
            line.pop_first().map(|(_, call)| call.send(()));
        }
    }

    /// Says that this waiter's turn did not come soon after it was called.
    pub fn note_wasted(&self) {
        self.lines.0.lock().wasted_at = Some(Instant::now());
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if let Entry::Occupied(mut line) = self.lines.0.lock().lines.entry(self.locks.clone()) {
            line.get_mut().remove(&self.number);
            if line.get().is_empty() {
                line.remove();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_next_waiter_for_the_same_locks_is_called_and_nothing_is_left() {
        let lines = Lines::default();
        let join =
            |key: &str| lines.join([LockSet { keys: vec![key.into()], ..Default::default() }].into(), || ());
        let [first, mut other, gone, mut second, mut third] = ["a", "b", "a", "a", "a"].map(join);
        drop(gone);
        first.0.call_next();
        assert_eq!(
            [&mut other.1, &mut second.1, &mut third.1].map(|call| call.try_recv().is_ok()),
            [false, true, false]
        );
        second.0.note_wasted();
        second.0.call_next();
        assert!(third.1.try_recv().is_err());
        drop((other, third));
        assert!(lines.0.lock().lines.is_empty());
    }
}
