//! XIDs in headers, through a service that writes to a real database.

use std::convert::Infallible;

use axum::{Router, extract::Path, http, routing::post};
use tokio::net::TcpListener;
use tonic::{
    Code, Request, Response, Status,
    transport::{Channel, Server, server::TcpIncoming},
};
use tonic_prost::ProstCodec;
use tower::service_fn;
use tutti_rm::AtPool;
use tutti_tests::{Driver, TestDb, on_every_database};
use tutti_tm::{JoinLayer, Options};

use super::{Bank, add, run, undo};

on_every_database!(a_wrong_xid_is_named_and_writes_nothing, an_xid_does_not_outlive_its_request);

type Headers<'a> = [(&'static str, &'a str)];

/// Handlers that treat a failed write as real ones do: none of them passes its cause on.
const HANDLERS: [&str; 4] = ["hides", "swallows", "unwraps", "explicit"];

async fn handle<DB: Driver>(pool: AtPool<DB>, handler: String) -> bool {
    let sql = add(1, 1);
    match &*handler {
        "hides" => run(&pool, &sql).await.is_ok(),
        "swallows" => run(&pool, &sql).await.map_or(true, |rows| rows == 1),
        "unwraps" => run(&pool, &sql).await.unwrap() == 1,
        "explicit" => {
            let mut tx = pool.begin().await.unwrap();
            run(&mut *tx, &sql).await.is_ok() && tx.commit().await.is_ok()
        }
        _ => run(&pool, &sql).await.is_err(),
    }
}

struct Service {
    url: String,
    http: reqwest::Client,
    channel: Channel,
}

impl Service {
    async fn start<DB: Driver>(bank: &Bank<DB>, pool: &AtPool<DB>) -> Self {
        let join = JoinLayer::new(&bank.tc.client);
        let [http, grpc] = [TcpListener::bind("127.0.0.1:0").await, TcpListener::bind("127.0.0.1:0").await];
        let listeners = [http.unwrap(), grpc.unwrap()];
        let [url, grpc_url] = listeners.each_ref().map(|it| format!("http://{}", it.local_addr().unwrap()));
        let [http, grpc] = listeners;

        let (for_http, for_grpc) = (pool.clone(), pool.clone());
        let route = post(move |Path(handler): Path<String>| async move {
            let done = handle(for_http, handler).await;
            if done { http::StatusCode::OK } else { http::StatusCode::INTERNAL_SERVER_ERROR }
        });
        tokio::spawn(
            axum::serve(http, Router::new().route("/{handler}", route).layer(join.clone())).into_future(),
        );
        let method = service_fn(move |request: Request<String>| {
            let handled = handle(for_grpc.clone(), request.into_inner());
            async { handled.await.then(|| Response::new(String::new())).ok_or_else(|| Status::internal("")) }
        });
        let methods = service_fn(move |request: http::Request<tonic::body::Body>| {
            let (method, codec) = (method.clone(), ProstCodec::<String, String>::default());
            async { Ok::<_, Infallible>(tonic::server::Grpc::new(codec).unary(method, request).await) }
        });
        tokio::spawn(Server::builder().layer(join).serve_with_incoming(methods, TcpIncoming::from(grpc)));
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        Self { url, http, channel: Channel::from_shared(grpc_url).unwrap().connect_lazy() }
    }

