//! `tutti-test`, as its users meet it.

use std::{io::ErrorKind::WouldBlock, time::Duration};

use sqlx::{Sqlite, SqlitePool};
use tokio::runtime::{Builder, Handle};
use tutti_rm::AtPool;
use tutti_test::Coordinator;
use tutti_tests::eventually;
use tutti_tm::global_transactional;

/// The URL of the coordinator that the attribute finds.
#[global_transactional]
async fn found() -> anyhow::Result<String> {
    let xid = tutti_tm::current().unwrap().xid().to_string();
    Ok(format!("http://{}", xid.rsplit_once(':').unwrap().0))
}

async fn accounts(tc: &Coordinator) -> AtPool<Sqlite> {
    let url = format!("sqlite:{}/bank.db?mode=rwc", tc.folder.path().display());
    let pool = SqlitePool::connect(&url).await.unwrap();
    let schema = "CREATE TABLE accounts (id INTEGER PRIMARY KEY, balance INTEGER);
                  INSERT INTO accounts VALUES (1, 100)";
    sqlx::raw_sql(schema).execute(&pool).await.unwrap();
    AtPool::new(&tc.client, pool).await.unwrap()
}

async fn account_of(tc: &Coordinator) -> String {
    tc.settled_within(Duration::from_millis(20)).await.unwrap_err().to_string()
}

#[test]
fn tests_side_by_side_each_find_their_own_in_every_task() {
    let runtimes = [Builder::new_current_thread(), Builder::new_multi_thread()];
    let runtimes = runtimes.map(|mut builder| builder.enable_all().build().unwrap());
    let coordinators = runtimes.each_ref().map(|runtime| runtime.block_on(Coordinator::start()));
    for (runtime, tc) in runtimes.iter().zip(&coordinators) {
        runtime.block_on(async {
            let nested = tokio::spawn(async { tokio::spawn(found()).await.unwrap() });
            let blocking = tokio::task::spawn_blocking(|| Handle::current().block_on(found()));
            for url in [found().await, nested.await.unwrap(), blocking.await.unwrap()] {
                assert_eq!(url.unwrap(), tc.server.url());
            }
            tc.settled().await;
        });
    }
}

#[tokio::test]
async fn the_newest_is_the_default_and_a_dropped_one_leaves_nothing() {
    let (first, second) = (Coordinator::start().await, Coordinator::start().await);
    assert_eq!(found().await.unwrap(), second.server.url());
    assert_eq!(first.client.as_default(found()).await.unwrap(), first.server.url());

    let (folder, address) = (second.folder.path().to_owned(), second.server.address());
    assert!(address.ip().is_loopback() && folder.join("store").exists());
    let witness = tokio::net::TcpStream::connect(address).await.unwrap();
    drop(second);
    assert!(!folder.exists());
    let hung_up =
        async || witness.try_read(&mut [0; 64]).map_or_else(|it| it.kind() != WouldBlock, |n| n == 0);
    eventually("the coordinator has stopped", hung_up).await;
    assert_eq!(found().await.unwrap(), first.server.url());

    drop(first);
    assert!(found().await.unwrap_err().to_string().contains("no default client"));
}

#[tokio::test]
async fn what_does_not_settle_is_explained() {
    let tc = Coordinator::start().await;
    let pool = accounts(&tc).await;
    let tx = tc.client.begin("pay\u{1b}[2J").await.unwrap();
    tx.scope(sqlx::query("UPDATE accounts SET balance = 70").execute(&pool)).await.unwrap();
    let account = account_of(&tc).await;
    let heading = format!("\"pay\\u{{1b}}[2J\" ({}): active\n  not decided", tx.xid());
    assert!(account.contains("open transactions: 1, locks: 1") && account.contains(&heading), "{account}");

    sqlx::query("UPDATE accounts SET balance = 75").execute(pool.plain()).await.unwrap();
    let xid = tx.xid().clone();
    tx.rollback().await;
    tc.client.settled(&xid).await.unwrap();
    let account = account_of(&tc).await;
    for part in ["needs_attention", ": stuck", r#""balance": before "100", written "70", now "75""#] {
        assert!(account.contains(part), "{account}");
    }
}

#[tokio::test]
async fn a_long_account_has_the_oldest_and_counts_the_rest() {
    let tc = Coordinator::start().await;
    let mut open = Vec::new();
    for number in 1..=23 {
        open.push(tc.client.begin(format!("t{number}").as_str()).await.unwrap());
    }
    let account = account_of(&tc).await;
    assert!(account.contains("\"t20\"") && !account.contains("\"t21\""), "{account}");
    assert!(account.ends_with("and 3 more transactions"), "{account}");
    drop(open);
    tc.settled().await;
}

#[tokio::test]
#[should_panic(expected = "\"forgotten\"")]
async fn settled_fails_the_test_with_the_account() {
    let tc = Coordinator::start().await;
    let _open = tc.client.begin("forgotten").await.unwrap();
    tokio::time::pause();
    tc.settled().await;
}
