//! What statements and savepoints do in a branch, and outside one.

use std::time::Duration;

use futures_util::{TryStreamExt, future::try_join_all};
use sqlx::{Executor, pool::PoolOptions};
use tutti_rm::{Error, XaPool};
use tutti_tests::{Kind, eventually};

use super::{Db, Site, add, int, ours, reason, run};

on_each_server!(
    statements_see_each_other_and_nobody_else_does,
    a_rollback_or_a_drop_leaves_nothing,
    two_databases_commit_together_or_not_at_all,
    a_swallowed_failure_commits_nothing,
    a_savepoint_contains_a_failure,
    a_savepoint_never_takes_other_work_along,
    tasks_and_streams_take_turns,
    a_cancelled_statement_commits_nothing,
    transaction_control_is_refused,
    a_routine_is_part_of_the_branch_and_needs_a_scope,
    local_work_is_plain_sqlx,
    contended_transfers_keep_the_total_on_a_small_pool,
);

const FIRST: &str = "SELECT balance FROM accounts WHERE id = 1";

async fn statements_see_each_other_and_nobody_else_does<DB: Db>(site: Site<DB>) {
    let (pool, global) = (&site.pool, site.begin().await);
    let work = async {
        assert_eq!(int(pool, FIRST).await?, 100);
        add(pool, 1, 5).await?;
        add(&mut pool.acquire().await?, 1, 5).await?;
        run(pool, "INSERT INTO accounts VALUES (4, 1); UPDATE accounts SET balance = 2 WHERE id = 4").await?;
        int(pool, FIRST).await
    };
    assert_eq!(global.scope(work).await.unwrap(), 110);
    assert_eq!(site.balances().await, "100 100 100");
    assert!(site.is_locked(1).await);
    global.commit().await.unwrap();
    assert_eq!(site.balances().await, "110 100 100 2", "the commit shows as soon as it is answered");
    site.ends_with("110 100 100 2").await;
}

async fn a_rollback_or_a_drop_leaves_nothing<DB: Db>(site: Site<DB>) {
    let global = site.begin().await;
    global.scope(add(&site.pool, 1, 5)).await.unwrap();
    global.rollback().await;
    assert!(!site.is_locked(1).await);

    let global = site.begin().await;
    let context = global.context().clone();
    global.scope(add(&site.pool, 2, 5)).await.unwrap();
    drop(global);
    site.ends_with("100 100 100").await;
    drop(context);

    let global = site.with_prepared_branch(3).await;
    assert!(site.is_locked(3).await);
    global.rollback().await;
    site.ends_with("100 100 100").await;
}

async fn two_databases_commit_together_or_not_at_all<DB: Db>(site: Site<DB>) {
    let other = Site::<sqlx::Postgres>::open(Kind::Postgres).await;
    other.db.execute("ALTER TABLE accounts ADD tag int UNIQUE INITIALLY DEFERRED").await;
    let there = XaPool::<sqlx::Postgres>::new(&site.tc.client, other.db.pool().await).await.unwrap();
    let transfer = async |sql: &str| {
        let work = async { add(&site.pool, 1, -5).await.and(run(&there, sql).await) };
        site.tc.client.transaction("transfer", work).await
    };
    transfer("UPDATE accounts SET balance = 105 WHERE id = 1").await.unwrap();
    // The constraint fails only when the branch is prepared.
    let cause = reason(transfer("UPDATE accounts SET balance = 0, tag = 1").await);
    assert!(cause.contains("not prepared: error 23505"), "{cause}");
    site.ends_with("95 100 100").await;
    other.ends_with("105 100 100").await;
}

async fn a_swallowed_failure_commits_nothing<DB: Db>(site: Site<DB>) {
    let work = async {
        add(&site.pool, 1, 500).await?;
        add(&site.pool, 2, -500).await.unwrap_err();
        assert!(matches!(ours(int(&site.pool, FIRST).await), Error::Spoiled(_)));
        Ok::<_, sqlx::Error>(())
    };
    assert!(reason(site.tc.client.transaction("test", work).await).contains("a statement failed"));
    site.ends_with("100 100 100").await;
}

