//! Transactions of every mode, played by a scripted participant.

use std::sync::{Arc, Mutex};

use tutti_tests::eventually;
use tutti_tm::{
    Transaction,
    participant::{Resource, Results, Serving},
    v1::{self, Action, Mode, State, Verdict},
};
use uuid::Uuid;

use super::{Scene, confirm};

const ERROR: &str = "card 4111 was <b id=planted>declined</b>";
const PAYLOAD: &str = r#"{"note":"<i id=planted>gift</i>"}"#;
const STATES: &str = "main tbody .badge";

/// Notes each order that it carries out. One that `fails` only ever tidies up.
struct Handler {
    fails: bool,
    done: Mutex<Vec<Action>>,
}

impl Resource for Handler {
    fn carry_out(&self, orders: Vec<v1::Order>, results: Results) {
        for order in orders {
            let v1::Order { xid, branch_id, action, round, .. } = order.clone();
            let mut result = v1::OrderResult { xid, branch_id, action, round, ..Default::default() };
            if self.fails && order.action() != Action::Forget {
                (result.message, result.detail) = ("its handler failed".into(), ERROR.into());
            } else {
                result.set_verdict(Verdict::Done);
                self.done.lock().unwrap().push(order.action());
            }
            results.send(result);
        }
    }
}

impl Scene {
    /// Adds a branch that has ended phase one, and serves its resource.
    async fn enrol(
        &self,
        tx: &Transaction,
        mode: Mode,
        resource: &str,
        fails: bool,
    ) -> (Arc<Handler>, Serving) {
        let handler = Arc::new(Handler { fails, done: Mutex::default() });
        let serving = self.client.serve(resource, handler.clone());
        let (xid, branch_id) = (tx.xid().to_string(), Vec::from(Uuid::new_v4()));
        let register = v1::RegisterRequest {
            xid: xid.clone(),
            branch_id: branch_id.clone(),
            resource: resource.into(),
            mode: mode.into(),
            payload: PAYLOAD.into(),
            ..Default::default()
        };
        self.client.register(register).await.unwrap();
        if mode != Mode::Message {
            self.client.report(v1::ReportRequest { xid, branch_id, committed: true, ..Default::default() });
        }
        (handler, serving)
    }
}

#[tokio::test]
#[ignore = "needs Chromium: use tests/run"]
async fn a_mixed_transaction_is_told_in_each_modes_words() {
    let scene = Scene::start().await;
    let browser = scene.browse("").await;
    for (commits, states, bars, last_event) in [
        (
            true,
            ["Committed", "Confirmed", "Committed", "Committed", "Delivered"],
            ["Cleaning up", "Confirming", "Cleaning up", "Committing", "Delivering"],
            "delivered to ship",
        ),
        (
            false,
            ["Undone", "Cancelled", "Compensated", "Rolled back", "Dropped"],
            ["Undoing", "Cancelling", "Compensating", "Rolling back", "Dropped"],
            "dropped for ship",
        ),
    ] {
        let (tx, mut served) = (scene.write("order").await, Vec::new());
        for (mode, resource) in [
            (Mode::Tcc, "reserve/tcc-1"),
            (Mode::Saga, "book/saga"),
            (Mode::Xa, "ledger/xa-1"),
            (Mode::Message, "ship/message"),
        ] {
            served.push(scene.enrol(&tx, mode, resource, false).await);
        }
        let xid = tx.xid().clone();
        browser.go(&format!("transactions/{xid}")).await;
        browser.sees(STATES, "Prepared").await;
        assert_eq!(browser.texts(STATES).await, ["Ready", "Tried", "Done", "Prepared", "Scheduled"]);
        assert_eq!(browser.texts(".lane .mode").await, ["TCC", "Saga", "XA", "Message"]);
        if commits {
            tx.commit().await.unwrap();
        } else {
            tx.rollback().await;
        }
        eventually("it settles", async || scene.client.status(&xid).await.unwrap().settled).await;
        browser.polls().await;
        browser.sees(".events", last_event).await;
        assert_eq!(browser.texts(STATES).await, states);
        let titles = "[...document.querySelectorAll('.bar:not(:has(+ .bar))')].slice(1).map(it => it.title.split(' · ')[0])";
        assert_eq!(browser.eval(titles).await, serde_json::json!(bars));
    }
}

