//! Showing, adding and revoking tokens.

use std::os::unix::fs::PermissionsExt;

use tonic::Code;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tutti_tm::Error;

use super::*;

#[tokio::test]
async fn without_a_known_token_only_health_is_answered() {
    let site = Site::new();
    let (token, unknown) = (site.token("shop"), Site::new().token("shop"));
    let hash =
        site.read("tokens").parse::<toml::Table>().unwrap()["shop"]["sha256"].as_str().unwrap().to_owned();
    let tc = site.serve("--tokens tokens");
    let mut shop = Stream::open(&tc, &token).await;
    let begun = shop.begin().await;

    // A good token on one call does not speak for the others on its connection.
    let shared = channel(&tc).await;
    call(&shared, &token, Body::Begin(Default::default())).await.unwrap().unwrap();
    for (shown, cause) in
        [("", "token is needed"), (&unknown, "not known"), (&hash, "not known"), ("x", "weak")]
    {
        let mut refusals = vec![Stream::open_as(shared.clone(), shown, id()).await.err().unwrap()];
        for request in every_request(&begun, "db/1") {
            refusals.extend(call(&shared, shown, request).await.map(Result::unwrap_err));
        }
        assert_eq!(refusals.len(), 9, "the session and every unary call");
        for refusal in refusals {
            assert!(
                refusal.code() == Code::Unauthenticated && refusal.message().contains(cause),
                "{refusal:?}"
            );
        }
    }
    assert_eq!(shop.status(&begun.xid).await.state(), v1::State::Active);
    HealthClient::new(channel(&tc).await).check(HealthCheckRequest::default()).await.unwrap();
    assert!(matches!(Client::connect(&tc.url).await, Err(Error::Unauthenticated(_))));
}

#[tokio::test]
async fn a_transaction_outlives_the_rotation_of_its_token() {
    let site = Site::new();
    let (old, other) = (site.token("old"), site.token("other"));
    site.write("secret", &old);
    let tc = site.serve("--tokens tokens");
    let client = Client::builder(&tc.url).token_file(site.path("secret")).connect().await.unwrap();
    let stale = Client::builder(&tc.url).token(&old).connect().await.unwrap();
    let tx = client.begin("long").await.unwrap();
    // One connection, on which the token that stays came first.
    let shared = channel(&tc).await;
    let mut bystander = Stream::open_as(shared.clone(), &other, id()).await.unwrap();
    let revoked = Stream::open_as(shared, &old, id()).await.unwrap();

    site.write("secret", &site.token("new"));
    site.revoke("old");
    let end = revoked.end().await;
    assert!(end.code() == Code::Unauthenticated && end.message().contains("revoked"), "{end:?}");
    assert!(matches!(stale.begin("late").await, Err(Error::Unauthenticated(_))));
    tx.commit().await.unwrap();
    bystander.begin().await;
}

#[tokio::test]
async fn narrowing_a_token_ends_the_session_that_had_its_wider_rights() {
    let site = Site::new();
    let token = site.token("shop");
    let tc = site.serve("--tokens tokens");
    let wide = Stream::open(&tc, &token).await;
    site.write("tokens", &(site.read("tokens") + "resources = ['orders']"));
    assert_eq!(wide.end().await.code(), Code::Unauthenticated);
    let serve = Body::Serve(v1::ServeRequest { resource: "stock/1".into(), withdraw: false });
    assert_eq!(Stream::open(&tc, &token).await.ask(serve).await.unwrap_err().code(), v1::FaultCode::Denied);
}

#[tokio::test]
async fn a_bad_or_missing_file_keeps_the_last_good_one_and_an_emptied_one_admits_nobody() {
    let site = Site::new();
    let token = site.token("shop");
    let tc = site.serve("--tokens tokens");
    let mut live = Stream::open(&tc, &token).await;

    site.write("tokens", "[shop]\nrole = 'owner'");
    logs(
        &tc,
        "tokens: line 2: role is \"client\", \"viewer\" or \"operator\"; what was read before stays in force",
    )
    .await;
    fs::remove_file(site.path("tokens")).unwrap();
    logs(&tc, "tokens: cannot read it").await;
    live.begin().await;
    Stream::open(&tc, &token).await.begin().await;

    site.write("tokens", "");
    live.end().await;
    assert!(site.refusal("token list --tokens tokens").contains("it holds no token"));
    for shown in ["", &token] {
        let refusal = Stream::open_as(channel(&tc).await, shown, id()).await.err().unwrap();
        assert_eq!(refusal.code(), Code::Unauthenticated);
    }
}

#[test]
fn the_file_holds_hashes_and_is_private() {
    let site = Site::new();
    let token = site.token("shop --resource orders");
    site.token("ann --role operator");
    assert!(!site.read("tokens").contains(token.trim_start_matches("tutti_")));
    assert_eq!(site.path("tokens").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let list = site.run("token list --tokens tokens");
    let words: Vec<_> = list.split_whitespace().collect();
    assert_eq!(words, ["shop", "client", "[\"orders\"]", "ann", "operator", "all", "resources"]);
    assert!(site.refusal("token new Shop --tokens tokens").contains("already has a token named"));
}
