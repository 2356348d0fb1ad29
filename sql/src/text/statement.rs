//! Divides text into statements, and tells what each one does.

use super::{Flavor, Span, Splice, Syntax, TokenKind, Tokens};
use crate::Refusal;

/// What a statement does, as far as its text tells. Anything else is refused.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Kind {
    /// A query that locks nothing. It may still call a routine that writes.
    Read,
    /// A query with `FOR UPDATE` or one of its kin.
    LockingRead,
    /// `INSERT`, `UPDATE`, `DELETE`, `REPLACE` or `MERGE`, alone or in a `WITH` list.
    Write,
    /// It reads or sets the session's state: `SET`, `SHOW`, `PRAGMA`, `EXPLAIN` and the like.
    Session,
    /// It steers the local transaction.
    Control(Control),
}

/// A statement that steers the local transaction. Savepoint names are folded as the database folds them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Control {
    /// Starts one.
    Begin,
    /// Commits it.
    Commit,
    /// Rolls it back.
    Rollback,
    /// Sets a savepoint.
    Savepoint(String),
    /// Forgets a savepoint, and those after it.
    Release(String),
    /// Goes back to a savepoint, and keeps it.
    RollbackTo(String),
}

/// One statement, without its semicolon.
#[derive(Debug, Clone)]
pub struct Statement {
    /// Its tokens. Their source is text that runs it alone.
    pub tokens: Tokens,
    /// What it does.
    pub kind: Kind,
}

const WRITES: &[&str] = &["INSERT", "UPDATE", "DELETE", "REPLACE", "MERGE"];
const QUERIES: &[&str] = &["SELECT", "VALUES", "TABLE", "("];
const SESSION: &[&str] = &["SET", "RESET ALL", "SHOW", "PRAGMA"];

impl Statement {
    /// Reads every statement of `text`, and refuses them all if one is of a kind that cannot be undone.
    pub fn read_all(text: &str, syntax: Syntax) -> Result<Vec<Self>, Refusal> {
        let whole = open_live_comments(part_minus_signs(Tokens::read(text, syntax)?)?)?;
        let spans = whole.split(whole.all(), ";");
        if spans == [whole.all()] {
            return Ok(vec![Self::new(whole)?]);
        }
        // sqlx counts SQLite's bare `?` across the whole text, so each needs its number before they part.
        let bare: Vec<_> = whole.parameters(whole.all()).filter(|&at| whole.is(at, "?")).collect();
        let alone = |span: Span| {
            let mut splice = Splice::new(&whole);
            if syntax.flavor == Flavor::Sqlite {
                let first = bare.partition_point(|&at| at < span.start);
                for (&at, number) in bare[first..].iter().take_while(|&&at| at < span.end).zip(first + 1..) {
                    splice.replace(at..at + 1, format!("?{number}"));
                }
            }
            Self::new(Tokens::read(&splice.render(span), syntax)?)
        };
        spans.into_iter().map(alone).collect()
    }

    /// Whether it asks about the connection's previous write. It cannot be run a second time, since no
    /// rollback brings the answer back.
    pub fn reads_last_write(&self) -> bool {
        let calls: &[&str] = match self.tokens.syntax().flavor {
            Flavor::Postgres => &[],
            Flavor::MySql => &["LAST_INSERT_ID ( )", "ROW_COUNT ( )"],
            Flavor::Sqlite => &["LAST_INSERT_ROWID ( )", "CHANGES ( )"],
        };
        let is_word = |at: &usize| self.tokens.kind(*at) == Some(TokenKind::Word);
        !calls.is_empty() && self.tokens.all().filter(is_word).any(|at| self.tokens.is_any(at, calls))
    }

    fn new(tokens: Tokens) -> Result<Self, Refusal> {
        check_live_comments(&tokens)?;
        let kind = classify(&tokens, tokens.all())?;
        // Nothing here would see a statement that followed it.
        if tokens.all().any(|at| tokens.token(at) == ";") {
            return Err(Refusal::unreadable("a bracket holds a semicolon"));
        }
        Ok(Self { kind, tokens })
    }
}

/// MySQL's `a--b` is a subtraction only while no space follows the second sign, and any splice may put one there.
fn part_minus_signs(tokens: Tokens) -> Result<Tokens, Refusal> {
    let pairs: Vec<_> =
        tokens.all().filter(|&at| tokens.is(at, "- -") && tokens.text(at..at + 2) == "--").collect();
    if pairs.is_empty() {
        return Ok(tokens);
    }
    let mut splice = Splice::new(&tokens);
    for at in pairs {
        splice.insert(at + 1, "");
    }
    Tokens::read(&splice.render(tokens.all()), tokens.syntax())
}

/// Takes the marks off each `/*! … */` that every supported server runs.
fn open_live_comments(tokens: Tokens) -> Result<Tokens, Refusal> {
    let code = |at: usize| {
        let inner = tokens.token(at).strip_prefix("/*!")?.strip_suffix("*/")?;
        let code = inner.trim_start_matches(|c: char| c.is_ascii_digit());
        // MariaDB skips what is marked for MySQL 5.7 or later.
        let version = &inner[..inner.len() - code.len()];
        let always_runs = version.is_empty() || (version.len() == 5 && version < "50700");
        // Otherwise the server may find the comment's end elsewhere.
        let stands_alone = !["#", "--", "/*", ";"].iter().any(|mark| code.contains(mark))
            && Tokens::read(code, tokens.syntax()).is_ok();
        (always_runs && stands_alone).then(|| (at, format!(" {code} ")))
    };
    let comments = tokens.all().filter(|&at| tokens.kind(at) == Some(TokenKind::LiveComment));
    let opened: Vec<_> = comments.filter_map(code).collect();
    if opened.is_empty() {
        return Ok(tokens);
    }
    let mut splice = Splice::new(&tokens);
    for (at, code) in opened {
        splice.replace(at..at + 1, code);
    }
    Tokens::read(&splice.render(tokens.all()), tokens.syntax())
}

