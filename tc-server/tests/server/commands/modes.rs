//! Branches that are not AT, and resources that are gone.

use axum::{Router, routing::post};
use tokio::{net::TcpListener, sync::mpsc};
use v1::{Action, Mode, Verdict};

use super::*;

const ERROR: &str = "card 4111-1111 was declined";
const PAYLOAD: &str = r#"{"iban":"DE02-1203"}"#;

/// Adds a branch that has ended phase one. Nobody serves its resource yet.
async fn enrol(service: &mut Stream, xid: &str, mode: Mode, resource: &str) {
    let payload = if matches!(mode, Mode::At | Mode::Xa) { "" } else { PAYLOAD }.into();
    let register = v1::RegisterRequest { mode: mode.into(), payload, ..branch(xid, resource) };
    service.ask(Body::Register(register.clone())).await.unwrap();
    if mode != Mode::Message {
        let v1::RegisterRequest { xid, branch_id, .. } = register;
        let report = v1::ReportRequest { xid, branch_id, committed: true, ..Default::default() };
        service.ask(Body::Report(report)).await.unwrap();
    }
}

/// A transaction with these branches, decided as `decision` says. Resources named `gone…` are not served.
async fn decided(service: &mut Stream, decision: Action, branches: &[(Mode, &str)]) -> String {
    let v1::Begun { xid, secret, .. } = service.begin_named("pay").await;
    for &(mode, resource) in branches {
        if !resource.starts_with("gone") {
            service.ask(offer(resource)).await.unwrap();
        }
        enrol(service, &xid, mode, resource).await;
    }
    service.tell(match decision {
        Action::Commit => Body::Commit(v1::CommitRequest { xid: xid.clone(), secret }),
        _ => doom(&xid),
    });
    eventually(async || service.status(&xid).await.state() != v1::State::Active).await;
    xid
}

async fn fail(service: &mut Stream, verdict: Verdict, error: &str) {
    let (order, verdict) = (service.order().await, verdict.into());
    let (message, detail) = ("its handler failed".into(), error.into());
    service.answer(&order, v1::OrderResult { verdict, message, detail, ..Default::default() });
}

async fn stop(service: &mut Stream, xid: &str, error: &str) {
    fail(service, Verdict::Stuck, error).await;
    eventually(async || service.status(xid).await.needs_attention).await;
}

/// Obeys this many orders, and returns them sorted.
async fn obeyed(service: &mut Stream, count: usize) -> Vec<String> {
    let mut orders = Vec::new();
    for _ in 0..count {
        let order = service.obey().await;
        orders.push(format!("{:?} {}", order.action(), order.resource));
    }
    orders.sort();
    orders
}

#[tokio::test]
async fn a_failing_confirm_is_shown_retried_and_skipped_and_its_commit_stands() {
    let (shell, mut service) = Shell::open().await;
    let branches = [(Mode::Tcc, "charge/tcc"), (Mode::Message, "ship/message")];
    let xid = decided(&mut service, Action::Commit, &branches).await;
    stop(&mut service, &xid, "first").await;
    shell.run("list").await.prints(&["needs_attention (committed)", "the confirm of charge has stopped"]);
    let retry = format!("retry {xid} --yes");
    let (ran, ()) = shell.beside(&retry, fail(&mut service, Verdict::Retry, ERROR)).await;
    assert_has(&ran.fails(7, "This tries the confirm again").out, &["is now needs_attention (committed)"]);

    let id = shell.difference(&xid).await;
    let shown = shell.run(&format!("show {xid}")).await;
    shown.prints(&[
        "1 tcc charge/tcc failing",
        "2 message ship/message committing",
        "the confirm keeps failing, and is still retried: its handler failed",
        &format!("Error: {ERROR}\nPayload: {PAYLOAD}\n"),
        &format!("tutti resolve {xid} --difference {id} --skip"),
    ]);
    let resolve = format!("resolve {xid} --difference {id} --yes");
    for (flags, cause) in
        [("--keep", "see --skip"), ("--restore", "see --skip"), ("--skip --rows 1", "--rows")]
    {
        shell.run(&format!("{resolve} {flags}")).await.fails(2, cause);
    }
    let finish = async {
        // The confirm goes on being sent until it is skipped.
        while service.order().await.action() != Action::Forget {}
    };
    let (ran, ()) = shell.beside(&format!("{resolve} --skip"), finish).await;
    assert_has(
        &ran.fails(8, "under way").err,
        &["This skips the confirm", "stays reserved", "stays committed"],
    );
    for word in ["roll", "undo", "--keep"] {
        assert!(
            ![&shown.out, &ran.out, &ran.err].iter().any(|text| text.contains(word)),
            "{shown:?} {ran:?}"
        );
    }
    shell.run(&format!("show {xid}")).await.prints(&[
        "State: committed",
        "charge/tcc resolved",
        "skipped charge",
    ]);
    shell.run("audit --rows").await.prints(&[&format!("skip {xid} pay charge/tcc"), "Payload:", PAYLOAD]);
}

