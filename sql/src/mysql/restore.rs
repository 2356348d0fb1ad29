//! The statements that put rows back, for a session in which foreign keys do not act.

use bytes::Bytes;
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
    pub variables: Vec<Bytes>,
    /// It stores an ENUM's empty value, which a strict `sql_mode` forbids.
    pub lax: bool,
    /// The rows that it restores.
    pub rows: Vec<&'a Change>,
}

/// Makes the statements that put one table's rows back.
#[derive(Debug, Clone, Copy)]
pub struct Restorer<'l> {
    /// The table.
    pub layout: &'l Layout,
    /// The statements' text may be logged, so every value goes in a variable.
    pub discreet: bool,
}

impl Restorer<'_> {
    fn value(&self, write: &mut Write<'_>, at: usize, value: &Value) -> String {
        let encoding = self.layout.encoding(at);
        write.lax |= matches!(encoding, Encoding::Enum(_)) && value.as_deref() == Some(NO_LABEL);
        match value.as_ref().filter(|bytes| encoding.special(bytes).is_none()) {
            Some(bytes) if self.discreet || bytes.len() > MAX_LITERAL_BYTES => {
                write.variables.push(bytes.slice_ref(encoding.payload(bytes)));
                encoding.decode(bytes, &format!("@tutti_{}", write.variables.len() - 1))
            }
            _ => self.layout.literal(at, value),
        }
    }

    /// The first column of the identity that `row` has now.
    fn key(&self, write: &mut Write<'_>, row: &Change) -> String {
        let at = self.layout.table.identity.columns[0];
        self.value(write, at, row.before.as_ref().map_or(&None, |now| &now[at]))
    }

    /// A condition for `rows` as they are now.
    fn current(&self, write: &mut Write<'_>, handle: &str, rows: &[&Change]) -> String {
        let table = &self.layout.table;
        let keys: Vec<_> = rows.iter().flat_map(|row| &row.before).map(|now| identity(table, now)).collect();
        self.layout.condition(handle, &Lookup::by(&table.identity.columns), &keys, |at, value| {
            self.value(write, at, value)
        })
    }

    /// Deletes `rows`.
    pub fn deletes<'a>(&self, rows: &[&'a Change]) -> Vec<Write<'a>> {
        let (table, each) =
            (&self.layout.quoted, if rows.len() <= FEW_VALUES { 1 } else { ROWS_PER_STATEMENT });
        let delete = |rows: &[&'a Change]| {
            let mut write = Write::default();
            let statement =
                |rows| format!("DELETE FROM {table} WHERE {}", self.current(&mut write, table, rows));
            Write { sql: rows.chunks(each).map(statement).collect::<Vec<_>>().join(";"), ..write }
        };
        rows.chunks(ROWS_PER_STATEMENT).map(delete).collect()
    }

    /// Inserts `columns` of `rows`.
    pub fn inserts<'a>(&self, rows: &[&'a Change], columns: &[usize]) -> Vec<Write<'a>> {
        let names = columns.iter().map(|&at| self.layout.column(at)).collect::<Vec<_>>().join(", ");
        let insert = |rows: &[&'a Change]| {
            let mut write = Write::default();
            let tuple = |image: &Image| {
                columns.iter().map(|&at| self.value(&mut write, at, &image[at])).collect::<Vec<_>>().join(",")
            };
            let tuples = rows.iter().flat_map(|row| &row.after).map(tuple).collect::<Vec<_>>().join("),(");
            Write { sql: format!("INSERT INTO {} ({names}) VALUES ({tuples})", self.layout.quoted), ..write }
        };
        self.batches(rows, columns, ROWS_PER_STATEMENT).into_iter().map(insert).collect()
    }

    /// Updates `rows`. Several may change identity only if they are given one at a time.
    pub fn updates<'a>(&self, rows: &[&'a Change]) -> Vec<Write<'a>> {
        let (layout, table) = (self.layout, &self.layout.table);
        // A column with ON UPDATE keeps its value only if it is assigned to.
        let (mut groups, mut columns) = (HashMap::<Vec<usize>, Vec<_>>::default(), Vec::new());
        for &row in rows {
            columns.clear();
            columns.extend(
                table
                    .stored_columns()
                    .filter(|&at| row.alters(&[at]) || table.columns[at].role == Role::Stamped),
            );
            match groups.get_mut(&columns) {
                Some(group) => group.push(row),
                None => drop(groups.insert(columns.clone(), vec![row])),
            }
        }
        let (mut writes, identity) = (Vec::new(), &table.identity.columns);
        for (columns, rows) in groups.into_iter().filter(|(columns, _)| !columns.is_empty()) {
            // ELT gives text, which these would not take back exactly.
            let is_exact =
                |&at: &usize| !matches!(layout.encoding(at), Encoding::Bits(_) | Encoding::Float { .. });
            let key = if columns.iter().all(is_exact) { &identity[..] } else { &[] };
            let Runs { runs, rest } = layout.runs(key, rows, |row| Some(&row.before.as_ref()?[identity[0]]));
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
        let mut write = Write { rows: rows.to_vec(), ..Write::default() };
        let key = format!("t.{}", self.layout.column(self.layout.table.identity.columns[0]));
        let [low, high] = [rows[0], rows[rows.len() - 1]].map(|row| self.key(&mut write, row));
        let choose = |values: &[String]| format!("ELT({key} - ({low}) + 1, {})", values.join(","));
        self.update(write, columns, &format!("{key} BETWEEN {low} AND {high}"), choose)
    }

    fn update_listed<'a>(&self, rows: &[&'a Change], columns: &[usize]) -> Write<'a> {
        let mut write = Write { rows: rows.to_vec(), ..Write::default() };
        let (subject, tests): (_, Vec<_>) = match self.layout.table.identity.columns[..] {
            _ if rows.len() == 1 => Default::default(),
            [at] if matches!(self.layout.encoding(at), Encoding::Integer { .. }) => (
                format!("t.{}", self.layout.column(at)),
                rows.iter().map(|row| self.key(&mut write, row)).collect(),
            ),
            _ => (String::new(), rows.chunks(1).map(|row| self.current(&mut write, "t", row)).collect()),
        };
        let choose = |values: &[String]| {
            let arms: String =
                tests.iter().zip(values).map(|(test, value)| format!(" WHEN {test} THEN {value}")).collect();
            format!("CASE {subject}{arms} END")
        };
        let condition = self.current(&mut write, "t", rows);
        self.update(write, columns, &condition, choose)
    }

    /// `choose` gives an expression that picks each row's own out of one value for each row of `write`.
    fn update<'a>(
        &self,
        mut write: Write<'a>,
        columns: &[usize],
        condition: &str,
        choose: impl Fn(&[String]) -> String,
    ) -> Write<'a> {
        let images: Vec<_> = write.rows.iter().flat_map(|row| &row.after).collect();
        let mut assignments = Vec::new();
        for &at in columns {
            let value = if images.iter().all(|old| old[at] == images[0][at]) {
                self.value(&mut write, at, &images[0][at])
            } else {
                choose(&images.iter().map(|old| self.value(&mut write, at, &old[at])).collect::<Vec<_>>())
            };
            assignments.push(format!("t.{} = {value}", self.layout.column(at)));
        }
        let table = self.layout.searched_by(&self.layout.table.identity.columns);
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
            let weigh = |at: usize, value: &[u8]| match self.layout.encoding(at) {
                Encoding::Json | Encoding::Enum(_) if value.contains(&0) => MAX_STATEMENT_BYTES,
                // Among signed numbers it would be a DECIMAL, which a SET takes by way of a DOUBLE.
                Encoding::Bits(_) if value.len() >= 19 => MAX_STATEMENT_BYTES,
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
