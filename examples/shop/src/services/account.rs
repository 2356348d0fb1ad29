//! The account service, called over HTTP.

use axum::{Json, Router, extract::State, http::StatusCode, routing::post};
use serde::{Deserialize, Serialize};
use sqlx::Pool;
use tokio::net::TcpListener;
use tutti_rm::AtPool;
use tutti_tm::{Client, JoinLayer};

use super::{Db, sql};

#[derive(Deserialize, Serialize)]
pub struct Charge {
    pub customer: String,
    pub amount: u32,
}

pub async fn serve(tc: &Client, database_url: &str, listener: TcpListener) -> anyhow::Result<()> {
    let db = AtPool::new(tc, Pool::<Db>::connect(database_url).await?).await?;
    // The layer runs each request inside its caller's transaction.
    let app = Router::new().route("/charge", post(charge)).with_state(db).layer(JoinLayer::new(tc));
    Ok(axum::serve(listener, app).await?)
}

async fn charge(
    State(db): State<AtPool<Db>>,
    Json(charge): Json<Charge>,
) -> Result<(), (StatusCode, String)> {
    let amount = i64::from(charge.amount);
    let debit = sqlx::query(sql(
        "UPDATE shop_accounts SET balance = balance - $1 WHERE customer = $2 AND balance >= $3",
    ))
    .bind(amount)
    .bind(&charge.customer)
    .bind(amount)
    .execute(&db)
    .await
    .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    if debit.rows_affected() == 0 {
        return Err((StatusCode::PAYMENT_REQUIRED, "not enough money".into()));
    }
    Ok(())
}
