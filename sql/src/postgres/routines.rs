//! Decides whether the routines and views that some SQL names may write.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::{Facts, Home, text_array};
use crate::text::{Flavor, Name, Routine, TokenKind, Tokens};

/// Built-in functions whose work outlives a global rollback, or that run SQL given as a string.
const BUILT_IN_EFFECTS: &[&str] = &[
    "lo_creat",
    "lo_create",
    "lo_export",
    "lo_from_bytea",
    "lo_import",
    "lo_put",
    "lo_truncate",
    "lo_truncate64",
    "lo_unlink",
    "lowrite",
    "pg_logical_emit_message",
    "pg_notify",
    "query_to_xml",
    "query_to_xml_and_xmlschema",
    "ts_stat",
];
/// Extensions whose compiled functions write nothing, though some are volatile.
const HARMLESS_EXTENSIONS: &[&str] =
    &["pg_stat_statements", "pg_trgm", "pg_uuidv7", "pgcrypto", "postgis", "uuid-ossp", "vector"];

/// The qualifier of the `f` in `(x).f`, which may call any function. No name is empty.
const OF_A_VALUE: &str = "";

/// Routines and views whose redefinition would change a verdict, each with the hash of its versions.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Watch {
    pub(super) names: BTreeMap<String, i64>,
    /// Some are routines, not only views.
    pub has_routines: bool,
}

impl Watch {
    /// Adds all that `other` watches.
    pub fn extend(&mut self, other: &Self) {
        self.names.extend(other.names.clone());
        self.has_routines |= other.has_routines;
    }
}

/// What is known of some names.
#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Nothing that they lead to writes.
    Harmless(Watch),
    /// This routine may write.
    Writes(String),
    /// These must be looked up first.
    Unknown(Vec<String>),
}

/// What the names looked up so far stand for, in any schema: the search path differs between sessions.
#[derive(Debug, Default)]
pub struct Routines(HashMap<String, Meaning>);

#[derive(Debug, Default)]
struct Meaning {
    /// It is a keyword, a type or a built-in function, which explains a bracket after it.
    is_built_in: bool,
    versions: i64,
    definitions: Vec<Definition>,
}

#[derive(Debug)]
struct Definition {
    schema: String,
    is_view: bool,
    /// It belongs to an extension, and so does not change.
    is_fixed: bool,
    /// It takes a whole row, so `t.name` may call it.
    takes_row: bool,
    body: Routine,
}

impl Routines {
    /// Stands for the functions of every cast, which a statement may run without naming them.
    pub const CASTS: &str = "every cast";

    /// The names and operators in a statement, each with whether it is called.
    pub fn named_in(tokens: &Tokens) -> Vec<(Name, bool)> {
        let item_ends = item_ends(tokens);
        // A bracket after a table, an alias or a query's name lists columns.
        let lists_columns = |at: usize, end: usize| {
            tokens.is_any(at.wrapping_sub(2), &["INSERT INTO"])
                || tokens.is_any(at.wrapping_sub(1), &["AS", "ORDINALITY"])
                || tokens.is_any(tokens.skip(end), &["AS ( SELECT", "AS ( VALUES", "AS MATERIALIZED ("])
                || item_ends.contains(&at)
        };
        let starts = tokens
            .all()
            .filter(|&at| !tokens.is(at.wrapping_sub(1), ".") || tokens.ident(at.wrapping_sub(2)).is_none());
        let named = starts.filter_map(|at| Some((at, tokens.name(at)?)));
        let mut names: HashSet<_> =
            named.map(|(at, (name, end))| (name, tokens.is(end, "(") && !lists_columns(at, end))).collect();
        let fields = tokens.all().filter(|&at| tokens.is_any(at, &[") .", "] ."]));
        let fields = fields.filter_map(|at| tokens.name(at + 2)).flat_map(|(Name(parts), _)| parts);
        names.extend(fields.map(|field| (Name(vec![OF_A_VALUE.to_owned(), field]), false)));
        let is_sign = |at: usize| {
            tokens.kind(at) == Some(TokenKind::Symbol)
                && tokens.token(at).contains(|c| "+-*/<>=~!@#%^&|`?".contains(c))
        };
        // The tokenizer may cut an operator anywhere, so a whole run of signs stands for those that it contains.
        let runs = tokens.all().filter(|&at| is_sign(at) && !is_sign(at.wrapping_sub(1)));
        names.extend(runs.map(|start| {
            (Name(vec![(start..).take_while(|&at| is_sign(at)).map(|at| tokens.token(at)).collect()]), false)
        }));
        names.into_iter().collect()
    }

