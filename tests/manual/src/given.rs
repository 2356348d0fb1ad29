//! What an excerpt in the manual may take for granted.

pub use std::time::Duration;

pub use axum::{
    Router,
    routing::{get, post},
};
pub use shop::proto::{
    Reservation, Reserved,
    stock_client::StockClient,
    stock_server::{Stock, StockServer},
};
pub use sqlx::{PgPool, Postgres};
pub use tonic::transport::{Channel, Server};
pub use tutti_rm::{AtOptions, AtPool};
pub use tutti_tm::{
    Call, Client, HttpClient, JoinLayer, Options, Propagate, Propagation, TxError, global_transactional,
};

/// An excerpt's variables.
pub struct Given<'a> {
    pub tc: Client,
    pub pool: AtPool<Postgres>,
    pub url: &'a str,
    pub http: HttpClient,
    pub app: App,
    pub order: Order,
}

pub struct App {
    pub db: AtPool<Postgres>,
    pub http: HttpClient,
}

pub struct Order {
    pub id: i64,
    pub item: String,
    pub n: i64,
}

/// An HTTP handler.
pub async fn charge() {}

/// A gRPC service.
pub struct Shelves;

#[tonic::async_trait]
impl Stock for Shelves {
    async fn reserve(&self, _: tonic::Request<Reservation>) -> tonic::Result<tonic::Response<Reserved>> {
        Ok(Reserved::default().into())
    }
}
