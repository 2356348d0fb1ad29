//! Calls and handlers that hang, are dropped, or lose their answer or their transaction.

use sqlx::{MySql, Sqlite, pool::PoolOptions};
use tutti_rm::CallError;
use tutti_tests::relay::{Line, Relay};

use super::*;

on_each_database!(
    a_try_that_times_out_or_is_dropped_leaves_nothing,
    a_call_dropped_while_it_registers_dooms,
    a_lost_answer_to_a_registration_dooms_and_leaves_nothing,
    a_failed_begin_leaves_the_pool_clean,
);

fn hanging(phase: &str) -> Script {
    script("hung").with(phase, Quirk::Mark).with(phase, Quirk::Hang)
}

/// Drops the call once its try has come to its mark.
async fn drop_call<DB: Db>(site: &Site<DB>, global: &Transaction, script: Script) {
    tokio::select! {
        result = global.scope(site.tcc.call(script)) => panic!("it ended: {result:?}"),
        () = marked(global.xid()) => {}
    }
}

async fn a_try_that_times_out_or_is_dropped_leaves_nothing<DB: Db>(site: Site<DB>) {
    let global = site.begin().await;
    drop_call(&site, &global, hanging("try")).await;
    let hasty = Tcc::new(&site.tc.client, site.db.pool().await, Scripted::<DB, 100>(PhantomData)).await;
    let result = global.scope(hasty.unwrap().call(hanging("try"))).await;
    assert!(matches!(result, Err(CallError::TimedOut(_))), "{result:?}");
    global.scope(site.tcc.call(script("a"))).await.unwrap();
    global.commit().await.unwrap();
    assert_eq!(final_log(&site.tc, &site.db).await, "try:a confirm:a");
}

async fn a_call_dropped_while_it_registers_dooms<DB: Db>(site: Site<DB>) {
    let relay = Relay::to(&site.tc.server.url()).await;
    let global = Client::connect(&relay.url).await.unwrap().begin("test").await.unwrap();
    relay.set(Line::Stalled).await;
    drop_call(&site, &global, script("a").with("try", Quirk::Mark)).await;
    relay.set(Line::Up).await;
    let error = global.commit().await.unwrap_err().to_string();
    assert!(error.contains("was dropped"), "{error}");
    // The registration races the rollback.
    let log = final_log(&site.tc, &site.db).await;
    assert!(["", "try:a cancel:a"].contains(&log.as_str()), "{log}");
}

async fn a_lost_answer_to_a_registration_dooms_and_leaves_nothing<DB: Db>(site: Site<DB>) {
    let relay = Relay::to(&site.tc.server.url()).await;
    let global = relay.client().await.begin("test").await.unwrap();
    let path = format!("transactions/{}", global.xid());
    relay.set(Line::OneWay).await;
    let result = global.scope(site.tcc.call(script("a"))).await;
    assert!(matches!(result, Err(CallError::Coordinator(_))), "{result:?}");
    let seen = answer(api(&site.tc, reqwest::Method::GET, &path)).await.to_string();
    assert!(seen.contains(site.tcc.resource_id()), "it was not registered: {seen}");
    relay.set(Line::Down).await;
    relay.set(Line::Up).await;
    global.commit().await.unwrap_err();
    assert_eq!(final_log(&site.tc, &site.db).await, "");
}

async fn a_failed_begin_leaves_the_pool_clean<DB: Db>(site: Site<DB>) {
    let pool = PoolOptions::<DB>::new().max_connections(1).connect(&site.db.url).await.unwrap();
    let tcc = Tcc::new(&site.tc.client, pool.clone(), Scripted::<DB>(PhantomData)).await.unwrap();
    let global = site.begin().await;
    site.db.execute("ALTER TABLE tutti_fence RENAME TO away").await;
    let result = global.scope(tcc.call(script("a"))).await;
    assert!(matches!(result, Err(CallError::Database(_))), "{result:?}");
    DB::run(&mut pool.acquire().await.unwrap(), log("plain")).await.unwrap();
    assert_eq!(site.db.int("SELECT count(*) FROM log").await, 1, "it commits by itself");
    site.db.execute("ALTER TABLE away RENAME TO tutti_fence").await;
    global.scope(tcc.call(script("b"))).await.unwrap();
    global.commit().await.unwrap();
    assert_eq!(final_log(&site.tc, &site.db).await, "plain try:b confirm:b");
}