    /// The query for the facts about `names`.
    pub fn query(home: &Home, names: &[String]) -> String {
        format!(
            "WITH names AS (SELECT unnest({}) AS wanted)
SELECT ROW('name', wanted, {versions}, wanted IN (SELECT word FROM pg_get_keywords())
    OR EXISTS (SELECT FROM pg_proc WHERE proname = wanted::name AND pronamespace = 'pg_catalog'::regnamespace)
    OR EXISTS (SELECT FROM pg_type WHERE typname = wanted::name))::text FROM names
UNION ALL SELECT ROW('routine', wanted, nspname, lanname, provolatile,
    (SELECT min(extname::text) FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
     WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'e'),
    EXISTS (SELECT FROM pg_type WHERE oid = proargtypes[0] AND typtype IN ('c', 'p')),
    concat_ws(chr(10), coalesce((SELECT concat(aggtransfn, '(), ', aggfinalfn, '()') FROM pg_aggregate WHERE aggfnoid = p.oid),
             pg_get_function_sqlbody(p.oid), prosrc), pg_get_expr(proargdefaults, 0)), prokind = 'a')::text
  FROM names JOIN pg_proc p ON proname = wanted::name JOIN pg_namespace n ON n.oid = pronamespace
  JOIN pg_language l ON l.oid = prolang WHERE nspname NOT IN ('pg_catalog', 'information_schema')
UNION ALL SELECT ROW('view', wanted, nspname, pg_get_viewdef(c.oid))::text
  FROM names JOIN pg_class c ON relname = wanted::name JOIN pg_namespace n ON n.oid = relnamespace
  WHERE relkind = 'v' AND nspname NOT IN ('pg_catalog', 'information_schema')
UNION ALL SELECT ROW('view', wanted, nspname, concat(p.oid::regproc, '()'))::text
  FROM names CROSS JOIN LATERAL (
      SELECT 'pg_policy'::regclass, y.oid, relnamespace FROM pg_class c JOIN pg_policy y ON polrelid = c.oid
       WHERE relname = wanted::name AND row_security_active(c.oid)
      UNION ALL SELECT 'pg_constraint'::regclass, k.oid, typnamespace FROM pg_type t JOIN pg_constraint k ON contypid = t.oid
       WHERE typname = wanted::name) rules (kind, rule, home)
  JOIN pg_depend ON classid = kind AND objid = rule AND refclassid = 'pg_proc'::regclass
  JOIN pg_proc p ON p.oid = refobjid JOIN pg_namespace n ON n.oid = home WHERE {suspect}
UNION ALL SELECT ROW('view', wanted, '', concat(castfunc::regproc, '()'))::text
  FROM names, pg_cast JOIN pg_proc p ON p.oid = castfunc JOIN pg_language l ON l.oid = prolang
 WHERE wanted = '{casts}' AND {suspect} AND lanname IN ('sql', 'plpgsql')
UNION ALL SELECT ROW('view', wanted, '', concat(oprcode, '()'))::text
  FROM names JOIN pg_operator ON strpos(wanted, oprname) > 0 JOIN pg_proc p ON p.oid = oprcode
  WHERE wanted !~ '[[:alnum:]]' AND oprnamespace <> 'pg_catalog'::regnamespace AND {suspect}",
            text_array(names),
            casts = Self::CASTS,
            // A function declared STABLE cannot write, but it can call one that does.
            suspect = "pronamespace <> 'pg_catalog'::regnamespace AND (provolatile = 'v' \
                OR prolang NOT IN (SELECT oid FROM pg_language WHERE lanname IN ('c', 'internal')))",
            versions = home.call("tutti_routines", "ARRAY[wanted]"),
        )
    }

