//! Reads tables' definitions, and tells whether they still hold.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use foldhash::HashMap;
use parking_lot::Mutex;
use sqlx::{MySql, Row, mysql::MySqlRow};
use tutti_sql::{
    mysql::{Collation, Description, Layout, Trigger},
    rows::{Action, Referrer, TableName},
    text::{Flavor, Name},
};

use super::{
    Server,
    guard::Guard,
    routines::Routines,
    wire::{NO_SUCH_TABLE, literal, number, text},
};
use crate::dialect::{Failure, Fallible, Session};

const NO_SUCH_DATABASE: u16 = 1049;
const NO_RIGHT: u16 = 1142;

/// What has been read of the schema so far.
#[derive(Default)]
pub struct Catalog {
    tables: Mutex<HashMap<TableName, Arc<Known>>>,
    pub(super) routines: Routines,
}

/// A table, as it was when it was read.
pub(super) struct Known {
    pub layout: Arc<Layout>,
    pub guard: Guard,
    own: Survey,
    referrers: Survey,
}

/// How much of a table's description some work relies on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Reliance {
    /// Its definition and its triggers.
    Own,
    /// Also the foreign keys that refer to it, which MariaDB finds only by opening every table.
    All,
}

/// Catalogue queries, with what they once gave.
struct Survey {
    sql: String,
    answer: String,
    begun: AtomicU64,
    /// The number of the last run that finished, and whether it gave the same answer.
    last: tokio::sync::Mutex<(u64, bool)>,
}

impl Survey {
    fn new(sql: String, results: &[Vec<MySqlRow>]) -> Self {
        Self { sql, answer: summary(results), begun: AtomicU64::new(0), last: Default::default() }
    }

    /// Any run that begins after this call will do, so all who are waiting share one.
    async fn holds(&self, server: &Server) -> sqlx::Result<bool> {
        let earlier = self.begun.load(Ordering::SeqCst);
        let mut last = self.last.lock().await;
        if last.0 <= earlier {
            let run = self.begun.fetch_add(1, Ordering::SeqCst) + 1;
            let results = unless_missing(server.observe(&self.sql).await)?;
            *last = (run, results.is_some_and(|results| summary(&results) == self.answer));
        }
        Ok(last.1)
    }
}

/// Results as one text, whatever the order of their rows, and without the next AUTO_INCREMENT value.
fn summary(results: &[Vec<MySqlRow>]) -> String {
    let steady = |cell: String| match cell.split_once("\n) ") {
        Some((items, options)) => {
            let options: Vec<_> =
                options.split(' ').filter(|word| !word.starts_with("AUTO_INCREMENT=")).collect();
            format!("{items} {}", options.join(" "))
        }
        None => cell,
    };
    let spell =
        |row: &MySqlRow| (0..row.len()).map(|at| steady(text(row, at))).collect::<Vec<_>>().join("\0");
    let mut rows: Vec<_> = results.iter().flatten().map(spell).collect();
    rows.sort();
    rows.join("\0\0")
}

fn unless_missing<T>(result: sqlx::Result<T>) -> sqlx::Result<Option<T>> {
    match result {
        Err(error) if matches!(number(&error), Some(NO_SUCH_TABLE | NO_SUCH_DATABASE)) => Ok(None),
        result => result.map(Some),
    }
}

impl Known {
    /// Fails with [`Failure::Stale`] if the table is no longer as it was read.
    pub async fn survey(&self, server: &Server, reliance: Reliance) -> Fallible<()> {
        let holds = self.own.holds(server).await?
            && (reliance == Reliance::Own || self.referrers.holds(server).await?);
        if holds { Ok(()) } else { Err(Failure::Stale) }
    }
}

impl Server {
    /// The one spelling of a table's name.
    pub(super) fn table_name(&self, schema: &str, name: &str) -> TableName {
        let fold = |name: &str| if self.folds_names { name.to_lowercase() } else { name.to_owned() };
        let schema = Some(fold(schema)).filter(|schema| *schema != fold(&self.database));
        TableName { schema: schema.unwrap_or_default(), name: fold(name) }
    }

    pub(super) fn resolve(&self, name: &Name) -> TableName {
        self.table_name(name.qualifier().unwrap_or(""), name.last())
    }

    pub(super) fn database_of<'a>(&'a self, name: &'a TableName) -> &'a str {
        if name.schema.is_empty() { &self.database } else { &name.schema }
    }

    /// Whether `name` is a view's rather than a table's; `None` if it is neither's.
    pub(super) async fn is_view(&self, name: &TableName) -> sqlx::Result<Option<bool>> {
        let (database, table) = (literal(self.database_of(name)), literal(&name.name));
        let sql = format!(
            "SELECT table_type FROM information_schema.tables WHERE table_schema = {database} AND table_name = {table}"
        );
        Ok(self.observe(&sql).await?.iter().flatten().next().map(|row| text(row, 0) == "VIEW"))
    }

