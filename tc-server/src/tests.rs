//! The server on real sockets, through the generated client.

use std::{
    io,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Streaming, transport::Channel};
use tutti_proto::v1::{coordinator_client::CoordinatorClient, request::Body, *};

use crate::{
    Config, Error, Server,
    core::{TxId, record::Record},
    store::{Store, StoreError},
};

fn config(folder: &Path) -> Config {
    Config { listen: ([127, 0, 0, 1], 0).into(), ..Config::new(folder) }
}

async fn channel(server: &Server) -> Channel {
    Channel::from_shared(server.url()).unwrap().connect().await.unwrap()
}

async fn client(server: &Server) -> CoordinatorClient<Channel> {
    CoordinatorClient::new(channel(server).await)
}

fn frame(bodies: impl IntoIterator<Item = Body>) -> ClientFrame {
    let requests = (1..).zip(bodies).map(|(id, body)| Request { id, body: Some(body) });
    ClientFrame { requests: requests.collect(), results: vec![] }
}

/// A session that serves the resource "x".
async fn session(server: &Server) -> (mpsc::UnboundedSender<ClientFrame>, Streaming<ServerFrame>) {
    let (sender, frames) = mpsc::unbounded_channel();
    let hello = Hello { version: 1, client_id: vec![1; 16], application: "test".into() };
    sender
        .send(frame([
            Body::Hello(hello),
            Body::Serve(ServeRequest { resource: "x".into(), withdraw: false }),
        ]))
        .unwrap();
    (sender, client(server).await.session(UnboundedReceiverStream::new(frames)).await.unwrap().into_inner())
}

fn register(tx: &Begun, wait_ms: u64) -> RegisterRequest {
    let locks = vec![LockSet { table: "t".into(), keys: vec!["1".into()], ..Default::default() }];
    let (xid, branch_id) = (tx.xid.clone(), tx.secret.clone());
    RegisterRequest { xid, branch_id, resource: "x".into(), locks, wait_ms, ..Default::default() }
}

async fn until(server: &Server, holds: impl Fn(crate::Stats) -> bool) {
    let polling = async {
        while !holds(server.stats().await) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), polling).await.expect("it never came to hold");
}

#[tokio::test]
async fn a_branch_survives_a_restart_and_is_probed_and_committed() {
    let folder = tempfile::tempdir().unwrap();
    let server = Server::start(config(folder.path())).await.unwrap();
    let mut tc = client(&server).await;
    let tx = tc.begin(BeginRequest::default()).await.unwrap().into_inner();
    tc.register(register(&tx, 0)).await.unwrap();
    let rival = tc.begin(BeginRequest::default()).await.unwrap().into_inner();
    let refusal = tc.register(register(&rival, 20)).await.unwrap_err();
    assert_eq!(refusal.metadata().get("tutti-fault").unwrap(), "FAULT_CODE_LOCK_TIMEOUT");
    let waiting = tokio::spawn(async move { tc.register(register(&rival, 60_000)).await });
    until(&server, |stats| stats.waiters == 1).await;
    let same_port = Config { listen: server.address(), ..config(folder.path()) };
    assert!(matches!(Server::start(same_port).await, Err(Error::Listen(..))));
    assert!(matches!(Server::start(config(folder.path())).await, Err(Error::Open(_, StoreError::InUse))));
    server.stop().await;
    assert_eq!(waiting.await.unwrap().unwrap_err().code(), Code::Unavailable);

    let server = Server::start(config(folder.path())).await.unwrap();
    assert_eq!(server.stats().await.locks, 1);
    let (sender, mut inbound) = session(&server).await;
    assert_eq!(inbound.message().await.unwrap().unwrap().replies.len(), 2);
    sender.send(frame([Body::Commit(CommitRequest { xid: tx.xid.clone(), secret: tx.secret })])).unwrap();
    for expected in [Action::Probe, Action::Commit] {
        let order = inbound.message().await.unwrap().unwrap().orders.remove(0);
        assert_eq!(order.action(), expected);
        let (Order { xid, branch_id, action, .. }, verdict) = (order, Verdict::Done.into());
        let results = vec![OrderResult { xid, branch_id, action, verdict, ..Default::default() }];
        sender.send(ClientFrame { requests: vec![], results }).unwrap();
    }
    drop(sender);
    assert_eq!(inbound.message().await.unwrap(), None);
    let outcome = client(&server).await.status(StatusRequest { xid: tx.xid }).await.unwrap().into_inner();
    assert_eq!((outcome.state(), outcome.settled), (State::Committed, true));
}

