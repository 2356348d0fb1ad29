//! How a transaction ends, in one process.

use std::{future::pending, time::Duration};

use futures_util::FutureExt;
use tokio::sync::oneshot;
use tutti_tests::{TestTc, eventually};
use tutti_tm::{
    Error, Options, Progress, Propagation, Scope, TxError,
    v1::{State, Verdict},
};

use super::{assert_says, ledger::Ledger, rolled_back, xid};

async fn start() -> (TestTc, Ledger) {
    let tc = TestTc::start().await;
    let ledger = Ledger::new(&tc.client);
    (tc, ledger)
}

async fn write_and_fail(ledger: &Ledger) -> Result<(), &'static str> {
    ledger.write().await.unwrap();
    Err("no stock")
}

#[tokio::test]
async fn ok_commits() {
    let (tc, ledger) = start().await;
    let xid = tc.client.transaction("t", async { ledger.write().await.map(|()| xid()) }).await.unwrap();
    let outcome = tc.client.settled(&xid).await.unwrap();
    assert_eq!((outcome.state(), outcome.settled, ledger.rows()), (State::Committed, true, 1));
    assert!(tutti_tm::scope().is_none());
}

#[tokio::test]
async fn an_error_comes_back_once_everything_is_undone() {
    let (tc, ledger) = start().await;
    let error = tc.client.transaction("t", write_and_fail(&ledger)).await.unwrap_err();
    assert_eq!(
        (error.to_string().as_str(), error.rollback().unwrap().progress),
        ("no stock", Progress::Done)
    );
    assert_eq!(ledger.rows(), 0);
}

#[tokio::test]
async fn a_panic_goes_on_once_everything_is_undone() {
    let (tc, ledger) = start().await;
    let body = async { write_and_fail(&ledger).await.inspect_err(|_| panic!("a bug")) };
    let panic = std::panic::AssertUnwindSafe(tc.client.transaction("t", body)).catch_unwind().await;
    assert_eq!((panic.unwrap_err().downcast_ref(), ledger.rows()), (Some(&"a bug"), 0));
}

#[tokio::test]
async fn a_drop_rolls_back() {
    let (tc, ledger) = start().await;
    let (written, stop) = oneshot::channel();
    let body = async {
        ledger.write().await?;
        written.send(xid()).unwrap();
        pending::<Result<(), Error>>().await
    };
    let xid = tokio::select! {
        result = tc.client.transaction("t", body) => panic!("{result:?}"),
        xid = stop => xid.unwrap(),
    };
    let outcome = tc.client.settled(&xid).await.unwrap();
    assert_eq!((outcome.state(), outcome.timed_out, ledger.rows()), (State::RolledBack, false, 0));
}

#[tokio::test]
async fn a_time_out_stops_the_body() {
    let (tc, ledger) = start().await;
    let body = async {
        ledger.write().await?;
        pending::<Result<(), Error>>().await
    };
    let rollback =
        rolled_back(tc.client.transaction(Options::new("t").timeout(Duration::from_secs(1)), body).await);
    assert_eq!((rollback.timed_out, ledger.rows()), (true, 0));
}

#[tokio::test]
async fn a_commit_after_the_time_out_is_told_so() {
    let (tc, _) = start().await;
    let tx = tc.client.begin(Options::new("t").timeout(Duration::ZERO)).await.unwrap();
    tc.client.settled(tx.xid()).await.unwrap();
    assert!(rolled_back(tx.commit().await).timed_out);
}

#[tokio::test]
async fn a_stuck_rollback_is_never_called_rolled_back() {
    let (tc, ledger) = start().await;
    ledger.answer_undo_with(Verdict::Stuck);
    let error = tc.client.transaction("t", write_and_fail(&ledger)).await.unwrap_err();
    assert_eq!(error.body_error(), Some(&"no stock"));
    assert_says(&error, "needs attention");

    let tx = tc.client.begin("t").await.unwrap();
    tx.scope(ledger.write()).await.unwrap();
    tx.context().doom(&"é".repeat(100_000)).await;
    assert!(matches!(tx.commit().await, Err(TxError::NeedsAttention(_))));
}

#[tokio::test]
async fn a_slow_rollback_is_reported_as_under_way() {
    let (tc, ledger) = start().await;
    ledger.answer_undo_with(Verdict::Retry);
    let error = tc.client.transaction("t", write_and_fail(&ledger)).await.unwrap_err();
    assert_eq!((error.rollback().unwrap().progress, ledger.rows()), (Progress::UnderWay, 1));
}

#[tokio::test]
async fn each_propagation_mode_runs_where_it_should() {
    use Propagation::*;
    let (tc, _) = start().await;
    for (mode, alone, nested) in [
        (Required, "new", "outer"),
        (RequiresNew, "new", "new"),
        (Supports, "local", "outer"),
        (NotSupported, "local", "local"),
        (Mandatory, "refused", "outer"),
        (Never, "local", "refused"),
    ] {
        let place = async || {
            let outer = tutti_tm::current().map(|context| context.xid().clone());
            let body = async { Ok::<_, ()>(tutti_tm::scope()) };
            match tc.client.transaction(Options::new("inner").propagation(mode), body).await {
                Ok(Some(Scope::Global(context))) if Some(context.xid()) == outer.as_ref() => "outer",
                Ok(Some(Scope::Global(_))) => "new",
                Ok(Some(Scope::Local)) => "local",
                Err(TxError::NotBegun(Error::Usage(_))) => "refused",
                other => panic!("{other:?}"),
            }
        };
        let inside = tc.client.transaction("outer", place().map(Ok::<_, ()>)).await.unwrap();
        assert_eq!((place().await, inside), (alone, nested), "{mode:?}");
    }
}

