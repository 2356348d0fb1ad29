//! The one thread that uses the store. Whatever accumulates during a flush shares the next one.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use super::{CHORES, Node, unix_ms};
use crate::{
    Error,
    core::{Event, Lookup},
    store::{Store, StoreError},
};

/// How long outcomes are looked up between two flushes, so that a flood of questions holds up no commit.
const LOOKUP_TURN: Duration = Duration::from_micros(500);

/// Halts the node however the writer ends.
struct HaltOnDrop<'a>(&'a Node);

impl Drop for HaltOnDrop<'_> {
    fn drop(&mut self) {
        self.0.halt();
    }
}

impl Node {
    /// Runs until the node is stopped or the store fails.
    pub fn write_until_stopped(&self, store: &mut dyn Store, retention: Duration) -> Result<(), Error> {
        let _halt = HaltOnDrop(self);
        let (mut expired, mut lookups) = (Instant::now(), VecDeque::new());
        loop {
            let mut state = self.lock().ok_or(Error::Bug)?;
            if !state.has_work() && lookups.is_empty() {
                if state.stopping {
                    drop(state);
                    return store.close().map_err(Error::Flush);
                }
                state.writer_asleep = true;
                state = self.writer.wait_timeout(state, CHORES).map_err(|_| Error::Bug)?.0;
                state.writer_asleep = false;
            }
            let batch = state.core.take_batch();
            lookups.extend(std::mem::take(&mut state.lookups));
            drop(state);

            if let Some(batch) = batch {
                store.write(batch.records).map_err(Error::Flush)?;
                self.handle([Event::Flushed(batch.end)]);
            }
            if !lookups.is_empty() {
                self.handle(look_up(store, &mut lookups).map_err(Error::Flush)?);
            }
            if expired.elapsed() >= CHORES {
                expired = Instant::now();
                let keep_ms = retention.as_millis().try_into().unwrap_or(u64::MAX);
                store.expire(unix_ms(), keep_ms).map_err(Error::Flush)?;
            }
        }
    }
}

/// Answers the oldest of `lookups`, for one turn.
fn look_up(store: &mut dyn Store, lookups: &mut VecDeque<Lookup>) -> Result<Vec<Event>, StoreError> {
    let (started, mut answers) = (Instant::now(), Vec::new());
    while let Some(lookup) = lookups.pop_front() {
        let outcome = store.outcome(lookup.tx)?;
        answers.push(Event::LookedUp(lookup, outcome));
        if started.elapsed() >= LOOKUP_TURN {
            break;
        }
    }
    Ok(answers)
}
