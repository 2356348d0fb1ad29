//! The XID between services, and the rollback-only rules.

use std::time::Duration;

use tonic::{Code, transport::Channel};
use tutti_tests::{TestTc, eventually};
use tutti_tm::{Call, Transaction, TxError, v1::State};

use super::{assert_says, relay::Line, rolled_back, service::Service};

const OPTIONAL: Option<Call> = Some(Call::Optional);
const OUTSIDE: Option<Call> = Some(Call::Outside);
const COMMITS: bool = true;
const DOOMS: bool = false;

async fn start() -> (TestTc, Service) {
    let tc = TestTc::start().await;
    let service = Service::start(&tc).await;
    (tc, service)
}

/// Writes a row, makes a call, ignores its result and tries to commit. A rollback must leave no row.
async fn commits(tc: &TestTc, service: &Service, call: impl Future) -> bool {
    let before = service.ledger.rows();
    let body = async {
        service.ledger.write().await?;
        call.await;
        Ok::<_, tutti_tm::Error>(())
    };
    match tc.client.transaction("t", body).await {
        Ok(()) => true,
        other => {
            assert!(!rolled_back(other).timed_out);
            assert_eq!(service.ledger.rows(), before);
            false
        }
    }
}

/// Returns the status and the body, or `None` if either broke off.
async fn http(service: &Service, method: &str, mark: Option<Call>, url: String) -> Option<(u16, String)> {
    let mut request = service.http.request(method.parse().unwrap(), &url);
    if let Some(mark) = mark {
        request = request.with_extension(mark);
    }
    if url.contains("hang") {
        request = request.timeout(Duration::from_millis(300));
    }
    let response = request.send().await.ok()?;
    Some((response.status().as_u16(), response.text().await.ok()?))
}

/// A caller that applies no rule of its own.
fn bare(service: &Service, tx: &Transaction, path: &str) -> reqwest::RequestBuilder {
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    client.post(format!("{}/{path}", service.url)).header("TX_XID", tx.xid().as_str())
}

#[tokio::test]
async fn rollback_only_over_http() {
    let (tc, service) = start().await;
    for (method, mark, path, expected) in [
        ("POST", None, "do/write-200", COMMITS),
        ("POST", None, "do/write-204", COMMITS),
        ("POST", None, "do/402", DOOMS),
        ("POST", None, "do/write-500", DOOMS),
        ("POST", None, "do/write-panic", DOOMS),
        ("POST", None, "do/write-hang", DOOMS),
        ("POST", None, "do/leave-200", DOOMS),
        ("POST", None, "do/via.402-200", DOOMS),
        ("POST", None, "do/via.write.200-200", COMMITS),
        ("GET", None, "do/304", COMMITS),
        ("GET", None, "do/404", COMMITS),
        ("HEAD", None, "do/404", COMMITS),
        ("GET", None, "do/500", DOOMS),
        ("GET", None, "do/write-404", DOOMS),
        ("GET", None, "do/via.200-404", COMMITS),
        ("GET", None, "do/via.write.200-404", DOOMS),
        ("POST", OPTIONAL, "do/500", COMMITS),
        ("POST", OPTIONAL, "do/504", COMMITS),
        ("POST", OPTIONAL, "do/write-402", DOOMS),
        ("POST", OPTIONAL, "do/hang", DOOMS),
        ("POST", OPTIONAL, "do/panic", DOOMS),
        ("POST", OUTSIDE, "do/500", COMMITS),
        ("POST", OUTSIDE, "do/hang", COMMITS),
        ("POST", None, "stream/write-200", COMMITS),
        ("HEAD", None, "stream/200", COMMITS),
        ("POST", OPTIONAL, "stream/write-500", DOOMS),
        ("POST", OPTIONAL, "stream/write-hang", DOOMS),
    ] {
        let call = http(&service, method, mark, format!("{}/{path}", service.url));
        assert_eq!(commits(&tc, &service, call).await, expected, "{method} {path} {mark:?}");
    }
}

