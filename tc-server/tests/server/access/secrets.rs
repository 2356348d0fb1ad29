//! No token, key, transaction secret or lock key is ever shown.

use tracing::Level;
use tutti_tc::core::record::Opened;

use super::{
    tls::{TLS, certified},
    *,
};

/// Fails if `text` has the start of `secret`, as it is or in a usual spelling of bytes.
fn assert_hidden(text: &str, secret: &[u8]) {
    let start = &secret[..12];
    let listed = format!("{start:?}");
    for spelling in [&*String::from_utf8_lossy(start), &hex::encode(start), listed.trim_matches(['[', ']'])] {
        assert!(!text.contains(spelling), "{spelling} is in {text}");
    }
}

/// A line of a key that no other key has.
fn middle_of(key: &str) -> &str {
    key.lines().nth(2).unwrap()
}

#[tokio::test]
async fn the_finest_log_of_a_coordinator_has_no_secret() {
    let site = Site::new();
    let (token, unknown) = (site.token("shop --resource db"), Site::new().token("shop"));
    let tc = site.serve("--tokens tokens --log trace");
    let (mut shop, channel) = (Stream::open(&tc, &token).await, channel(&tc).await);
    let begun = shop.begin().await;
    let row = "a row's value";
    shop.ask(Body::Register(v1::RegisterRequest { locks: lock(row), ..branch(&begun.xid, "db/1") }))
        .await
        .unwrap();
    let mut shown = String::new();
    for request in every_request(&v1::Begun { xid: "tc:1:1".into(), ..begun.clone() }, "other/1") {
        shown += &format!("{request:?} {:?}", shop.ask(request.clone()).await);
        shown += &format!("{:?}", call(&channel, &unknown, request).await);
    }
    site.write("tokens", &format!("[shop]\ntoken = {unknown}"));
    logs(&tc, "stays in force").await;

    shown += &format!(
        "{} {begun:?} {:?}",
        tc.log(),
        Opened { secret: begun.secret.clone(), ..Default::default() }
    );
    assert!(shown.contains("admitted") && shown.contains("refused a request"), "{shown}");
    for secret in [&token.as_bytes()[6..], &unknown.as_bytes()[6..], &begun.secret, row.as_bytes()] {
        assert_hidden(&shown, secret);
    }
}

#[tokio::test]
async fn neither_end_of_mutual_tls_shows_a_token_or_a_key() {
    let (site, ca) = certified();
    ca.issue(&site, "shop", "shop");
    let (token, tc_key, shop_key) = (site.token("shop"), site.read("tc.key"), site.read("shop.key"));
    let flags = format!("{TLS} --tls-client-ca ca.pem --tokens tokens --log trace");
    let mut shown = site.run(&format!("serve --check {flags}")) + &site.run("token list --tokens tokens");
    let tc = site.serve(&flags);

    let log = fs::File::create(site.path("client.log")).unwrap();
    let subscriber = tracing_subscriber::fmt().with_max_level(Level::TRACE).with_writer(log).finish();
    // With only one subscriber, another test's thread could switch a line off for this one too.
    let _second = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new());
    let _logging = tracing::subscriber::set_default(subscriber);
    let builder = || ca.client(&tc).token(&token).identity(site.read("shop.pem"), &shop_key);
    let client = builder().connect().await.unwrap();
    shown += &format!("{client:?} {:?}", client.begin("test").await.unwrap());
    let damaged = |key: &str| key.replace(middle_of(key), &format!("{}!", middle_of(key)));
    for mistaken in [
        builder().token_file(&token),
        builder().token(format!("{token} {token}")),
        builder().ca(&shop_key),
        builder().identity(site.read("shop.pem"), damaged(&shop_key)),
    ] {
        shown += &format!("{:?}", mistaken.connect().await.unwrap_err());
    }
    site.write("tc.key", &damaged(&tc_key));
    logs(&tc, "tc.key: it holds no unencrypted private key").await;

    shown += &(tc.log() + &site.read("client.log"));
    assert!(shown.contains("TRACE"), "the client's log was not kept");
    for secret in [&token[6..], middle_of(&tc_key), middle_of(&shop_key)] {
        assert_hidden(&shown, secret.as_bytes());
    }
}

#[test]
fn a_secret_in_the_wrong_place_is_not_repeated() {
    let site = Site::new();
    let (token, home_made) = (site.token("shop"), "Zm9yIHRlc3RzIG9ubHksIG5vdCBhIHNlY3JldA");
    let mut shown = String::new();
    for line in ["$", "--tokens $", "--config $", "--advertise $", "--log $", "--data-dir postgres://me:$@db"]
    {
        shown += &site.refusal(&format!("serve --check {}", line.replace('$', &token)));
    }
    for file in ["$", "$ = 1", "token = '$'", "tokens = ['$']", "tokens = '€'", "tokens = '€/x'"] {
        site.write("tutti.toml", &file.replace('$', &token).replace('€', home_made));
        shown += &site.refusal("serve --check --config tutti.toml");
    }
    shown += &site.refusal(&format!("token list --tokens {token}"));
    let help = site.command("serve --help").env("TUTTI_TOKENS", &token).output().unwrap().stdout;
    shown += str::from_utf8(&help).unwrap();
    assert_hidden(&shown, &token.as_bytes()[6..]);
    assert_hidden(&shown, home_made.as_bytes());
}
