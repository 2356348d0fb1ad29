//! Who may connect, what they may ask, and what must never be shown.

mod connections;
mod rights;
mod secrets;
mod settings;
mod tls;
mod tokens;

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
struct Site(TempDir);

impl Site {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path("new"), text).unwrap();
        fs::rename(self.path("new"), self.path(name)).unwrap();
    }

    /// `tutti`, with arguments that have no spaces in them.
    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tutti"));
        command.env_clear().current_dir(&self.0).args(line.split_whitespace());
        command
    }

    /// What a command that must succeed prints.
    fn run(&self, line: &str) -> String {
        let Output { status, stdout, stderr } = self.command(line).output().unwrap();
        assert!(status.success(), "{line}: {}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    /// Why a command fails. One that starts serving is ended, and fails the test.
    fn refusal(&self, line: &str) -> String {
        Process::start(&mut self.command(line)).err().unwrap_or_else(|| panic!("{line}: it serves"))
    }

    /// Adds a token to the file `tokens`.
    fn token(&self, arguments: &str) -> String {
        self.run(&format!("token new --tokens tokens {arguments}")).trim().into()
    }

    fn revoke(&self, name: &str) {
        let mut tokens: toml::Table = self.read("tokens").parse().unwrap();
        tokens.remove(name).unwrap();
        self.write("tokens", &tokens.to_string());
    }

    fn serve(&self, flags: &str) -> Process {
        Process::start(serve(&self.path("data")).current_dir(&self.0).args(flags.split_whitespace())).unwrap()
    }
}

/// Far longer than anything should take, so that a failing test ends.
async fn in_time<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(120), work).await.expect("it never happened")
}

async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    in_time(async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}

async fn logs(tc: &Process, text: &str) {
    eventually(async || tc.log().contains(text)).await;
}

async fn commits(client: &Client) {
    client.begin("test").await.unwrap().commit().await.unwrap();
}

async fn channel(tc: &Process) -> Channel {
    Channel::from_shared(tc.url.clone()).unwrap().connect().await.unwrap()
}

/// An empty token stands for none.
fn signed<T>(token: &str, message: T) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    if !token.is_empty() {
        request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
    }
    request
}

/// Sends a request as a unary call, if it has one.
async fn call(channel: &Channel, token: &str, request: Body) -> Option<Result<(), Status>> {
    let mut grpc = CoordinatorClient::new(channel.clone());
    Some(match request {
        Body::Begin(request) => grpc.begin(signed(token, request)).await.map(drop),
        Body::Register(request) => grpc.register(signed(token, request)).await.map(drop),
        Body::Report(request) => grpc.report(signed(token, request)).await.map(drop),
        Body::Check(request) => grpc.check(signed(token, request)).await.map(drop),
        Body::Doom(request) => grpc.doom(signed(token, request)).await.map(drop),
        Body::Commit(request) => grpc.commit(signed(token, request)).await.map(drop),
        Body::Rollback(request) => grpc.rollback(signed(token, request)).await.map(drop),
        Body::Status(request) => grpc.status(signed(token, request)).await.map(drop),
        Body::Hello(_) | Body::Serve(_) | Body::Reserve(_) | Body::Cancel(_) | Body::Blocked(_) => {
            return None;
        }
    })
}

fn id() -> Vec<u8> {
    Uuid::new_v4().as_bytes().to_vec()
}

fn branch(xid: &str, resource: &str) -> v1::RegisterRequest {
    v1::RegisterRequest { xid: xid.into(), branch_id: id(), resource: resource.into(), ..Default::default() }
}

fn lock(key: &str) -> Vec<v1::LockSet> {
    vec![v1::LockSet { table: "t".into(), keys: vec![key.into()], ..Default::default() }]
}

/// A session that sends exactly what a test says, and never reconnects.
struct Stream {
    sender: mpsc::UnboundedSender<v1::ClientFrame>,
    frames: Streaming<v1::ServerFrame>,
    orders: VecDeque<v1::Order>,
}

impl Stream {
    async fn open(tc: &Process, token: &str) -> Self {
        Self::open_as(channel(tc).await, token, id()).await.unwrap()
    }

    async fn open_as(channel: Channel, token: &str, client_id: Vec<u8>) -> Result<Self, Status> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let request = signed(token, UnboundedReceiverStream::new(receiver));
        let frames = CoordinatorClient::new(channel).session(request).await?.into_inner();
        let mut stream = Self { sender, frames, orders: VecDeque::new() };
        let hello = v1::Hello { version: tutti_proto::PROTOCOL_VERSION, client_id, ..Default::default() };
        stream.ask(Body::Hello(hello)).await.unwrap();
        Ok(stream)
    }

    /// Sends a request that gets no reply.
    fn tell(&self, request: Body) {
        self.send(0, request);
    }

    fn send(&self, id: u64, request: Body) {
        let requests = vec![v1::Request { id, body: Some(request) }];
        self.sender.send(v1::ClientFrame { requests, results: vec![] }).unwrap();
    }

    async fn receive(&mut self) -> Option<reply::Body> {
        let mut frame = in_time(self.frames.message()).await.unwrap().unwrap();
        self.orders.extend(frame.orders);
        frame.replies.pop()?.body
    }

    async fn ask(&mut self, request: Body) -> Result<reply::Body, v1::Fault> {
        self.send(1, request);
        loop {
            match self.receive().await {
                Some(reply::Body::Fault(fault)) => return Err(fault),
                Some(reply) => return Ok(reply),
                None => {}
            }
        }
    }

    async fn order(&mut self) -> v1::Order {
        while self.orders.is_empty() {
            self.receive().await;
        }
        self.orders.pop_front().unwrap()
    }

    async fn begin(&mut self) -> v1::Begun {
        match self.ask(Body::Begin(v1::BeginRequest { timeout_ms: 600_000, ..Default::default() })).await {
            Ok(reply::Body::Begun(begun)) => begun,
            other => panic!("{other:?}"),
        }
    }

    async fn status(&mut self, xid: &str) -> v1::Outcome {
        match self.ask(Body::Status(v1::StatusRequest { xid: xid.into() })).await {
            Ok(reply::Body::Outcome(outcome)) => outcome,
            other => panic!("{other:?}"),
        }
    }

    /// Waits for the coordinator to end the session.
    async fn end(mut self) -> Status {
        in_time(self.frames.message()).await.unwrap_err()
    }
}

/// One request of every kind but `Hello`.
fn every_request(begun: &v1::Begun, resource: &str) -> Vec<Body> {
    let (xid, secret, name) = (|| begun.xid.clone(), || begun.secret.clone(), || resource.to_owned());
    let register = branch(&begun.xid, resource);
    vec![
        Body::Begin(v1::BeginRequest::default()),
        Body::Serve(v1::ServeRequest { resource: name(), withdraw: true }),
        Body::Register(register.clone()),
        Body::Report(v1::ReportRequest { xid: xid(), branch_id: register.branch_id, committed: true }),
        Body::Reserve(v1::ReserveRequest { reservation: id(), resource: name(), ..Default::default() }),
        Body::Check(v1::CheckRequest { resource: name(), ..Default::default() }),
        Body::Cancel(v1::CancelRequest { id: id() }),
        Body::Blocked(v1::BlockedRequest { xid: xid(), resource: name() }),
        Body::Status(v1::StatusRequest { xid: xid() }),
        Body::Doom(v1::DoomRequest { xid: xid(), reason: "enough".into() }),
        Body::Rollback(v1::RollbackRequest { xid: xid(), secret: secret(), reason: String::new() }),
        Body::Commit(v1::CommitRequest { xid: xid(), secret: secret() }),
    ]
}
