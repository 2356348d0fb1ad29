//! The gRPC services: the coordinator, health and reflection.

use std::sync::Arc;

use tonic::{Code, Extensions, Request, Response, Status, Streaming, service::Routes};
use tutti_proto::{
    DESCRIPTORS, MAX_MESSAGE_BYTES,
    v1::{
        self, Fault, FaultCode,
        coordinator_server::{Coordinator, CoordinatorServer},
        reply, request,
    },
};

use super::{Node, session::Session};
use crate::{
    Error,
    access::{Caller, Listener, Peer, Services},
};

/// Anybody may ask about health, so its messages are kept small.
const MAX_HEALTH_BYTES: usize = 1024;

/// Serves until the node halts and its clients have gone.
pub(crate) async fn serve(node: Arc<Node>, listener: Listener, web: axum::Router) -> Result<(), Error> {
    let failed = |error: &dyn std::error::Error| Error::Serve(error.to_string());
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<CoordinatorServer<Service>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let halted = node.halted.clone();
    let report_halt = async {
        halted.cancelled().await;
        // Ends the streams of those who watch, which would hold up the stop.
        let mut reporter = reporter;
        for service in ["", v1::coordinator_server::SERVICE_NAME] {
            reporter.set_service_status(service, tonic_health::ServingStatus::NotServing).await;
            reporter.clear_service_status(service).await;
        }
    };
    let routes =
        Routes::new(CoordinatorServer::new(Service(node)).max_decoding_message_size(MAX_MESSAGE_BYTES))
            .add_service(health.max_decoding_message_size(MAX_HEALTH_BYTES))
            .add_service(reflection().build_v1().map_err(|error| failed(&error))?)
            .add_service(reflection().build_v1alpha().map_err(|error| failed(&error))?);
    tokio::join!(report_halt, listener.serve(Services { grpc: routes.prepare(), web }, &halted));
    Ok(())
}

struct Service(Arc<Node>);

fn caller_of(extensions: &Extensions) -> Result<&Arc<Caller>, Status> {
    extensions.get().ok_or_else(|| Status::unauthenticated("the call's credentials were not checked"))
}

fn status_of(fault: Fault) -> Status {
    let code = match fault.code() {
        FaultCode::Invalid => Code::InvalidArgument,
        FaultCode::Version | FaultCode::NotActive => Code::FailedPrecondition,
        FaultCode::UnknownTransaction => Code::NotFound,
        FaultCode::Denied => Code::PermissionDenied,
        FaultCode::LockBusy | FaultCode::LockTimeout | FaultCode::Deadlock => Code::Aborted,
        FaultCode::Limit => Code::ResourceExhausted,
        FaultCode::Unavailable => Code::Unavailable,
        FaultCode::Unspecified => Code::Unknown,
    };
    let name = tonic::metadata::MetadataValue::from_static(fault.code().as_str_name());
    let mut status = Status::new(code, fault.message);
    status.metadata_mut().insert("tutti-fault", name);
    status
}

/// Writes the service, given each unary method's request and reply.
macro_rules! coordinator {
    ($($method:ident: $kind:ident($request:ident) -> $reply:ident;)*) => {
        #[tonic::async_trait]
        impl Coordinator for Service {
            type SessionStream = Session;

            async fn session(&self, request: Request<Streaming<v1::ClientFrame>>) -> Result<Response<Session>, Status> {
                let caller = caller_of(request.extensions())?.clone();
                let &Peer(peer) = request.extensions().get().ok_or_else(|| Status::internal("the call has no peer"))?;
                Session::open(self.0.clone(), caller, peer, request.into_inner()).map(Response::new)
            }

            $(async fn $method(&self, request: Request<v1::$request>) -> Result<Response<v1::$reply>, Status> {
                let (_, extensions, request) = request.into_parts();
                match self.0.call(caller_of(&extensions)?, request::Body::$kind(request)).await?.body {
                    Some(reply::Body::$reply(reply)) => Ok(Response::new(reply)),
                    Some(reply::Body::Fault(fault)) => Err(status_of(fault)),
                    _ => Err(Status::internal("the coordinator gave the wrong kind of reply")),
                }
            })*
        }
    };
}

coordinator! {
    begin: Begin(BeginRequest) -> Begun;
    register: Register(RegisterRequest) -> Ack;
    report: Report(ReportRequest) -> Ack;
    check: Check(CheckRequest) -> Ack;
    doom: Doom(DoomRequest) -> Ack;
    commit: Commit(CommitRequest) -> Outcome;
    rollback: Rollback(RollbackRequest) -> Outcome;
    status: Status(StatusRequest) -> Outcome;
}
