//! Places two orders, shows the databases, and fails unless their rows are right.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::StatusCode;
use tokio::time::{sleep, timeout};

use super::{Shop, database::query};

const CLEAN_UP_LIMIT: Duration = Duration::from_secs(30);

/// Each service's table, and the columns to show.
const SHOWN: [(&str, &[&str]); 3] = [
    ("shop_orders", &["customer", "item", "quantity"]),
    ("shop_stock", &["item", "quantity"]),
    ("shop_accounts", &["customer", "balance"]),
];

pub async fn run(shop: &Shop) -> Result<()> {
    println!("Started a coordinator and three services. A violin costs 100.");
    show(shop, ["", "item=violin quantity=10", "customer=ada balance=500, customer=bob balance=50"]).await?;
    let after_sale = [
        "customer=ada item=violin quantity=2",
        "item=violin quantity=8",
        "customer=ada balance=300, customer=bob balance=50",
    ];

    println!("\nAda orders two violins.");
    let (status, answer) = shop.buy("ada", 2).await?;
    ensure!(status == StatusCode::CREATED, "the order failed: {answer}");
    println!("Committed in all three databases.");
    show(shop, after_sale).await?;

    println!("\nBob orders three. His order is saved and the stock is taken, but he cannot pay.");
    let (status, answer) = shop.buy("bob", 3).await?;
    ensure!(
        answer.contains("402 Payment Required"),
        "the order should have failed at payment: {status} {answer}"
    );
    println!("Rolled back: {answer}");
    show(shop, after_sale).await?;

    timeout(CLEAN_UP_LIMIT, undo_rows_deleted(shop)).await.context("undo rows are left in tutti_undo")??;
    println!("\nEvery row is as it should be.");
    Ok(())
}

async fn show(shop: &Shop, expected: [&str; 3]) -> Result<()> {
    for ((url, (table, columns)), expected) in shop.databases.iter().zip(SHOWN).zip(expected) {
        let rows = query(url, &format!("SELECT {} FROM {table} ORDER BY 1", columns.join(", "))).await?;
        let spell = |row: &Vec<String>| {
            columns
                .iter()
                .zip(row)
                .map(|(column, value)| format!("{column}={value}"))
                .collect::<Vec<_>>()
                .join(" ")
        };
        let found = rows.iter().map(spell).collect::<Vec<_>>().join(", ");
        let product = url.split(':').next().unwrap_or_default();
        println!("  {product:9} {table:14} {}", if found.is_empty() { "(no rows)" } else { &found });
        ensure!(found == expected, "{table} should hold: {expected}");
    }
    Ok(())
}

/// Undo rows are deleted in the background, once the caller has its answer.
async fn undo_rows_deleted(shop: &Shop) -> Result<()> {
    for url in &shop.databases {
        while !query(url, "SELECT 1 FROM tutti_undo LIMIT 1").await?.is_empty() {
            sleep(Duration::from_millis(20)).await;
        }
    }
    Ok(())
}