#[tokio::test]
async fn a_client_that_stops_reading_delays_nobody_and_is_cut_off() {
    let folder = tempfile::tempdir().unwrap();
    let config = Config { stall_limit: Duration::from_millis(1), ..config(folder.path()) };
    let server = Server::start(config).await.unwrap();
    let (sender, _unread) = session(&server).await;
    until(&server, |stats| stats.sessions == 1).await;
    for _ in 0..3 {
        sender.send(frame(vec![Body::Status(StatusRequest::default()); 50_000])).unwrap();
    }
    client(&server).await.begin(BeginRequest::default()).await.unwrap();
    until(&server, |stats| stats.sessions == 0).await;
}

/// Stores nothing, and fails the first write that is made in place, or else the first of all.
struct FullDisk {
    local: bool,
    failed: bool,
    writes: Arc<AtomicUsize>,
}

impl Store for FullDisk {
    fn load(&mut self) -> Result<Vec<Record>, StoreError> {
        Ok(Vec::new())
    }
    fn write(&mut self, _: Vec<Record>) -> Result<(), StoreError> {
        assert!(!self.failed, "a write followed the failure");
        self.failed = !self.local || tokio::runtime::Handle::try_current().is_ok();
        if self.failed {
            return Err(io::Error::from(io::ErrorKind::StorageFull).into());
        }
        self.writes.fetch_add(1, SeqCst);
        Ok(())
    }
    fn outcome(&mut self, _: TxId) -> Result<Option<Outcome>, StoreError> {
        Ok(None)
    }
    fn expire(&mut self, _: u64, _: u64) -> Result<(), StoreError> {
        Ok(())
    }
    fn is_quick(&self, _: &[Record]) -> bool {
        self.local
    }
}

#[tokio::test]
async fn a_failed_flush_acknowledges_nothing_and_stops_the_node_on_either_thread() {
    for local in [false, true] {
        let writes = Arc::<AtomicUsize>::default();
        let disk = FullDisk { local, failed: false, writes: writes.clone() };
        let server = Server::start_with(config(Path::new("")), || Ok(disk)).await.unwrap();
        let (mut tc, mut acknowledged) = (client(&server).await, 0);
        let refusal = loop {
            let tx = tc.begin(BeginRequest::default()).await.unwrap().into_inner();
            match tc.register(RegisterRequest { locks: vec![], ..register(&tx, 0) }).await {
                Ok(_) => acknowledged += 1,
                Err(refusal) => break refusal,
            }
            assert!(acknowledged < 1000, "no flush was made in place");
        };
        assert_eq!((refusal.code(), acknowledged), (Code::Unavailable, writes.load(SeqCst)));
        assert!(matches!(server.run_until(std::future::pending()).await, Err(Error::Flush(_))));
    }
}

#[tokio::test]
async fn health_and_reflection_answer() {
    use tonic_health::pb::{
        HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
    };
    use tonic_reflection::pb::v1::{
        ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
        server_reflection_request::MessageRequest,
    };
    let folder = tempfile::tempdir().unwrap();
    let server = Server::start(config(folder.path())).await.unwrap();
    let health =
        HealthClient::new(channel(&server).await).check(HealthCheckRequest::default()).await.unwrap();
    assert_eq!(health.get_ref().status(), ServingStatus::Serving);
    let message_request = Some(MessageRequest::ListServices(String::new()));
    let list = tokio_stream::once(ServerReflectionRequest { host: String::new(), message_request });
    let mut listed =
        ServerReflectionClient::new(channel(&server).await).server_reflection_info(list).await.unwrap();
    assert!(format!("{:?}", listed.get_mut().message().await).contains("tutti.v1.Coordinator"));
}
