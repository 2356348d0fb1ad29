//! What a seed fixes at the start. Each turns on only some faults, so that none is always hidden by another.

use fastrand::Rng;
use tutti_tc::Limits;

use crate::{
    faults::Fault,
    rm::{DatabaseId, Kind},
};

#[derive(Debug)]
pub struct Scenario {
    pub databases: usize,
    /// In each database.
    pub rows: usize,
    /// The databases of each client process.
    pub serves: Vec<Vec<DatabaseId>>,
    /// Those that its transactions mix.
    pub kinds: Vec<Kind>,
    /// Callers who work at the same time.
    pub users: usize,
    /// How many things each of them does.
    pub rounds: usize,
    pub latency_ms: u64,
    pub flush_ms: u64,
    pub lock_wait_ms: u64,
    /// How long a client waits for an answer, beyond a wait for locks.
    pub patience_ms: u64,
    pub limits: Limits,
    /// The faults that strike at random times, and the longest time between two.
    pub faults: Vec<Fault>,
    pub fault_gap_ms: u64,
    /// Messages in a thousand that are lost.
    pub losses: u32,
    /// Messages in a thousand that come a second time, late.
    pub repeats: u32,
    /// Messages and database calls in a thousand that are slow.
    pub delays: u32,
    /// Flushes in a thousand that fail or meet a crash.
    pub bad_flushes: u32,
    /// Local commits and undos in a thousand that fail, or whose connection breaks.
    pub bad_commits: u32,
    /// Undos and confirms in a thousand whose undo or fence row somebody has deleted.
    pub deleted_undo_rows: u32,
    /// Branches in a thousand whose handler fails.
    pub ailing_handlers: u32,
    /// The operator does more than a failing handler forces on them.
    pub operator_meddles: bool,
    /// A crash drops a batch that was acknowledged. No coordinator survives that: it gives tests a failure.
    pub lying_disk: bool,
}

impl Scenario {
    pub fn draw(rng: &mut Rng) -> Self {
        let (databases, processes) = (rng.usize(1..=3), rng.usize(1..=4));
        let serves = (0..processes)
            .map(|process| (0..databases).filter(|db| db % processes == process || rng.bool()).collect())
            .collect();
        Self {
            databases,
            rows: rng.usize(2..=6),
            serves,
            kinds: kinds(rng),
            users: if rng.u8(..8) == 0 { rng.usize(8..=16) } else { rng.usize(2..=6) },
            rounds: rng.usize(2..=4),
            latency_ms: pick(rng, [1, 3, 10]),
            flush_ms: pick(rng, [1, 10, 40]),
            lock_wait_ms: pick(rng, [50, 500, 3000]),
            patience_ms: pick(rng, [300, 2000, 10_000]),
            limits: limits(rng),
            faults: Fault::ALL.into_iter().filter(|_| rng.u8(..5) < 2).collect(),
            fault_gap_ms: pick(rng, [150, 500, 1500]),
            losses: pick(rng, [0, 20, 200]),
            repeats: pick(rng, [0, 20, 150]),
            delays: pick(rng, [0, 10, 60]),
            bad_flushes: pick(rng, [0, 20, 100]),
            bad_commits: pick(rng, [0, 30, 150]),
            deleted_undo_rows: pick(rng, [0, 0, 0, 0, 50]),
            ailing_handlers: pick(rng, [0, 100, 400]),
            operator_meddles: rng.bool(),
            lying_disk: false,
        }
    }
}

pub fn pick<T: Copy, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    choices[rng.usize(..N)]
}

/// AT alone meets the most locks. Otherwise each kind has an even chance.
fn kinds(rng: &mut Rng) -> Vec<Kind> {
    let mixes = rng.u8(..3) > 0;
    let kinds: Vec<_> = Kind::ALL.into_iter().filter(|_| mixes && rng.bool()).collect();
    if kinds.is_empty() { vec![Kind::At] } else { kinds }
}

/// The defaults, some of them lowered to where a small run meets them.
fn limits(rng: &mut Rng) -> Limits {
    let usual = Limits::default();
    let mut seldom = |usual: usize, low| if rng.u8(..12) == 0 { rng.usize(low) } else { usual };
    Limits {
        max_transactions: seldom(usual.max_transactions, 2..6),
        max_branches: seldom(usual.max_branches, 1..4),
        max_locks: seldom(usual.max_locks, 3..9),
        max_lock_bytes: seldom(usual.max_lock_bytes, 1000..4000),
        max_backlog: seldom(usual.max_backlog, 2..10),
        max_waiters: seldom(usual.max_waiters, 1..4),
        max_orders_in_flight: pick(rng, [1, 2, usual.max_orders_in_flight]),
        probe_grace_ms: pick(rng, [2, usual.probe_grace_ms]),
        rollback_patience_ms: pick(rng, [30, usual.rollback_patience_ms]),
        reservation_ms: pick(rng, [10, usual.reservation_ms]),
        order_patience_ms: pick(rng, [200, 2000, usual.order_patience_ms]),
        failures_for_attention: pick(rng, [2, usual.failures_for_attention]),
        ..usual
    }
}
