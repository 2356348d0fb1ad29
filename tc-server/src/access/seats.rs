//! Bounds connections. Those that have shown credentials are counted apart from strangers, who can
//! neither take their places nor keep a newcomer out.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// Above the 1,000 clients that may all reconnect at once.
const MAX_STRANGERS: usize = 2048;
/// Open files that are left for the store.
const SPARE_FILES: usize = 1024;

pub(super) struct Seats {
    /// The most connections with credentials.
    pub limit: usize,
    sockets: usize,
    taken: Mutex<Taken>,
}

#[derive(Default)]
struct Taken {
    known: usize,
    /// The oldest first.
    strangers: BTreeMap<u64, CancellationToken>,
    arrivals: u64,
}

/// One connection's place.
pub(super) struct Seat {
    seats: Arc<Seats>,
    arrival: u64,
    known: bool,
    /// A newer stranger has taken the place.
    pub evicted: CancellationToken,
}

impl Seats {
    pub fn new(max_connections: usize, open_files: usize) -> Arc<Self> {
        let sockets = open_files - SPARE_FILES.min(open_files / 4);
        let limit = max_connections.min(sockets - MAX_STRANGERS.min(sockets / 8));
        Arc::new(Self { limit, sockets, taken: Mutex::default() })
    }

    /// Seats a stranger, in the place of the oldest one if need be.
    pub fn arrive(self: &Arc<Self>) -> Seat {
        let (mut taken, evicted) = (self.taken.lock(), CancellationToken::new());
        if taken.strangers.len() >= MAX_STRANGERS.min(self.sockets - taken.known)
            && let Some((_, oldest)) = taken.strangers.pop_first()
        {
            oldest.cancel();
        }
        taken.arrivals += 1;
        let arrival = taken.arrivals;
        taken.strangers.insert(arrival, evicted.clone());
        Seat { seats: self.clone(), arrival, known: false, evicted }
    }
}

impl Seat {
    pub fn is_known(&self) -> bool {
        self.known
    }

    /// Counts the connection as one with credentials, or returns the limit that forbids it.
    pub fn make_known(&mut self) -> Result<(), usize> {
        let mut taken = self.seats.taken.lock();
        if taken.known >= self.seats.limit {
            return Err(self.seats.limit);
        }
        taken.strangers.remove(&self.arrival);
        taken.known += 1;
        self.known = true;
        Ok(())
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut taken = self.seats.taken.lock();
        taken.strangers.remove(&self.arrival);
        taken.known -= usize::from(self.known);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn connections_stay_within_the_open_file_limit_and_only_strangers_are_evicted() {
        let (seats, mut random) = (Seats::new(10_000, 64), fastrand::Rng::with_seed(1));
        let (mut open, mut most) = (Vec::new(), 0);
        for _ in 0..5000 {
            open.push(seats.arrive());
            assert!(open.iter().all(|seat| !(seat.known && seat.evicted.is_cancelled())));
            open.retain(|seat| !seat.evicted.is_cancelled());
            most = most.max(open.len());
            let (known, chosen) = (open.iter().filter(|seat| seat.known).count(), random.usize(..open.len()));
            match random.u8(..10) {
                0 => drop(open.remove(chosen)),
                _ if !open[chosen].known => assert_eq!(open[chosen].make_known().is_ok(), known < 42),
                _ => {}
            }
        }
        assert_eq!((seats.limit, most), (42, 48));
    }
}
