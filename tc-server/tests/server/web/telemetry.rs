//! What the coordinator tells without being asked about a transaction.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use axum::{Json, Router, routing::post};
use tokio::{net::TcpListener, sync::mpsc};
use v1::request::Body;

use super::*;

async fn text(api: &Api<'_>, path: &str) -> (StatusCode, String) {
    let response = api.request(path, None).send().await.unwrap();
    (response.status(), response.text().await.unwrap())
}

#[tokio::test]
async fn metrics_count_what_happens_in_a_fixed_set_of_series() {
    let site = Site::new();
    let token = site.token("shop");
    let tc = site.serve("--tokens tokens");
    for (path, status) in [("/healthz", 200), ("/readyz", 200), ("/metrics", 401)] {
        assert_eq!(text(&Api(&tc, ""), path).await.0, status, "{path}");
    }
    let (api, mut service) = (Api(&tc, &token), Stream::open(&tc, &token).await);
    let series =
        |text: &str| text.lines().map(|line| line.rsplit_once(' ').unwrap().0.to_owned()).collect::<Vec<_>>();
    let before = text(&api, "/metrics").await.1;

    let v1::Begun { xid, secret, .. } = service.write("pay", "db/1", "1").await;
    service.ask(Body::Commit(v1::CommitRequest { xid, secret })).await.unwrap();
    service.obey().await;
    let xid = service.get_stuck("refund", "db/2", vec![conflict("7", "55")]).await;
    service.ask(Body::Register(branch(&xid, "db/2"))).await.unwrap_err();

    let after = text(&api, "/metrics").await.1;
    assert_eq!(series(&after), series(&before));
    for line in [
        "tutti_transactions_begun_total 2",
        "tutti_decisions_total{decision=\"commit\"} 1",
        "tutti_decisions_total{decision=\"rollback\"} 1",
        "tutti_refusals_total{code=\"not_active\"} 1",
        "tutti_needs_attention 1",
        "tutti_locks 1",
        "tutti_transaction_duration_seconds_count 2",
    ] {
        assert!(after.lines().any(|found| found == line), "{line} is not in {after}");
    }
    let is_charted = |sample: &Value| sample["committed"].as_f64() > Some(0.);
    eventually(async || api.get("overview").await["samples"].as_array().unwrap().iter().any(is_charted))
        .await;
}

#[tokio::test]
async fn the_webhook_is_tried_until_it_accepts_and_gets_no_row_value() {
    static IS_UP: AtomicBool = AtomicBool::new(false);
    let (sender, mut posts) = mpsc::unbounded_channel();
    let hook = post(async move |Json(event): Json<Value>| {
        sender.send(event).unwrap();
        if IS_UP.swap(true, Relaxed) { StatusCode::OK } else { StatusCode::BAD_GATEWAY }
    });
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let flags = format!("--log-format JSON --webhook http://{}/secret-path", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().route("/secret-path", hook)).into_future());

    let site = Site::new();
    let tc = site.serve(&flags);
    let mut service = Stream::open(&tc, "").await;
    let xid = service.get_stuck("pay", "db/1", vec![conflict("4111-1111", "4111-1111")]).await;
    let [refused, accepted] = [in_time(posts.recv()).await.unwrap(), in_time(posts.recv()).await.unwrap()];
    assert_eq!(refused, accepted);
    assert_eq!(
        [&accepted["xid"], &accepted["name"], &accepted["url"]],
        [&xid, "pay", &format!("{}/#/transactions/{xid}", tc.url)]
    );
    assert_eq!(accepted["id"], Api(&tc, "").difference(&xid).await["id"]);
    assert!(!accepted.to_string().contains("4111-1111"));

    // The first is not announced again.
    let second = service.get_stuck("refund", "db/1", vec![conflict("8", "0")]).await;
    assert_eq!(in_time(posts.recv()).await.unwrap()["xid"], second);

    let lines: Vec<Value> = tc.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for message in ["needs attention", "the webhook failed"] {
        assert!(
            lines
                .iter()
                .any(|line| line["xid"] == xid && line["message"].as_str().unwrap().contains(message)),
            "{lines:?}"
        );
    }
    assert!(!(tc.log() + &site.run(&format!("serve --check {flags}"))).contains("secret-path"));
    site.write("shown.toml", &site.run(&format!("serve --check {flags}")));
    assert!(site.refusal("serve --check --config shown.toml").contains("webhook"));
}
