//! Runs each example on a temporary coordinator and SQLite file: `cargo run -p modes`.
//! XA's needs PostgreSQL, and runs instead if it is given one: `cargo run -p modes -- postgres://…`.

mod messages;
mod saga;
mod tcc;
mod xa;

use sqlx::{SqlitePool, sqlite::SqliteConnectOptions};
use tutti_test::Coordinator;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    match std::env::args().nth(1) {
        Some(url) => xa::run(&Coordinator::start().await, &url).await,
        None => on_sqlite().await,
    }
}

async fn on_sqlite() -> anyhow::Result<()> {
    let tc = Coordinator::start().await;
    let file = SqliteConnectOptions::new().filename(tc.folder.path().join("shop.db")).create_if_missing(true);
    let pool = SqlitePool::connect_with(file).await?;
    tcc::run(&tc, &pool).await?;
    saga::run(&tc, &pool).await?;
    messages::run(&tc).await
}

#[tokio::test]
async fn every_example_ends_as_it_says() {
    on_sqlite().await.unwrap();
}
