//! An operator puts things right.

use std::path::Path;

use reqwest::StatusCode;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use shop::Shop;
use tempfile::TempDir;
use tutti_tests::{Kind, TestDb, eventually};
use tutti_tm::{TxError, v1::State};

use super::{Browser, CELLS, ENTER, ESCAPE, Scene, TAB, confirm};

#[tokio::test]
#[ignore = "needs Chromium and PostgreSQL: use tests/run"]
async fn a_rollback_that_stuck_in_the_shop_is_found_read_and_resolved() {
    let (folder, new) = (TempDir::new().unwrap(), || TestDb::new(Kind::Postgres));
    let (orders, stock, accounts) = (new().await, new().await, new().await);
    let urls = [&orders, &stock, &accounts].map(|db| db.url.clone());
    let shop = Shop::start(Path::new(env!("CARGO_BIN_EXE_test-shop")), folder.path(), urls).await.unwrap();
    let browser = Browser::open(&shop.coordinator.url()).await;
    browser.sees("main", "Nothing is held up").await;

    // Bob cannot pay. While the account service is slow to say so, somebody recounts the shelf.
    let cashier = Pid::from_raw(shop.account.id().cast_signed()).unwrap();
    let violins = async || stock.int("SELECT quantity FROM shop_stock").await;
    kill_process(cashier, Signal::STOP).unwrap();
    let order = tokio::spawn(shop.buy("bob", 3));
    eventually("the violins are taken", async || violins().await == 7).await;
    stock.execute("UPDATE shop_stock SET quantity = 77").await;
    kill_process(cashier, Signal::CONT).unwrap();
    assert_eq!(order.await.unwrap().unwrap().0, StatusCode::CONFLICT);

    browser.click("main .notice a", "Review").await;
    browser.click("main .byline a", "place_order").await;
    browser.sees("h1 .badge", "Needs attention").await;
    browser.sees(".facts", "402 Payment Required").await;
    browser.sees(".difference .caption", "shop_stock").await;
    assert_eq!(
        browser.texts(CELLS).await,
        ["item", "violin", "violin", "violin", "quantity", "10", "7", "77changed"]
    );
    assert_eq!(
        browser.texts(".lane:has(.bar[data-tone=stuck]) > span").await,
        [format!("2 · {}", stock.name)]
    );

    browser.click("main button", "Restore the old data").await;
    browser.sees("dialog", "The outside change to these columns is lost").await;
    assert_eq!(violins().await, 77, "nothing happens before the confirmation");
    browser.press(&format!("grace{TAB}the recount was wrong")).await;
    browser.click("dialog [type=submit]", "Restore").await;
    browser.sees("h1 .badge", "Resolved").await;
    assert_eq!(violins().await, 10);
    eventually("the order is undone", async || orders.int("SELECT count(*) FROM shop_orders").await == 0)
        .await;
    assert_eq!(accounts.rows("SELECT balance FROM shop_accounts ORDER BY customer").await, ["500", "50"]);
    for db in [&orders, &stock, &accounts] {
        eventually("the undo rows are gone", async || db.undo_rows().await == 0).await;
    }
    assert_eq!(shop.buy("ada", 1).await.unwrap().0, StatusCode::CREATED, "the row is unlocked");

    browser.click("main a", "Audit trail").await;
    for text in ["grace (unverified)", "Restore", "the recount was wrong", "77"] {
        browser.sees("main tbody", text).await;
    }
}

#[tokio::test]
#[ignore = "needs Chromium: use tests/run"]
async fn rows_are_decided_one_by_one() {
    let scene = Scene::start().await;
    scene.get_stuck("edit", "UPDATE notes SET body = 'outside'").await;
    let browser = scene.browse("attention").await;
    browser.click("label.caption code", "b").await;
    browser.polls().await;
    browser.click("main button", "Keep").await;
    browser.sees("dialog", "That leaves 1 row").await;
    assert_eq!(browser.texts("dialog .caption code").await, ["b"]);
    confirm(&browser).await;

    browser.until("document.querySelectorAll('.caption').length === 1").await;
    assert_eq!(scene.bodies().await, ["outside", "outside"]);
    browser.click("main button", "Restore").await;
    confirm(&browser).await;
    browser.sees("main", "Nothing needs attention").await;
    assert_eq!(scene.bodies().await, ["old", "outside"]);
}

#[tokio::test]
#[ignore = "needs Chromium: use tests/run"]
async fn an_obstacle_that_is_no_row_is_passed_whole() {
    let scene = Scene::start().await;
    let xid = scene.get_stuck("edit", "DROP TABLE notes").await;
    let browser = scene.browse(&format!("transactions/{xid}")).await;
    browser.click("main button", "Keep").await;
    assert_eq!(browser.texts("main button").await, ["Retry the undo…", "Keep the current data…"]);
    browser.sees("dialog", "All of this branch's changes").await;
    confirm(&browser).await;
    browser.sees("h1 .badge", "Resolved").await;
    assert_eq!(scene.client.status(&xid).await.unwrap().state(), State::Resolved);
}

