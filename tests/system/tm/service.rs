//! A service that acts out scripts such as `write-402`, over HTTP and gRPC.

use std::{convert::Infallible, future::pending, time::Duration};

use axum::{
    Router,
    body::Body,
    extract::{Path, Query, State},
    http::{self, HeaderMap, StatusCode},
    response::Redirect,
    routing::any,
};
use futures_util::stream;
use tokio::net::TcpListener;
use tonic::{
    Request, Response, Status,
    transport::{Channel, Server, server::TcpIncoming},
};
use tonic_prost::ProstCodec;
use tower::service_fn;
use tutti_tests::TestTc;
use tutti_tm::{Call, HttpClient, JoinLayer, Propagate, Scope};

use super::{
    ledger::Ledger,
    relay::{Line, Relay},
};

#[derive(Clone)]
pub struct Service {
    pub url: String,
    /// The same HTTP routes with no `JoinLayer`, at another origin.
    pub foreign_url: String,
    pub http: HttpClient,
    pub channel: Channel,
    pub ledger: Ledger,
    pub relay: Relay,
}

async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

impl Service {
    pub async fn start(tc: &TestTc) -> Self {
        let relay = Relay::to(&tc.server.url()).await;
        let join = JoinLayer::new(&relay.client().await);
        let ((http, url), (foreign, foreign_url), (grpc, grpc_url)) =
            tokio::join!(listen(), listen(), listen());
        let service = Self {
            url,
            foreign_url,
            http: tutti_tm::http_client(reqwest::Client::builder().no_proxy()).unwrap(),
            channel: Channel::from_shared(grpc_url).unwrap().connect_lazy(),
            ledger: Ledger::new(&tc.client),
            relay,
        };
        let routes = Router::new()
            .route("/do/{script}", any(async |State(s): State<Self>, Path(p): Path<String>| s.act(&p).await))
            .route("/stream/{script}", any(streamed))
            .route(
                "/redirect",
                any(async |Query(q): Query<Vec<(String, String)>>| Redirect::temporary(&q[0].1)),
            )
            .route("/seen", any(seen))
            .with_state(service.clone());
        tokio::spawn(axum::serve(foreign, routes.clone()).into_future());
        tokio::spawn(axum::serve(http, routes.layer(join.clone())).into_future());
        let methods = service.clone();
        let methods = service_fn(move |request| methods.clone().serve_grpc(request));
        tokio::spawn(Server::builder().layer(join).serve_with_incoming(methods, TcpIncoming::from(grpc)));
        service
    }

    /// A number ends the script with that status. `via.write.200` makes a call that acts out `write-200`.
    async fn act(&self, script: &str) -> StatusCode {
        for step in script.split('-') {
            match step {
                "write" => self.ledger.write().await.unwrap(),
                "panic" => panic!("as the script asked"),
                "hang" => pending().await,
                "leave" => drop(tutti_tm::spawn(pending::<()>())),
                "cut" => self.relay.set(Line::Down).await,
                _ => match step.strip_prefix("via.") {
                    Some(inner) => {
                        let url = format!("{}/do/{}", self.url, inner.replace('.', "-"));
                        let _ = self.http.post(url).send().await;
                    }
                    None => return step.parse().unwrap(),
                },
            }
        }
        StatusCode::OK
    }

    async fn reply(self, script: String) -> Result<String, Status> {
        match self.act(&script).await {
            StatusCode::OK => Ok(script),
            StatusCode::SERVICE_UNAVAILABLE => Err(Status::unavailable(script)),
            _ => Err(Status::failed_precondition(script)),
        }
    }

    async fn serve_grpc(
        self,
        request: http::Request<tonic::body::Body>,
    ) -> Result<http::Response<tonic::body::Body>, Infallible> {
        let mut grpc = tonic::server::Grpc::new(ProstCodec::<String, String>::default());
        Ok(if request.uri().path() == "/Actor/Stream" {
            let method = service_fn(|request: Request<String>| {
                let replies = stream::once(self.clone().reply(request.into_inner()));
                std::future::ready(Ok(Response::new(replies)))
            });
            grpc.server_streaming(method, request).await
        } else {
            let method = service_fn(|request: Request<String>| {
                let reply = self.clone().reply(request.into_inner());
                async { reply.await.map(Response::new) }
            });
            grpc.unary(method, request).await
        })
    }

    /// Calls the gRPC method `Do`, or `Stream`, which acts inside its response stream.
    pub async fn grpc(&self, method: &str, mark: Option<Call>, script: &str) -> Result<String, Status> {
        let mut request = Request::new(script.to_owned());
        if let Some(mark) = mark {
            request.extensions_mut().insert(mark);
        }
        if script.contains("hang") {
            request.set_timeout(Duration::from_millis(300));
        }
        let mut client = tonic::client::Grpc::new(Propagate::new(self.channel.clone()));
        client.ready().await.unwrap();
        let path = format!("/Actor/{method}").parse().unwrap();
        Ok(client.unary(request, path, ProstCodec::default()).await?.into_inner())
    }
}

async fn streamed(State(service): State<Service>, Path(script): Path<String>) -> Body {
    Body::from_stream(stream::once(async move {
        // Lets the head leave first.
        tokio::task::yield_now().await;
        service.reply(script).await
    }))
}

async fn seen(headers: HeaderMap) -> String {
    let scope = match tutti_tm::scope() {
        Some(Scope::Global(context)) => context.xid().to_string(),
        Some(Scope::Local) => "local".into(),
        None => "none".into(),
    };
    let [seata, alias] =
        ["tx_xid", "tx-xid"].map(|name| headers.get(name).map_or("-", |v| v.to_str().unwrap()));
    format!("{scope} {seata} {alias}")
}
