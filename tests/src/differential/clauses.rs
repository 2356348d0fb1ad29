//! The parts of a random statement: values, conditions and assignments.

use fastrand::Rng;

use super::{
    dice::Dice,
    program::{Bound, Order},
    schema::{Column, Row, Schema, Source, Table},
    types::{Class, Usage},
};
use crate::Kind;

/// Stands on both sides of an argument's number, so that clauses can be made in any order.
pub const MARK: char = '\u{1}';

/// One statement in the making.
pub struct Writer<'a> {
    pub rng: &'a mut Rng,
    pub schema: &'a Schema,
    /// The server has `RETURNING old.*` and the newer forms of `MERGE`.
    pub postgres18: bool,
    /// The table that it writes.
    pub at: usize,
    pub binds: bool,
    pub arguments: Vec<Bound>,
    /// It may meet several rows, in an order that it does not state.
    pub unordered: bool,
    /// What it does to one row can bear on another.
    pub entangled: bool,
    /// That can leave other rows behind, without an error.
    pub lenient: bool,
    pub reports_id: bool,
}

impl<'a> Writer<'a> {
    pub fn table(&self) -> &'a Table {
        &self.schema.tables[self.at]
    }

    pub fn order(&self) -> Order {
        match (self.unordered, self.entangled, self.lenient) {
            (false, ..) => Order::Irrelevant,
            (true, false, _) => Order::PicksError,
            (true, true, false) => Order::PicksResult,
            (true, true, true) => Order::PicksRows,
        }
    }

    /// Any table but the one that it writes.
    pub fn other(&mut self) -> &'a Table {
        let count = self.schema.tables.len();
        &self.schema.tables[(self.at + self.rng.usize(1..count)) % count]
    }

    fn bind(&mut self, value: Bound) -> String {
        self.arguments.push(value);
        format!("{MARK}{}{MARK}", self.arguments.len() - 1)
    }

    pub fn number(&mut self, most: i64) -> String {
        let number = self.rng.i64(1..=most);
        if self.binds && self.rng.bool() { self.bind(Bound::Int(number)) } else { number.to_string() }
    }

    /// A value of a column, bound or as a literal.
    pub fn value(&mut self, column: usize, value: Option<&'static str>) -> String {
        let (ty, kind) = (self.table().columns[column].ty, self.schema.kind);
        let Some(value) = value else { return "NULL".into() };
        if !self.binds || value.starts_with('=') || self.rng.percent(25) {
            return ty.literal(kind, value);
        }
        match (ty.class, value.parse()) {
            (Class::Integer, Ok(number)) => self.bind(Bound::Int(number)),
            (Class::Bytes, _) => self.bind(Bound::Bytes(hex::decode(value).unwrap())),
            _ if kind == Kind::Postgres => {
                format!("CAST({} AS {})", self.bind(Bound::Text(value)), ty.bare())
            }
            _ => self.bind(Bound::Text(value)),
        }
    }

    /// As [`value`](Self::value), but now and then one that the column rejects or alters.
    pub fn stored(&mut self, column: usize, value: Option<&'static str>) -> String {
        let Column { ty, nullable, source, .. } = &self.table().columns[column];
        let has_default = *nullable || *source != Source::Nowhere;
        match self.rng.u16(..300) {
            // MariaDB would store the present time.
            0 if ty.sql != "TIMESTAMP(3)" => "NULL".into(),
            1 if *source != Source::Counter => "'far too long'".into(),
            2 | 3 if ty.class == Class::Integer => (*self.rng.pick(&["2.5", "'3'", "1 + 1", "0"])).into(),
            4..12 if has_default && self.schema.kind != Kind::Sqlite => "DEFAULT".into(),
            _ => self.value(column, value),
        }
    }

    /// As [`value`](Self::value), to compare a column with. Whether MariaDB finds a time by one that has more
    /// digits depends on its plan, so those are rounded first.
    fn sought(&mut self, column: usize, value: Option<&'static str>) -> String {
        let ty = self.table().columns[column].ty.sql;
        // In a list with a number, MySQL fails on an ENUM's labels if its plan has it compare them.
        let value = value.map(|value| if ty.starts_with("ENUM") && value == "=3" { "" } else { value });
        let value = self.value(column, value);
        match ty {
            "DATETIME" if self.schema.is_mysql() => format!("CAST({value} AS DATETIME)"),
            "TIMESTAMP(3)" => format!("CAST({value} AS DATETIME(3))"),
            _ => value,
        }
    }

    /// One of the rows that the table starts with, or one like them.
    pub fn known_row(&mut self) -> Row {
        match self.rng.choice(&self.table().rows) {
            Some(row) if self.rng.percent(92) => row.clone(),
            _ => self.schema.row(self.at, self.rng),
        }
    }

    fn equalities(&mut self, columns: &[usize], prefix: &str) -> String {
        let row = self.known_row();
        let equality =
            |&at: &usize| format!("{prefix}{} = {}", self.table().columns[at].name, self.sought(at, row[at]));
        columns.iter().map(equality).collect::<Vec<_>>().join(" AND ")
    }

    /// A condition on the table, whose columns are written after `prefix`.
    pub fn condition(&mut self, prefix: &str) -> String {
        let table = self.table();
        let mut keys = table.keys();
        keys.retain(|key| table.columns[key[0]].name != "g");
        if !keys.is_empty() && self.rng.percent(45) {
            let key = if self.rng.percent(75) { keys[0] } else { *self.rng.pick(&keys) };
            // Where types are converted to compare them, several keys can equal one value.
            self.unordered |=
                self.schema.is_mysql() && key.iter().any(|&at| table.columns[at].ty.class == Class::Other);
            return self.equalities(key, prefix);
        }
        self.unordered = true;
        let column = self.rng.usize(..table.columns.len());
        let name = format!("{prefix}{}", table.columns[column].name);
        match self.rng.u8(..12) {
            0 | 1 if table.columns[column].ty.usage >= Usage::Compared => self.equalities(&[column], prefix),
            2 => format!("{name} IS {}NULL", self.rng.maybe(60, "NOT ")),
            3 | 4 if !table.key.is_empty() => {
                let tuple = |_| {
                    let row = self.known_row();
                    let values: Vec<_> = table.key.iter().map(|&at| self.sought(at, row[at])).collect();
                    format!("({})", values.join(", "))
                };
                let tuples: Vec<_> = (0..3).map(tuple).collect();
                format!("({}) IN ({})", table.names(&table.key, prefix), tuples.join(", "))
            }
            5 => format!("({} OR {})", self.condition(prefix), self.condition(prefix)),
            6..9 => self.subquery_condition(prefix),
            9 => format!("{prefix}n % 2 = {}", self.rng.u8(..2)),
            _ => format!("{prefix}n {} {}", self.rng.pick(&["<", ">", "<=", ">=", "<>"]), self.number(12)),
        }
    }

    fn subquery_condition(&mut self, prefix: &str) -> String {
        let (own, other) = (&self.table().name, &self.other().name);
        let outer = if prefix.is_empty() { format!("{own}.") } else { prefix.into() };
        let not = self.rng.maybe(25, "NOT ");
        match self.rng.u8(..3) {
            0 => format!("{prefix}n {not}IN (SELECT o.n FROM {other} o WHERE o.n > {})", self.number(6)),
            1 => format!("{not}EXISTS (SELECT 1 FROM {other} o WHERE o.n = {outer}n)"),
            _ => format!("{prefix}n >= (SELECT d.m FROM (SELECT avg(o.n) AS m FROM {own} o) d)"),
        }
    }

    /// A `WHERE` clause, or rarely none.
    pub fn filter(&mut self, prefix: &str) -> String {
        if self.rng.percent(6) {
            self.unordered = true;
            return String::new();
        }
        format!(" WHERE {}", self.condition(prefix))
    }

    /// A `SET` list. It reads the row's columns after `prefix`, and may give `n` the value `outside`.
    pub fn assignments(&mut self, prefix: &str, outside: Option<&str>) -> String {
        let table = self.table();
        let mut columns = table.writable();
        self.rng.shuffle(&mut columns);
        if self.rng.percent(50) && columns.iter().any(|&at| !table.feeds_key(at)) {
            columns.retain(|&at| !table.feeds_key(at));
        }
        columns.truncate(*self.rng.pick(&[1, 1, 2, 3]));
        let row = if self.rng.percent(85) { self.schema.row(self.at, self.rng) } else { self.known_row() };
        let target = if self.schema.is_mysql() { prefix } else { "" };
        let mut list = Vec::new();
        if let Some(outside) = outside {
            let n = table.columns.iter().position(|column| column.name == "n").unwrap();
            self.entangled |= table.feeds_key(n);
            columns.retain(|&at| at != n);
            columns.truncate(self.rng.usize(..2));
            list.push(format!("{target}n = {outside}"));
        }
        for at in columns {
            self.entangled |= table.feeds_key(at);
            let column = &table.columns[at];
            let old = format!("{prefix}{}", column.name);
            let value = match (self.rng.u8(..12), column.ty.class) {
                (0..4, Class::Integer | Class::Number) => {
                    format!("{old} {} {}", self.rng.pick(&["+", "+", "-"]), self.number(13))
                }
                (4, Class::Integer) => format!("(SELECT count(*) FROM {} o)", self.other().name),
                (0 | 1, Class::Text) => format!("{}({old})", self.rng.pick(&["upper", "lower"])),
                (2 | 3, Class::Text) => format!("concat({old}, 'x')"),
                (5, _) => old,
                (6, _) => format!("coalesce({old}, {})", self.value(at, row[at])),
                _ => self.stored(at, row[at]),
            };
            list.push(format!("{target}{} = {value}", column.name));
        }
        list.join(", ")
    }

    /// An `ORDER BY` that leaves no ties. The table must have a key.
    pub fn total_order(&mut self, prefix: &str) -> String {
        let direction = self.rng.maybe(50, " DESC");
        let first = if self.rng.percent(30) { format!("{prefix}n, ") } else { String::new() };
        format!(" ORDER BY {first}{}{direction}", self.table().names(&self.table().key, prefix))
    }

    /// A `RETURNING` clause, now and then.
    pub fn returning(&mut self, prefix: &str) -> String {
        let prefix = if self.schema.kind == Kind::Postgres { prefix } else { "" };
        if self.schema.kind == Kind::MySql || self.rng.percent(65) {
            return String::new();
        }
        match self.rng.u8(..4) {
            0 if self.postgres18 => " RETURNING old.n, new.*".into(),
            1 => format!(
                " RETURNING {prefix}n + {} AS more, {prefix}{}",
                self.number(5),
                self.table().columns[0].name
            ),
            _ => format!(" RETURNING {prefix}*"),
        }
    }
}
