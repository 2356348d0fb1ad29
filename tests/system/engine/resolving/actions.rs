//! Retry, keep and restore, and what each may and may not touch.

use tempfile::TempDir;
use tutti_rm::AtPool;
use tutti_tc::core::view::{
    ActionKind::{Keep, Restore, Retry},
    State::{NeedsAttention, Resolved, RolledBack},
};
use tutti_tests::{Driver, Kind, TestDb, eventually, on_databases, on_every_database};
use tutti_tm::{Client, v1};

use super::{Api, Bank, Case, answer, branch};
use crate::{engine::add, tm::session::Directory};

on_every_database!(
    a_retry_succeeds_once_the_outside_change_is_reverted,
    keep_and_restore_end_as_resolved_and_free_the_locks,
    nothing_is_written_until_every_row_has_a_ruling,
    a_second_outside_change_is_not_overwritten,
    a_kept_row_that_changed_back_is_not_undone_unseen,
    a_branch_is_kept_though_its_obstacle_has_gone,
    a_retry_forgets_earlier_rulings,
    each_branch_on_a_kept_row_is_ruled_on_in_turn,
    an_obstacle_that_is_no_row_keeps_the_whole_branch,
    a_rejected_undo_keeps_the_whole_branch,
    a_long_difference_is_shown_in_parts,
    an_action_survives_a_restart,
);
// Without it, a new connection to SQLite is taken for one to another database, and the undo is retried.
on_databases!([postgres, mysql, mariadb], a_lost_undo_table_leaves_a_way_out);
on_databases!([postgres], a_rejected_commit_keeps_the_whole_branch);

async fn a_transfer_and_a_deposit<DB: Driver>(bank: &Bank<DB>) -> Case {
    bank.crossed(&[add(1, -30), add(2, 30)], &add(1, 5)).await
}

async fn a_retry_succeeds_once_the_outside_change_is_reverted<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let mut case = a_transfer_and_a_deposit(&bank).await;
    assert_eq!(case.problems(), ["accounts 1 was changed by somebody else"]);
    assert_eq!(case.values("balance"), ["100", "70", "75"].map(Some));
    assert_eq!(case.difference().actions, [Retry, Keep, Restore]);
    assert_eq!(case.act(Retry).await, NeedsAttention);
    bank.db.execute(&add(1, -5)).await;
    assert_eq!(case.act(Retry).await, RolledBack);
    assert_eq!(bank.accounts().await, "1|100 2|100 3|100");
}

async fn keep_and_restore_end_as_resolved_and_free_the_locks<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    for (action, expected) in [(Restore, "1|100 2|100 3|100"), (Keep, "1|75 2|100 3|100")] {
        let mut case = a_transfer_and_a_deposit(&bank).await;
        assert_eq!(bank.tc.server.stats().await.locks, 2);
        assert_eq!(case.act(action).await, Resolved);
        assert_eq!(bank.accounts().await, expected);
        let outcome = bank.tc.client.settled(&case.seen.summary.xid.parse().unwrap()).await.unwrap();
        assert_eq!(outcome.state(), v1::State::Resolved);
    }
    bank.holding(&add(1, 1)).await.commit().await.unwrap();
    assert_eq!(bank.accounts().await, "1|76 2|100 3|100");
}

async fn nothing_is_written_until_every_row_has_a_ruling<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let theirs = "UPDATE accounts SET balance = 7 WHERE id < 3";
    let mut case = bank.crossed(&[add(1, 1), add(2, 2), add(3, 3)], theirs).await;
    assert_eq!(case.rows().len(), 2);
    assert_eq!(case.act_on(Restore, Some(vec![1])).await, NeedsAttention);
    assert_eq!(case.problems(), ["accounts 1 was changed by somebody else"]);
    assert_eq!(bank.db.rows("SELECT balance FROM accounts ORDER BY id").await, ["7", "7", "103"]);
    assert_eq!(case.act(Keep).await, Resolved);
    assert_eq!(bank.accounts().await, "1|7 2|100 3|100");
}

