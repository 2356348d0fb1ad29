//! Who can read and act through a browser.

use axum::{Router, response::Html, routing::get};
use serde_json::json;
use tokio::net::TcpListener;
use tutti_tm::v1::State;

use super::{Browser, CELLS, ENTER, Scene, confirm, token_entry};

const VIEWER_TOKEN: &str = "Vq7Lp2Xn9Cw4Hs8Kd1Mz6Bt3Jf5Ry0Ga2Ue";
const OPERATOR_TOKEN: &str = "Ok4Tn8Wb1Fy6Dq3Zs9Lc2Xh7Mv5Jr0Pe8Ia";

/// What a page can try without a token. It tells which attempts gave it an answer.
const ATTEMPTS: &str = r#"async (transaction) => {
  const works = (promise) => promise.then(() => true, () => false);
  const rollBack = { method: "POST", headers: { "content-type": "application/json" }, body: '{"action": "roll_back"}' };
  return {
    read: await works(fetch(transaction).then((answer) => answer.json())),
    blind_post: await works(fetch(`${transaction}/actions`, { ...rollBack, mode: "no-cors" })),
    post: await works(fetch(`${transaction}/actions`, rollBack)),
  };
}"#;

#[tokio::test]
#[ignore = "needs Chromium: use tests/run"]
async fn another_sites_page_can_neither_read_nor_act() {
    let scene = Scene::start().await;
    let tx = scene.write("edit").await;
    let console = scene.server.url();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let page = Html(format!("<p>Another site</p><iframe src='{console}'></iframe>"));
    tokio::spawn(axum::serve(listener, Router::new().route("/", get(page))).into_future());
    let attempts = format!("({ATTEMPTS})('{console}/api/v1/transactions/{}')", tx.xid());
    let each = |works| json!({ "read": works, "blind_post": works, "post": works });
    let state = async || scene.client.status(tx.xid()).await.unwrap().state();

    let browser = Browser::open("about:blank").await;
    for host in ["127.0.0.1", "localhost"] {
        browser.client.goto(&format!("http://{host}:{port}")).await.unwrap();
        browser.sees("p", "Another site").await;
        assert_eq!(browser.eval(&attempts).await, each(false), "from {host}");
        assert_eq!(state().await, State::Active);
        // A frame cannot be read, but a user could be lured to click in it.
        browser.client.enter_frame(0).await.unwrap();
        assert!(browser.texts("#side").await.is_empty());
    }

    // The same requests do work from the console's own origin.
    browser.client.goto(&console).await.unwrap();
    browser.sees("#side", "Tutti").await;
    assert_eq!(browser.eval(&attempts).await, each(true));
    assert_ne!(state().await, State::Active);
}

#[tokio::test]
#[ignore = "needs Chromium: use tests/run"]
async fn a_token_is_asked_for_and_a_viewer_gets_no_values_or_actions() {
    let tokens =
        token_entry("vera", "viewer", VIEWER_TOKEN) + &token_entry("otto", "operator", OPERATOR_TOKEN);
    let scene = Scene::start_with("notes", Some(&tokens)).await;
    let xid = scene.get_stuck("edit", "UPDATE notes SET body = 'secret' WHERE id = 'a'").await;
    let active = scene.begin("idle").await;
    let browser = scene.browse(&format!("transactions/{xid}")).await;
    let sign_in = async |token: &str| {
        browser.sees("[name=token]:focus", "").await;
        browser.press(&format!("{token}{ENTER}")).await;
    };

    sign_in(&VIEWER_TOKEN.to_lowercase()).await;
    browser.sees(".refusal", "not known").await;
    sign_in(VIEWER_TOKEN).await;
    browser.sees(".difference", "need the token of an operator").await;
    browser.sees("#side", "vera · viewer").await;
    assert!(!browser.client.source().await.unwrap().contains("secret"));
    assert!(browser.texts("main button, main .value").await.is_empty());
    assert_eq!(browser.eval("[localStorage.length, document.cookie]").await, json!([0, ""]));
    browser.go(&format!("transactions/{}", active.xid())).await;
    browser.sees("h1", "idle").await;
    assert!(browser.texts("main button").await.is_empty());
    browser.go("locks").await;
    browser.sees("main tbody", "hidden").await;
    assert!(browser.texts("main .value, [name=key]").await.is_empty());

    browser.click("#side button", "Sign out").await;
    sign_in(OPERATOR_TOKEN).await;
    browser.sees("main .value", "a").await;
    browser.go("attention").await;
    browser.client.refresh().await.unwrap();
    browser.sees(CELLS, "secret").await;
    browser.click("main button", "Retry").await;
    assert!(browser.texts("dialog [name=by]").await.is_empty(), "the token gives the name");
    confirm(&browser).await;
    browser.go("audit").await;
    browser.sees("main td:first-child", "otto").await;
}
