//! Stores the core's records. Whatever accumulates during a flush shares the next one.
//!
//! The store has a thread of its own. But waking that, and being woken by it, costs about as much as a quick flush.
//! So while flushes are quick and transactions come one at a time, a task of the runtime makes them in place.

use std::{
    collections::VecDeque,
    sync::{Arc, PoisonError},
    time::{Duration, Instant},
};

use super::{CHORES, Node, unix_ms};
use crate::{
    Error,
    core::{
        Batch, Core, Event, Lookup,
        record::{Change, Record},
        tally::Histogram,
    },
    store::{Store, StoreError},
};

/// How long outcomes are looked up between two flushes, so that a flood of questions holds up no commit.
const LOOKUP_TURN: Duration = Duration::from_micros(500);
/// The network waits for a flush in place.
const QUICK_FLUSH: Duration = Duration::from_millis(1);
/// How many flushes in a row must be quick and unshared, before the next is made in place.
const CALM_FLUSHES: u32 = 8;

/// How the store is doing.
#[derive(Default, Clone, Copy)]
pub(crate) struct Flushes {
    /// In units of [`Self::UNIT`].
    pub times: Histogram,
    pub under_way: Option<Instant>,
}

impl Flushes {
    pub const UNIT: Duration = Duration::from_micros(100);

    fn count(&mut self, time: Duration) {
        self.times.observe(time.div_duration_f64(Self::UNIT));
        self.under_way = None;
    }
}

/// The store. A batch is taken from the core only under its lock, which keeps batches in order.
pub(super) struct Writer {
    store: Box<dyn Store>,
    calm_flushes: u32,
    /// A flush in place has failed, and the store's thread has yet to halt the node.
    failure: Option<StoreError>,
}

impl Writer {
    pub fn new(store: Box<dyn Store>) -> Self {
        Self { store, calm_flushes: 0, failure: None }
    }

    /// The core's records, if they may be flushed in place.
    fn quick_batch(&self, core: &mut Core) -> Option<Batch> {
        let calm = self.calm_flushes >= CALM_FLUSHES && self.failure.is_none();
        (calm && self.store.is_quick(core.records())).then(|| core.take_batch())?
    }

    fn flush(&mut self, node: &Node, batch: Batch) -> Result<(), StoreError> {
        let (shared, started) = (is_shared(&batch.records), Instant::now());
        node.flushes.lock().under_way = Some(started);
        self.store.write(batch.records)?;
        let time = started.elapsed();
        node.flushes.lock().count(time);
        let calm = !shared && time < QUICK_FLUSH;
        self.calm_flushes = if calm { self.calm_flushes.saturating_add(1) } else { 0 };
        node.handle([Event::Flushed(batch.end)]);
        Ok(())
    }
}

/// Whether several transactions wait for these records.
fn is_shared(records: &[Record]) -> bool {
    let mut awaited = records.iter().filter(|record| !matches!(record.change, Some(Change::Settled(_))));
    awaited.next().is_some_and(|first| awaited.any(|other| other.tx != first.tx))
}

/// Halts the node and frees its store, however the writer ends.
struct HaltOnDrop<'a>(&'a Node);

impl Drop for HaltOnDrop<'_> {
    fn drop(&mut self) {
        self.0.halt();
        self.0.writer.lock().unwrap_or_else(PoisonError::into_inner).take();
    }
}

impl Node {
    /// The store's thread. Runs until the node is stopped or the store fails.
    pub fn write_until_stopped(&self, retention: Duration) -> Result<(), Error> {
        let _halt = HaltOnDrop(self);
        let (mut expired, mut lookups) = (Instant::now(), VecDeque::new());
        loop {
            let mut state = self.lock().ok_or(Error::Bug)?;
            if !state.has_work() && lookups.is_empty() && !state.stopping {
                state.writer_asleep = true;
                state = self.writer_needed.wait_timeout(state, CHORES).map_err(|_| Error::Bug)?.0;
                state.writer_asleep = false;
            }
            drop(state);

            // It is put back only if all goes well, so nothing follows a failure or the close.
            let mut slot = self.writer.lock().map_err(|_| Error::Bug)?;
            let mut writer = slot.take().ok_or(Error::Bug)?;
            if let Some(failure) = writer.failure {
                return Err(Error::Flush(failure));
            }
            let mut state = self.lock().ok_or(Error::Bug)?;
            let (batch, stopping) = (state.core.take_batch(), state.stopping);
            lookups.extend(std::mem::take(&mut state.lookups));
            drop(state);
            match batch {
                Some(batch) => writer.flush(self, batch).map_err(Error::Flush)?,
                None if stopping && lookups.is_empty() => return writer.store.close().map_err(Error::Flush),
                None => {}
            }
            if !lookups.is_empty() {
                self.handle(look_up(&mut *writer.store, &mut lookups).map_err(Error::Flush)?);
            }
            if expired.elapsed() >= CHORES {
                expired = Instant::now();
                let keep_ms = retention.as_millis().try_into().unwrap_or(u64::MAX);
                writer.store.expire(unix_ms(), keep_ms).map_err(Error::Flush)?;
            }
            *slot = Some(writer);
        }
    }

    /// Flushes in place when it may, and wakes the store's thread for the rest of the work.
    pub async fn write_in_place(self: Arc<Self>) {
        while self.halted.run_until_cancelled(self.work.notified()).await.is_some() {
            let flushed = self.flush_in_place().is_some();
            if self
                .lock()
                .is_some_and(|mut state| state.has_work() && std::mem::take(&mut state.writer_asleep))
            {
                self.writer_needed.notify_one();
            }
            if flushed {
                // The answers leave before the next flush.
                tokio::task::yield_now().await;
            }
        }
    }

    fn flush_in_place(&self) -> Option<()> {
        let mut slot = self.writer.try_lock().ok()?;
        let writer = slot.as_mut()?;
        let batch = writer.quick_batch(&mut self.lock()?.core)?;
        if let Err(failure) = writer.flush(self, batch) {
            writer.failure = Some(failure);
            self.begin_stop();
        }
        Some(())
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
