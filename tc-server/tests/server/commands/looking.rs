//! The commands that change nothing.

use super::*;

#[tokio::test]
async fn an_idle_coordinator_is_described_in_words() {
    let shell = Shell::on(Site::new(), "");
    for (line, words) in [
        ("status", "Open transactions: 0"),
        ("list", "No transaction matches"),
        ("locks", "No lock matches"),
        ("resources", "No service is connected"),
        ("orphans", "No service is connected"),
        ("audit", "No action matches"),
    ] {
        shell.run(line).await.prints(&[words]);
        assert!(!shell.json(line).await.is_null());
    }
    shell.run("show tc:1:5").await.fails(5, "does not know this XID");
    shell.run("show tc:1").await.fails(2, "not an XID");
    shell.run("list --state stuck").await.fails(2, "needs_attention");
    shell.run("list --limit 0").await.fails(2, "--limit");
}

#[tokio::test]
async fn a_stuck_rollback_is_shown_column_by_column() {
    let (shell, mut service) = Shell::open().await;
    let xid = service.get_stuck("pay", "db/1", vec![conflict("7", "55"), conflict("8", "70")]).await;
    let id = shell.difference(&xid).await;
    shell.run("status").await.prints(&[&shell.tc.url, "Need attention: 1", "tutti list --problem"]);
    shell.run("list").await.prints(&[&format!("{xid} pay needs_attention"), "somebody else changed a row"]);
    shell.run("resources").await.prints(&[
        "SERVICE",
        "127.0.0.1",
        "RESOURCE MODE INSTANCES",
        "db/1 at 1 0 0",
    ]);
    shell.run(&format!("show {xid}")).await.prints(&[
        "State: needs_attention",
        "1 at db/1 stuck t \"7\"",
        "decided to roll back: enough",
        &format!("Difference {id} in branch 1"),
        "Row 1: t 7 was changed",
        "COLUMN BEFORE WRITTEN NOW\n* balance \"100\" \"70\" \"55\"",
        "Row 2: t 8 was changed",
        "NOW\n balance \"100\" \"70\" \"70\"",
        &format!("tutti resolve {xid} --difference {id} --restore"),
    ]);
}

#[tokio::test]
async fn a_rejection_by_the_database_is_not_shown_as_a_row() {
    let (shell, mut service) = Shell::open().await;
    for (table, words) in
        [("", "The database says: no such table\n"), ("t", "The database says of t: no such table\n")]
    {
        let xid = service.write("pay", "db/1", &format!("7{table}")).await.xid;
        service.ask(doom(&xid)).await.unwrap();
        let rejection =
            v1::RowConflict { table: table.into(), problem: "no such table".into(), ..Default::default() };
        let order = service.order().await;
        service.answer(&order, v1::OrderResult { fingerprint: vec![1], ..stuck(vec![rejection]) });
        eventually(async || service.status(&xid).await.needs_attention).await;
        let shown = shell.run(&format!("show {xid}")).await;
        assert!(!shown.prints(&[words]).out.contains("Row 1"), "{shown:?}");
    }
}

#[tokio::test]
async fn each_filter_narrows_the_list() {
    let (shell, mut service) = Shell::open().await;
    let stuck = service.get_stuck("pay", "db/1", vec![conflict("-7", "55")]).await;
    let active = service.write("a&b=c+ü", "stock/1", "8").await.xid;
    let settled = service.begin_named("idle").await.xid;
    service.ask(doom(&settled)).await.unwrap();
    eventually(async || service.status(&settled).await.settled).await;
    for (filter, expected) in [
        ("", &[&settled, &active, &stuck][..]),
        ("--oldest", &[&stuck, &active, &settled]),
        (&format!("--xid {}", &active[12..]), &[&active]),
        ("--name A&B=c+ü", &[&active]),
        ("--state Needs_Attention", &[&stuck]),
        ("--resource stock", &[&active]),
        ("--table t", &[&active, &stuck]),
        ("--table other", &[]),
        ("--key -7", &[&stuck]),
        ("--open", &[&active, &stuck]),
        ("--problem", &[&stuck]),
    ] {
        let list = shell.json(&format!("list {filter}")).await;
        let xids: Vec<_> = list["transactions"].as_array().unwrap().iter().map(|tx| &tx["xid"]).collect();
        assert_eq!(json!(xids), json!(expected), "{filter}");
    }
}

#[tokio::test]
async fn pages_are_joined_and_a_reader_may_leave_early() {
    let (shell, mut service) = Shell::open().await;
    let mut xids = Vec::new();
    for _ in 0..1100 {
        xids.push(service.begin().await.xid);
    }
    let page = async |flags: &str| {
        let list = shell.json(&format!("list --oldest {flags}")).await;
        let xid = |tx: &Value| tx["xid"].as_str().unwrap().to_owned();
        (list["transactions"].as_array().unwrap().iter().map(xid).collect::<Vec<_>>(), list["next"].as_u64())
    };
    assert_eq!(page("--all").await, (xids.clone(), None));
    let (first, next) = page("--limit 1050").await;
    assert_eq!(first, xids[..1050]);
    assert_eq!(page(&format!("--after {}", next.unwrap())).await, (xids[1050..].into(), None));
    shell.run("list").await.prints(&["100 of 1100 are shown"]);

    for line in ["list --all", "list --json", "completions bash", "list --help"] {
        let (mut command, (_, unread)) = (shell.command(line), std::io::pipe().unwrap());
        command.stdout(unread);
        assert_eq!(Ran::of(command).await.prints(&[]).err, "", "{line}");
    }
}

#[tokio::test]
async fn locks_show_their_holders_and_waiters() {
    let (shell, mut service) = Shell::open().await;
    let holder = service.write("first", "db/1", "7").await.xid;
    service.write("other", "stock/1", "8").await;
    let waiter = service.begin_named("second").await.xid;
    let register = v1::RegisterRequest { locks: lock("7"), wait_ms: 600_000, ..branch(&waiter, "db/1") };
    service.send(2, Body::Register(register));
    service.status(&waiter).await;
    shell.run("locks").await.prints(&[
        &format!("db/1 t \"7\" holds {holder} first active"),
        &format!("db/1 t \"7\" waits {waiter} second active"),
        "stock/1 t \"8\" holds",
        "Hottest rows",
        "db/1 t \"7\" 1",
    ]);
    shell.run("locks --limit 1").await.prints(&["1 of 2 are shown"]);
    for (filter, matched) in [("--resource stock", 1), ("--key 7", 1), ("--table t", 2), ("--table x", 0)] {
        assert_eq!(shell.json(&format!("locks {filter}")).await["matched"], matched, "{filter}");
    }
}

#[test]
fn help_and_completions_know_the_commands() {
    let site = Site::new();
    for shell in ["bash", "zsh", "fish"] {
        let script = site.run(&format!("completions {shell}"));
        assert!(["resolve", "difference", "data-dir"].iter().all(|word| script.contains(word)), "{shell}");
    }
    assert_has(&site.run("resolve --help"), &["Settle a stuck undo", "--keep", "TUTTI_URL", "Exit codes"]);
}
