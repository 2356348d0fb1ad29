//! Actions and steps with no database.

use std::sync::Arc;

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

impl TccAction for Remote {
    const NAME: &str = "remote";
    type On = External;
    type Args = String;
    type Output = usize;
    type Error = &'static str;

    async fn attempt(&self, step: &mut Step<External>, name: &String) -> Result<usize, Self::Error> {
        self.run(step, name).await
    }

    async fn confirm(
        &self,
        step: &mut Step<External>,
        name: &String,
        output: &usize,
    ) -> Result<(), Self::Error> {
        self.note(step, format!("{name}:{output}"));
        Ok(())
    }

    async fn cancel(
        &self,
        step: &mut Step<External>,
        name: &String,
        output: Option<&usize>,
    ) -> Result<(), Self::Error> {
        self.compensate(step, name, output).await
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

/// An action that another instance serves, and one to call, which gets none of `tc`'s orders.
async fn two_instances(tc: &TestTc, remote: &Remote) -> [Tcc<Remote>; 2] {
    [&tc.client, &TestTc::start().await.client].map(|client| Tcc::external(client, remote.clone()).unwrap())
}

#[tokio::test]
async fn another_instance_confirms_with_the_trys_output() {
    let (tc, remote, _) = open().await;
    let [_elsewhere, tcc] = two_instances(&tc, &remote).await;
    let global = tc.client.begin("test").await.unwrap();
    assert_eq!(global.scope(tcc.call("abc".into())).await.unwrap(), 3);
    global.commit().await.unwrap();
    tc.settled(&[]).await;
    remote.hears("do:abc confirm:abc:3").await;
}

#[tokio::test]
async fn a_try_that_never_reported_fails_its_probe_and_is_cancelled() {
    let (tc, remote, _) = open().await;
    let tcc = Tcc::external(&tc.client, remote.clone()).unwrap();
    let global =
        fence::registered(&tc.client, tcc.resource_id(), uuid::Uuid::now_v7(), r#"{"v":1,"args":"a"}"#);
    global.await.commit().await.unwrap_err();
    tc.settled(&[]).await;
    remote.hears("undo:a:None").await;
}

#[tokio::test]
async fn a_try_that_lands_after_its_cancel_ran_elsewhere_is_cancelled_again() {
    let (tc, remote, _) = open().await;
    let [_elsewhere, tcc] = two_instances(&tc, &remote).await;
    let global = tc.client.begin("test").await.unwrap();
    let call = tokio::spawn(global.scope(async move { tcc.call("slow".into()).await }));
    remote.hears("do:slow").await;
    global.rollback().await;
    tc.settled(&[]).await;
    remote.answer.notify_one();
    assert!(matches!(call.await.unwrap(), Err(CallError::Coordinator(_))));
    remote.hears("do:slow undo:slow:None undo:slow:Some(4)").await;
}
