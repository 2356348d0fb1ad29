//! What the pages show, and when they ask for it.

use std::time::Duration;

use super::{CELLS, ENTER, Scene, TAB};

const MARKUP: &str = "<img id=planted src=x onerror=\"document.title='run'\">";

#[tokio::test]
#[ignore = "needs Chromium: use tests/run"]
async fn names_and_values_stay_text() {
    let (hostile, shown) = (format!("{MARKUP}\u{202e}\u{1b}[2J"), format!("{MARKUP}U+202EU+001B[2J"));
    let scene = Scene::start_with(&hostile, None).await;
    let literal = format!("'{}'", hostile.replace('\'', "''"));
    scene.db.execute(&format!("UPDATE notes SET id = {literal} WHERE id = 'a'")).await;
    let xid = scene.get_stuck(&hostile, &format!("UPDATE notes SET body = {literal}")).await;
    let browser = scene.browse("").await;
    let is_text = async |selector: &str, text: &str| {
        browser.sees(selector, text).await;
        assert!(browser.texts("#planted").await.is_empty());
        let page = browser.eval("document.documentElement.outerHTML").await;
        assert!(!page.as_str().unwrap().contains(['\u{202e}', '\u{1b}']), "{page}");
    };
    for (route, title, selector) in [
        ("", "Overview", "main td a"),
        ("transactions", "Transactions", "main td:nth-child(3)"),
        ("locks", "Locks", "main td a"),
        ("services", "Services", "main td"),
        ("attention", "Needs attention", ".changed code"),
        (&format!("transactions/{xid}"), MARKUP, "h1"),
    ] {
        browser.go(route).await;
        browser.sees("h1", title).await;
        is_text(selector, &shown).await;
    }
    browser.click("main button", "Retry").await;
    browser.press(&format!("{MARKUP}{TAB}{MARKUP}{TAB}{TAB}{ENTER}")).await;
    is_text("#toast", &shown).await;
    browser.go("audit").await;
    browser.sees("h1", "Audit").await;
    is_text("main td:first-child", MARKUP).await;
    is_text("main details code", &shown).await;
    for route in [format!("transactions/{MARKUP}%"), "constructor".into()] {
        browser.go(&route).await;
        is_text(".empty a", "Go to the overview").await;
    }
}

#[tokio::test]
#[ignore = "needs Chromium: use tests/run"]
async fn null_is_told_from_text_and_from_a_missing_row() {
    let scene = Scene::start().await;
    scene.db.execute("UPDATE notes SET body = iif(id = 'a', NULL, '')").await;
    scene.get_stuck("edit", "UPDATE notes SET body = 'NULL'; DELETE FROM notes WHERE id = 'b'").await;
    let browser = scene.browse("attention").await;
    browser.sees(CELLS, "written").await;
    let body_of = async |problem: &str, class: &str| {
        let at = browser.texts(".caption").await.iter().position(|it| it.contains(problem)).unwrap();
        browser.texts(&format!(".row:nth-child({}) tr:last-child .{class}", at + 1)).await
    };
    assert_eq!(body_of("changed", "absent").await, ["NULL"]);
    assert_eq!(body_of("changed", "value").await, ["written", "NULL"]);
    assert_eq!(body_of("deleted", "absent").await, ["empty text", "no row"]);
}

#[tokio::test]
#[ignore = "needs Chromium: use tests/run"]
async fn transactions_come_a_page_at_a_time_and_are_found_by_row() {
    let scene = Scene::start().await;
    let mut open = vec![scene.write("writer").await];
    for number in 0..60 {
        open.push(scene.begin(&format!("idle {number}")).await);
    }
    let browser = scene.browse("transactions").await;
    browser.sees("main .heading", "61 transactions").await;
    assert_eq!(browser.texts("main tbody tr").await.len(), 50);
    browser.click("main a", "Next page").await;
    browser.sees("main tbody", "writer").await;
    assert_eq!(browser.texts("main tbody tr").await.len(), 11);

    browser.click("main [name=table]", "").await;
    browser.press(&format!("notes{TAB}b{ENTER}")).await;
    browser.sees("main .heading", "1 transaction,").await;
    assert_eq!(browser.texts("main tbody a").await, ["writer"]);
    browser.press(&format!("x{ENTER}")).await;
    browser.sees("main", "No transaction matches").await;
}

#[tokio::test]
#[ignore = "needs Chromium: use tests/run"]
async fn the_charts_are_live_a_hidden_tab_is_silent_and_an_outage_is_shown() {
    let scene = Scene::start().await;
    let browser = scene.browse("").await;
    browser.sees(".chart:first-child", "None in this period").await;
    scene.write("edit").await.commit().await.unwrap();
    browser.until("!document.querySelector('.chart').textContent.includes('None in this period')").await;

    browser
        .eval(
            "(window.calls = [], window.fetch = (real => (...all) => (calls.push(document.hidden), real(...all)))(fetch),
              document.addEventListener('visibilitychange', () => window.wasHidden ||= document.hidden))",
        )
        .await;
    let (console, other) =
        (browser.client.window().await.unwrap(), browser.client.new_window(true).await.unwrap());
    browser.client.switch_to_window(other.handle).await.unwrap();
    tokio::time::sleep(Duration::from_secs(3)).await;
    browser.client.switch_to_window(console).await.unwrap();
    browser.polls().await;
    assert_eq!(browser.eval("[wasHidden, calls.includes(true)]").await, serde_json::json!([true, false]));

    assert_eq!(browser.texts("#banner").await, [""]);
    scene.server.stop().await;
    browser.sees("#banner", "The coordinator cannot be reached").await;
    assert_eq!(browser.texts("h1").await, ["Overview"]);
}
