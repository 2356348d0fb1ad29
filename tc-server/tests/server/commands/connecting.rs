//! The coordinator's address, tokens and TLS.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
};

use super::*;
use crate::access::tls::{Authority, TLS, certified};

#[tokio::test]
async fn a_token_decides_what_is_shown_and_who_is_recorded() {
    let site = Site::new();
    let [shop, bob, eve] = ["shop", "bob --role operator", "eve --role viewer"].map(|it| site.token(it));
    site.write("bob", &format!("\u{feff}{bob} \t\r\n\r\n"));
    site.write("eve", &eve);
    site.write("stranger", &Site::new().token("stranger"));
    let shell = Shell::on(site, "--tokens tokens");
    let mut service = Stream::open(&shell.tc, &shop).await;
    let xid = service.get_stuck("pay", "db/1", vec![conflict("4111-1111", "55")]).await;

    shell.run("status").await.fails(4, "--token-file");
    shell.run("status --token-file stranger").await.fails(4, "token");
    for (line, variable, value, caller) in [
        ("status", "TUTTI_TOKEN", &*bob, "bob (operator)"),
        ("status", "TUTTI_TOKEN_FILE", "bob", "bob (operator)"),
        ("status --token-file eve", "TUTTI_TOKEN", &bob, "eve (viewer)"),
    ] {
        let mut command = shell.command(line);
        command.env(variable, value);
        Ran::of(command).await.prints(&[caller]);
    }

    let viewed = shell.run(&format!("show {xid} --token-file eve")).await;
    assert!(!viewed.prints(&["(hidden)", "only to an operator"]).out.contains("4111-1111"));
    shell.run(&format!("retry {xid} --yes --token-file eve")).await.fails(4, "operator");
    let active = service.begin().await.xid;
    shell.run(&format!("rollback {active} --yes --token-file eve")).await.fails(4, "eve");
    shell
        .beside(&format!("retry {xid} --yes --token-file bob"), service.obey())
        .await
        .0
        .prints(&["rolled_back"]);
    assert_eq!(shell.json("audit --token-file eve").await["entries"][0]["operator"], "bob");
}

#[tokio::test]
async fn a_token_in_the_wrong_place_is_refused_and_not_repeated() {
    let (shell, mut service) = Shell::open().await;
    let (token, xid) = (Site::new().token("bob"), service.begin().await.xid);
    shell.site.write("two", &format!("{token}\n{token}\n"));
    shell.site.write("empty", "\r\n");
    for (line, cause) in [
        ("status --token $", "--token"),
        ("status --token=$", "--token"),
        ("show $", "holds a secret"),
        ("status --token-file $", "the token file: cannot read it"),
        ("status --token-file two", "one word"),
        ("status --token-file empty", "one word"),
        ("status --url $", "http://"),
        (&format!("status --url {}", shell.tc.url.replace("//", "//bob:$@")), "user name"),
        (&format!("rollback {xid} --yes --note $"), "holds a token"),
    ] {
        let ran = shell.run(&line.replace('$', &token)).await;
        assert!(!format!("{:?}", ran.fails(2, cause)).contains(&token[6..18]), "{ran:?}");
    }
    let mut help = shell.command("status --help");
    help.env("TUTTI_TOKEN_FILE", &token).env("TUTTI_URL", &token);
    assert!(!Ran::of(help).await.prints(&["TUTTI_TOKEN_FILE"]).out.contains(&token));
}

#[tokio::test]
async fn tls_trusts_the_given_authority_and_shows_the_given_certificate() {
    let (site, ca) = certified();
    ca.issue(&site, "bob", "bob");
    Authority::new().issue(&site, "foreign", "bob");
    site.write("token", &site.token("bob --role operator"));
    site.write("saved.pem", &format!("\u{feff}{}", site.read("ca.pem").replace('\n', "\r\n")));
    let shell = Shell::on(site, &format!("{TLS} --tls-client-ca ca.pem --tokens tokens"));
    let status = async |flags: &str| shell.run(&format!("status --token-file token {flags}")).await;
    status("--ca-file saved.pem --cert-file bob.pem --key-file bob.key").await.prints(&["bob (operator)"]);
    for (flags, code, cause) in [
        ("--ca-file ca.pem", 4, "client certificate is needed"),
        ("--ca-file foreign.pem", 3, "UnknownIssuer"),
        ("--ca-file ca.pem --cert-file foreign.pem --key-file foreign.key", 3, "cannot reach"),
        ("--ca-file bob.key", 2, "the CA file holds no"),
        ("--ca-file ca.pem --cert-file bob.pem", 2, "--key-file"),
        ("--ca-file ca.pem --cert-file bob.pem --key-file bob.pem", 2, "the key file holds no"),
        ("--ca-file ca.pem --cert-file bob.pem --key-file foreign.key", 2, "do not make a pair"),
        (&format!("--ca-file ca.pem --url {}", shell.tc.url.replace("https", "http")), 2, "not https://"),
    ] {
        status(flags).await.fails(code, cause);
    }
}

#[tokio::test]
async fn whatever_does_not_answer_as_a_coordinator_is_unreachable() {
    let (site, listener) = (Site::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = listener.local_addr().unwrap();
    let status = async |flags: &str| Ran::of(site.command(&format!("status {flags}"))).await;
    let other_server = std::thread::spawn(move || {
        for answer in ["HTTP/1.1 404 Not Found\r\ncontent-length: 2\r\n\r\nno", ""] {
            let (mut socket, _) = listener.accept().unwrap();
            BufReader::new(&socket).lines().find(|line| line.as_ref().unwrap().is_empty());
            socket.write_all(answer.as_bytes()).unwrap();
        }
        listener
    });
    status(&format!("--url http://{address}")).await.fails(3, "answers 404");
    status(&format!("--url http://{address}")).await.fails(3, "cannot reach");
    let _silent = other_server.join().unwrap();
    status(&format!("--url http://{address} --request-timeout 50ms")).await.fails(3, "no answer in 50ms");
    status(&format!("--url {address}")).await.fails(2, "does not start with http://");
    status(&format!("--url http://{address}/api")).await.fails(2, "it has a path");
}
