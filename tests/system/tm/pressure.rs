//! Retries and queues stay bounded while something is broken.

use std::{
    pin::pin,
    time::{Duration, Instant},
};

use futures_util::{FutureExt, future::join};
use tutti_tests::{TestTc, eventually};
use tutti_tm::{
    Client, Error, Progress, Xid,
    v1::{LockSet, RegisterRequest, Verdict},
};
use uuid::Uuid;

use super::{
    assert_limit, assert_says,
    ledger::Ledger,
    relay::{Line, Relay},
};

/// How many attempts fit in `time` if the pauses start at `first_ms` and grow by `factor` up to `last_ms`.
fn most_attempts(time: Duration, first_ms: f64, factor: f64, last_ms: f64) -> usize {
    let pauses = std::iter::successors(Some(first_ms), |pause| Some(last_ms.min(pause * factor)));
    let mut left_ms = time.as_secs_f64() * 1000.0;
    let fits = |pause: &f64| {
        left_ms -= pause;
        left_ms >= 0.0
    };
    1 + pauses.take_while(fits).count()
}

#[tokio::test]
async fn a_failing_undo_is_retried_ever_more_slowly() {
    let tc = TestTc::start().await;
    let ledger = Ledger::new(&tc.client);
    ledger.answer_undo_with(Verdict::Retry);
    let tx = tc.client.begin("t").await.unwrap();
    tx.scope(ledger.write()).await.unwrap();
    let since = Instant::now();
    drop(tx);
    eventually("it has been retried", async || ledger.undo_orders() >= 6).await;
    // Jitter may halve a pause, and the coordinator counts whole milliseconds.
    let (orders, most) = (ledger.undo_orders(), most_attempts(since.elapsed(), 24.0, 2.0, 2400.0));
    assert!(orders <= most, "{orders} orders in {:?}", since.elapsed());
    ledger.answer_undo_with(Verdict::Done);
    tc.settled(&[]).await;
    assert_eq!(ledger.rows(), 0);
}

#[tokio::test]
async fn a_coordinator_that_is_down_is_not_hammered() {
    let tc = TestTc::start().await;
    let relay = Relay::to(&tc.server.url()).await;
    relay.set(Line::Down).await;
    let since = Instant::now();
    let client = Client::connect_lazy(&relay.url).unwrap();
    eventually("it has tried again", async || relay.accepted() >= 20).await;
    // When the peer hangs up at once, tonic dials a second time within the same attempt.
    let (attempts, most) = (relay.accepted(), 2 * most_attempts(since.elapsed(), 5.0, 1.5, 500.0));
    assert!(attempts <= most, "{attempts} attempts in {:?}", since.elapsed());
    relay.set(Line::Up).await;
    client.begin("t").await.unwrap().commit().await.unwrap();
}

#[tokio::test]
async fn the_queue_for_a_coordinator_that_is_down_or_not_reading_is_bounded_and_has_room_for_decisions() {
    let xid: Xid = "h:1:1".parse().unwrap();
    for line in [Line::Down, Line::Stalled] {
        let tc = TestTc::start().await;
        let relay = Relay::to(&tc.server.url()).await;
        let client = Client::builder(&relay.url).patience(Duration::from_secs(600)).connect().await.unwrap();
        let ledger = Ledger::new(&client);
        let (kept, undone) = (client.begin("t").await.unwrap(), client.begin("t").await.unwrap());
        undone.scope(ledger.write()).await.unwrap();
        // Once this is answered, the queue is empty.
        client.status(&xid).await.unwrap();
        relay.set(line).await;

        assert!(client.status(&xid).now_or_never().is_none(), "an abandoned request takes no room");
        let mut waiting: Vec<_> = (0..200_000).map(|_| Box::pin(client.status(&xid))).collect();
        assert!(waiting.iter_mut().all(|request| request.now_or_never().is_none()));
        let refused = client.begin("t").now_or_never();
        let Some(Err(Error::Unreachable(cause))) = refused else { panic!("{refused:?}") };
        assert_says(cause, "queue is full");

        let mut decisions = pin!(join(kept.commit(), undone.rollback()));
        assert!((&mut decisions).now_or_never().is_none());
        drop(waiting);
        relay.set(Line::Up).await;
        let (commit, rollback) = decisions.await;
        commit.unwrap();
        assert_eq!((rollback.progress, ledger.rows()), (Progress::Done, 0));
    }
}

#[tokio::test]
async fn an_oversized_request_is_refused_and_costs_nobody_the_connection() {
    let tc = TestTc::start().await;
    let relay = Relay::to(&tc.server.url()).await;
    let client = Client::connect(&relay.url).await.unwrap();
    let ledger = Ledger::new(&client);
    let (kept, undone) = (client.begin("t").await.unwrap(), client.begin("t").await.unwrap());
    for tx in [&kept, &undone] {
        tx.scope(ledger.write()).await.unwrap();
    }
    for (sets, keys, key_bytes, cause) in [
        (1, 2048, 65_536, "bytes is over the limit"),
        (1, 1_000_001, 0, "lock keys in one request"),
        (100_001, 1, 0, "lock sets"),
        (1, 1, 65_537, "bytes in a lock key"),
    ] {
        let set = LockSet { keys: vec!["k".repeat(key_bytes); keys], ..Default::default() };
        let request = RegisterRequest {
            xid: kept.xid().to_string(),
            branch_id: Uuid::new_v4().into(),
            resource: "db".into(),
            locks: vec![set; sets],
            ..Default::default()
        };
        assert_limit(&client.register(request).await.unwrap_err(), cause);
    }
    assert_limit(&client.begin("n".repeat(1025)).await.unwrap_err(), "name");
    kept.commit().await.unwrap();
    assert_eq!((undone.rollback().await.progress, ledger.rows()), (Progress::Done, 1));
    assert_eq!(relay.accepted(), 1);
}