#[tokio::test]
#[ignore = "needs a database server: run tests/run"]
async fn more_hanging_handlers_than_places_hold_up_no_other() {
    let Site { tcc, tc, db, .. } = Site::<sqlx::Postgres>::open(Kind::Postgres).await;
    drop(tcc);
    // Five places, and no time-out that could free one.
    let patient = Scripted::<sqlx::Postgres, 3_600_000>(PhantomData);
    let tcc = Tcc::new(&tc.client, db.pool().await, patient).await.unwrap();
    let rolled_back = async |script| {
        let global = tc.client.begin("test").await.unwrap();
        global.scope(tcc.call(script)).await.unwrap();
        global.xid().clone()
    };
    for _ in 0..9 {
        marked(&rolled_back(hanging("cancel")).await).await;
    }
    assert!(tc.client.settled(&rolled_back(script("a")).await).await.unwrap().settled);
    assert_eq!(db.rows("SELECT entry FROM log WHERE entry LIKE 'cancel%'").await, ["cancel:a"]);
}

#[tokio::test]
async fn on_sqlite_nothing_commits_after_a_hidden_rollback() {
    let site = Site::<Sqlite>::open(Kind::Sqlite).await;
    let raise = "CREATE TRIGGER refuse BEFORE INSERT ON log WHEN new.entry = 'bad' \
                 BEGIN SELECT RAISE(ROLLBACK, 'no'); END";
    site.db.execute(raise).await;
    for ending in ["INSERT OR ROLLBACK INTO log VALUES (NULL, NULL)".into(), log("bad"), "COMMIT".into()] {
        let hiding = |phase| {
            script("a").with(phase, Quirk::Swallow(ending.clone())).with(phase, Quirk::Swallow(log("after")))
        };
        let global = site.begin().await;
        global.scope(site.tcc.call(hiding("try"))).await.unwrap_err();
        global.rollback().await;
        assert_eq!(final_log(&site.tc, &site.db).await, "", "{ending}");

        let xid = site.tried(hiding("cancel")).await.xid().clone();
        skip(&site.tc, &xid).await;
        assert_eq!(final_log(&site.tc, &site.db).await, "try:a", "{ending}");
    }
}

#[tokio::test]
async fn on_sqlite_the_applications_commit_hook_stays() {
    let site = Site::<Sqlite>::open(Kind::Sqlite).await;
    let pool = PoolOptions::<Sqlite>::new().max_connections(1).connect(&site.db.url).await.unwrap();
    let tcc = Tcc::new(&site.tc.client, pool.clone(), Scripted::<Sqlite>(PhantomData)).await.unwrap();
    pool.acquire().await.unwrap().lock_handle().await.unwrap().set_commit_hook(|| false);
    let global = site.begin().await;
    global.scope(tcc.call(script("a"))).await.unwrap();
    global.commit().await.unwrap();
    pool.execute(AssertSqlSafe(log("vetoed"))).await.unwrap_err();
    assert_eq!(final_log(&site.tc, &site.db).await, "try:a confirm:a");
}

#[tokio::test]
#[ignore = "needs a database server: run tests/run"]
async fn on_mysql_nothing_commits_after_a_hidden_deadlock() {
    let lock = |id: u8| format!("UPDATE pair SET n = n + 1 WHERE id = {id}");
    for kind in [Kind::MySql, Kind::MariaDb] {
        let site = Site::<MySql>::open(kind).await;
        site.db
            .execute("CREATE TABLE pair (id INT PRIMARY KEY, n INT); INSERT INTO pair VALUES (1, 0), (2, 0)")
            .await;
        let pool = site.db.pool::<MySql>().await;
        for (phase, left) in [("try", ""), ("confirm", "try:a confirm:a after")] {
            let quirks =
                [Quirk::Run(lock(1)), Quirk::Mark, Quirk::Swallow(lock(2)), Quirk::Run(log("after"))];
            let script = quirks.into_iter().fold(script("a"), |script, quirk| script.with(phase, quirk));
            // The server sacrifices the transaction that has written less.
            let mut rival = pool.begin().await.unwrap();
            let ballast = format!("INSERT INTO log (entry) VALUES {}; {}", ["('')"; 100].join(","), lock(2));
            MySql::run(&mut rival, ballast).await.unwrap();
            let global = site.begin().await;
            let xid = global.xid().clone();
            let victim = async {
                let called = global.scope(site.tcc.call(script)).await;
                (called.is_ok(), global.commit().await.is_ok())
            };
            let (passed, ()) = tokio::join!(victim, async {
                marked(&xid).await;
                MySql::run(&mut rival, lock(1)).await.unwrap();
                rival.rollback().await.unwrap();
            });
            assert_eq!(passed, (phase == "confirm", phase == "confirm"), "{kind:?}");
            assert_eq!(final_log(&site.tc, &site.db).await, left, "{kind:?}");
        }
    }
}
