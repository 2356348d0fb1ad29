//! Who may connect, what they may ask, and what must never be shown.

mod connections;
mod rights;
mod secrets;
mod settings;
pub mod tls;
mod tokens;

use std::{fs, time::Duration};

use tonic::{Status, transport::Channel};
use tutti_proto::v1::{self, coordinator_client::CoordinatorClient, request::Body};
use tutti_tm::Client;

use crate::{process::Process, stage::*};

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

/// One request of every kind but `Hello`.
fn every_request(begun: &v1::Begun, resource: &str) -> Vec<Body> {
    let (xid, secret, name) = (|| begun.xid.clone(), || begun.secret.clone(), || resource.to_owned());
    let register = branch(&begun.xid, resource);
    vec![
        Body::Begin(v1::BeginRequest::default()),
        Body::Serve(v1::ServeRequest { resource: name(), withdraw: true }),
        Body::Register(register.clone()),
        Body::Report(v1::ReportRequest {
            xid: xid(),
            branch_id: register.branch_id,
            committed: true,
            ..Default::default()
        }),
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
