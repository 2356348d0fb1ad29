//! Books a trip, puts it aside, and then calls it off.

use anyhow::{Result, ensure};
use sqlx::{Sqlite, SqlitePool, query, query_scalar};
use tutti_rm::{Saga, SagaStep, Step};
use tutti_test::Coordinator;

struct Book;

impl SagaStep for Book {
    const NAME: &str = "book";
    type On = Sqlite;
    type Args = String;
    type Output = i64;
    type Error = sqlx::Error;

    async fn run(&self, step: &mut Step<Sqlite>, what: &String) -> sqlx::Result<i64> {
        println!("saga: booking the {what}");
        query_scalar("INSERT INTO bookings (what) VALUES (?) RETURNING id")
            .bind(what)
            .fetch_one(step.db())
            .await
    }

    async fn compensate(&self, step: &mut Step<Sqlite>, what: &String, id: Option<&i64>) -> sqlx::Result<()> {
        println!("saga: cancelling the {what}");
        query("DELETE FROM bookings WHERE id = ?").bind(id).execute(step.db()).await.map(drop)
    }
}

pub async fn run(tc: &Coordinator, pool: &SqlitePool) -> Result<()> {
    query("CREATE TABLE bookings (id INTEGER PRIMARY KEY, what TEXT)").execute(pool).await?;
    let book = Saga::new(&tc.client, pool.clone(), Book).await?;
    let trip = tc.client.begin("trip").await?;
    trip.scope(book.call("flight".into())).await?;
    trip.scope(book.call("hotel".into())).await?;
    let ticket = trip.suspend().await;

    // This could be another process.
    tc.client.resume(&ticket)?.rollback().await;
    tc.settled().await;
    let left: i64 = query_scalar("SELECT count(*) FROM bookings").fetch_one(pool).await?;
    ensure!(left == 0, "{left} bookings are left");
    Ok(())
}
