//! What clients say stays text.

use super::*;

pub const HOSTILE: &str = "a\x1b[2J\r\n\x07\u{9b}\u{202e}\u{2066}z";
pub const ESCAPED: &str = r"a\u{1b}[2J\r\n\u{7}\u{9b}\u{202e}\u{2066}z";

#[track_caller]
pub(super) fn assert_inert(ran: &Ran) {
    let is_inert = |c: char| c == '\n' || c == ' ' || c.is_ascii_graphic();
    assert!(ran.out.chars().chain(ran.err.chars()).all(is_inert), "{ran:?}");
}

#[tokio::test]
async fn no_control_character_reaches_the_terminal() {
    let (shell, mut service) = Shell::open().await;
    let mut row =
        v1::RowConflict { table: HOSTILE.into(), problem: HOSTILE.into(), ..conflict(HOSTILE, HOSTILE) };
    row.columns[0].column = HOSTILE.into();
    let xid = service.get_stuck(HOSTILE, &format!("{HOSTILE}/1"), vec![row.clone()]).await;
    let mut retry = shell.command(&format!("retry {xid} --yes --note"));
    retry.arg(HOSTILE).env("USER", HOSTILE);
    let (retried, ()) = tokio::join!(Ran::of(retry), async {
        let order = service.order().await;
        service.answer(&order, v1::OrderResult { message: HOSTILE.into(), ..stuck(vec![row]) });
    });
    assert_inert(retried.fails(7, ESCAPED));

    for line in ["list", &format!("show {xid}"), "locks", "resources", "audit --rows", "orphans"] {
        assert_inert(with_undo_rows(&shell, &mut service, &[], line).await.0.prints(&[ESCAPED]));
        let (ran, _) = with_undo_rows(&shell, &mut service, &[], &format!("{line} --json")).await;
        assert_inert(&ran);
        assert!(ran.json().to_string().contains(json!(HOSTILE).to_string().trim_matches('"')), "{line}");
    }
    let mut pasted = shell.command("show");
    pasted.arg(HOSTILE);
    assert_inert(Ran::of(pasted).await.fails(2, "not an XID"));
}

#[tokio::test]
async fn values_are_whole_and_none_passes_for_another() {
    let (shell, mut service) = Shell::open().await;
    let row = |key, values: [Option<&str>; 3]| {
        let [before, written, now] = values.map(|value| value.map(String::from));
        v1::RowConflict {
            columns: vec![v1::ColumnConflict { column: "c".into(), before, written, now }],
            ..conflict(key, "")
        }
    };
    let long = "x".repeat(70_000);
    let rows = vec![
        row("1", [None, Some("NULL"), Some("")]),
        row("2", [Some("\n"), Some(r"\n"), Some("\" \"")]),
        row("3", [Some("אחד"), Some("שניים"), None]),
        row("4", [None, None, Some(&long)]),
    ];
    let xid = service.get_stuck("pay", "db/1", rows).await;
    shell.run(&format!("show {xid}")).await.prints(&[
        r#"c NULL "NULL" """#,
        r#"c "\n" "\\n" "\" \"""#,
        "before: \"אחד\"\n written: \"שניים\"\n now: NULL\n",
        &format!("now: \"{long}\"\n"),
    ]);
    let shown = shell.json(&format!("show {xid}")).await;
    let expected = json!({"name": "c", "before": null, "written": "NULL", "now": ""});
    assert_eq!(shown["differences"][0]["rows"][0]["columns"][0], expected);
}
