//! Drives each planner as `tutti-rm` does, and collects the SQL that would reach the server.

use std::sync::Arc;

use tutti_sql::{
    Refusal,
    mysql::{self, Finder, Insert, Insertion, Matching, Search, Suspect, Verb},
    postgres::{Capture, Columns, Outline, RETURNS_OLD_ROWS, Routines, Watch},
    sqlite,
    text::{Flavor, Kind, Statement},
};

use crate::tables::{TABLES, position};

/// SQL made from a user's statement.
pub struct Text {
    pub(super) sql: String,
    pub(super) statements: usize,
    pub(super) keeps: Keeps,
}

/// What a text must still have of the statement.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Keeps {
    /// It runs in the statement's place.
    Everything,
    /// It runs beside the statement, with the same arguments.
    Arguments,
    Nothing,
}

fn one(sql: impl AsRef<str>, keeps: Keeps) -> Text {
    Text { sql: sql.as_ref().to_owned(), statements: 1, keeps }
}

/// Every text that is made of `statement`.
pub fn plan(statement: &Statement) -> Result<Vec<Text>, Refusal> {
    statement.reads_last_write();
    match statement.tokens.syntax().flavor {
        Flavor::Postgres => postgres(statement),
        Flavor::MySql => mysql(statement),
        Flavor::Sqlite => sqlite(statement),
    }
}

fn postgres(Statement { tokens, kind }: &Statement) -> Result<Vec<Text>, Refusal> {
    Routines::named_in(tokens);
    let mut texts = Vec::new();
    let is_captured = matches!(kind, Kind::Write | Kind::LockingRead);
    let Some(outline) = is_captured.then(|| Outline::read(tokens)).transpose()?.flatten() else {
        return Ok(texts);
    };
    // An older server gets a MERGE without the arms that do nothing.
    let keeps =
        if tokens.all().any(|at| tokens.is(at, "MERGE")) { Keeps::Arguments } else { Keeps::Everything };
    let old = outline.clone().without_merge().ok().flatten().map(|outline| (15, outline, keeps));
    for (version, outline, keeps) in old.into_iter().chain([(RETURNS_OLD_ROWS, outline, Keeps::Everything)]) {
        let relations = outline.tables.iter().map(|name| TABLES.postgres[position(name)].clone()).collect();
        let Ok(capture) =
            Capture::new(&TABLES.home, version, Arc::new(outline), relations, &Watch::default())
        else {
            continue;
        };
        let name = |columns| match columns {
            Columns::Known(names) => names,
            Columns::Of(sql) => {
                texts.push(one(sql, Keeps::Arguments));
                vec!["a \" name".to_owned()]
            }
        };
        let columns: Vec<_> = capture.columns().into_iter().map(name).collect();
        for sparse in [false, true] {
            texts.push(one(capture.rewrite(&columns, false, sparse)?.sql, keeps));
        }
        if let Some(pin) = capture.pin() {
            texts.extend([
                one(pin, Keeps::Arguments),
                one(capture.rewrite(&columns, true, false)?.sql, Keeps::Arguments),
            ]);
        }
        let forecasts = capture.parts.iter().filter_map(|part| capture.forecast(part));
        texts.extend(forecasts.map(|sql| one(sql, Keeps::Arguments)));
        texts.extend(capture.bystanders.iter().map(|found| one(&found.sql, Keeps::Arguments)));
        texts.push(one(capture.guard.look(&TABLES.home, capture.spelled()), Keeps::Nothing));
    }
    Ok(texts)
}

fn mysql(Statement { tokens, kind }: &Statement) -> Result<Vec<Text>, Refusal> {
    mysql::check_set(tokens)?;
    mysql::check_functions(tokens)?;
    Suspect::all(tokens);
    let layout = |name: &str| TABLES.mysql[position(name)].clone();
    let search = match kind {
        Kind::Write if tokens.is_any(tokens.ctes(tokens.all()).1.start, &["UPDATE", "DELETE"]) => {
            Some(Search::write(tokens)?)
        }
        Kind::Write if tokens.is_any(0, &["INSERT", "REPLACE"]) => {
            let insert = Insert::read(tokens)?;
            return Ok(match Insertion::new(tokens, &insert, layout(insert.table.last()))?.finder {
                Finder::Query(sql) => vec![one(sql, Keeps::Arguments)],
                Finder::Forecast(forecast) => {
                    let mut texts =
                        Vec::from_iter(forecast.query.iter().map(|sql| one(sql, Keeps::Arguments)));
                    // Answers of each width; any that fits stands for what the server worked out.
                    let whole = hex::encode("7.000000");
                    let answers = (1..=6).map(|width| [Some(vec![&whole[..]; width].join(",").into())]);
                    let expected = answers.filter_map(|answer| forecast.read(&answer, true));
                    let amended = expected.filter_map(|expected| expected.statement(tokens));
                    texts.extend(amended.map(|amended| one(amended.sql, Keeps::Arguments)));
                    texts
                }
                Finder::Counter | Finder::Blind => Vec::new(),
            });
        }
        Kind::LockingRead => Search::read(tokens)?,
        _ => None,
    };
    let Some(search) = search else { return Ok(Vec::new()) };
    let tables =
        Vec::from_iter(search.tables(tokens).into_iter().map(|table| (table, layout(table.name.last()))));
    let plan = Matching::new(tokens, &search, &tables)?;
    if plan.targets.is_empty() {
        return Ok(Vec::new());
    }
    let mut texts = vec![one(&plan.image, Keeps::Arguments)];
    if plan.verb != Verb::Lock || plan.aim == mysql::Aim::Loose {
        let rows = plan.targets.iter().map(|target| vec![vec![Some("1".into()); target.layout.width()]]);
        texts.push(one(plan.pinned(&Vec::from_iter(rows)).sql, Keeps::Everything));
    }
    Ok(texts)
}

fn sqlite(statement: &Statement) -> Result<Vec<Text>, Refusal> {
    sqlite::check_pragma(&statement.tokens)?;
    if !matches!(statement.kind, Kind::Write | Kind::LockingRead) {
        return Ok(Vec::new());
    }
    let script = TABLES.sqlite.plan(statement)?;
    // The last step ends with a semicolon too.
    let statements = script.steps.len() + 1;
    Ok(vec![Text { sql: script.sql.to_string(), statements, keeps: Keeps::Everything }])
}
