//! The statements that read rows by their values, and write old rows back.

use std::ops::Range;

use super::{
    layout::{Identity, Layout},
    quote,
    schema::Schema,
    value::Datum,
};
use crate::rows::{Event, Restoration, Value, pick};

/// The most values that one statement binds, unless a single row has more.
const MAX_ARGUMENTS: usize = 2000;

/// A statement with its arguments.
#[derive(Debug)]
pub struct Bound {
    /// Text that is not UTF-8 is to be bound as a blob, and is cast back here.
    pub sql: String,
    /// One for each `?`.
    pub arguments: Vec<Value>,
    /// The same text is likely to come again.
    pub recurs: bool,
}

/// Statements that have a share of `rows` each, as a `VALUES` list between `head` and `tail`.
fn over(head: &str, rows: &[Vec<Value>], tail: &str) -> Vec<Bound> {
    let most = (MAX_ARGUMENTS / rows.first().map_or(1, Vec::len)).max(1);
    let placeholder = |value: &Value| match value.as_deref().and_then(Datum::decode) {
        Some(Datum::Text(text)) if str::from_utf8(text).is_err() => "CAST(? AS TEXT)",
        _ => "?",
    };
    let statement = |rows: &[Vec<Value>]| {
        let mut sql = format!("{head} VALUES ");
        for (index, row) in rows.iter().enumerate() {
            sql += if index == 0 { "(" } else { "), (" };
            for (at, value) in row.iter().enumerate() {
                sql.extend([if at == 0 { "" } else { ", " }, placeholder(value)]);
            }
        }
        Bound { sql: sql + ")" + tail, arguments: rows.concat(), recurs: [1, most].contains(&rows.len()) }
    };
    rows.chunks(most).map(statement).collect()
}

impl Layout {
    fn names(&self, columns: &[usize]) -> String {
        columns.iter().map(|&at| self.selected[at].as_str()).collect::<Vec<_>>().join(", ")
    }

    /// Queries for the rows whose `columns` equal one of `values`. A row may come more than once.
    pub fn lookups(&self, columns: &[usize], values: &[Vec<Value>]) -> Vec<Bound> {
        let by = |side: &str, values: &[Vec<Value>]| {
            let (list, table) = (self.query_list(), self.name());
            over(&format!("SELECT {list} FROM {table} WHERE ({side}) IN (SELECT * FROM ("), values, "))")
        };
        let (key, compared): (Vec<_>, Vec<_>) = self.primary_key.iter().cloned().unzip();
        let part = |range: Range<usize>| {
            let parts = values.iter().map(|row| row[range.clone()].to_vec());
            parts.filter(|part| !part.contains(&None)).collect::<Vec<_>>()
        };
        match self.identity {
            Identity::Keyless if columns[0] == self.locator[0].0 => by(&self.located(), &part(0..1)),
            Identity::NullableKey if columns == self.table.identity.columns => {
                let mut queries = by(&compared.join(", "), &part(0..key.len()));
                queries.extend(by(&self.located(), &part(key.len()..columns.len())));
                queries
            }
            _ => {
                // A reference also matches by its parent's rules.
                let references = self.as_parents_compare.iter().filter(|(own, _)| own == columns);
                let mut sides: Vec<_> = references.map(|(_, compared)| compared.join(", ")).collect();
                sides.push(if columns == key { compared.join(", ") } else { self.names(columns) });
                sides.dedup();
                sides.iter().flat_map(|side| by(side, values)).collect()
            }
        }
    }

    /// Statements that insert `rows`. `OR ABORT` overrides a constraint's own `ON CONFLICT`.
    fn insertions(&self, columns: &[usize], rows: &[Vec<Value>]) -> Vec<Bound> {
        let (table, rowid) = (self.name(), self.located());
        let insert = format!("INSERT OR ABORT INTO {table} ({})", self.names(columns));
        let is_incidental = matches!(self.identity, Identity::Key | Identity::NullableKey);
        if !is_incidental || columns.last() != Some(&self.locator[0].0) {
            return over(&insert, rows, "");
        }
        // A row whose rowid has gone to another takes a new one, after the others have taken theirs.
        let last = columns.len();
        let others: String = (1..last).map(|number| format!("v.column{number}, ")).collect();
        let if_free = format!(
            "(SELECT v.column{last} WHERE NOT EXISTS (SELECT 1 FROM {table} AS t WHERE t.{rowid} = v.column{last}))"
        );
        over(
            &format!("{insert} SELECT {others}{if_free} FROM ("),
            rows,
            &format!(") AS v ORDER BY {last} NULLS LAST"),
        )
    }
}

impl Schema {
    /// The statements that undo one table's part of a step, on a connection that enforces no foreign key;
    /// or `None` if there is no such table.
    ///
    /// Every row is deleted before any is inserted again, so unique values may have changed places. The
    /// user's triggers have had their effects captured, and must not run again: they are dropped and made
    /// anew inside the transaction, where nobody can see that, and the schema version is put back.
    pub fn restore(&self, restoration: &Restoration) -> Option<Vec<Bound>> {
        let Restoration { table, insert_columns, rows } = restoration;
        let object = self.object(&table.name.name).ok()?;
        let layout = object.layout.as_ref()?;
        let plain = |sql| Bound { sql, arguments: Vec::new(), recurs: false };
        let triggers: Vec<_> =
            object.triggers.iter().filter(|trigger| trigger.event != Event::Update).collect();
        let drops =
            triggers.iter().map(|trigger| plain(format!("DROP TRIGGER main.{}", quote(&trigger.name))));
        let mut statements: Vec<_> = drops.collect();

        let locator: Vec<_> = layout.locator.iter().map(|&(at, _)| at).collect();
        let keys: Vec<_> = rows.iter().filter_map(|row| Some(pick(row.before.as_ref()?, &locator))).collect();
        let delete =
            format!("DELETE FROM {} WHERE ({}) IN (SELECT * FROM (", layout.name(), layout.located());
        statements.extend(over(&delete, &keys, "))"));
        for (existed, columns) in [(true, &table.stored_columns().collect()), (false, insert_columns)] {
            let rows = rows.iter().rev().filter(|row| row.before.is_some() == existed);
            let rows: Vec<_> = rows.filter_map(|row| Some(pick(row.after.as_ref()?, columns))).collect();
            statements.extend(layout.insertions(columns, &rows));
        }

        statements.extend(triggers.iter().map(|trigger| plain(trigger.sql.clone())));
        statements.extend(
            triggers.first().map(|_| plain(format!("PRAGMA main.schema_version = {}", self.version))),
        );
        Some(statements)
    }
}
