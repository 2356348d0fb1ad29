//! Counts of what has happened since the start.

use tutti_proto::v1::FaultCode;

use super::record::Decided;

/// The upper bounds of every histogram's buckets, in its own unit. A last bucket takes the rest.
pub const BOUNDS: [f64; 15] = [1., 2., 5., 10., 25., 50., 100., 250., 500., 1e3, 2.5e3, 5e3, 1e4, 3e4, 6e4];

/// How some measurements are spread.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Histogram {
    /// How many fell in each bucket.
    pub counts: [u64; BOUNDS.len() + 1],
    /// All of them together.
    pub sum: f64,
}

impl Histogram {
    /// Adds one.
    pub fn observe(&mut self, value: f64) {
        self.counts[BOUNDS.iter().take_while(|&&bound| bound < value).count()] += 1;
        self.sum += value;
    }

    /// How many there are.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Those that were added after `earlier` was copied.
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            counts: std::array::from_fn(|at| self.counts[at] - earlier.counts[at]),
            sum: self.sum - earlier.sum,
        }
    }

    /// The value that this `share` of them do not exceed, taking each bucket to be as evenly filled as the
    /// sum allows. Waits that all end at a time-out lie at the very bottom of theirs.
    pub fn quantile(&self, share: f64) -> Option<f64> {
        let floor = |at: usize| at.checked_sub(1).map_or(0., |below| BOUNDS[below]);
        let slack =
            self.sum - (0..).zip(self.counts).map(|(at, count)| floor(at) * count as f64).sum::<f64>();
        let mut rank = share * self.count() as f64;
        for (at, &count) in self.counts.iter().enumerate().filter(|(_, count)| **count > 0) {
            if rank <= count as f64 {
                let width = BOUNDS.get(at).map_or(f64::INFINITY, |bound| bound - floor(at));
                let most = slack / (count as f64 - rank.ceil() + 1.);
                return Some(floor(at) + most.min(width * rank / count as f64));
            }
            rank -= count as f64;
        }
        None
    }
}

/// Refused requests, by the number of their [`FaultCode`].
pub type Refusals = [u64; FaultCode::Unavailable as usize + 1];

/// Every figure only grows.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Tally {
    /// Transactions that began.
    pub begun: u64,
    /// Decisions to commit.
    pub committed: u64,
    /// Decisions to roll back, those of time-outs included.
    pub rolled_back: u64,
    /// Transactions whose time ran out.
    pub timed_out: u64,
    /// Branches that were registered.
    pub branches: u64,
    /// Undos that stopped for an operator.
    pub stuck: u64,
    /// Actions of operators.
    pub actions: u64,
    /// Orders that failed or went unanswered, and were sent again.
    pub order_failures: u64,
    /// Refused requests.
    pub refusals: Refusals,
    /// Milliseconds from begin to decision.
    pub latency_ms: Histogram,
    /// Milliseconds of each wait for locks.
    pub lock_wait_ms: Histogram,
}

impl Tally {
    pub(super) fn count(&mut self, decided: &Decided) {
        *if decided.commit { &mut self.committed } else { &mut self.rolled_back } += 1;
        self.timed_out += u64::from(decided.timed_out);
        self.latency_ms.observe(decided.after_ms.into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_that_end_at_a_time_out_are_not_charted_as_longer() {
        let mut waits = Histogram::default();
        (0..20).for_each(|_| waits.observe(10_001.));
        assert_eq!(waits.quantile(0.99), Some(10_020.));
    }

    #[test]
    fn a_quantile_lies_in_the_bucket_of_the_true_one() {
        let bucket = |value: f64| BOUNDS.partition_point(|&bound| bound < value);
        assert_eq!(Histogram::default().quantile(0.5), None);
        for seed in 0..200 {
            let (mut random, mut histogram) = (fastrand::Rng::with_seed(seed), Histogram::default());
            histogram.observe(1e9);
            let earlier = histogram;
            let mut values: Vec<_> = (0..random.usize(1..300)).map(|_| 6e4f64.powf(random.f64())).collect();
            values.iter().for_each(|&value| histogram.observe(value));
            values.sort_by(f64::total_cmp);
            for share in [0.5, 0.99] {
                let exact = values[(share * values.len() as f64).ceil() as usize - 1];
                let estimate = histogram.since(&earlier).quantile(share).unwrap();
                assert_eq!(bucket(estimate), bucket(exact), "seed {seed}: {estimate} for {exact}");
            }
        }
    }
}
