//! The AT engine, through what is the same on every database.

mod check;
mod headers;
mod interruptions;
mod limits;
mod locks;
mod logs;
mod long_sql;
mod orm;
mod outages;
mod phase_two;
mod races;
mod resolving;
mod restarts;
mod scopes;
mod silence;
mod sqlx_code;
mod transactions;
mod wide_rows;

use sqlx::Executor;
use tutti_rm::{AtOptions, AtPool};
use tutti_tests::{Driver, TestDb, TestTc, eventually};
use tutti_tm::{Client, Progress, Transaction, v1};

/// Accounts 1, 2 and 3 with 100 each, a coordinator, and a wrapped pool.
struct Bank<DB: Driver> {
    db: TestDb,
    tc: TestTc,
    pool: AtPool<DB>,
}

impl<DB: Driver> Bank<DB> {
    async fn open(db: TestDb) -> Self {
        Self::open_with(db, AtOptions::new()).await
    }

    async fn open_with(db: TestDb, options: AtOptions) -> Self {
        Self::open_at(TestTc::start().await, db, options).await
    }

    async fn open_at(tc: TestTc, db: TestDb, options: AtOptions) -> Self {
        db.execute("CREATE TABLE accounts (id BIGINT NOT NULL PRIMARY KEY, balance BIGINT NOT NULL, note VARCHAR(40) UNIQUE)").await;
        db.execute("INSERT INTO accounts (id, balance) VALUES (1, 100), (2, 100), (3, 100)").await;
        let pool = options.wrap(&tc.client, db.pool::<DB>().await).await.unwrap();
        Self { db, tc, pool }
    }

    async fn begin(&self) -> Transaction {
        self.tc.client.begin("test").await.unwrap()
    }

    /// An open global transaction that has run `sql`.
    async fn holding(&self, sql: &str) -> Transaction {
        let global = self.begin().await;
        global.scope(run(&self.pool, sql)).await.unwrap();
        global
    }

    async fn someone_waits(&self) {
        eventually("a request waits for a lock", async || self.tc.server.stats().await.waiters > 0).await;
    }

    /// Waits until all has settled, and returns the balances.
    async fn balances(&self) -> Vec<String> {
        self.tc.settled(&[&self.db]).await;
        self.db.rows("SELECT balance FROM accounts ORDER BY id").await
    }
}

async fn run<'c, DB: Driver>(executor: impl Executor<'c, Database = DB>, sql: &str) -> sqlx::Result<u64> {
    Ok(DB::rows_affected(&DB::query(sql, &[]).execute(executor).await?))
}

fn add(id: i64, amount: i64) -> String {
    format!("UPDATE accounts SET balance = balance + {amount} WHERE id = {id}")
}

/// Adds a branch that has committed locally, and changed nothing.
async fn empty_branch(tc: &Client, global: &Transaction, resource: &str) {
    let (xid, branch_id) = (global.xid().to_string(), Vec::from(uuid::Uuid::new_v4()));
    let report = v1::ReportRequest {
        xid: xid.clone(),
        branch_id: branch_id.clone(),
        committed: true,
        ..Default::default()
    };
    let request = v1::RegisterRequest { xid, branch_id, resource: resource.into(), ..Default::default() };
    tc.register(request).await.unwrap();
    tc.report(report);
}

async fn undo(global: Transaction) {
    let rollback = global.rollback().await;
    assert_eq!(rollback.progress, Progress::Done, "{rollback}");
}

/// Tutti's own error in `result`.
#[track_caller]
fn ours<T: std::fmt::Debug>(result: sqlx::Result<T>) -> tutti_rm::Error {
    let error = result.unwrap_err();
    tutti_rm::Error::of(&error).unwrap_or_else(|| panic!("not Tutti's error: {error}")).clone()
}
