//! Branches of requests that join over HTTP and gRPC.

use axum::{Router, http::StatusCode, routing::post};
use shop::proto::{
    Reservation, Reserved,
    stock_client::StockClient,
    stock_server::{Stock, StockServer},
};
use tokio::net::TcpListener;
use tonic::transport::{Channel, Server, server::TcpIncoming};
use tutti_rm::XaPool;
use tutti_tm::{JoinLayer, Propagate};

use super::{Db, Site, add, int, reason};

on_each_server!(
    an_http_answer_leaves_once_its_branch_is_prepared,
    grpc_trailers_leave_once_the_branch_is_prepared,
    two_requests_are_two_branches,
);

/// Serves handlers that first add 5 to the first account, and one that only reads.
async fn http_service<DB: Db>(site: &Site<DB>) -> String {
    let handler = |then: i64, status: StatusCode| {
        let pool = site.pool.clone();
        post(move || async move {
            add(&pool, 1, 5).await.unwrap();
            add(&pool, 2, then).await.ok();
            status
        })
    };
    let pool = site.pool.clone();
    let missing = axum::routing::get(move || async move {
        int(&pool, "SELECT id FROM accounts WHERE id = 9").await.unwrap_err();
        StatusCode::NOT_FOUND
    });
    let app = Router::new()
        .route("/ok", handler(1, StatusCode::OK))
        .route("/declines", handler(1, StatusCode::PAYMENT_REQUIRED))
        .route("/swallows", handler(-500, StatusCode::OK))
        .route("/missing", missing)
        .layer(JoinLayer::new(&site.tc.connect().await));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());
    url
}

async fn an_http_answer_leaves_once_its_branch_is_prepared<DB: Db>(site: Site<DB>) {
    let (url, http) = (http_service(&site).await, tutti_tm::http_client(reqwest::Client::builder()).unwrap());
    for (path, status) in [("declines", 402), ("swallows", 409)] {
        let global = site.begin().await;
        assert_eq!(global.scope(http.post(format!("{url}/{path}")).send()).await.unwrap().status(), status);
        assert!(!site.is_locked(1).await);
        reason(global.commit().await);
    }
    let global = site.begin().await;
    assert_eq!(global.scope(http.get(format!("{url}/missing")).send()).await.unwrap().status(), 404);
    assert_eq!(global.scope(http.post(format!("{url}/ok")).send()).await.unwrap().status(), 200);
    assert!(site.is_locked(1).await);
    assert_eq!(site.balances().await, "100 100 100");
    global.commit().await.unwrap();
    site.ends_with("105 101 100").await;

    assert_eq!(http.post(format!("{url}/ok")).send().await.unwrap().status(), 200, "with no XID it is local");
    site.ends_with("110 102 100").await;
}

struct Teller<DB: Db>(XaPool<DB>);

#[tonic::async_trait]
impl<DB: Db> Stock for Teller<DB> {
    /// It ignores an overdraft.
    async fn reserve(
        &self,
        request: tonic::Request<Reservation>,
    ) -> tonic::Result<tonic::Response<Reserved>> {
        let amount = i64::from(request.get_ref().quantity);
        add(&self.0, 1, amount).await.unwrap();
        add(&self.0, 2, -amount).await.ok();
        Ok(Reserved::default().into())
    }
}

async fn grpc_trailers_leave_once_the_branch_is_prepared<DB: Db>(site: Site<DB>) {
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let channel = Channel::from_shared(format!("http://{}", incoming.local_addr().unwrap())).unwrap();
    let mut server = Server::builder().layer(JoinLayer::new(&site.tc.connect().await));
    tokio::spawn(
        server.add_service(StockServer::new(Teller(site.pool.clone()))).serve_with_incoming(incoming),
    );
    let mut stock = StockClient::new(Propagate::new(channel.connect_lazy()));
    let reservation = |quantity| Reservation { quantity, ..Default::default() };

    let global = site.begin().await;
    let status = global.scope(stock.reserve(reservation(500))).await.unwrap_err();
    assert_eq!(status.code(), tonic::Code::Aborted, "{status}");
    reason(global.commit().await);

    let global = site.begin().await;
    global.scope(stock.reserve(reservation(7))).await.unwrap();
    assert_eq!(site.balances().await, "100 100 100");
    global.commit().await.unwrap();
    site.ends_with("107 93 100").await;
}

/// The second does not see the first, and waits for its rows until the transaction's time is up.
async fn two_requests_are_two_branches<DB: Db>(site: Site<DB>) {
    let (client, global) = (&site.tc.client, site.with_prepared_branch(1).await);
    let xid = global.xid().clone();
    let seen = client.join(xid.clone(), int(&site.pool, "SELECT balance FROM accounts WHERE id = 1")).await;
    assert_eq!(seen.unwrap(), 100);
    let (blocked, _) = tokio::join!(client.join(xid, add(&site.pool, 1, 5)), async {
        site.until_somebody_waits("UPDATE").await;
        global.rollback().await
    });
    blocked.unwrap_err();
    site.ends_with("100 100 100").await;
}