async fn a_savepoint_contains_a_failure<DB: Db>(site: Site<DB>) {
    let pool = &site.pool;
    let work = async {
        let mut failing = pool.begin().await?;
        add(&mut *failing, 1, 500).await?;
        add(&mut *failing, 2, -500).await.unwrap_err();
        assert!(matches!(ours(failing.commit().await), Error::Spoiled(_)));
        for _ in 0..3 {
            let mut outer = pool.begin().await?;
            add(&mut *outer, 1, 1).await?;
            let mut inner = outer.begin().await?;
            add(&mut *inner, 2, 7).await?;
            inner.rollback().await?;
            let mut inner = outer.begin().await?;
            add(&mut *inner, 3, 2).await?;
            inner.commit().await?;
            outer.commit().await?;
        }
        // Nothing follows this one's drop but the end.
        add(&mut *pool.begin().await?, 2, 9).await
    };
    site.tc.client.transaction("test", work).await.unwrap();
    site.ends_with("103 100 106").await;
}

async fn a_savepoint_never_takes_other_work_along<DB: Db>(site: Site<DB>) {
    let (pool, client) = (&site.pool, &site.tc.client);
    let tangled = async {
        let mut tx = pool.begin().await?;
        add(&mut *tx, 1, 5).await?;
        add(pool, 2, 5).await
    };
    assert!(reason(client.transaction("test", tangled).await).contains("ran outside it"));

    let unfinished = async {
        let mut tx = pool.begin().await?;
        add(&mut *tx, 1, 5).await.map(|()| tx)
    };
    assert!(reason(client.transaction("test", unfinished).await).contains("neither committed nor dropped"));

    let crossed = async {
        let (mut first, mut second, mut reader) =
            (pool.begin().await?, pool.begin().await?, pool.begin().await?);
        add(&mut *second, 2, 2).await?;
        add(&mut *first, 1, 1).await?;
        assert_eq!(int(&mut *reader, FIRST).await?, 101);
        drop(reader);
        first.commit().await?;
        second.commit().await?;
        let mut last = pool.begin().await?;
        add(&mut *last, 3, 3).await?;
        int(pool, FIRST).await
    };
    client.transaction("test", crossed).await.unwrap();
    site.ends_with("101 102 100").await;
}

async fn tasks_and_streams_take_turns<DB: Db>(site: Site<DB>) {
    let pool = &site.pool;
    let work = async {
        let deposit = |pool: XaPool<DB>| tutti_tm::spawn(async move { add(&pool, 1, 1).await.unwrap() });
        try_join_all((0..20).map(|_| deposit(pool.clone()))).await.unwrap();
        let mut rows = pool.fetch(DB::query("SELECT id FROM accounts", &[]));
        while let Some(row) = rows.try_next().await? {
            add(pool, DB::int(&row, 0), 1).await?;
        }
        Ok::<_, sqlx::Error>(())
    };
    site.tc.client.transaction("test", work).await.unwrap();
    site.ends_with("121 101 101").await;
}

async fn a_cancelled_statement_commits_nothing<DB: Db>(site: Site<DB>) {
    let holder = site.with_prepared_branch(2).await;
    let work = async {
        add(&site.pool, 1, 5).await?;
        tokio::time::timeout(Duration::from_millis(100), add(&site.pool, 2, 5)).await.unwrap_err();
        Ok::<_, sqlx::Error>(())
    };
    assert!(reason(site.tc.client.transaction("test", work).await).contains("cancelled"));
    holder.commit().await.unwrap();
    site.ends_with("100 105 100").await;
}