    pub(super) fn quoted(&self, name: &TableName) -> String {
        TableName { schema: self.database_of(name).into(), name: name.name.clone() }.quoted(Flavor::MySql)
    }
}

impl Catalog {
    pub(super) fn get(&self, name: &TableName) -> Option<Arc<Known>> {
        self.tables.lock().get(name).cloned()
    }
}

/// Describes a table or a view, if it exists.
pub(super) async fn table(session: &Session<'_, MySql>, name: &TableName) -> Fallible<Option<Arc<Known>>> {
    let name = session.server.table_name(&name.schema, &name.name);
    if let Some(known) = session.catalog.get(&name) {
        return Ok(Some(known));
    }
    let Some(known) = load(session.server, &name).await? else { return Ok(None) };
    Ok(Some(session.catalog.tables.lock().entry(name).or_insert(known.into()).clone()))
}

async fn load(server: &Server, name: &TableName) -> Fallible<Option<Known>> {
    let (database, table) = (literal(server.database_of(name)), literal(&name.name));
    let own = format!(
        "SHOW CREATE TABLE {}; SELECT trigger_name, event_manipulation, event_object_table, action_timing, \
         action_statement FROM information_schema.triggers \
         WHERE event_object_schema = {database} AND event_object_table = {table}",
        server.quoted(name)
    );
    let elsewhere = "NOT IN ('information_schema', 'performance_schema', 'mysql', 'sys')";
    let referrers = format!(
        "SELECT constraint_schema, table_name, constraint_name, delete_rule, update_rule, unique_constraint_schema, \
         referenced_table_name, unique_constraint_name FROM information_schema.referential_constraints \
         WHERE constraint_schema {elsewhere} AND unique_constraint_schema = {database} AND referenced_table_name = {table}"
    );
    let details = format!(
        "SELECT table_schema, table_name, constraint_name, referenced_column_name FROM information_schema.key_column_usage \
         WHERE table_schema {elsewhere} AND referenced_table_schema = {database} AND referenced_table_name = {table} \
         ORDER BY ordinal_position; \
         SELECT column_name, character_set_name, collation_name FROM information_schema.columns \
         WHERE table_schema = {database} AND table_name = {table} AND collation_name IS NOT NULL"
    );
    // The surveys come first: if the table changes in between, they will not hold.
    let results = match server.observe(&format!("{own}; {referrers}; {details}")).await {
        // A view's definition takes a privilege of its own, and is of no use here.
        Err(error) if number(&error) == Some(NO_RIGHT) && server.is_view(name).await? == Some(true) => {
            std::iter::repeat_with(Vec::new).take(5).collect()
        }
        results => match unless_missing(results)? {
            Some(results) => results,
            None => return Ok(None),
        },
    };
    let [definition, triggers, constraints, referred, columns] = &results[..] else {
        return Err(Failure::Stale);
    };
    // The catalogue's comparisons may ignore case where names do not.
    let is_ours = |schema: &str, table: String| server.table_name(schema, &table) == *name;
    let referrer = |row: &MySqlRow| {
        let parts = referred.iter().filter(|part| (0..3).all(|at| text(part, at) == text(row, at)));
        let [on_delete, on_update] = [3, 4].map(|at| Action::from_sql(&text(row, at)));
        let table = server.table_name(&text(row, 0), &text(row, 1));
        (
            Referrer { table, key: String::new(), on_delete, on_update },
            parts.map(|part| text(part, 3)).collect(),
        )
    };
    let mut description = Description {
        home: server.database.clone(),
        name: name.clone(),
        definition: definition.first().map(|row| text(row, 1)).unwrap_or_default(),
        collations: columns
            .iter()
            .map(|row| (text(row, 0), Collation { charset: text(row, 1), name: text(row, 2) }))
            .collect(),
        triggers: Vec::new(),
        referrers: constraints
            .iter()
            .filter(|row| is_ours(&text(row, 5), text(row, 6)))
            .map(referrer)
            .collect(),
    };
    for row in triggers.iter().filter(|row| is_ours(&name.schema, text(row, 2))) {
        // The catalogue's copy of a body has lost the escapes in its strings.
        let trigger = TableName { schema: name.schema.clone(), name: text(row, 0) };
        let shown = server.observe(&format!("SHOW CREATE TRIGGER {}", server.quoted(&trigger))).await?;
        let shown = shown.iter().flatten().next().ok_or(Failure::Stale)?;
        description.triggers.push(Trigger::read(
            &trigger.name,
            &text(row, 1),
            &text(shown, 2),
            &text(shown, 1),
        ));
    }
    let layout = Arc::new(Layout::new(description)?);
    let (own, referrers) = (Survey::new(own, &results[..2]), Survey::new(referrers, &results[2..3]));
    let guard = Guard::new(&layout, Layout::fingerprint(&format!("{}\0{}", own.answer, referrers.answer)));
    Ok(Some(Known { layout, guard, own, referrers }))
}
