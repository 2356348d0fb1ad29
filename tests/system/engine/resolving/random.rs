//! Random branches, outside changes and rulings, against a model.

use std::collections::BTreeMap;

use fastrand::Rng;
use tutti_tc::core::view::{
    ActionKind::{Keep, Restore},
    State::{NeedsAttention, Resolved, RolledBack},
};
use tutti_tests::{Driver, TestDb, on_every_database};

use super::Bank;

on_every_database!(kept_rows_stay_and_every_other_row_of_the_branch_goes_back);

type Balances = BTreeMap<u8, u32>;

/// Makes a write to `rows`, and returns the row's id and the SQL. No balance ever comes twice.
fn write(rng: &mut Rng, rows: &mut Balances) -> (u8, String) {
    let (id, balance) = (rng.u8(1..=5), rng.u32(1000..));
    let sql = match rows.insert(id, balance) {
        None => format!("INSERT INTO accounts (id, balance) VALUES ({id}, {balance})"),
        Some(_) if rng.bool() => format!("UPDATE accounts SET balance = {balance} WHERE id = {id}"),
        Some(_) => {
            rows.remove(&id);
            format!("DELETE FROM accounts WHERE id = {id}")
        }
    };
    (id, sql)
}

async fn kept_rows_stay_and_every_other_row_of_the_branch_goes_back<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let (mut before, mut rulings) = (Balances::from([(1, 100), (2, 100), (3, 100)]), Vec::new());
    for seed in 0..30 {
        let (mut rng, mut rows) = (Rng::with_seed(seed), before.clone());
        let (mut undone, ours): (Vec<_>, Vec<_>) =
            (0..rng.u8(1..8)).map(|_| write(&mut rng, &mut rows)).unzip();
        let written = rows.clone();
        let theirs = Vec::from_iter((0..rng.u8(1..4)).map(|_| write(&mut rng, &mut rows).1)).join("; ");
        let story = format!("seed {seed}: {ours:?}, then {theirs}");
        let mut crossed =
            Vec::from_iter((1..=5).filter(|id| undone.contains(id) && rows.get(id) != written.get(id)));
        let ending = if crossed.is_empty() { RolledBack } else { Resolved };

        let mut case = bank.crossed(&ours, &theirs).await;
        while case.state() == NeedsAttention {
            let shown = Vec::from_iter(case.rows().iter().map(|row| row.key.parse::<u8>().unwrap()));
            assert!(
                shown.len() == crossed.len() && crossed.iter().all(|id| shown.contains(id)),
                "{story}: {shown:?}"
            );
            let at = rng.usize(..shown.len());
            let action = if case.rows()[at].restorable && rng.bool() { Restore } else { Keep };
            crossed.retain(|&id| id != shown[at]);
            undone.retain(|&id| id != shown[at] || action == Restore);
            rulings.push(action);
            case.act_on(action, Some(vec![at])).await;
        }
        assert_eq!((case.state(), crossed), (ending, vec![]), "{story}");
        rows.retain(|id, _| !undone.contains(id));
        rows.extend(before.iter().filter(|(id, _)| undone.contains(id)));
        let expected = Vec::from_iter(rows.iter().map(|(id, balance)| format!("{id}|{balance}")));
        assert_eq!(bank.accounts().await, expected.join(" "), "{story}");
        before = rows;
    }
    assert!(rulings.contains(&Keep) && rulings.contains(&Restore));
}