async fn transaction_control_is_refused<DB: Db>(site: Site<DB>) {
    for text in
        ["COMMIT", "rollback", "SELECT 1; /* now */ COMMIT AND CHAIN", "START TRANSACTION", "SAVEPOINT a"]
    {
        let work = async {
            add(&site.pool, 1, 5).await?;
            assert!(matches!(ours(run(&site.pool, text).await), Error::Refused(_)), "{text}");
            Ok::<_, sqlx::Error>(())
        };
        reason(site.tc.client.transaction("test", work).await);
    }
    // Hidden from Tutti, it is refused by the server.
    site.db
        .execute(match site.db.kind {
            Kind::Postgres => "CREATE PROCEDURE ends() LANGUAGE plpgsql AS 'BEGIN COMMIT; END'",
            _ => "CREATE PROCEDURE ends() COMMIT",
        })
        .await;
    let work = async {
        add(&site.pool, 1, 5).await?;
        run(&site.pool, "CALL ends()").await.map(|()| panic!("it committed")).or(Ok::<_, sqlx::Error>(()))
    };
    reason(site.tc.client.transaction("test", work).await);
    site.ends_with("100 100 100").await;
}

async fn a_routine_is_part_of_the_branch_and_needs_a_scope<DB: Db>(site: Site<DB>) {
    let body = "BEGIN UPDATE accounts SET balance = balance + 1; RETURN 1; END";
    site.db
        .execute(&match site.db.kind {
            Kind::Postgres => format!("CREATE FUNCTION pay() RETURNS bigint LANGUAGE plpgsql AS '{body}'"),
            _ => format!("CREATE FUNCTION pay() RETURNS bigint {body}"),
        })
        .await;
    site.db.execute("CREATE VIEW paid AS SELECT pay() AS n").await;
    let pool = &site.pool;
    for query in ["SELECT pay()", "SELECT n FROM paid"] {
        assert!(matches!(ours(int(pool, query).await), Error::NoScope));
        assert!(matches!(ours(int(&mut *pool.begin().await.unwrap(), query).await), Error::NoScope));
        let global = site.begin().await;
        site.tc.client.join(global.xid().clone(), int(pool, query)).await.unwrap();
        global.rollback().await;
        site.tc.client.transaction("test", int(pool, query)).await.unwrap();
    }
    assert!(matches!(ours(add(pool, 1, 5).await), Error::NoScope));
    assert_eq!(int(pool, FIRST).await.unwrap(), 102);
    site.ends_with("102 102 102").await;
}

async fn local_work_is_plain_sqlx<DB: Db>(site: Site<DB>) {
    let (local, global) = (site.pool.local(), site.begin().await);
    let work = async {
        add(&local, 1, 1).await?;
        let mut tx = local.begin().await?;
        add(&mut *tx, 2, 2).await?;
        add(&mut *tx.begin().await?, 3, 3).await?;
        tx.commit().await?;
        let mut conn = local.acquire().await?;
        let mut tx = conn.begin().await?;
        add(&mut *tx, 3, 3).await?;
        tx.rollback().await?;
        assert!(!conn.is_in_transaction());
        tutti_tm::local(add(&site.pool, 1, 1)).await
    };
    global.scope(work).await.unwrap();
    global.rollback().await;
    site.ends_with("102 102 100").await;
}

/// Every connection of the pool waits for a prepared branch's row, which only phase two can free.
async fn contended_transfers_keep_the_total_on_a_small_pool<DB: Db>(site: Site<DB>) {
    let Site { pool, tc, db } = site;
    drop(pool);
    let small = PoolOptions::<DB>::new().max_connections(2).connect(&db.url).await.unwrap();
    let site = Site { pool: XaPool::new(&tc.client, small).await.unwrap(), tc, db };
    let transfer = async |n: i64| {
        let work = async {
            add(&site.pool, 1, -1).await?;
            add(&site.pool, 2 + n % 2, 1).await?;
            if n % 3 == 0 { Err(sqlx::Error::RowNotFound) } else { Ok(()) }
        };
        site.tc.client.transaction("transfer", work).await.is_ok()
    };
    let ends = futures_util::future::join_all((0..60).map(transfer)).await;
    assert_eq!(ends.iter().filter(|&&committed| committed).count(), 40);
    site.ends_with("60 120 120").await;
    let plain = site.pool.plain();
    eventually("the pool is idle", async || plain.num_idle() == plain.size() as usize).await;
}
