//! Prepared transactions that outlive their session, their service, or the coordinator's memory.

use std::time::Duration;

use serde_json::{Value, json};
use sqlx::Pool;
use tutti_rm::{XaOptions, XaPool};
use tutti_sql::{
    fence::FenceTable,
    text::Flavor,
    xa::{Name, Owner},
};
use tutti_tests::{Kind, eventually};
use tutti_tm::{
    Xid,
    v1::{self, State},
};
use uuid::Uuid;

use super::{Db, Site};

on_each_server!(
    another_instance_finishes_the_branches,
    a_rollback_that_overtakes_the_prepare_waits_for_it,
    a_silent_branch_is_probed,
    a_decision_made_by_hand_is_told_from_a_repeat,
    leftovers_follow_their_outcome_or_are_left_alone,
    an_abandoned_branch_is_left_to_its_operator,
);

/// A branch that adds 5 to an account, taken through phase one step by step.
struct Staged<DB: Db> {
    id: Uuid,
    name: Name,
    session: Pool<DB>,
}

impl<DB: Db> Staged<DB> {
    async fn start(site: &Site<DB>, resource: &str, xid: &Xid, account: i64) -> Self {
        let id = Uuid::now_v7();
        let (flavor, home) = match site.db.kind {
            Kind::Postgres => (Flavor::Postgres, "public"),
            _ => (Flavor::MySql, &*site.db.name),
        };
        let name = Owner::new(flavor, resource).name(id.as_u128(), xid.as_str()).unwrap();
        let session = sqlx::pool::PoolOptions::new().max_connections(1).connect(&site.db.url).await.unwrap();
        let staged = Self { id, name, session };
        staged
            .run(&format!(
                "{}; UPDATE accounts SET balance = balance + 5 WHERE id = {account}; {}",
                staged.name.start(),
                FenceTable::new(flavor, home, "xa").insert(id.as_u128(), xid.as_str())
            ))
            .await;
        staged
    }

    async fn registered(site: &Site<DB>, xid: &Xid, account: i64) -> Self {
        let resource = site.pool.resource_id();
        let staged = Self::start(site, resource, xid, account).await;
        let request = v1::RegisterRequest {
            xid: xid.as_str().into(),
            branch_id: staged.id.into(),
            resource: resource.into(),
            mode: v1::Mode::Xa.into(),
            ..Default::default()
        };
        site.tc.client.register(request).await.unwrap();
        staged
    }

    async fn run(&self, sql: &str) {
        DB::run_bare(&self.session, sql).await;
    }

    /// Prepares it, and goes away as a killed service does.
    async fn prepare(&self) {
        self.run(&self.name.prepare()).await;
        self.session.close().await;
    }

    /// As an operator would. MariaDB refuses until it has seen the session close.
    async fn finish_by_hand(&self, site: &Site<DB>, statement: fn(&Name) -> String) {
        let statement = statement(&self.name);
        eventually("it is finished by hand", async || site.db.try_execute(&statement).await.is_ok()).await;
    }

    fn report(&self, site: &Site<DB>, xid: &Xid) {
        let (xid, branch_id) = (xid.as_str().into(), self.id.into());
        site.tc.client.report(v1::ReportRequest { xid, branch_id, committed: true, ..Default::default() });
    }
}