#[tokio::test]
async fn a_skip_says_what_is_lost_in_each_mode() {
    let (shell, mut service) = Shell::open().await;
    for (mode, resource, decision, work, loss, state) in [
        (Mode::Tcc, "r/tcc-1", Action::Commit, "the confirm", "complete it by hand", "committed"),
        (Mode::Tcc, "r/tcc-1", Action::Rollback, "the cancel", "release it by hand", "resolved"),
        (Mode::Saga, "r/saga", Action::Rollback, "the compensation", "stays done", "resolved"),
        (Mode::Xa, "r/xa-1", Action::Commit, "the XA commit", "may be missing", "committed"),
        (Mode::Xa, "r/xa-1", Action::Rollback, "the XA rollback", "still prepared", "resolved"),
        (Mode::Message, "r/message", Action::Commit, "the delivery", "may never act", "committed"),
    ] {
        let xid = decided(&mut service, decision, &[(mode, resource)]).await;
        stop(&mut service, &xid, ERROR).await;
        let id = shell.difference(&xid).await;
        let ran = shell.run(&format!("resolve {xid} --difference {id} --skip --yes")).await;
        assert_has(
            &ran.prints(&[&format!("is now {state}.")]).err,
            &[ERROR, "This skips", work, loss, state],
        );
        if mode != Mode::Message {
            assert_eq!(obeyed(&mut service, 1).await, [format!("Forget {resource}")]);
        }
        eventually(async || service.status(&xid).await.settled).await;
    }
    let xid = service.get_stuck("pay", "db/1", vec![conflict("7", "55")]).await;
    shell.run(&format!("resolve {xid} --skip")).await.fails(2, "an AT branch is not skipped");
}

#[tokio::test]
async fn a_resource_that_is_gone_is_abandoned_and_the_rest_is_undone() {
    let (shell, mut service) = Shell::open().await;
    let branches = [
        (Mode::At, "db/1"),
        (Mode::Saga, "gone/saga-0198a2c4-7b1e"),
        (Mode::At, "gone/1"),
        (Mode::Message, "gone-too/message"),
    ];
    let xid = decided(&mut service, Action::Rollback, &branches).await;
    let shown = shell.run(&format!("show {xid}")).await;
    shown.prints(&[
        "2 saga gone/saga-0198a2c4 undoing",
        "dropped for gone-too",
        &format!("tutti abandon {xid} gone/1\n"),
        &format!("tutti abandon {xid} gone/saga-0198a2c4-7b1e\n"),
    ]);
    assert_eq!(shown.out.matches("tutti abandon").count(), 2, "{shown:?}");
    let active = service.write("pay", "db/1", "7").await.xid;
    shell.run(&format!("abandon {active} db --yes")).await.fails(6, "not decided");
    for (arguments, code, cause) in [
        ("db --yes", 6, "so it is not gone"),
        ("gone-too --yes", 6, "does not wait for"),
        ("other --yes", 5, "no branch in this resource"),
        ("gone --yes", 2, "choose one of"),
        ("gone/1", 2, "CANNOT BE TAKEN BACK"),
    ] {
        shell.run(&format!("abandon {xid} {arguments}")).await.fails(code, cause);
    }
    assert_eq!(shell.json("audit").await["entries"], json!([]));

    // Its turn has not come yet.
    let ran = shell.run(&format!("abandon {xid} gone/saga-0198a2c4 --yes")).await;
    ran.fails(8, "what the step did stays done");
    assert_eq!(ran.out.matches("tutti abandon").count(), 1, "{ran:?}");
    let last = format!("abandon {xid} gone/1 --yes --note dropped");
    let (ran, orders) = shell.beside(&last, obeyed(&mut service, 2)).await;
    assert_has(&ran.prints(&["is now resolved"]).err, &["are not undone"]);
    assert_eq!(orders, ["Forget db/1", "Rollback db/1"]);
    eventually(async || service.status(&xid).await.settled).await;
    shell.run(&format!("show {xid}")).await.prints(&[
        "resolved (settled)",
        "gave up gone/1",
        "finished without gone",
    ]);
    shell.run("audit").await.prints(&[&format!("abandon {xid} pay gone/1 dropped")]);
}

#[tokio::test]
async fn an_offered_command_works_in_a_shell_whatever_its_resource_is_called() {
    let (shell, mut service) = Shell::open().await;
    let v1::Begun { xid, secret, .. } = service.begin().await;
    enrol(&mut service, &xid, Mode::At, r"-it's \ $(exit 3); `é`/1").await;
    service.ask(Body::Commit(v1::CommitRequest { xid: xid.clone(), secret })).await.unwrap();
    let shown = shell.run(&format!("show {xid}")).await;
    let (_, arguments) = shown.out.split_once("tutti abandon").unwrap();
    let mut pasted = Command::new("/bin/sh");
    pasted.env_clear().envs([("TUTTI", env!("CARGO_BIN_EXE_tutti")), ("TUTTI_URL", &shell.tc.url)]);
    pasted.args(["-c", &format!("\"$TUTTI\" abandon --yes {arguments}")]);
    assert_has(&Ran::of(pasted).await.prints(&["is now committed"]).err, &["Only tidying up"]);
    assert!(service.status(&xid).await.settled);
}

