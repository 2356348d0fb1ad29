//! One side of a transfer on Tutti, in each mode.

use anyhow::Result;
use sqlx::{Pool, Postgres};
use tutti_rm::{AtPool, XaPool};
use tutti_tm::Client;

use super::{banks::Mode, databases::Server};

pub const FENCE_ROWS: &str = "SELECT count(*) FROM tutti_fence";

pub trait Participant: Sized + Send + Sync + 'static {
    type DB: Server;
    const MODE: Mode;
    /// Counts the rows that Tutti keeps for its branches until their phase two is done.
    const RECORDS: &str;

    async fn open(tc: &Client, pool: Pool<Self::DB>) -> Result<Self>;

    /// Changes a balance, as a branch of the current transaction.
    fn add(&self, id: usize, amount: i64) -> impl Future<Output = Result<()>> + Send;
}

impl<DB: Server> Participant for AtPool<DB> {
    type DB = DB;
    const MODE: Mode = Mode::At;
    const RECORDS: &str = "SELECT count(*) FROM tutti_undo";

    async fn open(tc: &Client, pool: Pool<DB>) -> Result<Self> {
        Ok(Self::new(tc, pool).await?)
    }

    async fn add(&self, id: usize, amount: i64) -> Result<()> {
        Ok(DB::add(id, amount).execute(self).await.map(drop)?)
    }
}

impl Participant for XaPool<Postgres> {
    type DB = Postgres;
    const MODE: Mode = Mode::Xa;
    const RECORDS: &str = FENCE_ROWS;

    async fn open(tc: &Client, pool: Pool<Postgres>) -> Result<Self> {
        Ok(Self::new(tc, pool).await?)
    }

    async fn add(&self, id: usize, amount: i64) -> Result<()> {
        Ok(Postgres::add(id, amount).execute(self).await.map(drop)?)
    }
}
