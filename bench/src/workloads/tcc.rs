//! A side of the transfer as a TCC action. Seata's driver has the same SQL in `Reserve.java`.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use sqlx::{PgPool, Postgres};
use tutti_rm::{Step, Tcc, TccAction};
use tutti_tm::Client;

use super::{
    banks::Mode,
    participant::{FENCE_ROWS, Participant},
};

#[derive(Serialize, Deserialize)]
pub struct Change {
    id: i64,
    amount: i64,
}

impl Change {
    async fn apply(&self, step: &mut Step<Postgres>, sql: &'static str) -> sqlx::Result<()> {
        sqlx::query(sql).bind(self.amount).bind(self.id).execute(step.db()).await.map(drop)
    }
}

pub struct Reserve;

impl TccAction for Reserve {
    const NAME: &str = "reserve";
    type On = Postgres;
    type Args = Change;
    type Output = ();
    type Error = sqlx::Error;

    async fn attempt(&self, step: &mut Step<Postgres>, change: &Change) -> sqlx::Result<()> {
        change.apply(step, "UPDATE accounts SET pending = pending + $1 WHERE id = $2").await
    }

    async fn confirm(&self, step: &mut Step<Postgres>, change: &Change, (): &()) -> sqlx::Result<()> {
        let sql = "UPDATE accounts SET balance = balance + $1, pending = pending - $1 WHERE id = $2";
        change.apply(step, sql).await
    }

    async fn cancel(&self, step: &mut Step<Postgres>, change: &Change, _: Option<&()>) -> sqlx::Result<()> {
        change.apply(step, "UPDATE accounts SET pending = pending - $1 WHERE id = $2").await
    }
}

impl Participant for Tcc<Reserve> {
    type DB = Postgres;
    const MODE: Mode = Mode::Tcc;
    const RECORDS: &str = FENCE_ROWS;

    async fn open(tc: &Client, pool: PgPool) -> Result<Self> {
        Ok(Self::new(tc, pool, Reserve).await?)
    }

    async fn add(&self, id: usize, amount: i64) -> Result<()> {
        Ok(self.call(Change { id: id as i64, amount }).await?)
    }
}
