//! Holds seats, and then sells or releases them.

use anyhow::{Result, ensure};
use sqlx::{Sqlite, SqlitePool, query, query_as};
use tutti_rm::{Step, Tcc, TccAction};
use tutti_test::Coordinator;

struct Hold;

impl TccAction for Hold {
    const NAME: &str = "hold-seats";
    type On = Sqlite;
    type Args = i64;
    type Output = ();
    type Error = anyhow::Error;

    async fn attempt(&self, step: &mut Step<Sqlite>, n: &i64) -> Result<()> {
        let hold = query("UPDATE seats SET free = free - ?1, held = held + ?1 WHERE free >= ?1").bind(n);
        ensure!(hold.execute(step.db()).await?.rows_affected() == 1, "sold out");
        Ok(())
    }

    async fn confirm(&self, step: &mut Step<Sqlite>, n: &i64, _: &()) -> Result<()> {
        query("UPDATE seats SET held = held - ?1").bind(n).execute(step.db()).await?;
        Ok(())
    }

    async fn cancel(&self, step: &mut Step<Sqlite>, n: &i64, _: Option<&()>) -> Result<()> {
        query("UPDATE seats SET free = free + ?1, held = held - ?1").bind(n).execute(step.db()).await?;
        Ok(())
    }
}

pub async fn run(tc: &Coordinator, pool: &SqlitePool) -> Result<()> {
    query("CREATE TABLE seats AS SELECT 10 AS free, 0 AS held").execute(pool).await?;
    let hold = Tcc::new(&tc.client, pool.clone(), Hold).await?;
    for (first, second) in [(2, 3), (4, 4)] {
        let both = async { hold.call(first).await.and(hold.call(second).await) };
        match tc.client.transaction("two-parties", both).await {
            Ok(()) => println!("tcc: sold {first} and {second} seats"),
            Err(error) => println!("tcc: sold neither {first} nor {second} seats: {error}"),
        }
    }
    tc.settled().await;
    let seats: (i64, i64) = query_as("SELECT free, held FROM seats").fetch_one(pool).await?;
    ensure!(seats == (5, 0), "{seats:?} seats are free and held");
    Ok(())
}
