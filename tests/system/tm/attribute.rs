//! `#[global_transactional]` on every shape of function.

use std::{cell::Cell, fmt::Display, future::pending, sync::Arc, time::Duration};

use axum::{Router, extract::State, http::StatusCode, routing::post};
use tonic::{Code, Status};
use tower::ServiceExt;
use tutti_tests::TestTc;
use tutti_tm::{BoxError, Client, TxError, global_transactional, v1::Verdict};

use super::{assert_says, ledger::Ledger, xid};

struct Shop {
    tc: Client,
    ledger: Ledger,
}

async fn start() -> (TestTc, Shop) {
    let tc = TestTc::start().await;
    let shop = Shop { tc: tc.client.clone(), ledger: Ledger::new(&tc.client) };
    (tc, shop)
}

/// It has no `Display`.
#[derive(Debug)]
enum OwnError {
    NoStock,
    Transaction(TxError),
}

impl From<TxError> for OwnError {
    fn from(error: TxError) -> Self {
        Self::Transaction(error)
    }
}

#[global_transactional]
async fn order(ledger: &Ledger, amount: &str) -> anyhow::Result<u32> {
    ledger.write().await?;
    if amount.is_empty() {
        return Ok(0);
    }
    Ok(amount.parse()?)
}

impl Shop {
    #[global_transactional("label", client = self.tc)]
    async fn label<T: Display>(&self, result: T, options: impl Display) -> Result<impl Display, BoxError> {
        self.ledger.write().await?;
        Ok(format!("{result} {options}"))
    }

    #[global_transactional(client = &self.tc, timeout = Duration::from_secs(30))]
    async fn boxed(
        &mut self,
        (client, _): (Cell<u8>, u8),
    ) -> Result<Box<dyn Display>, Box<dyn std::error::Error>> {
        self.ledger.write().await?;
        if client.get() == 0 {
            return Ok(Box::new("none"));
        }
        Ok(Box::new(client.get()))
    }

    #[global_transactional(client = self.tc)]
    async fn sold_out(&self) -> Result<(), OwnError> {
        self.ledger.write().await.unwrap();
        Err(OwnError::NoStock)
    }

    #[global_transactional(client = self.tc, timeout = "50ms")]
    async fn slow(&self) -> Result<(), OwnError> {
        pending().await
    }
}

#[async_trait::async_trait]
trait Stock {
    async fn reserve(&self, item: &str) -> Result<usize, Status>;
}

#[async_trait::async_trait]
impl Stock for Shop {
    #[global_transactional(client = self.tc)]
    async fn reserve(&self, item: &str) -> Result<usize, Status> {
        self.ledger.write().await.map_err(|error| Status::internal(error.to_string()))?;
        if item.is_empty() {
            tutti_tm::current().unwrap().doom("no item").await;
        }
        Ok(item.len())
    }
}

#[tokio::test]
async fn it_uses_the_scoped_default_client_also_in_spawned_tasks() {
    let (_tc, Shop { tc, ledger }) = start().await;
    let rows = ledger.clone();
    let orders =
        async move { (order(&ledger, "7").await, order(&ledger, "").await, order(&ledger, "x").await) };
    let (seven, early, wrong) = tc.as_default(async { tutti_tm::spawn(orders).await }).await.unwrap();
    assert_eq!((seven.unwrap(), early.unwrap(), rows.rows()), (7, 0, 2));
    assert!(wrong.unwrap_err().is::<std::num::ParseIntError>());
}

#[tokio::test]
async fn it_fits_generic_methods_and_opaque_or_boxed_results() {
    let (_tc, mut shop) = start().await;
    assert_eq!(shop.label(1, "a").await.unwrap().to_string(), "1 a");
    assert_eq!(shop.boxed((Cell::new(0), 0)).await.unwrap().to_string(), "none");
    assert_eq!(shop.ledger.rows(), 2);
}

#[tokio::test]
async fn it_fits_async_trait() {
    let (_tc, shop) = start().await;
    assert_eq!(shop.reserve("pen").await.unwrap(), 3);
    let status = shop.reserve("").await.unwrap_err();
    assert_eq!((status.code(), shop.ledger.rows()), (Code::Aborted, 1));
    assert_says(status.message(), "no item");
}

#[tokio::test]
async fn it_fits_an_axum_handler_with_a_foreign_error_type() {
    #[global_transactional(client = shop.tc, propagation = Mandatory, map_err = |_| StatusCode::CONFLICT)]
    async fn joined_only(State(shop): State<Arc<Shop>>) -> Result<String, StatusCode> {
        Ok(xid().to_string())
    }
    let (tc, shop) = start().await;
    let router = Router::new().route("/", post(joined_only)).with_state(Arc::new(shop));
    let call = || router.clone().oneshot(axum::http::Request::post("/").body(String::new()).unwrap());
    assert_eq!(call().await.unwrap().status(), StatusCode::CONFLICT);
    assert_eq!(tc.client.transaction("outer", call()).await.unwrap().status(), StatusCode::OK);
}

#[tokio::test]
async fn the_functions_own_error_stands_only_if_the_rollback_finished() {
    let (_tc, shop) = start().await;
    assert!(matches!(shop.sold_out().await, Err(OwnError::NoStock)));
    assert!(matches!(shop.slow().await, Err(OwnError::Transaction(TxError::RolledBack(r))) if r.timed_out));

    shop.ledger.answer_undo_with(Verdict::Stuck);
    assert!(matches!(shop.sold_out().await, Err(OwnError::Transaction(TxError::NeedsAttention(_)))));
    let error = shop.tc.as_default(order(&shop.ledger, "x")).await.unwrap_err();
    assert!(matches!(error.downcast_ref(), Some::<&TxError>(TxError::NeedsAttention(_))));
    assert_says(error, "invalid digit");
}
