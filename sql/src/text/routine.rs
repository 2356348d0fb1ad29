//! What the body of a trigger or stored routine may do.

use super::{Flavor, Name, Syntax, TokenKind, Tokens};

/// What a body in SQL, PL/pgSQL or MySQL's compound syntax may do. When in doubt, it writes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Routine {
    /// It may change rows or the schema, not counting what it calls.
    pub writes: bool,
    /// Every name in it, and whether that is called. The routines and views among them need the same check.
    pub names: Vec<(Name, bool)>,
    /// The columns of `NEW` that it overwrites, whatever a statement put there: those that it never reads,
    /// and assigns either always or from the clock. A column that it only tidies or bounds is still data.
    pub stamps: Vec<String>,
}

const ACTIONS: &[&str] = &[
    "ALTER",
    "CALL",
    "COMMIT",
    "COPY",
    "CREATE",
    "DELETE",
    "DO",
    "DROP",
    "EXECUTE",
    "GRANT",
    "IMPORT",
    "INSERT",
    "LOAD",
    "MERGE",
    "NOTIFY",
    "REFRESH",
    "REPLACE",
    "REVOKE",
    "ROLLBACK",
    "TRUNCATE",
    "UPDATE",
    "COMMENT ON",
    "INTO OUTFILE",
    "INTO DUMPFILE",
    "REASSIGN OWNED",
    "RENAME TABLE",
    "SECURITY LABEL",
];
const BRANCHES: &[&str] = &["IF", "CASE", "LOOP", "WHILE", "REPEAT", "RETURN", "LEAVE", "EXIT", "EXCEPTION"];
const CLOCKS: &[&str] = &[
    "CLOCK_TIMESTAMP",
    "CURRENT_DATE",
    "CURRENT_TIMESTAMP",
    "LOCALTIMESTAMP",
    "NOW",
    "STATEMENT_TIMESTAMP",
    "SYSDATE",
    "TRANSACTION_TIMESTAMP",
    "UNIX_TIMESTAMP",
    "UTC_TIMESTAMP",
];

impl Routine {
    /// Reads a body.
    pub fn read(body: &str, syntax: Syntax) -> Self {
        let Ok(tokens) = Tokens::read(body, syntax) else { return Self { writes: true, ..Self::default() } };
        let acts = |at: usize| {
            // `REPLACE(…)`, `INSERT(…)` and `TRUNCATE(…)` are functions; `FOR UPDATE` only locks.
            let is_function = tokens.is_any(at, &["REPLACE (", "INSERT (", "TRUNCATE ("]);
            let is_lock = tokens.is_any(at.wrapping_sub(1), &["FOR UPDATE", "KEY UPDATE"]);
            let opens_loop = tokens.is(at, "DO") && tokens.syntax().flavor == Flavor::MySql;
            (tokens.is_any(at, ACTIONS) && !is_function && !is_lock && !opens_loop)
                || tokens.kind(at) == Some(TokenKind::LiveComment)
        };
        Self {
            writes: tokens.all().any(acts),
            names: tokens.names(tokens.all()).collect(),
            stamps: stamps(&tokens),
        }
    }
}

/// Whether `NEW.c = NEW.c + 1` stands at `at`.
fn is_increment(tokens: &Tokens, at: usize) -> bool {
    tokens.is(at, "NEW .") && tokens.ident(at + 2) == tokens.ident(at + 6) && tokens.is(at + 7, "+ 1")
}

fn stamps(tokens: &Tokens) -> Vec<String> {
    let end = tokens.all().end;
    let first_branch = tokens.find(tokens.all(), BRANCHES).unwrap_or(end);
    let (mut stamps, mut data) = (Vec::new(), Vec::new());
    let outer: Vec<_> = tokens.outer(tokens.all()).collect();
    for at in tokens.all().filter(|&at| tokens.is(at, "NEW .")) {
        let Some(column) = tokens.ident(at + 2) else { continue };
        let starts = tokens.is_any(at.wrapping_sub(1), &["BEGIN", ";", "THEN", "ELSE", "SET", ","]);
        let is_outer = outer.binary_search(&at).is_ok();
        let value = || at + 4..tokens.find(at..end, &[";", ","]).unwrap_or(end);
        let assigned = starts && is_outer && tokens.is_any(at + 3, &["=", ":="]);
        // A counter reads itself, and is still overwritten by every update.
        if tokens.is_any(at.wrapping_sub(1), &["=", ":="]) && is_increment(tokens, at.wrapping_sub(4)) {
            continue;
        }
        let stamped = assigned && (at < first_branch || value().any(|at| tokens.is_any(at, CLOCKS)));
        if stamped { &mut stamps } else { &mut data }.push(column);
    }
    stamps.sort();
    stamps.dedup();
    stamps.retain(|stamp| !data.iter().any(|column| column.eq_ignore_ascii_case(stamp)));
    stamps
}
