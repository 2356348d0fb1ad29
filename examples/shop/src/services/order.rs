//! The order service. It owns the transaction, and calls the other two.

use std::{num::NonZeroU32, sync::Arc};

use axum::{Json, Router, extract::State, http::StatusCode, routing::post};
use serde::Deserialize;
use sqlx::Pool;
use tokio::net::TcpListener;
use tonic::transport::Channel;
use tutti_rm::AtPool;
use tutti_tm::{Client, HttpClient, Propagate, TxError, global_transactional};
use uuid::Uuid;

use super::{Db, account::Charge, sql};
use crate::proto::{Reservation, stock_client::StockClient};

#[derive(Deserialize)]
struct Order {
    customer: String,
    item: String,
    quantity: NonZeroU32,
}

struct App {
    db: AtPool<Db>,
    stock: StockClient<Propagate<Channel>>,
    http: HttpClient,
    account_url: String,
}

/// `Ok` commits in all three databases. An error, a panic, a time-out or a crash undoes all three.
#[global_transactional(timeout = "30s")]
async fn place_order(app: &App, order: &Order) -> anyhow::Result<Uuid> {
    let id = Uuid::now_v7();
    sqlx::query(sql("INSERT INTO shop_orders (id, customer, item, quantity) VALUES ($1, $2, $3, $4)"))
        .bind(id.to_string())
        .bind(&order.customer)
        .bind(&order.item)
        .bind(i64::from(order.quantity.get()))
        .execute(&app.db)
        .await?;

    let reservation = Reservation { item: order.item.clone(), quantity: order.quantity.get() };
    let reserved = app.stock.clone().reserve(reservation).await?.into_inner();

    let charge = Charge { customer: order.customer.clone(), amount: reserved.total };
    app.http.post(format!("{}/charge", app.account_url)).json(&charge).send().await?.error_for_status()?;
    Ok(id)
}

async fn post_order(State(app): State<Arc<App>>, Json(order): Json<Order>) -> (StatusCode, String) {
    match place_order(&app, &order).await {
        Ok(id) => (StatusCode::CREATED, format!("{id}\n")),
        // The coordinator's answer was lost, so the order may stand. The message has the id to ask about.
        Err(error) if matches!(error.downcast_ref::<TxError>(), Some(TxError::Unknown { .. })) => {
            (StatusCode::GATEWAY_TIMEOUT, format!("{error}\n"))
        }
        Err(error) => (StatusCode::CONFLICT, format!("{error:#}\n")),
    }
}

pub async fn serve(
    tc: &Client,
    database_url: &str,
    listener: TcpListener,
    stock_url: String,
    account_url: String,
) -> anyhow::Result<()> {
    tc.set_default();
    let app = App {
        db: AtPool::new(tc, Pool::<Db>::connect(database_url).await?).await?,
        // Both clients send the transaction's id with each call.
        stock: StockClient::new(Propagate::new(Channel::from_shared(stock_url)?.connect_lazy())),
        http: tutti_tm::http_client(reqwest::Client::builder().no_proxy())?,
        account_url,
    };
    Ok(axum::serve(listener, Router::new().route("/orders", post(post_order)).with_state(Arc::new(app)))
        .await?)
}
