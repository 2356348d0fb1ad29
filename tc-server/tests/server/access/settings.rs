//! Settings that are refused, and settings that take effect.

use super::{
    tls::{TLS, certified},
    *,
};

#[test]
fn an_address_beyond_loopback_needs_credentials_that_cannot_be_overheard() {
    let (site, _) = certified();
    site.token("shop");
    // The port is taken, so nothing would be opened even if the refusal failed.
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let listen = format!("serve --listen 0.0.0.0:{}", taken.local_addr().unwrap().port());
    for (flags, cause) in [
        ("", "checks no credentials"),
        (TLS, "checks no credentials"),
        ("--allow-cleartext-tokens true", "checks no credentials"),
        ("--tokens tokens", "in clear"),
        ("--tls-client-ca ca.pem", "TLS needs both"),
    ] {
        let error = site.refusal(&format!("{listen} {flags}"));
        assert!(error.contains(cause), "{flags}: {error}");
    }
    for flags in ["--tokens tokens", "--tls-client-ca ca.pem"] {
        site.run(&format!("{listen} --check {TLS} {flags}"));
    }
    site.run(&format!("{listen} --check --tokens tokens --allow-cleartext-tokens true"));
    assert!(site.run("serve --check").contains("listen = \"127.0.0.1:7091\""));
}

#[test]
fn a_faulty_configuration_never_falls_back_to_the_default_store_or_an_open_port() {
    let site = Site::new();
    site.write("empty", "");
    let line = "serve --listen 127.0.0.1:0 --config tutti.toml";
    assert!(site.refusal(line).contains("tutti.toml: cannot read it"));
    for (file, cause) in [
        ("", "tutti.toml: it is empty"),
        ("data_dir = 'da", "line 1: it is not TOML"),
        ("datadir = 'data'", "unknown key \"datadir\""),
        ("[store]\ndata_dir = 'data'", "unknown key \"store\""),
        ("data_dir = ''", "is not a path"),
        ("data_dir = 'empty'", "cannot use the data folder"),
        ("tokens = 'missing'", "missing: cannot read it"),
        ("tokens = 'empty'", "it holds no token"),
        ("tls_cert = 'empty'\ntls_key = 'empty'", "in PEM form"),
    ] {
        site.write("tutti.toml", file);
        let error = site.refusal(line);
        assert!(error.contains(cause), "{file}: {error}");
    }
    for variable in ["TUTTI_CONFIG", "TUTTI_DATA_DIR", "TUTTI_TOKENS"] {
        let started = Process::start(site.command("serve --listen 127.0.0.1:0").env(variable, ""));
        assert!(started.is_err(), "an empty {variable} was ignored");
    }
    assert!(!site.path("tutti-data").exists());
}

#[test]
fn a_file_means_the_same_store_from_any_folder() {
    let (home, elsewhere) = (Site::new(), Site::new());
    home.write("tutti.toml", "max_locks = 5");
    let printed = elsewhere.run(&format!("serve --check --config {}", home.path("tutti.toml").display()));
    assert!(printed.contains(home.path("tutti-data").to_str().unwrap()), "{printed}");
}

#[test]
fn what_check_prints_reads_back_the_same() {
    let (site, _) = certified();
    let printed =
        site.run(&format!("serve --check {TLS} --max-lock-bytes 3GiB --default-timeout 90s --advertise tc"));
    site.write("tutti.toml", &printed);
    assert_eq!(site.run("serve --check --config tutti.toml"), printed);
}

#[tokio::test]
async fn the_advertised_address_and_the_limits_take_effect() {
    let site = Site::new();
    let tc = site.serve("--advertise tc.example:443 --max-branches 1 --max-waiters 1 --max-lock-bytes 4KiB");
    let mut shop = Stream::open(&tc, "").await;
    let xid = shop.begin().await.xid;
    assert!(xid.starts_with("tc.example:443:"), "{xid}");

    let register = |key: &str| Body::Register(v1::RegisterRequest { locks: lock(key), ..branch(&xid, "db") });
    let wait = || {
        let (reservation, resource) = (id(), "db".into());
        Body::Reserve(v1::ReserveRequest {
            reservation,
            resource,
            locks: lock("k"),
            wait_ms: 600_000,
            xid: "".into(),
        })
    };
    shop.tell(register("k"));
    shop.tell(wait());
    let large =
        v1::RegisterRequest { locks: lock(&"k".repeat(4096)), ..branch(&shop.begin().await.xid, "db") };
    for (request, cause) in [
        (register("other"), "branches in one transaction: 2, and the limit is 1"),
        (wait(), "waiting for locks: 2, and the limit is 1"),
        (Body::Register(large), "the limit is 4096"),
    ] {
        let fault = shop.ask(request).await.unwrap_err();
        assert!(fault.code() == v1::FaultCode::Limit && fault.message.contains(cause), "{fault}");
    }
}