#[tokio::test]
async fn a_new_transaction_and_its_caller_end_apart() {
    let (tc, ledger) = start().await;
    let apart = || Options::new("inner").propagation(Propagation::RequiresNew);
    let outer = async {
        tc.client.transaction(apart(), ledger.write()).await.unwrap();
        tc.client.transaction(apart(), write_and_fail(&ledger)).await.unwrap_err();
        write_and_fail(&ledger).await
    };
    tc.client.transaction("outer", outer).await.unwrap_err();
    assert_eq!(ledger.rows(), 1);
}

#[tokio::test]
async fn a_swallowed_failure_dooms_only_if_it_or_its_callees_wrote() {
    let (tc, ledger) = start().await;
    let tc = &tc.client;
    let beside_a_write = async {
        let lookup =
            tc.transaction("lookup", ledger.write().map(|_| ()).then(|()| async { Ok::<_, ()>(()) }));
        let (written, missing) = tokio::join!(lookup, tc.transaction("miss", async { Err::<(), _>(()) }));
        assert!(matches!(missing, Err(TxError::Failed { rollback: None, .. })));
        written
    };
    tc.transaction("outer", beside_a_write).await.unwrap();

    let above_a_write = async {
        let middle = tc.transaction("inner", ledger.write()).map(|_| Err::<(), _>(()));
        tc.transaction("middle", middle).await.unwrap_err();
        assert!(matches!(ledger.write().await, Err(Error::Closed { .. })));
        Ok::<_, ()>(())
    };
    assert_says(rolled_back(tc.transaction("outer", above_a_write).await), "`middle` returned an error");

    let dropped = async {
        let (written, stop) = oneshot::channel();
        let inner = ledger.write().then(|_| written.send(()).map(|()| pending::<Result<(), ()>>()).unwrap());
        tokio::select! { _ = tc.transaction("inner", inner) => unreachable!(), _ = stop => Ok::<_, ()>(()) }
    };
    assert_says(rolled_back(tc.transaction("outer", dropped).await), "was dropped");
    assert_eq!(ledger.rows(), 1);
}

#[tokio::test]
async fn a_branch_that_comes_after_its_function_failed_dooms() {
    let (tc, _) = start().await;
    let outer = async {
        let inner =
            tc.client.transaction("inner", async { Err::<(), _>(tutti_tm::current().unwrap()) }).await;
        inner.unwrap_err().body_error().unwrap().note_branch();
        Ok::<_, ()>(())
    };
    assert_says(rolled_back(tc.client.transaction("outer", outer).await), "went on after");
}

#[tokio::test]
async fn spawn_carries_the_scope_and_tokio_spawn_does_not() {
    let (tc, ledger) = start().await;
    let body = async {
        assert!(tokio::spawn(async { tutti_tm::scope() }).await.unwrap().is_none());
        let ledger = ledger.clone();
        tutti_tm::spawn(async move { ledger.write().await }).await.unwrap()
    };
    tc.client.transaction("t", body).await.unwrap();
    assert_eq!(ledger.rows(), 1);
    let local = tutti_tm::local(async { tutti_tm::spawn(async { tutti_tm::scope() }).await }).await;
    assert!(matches!(local, Ok(Some(Scope::Local))));
}

#[tokio::test]
async fn a_task_left_running_rolls_back_and_stays_bound() {
    let (tc, ledger) = start().await;
    let (go, wait) = oneshot::channel();
    let mut task = None;
    let body = async {
        let late = ledger.clone();
        task = Some(tutti_tm::spawn(async move { wait.then(|_| late.write()).await }));
        ledger.write().await
    };
    assert_says(rolled_back(tc.client.transaction("t", body).await), "still outstanding");
    go.send(()).unwrap();
    assert!(matches!(task.unwrap().await, Ok(Err(Error::Closed { .. }))));
    assert_eq!(ledger.rows(), 0);
}

#[tokio::test]
async fn a_task_that_panics_after_writing_dooms() {
    let (tc, ledger) = start().await;
    let writer = ledger.clone();
    let task = async move { writer.write().await.inspect(|()| panic!("a bug")) };
    let body = async { tutti_tm::spawn(task).await.err().ok_or(()) };
    assert_says(rolled_back(tc.client.transaction("t", body).await), "a spawned task panicked");
    assert_eq!(ledger.rows(), 0);
}

#[tokio::test]
async fn a_committed_context_takes_no_more_work() {
    let (tc, _) = start().await;
    let context = tc.client.transaction("t", async { tutti_tm::current().ok_or(()) }).await.unwrap();
    assert_says(context.ensure_open().unwrap_err(), "has ended");
}

#[tokio::test]
async fn a_participant_joins_by_xid_under_the_same_rule() {
    let (tc, ledger) = start().await;
    let other = tc.connect().await;
    let tx = tc.client.begin("t").await.unwrap();
    other.join(tx.xid().clone(), ledger.write()).await.unwrap();
    other.join(tx.xid().clone(), write_and_fail(&ledger)).await.unwrap_err();
    assert_says(rolled_back(tx.commit().await), "returned an error");
    eventually("both rows are undone", async || ledger.rows() == 0).await;
}
