//! The one thread that uses the store. Whatever accumulates during a flush shares the next one.

use std::time::{Duration, Instant};

use super::{CHORES, Node, unix_ms};
use crate::{Error, core::Event, store::Store};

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
        let mut expired = Instant::now();
        loop {
            let mut state = self.lock().ok_or(Error::Bug)?;
            if !state.has_work() {
                if state.stopping {
                    return Ok(());
                }
                state.writer_asleep = true;
                state = self.writer.wait_timeout(state, CHORES).map_err(|_| Error::Bug)?.0;
                state.writer_asleep = false;
            }
            let (batch, lookups) = (state.core.take_batch(), std::mem::take(&mut state.lookups));
            drop(state);

            if let Some(batch) = batch {
                store.write(batch.records).map_err(Error::Flush)?;
                self.handle([Event::Flushed(batch.end)]);
            }
            if !lookups.is_empty() {
                let answers =
                    lookups.into_iter().map(|ask| store.outcome(ask.tx).map(|o| Event::LookedUp(ask, o)));
                self.handle(answers.collect::<Result<Vec<_>, _>>().map_err(Error::Flush)?);
            }
            if expired.elapsed() >= CHORES {
                expired = Instant::now();
                let keep_ms = retention.as_millis().try_into().unwrap_or(u64::MAX);
                store.expire(unix_ms(), keep_ms).map_err(Error::Flush)?;
            }
        }
    }
}
