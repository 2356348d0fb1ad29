//! The files in `tests/cases`, and the harness that runs them.

use std::{fs, path::Path, process::Command, sync::Arc};

use futures_util::{StreamExt, stream};
use tempfile::TempDir;
use tutti_tests::{
    Kind,
    cases::{self, Verdict},
    on_databases, on_every_database,
};

on_every_database!(kind: rollback_toml, more_toml);
on_databases!([postgres], kind: a_wrong_rollback_fails, a_stuck_rollback_fails);

async fn rollback_toml(kind: Kind) {
    all_pass("rollback.toml", kind).await;
}

async fn more_toml(kind: Kind) {
    all_pass("more.toml", kind).await;
}

async fn all_pass(file: &str, kind: Kind) {
    let mut cases = cases::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("cases").join(file)).unwrap();
    cases.retain(|case| case.hosts.contains(&kind.into()));
    let verdicts = stream::iter(cases)
        .map(async |case| (case.name.clone(), cases::judge(Arc::new(case), kind.into()).await));
    let verdicts: Vec<_> = verdicts.buffered(2).collect().await;
    let failures: Vec<_> =
        verdicts.iter().filter(|(_, verdict)| matches!(verdict, Verdict::Failed(_))).collect();
    assert!(failures.is_empty(), "{failures:#?}");
    // Each case says for itself whether it may be refused.
    let ran = verdicts.iter().filter(|(_, verdict)| !matches!(verdict, Verdict::PassedOver(_)));
    assert!(ran.count() > verdicts.len() / 2, "too few really ran: {verdicts:#?}");
}

/// A case on a table with one row. `rest` holds its branches.
fn case(name: &str, db: &str, setup: &str, rest: &str) -> String {
    format!(
        "[[case]]\nname = '{name}'\ndb = '{db}'\n{rest}\n\
         setup = ['CREATE TABLE t (id INT PRIMARY KEY, n BIGINT)', 'INSERT INTO t VALUES (1, 1)', {setup}]\n"
    )
}

fn sqlite_case(name: &str, sql: &str, expect: &str) -> String {
    case(name, "sqlite", "", &format!("branches = [['{sql}']]\nexpect = '{expect}'"))
}

/// The harness's exit code and output for a file, which is named relative to the caller's folder.
fn harness(file: &str) -> (i32, String) {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("cases.toml"), file).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_tutti-tests"));
    let output = command.args(["cases", "cases.toml"]).current_dir(&folder).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stderr, output.stdout].concat()).unwrap())
}

#[test]
fn each_kind_of_failure_is_counted() {
    let file = [
        sqlite_case("good", "DELETE FROM t", "restored"),
        sqlite_case("may-refuse", "DROP TABLE t", "restored-or-refused"),
        sqlite_case("must-not-refuse", "DROP TABLE t", "restored"),
        sqlite_case("tables", "UPDATE t SET n = random()", "restored"),
        sqlite_case("result", "DELETE FROM t RETURNING random()", "restored"),
        sqlite_case("invalid", "DELETE FROM nowhere", "restored-or-refused"),
    ];
    let (code, output) = harness(&file.concat());
    for expected in [
        "PASS good (sqlite: restored)",
        "PASS may-refuse (sqlite: refused)",
        "FAIL must-not-refuse",
        "the tables differ from plain sqlx's",
        "a result differs",
        "the case fails without Tutti",
    ] {
        assert!(output.contains(expected), "no {expected:?} in:\n{output}");
    }
    assert_eq!((code, output.lines().last()), (1, Some("2 passed, 4 failed")), "{output}");
}

#[test]
fn a_file_may_be_saved_in_any_way() {
    let file = sqlite_case("good", "DELETE FROM t", "restored").to_uppercase().replace('\n', "\r\n");
    assert_eq!(
        harness(&format!("\u{feff}{file}")),
        (0, "PASS GOOD (sqlite: restored)\n1 passed, 0 failed\n".into())
    );
}

#[test]
fn a_bad_file_is_an_error() {
    let good = sqlite_case("good", "DELETE FROM t", "restored");
    for (file, cause) in [
        ("# nothing".into(), "no [[case]]"),
        (good.replace("]]\nname", "]\nname"), "line 1"),
        (good.replace("sqlite", "oracle"), "\"oracle\""),
        (good.replace("restored", "fine"), "\"fine\""),
        (good.replace("branches", "twigs"), "missing field `branches`"),
        (good.replace("'DELETE FROM t'", ""), "no statement"),
        (good.replace("[[case]]", "[[cases]]") + &good, "[[cases]]"),
    ] {
        let (code, output) = harness(&file);
        assert!(code == 2 && output.contains(cause) && output.contains("cases.toml"), "{file}: {output}");
    }
}

/// Why an update fails its case, given a trigger that also fires in the undo.
async fn failure_with_trigger(kind: Kind, body: &str) -> String {
    let setup = format!(
        "'ALTER TABLE t ADD stamp timestamptz',
         'CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN NEW; END $$',
         'CREATE TRIGGER f BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION f()'"
    );
    let rest = "branches = [['UPDATE t SET n = 2']]\nexpect = 'restored-or-refused'\nvolatile = true";
    let case = cases::parse(&case("trigger", "postgres", &setup, rest)).unwrap().remove(0);
    match cases::judge(Arc::new(case), kind.into()).await {
        Verdict::Failed(reason) => reason,
        other => panic!("{other:?}"),
    }
}

async fn a_wrong_rollback_fails(kind: Kind) {
    let reason = failure_with_trigger(kind, "NEW.stamp := clock_timestamp()").await;
    assert!(reason.contains("the tables differ from the start"), "{reason}");
}

async fn a_stuck_rollback_fails(kind: Kind) {
    let reason = failure_with_trigger(kind, "ASSERT NEW.n > 1").await;
    assert!(reason.contains("the rollback is stuck"), "{reason}");
}
