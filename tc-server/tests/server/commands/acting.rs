//! Rolling back, retrying, resolving and discarding.

use std::{
    io::{Read, Write},
    process::{Child, Stdio},
};

use uuid::Uuid;

use super::*;

fn ruling(row: v1::RowConflict, restore: bool) -> v1::Ruling {
    v1::Ruling { fingerprint: row.fingerprint, restore }
}

async fn stop_at(service: &mut Stream, conflicts: Vec<v1::RowConflict>) -> v1::Order {
    let order = service.order().await;
    service.answer(&order, stuck(conflicts));
    order
}

#[tokio::test]
async fn a_rollback_needs_consent_and_is_audited() {
    let (shell, mut service) = Shell::open().await;
    let xid = service.write("pay", "db/1", "7").await.xid;
    let unconfirmed = shell.run(&format!("rollback {xid}")).await;
    assert_has(&unconfirmed.fails(2, "add --yes").err, &[&xid, "pay", "db/1 ready t \"7\"", "This rolls"]);
    shell.run(&format!("retry {xid} --yes")).await.fails(6, "nothing to retry");
    shell.run(&format!("resolve {xid} --keep")).await.fails(6, "nothing to resolve");
    assert_eq!(service.status(&xid).await.state(), v1::State::Active);

    let (ran, _) = shell.beside(&format!("rollback {xid} --yes --note hung --json"), service.obey()).await;
    assert_eq!(ran.prints(&[]).json()["state"], "rolled_back");
    shell.run(&format!("rollback {xid} --yes")).await.fails(6, "decided already");
    shell.run("rollback tc:1:5 --yes").await.fails(5, "does not know");
    shell.run("audit").await.prints(&[&format!("ann (unverified) roll_back {xid} pay hung")]);
    shell.run("audit --xid none").await.prints(&["No action matches"]);
}

#[tokio::test]
async fn a_choice_applies_only_to_the_rows_and_the_difference_that_were_shown() {
    let (shell, mut service) = Shell::open().await;
    let rows = [conflict("7", "55"), v1::RowConflict { restorable: false, ..conflict("8", "56") }];
    let xid = service.get_stuck("pay", "db/1", rows.to_vec()).await;
    let first = shell.difference(&xid).await;
    let resolve =
        |flags: &str| format!("resolve {xid} --yes {}", flags.replace('$', &format!("--difference {first}")));
    for (flags, code, cause) in [
        ("--keep", 2, "--difference"),
        ("$", 2, "--keep|--restore"),
        ("$ --keep --restore", 2, "cannot be used with"),
        ("$ --keep --rows 0", 2, "--rows"),
        ("$ --keep --rows 1,3", 2, "there is no row 3"),
        ("$ --restore", 2, "row 2 cannot be restored"),
        ("--difference 0123 --keep", 6, "look again"),
    ] {
        shell.run(&resolve(flags)).await.fails(code, cause);
    }
    assert_eq!(shell.json("audit").await["entries"], json!([]));

    let (ran, order) =
        shell.beside(&resolve("$ --restore --rows 1"), stop_at(&mut service, rows[1..].into())).await;
    assert_eq!(order.rulings, [ruling(rows[0].clone(), true)]);
    assert!(ran.fails(7, "Row 1: t 7").out.contains("Row 1: t 8") && !ran.err.contains("t 8"), "{ran:?}");
    shell.run(&resolve("$ --keep")).await.fails(6, "look again");

    let second = shell.difference(&xid).await;
    let (ran, order) = shell.beside(&resolve(&format!("--difference {second} --keep")), service.obey()).await;
    assert_eq!(order.rulings, [ruling(rows[0].clone(), true), ruling(rows[1].clone(), false)]);
    ran.prints(&["is now resolved"]);
    shell.run("audit --rows").await.prints(&["keep", "restore", "t 8", "\"56\"", "t 7", "\"55\""]);
    shell.run("audit --limit 1").await.prints(&["keep", "There are more"]);
}

#[tokio::test]
async fn of_several_differences_one_is_named_and_a_whole_branch_can_only_be_kept() {
    let (shell, mut service) = Shell::open().await;
    let xid = service.write("pay", "db/1", "7").await.xid;
    service.ask(offer("stock/1")).await.unwrap();
    service.ask(Body::Register(branch(&xid, "stock/1"))).await.unwrap();
    service.ask(doom(&xid)).await.unwrap();
    for _ in 0..2 {
        let order = service.order().await;
        service.answer(&order, v1::OrderResult { fingerprint: vec![1], ..stuck(vec![]) });
    }
    let show = format!("show {xid}");
    eventually(async || shell.json(&show).await["differences"][1].is_object()).await;
    shell.run(&format!("retry {xid} --yes")).await.fails(2, "choose one of its differences");

    let named = shell.json(&show).await["differences"][1].take();
    let resolve = format!("resolve {xid} --yes --difference {}", named["id"].as_str().unwrap());
    shell.run(&format!("{resolve} --restore")).await.fails(2, "--restore cannot be done");
    shell.run(&format!("{resolve} --keep --rows 1")).await.fails(2, "takes no --rows");
    let (ran, order) = shell.beside(&format!("{resolve} --keep"), service.obey()).await;
    ran.fails(7, "leaves all of the branch's changes in place");
    assert_eq!(named["resource"], order.resource);
}

#[tokio::test]
async fn a_retry_tells_whether_it_helped() {
    let (shell, mut service) = Shell::open().await;
    let xid = service.get_stuck("pay", "db/1", vec![conflict("7", "55")]).await;
    let retry = format!("retry {xid} --yes");
    let (ran, _) = shell.beside(&retry, stop_at(&mut service, vec![conflict("7", "54")])).await;
    assert_has(&ran.fails(7, "needs attention").out, &["Difference", "\"54\""]);
    let (ran, order) = shell.beside(&retry, service.obey()).await;
    ran.prints(&["is now rolled_back"]);
    assert_eq!(order.rulings, []);
}

