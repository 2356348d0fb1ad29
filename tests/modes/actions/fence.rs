//! Orders that repeat, overtake or come late. Several coordinators are told of one branch, so each sends its own.

use futures_util::future::join_all;
use tutti_tm::{Progress, v1};
use uuid::Uuid;

use super::*;

on_each_database!(
    any_sequence_of_orders_has_the_effect_of_one_or_none,
    a_cancel_waits_for_the_try_that_it_overtakes,
    what_release_0_1_stored_is_finished,
    orphans_are_listed_and_discarded,
);

const PAYLOAD: &str = include_str!("../../fixtures/fence/0.1/payload.json");

/// The statement for a committed try's row.
fn row(db: &TestDb, branch: Uuid) -> String {
    let stored = match db.kind {
        Kind::Postgres => include_str!("../../fixtures/fence/0.1/postgres.sql"),
        Kind::MySql | Kind::MariaDb => include_str!("../../fixtures/fence/0.1/mysql.sql"),
        Kind::Sqlite => include_str!("../../fixtures/fence/0.1/sqlite.sql"),
    };
    stored.replace("BRANCH", &branch.simple().to_string())
}

pub(super) async fn registered(
    client: &Client,
    resource: &str,
    branch: Uuid,
    payload: &'static str,
) -> Transaction {
    let global = client.begin("test").await.unwrap();
    let request = v1::RegisterRequest {
        xid: global.xid().to_string(),
        branch_id: branch.into(),
        resource: resource.into(),
        mode: v1::Mode::Tcc.into(),
        payload: payload.into(),
        ..Default::default()
    };
    client.register(request).await.unwrap();
    global
}

async fn any_sequence_of_orders_has_the_effect_of_one_or_none<DB: Db>(site: Site<DB>) {
    let mut others = Vec::new();
    for _ in 0..6 {
        let tc = TestTc::start().await;
        others.push((instance::<DB>(&tc.client, &site.db).await, tc));
    }
    for seed in 0..12 {
        let (mut dice, branch, tried) = (fastrand::Rng::with_seed(seed), Uuid::now_v7(), seed % 2 == 0);
        let commits = seed % 4 < 2;
        if tried {
            site.db.execute(&row(&site.db, branch)).await;
        }
        // Each coordinator takes one turn: a service would take its second order for a repeat, and not answer.
        for turn in others.chunks(dice.usize(2..4)).take(dice.usize(1..4)) {
            let at_once = &turn[dice.usize(..turn.len())..];
            let globals =
                at_once.iter().map(|(tcc, tc)| registered(&tc.client, tcc.resource_id(), branch, PAYLOAD));
            let globals = join_all(globals).await.into_iter().zip(at_once);
            join_all(globals.map(async |(global, (_, tc))| match commits {
                true => commit_among_rivals(tc, global).await,
                false => drop(global.rollback().await),
            }))
            .await;
            // Or else the next ones come after the row's deletion.
            if dice.bool() {
                continue;
            }
            join_all(others.iter().map(|(_, tc)| tc.settled(&[]))).await;
        }
        join_all(others.iter().map(|(_, tc)| tc.settled(&[]))).await;
        let effect = if commits { "confirm:old" } else { "cancel:old" };
        assert_eq!(final_log(&site.tc, &site.db).await, if tried { effect } else { "" }, "seed {seed}");
    }
}

/// A rival may delete the row before the probe, which rolls this one back, or after it, which asks for a person.
async fn commit_among_rivals(tc: &TestTc, global: Transaction) {
    let xid = global.xid().clone();
    tokio::spawn(global.commit());
    let status = async || tc.client.status(&xid).await.unwrap();
    eventually("it ends", async || matches!(status().await, now if now.settled || now.needs_attention)).await;
    if status().await.needs_attention {
        skip(tc, &xid).await;
    }
}

async fn a_cancel_waits_for_the_try_that_it_overtakes<DB: Db>(site: Site<DB>) {
    let pool = site.db.pool::<DB>().await;
    for commits in [true, false] {
        let (branch, mut local) = (Uuid::now_v7(), pool.begin().await.unwrap());
        DB::run(&mut local, row(&site.db, branch)).await.unwrap();
        let global = registered(&site.tc.client, site.tcc.resource_id(), branch, PAYLOAD).await;
        let rollback = tokio::spawn(global.rollback());
        tokio::time::sleep(Duration::from_millis(200)).await;
        assert!(!rollback.is_finished());
        if commits { local.commit().await } else { local.rollback().await }.unwrap();
        assert_eq!(final_log(&site.tc, &site.db).await, if commits { "cancel:old" } else { "" });
    }
}

async fn what_release_0_1_stored_is_finished<DB: Db>(site: Site<DB>) {
    let stored = async |payload| {
        let branch = Uuid::now_v7();
        site.db.execute(&row(&site.db, branch)).await;
        registered(&site.tc.client, site.tcc.resource_id(), branch, payload).await
    };
    // Nothing has reported, so the commit rests on a probe.
    stored(PAYLOAD).await.commit().await.unwrap();
    assert_eq!(final_log(&site.tc, &site.db).await, "confirm:old");

    let repeated = stored(PAYLOAD).await;
    site.db.execute("UPDATE tutti_fence SET claims = 1").await;
    assert_eq!(repeated.rollback().await.progress, Progress::Done);
    let untried = registered(&site.tc.client, site.tcc.resource_id(), Uuid::now_v7(), PAYLOAD).await;
    untried.commit().await.unwrap_err();

    for (payload, cause) in [(r#"{"v":2}"#, "has format 2"), (r#"{"v":1,"args":"private"}"#, "does not fit")]
    {
        let xid = stored(payload).await.xid().clone();
        trouble(&site.tc, &xid).await;
        let reason = site.tc.client.status(&xid).await.unwrap().reason;
        assert!(reason.contains(cause) && !reason.contains("private"), "{reason}");
        skip(&site.tc, &xid).await;
    }
    assert_eq!(final_log(&site.tc, &site.db).await, "");
}

async fn orphans_are_listed_and_discarded<DB: Db>(site: Site<DB>) {
    let branch = Uuid::now_v7();
    site.db.execute(&row(&site.db, branch)).await;
    let open = site.tried(script("a")).await;
    let listed = async |resource: &str| {
        answer(api(&site.tc, reqwest::Method::GET, &format!("orphans?resource={resource}"))).await["orphans"]
            .take()
    };
    assert_eq!(listed(site.saga.resource_id()).await, json!([]));
    let orphans = listed(site.tcc.resource_id()).await;
    assert_eq!((&orphans[0]["xid"], &orphans[1]), (&json!("lost:7091:5"), &Value::Null));
    let discard = json!({ "resource": site.tcc.resource_id(), "branch": orphans[0]["branch"] });
    answer(api(&site.tc, reqwest::Method::POST, "orphans/discard").json(&discard)).await;
    open.commit().await.unwrap();
    assert_eq!(final_log(&site.tc, &site.db).await, "try:a confirm:a");
}
