//! The statements that put rows back, for a session in which foreign keys do not act.

use foldhash::HashMap;

use super::{
    Layout, Lookup,
    difference::identity,
    encoding::{Encoding, NO_LABEL},
    lookup::FEW_VALUES,
    runs::Runs,
};
use crate::rows::{Change, Image, Role, Value};

/// A longer value is sent by itself, so that no row can outgrow a packet.
const MAX_LITERAL_BYTES: usize = 16 << 10;
const MAX_STATEMENT_BYTES: usize = 256 << 10;
const ROWS_PER_STATEMENT: usize = 900;
/// Each row is compared with half of the others, in a `CASE`.
const ROWS_PER_UPDATE: usize = 100;

/// One round trip of an undo.
#[derive(Debug, Default)]
pub struct Write<'a> {
    /// Its text. Only a deletion has several statements.
    pub sql: String,
    /// Binary strings that it expects in the variables `@tutti_0`, `@tutti_1` and so on.
    pub variables: Vec<&'a [u8]>,
    /// It stores an ENUM's empty value, which a strict `sql_mode` forbids.
    pub lax: bool,
    /// The rows that it restores.
    pub rows: Vec<&'a Change>,
}

impl Layout {
    fn value<'a>(&self, write: &mut Write<'a>, at: usize, value: &'a Value) -> String {
        let encoding = self.encoding(at);
        write.lax |= matches!(encoding, Encoding::Enum(_)) && value.as_deref() == Some(NO_LABEL);
        match value {
            Some(bytes) if bytes.len() > MAX_LITERAL_BYTES => {
                write.variables.push(encoding.payload(bytes));
                encoding.decode(bytes, &format!("@tutti_{}", write.variables.len() - 1))
            }
            _ => self.literal(at, value),
        }
    }

    /// A condition for `rows` as they are now.
    fn current(&self, handle: &str, rows: &[&Change]) -> String {
        let keys: Vec<_> =
            rows.iter().flat_map(|row| &row.before).map(|now| identity(&self.table, now)).collect();
        self.condition(handle, &Lookup::by(&self.table.identity.columns), &keys, |at, value| {
            self.literal(at, value)
        })
    }

    /// Deletes `rows`.
    pub fn deletes<'a>(&self, rows: &[&'a Change]) -> Vec<Write<'a>> {
        let each = if rows.len() <= FEW_VALUES { 1 } else { ROWS_PER_STATEMENT };
        let delete = |rows: &[&Change]| {
            format!("DELETE FROM {} WHERE {}", self.quoted, self.current(&self.quoted, rows))
        };
        let sql = |rows: &[&'a Change]| rows.chunks(each).map(delete).collect::<Vec<_>>().join(";");
        rows.chunks(ROWS_PER_STATEMENT).map(|rows| Write { sql: sql(rows), ..Write::default() }).collect()
    }

    /// Inserts `columns` of `rows`.
    pub fn inserts<'a>(&self, rows: &[&'a Change], columns: &[usize]) -> Vec<Write<'a>> {
        let names = columns.iter().map(|&at| self.column(at)).collect::<Vec<_>>().join(", ");
        let insert = |rows: &[&'a Change]| {
            let mut write = Write::default();
            let mut tuple = |image: &'a Image| {
                columns.iter().map(|&at| self.value(&mut write, at, &image[at])).collect::<Vec<_>>().join(",")
            };
            let tuples: Vec<_> = rows.iter().flat_map(|row| &row.after).map(&mut tuple).collect();
            Write {
                sql: format!("INSERT INTO {} ({names}) VALUES ({})", self.quoted, tuples.join("),(")),
                ..write
            }
        };
        self.batches(rows, columns, ROWS_PER_STATEMENT).into_iter().map(insert).collect()
    }

    /// Updates `rows`. Several may change identity only if they are given one at a time.
    pub fn updates<'a>(&self, rows: &[&'a Change]) -> Vec<Write<'a>> {
        // A column with ON UPDATE keeps its value only if it is assigned to.
        let columns = |row: &Change| -> Vec<usize> {
            let stamped = |at: usize| self.table.columns[at].role == Role::Stamped;
            self.table.stored_columns().filter(|&at| row.alters(&[at]) || stamped(at)).collect()
        };
        let mut groups = HashMap::<_, Vec<_>>::default();
        rows.iter().for_each(|&row| groups.entry(columns(row)).or_default().push(row));
        let (mut writes, identity) = (Vec::new(), &self.table.identity.columns);
        for (columns, rows) in groups.into_iter().filter(|(columns, _)| !columns.is_empty()) {
            // ELT gives text, which these would not take back exactly.
            let is_exact =
                |&at: &usize| !matches!(self.encoding(at), Encoding::Bits(_) | Encoding::Float { .. });
            let key = if columns.iter().all(is_exact) { &identity[..] } else { &[] };
            let Runs { runs, rest } = self.runs(key, rows, |row| Some(&row.before.as_ref()?[identity[0]]));
            for rows in runs.iter().flat_map(|run| self.batches(run, &columns, ROWS_PER_STATEMENT)) {
                writes.push(self.update_run(rows, &columns));
            }
            for rows in self.batches(&rest, &columns, ROWS_PER_UPDATE) {
                writes.push(self.update_listed(rows, &columns));
            }
        }
        writes
    }

    /// Updates rows whose keys are consecutive.
    fn update_run<'a>(&self, rows: &[&'a Change], columns: &[usize]) -> Write<'a> {
        let at = self.table.identity.columns[0];
        let bound =
            |row: &Change| row.before.as_ref().map(|now| self.literal(at, &now[at])).unwrap_or_default();
        let (key, low, high) =
            (format!("t.{}", self.column(at)), bound(rows[0]), bound(rows[rows.len() - 1]));
        let choose = |values: &[String]| format!("ELT({key} - ({low}) + 1, {})", values.join(","));
        self.update(rows, columns, &format!("{key} BETWEEN {low} AND {high}"), choose)
    }

    fn update_listed<'a>(&self, rows: &[&'a Change], columns: &[usize]) -> Write<'a> {
        let (subject, tests): (_, Vec<_>) = match self.table.identity.columns[..] {
            [at] if matches!(self.encoding(at), Encoding::Integer { .. }) => {
                let keys = rows.iter().flat_map(|row| &row.before).map(|now| self.literal(at, &now[at]));
                (format!("t.{}", self.column(at)), keys.collect())
            }
            _ => (String::new(), rows.chunks(1).map(|row| self.current("t", row)).collect()),
        };
        let choose = |values: &[String]| {
            let arms: String =
                tests.iter().zip(values).map(|(test, value)| format!(" WHEN {test} THEN {value}")).collect();
            format!("CASE {subject}{arms} END")
        };
        self.update(rows, columns, &self.current("t", rows), choose)
    }

    /// `choose` gives an expression that picks each row's own out of one value for each of `rows`.
    fn update<'a>(
        &self,
        rows: &[&'a Change],
        columns: &[usize],
        condition: &str,
        choose: impl Fn(&[String]) -> String,
    ) -> Write<'a> {
        let mut write = Write { rows: rows.to_vec(), ..Write::default() };
        let mut assignments = Vec::new();
        for &at in columns {
            let values: Vec<_> = rows
                .iter()
                .flat_map(|row| &row.after)
                .map(|old| self.value(&mut write, at, &old[at]))
                .collect();
            let value = if values.iter().all(|value| *value == values[0]) {
                values[0].clone()
            } else {
                choose(&values)
            };
            assignments.push(format!("t.{} = {value}", self.column(at)));
        }
        let table = self.searched_by(&self.table.identity.columns);
        Write { sql: format!("UPDATE {table} SET {} WHERE {condition}", assignments.join(", ")), ..write }
    }

    /// Cuts `rows` into statements. A row goes alone if it has a value that is not a plain literal, since
    /// a `CASE` would convert that to the type of the others.
    fn batches<'r, 'a>(
        &self,
        rows: &'r [&'a Change],
        columns: &[usize],
        most: usize,
    ) -> Vec<&'r [&'a Change]> {
        let weight = |row: &Change| -> usize {
            let weigh = |at: usize, value: &[u8]| match self.encoding(at) {
                Encoding::Json | Encoding::Enum(_) if value.contains(&0) => MAX_STATEMENT_BYTES,
                _ if value.len() > MAX_LITERAL_BYTES => MAX_STATEMENT_BYTES,
                _ => 2 * value.len() + 16,
            };
            let values = row
                .after
                .iter()
                .flat_map(|image| columns.iter().filter_map(|&at| Some((at, image[at].as_ref()?))));
            values.map(|(at, value)| weigh(at, value)).sum::<usize>() + 1
        };
        let (mut batches, mut start, mut bytes) = (Vec::new(), 0, 0);
        for (at, row) in rows.iter().enumerate() {
            let weight = weight(row);
            if at > start && (at - start == most || bytes + weight > MAX_STATEMENT_BYTES) {
                batches.push(&rows[start..at]);
                (start, bytes) = (at, 0);
            }
            bytes += weight;
        }
        batches.extend(Some(&rows[start..]).filter(|rest| !rest.is_empty()));
        batches
    }
}
