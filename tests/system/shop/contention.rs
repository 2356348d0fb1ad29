//! Many callers, one row.

use futures_util::future::join_all;
use reqwest::StatusCode;
use tutti_tests::{Kind, on_every_database};

use super::Fixture;

on_every_database!(kind: sixty_four_callers_buy_exactly_ten, failing_buyers_give_their_items_back);

async fn sixty_four_callers_buy_exactly_ten(kind: Kind) {
    let fixture = Fixture::start(kind).await;
    let (sold, refusals) = rush(&fixture, &["ada"; 64]).await;
    assert_eq!(sold, 10, "{refusals:#?}");
    assert!(refusals.iter().all(|refusal| refusal.contains("not enough in stock")), "{refusals:#?}");
}

/// Bob takes a violin and cannot pay, so rollbacks and commits compete for the row.
async fn failing_buyers_give_their_items_back(kind: Kind) {
    let fixture = Fixture::start(kind).await;
    let (sold, refusals) = rush(&fixture, &["ada", "bob"].repeat(5)).await;
    assert_eq!(sold, 5, "{refusals:#?}");
    assert!(refusals.iter().all(|refusal| refusal.contains("402")), "{refusals:#?}");
}

/// Everybody orders one violin at once. Checks the rows against the answers, and returns the sales and refusals.
async fn rush(fixture: &Fixture, customers: &[&str]) -> (i64, Vec<String>) {
    fixture.accounts.execute("UPDATE shop_accounts SET balance = 10000 WHERE customer = 'ada'").await;
    let answers = join_all(customers.iter().map(|customer| buy(fixture, customer))).await;
    let (mut ids, mut refusals) = (Vec::new(), Vec::new());
    for (status, answer) in answers {
        if status == StatusCode::CREATED { ids.push(answer) } else { refusals.push(answer) }
    }
    fixture.await_no_undo_rows().await;

    ids.sort();
    assert_eq!(fixture.orders.rows("SELECT id FROM shop_orders ORDER BY id").await, ids);
    let sold = ids.len() as i64;
    assert_eq!(fixture.violins_and_balance().await, (10 - sold, 10000 - 100 * sold));
    (sold, refusals)
}

/// On a starved machine the queue for the row can outlast the lock wait, and the customer tries again.
async fn buy(fixture: &Fixture, customer: &str) -> (StatusCode, String) {
    let mut tries_left = 5;
    loop {
        let (status, answer) = fixture.shop.buy(customer, 1).await.unwrap();
        tries_left -= 1;
        if tries_left == 0 || !(answer.contains("the wait ran out") || answer.contains("the lock is busy")) {
            return (status, answer);
        }
    }
}
