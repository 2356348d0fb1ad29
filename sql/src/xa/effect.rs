//! Tells whether a user's text may write, and refuses one that would steer the transaction.

use crate::{
    Refusal,
    text::{Flavor, Span, Syntax, TokenKind, Tokens},
};

/// The most that a text does, as far as it shows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    /// It reads, with no functions but the commonest.
    Reads,
    /// It changes a setting.
    Sets,
    /// It is a query that calls what might write.
    MayWrite,
    /// Anything else.
    Writes,
}

const QUERIES: &[&str] = &["SELECT", "VALUES", "TABLE", "WITH", "(", "SHOW", "EXPLAIN", "DESCRIBE", "DESC"];
const WRITES: &[&str] = &["INSERT INTO", "UPDATE", "DELETE FROM", "MERGE INTO", "PG_NOTIFY ("];
const CONTROL: &[&str] = &["COMMIT", "ROLLBACK", "SAVEPOINT", "RELEASE", "START TRANSACTION"];

/// Words before a bracket that call nothing of the user's.
const HARMLESS: &str = "SELECT FROM JOIN ON USING WHERE AND OR NOT IN EXISTS ANY ALL AS BY HAVING UNION VALUES \
    WHEN THEN ELSE OVER FILTER LATERAL DISTINCT ROW ARRAY CAST COALESCE NULLIF GREATEST LEAST COUNT SUM MIN MAX AVG \
    ABS ROUND LOWER UPPER LENGTH CONCAT NOW UNNEST EXTRACT CHAR VARCHAR DECIMAL NUMERIC";

impl Effect {
    /// Reads every statement of `text`.
    pub fn of(text: &str, syntax: Syntax) -> Result<Self, Refusal> {
        let tokens = Tokens::read(text, syntax)?;
        let (mut most, mut in_body) = (Self::Reads, false);
        for span in tokens.split(tokens.all(), ";") {
            if in_body {
                in_body = !tokens.is(span.start, "END");
                continue;
            }
            if steers(&tokens, span.start) {
                let cause =
                    format!("{} would steer the transaction", tokens.token(span.start).to_uppercase());
                return Err(Refusal::new(cause, "use `pool.begin()`, and its `commit` or `rollback`"));
            }
            // PostgreSQL's one body that is not a string, and so shows its semicolons and its END.
            in_body = syntax.flavor == Flavor::Postgres
                && tokens.is(span.start, "CREATE")
                && tokens.find(span.clone(), &["BEGIN ATOMIC"]).is_some_and(|at| !tokens.is(at + 2, "END"));
            most = most.max(Self::of_statement(&tokens, span));
        }
        Ok(most)
    }

    fn of_statement(tokens: &Tokens, mut span: Span) -> Self {
        let writes = |at: usize| {
            tokens.is_any(at, WRITES) && !tokens.is_any(at.wrapping_sub(1), &["FOR UPDATE", "KEY UPDATE"])
        };
        let calls = |at: usize| match tokens.kind(at) {
            Some(TokenKind::Word | TokenKind::Quoted) if tokens.is(at + 1, "(") => {
                !HARMLESS.split(' ').any(|word| tokens.is(at, word))
            }
            kind => kind == Some(TokenKind::LiveComment) || tokens.is(at, "INTO"),
        };
        if tokens.is_any(span.start, &["SET", "RESET"]) {
            if span.any(calls) { Self::MayWrite } else { Self::Sets }
        } else if !tokens.is_any(span.start, QUERIES) || span.clone().any(writes) {
            Self::Writes
        } else if span.any(calls) {
            Self::MayWrite
        } else {
            Self::Reads
        }
    }
}

fn steers(tokens: &Tokens, at: usize) -> bool {
    let own: &[&str] = match tokens.syntax().flavor {
        Flavor::MySql => &["XA"],
        _ => &["END", "ABORT", "PREPARE TRANSACTION"],
    };
    tokens.is_any(at, CONTROL)
        || tokens.is_any(at, own)
        || (tokens.is(at, "BEGIN") && !tokens.is(at + 1, "NOT ATOMIC"))
}

#[cfg(test)]
mod tests {
    use super::{Effect::*, *};

    #[test]
    fn tells_reads_from_writes_and_refuses_control() {
        let body = "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END; END";
        for (text, effect) in [
            ("SELECT count(*) FROM t WHERE a IN (1, 2) AND b = 'commit; update'", Some(Reads)),
            ("SELECT 1 FROM t FOR NO KEY UPDATE; SHOW work_mem", Some(Reads)),
            ("SELECT pay(1)", Some(MayWrite)),
            ("SELECT mine.count(1)", Some(MayWrite)),
            ("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE", Some(Sets)),
            ("SET @paid = pay(1)", Some(MayWrite)),
            ("WITH gone AS (DELETE FROM t RETURNING a) SELECT a FROM gone", Some(Writes)),
            ("SELECT pg_notify('a', 'b')", Some(Writes)),
            ("SELECT 1; CALL p()", Some(Writes)),
            ("DO $$ BEGIN PERFORM 1; END $$", Some(Writes)),
            (body, Some(Writes)),
            (&format!("{body}; END"), None),
            ("CREATE PROCEDURE p() BEGIN ATOMIC END; END", None),
            ("UPDATE t SET a = 1; /* now */ commit", None),
            ("PREPARE TRANSACTION 'mine'", None),
            ("ROLLBACK TO a", None),
        ] {
            assert_eq!(Effect::of(text, Flavor::Postgres.syntax()).ok(), effect, "{text}");
        }
        assert_eq!(Effect::of("BEGIN NOT ATOMIC DELETE FROM t; END", Flavor::MySql.syntax()), Ok(Writes));
        assert!(Effect::of("XA END 'a'", Flavor::MySql.syntax()).is_err());
    }
}