async fn api<DB: Db>(site: &Site<DB>, path: &str, body: Option<Value>) -> (u16, Value) {
    let (http, url) = (reqwest::Client::new(), format!("{}/api/v1/{path}", site.tc.server.url()));
    let request = match body {
        Some(body) => http.post(url).json(&body),
        None => http.get(url),
    };
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

async fn another_instance_finishes_the_branches<DB: Db>(site: Site<DB>) {
    let (kept, undone) = (site.with_prepared_branch(1).await, site.with_prepared_branch(2).await);
    let Site { pool, tc, db } = site;
    drop(pool);
    let site = Site { pool: XaPool::<DB>::new(&tc.connect().await, db.pool().await).await.unwrap(), tc, db };
    kept.commit().await.unwrap();
    undone.rollback().await;
    site.ends_with("105 100 100").await;
}

async fn a_rollback_that_overtakes_the_prepare_waits_for_it<DB: Db>(site: Site<DB>) {
    let global = site.begin().await;
    let xid = global.xid().clone();
    let staged = Staged::registered(&site, &xid, 1).await;
    tokio::join!(global.rollback(), async {
        site.until_somebody_waits("tutti_fence").await;
        assert_eq!(site.tc.client.status(&xid).await.unwrap().state(), State::RollingBack);
        staged.prepare().await;
    });
    site.ends_with("100 100 100").await;
    assert_eq!(site.tc.client.status(&xid).await.unwrap().state(), State::RolledBack);
}

async fn a_silent_branch_is_probed<DB: Db>(site: Site<DB>) {
    let global = site.begin().await;
    Staged::registered(&site, global.xid(), 1).await.prepare().await;
    global.commit().await.unwrap();

    let global = site.begin().await;
    Staged::registered(&site, global.xid(), 2).await.session.close().await;
    assert!(super::reason(global.commit().await).contains("never committed"));
    site.ends_with("105 100 100").await;
}

async fn a_decision_made_by_hand_is_told_from_a_repeat<DB: Db>(site: Site<DB>) {
    for (by_hand, commits) in [(true, true), (false, false), (true, false), (false, true)] {
        let global = site.begin().await;
        let xid = global.xid().clone();
        let staged = Staged::registered(&site, &xid, 1).await;
        staged.prepare().await;
        staged.report(&site, &xid);
        staged.finish_by_hand(&site, if by_hand { Name::commit } else { Name::rollback }).await;
        if commits {
            global.commit().await.unwrap();
        } else {
            global.rollback().await;
        }
        let outcome = site.tc.client.settled(&xid).await.unwrap();
        assert_eq!(outcome.needs_attention, by_hand != commits, "{outcome:?}");
        if outcome.needs_attention {
            let path = format!("transactions/{xid}");
            let (_, detail) = api(&site, &path, None).await;
            let keep = json!({"action": "keep", "difference": detail["differences"][0]["id"]});
            let (status, answer) = api(&site, &format!("{path}/actions"), Some(keep)).await;
            assert_eq!(status, 200, "{answer} for {detail}");
        }
    }
    site.ends_with("110 100 100").await;
}

async fn leftovers_follow_their_outcome_or_are_left_alone<DB: Db>(site: Site<DB>) {
    site.db.execute("INSERT INTO accounts VALUES (4, 100), (5, 100)").await;
    let resource = site.pool.resource_id();
    let [committed, rolled_back, open] = [site.begin().await, site.begin().await, site.begin().await];
    let unknown = "127.0.0.1:1:1".parse().unwrap();
    let mut staged = Vec::new();
    for (account, resource, xid) in [
        (1, resource, &unknown),
        (2, "copy/xa-1", rolled_back.xid()),
        (3, resource, open.xid()),
        (4, resource, committed.xid()),
        (5, resource, rolled_back.xid()),
    ] {
        staged.push(Staged::start(&site, resource, xid, account).await);
        staged.last().unwrap().prepare().await;
    }
    committed.commit().await.unwrap();
    rolled_back.rollback().await;

    let options = XaOptions::new().reconcile_every(Duration::from_secs(1));
    let _restarted = options.wrap::<DB>(&site.tc.client, site.db.pool().await).await.unwrap();
    eventually("both follow", async || !site.is_locked(4).await && !site.is_locked(5).await).await;
    assert_eq!(site.balances().await, "100 100 100 105 100");
    assert!(site.is_locked(3).await);
    open.rollback().await;
    eventually("a later round finds the third", async || !site.is_locked(3).await).await;
    assert!(site.is_locked(1).await && site.is_locked(2).await);

    let (_, listed) = api(&site, &format!("orphans?resource={resource}"), None).await;
    let orphans = listed["orphans"].as_array().unwrap();
    assert_eq!((orphans.len(), &orphans[0]["branch"]), (1, &json!(staged[0].id.to_string())), "{listed}");
    let discard = json!({"resource": resource, "branch": staged[0].id.to_string()});
    let (status, refusal) = api(&site, "orphans/discard", Some(discard)).await;
    assert!(status != 200 && refusal.to_string().contains(&staged[0].name.rollback()), "{refusal}");
    for staged in &staged[..2] {
        staged.finish_by_hand(&site, Name::rollback).await;
    }
    site.ends_with("100 100 100 105 100").await;
}

/// The operator may have made up for it elsewhere, so following the outcome could do its work twice.
async fn an_abandoned_branch_is_left_to_its_operator<DB: Db>(site: Site<DB>) {
    let resource = site.pool.resource_id().to_owned();
    let [committed, rolled_back] = [site.begin().await, site.begin().await];
    let mut staged = Vec::new();
    for (account, global) in [(1, &committed), (2, &rolled_back)] {
        let branch = Staged::registered(&site, global.xid(), account).await;
        branch.prepare().await;
        branch.report(&site, global.xid());
        staged.push(branch);
    }
    let paths = [&committed, &rolled_back].map(|global| format!("transactions/{}/actions", global.xid()));
    let Site { pool, tc, db } = site;
    drop(pool);
    let resources = format!("{}/api/v1/resources", tc.server.url());
    eventually("nobody serves it", async || {
        let estate: Value = reqwest::get(&resources).await.unwrap().json().await.unwrap();
        estate["resources"].as_array().unwrap().iter().all(|resource| resource["instances"] == 0)
    })
    .await;
    let (commit, ..) = tokio::join!(committed.commit(), rolled_back.rollback(), async {
        let (http, abandon) = (reqwest::Client::new(), json!({"action": "abandon", "resource": resource}));
        for url in paths.map(|path| format!("{}/api/v1/{path}", tc.server.url())) {
            let is_abandoned = async || http.post(&url).json(&abandon).send().await.unwrap().status() == 200;
            eventually("it is abandoned", is_abandoned).await;
        }
    });
    commit.unwrap();

    let options = XaOptions::new().reconcile_every(Duration::from_secs(1));
    let site = Site { pool: options.wrap::<DB>(&tc.client, db.pool().await).await.unwrap(), tc, db };
    // Once the second of these leftovers is gone, a whole round has passed.
    for _ in 0..2 {
        let global = site.begin().await;
        Staged::start(&site, &resource, global.xid(), 3).await.prepare().await;
        global.rollback().await;
        eventually("a round finds it", async || !site.is_locked(3).await).await;
    }
    assert!(site.is_locked(1).await && site.is_locked(2).await);

    staged[0].finish_by_hand(&site, Name::commit).await;
    let (_, listed) = api(&site, &format!("orphans?resource={resource}"), None).await;
    let orphans = listed["orphans"].as_array().unwrap();
    assert_eq!(Vec::from_iter(orphans.iter().map(|it| it["undone"] == true)), [true, false], "{listed}");
    staged[1].finish_by_hand(&site, Name::rollback).await;
    let discard = json!({"resource": resource, "branch": staged[0].id.to_string()});
    assert_eq!(api(&site, "orphans/discard", Some(discard)).await.0, 200);
    site.ends_with("105 100 100").await;
}