#[tokio::test]
async fn an_undo_that_cannot_run_yet_is_no_success() {
    let (shell, mut service) = Shell::open().await;
    let xid = service.write("pay", "db/1", "7").await.xid;
    service.ask(Body::Serve(v1::ServeRequest { resource: "db/1".into(), withdraw: true })).await.unwrap();
    shell.run(&format!("rollback {xid} --yes")).await.fails(8, "waits for a service");
}

#[tokio::test]
async fn orphans_are_listed_and_discarded_one_by_one() {
    let (shell, mut service) = Shell::open().await;
    for resource in ["db/1", "db/2"] {
        service.ask(offer(resource)).await.unwrap();
    }
    let branch = Uuid::new_v4();
    let rows = [v1::UndoEntry {
        branch_id: branch.into(),
        xid: "old:1:9".into(),
        created_unix_ms: u64::MAX,
        undone: false,
    }];
    let mut run = async |line: &str, expected: &[Uuid]| {
        let (ran, forgotten) = with_undo_rows(&shell, &mut service, &rows, line).await;
        assert!(forgotten.iter().eq(expected.iter().map(Uuid::as_bytes)), "{line}: {ran:?}");
        ran
    };
    run("orphans", &[]).await.prints(&[
        "db/1:",
        &format!("{branch} old:1:9"),
        "in place",
        "db/2: no orphans",
    ]);
    assert_eq!(run("orphans db/2 --json", &[]).await.json()[0]["orphans"], json!([]));
    run("orphans d", &[]).await.fails(5, "no connected service");
    run(&format!("discard db {branch} --yes"), &[]).await.fails(2, "db/1, db/2");
    run(&format!("discard db/2 {branch} --yes"), &[]).await.fails(5, "not among");
    run(&format!("discard db/1 {branch}"), &[]).await.fails(2, "add --yes");
    run(&format!("discard db/1 {branch} --yes --note checked"), &[branch]).await.prints(&["are deleted"]);
    shell.run("audit").await.prints(&["ann (unverified) discard old:1:9", "checked"]);

    service.ask(offer("broken/1")).await.unwrap();
    let (ran, _) = with_undo_rows(&shell, &mut service, &rows, "orphans").await;
    assert_has(&ran.fails(3, r"no\u{1b}[2J table").out, &["broken/1: not known", "old:1:9"]);
}

#[tokio::test]
async fn an_open_transaction_has_no_orphans_in_a_database_that_was_renamed() {
    let (shell, mut service) = Shell::open().await;
    let xid = service.write("pay", "former/1", "7").await.xid;
    let shown = shell.json(&format!("show {xid}")).await;
    let branch: Uuid = shown["branches"][0]["id"].as_str().unwrap().parse().unwrap();
    service.ask(offer("db/1")).await.unwrap();
    let rows = [v1::UndoEntry { branch_id: branch.into(), xid, ..Default::default() }];
    with_undo_rows(&shell, &mut service, &rows, "orphans db").await.0.prints(&["db/1: no orphans"]);
}

/// A command on a terminal, which has asked its question.
struct Prompt {
    script: Child,
    shown: String,
}

impl Prompt {
    fn of(shell: &Shell, line: &str) -> Self {
        let mut script = Command::new("script");
        script.env_clear().envs([("TUTTI", env!("CARGO_BIN_EXE_tutti")), ("TUTTI_URL", &shell.tc.url)]);
        script.args(["--quiet", "--return", "--command", &format!("\"$TUTTI\" {line}"), "/dev/null"]);
        let mut script = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut shown, mut byte) = (String::new(), [0]);
        while !shown.ends_with("[y/N] ") {
            script.stdout.as_mut().unwrap().read_exact(&mut byte).expect(&shown);
            shown.push(byte[0].into());
        }
        Self { script, shown }
    }

    /// Returns the exit code.
    async fn answer(self, keys: &str) -> Option<i32> {
        let Self { mut script, .. } = self;
        let mut keyboard = script.stdin.take().unwrap();
        keyboard.write_all(keys.as_bytes()).unwrap();
        let output = in_time(tokio::task::spawn_blocking(|| script.wait_with_output())).await;
        output.unwrap().unwrap().status.code()
    }
}

#[tokio::test]
#[ignore = "needs util-linux's `script` for a terminal"]
async fn a_terminal_is_asked_and_its_yes_covers_only_what_it_saw() {
    let (shell, mut service) = Shell::open().await;
    let xid = service.get_stuck("pay", "db/1", vec![conflict("7", "55")]).await;
    let restore = format!("resolve {xid} --restore");
    for keys in ["\n", "no\n", "\x04"] {
        assert_eq!(Prompt::of(&shell, &restore).answer(keys).await, Some(9), "{keys:?}");
    }
    assert_eq!(shell.json("audit").await["entries"], json!([]));

    let slow = Prompt::of(&shell, &restore);
    assert_has(&slow.shown, &[&xid, "balance \"100\" \"70\" \"55\"", "The outside change is lost"]);
    shell.beside(&format!("retry {xid} --yes"), stop_at(&mut service, vec![conflict("7", "54")])).await;
    assert_eq!(slow.answer("y\n").await, Some(6));

    let (code, order) = tokio::join!(Prompt::of(&shell, &restore).answer("Yes\n"), service.obey());
    assert_eq!((code, order.rulings), (Some(0), vec![ruling(conflict("7", "54"), true)]));
}