#[tokio::test]
async fn rollback_only_over_grpc() {
    let (tc, service) = start().await;
    for method in ["Do", "Stream"] {
        for (mark, script, expected) in [
            (None, "write-200", COMMITS),
            (None, "402", DOOMS),
            (None, "write-402", DOOMS),
            (None, "write-panic", DOOMS),
            (None, "leave-200", DOOMS),
            (None, "via.402-200", DOOMS),
            (OPTIONAL, "402", COMMITS),
            (OPTIONAL, "503", COMMITS),
            (OPTIONAL, "write-402", DOOMS),
            (OPTIONAL, "via.write.200-402", DOOMS),
            (OPTIONAL, "panic", DOOMS),
            (OUTSIDE, "402", COMMITS),
        ] {
            let call = service.grpc(method, mark, script);
            assert_eq!(commits(&tc, &service, call).await, expected, "{method} {script} {mark:?}");
        }
        let dropped =
            tokio::time::timeout(Duration::from_millis(200), service.grpc(method, OPTIONAL, "hang"));
        assert_eq!(commits(&tc, &service, dropped).await, DOOMS, "{method}");
    }
    assert_eq!(commits(&tc, &service, service.grpc("Do", OPTIONAL, "hang")).await, DOOMS);
}

#[tokio::test]
async fn an_optional_call_survives_only_a_known_fate() {
    let (tc, service) = start().await;
    for (status, expected) in [(500, COMMITS), (502, DOOMS), (504, DOOMS)] {
        let call = http(&service, "POST", OPTIONAL, format!("{}/do/{status}", service.foreign_url));
        assert_eq!(commits(&tc, &service, call).await, expected, "{status} with no receipt");
    }
    let unlistened = tokio::net::TcpSocket::new_v4().unwrap();
    unlistened.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", unlistened.local_addr().unwrap());
    let down = Service { channel: Channel::from_shared(url.clone()).unwrap().connect_lazy(), ..service };
    for (mark, expected) in [(None, DOOMS), (OPTIONAL, COMMITS)] {
        assert_eq!(commits(&tc, &down, http(&down, "POST", mark, url.clone())).await, expected);
        assert_eq!(commits(&tc, &down, down.grpc("Do", mark, "200")).await, expected);
    }
}

#[tokio::test]
async fn the_coordinator_has_the_mark_before_the_response_ends() {
    let (tc, service) = start().await;
    for (path, doomed) in [
        ("do/402", false),
        ("do/write-303", false),
        ("do/write-402", true),
        ("do/write-panic", true),
        ("do/via.402-200", true),
        ("stream/write-200", false),
        ("stream/write-500", true),
    ] {
        let tx = tc.client.begin("t").await.unwrap();
        if let Ok(response) = bare(&service, &tx, path).send().await {
            let _ = response.bytes().await;
        }
        assert_eq!(tx.commit().await.is_err(), doomed, "{path}");
    }
}

#[tokio::test]
async fn a_handler_whose_caller_hangs_up_dooms() {
    let (tc, service) = start().await;
    for path in ["do/write-hang", "stream/write-hang"] {
        let tx = tc.client.begin("t").await.unwrap();
        tokio::select! {
            _ = async { bare(&service, &tx, path).send().await?.bytes().await } => panic!("it answered"),
            () = eventually("it has written", async || service.ledger.rows() == 1) => {}
        }
        let outcome = tc.client.settled(tx.xid()).await.unwrap();
        assert_eq!(
            (outcome.state(), outcome.timed_out, service.ledger.rows()),
            (State::RolledBack, false, 0)
        );
    }
}

#[tokio::test]
async fn a_mark_that_is_not_acknowledged_changes_the_response_and_dooms_at_the_caller() {
    let (tc, service) = start().await;
    let url = format!("{}/do/write-cut-404", service.url);
    let call = async {
        let (status, text) = http(&service, "GET", OPTIONAL, url).await.unwrap();
        assert_eq!(status, 503);
        assert_says(text, "could not be recorded");
    };
    assert_eq!(commits(&tc, &service, call).await, DOOMS);
    for method in ["Do", "Stream"] {
        let service = Service::start(&tc).await;
        let call = async {
            let status = service.grpc(method, OPTIONAL, "write-cut-402").await.unwrap_err();
            assert_eq!(status.code(), Code::Unavailable, "{status}");
        };
        assert_eq!(commits(&tc, &service, call).await, DOOMS);
        service.relay.set(Line::Up).await;
    }
}

