//! Many clients, and messages past the limits.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use rustix::process::{Resource::Nofile, Rlimit, getrlimit, setrlimit};
use tokio::task::JoinSet;
use tonic::{Code, transport::Channel};
use tutti_proto::{
    MAX_LOCK_KEYS, MAX_MESSAGE_BYTES, MAX_MESSAGE_FIELDS,
    v1::{self, coordinator_client::CoordinatorClient},
};
use tutti_tm::{
    Client, Options,
    participant::{Resource, Results},
};
use uuid::Uuid;

use crate::process::{Process, serve};

#[derive(Default)]
struct Counter(AtomicUsize);

impl Resource for Counter {
    fn carry_out(&self, orders: Vec<v1::Order>, results: Results) {
        for v1::Order { xid, branch_id, action, .. } in orders {
            self.0.fetch_add(usize::from(action == i32::from(v1::Action::Commit)), Relaxed);
            let verdict = v1::Verdict::Done.into();
            results.send(v1::OrderResult { xid, branch_id, action, verdict, ..Default::default() });
        }
    }
}

fn branch(xid: &str, keys: Vec<String>) -> v1::RegisterRequest {
    v1::RegisterRequest {
        xid: xid.into(),
        branch_id: Uuid::new_v4().as_bytes().to_vec(),
        resource: "db".into(),
        locks: vec![v1::LockSet { table: "t".into(), keys, ..Default::default() }],
        wait_ms: 300_000,
        ..Default::default()
    }
}

#[tokio::test]
async fn a_thousand_connected_clients_take_turns_at_one_lock() {
    const CLIENTS: usize = 1000;
    let files = getrlimit(Nofile);
    setrlimit(Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let tc = Process::start(&mut serve(folder.path())).unwrap();
    let mut clients = Vec::new();
    for _ in 0..CLIENTS {
        clients.push(Client::connect(&tc.url).await.unwrap());
    }

    let (commits, holders) = (Arc::<Counter>::default(), Arc::new(AtomicUsize::new(0)));
    let turns = clients.iter().cloned().map(|client| {
        let (commits, holders) = (commits.clone(), holders.clone());
        async move {
            let _serving = client.serve("db", commits);
            let tx = client.begin(Options::new("turn").timeout(Duration::from_secs(300))).await.unwrap();
            let (xid, request) = (tx.xid().clone(), branch(tx.xid().as_str(), vec!["hot".into()]));
            let branch_id = request.branch_id.clone();
            client.register(request).await.unwrap();
            assert_eq!(holders.fetch_add(1, Relaxed), 0, "two clients hold the lock");
            client.report(v1::ReportRequest {
                xid: xid.to_string(),
                branch_id,
                committed: true,
                ..Default::default()
            });
            assert_eq!(client.status(&xid).await.unwrap().state(), v1::State::Active);
            holders.fetch_sub(1, Relaxed);
            tx.commit().await.unwrap();
            assert!(client.settled(&xid).await.unwrap().settled);
        }
    });
    turns.collect::<JoinSet<_>>().join_all().await;
    assert_eq!(commits.0.load(Relaxed), CLIENTS);
}

#[tokio::test]
async fn messages_past_the_limits_are_refused_by_name_and_the_transaction_still_commits() {
    let folder = tempfile::tempdir().unwrap();
    let tc = Process::start(&mut serve(folder.path())).unwrap();
    let mut grpc =
        CoordinatorClient::new(Channel::from_shared(tc.url.clone()).unwrap().connect().await.unwrap());
    let v1::Begun { xid, secret, .. } = grpc.begin(v1::BeginRequest::default()).await.unwrap().into_inner();

    for (keys, code, cause) in [
        (vec![String::new(); MAX_LOCK_KEYS + 1], Code::ResourceExhausted, "lock keys in one request"),
        (vec![String::new(); MAX_MESSAGE_FIELDS], Code::ResourceExhausted, "2000000 fields"),
        (vec!["k".repeat(65_537)], Code::ResourceExhausted, "bytes in a lock key"),
        (vec!["k".repeat(MAX_MESSAGE_BYTES)], Code::OutOfRange, "too large"),
    ] {
        let refusal = grpc.register(branch(&xid, keys)).await.unwrap_err();
        assert!(refusal.code() == code && refusal.message().contains(cause), "{refusal:?}");
    }
    let outcome = grpc.commit(v1::CommitRequest { xid, secret }).await.unwrap();
    assert_eq!(outcome.get_ref().state(), v1::State::Committed);
}

/// The peer cannot choose a compression, so nothing unpacks to more than was sent.
#[tokio::test]
async fn a_compressed_request_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let tc = Process::start(&mut serve(folder.path())).unwrap();
    let channel = Channel::from_shared(tc.url.clone()).unwrap().connect().await.unwrap();
    for encoding in ["gzip", "zstd", "deflate"] {
        let mut request = tonic::Request::new(v1::BeginRequest::default());
        request.metadata_mut().insert("grpc-encoding", encoding.parse().unwrap());
        let refusal = CoordinatorClient::new(channel.clone()).begin(request).await.unwrap_err();
        assert!(refusal.code() == Code::Unimplemented && refusal.message().contains(encoding), "{refusal:?}");
    }
}