#[tokio::test]
#[ignore = "needs Chromium: use tests/run"]
async fn a_failing_confirm_shows_its_error_and_is_skipped() {
    let scene = Scene::start().await;
    let tx = scene.begin("pay").await;
    let (charge, _charging) = scene.enrol(&tx, Mode::Tcc, "charge/tcc", true).await;
    let (ship, _shipping) = scene.enrol(&tx, Mode::Message, "ship/message", false).await;
    let (committed, browser) = tokio::join!(tx.commit(), scene.browse(""));
    committed.unwrap();
    browser.click("main .notice a", "Review").await;
    browser.click("main .byline a", "pay").await;
    browser.sees("h1 .badge", "Needs attention").await;
    assert_eq!(browser.texts("h1 .badge").await, ["Committed", "Needs attention"]);
    assert_eq!(browser.texts(".difference h2").await, ["The confirm keeps failing: its handler failed"]);
    assert_eq!(browser.texts(".difference .value").await, [ERROR, PAYLOAD]);
    assert_eq!(browser.texts("main button").await, ["Retry the confirm…", "Skip the confirm…"]);

    browser.click("main button", "Skip").await;
    browser.sees("dialog", "stays reserved").await;
    assert!(browser.texts("#planted").await.is_empty());
    let said =
        browser.eval("(main.innerHTML + document.querySelector('dialog').innerText).toLowerCase()").await;
    assert!(
        !["roll back", "rolled", "rolling", "undo"].iter().any(|it| said.to_string().contains(it)),
        "{said}"
    );
    assert_eq!(*ship.done.lock().unwrap(), [], "a message waits for the confirm");
    confirm(&browser).await;
    browser.sees(STATES, "Delivered").await;
    assert_eq!(browser.texts("h1 .badge, main tbody .badge").await, ["Committed", "Skipped", "Delivered"]);
    browser.sees(".facts", "An operator skipped1 branch").await;
    eventually("it is forgotten", async || *charge.done.lock().unwrap() == [Action::Forget]).await;

    browser.click("main a", "Audit trail").await;
    browser.sees("main details", PAYLOAD).await;
    assert_eq!(browser.texts(STATES).await, ["Skip"]);
}

#[tokio::test]
#[ignore = "needs Chromium: use tests/run"]
async fn only_a_resource_that_nobody_serves_can_be_abandoned() {
    let scene = Scene::start().await;
    let tx = scene.write("order").await;
    let (xid, (_, serving)) = (tx.xid().clone(), scene.enrol(&tx, Mode::Saga, "book/saga", true).await);
    drop(tx);
    let browser = scene.browse(&format!("transactions/{xid}")).await;
    browser.sees(".events", "the compensation failed").await;
    assert!(browser.texts(".unserved").await.is_empty());

    drop(serving);
    browser.sees(".unserved", "book").await;
    // Paused, or a difference could come and move the button from under the click.
    browser.press("p").await;
    browser.click(".unserved button", "Abandon").await;
    browser.sees("dialog", "what the step did stays done").await;
    browser.press("grace").await;
    browser.click("dialog [type=submit]", "Abandon").await;
    browser.sees("dialog [type=checkbox]:focus:invalid", "").await;
    assert_eq!(scene.bodies().await, ["written", "written"]);
    browser.click("dialog [type=checkbox]", "").await;
    browser.click("dialog [type=submit]", "Abandon").await;
    browser.sees("h1 .badge", "Resolved").await;
    assert_eq!(scene.bodies().await, ["old", "old"]);
    assert_eq!(scene.client.status(&xid).await.unwrap().state(), State::Resolved);
    browser.sees(".events", "grace (unverified) gave up book/saga").await;
    assert!(browser.texts(".unserved").await.is_empty());
}
