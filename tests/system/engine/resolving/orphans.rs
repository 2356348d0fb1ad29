//! Undo rows that belong to no open transaction.

use std::time::UNIX_EPOCH;

use tutti_tc::core::view::{Discard, Estate, Orphan, OrphanList};
use tutti_tests::{Driver, Kind, TestDb, TestTc, on_every_database};
use uuid::Uuid;

use super::{Api, Bank, answer};
use crate::engine::{add, undo};

on_every_database!(orphans_are_listed_and_discarded, a_long_undo_table_is_listed_in_the_order_of_its_ids);

async fn listed(api: &Api) -> (String, OrphanList) {
    let resource = api.get::<Estate>("resources").await.resources.remove(0).id;
    let list = api.get(&format!("orphans?resource={resource}")).await;
    (resource, list)
}

async fn discard(api: &Api, resource: &str, branch: &str) -> reqwest::Response {
    api.post(
        "orphans/discard",
        &Discard { resource: resource.into(), branch: branch.into(), note: None, by: None },
    )
    .await
}

async fn orphans_are_listed_and_discarded<DB: Driver>(db: TestDb) {
    let lost = Bank::<DB>::open(db).await;
    let (first, second) = (lost.holding(&add(1, 1)).await, lost.holding(&add(2, 2)).await);
    let xids = [&first, &second].map(|global| global.xid().to_string());
    assert_eq!(listed(&Api::of(&lost.tc.server)).await.1.orphans, []);
    let Bank { db, tc: TestTc { server, .. }, .. } = lost;
    server.stop().await;
    db.execute(&format!("UPDATE tutti_undo SET done = TRUE WHERE xid = '{}'", xids[1])).await;

    let tc = TestTc::start().await;
    let bank = Bank { pool: tc.at_pool::<DB>(&db).await, db, tc };
    let (api, open) = (Api::of(&bank.tc.server), bank.holding(&add(3, 3)).await);
    let (resource, OrphanList { orphans, more, .. }) = listed(&api).await;
    let shown = Vec::from_iter(orphans.iter().map(|orphan| (&orphan.xid, orphan.undone)));
    assert_eq!((shown, more), (vec![(&xids[0], false), (&xids[1], true)], false));
    let now_ms = UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    assert!(orphans.iter().all(|orphan| orphan.created_ms.abs_diff(now_ms) < 15 * 60_000), "{orphans:?}");

    let seen: tutti_tc::core::view::Transaction = api.get(&format!("transactions/{}", open.xid())).await;
    assert_eq!(discard(&api, &resource, &seen.branches[0].id).await.status(), 409);
    for (orphan, left) in orphans.iter().zip([2, 1]) {
        assert_eq!(&answer::<Orphan>(discard(&api, &resource, &orphan.branch).await).await, orphan);
        assert_eq!(bank.db.undo_rows().await, left);
    }
    assert_eq!(listed(&api).await.1.orphans, []);
    undo(open).await;
    assert_eq!(bank.accounts().await, "1|101 2|102 3|100");
}

async fn a_long_undo_table_is_listed_in_the_order_of_its_ids<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    // More than one answer holds, with every value of the first byte.
    let ids = Vec::from_iter((1..=10_010).map(|n| Uuid::from_u128(n * (u128::MAX / 10_011))));
    let prefix = if bank.db.kind == Kind::Postgres { "" } else { "X" };
    let row = |id: &Uuid, chunk| {
        format!("({prefix}'{}', {chunk}, 'gone', 1, '', '2020-01-02 00:00:00')", id.simple())
    };
    let rows = Vec::from_iter(ids.iter().rev().map(|id| row(id, 0)).chain([row(&ids[0], 1)])).join(",");
    bank.db
        .execute(&format!(
            "INSERT INTO tutti_undo (branch, chunk, xid, format, bytes, created) VALUES {rows}"
        ))
        .await;

    let api = Api::of(&bank.tc.server);
    let (resource, OrphanList { orphans, more, .. }) = listed(&api).await;
    assert!(
        more && orphans
            .iter()
            .map(|orphan| orphan.branch.parse::<Uuid>().unwrap())
            .eq(ids[..1000].iter().copied())
    );
    for id in [ids[0], ids[10_009]] {
        answer::<Orphan>(discard(&api, &resource, &id.to_string()).await).await;
    }
    assert_eq!(bank.db.undo_rows().await, 10_008);
}