#[tokio::test]
async fn a_streamed_response_must_be_read_before_the_commit() {
    let (tc, service) = start().await;
    let url = format!("{}/stream/write-200", service.url);
    let held = tc.client.transaction("t", async { service.http.post(&url).send().await }).await;
    assert_says(rolled_back(held), "still outstanding");
    let dropped = async { assert_eq!(service.http.post(&url).send().await.unwrap().url().as_str(), url) };
    assert_eq!(commits(&tc, &service, dropped).await, DOOMS);
    assert_eq!(commits(&tc, &service, service.http.post(url.replace("stream", "do")).send()).await, COMMITS);
}

#[tokio::test]
async fn both_headers_go_out_unless_the_call_is_outside() {
    let (tc, service) = start().await;
    let tx = tc.client.begin("t").await.unwrap();
    let (xid, url) = (tx.xid(), format!("{}/seen", service.url));
    let seen = async |mark| http(&service, "GET", mark, url.clone()).await.unwrap().1;
    assert_eq!(tx.scope(seen(None)).await, format!("{xid} {xid} {xid}"));
    assert_eq!(tx.scope(seen(OUTSIDE)).await, "local - -");
    assert_eq!(tx.scope(tutti_tm::local(seen(None))).await, "local - -");
    let forwarded = service.http.get(&url).header("tx-xid", xid.as_str()).send().await.unwrap();
    assert_eq!(forwarded.text().await.unwrap(), "local - -");
}

#[tokio::test]
async fn no_redirect_takes_the_xid_to_another_origin() {
    let (tc, service) = start().await;
    let to = |origin: &str| format!("{}/redirect?to={origin}/seen", service.url);
    let tx = tc.client.begin("t").await.unwrap();
    let near = tx.scope(http(&service, "POST", None, to(&service.url))).await.unwrap();
    assert_says(near.1, tx.xid().as_str());
    let outside = tx.scope(http(&service, "POST", OUTSIDE, to(&service.foreign_url))).await;
    assert_eq!(outside, Some((200, "none - -".into())));
    let far = tx.scope(http(&service, "POST", None, to(&service.foreign_url))).await;
    assert_eq!(far, Some((307, String::new())));
    assert_says(rolled_back(tx.commit().await), "307");
}

#[tokio::test]
async fn a_doomed_transaction_makes_no_more_calls() {
    let (tc, service) = start().await;
    let tx = tc.client.begin("t").await.unwrap();
    tx.context().doom_now("no stock");
    let error = tx.scope(service.http.post(format!("{}/do/200", service.url)).send()).await.unwrap_err();
    assert_says(error, "no stock");
    let status = tx.scope(service.grpc("Do", None, "200")).await.unwrap_err();
    assert_eq!(status.code(), Code::Aborted);
    assert!(matches!(tx.commit().await, Err(TxError::RolledBack(_))));
}

#[tokio::test]
async fn a_wrong_header_is_refused_with_its_cause() {
    let (tc, service) = start().await;
    let tx = tc.client.begin("t").await.unwrap();
    let conflict = bare(&service, &tx, "do/panic").header("tx-xid", "h:1:1").send().await.unwrap();
    assert_eq!(conflict.status(), 400);
    assert_says(conflict.text().await.unwrap(), "different transactions");

    let mut request = tonic::Request::new("panic".to_owned());
    request.metadata_mut().insert("tx-xid", "h:1:x".parse().unwrap());
    let mut client = tonic::client::Grpc::new(service.channel.clone());
    client.ready().await.unwrap();
    let codec = tonic_prost::ProstCodec::<String, String>::default();
    let status = client.unary(request, "/Actor/Do".parse().unwrap(), codec).await.unwrap_err();
    assert_eq!(status.code(), Code::InvalidArgument);
    assert_says(status.message(), "its id is not");
}
