//! Connections that are too many, silent, or in the wrong language.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures_util::future::BoxFuture;
use rustix::process::{Pid, Signal, kill_process};
use tokio::{io::AsyncReadExt, net::TcpStream};
use tonic::Code;
use tower::ServiceExt;
use tutti_proto::MAX_MESSAGE_PARTS;
use tutti_tm::{BoxError, Error, Resolver};

use super::*;

#[tokio::test]
async fn strangers_take_no_clients_place_and_are_soon_closed() {
    let site = Site::new();
    let token = site.token("shop");
    let tc = site.serve("--tokens tokens --max-connections 2");
    let mut stranger = TcpStream::connect(tc.url.trim_start_matches("http://")).await.unwrap();
    let connect = || Client::builder(&tc.url).token(&token).connect();
    let (first, mut second) = (connect().await.unwrap(), Stream::open(&tc, &token).await);
    match connect().await {
        Err(Error::Refused(fault)) => assert_eq!(fault.message, "too many connections: the limit is 2"),
        other => panic!("{other:?}"),
    }
    drop(first);
    eventually(async || connect().await.is_ok()).await;

    in_time(stranger.read_to_end(&mut Vec::new())).await.unwrap();
    second.begin().await;
}

/// Gives two coordinators' addresses, and counts how often it is asked.
struct Pair([String; 2], &'static AtomicUsize);

impl Resolver for Pair {
    fn resolve(&self) -> BoxFuture<'_, Result<Vec<String>, BoxError>> {
        self.1.fetch_add(1, SeqCst);
        Box::pin(async { Ok(self.0.to_vec()) })
    }
}

#[tokio::test]
async fn an_idle_client_notices_that_its_connection_has_gone_silent() {
    static ASKED: AtomicUsize = AtomicUsize::new(0);
    let sites = [Site::new(), Site::new()];
    let (silent, spare) = (sites[0].serve("--advertise silent"), sites[1].serve("--advertise spare"));
    let client = Client::with_resolver(Pair([silent.url.clone(), spare.url.clone()], &ASKED));
    let client = client.patience(Duration::from_secs(120)).connect().await.unwrap();

    // The kernel keeps a paused process's connections open.
    kill_process(Pid::from_child(&silent.child), Signal::STOP).unwrap();
    eventually(async || ASKED.load(SeqCst) > 1).await;
    assert!(client.begin("test").await.unwrap().xid().as_str().starts_with("spare:"));
}

/// Sent, it would end the session, and then each next one.
#[tokio::test]
async fn a_request_with_too_many_locks_never_leaves_the_client() {
    let site = Site::new();
    let tc = site.serve("");
    let client = Client::connect(&tc.url).await.unwrap();
    let locks = vec![v1::LockSet::default(); 2 * MAX_MESSAGE_PARTS];
    match client.check(v1::CheckRequest { resource: "db".into(), locks, ..Default::default() }).await {
        Err(Error::Refused(fault)) => assert!(fault.message.contains("lock sets in one request"), "{fault}"),
        other => panic!("{other:?}"),
    }
    commits(&client).await;
}

#[tokio::test]
async fn a_message_is_read_as_protobuf_whatever_it_claims_to_be() {
    let site = Site::new();
    let tc = site.serve("");
    let channel = channel(&tc).await;
    for kind in ["application/grpc", "application/grpc+json", "application/json", "application/x-hessian"] {
        let json = r#"{"name":"order"}"#;
        let body = tonic::body::Body::new(format!("\0\0\0\0{}{json}", json.len() as u8 as char));
        let request = http::Request::post("/tutti.v1.Coordinator/Begin").header("content-type", kind);
        let response = channel.clone().oneshot(request.body(body).unwrap()).await.unwrap();
        let status = Status::from_header_map(response.headers()).unwrap();
        assert!(
            status.code() == Code::InvalidArgument && status.message().contains("malformed"),
            "{status:?}"
        );
    }
    Stream::open_as(channel, "", id()).await.unwrap().begin().await;
}
