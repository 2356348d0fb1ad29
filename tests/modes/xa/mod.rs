//! `XaPool`, on every server that can prepare a transaction.

/// Runs each generic test on each server.
macro_rules! on_each_server {
    ($($test:ident),* $(,)?) => {
        on_each_server!(@ postgres, Postgres, tutti_tests::Kind::Postgres, $($test)*);
        on_each_server!(@ mysql, MySql, tutti_tests::Kind::MySql, $($test)*);
        on_each_server!(@ mariadb, MySql, tutti_tests::Kind::MariaDb, $($test)*);
    };
    (@ $server:ident, $db:ident, $host:expr, $($test:ident)*) => {
        mod $server {$(
            #[test]
            #[ignore = "needs a database server: run tests/run"]
            fn $test() {
                tutti_tests::run_test(async { super::$test(super::Site::<sqlx::$db>::open($host).await).await });
            }
        )*}
    };
}

mod joins;
mod particulars;
mod recovery;
mod statements;

use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, Row};
use tutti_rm::{Error, XaDatabase, XaPool};
use tutti_tests::{Host, Kind, TestDb, TestTc, Values};
use tutti_tm::{Transaction, TxError};

trait Db: XaDatabase + Values {
    async fn run_bare(pool: &sqlx::Pool<Self>, sql: &str);
}

impl<DB: XaDatabase + Values> Db for DB
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    async fn run_bare(pool: &sqlx::Pool<Self>, sql: &str) {
        run(pool, sql).await.unwrap();
    }
}

/// A coordinator, and a wrapped database with three accounts of 100.
struct Site<DB: Db> {
    pool: XaPool<DB>,
    tc: TestTc,
    db: TestDb,
}

impl<DB: Db> Site<DB> {
    async fn open(host: impl Into<Host>) -> Self {
        let (tc, db) = (TestTc::start().await, TestDb::new(host).await);
        if db.kind == Kind::MySql {
            as_admin(&db, &format!("GRANT XA_RECOVER_ADMIN ON *.* TO {}", db.name)).await;
        }
        db.execute(
            "CREATE TABLE accounts (id BIGINT PRIMARY KEY, balance BIGINT NOT NULL CHECK (balance >= 0));
             INSERT INTO accounts VALUES (1, 100), (2, 100), (3, 100)",
        )
        .await;
        Self { pool: XaPool::new(&tc.client, db.pool().await).await.unwrap(), tc, db }
    }

    async fn begin(&self) -> Transaction {
        self.tc.client.begin("test").await.unwrap()
    }

    /// An undecided transaction with a prepared branch that adds 5 to `account`.
    async fn with_prepared_branch(&self, account: i64) -> Transaction {
        let global = self.begin().await;
        self.tc.client.join(global.xid().clone(), add(&self.pool, account, 5)).await.unwrap();
        global
    }

    /// What another connection sees.
    async fn balances(&self) -> String {
        self.db.rows("SELECT balance FROM accounts ORDER BY id").await.join(" ")
    }

    /// Requires these balances once all is over, and that no lock and no fence row is left.
    async fn ends_with(&self, balances: &str) {
        self.tc.settled(&[]).await;
        self.db.rows("SELECT id FROM accounts FOR UPDATE").await;
        assert_eq!(self.balances().await, balances);
        assert_eq!(self.db.int("SELECT count(*) FROM tutti_fence").await, 0);
    }

    /// Waits until a statement that holds `word` is waiting, or on MySQL at least running.
    async fn until_somebody_waits(&self, word: &str) {
        let sessions = match self.db.kind {
            Kind::Postgres => {
                "SELECT query FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND usename = user"
            }
            _ => "SELECT info FROM information_schema.processlist",
        };
        let waits = async || self.db.rows(sessions).await.iter().any(|sql| sql.contains(word));
        tutti_tests::eventually("a statement waits", waits).await;
    }

    async fn is_locked(&self, account: i64) -> bool {
        self.db
            .try_execute(&format!("SELECT id FROM accounts WHERE id = {account} FOR UPDATE NOWAIT"))
            .await
            .is_err()
    }
}

async fn as_admin(db: &TestDb, sql: &str) {
    let (url, sql) = (db.admin_url(), AssertSqlSafe(sql));
    match db.kind {
        Kind::Postgres => PgConnection::connect(&url).await.unwrap().execute(sql).await.map(drop).unwrap(),
        _ => sqlx::MySqlConnection::connect(&url).await.unwrap().execute(sql).await.map(drop).unwrap(),
    }
}

async fn run<'c>(executor: impl Executor<'c>, sql: &str) -> sqlx::Result<()> {
    executor.execute(AssertSqlSafe(sql)).await.map(drop)
}

async fn add<'c, DB: Db>(
    executor: impl Executor<'c, Database = DB>,
    id: i64,
    amount: i64,
) -> sqlx::Result<()> {
    let arguments = [amount, id].map(tutti_tests::Arg::Int);
    executor
        .execute(DB::query("UPDATE accounts SET balance = balance + ? WHERE id = ?", &arguments))
        .await
        .map(drop)
}

async fn int<'c, DB: Db>(executor: impl Executor<'c, Database = DB>, sql: &str) -> sqlx::Result<i64> {
    let row = executor.fetch_one(DB::query(sql, &[])).await?;
    Ok(DB::int(&row, row.len() - 1))
}

/// Tutti's own error in `result`.
fn ours<T>(result: sqlx::Result<T>) -> Error {
    let error = result.err().expect("it should have failed");
    Error::of(&error).unwrap_or_else(|| panic!("not Tutti's error: {error}")).clone()
}

/// Why a transaction that was to commit rolled back.
fn reason<T, E: std::fmt::Debug>(result: Result<T, TxError<E>>) -> String {
    match result.map(drop) {
        Err(TxError::RolledBack(rollback)) => rollback.reason,
        other => panic!("it should have rolled back: {other:?}"),
    }
}
