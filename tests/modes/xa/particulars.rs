//! What differs between the servers, and what needs a driver's own types.

use sqlx::{MySql, PgPool, Postgres};
use tutti_rm::XaPool;
use tutti_tests::{Kind, TestDb, TestTc};

use super::{Site, add, ours, reason, run};

macro_rules! macros_work {
    ($name:ident, $kind:ident, $db:ty, $update:literal, $select:literal) => {
        #[tokio::test]
        #[ignore = "needs a database server: run tests/run"]
        async fn $name() {
            let site = Site::<$db>::open(Kind::$kind).await;
            let work = async {
                sqlx::query!($update, 5_i64, 1_i64).execute(&site.pool).await?;
                let mut tx = site.pool.begin().await?;
                assert_eq!(sqlx::query!($select, 1_i64).fetch_one(&mut *tx).await?.balance, 105);
                sqlx::Executor::prepare(&mut *tx, sqlx::SqlStr::from_static($select)).await?;
                tx.commit().await
            };
            site.tc.client.transaction("test", work).await.unwrap();
            site.ends_with("105 100 100").await;
        }
    };
}

macros_work!(
    macros_work_on_postgres,
    Postgres,
    Postgres,
    "UPDATE accounts SET balance = balance + $1 WHERE id = $2",
    "SELECT id, balance FROM accounts WHERE id = $1"
);
macros_work!(
    macros_work_on_mysql,
    MySql,
    MySql,
    "UPDATE accounts SET balance = balance + ? WHERE id = ?",
    "SELECT id, balance FROM accounts WHERE id = ?"
);

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn postgres_takes_ddl_and_an_isolation_level() {
    let site = Site::<Postgres>::open(Kind::Postgres).await;
    let work = async || {
        run(&site.pool, "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE").await?;
        run(&site.pool, "CREATE TABLE notes AS SELECT current_setting('transaction_isolation') AS level")
            .await?;
        run(&site.pool, "CREATE FUNCTION one() RETURNS int BEGIN ATOMIC SELECT 1; END").await
    };
    let global = site.begin().await;
    site.tc.client.join(global.xid().clone(), work()).await.unwrap();
    global.rollback().await;
    site.db.try_execute("TABLE notes").await.unwrap_err();
    site.tc.client.transaction("test", work()).await.unwrap();
    assert_eq!(site.db.rows("SELECT level, one() FROM notes").await, ["serializable|1"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn postgres_prepares_only_what_wrote_or_locked() {
    let site = Site::<Postgres>::open(Kind::Postgres).await;
    let global = site.begin().await;
    for (query, prepared) in [
        ("SELECT id FROM accounts", 0),
        ("SET TRANSACTION READ ONLY; SELECT count(*) FROM accounts", 0),
        ("SELECT id FROM accounts FOR UPDATE", 1),
    ] {
        site.tc.client.join(global.xid().clone(), run(&site.pool, query)).await.unwrap();
        assert_eq!(site.db.int("SELECT count(*) FROM pg_prepared_xacts WHERE owner = user").await, prepared);
    }
    global.commit().await.unwrap();
    // It changes no row, and yet must not go out before the decision.
    site.db.execute("CREATE FUNCTION announce() RETURNS void LANGUAGE sql AS 'NOTIFY news'").await;
    for text in ["NOTIFY news", "SELECT announce()"] {
        assert!(reason(site.tc.client.transaction("test", run(&site.pool, text)).await).contains("0A000"));
    }
    site.ends_with("100 100 100").await;
}

#[tokio::test]
#[ignore = "needs MySQL and MariaDB: run tests/run"]
async fn mysql_refuses_ddl_which_would_commit() {
    for kind in [Kind::MySql, Kind::MariaDb] {
        let site = Site::<MySql>::open(kind).await;
        let work = async {
            add(&site.pool, 1, 5).await?;
            run(&site.pool, "CREATE TABLE notes (n INT)").await.unwrap_err();
            Ok::<_, sqlx::Error>(())
        };
        reason(site.tc.client.transaction("test", work).await);
        site.ends_with("100 100 100").await;
    }
}

#[tokio::test]
#[ignore = "needs MySQL: run tests/run"]
async fn mysql_works_with_transactions_that_stay_attached() {
    let Site { pool, tc, db } = Site::<MySql>::open(Kind::MySql).await;
    drop(pool);
    super::as_admin(&db, &format!("GRANT SESSION_VARIABLES_ADMIN ON *.* TO {}", db.name)).await;
    let attached = sqlx::pool::PoolOptions::<MySql>::new().max_connections(1).after_connect(|conn, _| {
        Box::pin(async { sqlx::Executor::execute(conn, "SET xa_detach_on_prepare = OFF").await.map(drop) })
    });
    let pool = XaPool::new(&tc.client, attached.connect(&db.url).await.unwrap()).await.unwrap();
    let site = Site { pool, tc, db };
    // The second needs the only connection, so the first is finished from another session.
    let (first, second) = (site.with_prepared_branch(1).await, site.with_prepared_branch(2).await);
    second.commit().await.unwrap();
    first.commit().await.unwrap();
    site.ends_with("105 105 100").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MySQL: run tests/run"]
async fn a_server_that_cannot_prepare_or_recover_is_reported() {
    let (tc, db) = (TestTc::start().await, TestDb::new(Kind::MySql).await);
    let refusal = ours(XaPool::<MySql>::new(&tc.client, db.pool().await).await);
    assert!(refusal.to_string().contains("GRANT XA_RECOVER_ADMIN"), "{refusal}");

    // The real setting takes a restart, so a function stands in front of the server's.
    let db = TestDb::new(Kind::Postgres).await;
    db.execute(
        "CREATE FUNCTION current_setting(text) RETURNS text
           RETURN CASE $1 WHEN 'max_prepared_transactions' THEN '0' ELSE pg_catalog.current_setting($1) END;
         ALTER ROLE CURRENT_USER SET search_path = public, pg_catalog",
    )
    .await;
    let refusal = ours(XaPool::new(&tc.client, PgPool::connect(&db.url).await.unwrap()).await);
    assert!(refusal.to_string().contains("max_prepared_transactions is 0; set it"), "{refusal}");
}