    async fn http(&self, handler: &str, headers: &Headers<'_>) -> (u16, String) {
        let request = self.http.post(format!("{}/{handler}", self.url));
        let request = headers.iter().fold(request, |it, &(name, value)| it.header(name, value.as_bytes()));
        let response = request.send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    async fn grpc(&self, handler: &str, headers: &Headers<'_>) -> Status {
        let mut request = Request::new(handler.to_owned());
        for &(name, value) in headers {
            request.metadata_mut().append(name, value.parse().unwrap());
        }
        let mut client = tonic::client::Grpc::new(self.channel.clone());
        client.ready().await.unwrap();
        let codec = ProstCodec::<String, String>::default();
        client.unary(request, "/Bank/Add".parse().unwrap(), codec).await.err().unwrap_or(Status::ok(""))
    }

    async fn assert_refuses(&self, headers: &Headers<'_>, (status, code): (u16, Code), cause: &str) {
        for handler in HANDLERS {
            let (http, grpc) = (self.http(handler, headers).await, self.grpc(handler, headers).await);
            assert!(http.0 == status && http.1.contains(cause), "{handler}, {headers:?}: {http:?}");
            assert!(
                grpc.code() == code && grpc.message().contains(cause),
                "{handler}, {headers:?}: {grpc:?}"
            );
        }
    }
}

async fn a_wrong_xid_is_named_and_writes_nothing<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let service = Service::start(&bank, &bank.pool).await;
    let (first, second) = (bank.begin().await, bank.begin().await);
    let (one, other) = (first.xid().to_string(), second.xid().to_string());
    let (folded, long) = (format!("{one}, {other}"), "h".repeat(200));
    for (headers, cause) in [
        (&[("tx_xid", "")][..], "three parts"),
        (&[("tx-xid", "h:1:-5")], "its id is not"),
        (&[("tx-xid", "h'; --:1:5")], "its host is not"),
        (&[("tx_xid", &*long)], "longer than"),
        (&[("tx_xid", &*one), ("tx-xid", &*other)], "different transactions"),
        (&[("tx-xid", &*one), ("tx-xid", &*other)], "different transactions"),
        (&[("tx_xid", &*folded)], "different transactions"),
    ] {
        service.assert_refuses(headers, (400, Code::InvalidArgument), cause).await;
    }
    let (status, text) = service.http("hides", &[("tx-xid", "hé:1:5")]).await;
    assert!(status == 400 && text.contains("its host is not"), "{status}: {text}");
    let twice = format!("{one}, {one}");
    assert_eq!(service.http("hides", &[("tx_xid", &one), ("tx_xid", &one), ("tx-xid", &twice)]).await.0, 200);
    first.commit().await.unwrap();
    undo(second).await;
    let late = bank.tc.client.begin(Options::new("late").timeout(std::time::Duration::from_millis(1))).await;
    let late = late.unwrap();
    bank.tc.settled(&[&bank.db]).await;

    let refused = (409, Code::Aborted);
    for xid in ["127.0.0.1:7091:12345", &one, &other, late.xid().as_str()] {
        let cause = format!("{xid} takes no more work: the coordinator has no open transaction");
        service.assert_refuses(&[("tx-xid", xid)], refused, &cause).await;
    }
    assert_eq!(bank.balances().await, ["101", "100", "100"]);

    // Decided and not settled, since nobody serves the database of their branches.
    let (committed, doomed) = (bank.begin().await, bank.begin().await);
    let xids = [committed.xid().to_string(), doomed.xid().to_string()];
    for global in [&committed, &doomed] {
        super::empty_branch(&bank.tc.client, global, "unserved").await;
    }
    committed.commit().await.unwrap();
    doomed.context().doom("it was called off").await;
    service.assert_refuses(&[("tx_xid", &xids[0])], refused, "has already committed").await;
    service.assert_refuses(&[("tx_xid", &xids[1])], refused, "rolls back: it was called off").await;
    assert_eq!(bank.db.int("SELECT balance FROM accounts WHERE id = 1").await, 101);
    assert_eq!((bank.db.undo_rows().await, bank.tc.server.stats().await.locks), (0, 0));
}

/// The requests share their connections, both to the service and to the database.
async fn an_xid_does_not_outlive_its_request<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let single = sqlx::pool::PoolOptions::<DB>::new().max_connections(1).connect(&bank.db.url).await.unwrap();
    let service = Service::start(&bank, &AtPool::new(&bank.tc.client, single).await.unwrap()).await;
    for _ in 0..3 {
        let (first, second) = (bank.begin().await, bank.begin().await);
        assert_eq!(service.http("fails", &[("tx-xid", first.xid().as_str())]).await.0, 500);
        assert_eq!(service.http("hides", &[]).await.0, 200);
        assert_eq!(service.grpc("fails", &[("tx-xid", second.xid().as_str())]).await.code(), Code::Internal);
        assert_eq!(service.grpc("hides", &[]).await.code(), Code::Ok);
    }
    assert_eq!(bank.balances().await, ["106", "100", "100"]);
}
