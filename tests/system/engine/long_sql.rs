//! The limits on one SQL text.

use tutti_rm::Error;
use tutti_tests::{Driver, TestDb, on_every_database};

use super::{Bank, add, ours, run, undo};

on_every_database!(text_past_a_limit_is_refused_and_the_transaction_goes_on);

async fn text_past_a_limit_is_refused_and_the_transaction_goes_on<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let (kept, undone) = (bank.holding(&add(1, 1)).await, bank.holding(&add(2, 1)).await);
    let long = add(3, 1) + &" ".repeat(64 << 20);
    let deep = format!("{} AND {}1 = 1{}", add(3, 1), "(".repeat(10_001), ")".repeat(10_001));
    for (sql, limit) in [(long, "longer than 64 MiB"), (deep, "more than 10000 nested brackets")] {
        for global in [&kept, &undone] {
            let error = ours(global.scope(run(&bank.pool, &sql)).await);
            assert!(matches!(&error, Error::Refused(refusal) if refusal.cause.contains(limit)), "{error}");
        }
    }
    kept.commit().await.unwrap();
    undo(undone).await;
    assert_eq!(bank.balances().await, ["101", "100", "100"]);
}
