//! The last quarter of an hour, second by second, so that a console's charts start full.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::{
    core::{tally::Tally, view::Sample},
    node::{Node, unix_ms},
};

const INTERVAL: Duration = Duration::from_secs(1);
const KEPT: usize = 900;

#[derive(Default)]
pub(super) struct Samples(Mutex<VecDeque<Sample>>);

impl Samples {
    pub fn since(&self, since_ms: u64) -> Vec<Sample> {
        self.0.lock().iter().filter(|sample| sample.at_ms > since_ms).cloned().collect()
    }

    /// Runs until the node halts.
    pub async fn take(&self, node: &Node) {
        let (mut earlier, mut then) = (Tally::default(), Instant::now());
        loop {
            tokio::time::sleep(INTERVAL).await;
            let Ok((tally, stats)) = node.read(|core| (core.tally(), core.stats())) else { return };
            let seconds = std::mem::replace(&mut then, Instant::now()).elapsed().as_secs_f64();
            let rate = |count: u64| (count as f64 / seconds * 10.).round() / 10.;
            let (latency, waits) = (
                tally.latency_ms.since(&earlier.latency_ms),
                tally.lock_wait_ms.since(&earlier.lock_wait_ms),
            );
            let mut samples = self.0.lock();
            if samples.len() == KEPT {
                samples.pop_front();
            }
            samples.push_back(Sample {
                at_ms: unix_ms(),
                committed: rate(tally.committed - earlier.committed),
                rolled_back: rate(tally.rolled_back - earlier.rolled_back),
                latency_p50_ms: latency.quantile(0.5),
                latency_p99_ms: latency.quantile(0.99),
                lock_waits: rate(waits.count()),
                lock_wait_p99_ms: waits.quantile(0.99),
                open: stats.open_transactions,
                waiters: stats.waiters,
            });
            earlier = tally;
        }
    }
}
