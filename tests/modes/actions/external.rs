//! Steps with no database.

use std::sync::{Arc, Mutex};

use tokio::sync::Notify;
use tutti_rm::{CallError, External};

use super::*;

/// An API that logs its calls, with the end of their keys.
#[derive(Clone, Default)]
struct Remote {
    calls: Arc<Mutex<Vec<String>>>,
    answer: Arc<Notify>,
}

impl Remote {
    fn note(&self, step: &Step<External>, what: String) {
        let phase = step.idempotency_key().replace(&format!("{}-", step.id()), "");
        self.calls.lock().unwrap().push(format!("{phase}:{what}"));
    }

    async fn hears(&self, calls: &str) {
        eventually(calls, async || self.calls.lock().unwrap().join(" ") == calls).await;
    }
}

impl SagaStep for Remote {
    const NAME: &str = "remote";
    type On = External;
    type Args = String;
    type Output = usize;
    type Error = &'static str;

    async fn run(&self, step: &mut Step<External>, name: &String) -> Result<usize, Self::Error> {
        self.note(step, name.clone());
        match name.as_str() {
            "lost" => return Err("no answer"),
            "slow" => self.answer.notified().await,
            _ => {}
        }
        Ok(name.len())
    }

    async fn compensate(
        &self,
        step: &mut Step<External>,
        name: &String,
        output: Option<&usize>,
    ) -> Result<(), Self::Error> {
        self.note(step, format!("{name}:{output:?}"));
        Ok(())
    }
}

async fn open() -> (TestTc, Remote, Saga<Remote>) {
    let (tc, remote) = (TestTc::start().await, Remote::default());
    let saga = Saga::external(&tc.client, remote.clone()).unwrap();
    (tc, remote, saga)
}

#[tokio::test]
async fn a_step_with_an_unknown_result_dooms_and_is_compensated_first() {
    let (tc, remote, saga) = open().await;
    let global = tc.client.begin("test").await.unwrap();
    global.scope(saga.call("a".into())).await.unwrap();
    assert!(matches!(global.scope(saga.call("lost".into())).await, Err(CallError::Failed("no answer"))));
    global.commit().await.unwrap_err();
    remote.hears("do:a do:lost undo:lost:None undo:a:Some(1)").await;
}

#[tokio::test]
async fn a_step_outlives_its_dropped_caller_and_its_undo_waits_for_it() {
    let (tc, remote, saga) = open().await;
    let global = tc.client.begin("test").await.unwrap();
    let call = async {
        tokio::select! {
            _ = saga.call("slow".into()) => panic!("it has no answer yet"),
            () = remote.hears("do:slow") => {}
        }
    };
    global.scope(call).await;
    global.context().ensure_open().unwrap_err();
    let rolls_back =
        async || tc.client.status(global.xid()).await.unwrap().state() != tutti_tm::v1::State::Active;
    eventually("it rolls back", rolls_back).await;
    remote.answer.notify_one();
    tc.settled(&[]).await;
    remote.hears("do:slow undo:slow:Some(4)").await;
}

#[tokio::test]
async fn a_step_that_ends_after_its_undo_ran_elsewhere_is_undone_again() {
    let (tc, remote, _elsewhere) = open().await;
    // A step is served on one client, and registers through its caller's.
    let apart = TestTc::start().await;
    let saga = Saga::external(&apart.client, remote.clone()).unwrap();
    let global = tc.client.begin("test").await.unwrap();
    let call = tokio::spawn(global.scope(async move { saga.call("slow".into()).await }));
    remote.hears("do:slow").await;
    global.rollback().await;
    remote.hears("do:slow undo:slow:None").await;
    remote.answer.notify_one();
    assert!(matches!(call.await.unwrap(), Err(CallError::Coordinator(_))));
    remote.hears("do:slow undo:slow:None undo:slow:Some(4)").await;
}
