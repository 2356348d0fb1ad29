//! A coordinator's folder, and a client that plays whatever part a test gives it.

use std::{
    collections::VecDeque,
    fs,
    path::PathBuf,
    process::{Command, Output},
    time::Duration,
};

use tempfile::TempDir;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Status, Streaming, transport::Channel};
use tutti_proto::v1::{self, coordinator_client::CoordinatorClient, reply, request::Body};
use tutti_tm::Client;
use uuid::Uuid;

use crate::process::{Process, serve};

/// A coordinator's folder, in which its commands run.
pub struct Site(pub TempDir);

impl Site {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path("new"), text).unwrap();
        fs::rename(self.path("new"), self.path(name)).unwrap();
    }

    /// `tutti`, with arguments that have no spaces in them.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tutti"));
        command.env_clear().current_dir(&self.0).args(line.split_whitespace());
        command
    }

    /// What a command that must succeed prints.
    pub fn run(&self, line: &str) -> String {
        let Output { status, stdout, stderr } = self.command(line).output().unwrap();
        assert!(status.success(), "{line}: {}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    /// Why a command fails. One that starts serving is ended, and fails the test.
    pub fn refusal(&self, line: &str) -> String {
        Process::start(&mut self.command(line)).err().unwrap_or_else(|| panic!("{line}: it serves"))
    }

    /// Adds a token to the file `tokens`.
    pub fn token(&self, arguments: &str) -> String {
        self.run(&format!("token new --tokens tokens {arguments}")).trim().into()
    }

    pub fn revoke(&self, name: &str) {
        let mut tokens: toml::Table = self.read("tokens").parse().unwrap();
        tokens.remove(name).unwrap();
        self.write("tokens", &tokens.to_string());
    }

    pub fn serve(&self, flags: &str) -> Process {
        Process::start(serve(&self.path("data")).current_dir(&self.0).args(flags.split_whitespace())).unwrap()
    }
}

/// Far longer than anything should take, so that a failing test ends.
pub async fn in_time<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(120), work).await.expect("it never happened")
}

pub async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    in_time(async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}

pub async fn logs(tc: &Process, text: &str) {
    eventually(async || tc.log().contains(text)).await;
}

pub async fn commits(client: &Client) {
    client.begin("test").await.unwrap().commit().await.unwrap();
}

pub async fn channel(tc: &Process) -> Channel {
    Channel::from_shared(tc.url.clone()).unwrap().connect().await.unwrap()
}

/// An empty token stands for none.
pub fn signed<T>(token: &str, message: T) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    if !token.is_empty() {
        request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
    }
    request
}

pub fn id() -> Vec<u8> {
    Uuid::new_v4().as_bytes().to_vec()
}

pub fn branch(xid: &str, resource: &str) -> v1::RegisterRequest {
    v1::RegisterRequest { xid: xid.into(), branch_id: id(), resource: resource.into(), ..Default::default() }
}

pub fn lock(key: &str) -> Vec<v1::LockSet> {
    vec![v1::LockSet { table: "t".into(), keys: vec![key.into()], ..Default::default() }]
}

pub fn offer(resource: &str) -> Body {
    Body::Serve(v1::ServeRequest { resource: resource.into(), withdraw: false })
}

pub fn doom(xid: &str) -> Body {
    Body::Doom(v1::DoomRequest { xid: xid.into(), reason: "enough".into() })
}

/// A row of `t` whose `balance` went from 100 to 70, and is `now`.
pub fn conflict(key: &str, now: &str) -> v1::RowConflict {
    let [before, written] = ["100", "70"].map(|value| Some(value.into()));
    v1::RowConflict {
        table: "t".into(),
        key: key.into(),
        problem: "was changed".into(),
        columns: vec![v1::ColumnConflict {
            column: "balance".into(),
            before,
            written,
            now: Some(now.into()),
        }],
        fingerprint: crc32fast::hash(format!("{key} {now}").as_bytes()).to_be_bytes().into(),
        restorable: true,
    }
}

pub fn stuck(conflicts: Vec<v1::RowConflict>) -> v1::OrderResult {
    let (verdict, message) = (v1::Verdict::Stuck.into(), "somebody else changed a row".into());
    v1::OrderResult { verdict, message, conflicts, ..Default::default() }
}

/// A session that sends exactly what a test says, and never reconnects.
pub struct Stream {
    pub sender: mpsc::UnboundedSender<v1::ClientFrame>,
    pub frames: Streaming<v1::ServerFrame>,
    pub orders: VecDeque<v1::Order>,
}