#[tokio::test]
#[ignore = "needs Chromium: use tests/run"]
async fn a_dialog_acts_only_on_the_difference_that_it_shows() {
    let scene = Scene::start().await;
    let xid = scene.get_stuck("edit", "UPDATE notes SET body = 'first' WHERE id = 'a'").await;
    let browser = scene.browse(&format!("transactions/{xid}")).await;
    browser.click("main button", "Restore").await;

    // A colleague retries after another change, which gives a new difference.
    scene.db.execute("UPDATE notes SET body = 'second' WHERE id = 'a'").await;
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    let url = format!("{}/api/v1/transactions/{xid}", scene.server.url());
    let shown: Value = http.get(&url).send().await.unwrap().json().await.unwrap();
    let retry = json!({ "action": "retry", "difference": shown["differences"][0]["id"] });
    let answer = http.post(format!("{url}/actions")).json(&retry).send().await.unwrap().text().await.unwrap();
    assert!(answer.contains("second"), "{answer}");

    browser.polls().await;
    assert_eq!(browser.texts(".changed code").await, ["first", "first"], "in the page, and in the dialog");
    browser.press(&format!("grace{ENTER}")).await;
    browser.sees("dialog .refusal", "look at it again").await;
    assert_eq!(scene.bodies().await, ["second", "written"]);
    browser.press(ESCAPE).await;
    browser.sees("main .changed", "second").await;
}

#[tokio::test]
#[ignore = "needs Chromium: use tests/run"]
async fn the_keyboard_is_enough() {
    let scene = Scene::start().await;
    let xid = scene.get_stuck("edit", "UPDATE notes SET body = 'outside' WHERE id = 'a'").await;
    let _other = scene.begin("other").await;
    let browser = scene.browse("").await;
    let focused = async || browser.texts(":focus").await.concat();
    browser.sees("h1", "Overview").await;

    browser.press(TAB).await;
    assert_eq!(focused().await, "Skip to the content");
    browser.press(&format!("{ENTER}?")).await;
    browser.sees("main:focus, dialog", "Keyboard shortcuts").await;
    browser.press(ESCAPE).await;
    browser.until("document.activeElement.id === 'main'").await;
    let ground = "getComputedStyle(document.body).backgroundColor";
    browser.press("t").await;
    let light = browser.eval(ground).await;
    browser.press("t3").await;
    assert_ne!(browser.eval(ground).await, light);

    browser.sees("main tbody", "other").await;
    browser.press(&format!("/{TAB}ed")).await;
    browser.polls().await;
    browser.press(&format!("it{ENTER}")).await;
    browser.sees("main .heading", "1 transaction,").await;
    assert_eq!(browser.eval("location.hash").await, "#/transactions?name=edit");
    browser.press(&format!("{ESCAPE}j{ENTER}")).await;
    browser.sees("main:focus h1", "edit").await;

    browser.press(&TAB.repeat(2)).await;
    browser.polls().await;
    assert_eq!(focused().await, "Retry the undo…");
    assert_eq!(browser.eval("getComputedStyle(document.activeElement).outlineStyle").await, "solid");
    scene.db.execute("UPDATE notes SET body = 'written'").await;
    browser.press(&format!("{ENTER}grace{TAB}{TAB}{TAB}{ENTER}")).await;
    browser.sees("h1 .badge", "Rolled back").await;
    assert_eq!(scene.bodies().await, ["old", "old"]);
    assert_eq!(scene.client.status(&xid).await.unwrap().state(), State::RolledBack);
}

#[tokio::test]
#[ignore = "needs Chromium: use tests/run"]
async fn the_holder_of_a_lock_is_found_and_rolled_back() {
    let scene = Scene::start().await;
    let holder = scene.write("hung").await;
    let browser = scene.browse("locks?key=a").await;
    let waiter = scene.begin("eager").await;
    let write =
        waiter.scope(sqlx::query("UPDATE notes SET body = body || '!' WHERE id = 'a'").execute(&scene.pool));
    let operate = async {
        browser.sees("main td:nth-child(3)", "eager").await;
        browser.click("main td:nth-child(2) a", "hung").await;
        browser.click("main button", "Roll back").await;
        confirm(&browser).await;
    };
    tokio::join!(write, operate).0.unwrap();
    waiter.commit().await.unwrap();
    assert_eq!(scene.bodies().await, ["old!", "old"]);
    let refusal = holder.commit().await.unwrap_err();
    assert!(matches!(&refusal, TxError::RolledBack(it) if it.reason.contains("grace")), "{refusal}");
}

#[tokio::test]
#[ignore = "needs Chromium: use tests/run"]
async fn an_orphan_is_discarded() {
    let scene = Scene::start().await;
    let insert = "INSERT INTO tutti_undo (branch, chunk, xid, format, bytes) VALUES (randomblob(16), 0, 'lost:7091:5', 1, x'')";
    scene.db.execute(insert).await;
    let browser = scene.browse("services").await;
    browser.click("main a", "Look for orphans").await;
    browser.sees("main tbody", "lost:7091:5").await;
    browser.click("main button", "Discard").await;
    confirm(&browser).await;
    browser.sees("main", "No orphans").await;
    assert_eq!(scene.db.undo_rows().await, 0);
}