/// Only words that hint at how to run a query may hide in a comment that some servers run and some skip.
fn check_live_comments(tokens: &Tokens) -> Result<(), Refusal> {
    let is_hint = |word: &str| {
        let word = word.to_ascii_uppercase();
        matches!(word.as_str(), "" | "M" | "STRAIGHT_JOIN" | "HIGH_PRIORITY" | "SQL_NO_CACHE" | "SQL_CACHE")
    };
    let harmless = |comment: &str| {
        let inner = comment.trim_start_matches("/*").trim_end_matches("*/");
        inner.split(|c: char| c == '!' || c.is_ascii_digit() || c.is_ascii_whitespace()).all(is_hint)
    };
    if tokens.all().any(|at| tokens.kind(at) == Some(TokenKind::LiveComment) && !harmless(tokens.token(at))) {
        let cause = "a `/*! … */` comment holds SQL that only some servers run";
        return Err(Refusal::new(cause, "write it without the comment marks"));
    }
    Ok(())
}

fn classify(tokens: &Tokens, span: Span) -> Result<Kind, Refusal> {
    let at = span.start;
    if let Some(control) = control(tokens)? {
        return Ok(Kind::Control(control));
    }
    if tokens.is_any(at, &["EXPLAIN", "DESCRIBE", "DESC"]) {
        let runs = span.clone().any(|at| tokens.is_any(at, &["ANALYZE", "ANALYSE", "\"analyze\""]));
        let acts = |at| {
            !tokens.is(at + 1, "(")
                && (tokens.is_any(at, WRITES) || tokens.is_any(at, &["EXECUTE", "CREATE", "INTO", "REFRESH"]))
        };
        if runs && span.clone().any(acts) {
            return Err(Refusal::new("EXPLAIN ANALYZE would run the write unseen", "leave out ANALYZE"));
        }
        return Ok(Kind::Session);
    }
    if tokens.is(at, "SET STATEMENT") {
        return Err(Refusal::new("SET STATEMENT … FOR would run its statement unseen", "use a separate SET"));
    }
    if tokens.is_any(at, SESSION) || (tokens.is(at, "RESET") && tokens.syntax().flavor == Flavor::Postgres) {
        return Ok(Kind::Session);
    }
    let (_, main) = tokens.ctes(span.clone());
    if tokens.is_any(main.start, WRITES) {
        return Ok(Kind::Write);
    }
    if !tokens.is_any(main.start, QUERIES) {
        let word = Some(main.start).filter(|&at| tokens.kind(at) == Some(TokenKind::Word));
        let word = word.ok_or_else(|| Refusal::unreadable("it does not start with a keyword"))?;
        return Err(Refusal::use_plain(format!("{} cannot be undone", tokens.token(word).to_uppercase())));
    }
    let cte_writes = |at: usize| {
        tokens
            .ctes(tokens.inside(at.wrapping_sub(1)).unwrap_or(span.clone()))
            .0
            .iter()
            .any(|cte| tokens.is_any(tokens.ctes(cte.body.clone()).1.start, WRITES))
    };
    let opens_query = |at: usize| tokens.is(at, "WITH") && (at == span.start || tokens.is(at - 1, "("));
    if span.clone().any(|at| opens_query(at) && cte_writes(at)) {
        return Ok(Kind::Write);
    }
    if span.clone().any(|at| tokens.is(at, "INTO") && !tokens.is(at + 1, "@") && !tokens.is(at - 1, "AS")) {
        return Err(Refusal::use_plain("SELECT … INTO creates a table or a file, which cannot be undone"));
    }
    Ok(if tokens.locks_rows(span) { Kind::LockingRead } else { Kind::Read })
}

fn control(tokens: &Tokens) -> Result<Option<Control>, Refusal> {
    let end = tokens.all().end;
    let savepoint = |at: usize| {
        let name = tokens.ident(end - 1).filter(|_| at + 1 == end || tokens.past(at, "SAVEPOINT") + 1 == end);
        let name = name.ok_or_else(|| Refusal::unreadable("a savepoint needs one name"))?;
        Ok(match tokens.syntax().flavor {
            Flavor::Postgres => name,
            Flavor::MySql => name.to_lowercase(),
            Flavor::Sqlite => name.to_ascii_lowercase(),
        })
    };
    let rest = tokens.past(tokens.past(1, "WORK"), "TRANSACTION");
    let control = if tokens.is(0, "SAVEPOINT") {
        Control::Savepoint(savepoint(1)?)
    } else if tokens.is(0, "RELEASE") {
        Control::Release(savepoint(1)?)
    } else if tokens.is(0, "ROLLBACK") && tokens.is(rest, "TO") {
        Control::RollbackTo(savepoint(rest + 1)?)
    } else if tokens.is_any(0, &["BEGIN", "START TRANSACTION"]) && !tokens.is(1, "NOT ATOMIC") {
        Control::Begin
    } else if !tokens.is_any(0, &["COMMIT", "END", "ROLLBACK", "ABORT"]) {
        return Ok(None);
    } else if rest < end {
        let verb = tokens.token(0).to_uppercase();
        return Err(Refusal::new(
            format!("{verb} has options that Tutti cannot follow"),
            format!("use a bare {verb}"),
        ));
    } else if tokens.is_any(0, &["COMMIT", "END"]) {
        Control::Commit
    } else {
        Control::Rollback
    };
    Ok(Some(control))
}
