//! After-commit messages.

use futures_util::FutureExt;
use tokio::sync::mpsc;
use tutti_rm::{Delivery, Topic};
use tutti_tc::{Config, Server};

use super::*;

const NUMBERS: Topic<f64> = Topic::new("numbers").timeout(Duration::from_millis(200));

#[tokio::test]
async fn only_a_committed_message_is_delivered_even_after_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let start = async || {
        let mut config = Config::new(folder.path());
        config.listen.set_port(0);
        let server = Server::start(config).await.unwrap();
        (Client::connect(server.url()).await.unwrap(), server)
    };
    let (client, server) = start().await;
    let [kept, dropped] = [client.begin("test").await.unwrap(), client.begin("test").await.unwrap()];
    let xid = kept.xid().clone();
    kept.scope(NUMBERS.send(&1.5)).await.unwrap();
    dropped.scope(NUMBERS.send(&2.5)).await.unwrap();
    kept.commit().await.unwrap();
    dropped.rollback().await;
    server.stop().await;

    let ((client, server), (sender, mut received)) = (start().await, mpsc::unbounded_channel());
    let _serving =
        NUMBERS.handle(&client, move |delivery| std::future::ready(sender.send(delivery))).unwrap();
    tutti_test::settle(&server, tutti_tests::PATIENCE).await.unwrap();
    let delivery = received.try_recv().unwrap();
    assert_eq!((delivery.xid, delivery.message, received.is_empty()), (xid, 1.5, true));
}

#[tokio::test]
async fn a_hanging_handler_is_retried_under_one_id_and_delays_no_other() {
    let (tc, (sender, mut ids)) = (impatient().await, mpsc::unbounded_channel());
    let handler = move |delivery: Delivery<f64>| {
        let sender = sender.clone();
        async move {
            if delivery.message < 0.0 {
                sender.send(delivery.id)?;
                std::future::pending::<()>().await;
            }
            anyhow::Ok(())
        }
    };
    let _serving = NUMBERS.handle(&tc.client, handler).unwrap();
    let send = async |number: f64| {
        let global = tc.client.begin("test").await.unwrap();
        let xid = global.xid().clone();
        global.scope(NUMBERS.send(&number)).await.unwrap();
        global.commit().await.map(|()| xid).unwrap()
    };
    let hanging = send(-1.0).await;
    assert!(trouble(&tc, &hanging).await.to_string().contains("did not end within 200ms"));
    assert_eq!(ids.try_recv().unwrap(), ids.try_recv().unwrap());
    assert!(tc.client.settled(&send(1.0).await).await.unwrap().settled);
    skip(&tc, &hanging).await;
    tc.settled(&[]).await;
}

#[tokio::test]
async fn a_bad_name_or_value_is_refused_before_anything_happens() {
    let tc = TestTc::start().await;
    let global = tc.client.begin("test").await.unwrap();
    let error = global.scope(NUMBERS.send(&f64::NAN)).await.unwrap_err().to_string();
    assert!(error.contains("would not read back"), "{error}");
    let error = global.scope(Topic::new("a/b").send(&())).await.unwrap_err().to_string();
    assert!(error.contains("\"a/b\" cannot name"), "{error}");
    global.commit().await.unwrap();
    tc.settled(&[]).await;
}

#[tokio::test]
async fn more_hanging_handlers_than_places_hold_up_no_other() {
    const PATIENT: Topic<bool> = Topic::new("patient").timeout(Duration::from_secs(3600));
    const HANGING: usize = 70;
    let (tc, started) = (TestTc::start().await, tokio::sync::watch::Sender::new(0));
    let counter = started.clone();
    let handler = move |delivery: Delivery<bool>| {
        counter.send_modify(|count| *count += 1);
        async move { if delivery.message { std::future::pending().await } else { anyhow::Ok(()) } }
    };
    let _serving = PATIENT.handle(&tc.client, handler).unwrap();
    let send = async |hangs: bool| {
        let global = tc.client.begin("test").await.unwrap();
        let xid = global.xid().clone();
        global.scope(PATIENT.send(&hangs)).await.unwrap();
        global.commit().await.map(|()| xid).unwrap()
    };
    futures_util::future::join_all((0..HANGING).map(|_| send(true))).await;
    eventually("all have started", async || *started.borrow() == HANGING).await;
    assert!(tc.client.settled(&send(false).await).await.unwrap().settled);
}

#[tokio::test]
async fn a_dropped_send_dooms() {
    let tc = TestTc::start().await;
    let global = tc.client.begin("test").await.unwrap();
    assert!(global.scope(NUMBERS.send(&1.0)).now_or_never().is_none());
    let error = global.commit().await.unwrap_err().to_string();
    assert!(error.contains("was dropped"), "{error}");
    // Nothing handles the topic, so a message that was due would keep it open.
    tc.settled(&[]).await;
}
