//! What the body of a trigger or stored routine may do.

use foldhash::HashSet;

use super::{Flavor, Name, Span, Syntax, TokenKind, Tokens};

/// What a body in SQL, PL/pgSQL or MySQL's compound syntax may do. When in doubt, it writes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Routine {
    /// It may change rows or the schema, not counting what it calls.
    pub writes: bool,
    /// Every name in it, and whether that is called. The routines and views among them need the same check.
    pub names: Vec<(Name, bool)>,
    /// The columns of `NEW` that it overwrites, whatever a statement put there: those that it never reads,
    /// and assigns either always or from the clock. A column that it only tidies or bounds is still data.
    pub overwritten: Vec<String>,
    /// Those of them that an undo may overwrite again: neither computed nor kept.
    pub stamps: Vec<String>,
    /// The columns of `NEW` that it works out from old values or other rows, such as a running total.
    pub computed: Vec<String>,
    /// The columns of `NEW` that it sets back to their old value.
    pub kept: Vec<String>,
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
                || (tokens.is(at, "U &") && tokens.kind(at + 2) == Some(TokenKind::Quoted))
        };
        Self {
            writes: tokens.all().any(acts),
            names: tokens.names(tokens.all()).collect(),
            ..assignments(&tokens)
        }
    }
}

/// Whether `NEW.c = NEW.c + 1` stands at `at`.
fn is_increment(tokens: &Tokens, at: usize) -> bool {
    tokens.is(at, "NEW .") && tokens.ident(at + 2) == tokens.ident(at + 6) && tokens.is(at + 7, "+ 1")
}

fn is_named(tokens: &Tokens, at: usize, wanted: &str) -> bool {
    tokens.ident(at).is_some_and(|name| name.eq_ignore_ascii_case(wanted))
}

/// Whether `span` has a query, or one of the `carriers`.
fn looks_up(tokens: &Tokens, mut span: Span, carriers: &HashSet<String>) -> bool {
    span.any(|at| {
        let carries = || tokens.ident(at).is_some_and(|name| carriers.contains(&name.to_lowercase()));
        tokens.is_any(at, &["SELECT", "FETCH"]) || (!tokens.is(at.wrapping_sub(1), ".") && carries())
    })
}

/// The variables that may hold old values, or those of other rows.
fn carriers(tokens: &Tokens) -> HashSet<String> {
    let mut carriers = HashSet::default();
    for statement in tokens.split(tokens.all(), ";") {
        let is_data = statement.clone().any(|at| is_named(tokens, at, "OLD"))
            || looks_up(tokens, statement.clone(), &carriers);
        if !is_data || statement.clone().any(|at| tokens.is_any(at, CLOCKS)) {
            continue;
        }
        let into = tokens.find(statement.clone(), &["INTO"]).unwrap_or(statement.end);
        let into = into + 1..tokens.find(into..statement.end, &["FROM"]).unwrap_or(statement.end);
        let is_set = |&at: &usize| {
            let before = at.wrapping_sub(1);
            let starts = tokens.is_any(before, &[";", "BEGIN", "THEN", "ELSE", "LOOP", "SET", ",", "@"]);
            // A declaration has a type between the name and its value.
            let declared = tokens.is(before, "DECLARE")
                || (at == statement.start
                    && tokens.kind(at + 1) == Some(TokenKind::Word)
                    && !tokens
                        .is_any(at, &["BEGIN", "IF", "ELSE", "ELSIF", "ELSEIF", "CASE", "WHEN", "SET"]));
            declared || into.contains(&at) || (starts && tokens.is_any(at + 1, &["=", ":="]))
        };
        let set = statement.clone().filter(is_set).filter(|&at| !is_named(tokens, at, "NEW"));
        carriers.extend(set.filter_map(|at| Some(tokens.ident(at)?.to_lowercase())));
    }
    carriers
}

/// Whether the `value` given to `column` holds data that an undo's own run of the trigger would not bring back.
fn is_computed(tokens: &Tokens, column: &str, value: Span, carriers: &HashSet<String>) -> bool {
    let has = |phrases: &[&str]| value.clone().any(|at| tokens.is_any(at, phrases));
    let is_other = |at: usize| {
        (is_named(tokens, at, "NEW") || is_named(tokens, at, "OLD")) && !is_named(tokens, at + 2, column)
    };
    let counts = has(&["+ 1"]) && !value.clone().any(is_other);
    let remembers = !counts && value.clone().any(|at| is_named(tokens, at, "OLD"));
    !has(CLOCKS) && (remembers || looks_up(tokens, value.clone(), carriers))
}

/// What a body does to the columns of `NEW`.
fn assignments(tokens: &Tokens) -> Routine {
    let end = tokens.all().end;
    let first_branch = tokens.find(tokens.all(), BRANCHES).unwrap_or(end);
    let (mut overwritten, mut data, mut computed, mut kept) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let carriers = carriers(tokens);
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
        if assigned && value().len() == 3 && tokens.is(at + 4, "OLD .") && is_named(tokens, at + 6, &column) {
            kept.push(column);
            continue;
        }
        if assigned && is_computed(tokens, &column, value(), &carriers) {
            computed.push(column.clone());
        }
        let stamped = assigned && (at < first_branch || value().any(|at| tokens.is_any(at, CLOCKS)));
        if stamped { &mut overwritten } else { &mut data }.push(column);
    }
    let lists =
        |columns: &[String], name: &str| columns.iter().any(|column| column.eq_ignore_ascii_case(name));
    overwritten.sort();
    overwritten.dedup();
    overwritten.retain(|name| !lists(&data, name));
    let stamps =
        overwritten.iter().filter(|name| !lists(&computed, name) && !lists(&kept, name)).cloned().collect();
    Routine { overwritten, stamps, computed, kept, ..Routine::default() }
}
