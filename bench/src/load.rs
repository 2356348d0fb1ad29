//! Drives a workload from many callers, and times it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use serde::Serialize;
use tokio::{task::JoinSet, time::timeout};

/// How long the last transactions and their phase two may take.
pub const DRAIN_LIMIT: Duration = Duration::from_secs(120);

/// One workload on one system, ready to be called.
pub trait Load: Send + Sync + 'static {
    /// Identifies a transaction, for `drain`.
    type Receipt: Send;

    /// Runs one transaction, until its caller has the answer.
    fn transact(&self) -> impl Future<Output = Result<Self::Receipt>> + Send;

    /// Waits until no work is left in the background, given each caller's last transaction.
    async fn drain(&self, last: Vec<Self::Receipt>) -> Result<()>;
}

#[derive(Clone, Copy)]
pub struct Plan {
    pub callers: u32,
    pub duration: Duration,
}

impl Plan {
    pub fn warm_up(self) -> Self {
        Self { duration: self.duration / 5, ..self }
    }
}

#[derive(Clone, Serialize)]
pub struct Measurement {
    pub callers: u32,
    /// Successful transactions, over the time until the last one's phase two was done.
    pub per_second: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
    /// Counts the warm-up too.
    pub failed: u64,
    /// The coordinator's peak, if there is one.
    pub rss_mb: Option<f64>,
}

#[derive(Default)]
pub struct Tally {
    pub latencies: Vec<Duration>,
    pub failed: u64,
    pub an_error: Option<anyhow::Error>,
    /// Until the last phase two was done.
    pub elapsed: Duration,
}

impl Measurement {
    pub fn new(plan: Plan, warm_up: Tally, measured: Tally) -> Result<Self> {
        let Tally { mut latencies, failed, an_error, elapsed } = measured;
        if let Some(error) = an_error.or(warm_up.an_error) {
            eprintln!("One of the failures: {error:#}");
        }
        if latencies.is_empty() {
            bail!("no transaction succeeded");
        }
        latencies.sort_unstable();
        let percentile = |p: usize| latencies[(latencies.len() - 1) * p / 100].as_secs_f64() * 1e3;
        Ok(Self {
            callers: plan.callers,
            per_second: latencies.len() as f64 / elapsed.as_secs_f64(),
            p50_ms: percentile(50),
            p99_ms: percentile(99),
            failed: failed + warm_up.failed,
            rss_mb: None,
        })
    }
}

/// Warms up, then measures.
pub async fn measure(load: &Arc<impl Load>, plan: Plan) -> Result<Measurement> {
    let warm_up = run(load, plan.warm_up()).await?;
    Measurement::new(plan, warm_up, run(load, plan).await?)
}

pub async fn run(load: &Arc<impl Load>, plan: Plan) -> Result<Tally> {
    let start = Instant::now();
    let end = start + plan.duration;
    let callers: JoinSet<_> = (0..plan.callers).map(|_| call_until(Arc::clone(load), end)).collect();
    let finish = async {
        let (mut total, mut receipts) = (Tally::default(), Vec::new());
        for (tally, receipt) in callers.join_all().await {
            total.latencies.extend(tally.latencies);
            total.failed += tally.failed;
            total.an_error = total.an_error.or(tally.an_error);
            receipts.extend(receipt);
        }
        load.drain(receipts).await?;
        Ok(Tally { elapsed: start.elapsed(), ..total })
    };
    timeout(plan.duration + DRAIN_LIMIT, finish).await.context("the transactions never finished")?
}

async fn call_until<L: Load>(load: Arc<L>, end: Instant) -> (Tally, Option<L::Receipt>) {
    let (mut tally, mut last) = (Tally::default(), None);
    let mut start = Instant::now();
    while start < end {
        let result = load.transact().await;
        let now = Instant::now();
        match result {
            Ok(receipt) => {
                tally.latencies.push(now - start);
                last = Some(receipt);
            }
            Err(error) => {
                tally.failed += 1;
                tally.an_error.get_or_insert(error);
            }
        }
        start = now;
    }
    (tally, last)
}