#[tokio::test]
async fn only_operators_see_an_error_or_a_payload() {
    let (sender, mut posts) = mpsc::unbounded_channel();
    let hook = Router::new().route("/", post(async move |event: String| sender.send(event).unwrap()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let flags = format!("--tokens tokens --webhook http://{}/", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, hook).into_future());
    let site = Site::new();
    let [shop, viewer, stranger, operator] =
        ["shop", "vera --role viewer", "sam --role operator --resource other", "otto --role operator"]
            .map(|arguments| site.token(arguments));
    let shell = Shell::on(site, &flags);
    let run = async |token: &str, line: &str| {
        let mut command = shell.command(line);
        command.env("TUTTI_TOKEN", token);
        Ran::of(command).await
    };
    let secrets_in = |text: &str| ["4111-1111", "DE02-1203"].map(|secret| text.contains(secret));

    let mut service = Stream::open(&shell.tc, &shop).await;
    let xid =
        decided(&mut service, Action::Commit, &[(Mode::Message, "ship/message"), (Mode::At, "gone/1")]).await;
    for _ in 0..tutti_tc::core::Limits::default().failures_for_attention {
        fail(&mut service, Verdict::Retry, ERROR).await;
    }
    let event = in_time(posts.recv()).await.unwrap();
    assert_eq!(secrets_in(&event), [false; 2], "{event}");
    let event: Value = serde_json::from_str(&event).unwrap();
    assert_eq!(json!([event["mode"], event["committed"], event["retrying"]]), json!(["message", true, true]));

    let skip = format!("resolve {xid} --difference {} --skip --yes", event["id"].as_str().unwrap());
    for token in [&viewer, &stranger] {
        for line in [&format!("show {xid}"), &format!("show {xid} --json"), "list", "list --json"] {
            let ran = run(token, line).await;
            assert_eq!(secrets_in(&ran.prints(&["its handler failed"]).out), [false; 2], "{ran:?}");
            assert!(!ran.out.contains("  tutti "), "{ran:?}");
        }
        run(token, &skip).await.fails(4, "an operator of ship/message");
        run(token, &format!("abandon {xid} gone --yes")).await.fails(4, "an operator of gone/1");
    }
    assert_eq!(secrets_in(&run(&operator, &format!("show {xid}")).await.out), [true; 2]);
    run(&operator, &skip).await.fails(8, "waits for a service that serves gone");
    for (token, sees) in [(&viewer, false), (&stranger, false), (&operator, true)] {
        for line in ["audit --rows", "audit --json"] {
            assert_eq!(secrets_in(&run(token, line).await.prints(&["skip"]).out), [false, sees], "{line}");
        }
    }
    assert_has(&shell.tc.log(), &["has failed 4 times", "needs attention", "an operator acted"]);
    assert_eq!(secrets_in(&shell.tc.log()), [false; 2]);
}

#[tokio::test]
async fn an_error_stays_text() {
    let (shell, mut service) = Shell::open().await;
    let xid = decided(&mut service, Action::Rollback, &[(Mode::Saga, "book/saga")]).await;
    stop(&mut service, &xid, text::HOSTILE).await;
    text::assert_inert(shell.run(&format!("show {xid}")).await.prints(&["Error:", text::ESCAPED]));
    text::assert_inert(shell.run(&format!("show {xid} --json")).await.prints(&["\\u001b"]));
}

#[tokio::test]
async fn only_resources_with_a_database_are_asked_for_orphans() {
    let (shell, mut service) = Shell::open().await;
    for resource in ["reserve/tcc-1", "charge/tcc", "ship/message"] {
        service.ask(offer(resource)).await.unwrap();
    }
    shell.run("resources").await.prints(&[
        "charge/tcc tcc 1",
        "reserve/tcc-1 tcc 1",
        "ship/message message 1",
    ]);
    let list = async {
        let order = service.order().await;
        let entries = vec![v1::UndoEntry { branch_id: id(), xid: "old:1:9".into(), ..Default::default() }];
        let result = v1::OrderResult { verdict: Verdict::Done.into(), entries, ..Default::default() };
        service.answer(&order, result.clone());
        let again = service.order().await;
        service.answer(&again, result);
    };
    let (ran, ()) = shell.beside("orphans", list).await;
    assert!(!ran.prints(&["reserve/tcc-1:", "PHASE TWO", "old:1:9", "not done"]).out.contains("ship"));
    shell.run("orphans ship").await.fails(5, "has no database");
}