impl Stream {
    pub async fn open(tc: &Process, token: &str) -> Self {
        Self::open_as(channel(tc).await, token, id()).await.unwrap()
    }

    pub async fn open_as(channel: Channel, token: &str, client_id: Vec<u8>) -> Result<Self, Status> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let request = signed(token, UnboundedReceiverStream::new(receiver));
        let frames = CoordinatorClient::new(channel).session(request).await?.into_inner();
        let mut stream = Self { sender, frames, orders: VecDeque::new() };
        let hello = v1::Hello { version: tutti_proto::PROTOCOL_VERSION, client_id, ..Default::default() };
        stream.ask(Body::Hello(hello)).await.unwrap();
        Ok(stream)
    }

    /// Sends a request that gets no reply.
    pub fn tell(&self, request: Body) {
        self.send(0, request);
    }

    pub fn send(&self, id: u64, request: Body) {
        let requests = vec![v1::Request { id, body: Some(request) }];
        self.sender.send(v1::ClientFrame { requests, results: vec![] }).unwrap();
    }

    pub async fn receive(&mut self) -> Option<reply::Body> {
        let mut frame = in_time(self.frames.message()).await.unwrap().unwrap();
        self.orders.extend(frame.orders);
        frame.replies.pop()?.body
    }

    pub async fn ask(&mut self, request: Body) -> Result<reply::Body, v1::Fault> {
        self.send(1, request);
        loop {
            match self.receive().await {
                Some(reply::Body::Fault(fault)) => return Err(fault),
                Some(reply) => return Ok(reply),
                None => {}
            }
        }
    }

    pub async fn order(&mut self) -> v1::Order {
        while self.orders.is_empty() {
            self.receive().await;
        }
        self.orders.pop_front().unwrap()
    }

    pub async fn begin(&mut self) -> v1::Begun {
        self.begin_named("").await
    }

    pub async fn begin_named(&mut self, name: &str) -> v1::Begun {
        match self.ask(Body::Begin(v1::BeginRequest { name: name.into(), timeout_ms: 600_000 })).await {
            Ok(reply::Body::Begun(begun)) => begun,
            other => panic!("{other:?}"),
        }
    }

    pub async fn status(&mut self, xid: &str) -> v1::Outcome {
        match self.ask(Body::Status(v1::StatusRequest { xid: xid.into() })).await {
            Ok(reply::Body::Outcome(outcome)) => outcome,
            other => panic!("{other:?}"),
        }
    }

    /// Answers an order. `result` has the verdict, and whatever goes with it.
    pub fn answer(&self, order: &v1::Order, result: v1::OrderResult) {
        let v1::Order { xid, branch_id, action, round, .. } = order.clone();
        let results = vec![v1::OrderResult { xid, branch_id, action, round, ..result }];
        self.sender.send(v1::ClientFrame { requests: vec![], results }).unwrap();
    }

    /// Takes the next order, and says that it is done.
    pub async fn obey(&mut self) -> v1::Order {
        let order = self.order().await;
        self.answer(&order, v1::OrderResult { verdict: v1::Verdict::Done.into(), ..Default::default() });
        order
    }

    /// Begins a transaction whose one branch holds `key` of the table `t`, and serves its resource.
    pub async fn write(&mut self, name: &str, resource: &str, key: &str) -> v1::Begun {
        self.ask(offer(resource)).await.unwrap();
        let begun = self.begin_named(name).await;
        let register = v1::RegisterRequest { locks: lock(key), ..branch(&begun.xid, resource) };
        self.ask(Body::Register(register.clone())).await.unwrap();
        let v1::RegisterRequest { xid, branch_id, .. } = register;
        self.ask(Body::Report(v1::ReportRequest { xid, branch_id, committed: true, ..Default::default() }))
            .await
            .unwrap();
        begun
    }

    /// As [`Self::write`], and the rollback stops at `conflicts`. Returns the XID.
    pub async fn get_stuck(&mut self, name: &str, resource: &str, conflicts: Vec<v1::RowConflict>) -> String {
        let xid = self.write(name, resource, &conflicts[0].key).await.xid;
        self.ask(doom(&xid)).await.unwrap();
        let order = self.order().await;
        self.answer(&order, stuck(conflicts));
        eventually(async || self.status(&xid).await.state() == v1::State::NeedsAttention).await;
        xid
    }

    /// Waits for the coordinator to end the session.
    pub async fn end(mut self) -> Status {
        in_time(self.frames.message()).await.unwrap_err()
    }
}
