//! Every write knows what it belongs to, and what cannot be undone does not run.

use sqlx::Executor;
use tutti_rm::{AtOptions, AtPool, Error};
use tutti_tests::{Driver, TestDb, TestTc, on_every_database};

use super::{Bank, add, ours, run, undo};

on_every_database!(
    a_write_needs_a_scope_and_a_read_does_not,
    a_bare_spawn_loses_the_transaction_loudly,
    a_local_transaction_keeps_the_scope_it_began_in,
    an_ended_transaction_takes_no_writes,
    one_bad_statement_stops_a_whole_text,
    local_writes_fail_closed_without_a_coordinator,
    migrations_can_create_the_tables,
    an_oversized_undo_record_is_refused,
);

async fn a_write_needs_a_scope_and_a_read_does_not<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    assert!(matches!(ours(run(&bank.pool, &add(1, 1)).await), Error::NoScope));
    let mut tx = bank.pool.begin().await.unwrap();
    assert!(matches!(ours(run(&mut *tx, &add(1, 1)).await), Error::NoScope));
    tx.commit().await.unwrap();
    assert_eq!(DB::query("SELECT id FROM accounts", &[]).fetch_all(&bank.pool).await.unwrap().len(), 3);
    assert_eq!(run(&bank.pool.local(), &add(2, 1)).await.unwrap(), 1);
    assert_eq!(tutti_tm::local(run(&bank.pool, &add(3, 2))).await.unwrap(), 1);
    assert_eq!(bank.balances().await, ["100", "101", "102"]);
}

async fn a_bare_spawn_loses_the_transaction_loudly<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let write = |id| {
        let pool = bank.pool.clone();
        async move { run(&pool, &add(id, 1)).await }
    };
    let global = bank.begin().await;
    let both = async { (tokio::spawn(write(1)).await.unwrap(), tutti_tm::spawn(write(2)).await.unwrap()) };
    let (lost, carried) = global.scope(both).await;
    assert!(matches!(ours(lost), Error::NoScope));
    assert_eq!(carried.unwrap(), 1);
    global.scope(run(&bank.pool.local(), &add(3, 1))).await.unwrap();
    undo(global).await;
    assert_eq!(bank.balances().await, ["100", "100", "101"]);
}

async fn a_local_transaction_keeps_the_scope_it_began_in<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let global = bank.begin().await;
    let mut outside = tutti_tm::local(bank.pool.begin()).await.unwrap();
    assert!(matches!(ours(global.scope(run(&mut *outside, &add(1, 1))).await), Error::Refused(_)));
    outside.commit().await.unwrap();

    let mut inside = global.scope(bank.pool.begin()).await.unwrap();
    run(&mut *inside, &add(2, 1)).await.unwrap();
    inside.commit().await.unwrap();
    assert_eq!(bank.db.int("SELECT balance FROM accounts WHERE id = 2").await, 101);
    undo(global).await;
    assert_eq!(bank.balances().await, ["100"; 3]);
}

async fn an_ended_transaction_takes_no_writes<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let global = bank.begin().await;
    let xid = global.xid().clone();
    let mut late = global.scope(bank.pool.begin()).await.unwrap();
    run(&mut *late, &add(1, 1)).await.unwrap();
    global.commit().await.unwrap();
    assert!(matches!(ours(late.commit().await), Error::Coordinator(_)));

    // As in another process, which learns of the end only from the coordinator.
    let joined = bank.tc.client.join(xid, run(&bank.pool, &add(2, 1))).await;
    assert!(joined.is_err());
    assert_eq!(bank.balances().await, ["100"; 3]);
}

async fn one_bad_statement_stops_a_whole_text<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let global = bank.begin().await;
    let text = "UPDATE accounts SET balance = 0; DROP TABLE accounts";
    let error = ours(global.scope(bank.pool.execute(text)).await.map(drop)).to_string();
    assert!(error.contains("DROP cannot be undone") && error.contains("pool.plain()"), "{error}");
    global.commit().await.unwrap();
    assert_eq!(bank.balances().await, ["100"; 3]);
}

async fn local_writes_fail_closed_without_a_coordinator<DB: Driver>(db: TestDb) {
    let Bank { db, tc, .. } = Bank::<DB>::open(db).await;
    let impatient =
        tutti_tm::Client::builder(tc.server.url()).patience(std::time::Duration::from_millis(200));
    let pool = AtPool::new(&impatient.connect().await.unwrap(), db.pool::<DB>().await).await.unwrap();
    tc.server.stop().await;
    let error = ours(run(&pool.local(), &add(1, 1)).await);
    assert!(matches!(error, Error::Coordinator(tutti_tm::Error::Unreachable(_))), "{error}");
    let row = DB::query("SELECT balance FROM accounts WHERE id = 1", &[]).fetch_one(&pool).await.unwrap();
    assert_eq!(DB::int(&row, 0), 100);
}

async fn migrations_can_create_the_tables<DB: Driver>(db: TestDb) {
    let tc = TestTc::start().await;
    let wrap = async || AtOptions::new().create_tables(false).wrap(&tc.client, db.pool::<DB>().await).await;
    let missing = wrap().await.unwrap_err().to_string();
    assert!(missing.contains("AtPool::ddl()"), "{missing}");
    for statement in [AtPool::<DB>::ddl(), AtPool::<DB>::ddl()].concat() {
        db.execute(statement).await;
    }
    let (first, second) = (wrap().await.unwrap(), wrap().await.unwrap());
    assert_eq!(first.resource_id(), second.resource_id());
    let other = TestDb::new(db.kind).await;
    let other = AtPool::new(&tc.client, other.pool::<DB>().await).await.unwrap();
    assert_ne!(first.resource_id(), other.resource_id());
}

async fn an_oversized_undo_record_is_refused<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open_with(db, AtOptions::new().max_undo_bytes(1000)).await;
    let rows: Vec<_> = (10..200).map(|id| format!("({id}, 0)")).collect();
    let global = bank.holding(&add(1, 1)).await;
    let insert = format!("INSERT INTO accounts (id, balance) VALUES {}", rows.join(", "));
    let error = ours(global.scope(run(&bank.pool, &insert)).await).to_string();
    assert!(error.contains("accounts") && error.contains("max_undo_bytes"), "{error}");
    global.commit().await.unwrap();
    assert_eq!(bank.balances().await, ["101", "100", "100"]);
}