async fn a_second_outside_change_is_not_overwritten<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let mut case = a_transfer_and_a_deposit(&bank).await;
    for (action, now) in [(Restore, "76"), (Keep, "77")] {
        let shown = case.difference().id.clone();
        bank.db.execute(&add(1, 1)).await;
        assert_eq!(case.act(action).await, NeedsAttention);
        assert_ne!(case.difference().id, shown);
        assert_eq!(case.values("balance")[2], Some(now));
        assert_eq!(bank.db.rows("SELECT balance FROM accounts ORDER BY id").await, [now, "130", "100"]);
    }
    // The undo has nothing to do with this column.
    bank.db.execute("UPDATE accounts SET note = 'theirs' WHERE id = 1").await;
    assert_eq!(case.act(Restore).await, Resolved);
    assert_eq!(bank.accounts().await, "1|100|theirs 2|100 3|100");

    bank.db
        .execute("CREATE TABLE pages (id INT PRIMARY KEY, body TEXT); INSERT INTO pages VALUES (1, 'old')")
        .await;
    let ending_in = |last: char| format!("UPDATE pages SET body = '{}{last}'", "x".repeat(2000));
    let mut case = bank.crossed(&["UPDATE pages SET body = 'ours'"], &ending_in('a')).await;
    let shown = case.rows().to_vec();
    bank.db.execute(&ending_in('b')).await;
    assert_eq!(case.act(Restore).await, NeedsAttention, "a change beyond what is shown was overwritten");
    assert_eq!(case.rows(), shown);
}

async fn a_kept_row_that_changed_back_is_not_undone_unseen<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    for (action, expected) in [(Restore, "1|100 2|100 3|100"), (Keep, "1|70 2|100 3|100")] {
        let mut case = a_transfer_and_a_deposit(&bank).await;
        bank.db.execute(&add(1, -5)).await;
        assert_eq!(case.act(Keep).await, NeedsAttention);
        assert_eq!(case.problems(), ["accounts 1 was to be kept, but is now as the transaction left it"]);
        assert_eq!(case.act(action).await, Resolved);
        assert_eq!(bank.accounts().await, expected);
    }
}

async fn a_branch_is_kept_though_its_obstacle_has_gone<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let mut case = bank.crossed(&[add(1, 1)], "UPDATE tutti_undo SET format = format + 1000").await;
    bank.db.execute("UPDATE tutti_undo SET format = format - 1000").await;
    keep_whole(&mut case, "format").await;
    assert_eq!(bank.accounts().await, "1|101 2|100 3|100");

    bank.db.execute("CREATE TABLE aside AS SELECT * FROM tutti_undo").await;
    let take = "INSERT INTO aside SELECT * FROM tutti_undo; DELETE FROM tutti_undo";
    let mut case = bank.crossed(&[add(1, 1)], take).await;
    bank.db.execute("INSERT INTO tutti_undo SELECT * FROM aside").await;
    keep_whole(&mut case, "its undo rows are missing").await;
    assert_eq!(bank.accounts().await, "1|102 2|100 3|100");
}

async fn a_retry_forgets_earlier_rulings<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let mut case = bank.crossed(&[add(1, 1), add(2, 2)], "UPDATE accounts SET balance = 7").await;
    case.act_on(Restore, Some(vec![0])).await;
    assert_eq!(case.rows().len(), 1);
    case.act(Retry).await;
    assert_eq!(case.rows().len(), 2);
    assert_eq!(case.act(Keep).await, Resolved);
    assert_eq!(bank.accounts().await, "1|7 2|7 3|7");
}

async fn each_branch_on_a_kept_row_is_ruled_on_in_turn<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let global = bank.holding(&add(1, 1)).await;
    branch(&bank.pool, &global, &[add(1, 2)]).await;
    bank.db.execute(&add(1, 50)).await;
    let mut case = Case::after_rollback(&bank.tc.server, global).await;
    assert_eq!(case.values("balance"), ["101", "103", "153"].map(Some));
    assert_eq!(case.act(Keep).await, NeedsAttention);
    assert_eq!(case.values("balance"), ["100", "101", "153"].map(Some));
    assert_eq!(case.act(Keep).await, Resolved);
    assert_eq!(bank.accounts().await, "1|153 2|100 3|100");
}

async fn keep_whole(case: &mut Case, cause: &str) {
    let difference = case.difference();
    assert!(difference.whole_branch && difference.cause.contains(cause), "{difference:#?}");
    assert_eq!(difference.actions, [Retry, Keep]);
    assert_eq!(case.send(Restore, None).await.status(), 400);
    assert_eq!(case.act(Keep).await, Resolved);
}

async fn an_obstacle_that_is_no_row_keeps_the_whole_branch<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let obstacles = [
        ("DELETE FROM tutti_undo", "its undo rows are missing"),
        ("UPDATE tutti_undo SET format = 1000", "format 1000"),
        ("UPDATE tutti_undo SET bytes = 'junk'", "damaged"),
        ("DROP TABLE cards", "cards was dropped"),
    ];
    bank.db.execute("CREATE TABLE cards (id INT PRIMARY KEY)").await;
    for (number, (theirs, cause)) in (1..).zip(obstacles) {
        let ours = [format!("INSERT INTO cards VALUES ({number})"), add(1, 1)];
        keep_whole(&mut bank.crossed(&ours, theirs).await, cause).await;
        assert_eq!(bank.accounts().await, format!("1|{} 2|100 3|100", 100 + number));
    }
}

