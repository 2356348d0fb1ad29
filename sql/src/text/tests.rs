use proptest::{prelude::*, sample::select, test_runner::RngSeed};

use super::{Flavor::*, *};

const FLAVORS: [Flavor; 3] = [Postgres, MySql, Sqlite];

fn read(sql: &str, flavor: Flavor) -> Tokens {
    Tokens::read(sql, flavor.syntax()).unwrap_or_else(|refusal| panic!("{flavor:?}, {sql}: {refusal}"))
}

fn words(tokens: &Tokens) -> Vec<&str> {
    tokens.all().map(|at| tokens.token(at)).collect()
}

fn kinds(sql: &str, flavor: Flavor) -> Result<Vec<Kind>, String> {
    let statements = Statement::read_all(sql, flavor.syntax()).map_err(|refusal| refusal.cause)?;
    Ok(statements.into_iter().map(|statement| statement.kind).collect())
}

#[test]
fn tokens_end_where_each_server_ends_them() {
    let cases: &[(&[Flavor], &str, &[&str])] = &[
        (&FLAVORS, "'a''''b' 'é;\n--'\r\nx", &["'a''''b'", "'é;\n--'", "x"]),
        (&FLAVORS, "a+/*'*/b<-- '\nc", &["a", "+", "b", "<", "c"]),
        (&FLAVORS, "a|/*'*/b/*'*/", &["a", "|", "b"]),
        (&FLAVORS, "a||/*'*/b --", &["a", "|", "|", "b"]),
        (&FLAVORS, "a$1 é\u{a0}x (t)._c", &["a$1", "é\u{a0}x", "(", "t", ")", ".", "_c"]),
        (&[Postgres, Sqlite], r#"'x\' "a""b" 1--1"#, &[r"'x\'", r#""a""b""#, "1"]),
        (&[Postgres], r"E'\xc3\'\0' e'\\' x", &[r"E'\xc3\'\0'", r"e'\\'", "x"]),
        (&[Postgres], "$a$ $$ ' $a$ $$;$b$$ $1::x", &["$a$ $$ ' $a$", "$$;$b$$", "$1", "::", "x"]),
        (&[Postgres], "/* /* */ ' */ a --\rb #--'\nc", &["a", "b", "#", "c"]),
        (&[MySql, Sqlite], "/* /* */ a -- \rb\n`c``;`", &["a", "`c``;`"]),
        (&[MySql], r#"'x\'' "y\\" 1--1 #'"#, &[r"'x\''", r#""y\\""#, "1", "-", "-", "1"]),
        (&[MySql], "1--\u{a0} 2--\u{1}'\n3", &["1", "-", "-", "\u{a0}", "2", "3"]),
        (&[MySql], "1a t.2b $c 1.5WHERE 1e1FOR", &["1a", "t", ".", "2b", "$c", "1.5", "WHERE", "1e1", "FOR"]),
        (&[Sqlite], "\u{feff}a [b ';] ?1 $2 /* '", &["a", "[b ';]", "?1", "$2"]),
    ];
    for (flavors, sql, expected) in cases {
        for &flavor in *flavors {
            assert_eq!(words(&read(sql, flavor)), *expected, "{flavor:?}");
        }
    }
    let modes = Syntax { backslash_escapes: false, ansi_quotes: true, ..MySql.syntax() };
    let tokens = Tokens::read(r#"'\' "a""#, modes).unwrap();
    assert_eq!((tokens.token(0), tokens.ident(1)), (r"'\'", Some("a".to_owned())));
}

#[test]
fn unreadable_text_is_refused() {
    for flavor in FLAVORS {
        for sql in ["SELECT 'a", "SELECT (1", "SELECT 1)", "SELECT (1; DELETE FROM t)"] {
            assert!(kinds(sql, flavor).unwrap_err().contains("cannot be read"), "{sql}");
        }
    }
    assert!(kinds("SELECT 1\0", Sqlite).unwrap_err().contains("NUL"));
    assert!(kinds("SELECT E'a'\n'\\'', 1; DELETE FROM t --'", Postgres).unwrap_err().contains("continued"));
    assert_eq!(kinds("SELECT E'a\\n'\n'b', 'c\\'", Postgres), Ok(vec![Kind::Read]));
}

#[test]
fn names_are_spelled_as_the_catalogue_does() {
    for (flavor, sql, expected) in [
        (Postgres, r#"Shop . "A""b".É"#, r#"shop.A"b.É"#),
        (MySql, "Shop.`a``b`", "Shop.a`b"),
        (Sqlite, "[Main].'it''s'", "Main.it's"),
    ] {
        assert_eq!(read(sql, flavor).name(0).unwrap().0.to_string(), expected);
    }
    assert_eq!(read("'a'", Postgres).name(0), None);
    assert!(!read("t.where", Postgres).is(2, "WHERE") && !read("@into", MySql).is(1, "INTO"));
    assert!(!read("a", Sqlite).is(usize::MAX, "a b"));
}

#[test]
fn statements_are_classified() {
    use Kind::{LockingRead, Read, Session, Write};
    let control = Kind::Control;
    for (flavor, sql, kind) in [
        (Postgres, "/* UPDATE */ (SELECT 'DELETE', t.into, 1 AS into FROM t)", Read),
        (Postgres, "WITH a AS (SELECT 1) TABLE a", Read),
        (Postgres, "SELECT * FROM f() WITH ORDINALITY AS t (update)", Read),
        (Postgres, "SELECT (SELECT 1 FROM t FOR NO KEY UPDATE)", LockingRead),
        (Postgres, "WITH a (x) AS NOT MATERIALIZED (DELETE FROM t RETURNING 1) SELECT 1", Write),
        (Postgres, "(WITH a AS (VALUES (1)), b AS (WITH c AS (TABLE a) UPDATE t SET x = 1) TABLE a)", Write),
        (
            Postgres,
            "WITH RECURSIVE a AS (TABLE t) SEARCH DEPTH FIRST BY x, y SET o, b AS (DELETE FROM t) TABLE a",
            Write,
        ),
        (Postgres, "WITH RECURSIVE a AS (TABLE t) CYCLE x SET c USING p MERGE INTO t", Write),
        (Postgres, "EXPLAIN UPDATE t SET a = 1", Session),
        (Postgres, "END WORK", control(Control::Commit)),
        (Postgres, "ROLLBACK TO \"A\"", control(Control::RollbackTo("A".into()))),
        (MySql, "SELECT /*!40001 SQL_NO_CACHE */ REPLACE(a, 'b', 'c') INTO @x FROM t", Read),
        (MySql, "/*!50000 DELETE FROM t */", Write),
        (MySql, "SELECT a FROM t WHERE b=1.0LOCK IN SHARE MODE", LockingRead),
        (MySql, "# note\nreplace t VALUES (1)", Write),
        (MySql, "START TRANSACTION READ ONLY", control(Control::Begin)),
        (MySql, "RELEASE SAVEPOINT `A`", control(Control::Release("a".into()))),
        (Sqlite, "WITH replace AS (SELECT 1) SELECT * FROM replace", Read),
        (Sqlite, "SAVEPOINT 'A'", control(Control::Savepoint("a".into()))),
    ] {
        assert_eq!(kinds(sql, flavor), Ok(vec![kind]), "{sql}");
    }
    assert_eq!(kinds("; -- nothing\n;", Postgres), Ok(vec![]));
    assert_eq!(kinds("SELECT ';';; DELETE FROM t;", MySql), Ok(vec![Read, Write]));
}

#[test]
fn what_cannot_be_followed_is_refused_by_name() {
    for (flavor, sql, cause) in [
        (Postgres, "SELECT 1; truncate t", "TRUNCATE"),
        (Postgres, "DO $$ BEGIN END $$", "DO"),
        (Postgres, "SELECT 1 INTO t", "INTO"),
        (Postgres, "EXPLAIN (ANALYZE) WITH d AS (DELETE FROM t) SELECT 1", "ANALYZE"),
        (Postgres, "EXPLAIN (\"analyze\") DELETE FROM t", "ANALYZE"),
        (Postgres, "COMMIT AND CHAIN", "COMMIT"),
        (Postgres, "PREPARE TRANSACTION 'x'", "PREPARE"),
        (MySql, "/*!80000 DELETE FROM t */", "/*!"),
        (MySql, "DELETE FROM t /*! WHERE a = 1 # */", "/*!"),
        (MySql, "SELECT 1 /*M! FOR UPDATE */", "/*!"),
        (MySql, "BEGIN NOT ATOMIC DELETE FROM t; END", "BEGIN"),
        (MySql, "ANALYZE DELETE FROM t", "ANALYZE"),
        (MySql, "SET STATEMENT a = 1 FOR DELETE FROM t", "SET STATEMENT"),
        (MySql, "SELECT 1.0INTO OUTFILE 'f'", "INTO"),
        (Sqlite, "ATTACH 'f' AS f", "ATTACH"),
        (Sqlite, "SAVEPOINT", "one name"),
    ] {
        let found = kinds(sql, flavor).expect_err(sql);
        assert!(found.contains(cause), "{sql}: {found}");
    }
}

#[test]
fn sqlites_placeholders_keep_their_numbers_when_statements_part() {
    let statements = Statement::read_all("SELECT ?, '?'; SELECT ?, ?", Sqlite.syntax()).unwrap();
    let texts: Vec<_> = statements.iter().map(|statement| words(&statement.tokens).join(" ")).collect();
    assert_eq!(texts, ["SELECT ?1 , '?'", "SELECT ?2 , ?3"]);
}

#[test]
fn clauses_are_cut_only_at_their_own_keywords() {
    let sql = "UPDATE s.t x SET a = b IS NOT DISTINCT FROM c, d = (SELECT 1 WHERE e) WHERE x.from RETURNING 1 AS where";
    let tokens = read(sql, Postgres);
    let table = tokens.table_ref(1).unwrap();
    assert_eq!((table.name.qualifier(), tokens.token(table.handle)), (Some("s"), "x"));
    let clauses = tokens.clauses(table.end..tokens.all().end, &["SET", "FROM", "WHERE", "RETURNING"]);
    let body = |keyword| clauses.body(keyword).map(|span| tokens.text(span));
    assert_eq!(["FROM", "WHERE", "RETURNING"].map(body), [None, Some("x.from"), Some("1 AS where")]);
}

#[test]
fn an_insertion_never_lands_in_a_comment() {
    let tokens = read("DELETE FROM t -- a\nWHERE b -- c", Sqlite);
    let text =
        Splice::new(&tokens).insert(5, "AND d").insert(3, "AS e").insert(5, "OR f").render(tokens.all());
    assert_eq!(words(&read(&text, Sqlite)).join(" "), "DELETE FROM t AS e WHERE b AND d OR f");
}

/// Anything recursive would overflow the stack here, and anything quadratic would not finish.
#[test]
fn long_and_deep_texts_are_read() {
    let nested = |depth| format!("SELECT {}1{}", "(".repeat(depth), ")".repeat(depth));
    assert_eq!(kinds(&nested(MAX_NESTING), Postgres), Ok(vec![Kind::Read]));
    assert!(kinds(&nested(MAX_NESTING + 1), Postgres).unwrap_err().contains("nested"));
    let terms = format!("SELECT 1{}", " OR $1::time with time zone".repeat(100_000));
    assert_eq!(kinds(&terms, Postgres), Ok(vec![Kind::Read]));
    assert_eq!(kinds(&"SELECT ?;".repeat(20_000), Sqlite).unwrap().len(), 20_000);
    let body = format!("BEGIN NEW.a := 1{}; END", " + NEW.b".repeat(50_000));
    assert_eq!(Routine::read(&body, Postgres.syntax()).stamps, ["a"]);
}

#[test]
fn a_text_is_refused_where_it_passes_a_limit() {
    for flavor in FLAVORS {
        // The unclosed string at the end would be the error, if the whole text were scanned first.
        let deep = "(".repeat(MAX_SQL_BYTES - 1) + "'";
        assert_eq!(kinds(&deep, flavor).unwrap_err(), "the SQL text has more than 10000 nested brackets");
        assert_eq!(kinds(&(deep + "'"), flavor).unwrap_err(), "the SQL text is longer than 64 MiB");
        let names = |dots: usize| kinds(&format!("SELECT a{0}, b{0}", " . c".repeat(dots)), flavor);
        assert_eq!(names(99), Ok(vec![Kind::Read]));
        assert!(names(100).unwrap_err().contains("a name has more than 100 parts"));
    }
}

#[test]
fn a_routine_writes_unless_it_plainly_does_not() {
    for (flavor, body, writes) in [
        (
            Postgres,
            "BEGIN PERFORM replace(a, 'INSERT', '') FROM t FOR NO KEY UPDATE; RETURN NEW.update; END",
            false,
        ),
        (Postgres, "BEGIN EXECUTE query; END", true),
        (Postgres, "WITH d AS (DELETE FROM t RETURNING 1) SELECT 1", true),
        (Postgres, "BEGIN COMMENT ON TABLE t IS 'x'; END", true),
        (Postgres, "SELECT 'unclosed", true),
        (MySql, "BEGIN WHILE a DO SET a = TRUNCATE(INSERT(b, 1, 1, 'c'), 0); END WHILE; END", false),
        (MySql, "BEGIN REPLACE t VALUES (1); END", true),
        (MySql, "BEGIN SELECT 1 INTO OUTFILE 'f'; END", true),
        (MySql, "RETURN 1 /*! + f() */", true),
    ] {
        assert_eq!(Routine::read(body, flavor.syntax()).writes, writes, "{body}");
    }
    let names = Routine::read("s.f(v)", Postgres.syntax()).names;
    let names: Vec<_> = names.iter().map(|(name, called)| (name.to_string(), *called)).collect();
    assert_eq!(names, [("s.f".to_owned(), true), ("v".to_owned(), false)]);
}

#[test]
fn only_columns_that_a_trigger_overwrites_are_stamps() {
    for (flavor, body, stamps) in [
        (Postgres, "BEGIN NEW.at := now(); NEW.n = OLD.n + 1; RETURN NEW; END", "at n"),
        (Postgres, "BEGIN IF NEW.a <> OLD.a THEN NEW.at = clock_timestamp(); NEW.b := 0; END IF; END", "at"),
        (Postgres, "BEGIN NEW.email := lower(NEW.email); NEW.at := coalesce(NEW.at, now()); END", ""),
        (MySql, "SET NEW.a = NOW(6), NEW.B = greatest(NEW.b, 0), NEW.c = 1", "a c"),
        (MySql, "SET NEW.a = OLD.a + NEW.b, NEW.c = OLD.b, NEW.d = OLD.d, NEW.e = NEW.b * 2", "e"),
        (Postgres, "BEGIN SELECT n INTO v FROM t; NEW.a := v; NEW.b := (SELECT n FROM t); END", ""),
    ] {
        assert_eq!(Routine::read(body, flavor.syntax()).stamps.join(" "), stamps, "{body}");
    }
}

/// Whole tokens in every database, and what may stand between two.
const PIECES: &[&str] =
    &["a", "é", "x", "SELECT", "1", "1.5", "'a''; --'", "'/*é\n'", ",", ";", "=", "-", "|", "*"];
const GAPS: &[&str] = &[" ", "\n", "\r\n", "\t", "/* ' é */", "/**/", " -- \" (\n"];
const FRAGMENTS: &[&str] = &[
    "(",
    ")",
    "()",
    "[]",
    "'",
    "\"",
    "`",
    "\\",
    "--",
    "/*",
    "*/",
    "$$",
    "$1",
    "?",
    "#",
    "@",
    ".",
    "_",
    "é",
    "\r",
    "\n",
    " ",
    " ",
    " ",
    ",",
    ";",
    "1",
    "E",
    "a",
    "WITH",
    "AS",
    "SELECT",
    "FROM",
    "JOIN",
    "FOR UPDATE",
    "OF",
    "INTO",
    "NEW.",
    "=",
    "SET",
    "SEARCH",
    "ROLLBACK",
    "TO",
];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(2000) })]

    #[test]
    fn a_splice_changes_only_the_tokens_that_it_names(
        flavor in select(&FLAVORS[..]),
        parts in prop::collection::vec((select(PIECES), select(GAPS), any::<bool>()), 1..12),
    ) {
        let sql: String = parts.iter().flat_map(|&(piece, gap, _)| [piece, gap]).collect();
        let tokens = read(&sql, flavor);
        prop_assert_eq!(words(&tokens), parts.iter().map(|part| part.0).collect::<Vec<_>>());
        let mut splice = Splice::new(&tokens);
        prop_assert_eq!(splice.render(tokens.all()) + parts[parts.len() - 1].1, &*sql);
        for at in tokens.all().rev().filter(|&at| parts[at].2) {
            splice.replace(at..at + 1, "new");
        }
        let spliced = read(&splice.render(tokens.all()), flavor);
        let expected: Vec<_> = parts.iter().map(|&(piece, _, replaced)| if replaced { "new" } else { piece }).collect();
        prop_assert_eq!(words(&spliced), expected);
    }

    #[test]
    fn a_window_changes_no_lexeme_and_no_error(
        flavor in select(&FLAVORS[..]),
        parts in prop::collection::vec(prop_oneof![select(FRAGMENTS), select(PIECES), select(GAPS)], 0..40),
        window_bytes in 1..48usize,
    ) {
        let sql = parts.concat();
        let [in_parts, whole] = [window_bytes, sql.len()].map(|window_bytes| {
            let mut found = Vec::new();
            let result = scan::scan(&sql, flavor.syntax(), window_bytes, |lexeme, place| {
                found.push((lexeme.clone(), place));
                Ok(())
            });
            (found, result)
        });
        prop_assert_eq!(in_parts, whole);
    }

    #[test]
    fn any_text_is_read_or_refused(flavor in select(&FLAVORS[..]), parts in prop::collection::vec(select(FRAGMENTS), 0..14), spaced: bool) {
        let sql = parts.join(if spaced { " " } else { "" });
        let routine = Routine::read(&sql, flavor.syntax());
        let statements = Statement::read_all(&sql, flavor.syntax());
        let Ok(tokens) = Tokens::read(&sql, flavor.syntax()) else {
            prop_assert!(routine.writes && statements.is_err());
            return Ok(());
        };
        let mut rest = sql.as_str();
        for at in tokens.all() {
            prop_assert!(!tokens.token(at).is_empty() && tokens.skip(at) <= tokens.all().end);
            rest = rest.split_once(tokens.token(at)).expect("tokens are in order").1;
            let span = at..tokens.all().end;
            prop_assert!(tokens.ctes(span.clone()).1.end == span.end);
            prop_assert!(tokens.sources(span.clone()).len() + tokens.assigned(span.clone()).len() <= 2 * span.len());
            prop_assert!(tokens.select(span.clone()).is_none_or(|select| select.list.end <= span.end));
        }
    }
}

#[test]
fn no_splice_turns_mysqls_minus_signs_into_a_comment() {
    let statements =
        Statement::read_all("UPDATE t SET a = 1---?, b = 2--/*! 3 */ WHERE c", MySql.syntax()).unwrap();
    let statement = &statements[0].tokens;
    assert_eq!(words(statement).concat(), "UPDATEtSETa=1---?,b=2--3WHEREc");
    for at in statement.all() {
        let spliced = Splice::new(statement).insert(at, "").render(statement.all());
        assert_eq!(words(&read(&spliced, MySql)), words(statement));
    }
}
