//! Unchanged sqlx code runs on a wrapped pool. The macros read their types from `tests/.sqlx`.

use futures_util::TryStreamExt;
use sqlx::{MySql, Postgres, QueryBuilder, Sqlite};
use tutti_tests::{Kind, TestDb};

use super::{Bank, undo};

#[derive(Debug, PartialEq, sqlx::FromRow)]
struct Account {
    id: i64,
    balance: i64,
}

macro_rules! sqlx_code {
    ($(#[$ignore:meta])? $name:ident, $kind:ident, $db:ty, $update:literal, $select:literal) => {
        #[tokio::test]
        $(#[$ignore])?
        async fn $name() {
            let bank = Bank::<$db>::open(TestDb::new(Kind::$kind).await).await;
            let (pool, global) = (&bank.pool, bank.begin().await);
            let work = async {
                assert_eq!(sqlx::query!($update, 5_i64, 1_i64).execute(pool).await?.rows_affected(), 1);
                let mut tx = pool.begin().await?;
                let mut insert = QueryBuilder::<$db>::new("INSERT INTO accounts (id, balance) ");
                insert.push_values([4_i64, 5], |mut row, id| {
                    row.push_bind(id).push_bind(id * 10);
                });
                assert_eq!(insert.build().execute(&mut *tx).await?.rows_affected(), 2);
                let account = sqlx::query_as!(Account, $select, 1_i64).fetch_one(&mut *tx).await?;
                assert_eq!(account, Account { id: 1, balance: 105 });
                tx.commit().await?;
                let rich = sqlx::query_as("SELECT id, balance FROM accounts WHERE id > 4").fetch(pool);
                assert_eq!(rich.try_collect::<Vec<Account>>().await?, [Account { id: 5, balance: 50 }]);
                sqlx::query_scalar::<_, i64>("SELECT count(*) FROM accounts").fetch_one(pool).await
            };
            assert_eq!(global.scope(work).await.unwrap(), 5);
            undo(global).await;
            assert_eq!(bank.balances().await, ["100"; 3]);
        }
    };
}

sqlx_code!(
    #[ignore = "needs PostgreSQL: run tests/run"]
    postgres,
    Postgres,
    Postgres,
    "UPDATE accounts SET balance = balance + $1 WHERE id = $2",
    "SELECT id, balance FROM accounts WHERE id = $1"
);
sqlx_code!(
    #[ignore = "needs MySQL: run tests/run"]
    mysql,
    MySql,
    MySql,
    "UPDATE accounts SET balance = balance + ? WHERE id = ?",
    "SELECT id, balance FROM accounts WHERE id = ?"
);
sqlx_code!(
    #[ignore = "needs MariaDB: run tests/run"]
    mariadb,
    MariaDb,
    MySql,
    "UPDATE accounts SET balance = balance + ? WHERE id = ?",
    "SELECT id, balance FROM accounts WHERE id = ?"
);
sqlx_code!(
    sqlite,
    Sqlite,
    Sqlite,
    "UPDATE accounts SET balance = balance + ?1 WHERE id = ?2",
    r#"SELECT id AS "id!", balance FROM accounts WHERE id = ?1"#
);

/// As in an axum handler, every future must be `Send`, and helpers may take any executor.
#[tokio::test]
async fn it_runs_in_a_spawned_task() {
    async fn deposit(executor: impl sqlx::SqliteExecutor<'_>) -> sqlx::Result<()> {
        sqlx::query("UPDATE accounts SET balance = balance + 1 WHERE id = 1")
            .execute(executor)
            .await
            .map(drop)
    }
    let bank = Bank::<Sqlite>::open(TestDb::new(Kind::Sqlite).await).await;
    let (client, plain) = (bank.tc.client.clone(), bank.pool.plain().clone());
    let task = tokio::spawn(async move {
        let pool = tutti_rm::AtPool::new(&client, plain).await?.local();
        deposit(&pool).await?;
        let mut conn = pool.acquire().await?;
        deposit(&mut conn).await?;
        conn.begin_with("BEGIN").await?.rollback().await?;
        pool.begin_with("BEGIN").await?.rollback().await?;
        let mut tx = pool.begin().await?;
        let mut nested = tx.begin().await?;
        deposit(&mut *nested).await?;
        nested.commit().await?;
        tx.commit().await
    });
    task.await.unwrap().unwrap();
    assert_eq!(bank.balances().await, ["103", "100", "100"]);
}
