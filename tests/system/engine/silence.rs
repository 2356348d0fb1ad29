//! A branch that goes silent on MySQL or MariaDB loses its connection, and nobody else does.

use std::time::Duration;

use reqwest::Url;
use sqlx::{AssertSqlSafe, Connection, Executor, MySql, MySqlConnection, MySqlPool};
use tokio::time::sleep;
use tutti_rm::AtPool;
use tutti_tests::{
    Kind, TestDb, eventually, on_databases,
    relay::{Line, Relay},
};
use tutti_tm::Client;

use super::{Bank, add, run};

on_databases!(
    [mysql, mariadb],
    kind: a_cut_off_service_does_not_hold_up_a_rollback,
    only_the_connection_of_an_overdue_branch_is_ended,
);

/// A row from the second in which the server started could be from its last life, and is left alone.
async fn open(kind: Kind) -> Bank<MySql> {
    let bank = Bank::open(TestDb::new(kind).await).await;
    sleep(Duration::from_secs(2)).await;
    bank
}

async fn a_cut_off_service_does_not_hold_up_a_rollback(kind: Kind) {
    let bank = open(kind).await;
    let mut url = Url::parse(&bank.db.url).unwrap();
    let to_database = Relay::to(&format!("{}:{}", url.host_str().unwrap(), url.port().unwrap())).await;
    url.set_host(Some("127.0.0.1")).unwrap();
    url.set_port(Some(to_database.port)).unwrap();
    let to_tc = Relay::to(&bank.tc.server.url()).await;
    let service = Client::connect(&to_tc.url).await.unwrap();
    let pool = AtPool::new(&service, MySqlPool::connect(url.as_str()).await.unwrap()).await.unwrap();

    // The holder keeps the branch waiting between its undo row and its commit.
    let (holder, global) = (bank.holding(&add(1, 1)).await, bank.begin().await);
    let (xid, mut local) = (global.xid().clone(), global.scope(pool.begin()).await.unwrap());
    run(&mut *local, &add(1, 10)).await.unwrap();
    let cut_off = async {
        bank.someone_waits().await;
        to_database.set(Line::Stalled).await;
        holder.commit().await.unwrap();
        to_tc.set(Line::Down).await;
        drop(global);
        eventually("it is undone", async || bank.tc.client.status(&xid).await.unwrap().settled).await;
        run(&bank.pool.local(), &add(1, 100)).await.unwrap();
        to_database.set(Line::Up).await;
    };
    tokio::join!(local.commit(), cut_off).0.unwrap_err();
    assert_eq!(bank.balances().await, ["201", "100", "100"]);
}

async fn only_the_connection_of_an_overdue_branch_is_ended(kind: Kind) {
    let bank = open(kind).await;
    let session = async |sql: String| {
        let mut conn = MySqlConnection::connect(&bank.db.url).await.unwrap();
        conn.execute(AssertSqlSafe(sql)).await.unwrap();
        conn
    };
    let undo_row = |created: &str, idle_limit: u32| {
        format!(
            "INSERT INTO tutti_undo (branch, chunk, xid, format, bytes, created, holder, idle_limit) \
             VALUES (UNHEX(MD5(UUID())), 0, '', 1, '', {created}, CONNECTION_ID(), {idle_limit})"
        )
    };
    let (due, not_due) = (undo_row("UTC_TIMESTAMP()", 1), undo_row("UTC_TIMESTAMP()", 3600));
    let spared = [
        ("went back to the pool, and is in the way", session(format!("{due}; BEGIN; {}", add(1, 1))).await),
        ("rolled its branch back", session(format!("BEGIN; {due}; ROLLBACK; BEGIN")).await),
        ("is within its limit", session(format!("BEGIN; {not_due}")).await),
        // As a row that awaits recovery looks, when a new connection has the id that it names.
        ("has an id from before a restart", session(format!("BEGIN; {}", undo_row("'2001-01-01'", 1))).await),
    ];
    let _overdue = session(format!("BEGIN; {due}; {}", add(2, 1))).await;

    let mut waiter = bank.pool.local().acquire().await.unwrap();
    waiter.execute("SET innodb_lock_wait_timeout = 1").await.unwrap();
    eventually("the row is free", async || run(&mut waiter, &add(2, 10)).await.is_ok()).await;
    run(&mut waiter, &add(1, 10)).await.unwrap_err();
    for (what, mut conn) in spared {
        conn.execute("ROLLBACK").await.unwrap_or_else(|error| panic!("one that {what} was ended: {error}"));
    }
    assert_eq!(bank.db.rows("SELECT balance FROM accounts ORDER BY id").await, ["100", "110", "100"]);
}
