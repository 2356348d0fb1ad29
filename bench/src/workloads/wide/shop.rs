//! Services like the shop's, each of which runs a case's statement in a database of its own.

use std::{convert::Infallible, sync::Arc};

use anyhow::Result;
use axum::{
    Json, Router,
    http::{self, StatusCode, uri::PathAndQuery},
    routing::post,
};
use tokio::{net::TcpListener, task::JoinSet};
use tonic::{
    Request, Response, Status,
    body::Body,
    client::{Grpc, GrpcService},
    transport::{Channel, Server, server::TcpIncoming},
};
use tonic_prost::ProstCodec;
use tower::service_fn;
use tutti_tm::{Client, HttpClient, JoinLayer, Propagate};

use super::{
    cases::{Case, Route},
    database::Database,
};
use crate::workloads::slices::Side;

/// The client of one service.
pub enum Service {
    BareHttp(reqwest::Client, String),
    Http(HttpClient, String),
    BareGrpc(Channel),
    Grpc(Propagate<Channel>),
}

impl Service {
    /// Starts a service that lasts as long as `tasks`. The bare side has none of Tutti's layers.
    pub async fn start(
        case: Arc<Case>,
        side: Side,
        database: Arc<dyn Database>,
        client: &Client,
        tasks: &mut JoinSet<Result<()>>,
    ) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        let (route, join) = (case.route, JoinLayer::new(client));
        let work = move |serial| {
            let (database, statement) = (database.clone(), case.statement(serial));
            async move { database.run(side, Route::Autocommit, vec![statement]).await.map(drop) }
        };

        if route == Route::Http {
            let handler = async move |Json(serial)| {
                work(serial).await.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
            };
            let app = Router::new().route("/", post(handler));
            let app = if side == Side::Tutti { app.layer(join) } else { app };
            tasks.spawn(async { Ok(axum::serve(listener, app).await?) });
            let http = reqwest::Client::builder().no_proxy();
            return Ok(match side {
                Side::Bare => Self::BareHttp(http.build()?, url),
                Side::Tutti => Self::Http(tutti_tm::http_client(http)?, url),
            });
        }

        let method = service_fn(move |request: Request<i64>| {
            let done = work(request.into_inner());
            async { done.await.map(Response::new).map_err(|error| Status::internal(error.to_string())) }
        });
        let service = service_fn(move |request: http::Request<Body>| {
            let (mut grpc, method) = (tonic::server::Grpc::new(ProstCodec::default()), method.clone());
            async move { Ok::<_, Infallible>(grpc.unary(method, request).await) }
        });
        let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
        let channel = Channel::from_shared(url)?.connect_lazy();
        Ok(match side {
            Side::Bare => {
                tasks.spawn(async { Ok(Server::builder().serve_with_incoming(service, incoming).await?) });
                Self::BareGrpc(channel)
            }
            Side::Tutti => {
                let server = Server::builder().layer(join);
                tasks.spawn(async { Ok(server.serve_with_incoming(service, incoming).await?) });
                Self::Grpc(Propagate::new(channel))
            }
        })
    }

    /// Has it run the statement with this serial number.
    pub async fn call(&self, serial: i64) -> Result<()> {
        match self {
            Self::BareHttp(http, url) => drop(http.post(url).json(&serial).send().await?.error_for_status()?),
            Self::Http(http, url) => drop(http.post(url).json(&serial).send().await?.error_for_status()?),
            Self::BareGrpc(channel) => call_grpc(channel.clone(), serial).await?,
            Self::Grpc(channel) => call_grpc(channel.clone(), serial).await?,
        }
        Ok(())
    }
}

async fn call_grpc<S>(channel: S, serial: i64) -> Result<()>
where
    S: GrpcService<
            Body,
            ResponseBody: tonic::codegen::Body<Error: Into<tutti_tm::BoxError>> + Send + 'static,
        >,
{
    let mut grpc = Grpc::new(channel);
    grpc.ready().await.map_err(|error| anyhow::Error::from_boxed(error.into()))?;
    let path = PathAndQuery::from_static("/shop.Items/Add");
    grpc.unary(Request::new(serial), path, ProstCodec::<i64, ()>::default()).await?;
    Ok(())
}