async fn a_rejected_undo_keeps_the_whole_branch<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let rule = match bank.db.kind {
        Kind::Sqlite => "ALTER TABLE accounts ADD COLUMN c INT CHECK (id > 1 OR balance < 90)",
        _ => "ALTER TABLE accounts ADD CHECK (id > 1 OR balance < 90)",
    };
    let mut case = bank.crossed(&[add(1, -30), add(2, 30)], &format!("{}; {rule}", add(1, 5))).await;
    assert_eq!(case.act(Restore).await, NeedsAttention);
    keep_whole(&mut case, "the database rejects the undo").await;
    assert_eq!(bank.accounts().await, "1|75 2|130 3|100");
}

async fn a_rejected_commit_keeps_the_whole_branch<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let rule = "UPDATE accounts SET balance = 3 WHERE id = 3; ALTER TABLE accounts ADD EXCLUDE (balance WITH =) DEFERRABLE";
    keep_whole(&mut bank.crossed(&[add(1, 1)], rule).await, "23P01").await;
    assert_eq!(bank.accounts().await, "1|101 2|100 3|3");
}

async fn a_lost_undo_table_leaves_a_way_out<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let mut case = bank.crossed(&[add(1, 1)], "ALTER TABLE tutti_undo RENAME TO aside").await;
    keep_whole(&mut case, "the database rejects the undo").await;
    assert_eq!(bank.tc.server.stats().await.locks, 0);
    bank.db.execute("ALTER TABLE aside RENAME TO tutti_undo").await;
    assert_eq!(bank.accounts().await, "1|101 2|100 3|100");
}

async fn a_long_difference_is_shown_in_parts<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let rows = Vec::from_iter((4..=1200).map(|id| format!("({id}, 100)"))).join(", ");
    bank.db.execute(&format!("INSERT INTO accounts (id, balance) VALUES {rows}")).await;
    let mut case =
        bank.crossed(&["UPDATE accounts SET balance = 1"], "UPDATE accounts SET balance = 2").await;
    assert_eq!((case.rows().len(), case.difference().more_rows), (1000, 200));
    assert_eq!(case.act(Restore).await, NeedsAttention);
    assert_eq!((case.rows().len(), case.difference().more_rows), (200, 0));
    assert_eq!(case.act(Keep).await, Resolved);
    let counts =
        bank.db.rows("SELECT balance, count(*) FROM accounts GROUP BY balance ORDER BY balance").await;
    assert_eq!(counts, ["2|200", "100|1000"]);
}

async fn an_action_survives_a_restart<DB: Driver>(db: TestDb) {
    let Bank { db, .. } = Bank::<DB>::open(db).await;
    let (folder, directory) = (TempDir::new().unwrap(), Directory::default());
    let old = directory.start_server(&folder).await;
    let tc = Client::with_resolver(directory.clone()).connect().await.unwrap();
    let pool = AtPool::new(&tc, db.pool::<DB>().await).await.unwrap();
    let global = tc.begin("test").await.unwrap();
    branch(&pool, &global, &[add(1, 1), add(2, 2), add(3, 3)]).await;
    db.execute("UPDATE accounts SET balance = 7 WHERE id < 3").await;
    let mut case = Case::after_rollback(&old, global).await;
    case.act_on(Keep, Some(vec![0])).await;

    // With no service to carry it out, the action is only stored.
    drop((pool, tc));
    eventually("the service has gone", async || {
        case.api.get::<tutti_tc::core::view::Estate>("resources").await.services.is_empty()
    })
    .await;
    case.seen = answer(case.send(Restore, None).await).await;
    old.stop().await;
    assert_eq!(db.rows("SELECT balance FROM accounts ORDER BY id").await, ["7", "7", "103"]);

    let new = directory.start_server(&folder).await;
    let tc = Client::with_resolver(directory).connect().await.unwrap();
    let _pool = AtPool::new(&tc, db.pool::<DB>().await).await.unwrap();
    case.api = Api::of(&new);
    assert_eq!(case.look().await, Resolved);
    eventually("all is settled", async || new.stats().await.open_transactions == 0).await;
    assert_eq!((new.stats().await.locks, db.undo_rows().await), (0, 0));
    assert_eq!(db.rows("SELECT balance FROM accounts ORDER BY id").await, ["7", "100", "100"]);
}
