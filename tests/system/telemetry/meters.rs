//! The clients' metrics, as a recorder sees them.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use metrics::{
    Counter, CounterFn, Gauge, GaugeFn, Histogram, HistogramFn, Key, KeyName, Metadata, Recorder,
    SharedString, Unit,
};
use sqlx::{Executor, Sqlite};
use tutti_rm::AtOptions;
use tutti_tests::{
    Kind, TestDb, TestTc, eventually,
    relay::{Line, Relay},
};
use tutti_tm::{Client, Progress};

/// The value of each series, or how many samples a histogram has.
#[derive(Default)]
pub struct Readings {
    series: Mutex<BTreeMap<String, Arc<Reading>>>,
    /// The name and type of each metric that has a description.
    pub described: Mutex<BTreeMap<String, &'static str>>,
}

#[derive(Default)]
struct Reading(Mutex<f64>);

impl Readings {
    fn reading(&self, key: &Key) -> Arc<Reading> {
        let labels: String =
            key.labels().map(|label| format!(" {}={}", label.key(), label.value())).collect();
        self.series.lock().unwrap().entry(format!("{}{labels}", key.name())).or_default().clone()
    }

    fn describe(&self, name: &KeyName, kind: &'static str) {
        self.described.lock().unwrap().insert(name.as_str().into(), kind);
    }

    /// One line for each series: its name, its labels and its value.
    pub fn lines(&self) -> Vec<String> {
        let series = self.series.lock().unwrap();
        series.iter().map(|(name, reading)| format!("{name} {}", reading.0.lock().unwrap())).collect()
    }

    async fn show(&self, line: &str) {
        eventually(line, async || self.lines().iter().any(|it| it == line)).await;
    }
}

impl Recorder for Readings {
    fn describe_counter(&self, name: KeyName, _: Option<Unit>, _: SharedString) {
        self.describe(&name, "counter");
    }

    fn describe_gauge(&self, name: KeyName, _: Option<Unit>, _: SharedString) {
        self.describe(&name, "gauge");
    }

    fn describe_histogram(&self, name: KeyName, _: Option<Unit>, _: SharedString) {
        self.describe(&name, "histogram");
    }

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.reading(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.reading(key))
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(self.reading(key))
    }
}

impl GaugeFn for Reading {
    fn increment(&self, value: f64) {
        *self.0.lock().unwrap() += value;
    }

    fn decrement(&self, value: f64) {
        *self.0.lock().unwrap() -= value;
    }

    fn set(&self, value: f64) {
        *self.0.lock().unwrap() = value;
    }
}

impl CounterFn for Reading {
    fn increment(&self, value: u64) {
        GaugeFn::increment(self, value as f64);
    }

    fn absolute(&self, value: u64) {
        self.set(value as f64);
    }
}

impl HistogramFn for Reading {
    fn record(&self, seconds: f64) {
        assert!(seconds > 0.0);
        GaugeFn::increment(self, 1.0);
    }
}

/// Goes through every kind of event. The recorder is this thread's, so the runtime must have no other.
pub async fn eventful_day() -> Readings {
    const ADD: &str = "UPDATE t SET n = n + 1 WHERE id = 1";
    let readings = Readings::default();
    let recording = metrics::set_default_local_recorder(&readings);
    let (tc, db) = (TestTc::start().await, TestDb::new(Kind::Sqlite).await);
    db.execute("CREATE TABLE t (id BIGINT PRIMARY KEY, n BIGINT); INSERT INTO t VALUES (1, 0)").await;
    let options = AtOptions::new().lock_wait(Duration::from_millis(500));
    let pool = options.wrap(&tc.client, db.pool::<Sqlite>().await).await.unwrap();
    let holding = async || {
        let global = tc.client.begin("holder").await.unwrap();
        global.scope(pool.execute(ADD)).await.unwrap();
        global
    };

    let holder = holding().await;
    tc.client.transaction("waiter", pool.execute(ADD)).await.unwrap_err();
    holder.commit().await.unwrap();
    drop(holding().await);
    tc.settled(&[&db]).await;
    pool.execute(ADD).await.unwrap_err();
    tc.client.transaction("refused", pool.fetch_optional("DROP TABLE t")).await.unwrap_err();
    let stuck = holding().await;
    db.execute(ADD).await;
    assert_eq!(stuck.rollback().await.progress, Progress::NeedsAttention);

    let relay = Relay::to(&tc.server.url()).await;
    let far = Client::builder(&relay.url).patience(Duration::from_secs(2)).connect().await.unwrap();
    let unanswered = far.begin("unanswered").await.unwrap();
    readings.show("tutti_client_connections 2").await;
    relay.set(Line::Stalled).await;
    unanswered.commit().await.unwrap_err();
    relay.set(Line::Down).await;
    readings.show("tutti_client_connections 1").await;
    far.begin("cut off").await.unwrap_err();
    relay.set(Line::Up).await;
    readings.show("tutti_client_connections 2").await;
    drop((far, pool, tc));
    readings.show("tutti_client_connections 0").await;
    drop(recording);
    readings
}

#[tokio::test]
async fn every_event_is_counted_once_under_labels_of_our_own() {
    let readings = eventful_day().await;
    assert_eq!(
        readings.lines(),
        [
            "tutti_client_branches_total mode=at 3",
            "tutti_client_connections 0",
            "tutti_client_lock_wait_duration_seconds 1",
            "tutti_client_orders_total action=commit verdict=done 1",
            "tutti_client_orders_total action=forget verdict=done 1",
            "tutti_client_orders_total action=rollback verdict=done 1",
            "tutti_client_orders_total action=rollback verdict=stuck 1",
            "tutti_client_reconnects_total 1",
            "tutti_client_refused_statements_total cause=no_scope 1",
            "tutti_client_refused_statements_total cause=unsupported 1",
            "tutti_client_request_failures_total cause=lock_busy 1",
            "tutti_client_request_failures_total cause=lock_timeout 1",
            "tutti_client_request_failures_total cause=unreachable 2",
            "tutti_client_transaction_duration_seconds outcome=committed 1",
            "tutti_client_transaction_duration_seconds outcome=dropped 1",
            "tutti_client_transaction_duration_seconds outcome=needs_attention 1",
            "tutti_client_transaction_duration_seconds outcome=not_begun 1",
            "tutti_client_transaction_duration_seconds outcome=rolled_back 2",
            "tutti_client_transaction_duration_seconds outcome=unknown 1",
        ]
    );
}