    /// Takes in what [`query`](Self::query) returned for `names`.
    pub fn learn(&mut self, names: &[String], facts: &Facts) {
        self.0.extend(names.iter().map(|name| (name.clone(), Meaning::default())));
        let read = |body: &str| {
            let syntax = Flavor::Postgres.syntax();
            let names = Tokens::read(body, syntax).map(|tokens| Self::named_in(&tokens));
            Routine { names: names.unwrap_or_default(), ..Routine::read(body, syntax) }
        };
        for name in facts.of("name") {
            let meaning =
                Meaning { versions: name.number(1), is_built_in: name.flag(2), definitions: Vec::new() };
            self.0.insert(name.text(0).to_owned(), meaning);
        }
        let routines = facts.of("routine").map(|routine| {
            let trusted = routine.optional(4).is_some_and(|name| HARMLESS_EXTENSIONS.contains(&name));
            let body = match (routine.text(2), routine.text(3)) {
                _ if routine.flag(7) => read(routine.text(6)),
                // Outside PL/pgSQL, `SELECT … INTO` creates a table.
                ("sql", _) if has_into(routine.text(6)) => Routine { writes: true, ..Routine::default() },
                ("sql" | "plpgsql", _) => read(routine.text(6)),
                ("c" | "internal", volatility) => {
                    Routine { writes: volatility == "v" && !trusted, ..Routine::default() }
                }
                (_, volatility) => Routine { writes: volatility != "i", ..Routine::default() },
            };
            let (is_fixed, takes_row) = (routine.optional(4).is_some(), routine.flag(5));
            (
                routine,
                Definition { schema: routine.text(1).to_owned(), is_view: false, is_fixed, takes_row, body },
            )
        });
        let views = facts.of("view").map(|view| {
            // A view is one query, whatever its columns are called. An operator, a policy and a domain's check
            // are listed as views of their calls.
            let body = Routine { writes: false, ..read(view.text(2)) };
            let schema = view.text(1).to_owned();
            (view, Definition { schema, is_view: true, is_fixed: false, takes_row: false, body })
        });
        for (fact, definition) in routines.chain(views) {
            self.0.entry(fact.text(0).to_owned()).or_default().definitions.push(definition);
        }
    }

    /// Follows `names`, each with whether it is called, through every routine and view.
    pub fn judge(&self, names: &[(Name, bool)]) -> Verdict {
        let (mut watch, mut unknown, mut seen) = (Watch::default(), HashSet::default(), HashSet::default());
        let mut queue: Vec<_> = names.iter().collect();
        while let Some(entry @ (name, called)) = queue.pop() {
            if !seen.insert(entry) {
                continue;
            }
            if *called && BUILT_IN_EFFECTS.contains(&name.last()) {
                return Verdict::Writes(name.to_string());
            }
            let Some(meaning) = self.0.get(name.last()) else {
                unknown.insert(name.last().to_owned());
                continue;
            };
            let mut watched = |is_routine: bool| {
                watch.names.insert(name.last().to_owned(), meaning.versions);
                watch.has_routines |= is_routine;
            };
            // It may be created later.
            if *called && !meaning.is_built_in && meaning.definitions.iter().all(|found| found.is_view) {
                watched(true);
            }
            for found in &meaning.definitions {
                let in_schema =
                    name.qualifier().is_none_or(|schema| schema == found.schema || schema == "pg_temp");
                let is_meant = match (found.is_view, *called) {
                    (false, false) => name.qualifier().is_some_and(|of| found.takes_row || of == OF_A_VALUE),
                    (true, true) => false,
                    _ => in_schema,
                };
                if !is_meant {
                    continue;
                }
                if found.body.writes {
                    return Verdict::Writes(format!("{}.{}", found.schema, name.last()));
                }
                if !found.is_fixed {
                    watched(!found.is_view);
                }
                queue.extend(&found.body.names);
            }
        }
        if unknown.is_empty() {
            Verdict::Harmless(watch)
        } else {
            Verdict::Unknown(unknown.into_iter().collect())
        }
    }
}

fn has_into(body: &str) -> bool {
    Tokens::read(body, Flavor::Postgres.syntax())
        .is_ok_and(|tokens| tokens.find(tokens.all(), &["INTO"]).is_some())
}

/// The positions after each bracket that ends an item, which those of `DISTINCT ON (…)` and `OPERATOR(…)` do not.
fn item_ends(tokens: &Tokens) -> HashSet<usize> {
    let is_item = |&at: &usize| tokens.is(at, "(") && !tokens.is_any(at.wrapping_sub(1), &["ON", "OPERATOR"]);
    tokens.all().filter(is_item).map(|at| tokens.skip(at)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_calls_from_lists_of_columns() {
        for (sql, called) in [
            ("SELECT f(1)", true),
            ("SELECT s.f (1) AS x", true),
            ("SELECT DISTINCT ON (a) f(1)", true),
            ("SELECT 1 OPERATOR(pg_catalog.+) f(1)", true),
            ("SELECT * FROM t, f(1) AS (a int)", true),
            ("SELECT f FROM t", false),
            ("INSERT INTO s.f (a) VALUES (1)", false),
            ("SELECT * FROM generate_series(1, 2) f (a), t AS f (b)", false),
            ("WITH f (a) AS (SELECT 1) TABLE f", false),
        ] {
            let names = Routines::named_in(&Tokens::read(sql, Flavor::Postgres.syntax()).unwrap());
            assert_eq!(names.iter().any(|(name, called)| name.last() == "f" && *called), called, "{sql}");
        }
    }
}
