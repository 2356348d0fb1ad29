//! Actions and steps on a database, as their callers and operators see them.

use tutti_rm::CallError;
use tutti_tm::Progress;

use super::*;

on_each_database!(
    a_commit_confirms_and_a_rollback_undoes_newest_first,
    a_failed_try_leaves_nothing,
    a_handlers_own_transaction_is_a_savepoint,
    a_phase_whose_transaction_has_ended_does_not_pass,
    a_failing_handler_needs_attention_and_heals_or_is_skipped,
    another_instance_resumes_and_finishes,
);

async fn a_commit_confirms_and_a_rollback_undoes_newest_first<DB: Db>(site: Site<DB>) {
    let work = async || {
        let global = site.begin().await;
        global.scope(site.saga.call(script("a"))).await.unwrap();
        assert_eq!(global.scope(site.tcc.call(script("bb"))).await.unwrap(), 2);
        global.scope(site.saga.call(script("c"))).await.unwrap();
        global
    };
    work().await.commit().await.unwrap();
    assert_eq!(site.db.int("SELECT count(*) FROM log").await, 4, "the commit waits for the confirm");
    assert_eq!(final_log(&site.tc, &site.db).await, "run:a try:bb run:c confirm:bb");
    work().await.rollback().await;
    assert_eq!(final_log(&site.tc, &site.db).await, "run:a try:bb run:c compensate:c cancel:bb compensate:a");
}

async fn a_failed_try_leaves_nothing<DB: Db>(site: Site<DB>) {
    assert!(matches!(site.tcc.call(script("a")).await, Err(CallError::NoTransaction)));
    let global = site.begin().await;
    let call = async |script| global.scope(site.tcc.call(script)).await;
    assert!(matches!(
        call(script("a").with("try", Quirk::Run("nonsense".into()))).await,
        Err(CallError::Failed(_))
    ));
    assert!(matches!(call(script("b").with("try", Quirk::Panic)).await, Err(CallError::Panicked(_))));
    let error = call(script(&"c".repeat(1 << 20))).await.unwrap_err().to_string();
    assert!(error.contains("the limit is 1048576"), "{error}");
    call(script("d")).await.unwrap();
    global.commit().await.unwrap();
    assert_eq!(final_log(&site.tc, &site.db).await, "try:d confirm:d");
}

async fn a_handlers_own_transaction_is_a_savepoint<DB: Db>(site: Site<DB>) {
    let nested = || Quirk::Nested(log("nested"));
    for _ in 0..3 {
        site.tried(script("a").with("try", nested()).with("confirm", nested())).await.commit().await.unwrap();
        assert_eq!(final_log(&site.tc, &site.db).await, "try:a confirm:a");
    }
}

async fn a_phase_whose_transaction_has_ended_does_not_pass<DB: Db>(site: Site<DB>) {
    let ended = match site.db.kind {
        Kind::Postgres => Quirk::Swallow("SELECT 1 / 0".into()),
        Kind::Sqlite => Quirk::Swallow("INSERT OR ROLLBACK INTO log VALUES (NULL, NULL)".into()),
        // As after a deadlock.
        _ => Quirk::Run(format!("ROLLBACK; {}", log("afterwards"))),
    };
    let global = site.begin().await;
    let result = global.scope(site.tcc.call(script("a").with("try", ended.clone()))).await;
    assert!(matches!(result, Err(CallError::Database(_))), "{result:?}");
    global.commit().await.unwrap_err();
    assert_eq!(final_log(&site.tc, &site.db).await, "");

    let mut quirks = vec![(ended, "try:b")];
    if matches!(site.db.kind, Kind::MySql | Kind::MariaDb) {
        quirks.push((Quirk::Run("CREATE TABLE implicit (id INT)".into()), "try:b confirm:b"));
    }
    for (quirk, left) in quirks {
        let global = site.tried(script("b").with("confirm", quirk)).await;
        let xid = global.xid().clone();
        let (committed, ()) = tokio::join!(global.commit(), skip(&site.tc, &xid));
        committed.unwrap();
        assert_eq!(final_log(&site.tc, &site.db).await, left);
    }
}

async fn a_failing_handler_needs_attention_and_heals_or_is_skipped<DB: Db>(site: Site<DB>) {
    let failing = site.tried(script("a").with("cancel", Quirk::Run("DELETE FROM absentee".into()))).await;
    let panicking = site.tried(script("b").with("cancel", Quirk::Panic)).await;
    let xids = [&failing, &panicking].map(|global| global.xid().clone());
    drop((failing, panicking));
    for (xid, word) in xids.iter().zip(["absentee", "a private word"]) {
        let seen = trouble(&site.tc, xid).await.to_string();
        assert!(seen.contains(word), "{seen}");
        assert!(!site.tc.client.status(xid).await.unwrap().reason.contains(word));
    }
    assert_eq!(site.tried(script("c")).await.rollback().await.progress, Progress::Done);
    site.db.execute("CREATE TABLE absentee (id INT)").await;
    skip(&site.tc, &xids[1]).await;
    assert_eq!(final_log(&site.tc, &site.db).await, "try:a try:b try:c cancel:c cancel:a");
}

async fn another_instance_resumes_and_finishes<DB: Db>(site: Site<DB>) {
    let open = site.tried(script("a")).await.suspend().await;
    let Site { tcc, tc, db, .. } = site;
    drop(tcc);
    let client = tc.connect().await;
    let other = instance::<DB>(&client, &db).await;
    client.resume(&open).unwrap().commit().await.unwrap();
    assert_eq!(final_log(&tc, &db).await, "try:a confirm:a");

    let doomed = client.begin("test").await.unwrap();
    doomed.scope(other.call(script("b"))).await.unwrap();
    doomed.context().doom_now("a test");
    tc.client.resume(&doomed.suspend().await).unwrap().commit().await.unwrap_err();
    assert_eq!(final_log(&tc, &db).await, "try:b cancel:b");
    assert!(client.resume(&open[1..]).unwrap_err().to_string().contains("not a ticket"));
}
