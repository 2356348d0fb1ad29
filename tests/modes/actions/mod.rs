//! TCC actions, saga steps and messages.

/// Runs each generic test on each database.
macro_rules! on_each_database {
    ($($test:ident),* $(,)?) => {
        on_each_database!(@ postgres, Postgres, Postgres, #[ignore = "needs a database server: run tests/run"], $($test)*);
        on_each_database!(@ mysql, MySql, MySql, #[ignore = "needs a database server: run tests/run"], $($test)*);
        on_each_database!(@ mariadb, MySql, MariaDb, #[ignore = "needs a database server: run tests/run"], $($test)*);
        on_each_database!(@ sqlite, Sqlite, Sqlite, #[cfg(test)], $($test)*);
    };
    (@ $module:ident, $db:ident, $kind:ident, #[$attribute:meta], $($test:ident)*) => {
        mod $module {$(
            #[test]
            #[$attribute]
            fn $test() {
                tutti_tests::run_test(async {
                    super::$test(super::Site::<sqlx::$db>::open(tutti_tests::Kind::$kind).await).await
                });
            }
        )*}
    };
}

mod external;
mod fence;
mod messages;
mod mishaps;
mod phases;

use std::{marker::PhantomData, sync::Mutex, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, Executor};
use tutti_rm::{FenceDatabase, Saga, SagaStep, Step, Tcc, TccAction};
use tutti_tests::{Kind, TestDb, TestTc, eventually};
use tutti_tm::{Client, Transaction, Xid};

trait Db: FenceDatabase {
    fn run(conn: &mut Self::Connection, sql: String) -> impl Future<Output = sqlx::Result<()>> + Send;
}

impl<DB: FenceDatabase> Db for DB
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    async fn run(conn: &mut DB::Connection, sql: String) -> sqlx::Result<()> {
        conn.execute(AssertSqlSafe(sql)).await.map(drop)
    }
}

/// Each phase logs itself under `name`, and then does what `quirks` has for it.
#[derive(Clone, Serialize, Deserialize)]
struct Script {
    name: String,
    quirks: Vec<(String, Quirk)>,
}

#[derive(Clone, Serialize, Deserialize)]
enum Quirk {
    Run(String),
    Swallow(String),
    /// In a transaction of sqlx's that is rolled back.
    Nested(String),
    Panic,
    /// Lets [`marked`] return.
    Mark,
    Hang,
}

static MARKED: Mutex<Vec<Xid>> = Mutex::new(Vec::new());

/// Waits until a handler of this transaction has come to [`Quirk::Mark`].
async fn marked(xid: &Xid) {
    eventually("its handler gets there", async || MARKED.lock().unwrap().contains(xid)).await;
}

fn script(name: &str) -> Script {
    Script { name: name.into(), quirks: Vec::new() }
}

impl Script {
    fn with(mut self, phase: &str, quirk: Quirk) -> Self {
        self.quirks.push((phase.into(), quirk));
        self
    }

    async fn play<DB: Db>(&self, step: &mut Step<DB>, phase: &str) -> sqlx::Result<()> {
        assert!(matches!(tutti_tm::scope(), Some(tutti_tm::Scope::Local)));
        DB::run(step.db(), log(&format!("{phase}:{}", self.name))).await?;
        for (_, quirk) in self.quirks.iter().filter(|(when, _)| when == phase) {
            match quirk.clone() {
                Quirk::Run(sql) => DB::run(step.db(), sql).await?,
                Quirk::Swallow(sql) => drop(DB::run(step.db(), sql).await),
                Quirk::Nested(sql) => {
                    let mut nested = step.db().begin().await?;
                    DB::run(&mut nested, sql).await?;
                    nested.rollback().await?;
                }
                Quirk::Panic => panic!("a private word"),
                Quirk::Mark => MARKED.lock().unwrap().push(step.xid().clone()),
                Quirk::Hang => std::future::pending().await,
            }
        }
        Ok(())
    }
}

fn log(entry: &str) -> String {
    format!("INSERT INTO log (entry) VALUES ('{entry}')")
}

struct Scripted<DB, const TIMEOUT_MS: u64 = 30_000>(PhantomData<fn(DB)>);

impl<DB: Db, const TIMEOUT_MS: u64> TccAction for Scripted<DB, TIMEOUT_MS> {
    const TIMEOUT: Duration = Duration::from_millis(TIMEOUT_MS);
    const NAME: &str = "scripted";
    type On = DB;
    type Args = Script;
    type Output = usize;
    type Error = sqlx::Error;

    async fn attempt(&self, step: &mut Step<DB>, script: &Script) -> sqlx::Result<usize> {
        script.play(step, "try").await.map(|()| script.name.len())
    }

    async fn confirm(&self, step: &mut Step<DB>, script: &Script, output: &usize) -> sqlx::Result<()> {
        assert_eq!(*output, script.name.len());
        script.play(step, "confirm").await
    }

    async fn cancel(&self, step: &mut Step<DB>, script: &Script, output: Option<&usize>) -> sqlx::Result<()> {
        assert_eq!(output, Some(&script.name.len()));
        script.play(step, "cancel").await
    }
}

impl<DB: Db> SagaStep for Scripted<DB> {
    const NAME: &str = "scripted";
    type On = DB;
    type Args = Script;
    type Output = ();
    type Error = sqlx::Error;

    async fn run(&self, step: &mut Step<DB>, script: &Script) -> sqlx::Result<()> {
        script.play(step, "run").await
    }

    async fn compensate(
        &self,
        step: &mut Step<DB>,
        script: &Script,
        output: Option<&()>,
    ) -> sqlx::Result<()> {
        assert!(output.is_some());
        script.play(step, "compensate").await
    }
}

/// A coordinator, and a database with a log.
struct Site<DB: Db> {
    tcc: Tcc<Scripted<DB>>,
    saga: Saga<Scripted<DB>>,
    tc: TestTc,
    db: TestDb,
}

impl<DB: Db> Site<DB> {
    async fn open(kind: Kind) -> Self {
        let (tc, db) = (impatient().await, TestDb::new(kind).await);
        let id = if kind == Kind::Sqlite { "INTEGER" } else { "SERIAL" };
        db.execute(&format!("CREATE TABLE log (id {id} PRIMARY KEY, entry TEXT NOT NULL)")).await;
        let saga = Saga::new(&tc.client, db.pool().await, Scripted(PhantomData)).await.unwrap();
        Self { tcc: instance(&tc.client, &db).await, saga, tc, db }
    }

    async fn begin(&self) -> Transaction {
        self.tc.client.begin("test").await.unwrap()
    }

    /// An undecided transaction that has tried `script`.
    async fn tried(&self, script: Script) -> Transaction {
        let global = self.begin().await;
        global.scope(self.tcc.call(script)).await.unwrap();
        global
    }
}

async fn instance<DB: Db>(client: &Client, db: &TestDb) -> Tcc<Scripted<DB>> {
    Tcc::new(client, db.pool().await, Scripted(PhantomData)).await.unwrap()
}

async fn impatient() -> TestTc {
    TestTc::start_with(|config| (config.limits.failures_for_attention, config.limits.max_retry_ms) = (2, 100))
        .await
}

/// Takes the log once all is over, and requires that no fence row is left.
async fn final_log(tc: &TestTc, db: &TestDb) -> String {
    tc.settled(&[]).await;
    assert_eq!(db.int("SELECT count(*) FROM tutti_fence").await, 0);
    db.rows("SELECT entry FROM log ORDER BY id; DELETE FROM log").await.join(" ")
}

fn api(tc: &TestTc, method: reqwest::Method, path: &str) -> reqwest::RequestBuilder {
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    http.request(method, format!("{}/api/v1/{path}", tc.server.url()))
}

async fn answer(request: reqwest::RequestBuilder) -> Value {
    request.send().await.unwrap().error_for_status().unwrap().json().await.unwrap()
}

/// Waits until a transaction needs attention, and gives what an operator sees of that.
async fn trouble(tc: &TestTc, xid: &Xid) -> Value {
    eventually("it needs attention", async || tc.client.status(xid).await.unwrap().needs_attention).await;
    answer(api(tc, reqwest::Method::GET, &format!("transactions/{xid}"))).await["differences"][0].take()
}

async fn skip(tc: &TestTc, xid: &Xid) {
    let action = json!({ "action": "keep", "difference": trouble(tc, xid).await["id"] });
    answer(api(tc, reqwest::Method::POST, &format!("transactions/{xid}/actions")).json(&action)).await;
}
