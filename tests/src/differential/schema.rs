//! Random tables, and the rows that every program starts from.

use fastrand::Rng;

use super::{
    dice::Dice,
    types::{self, Class, SMALL, Type, Usage},
};
use crate::Kind;

/// One of a type's values for each column, or `None` for NULL.
pub type Row = Vec<Option<&'static str>>;

#[derive(Clone, Debug)]
pub struct Column {
    /// Quoted, if it needs to be.
    pub name: String,
    pub ty: &'static Type,
    pub nullable: bool,
    pub source: Source,
}

/// Where a column's value comes from when a statement gives none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Nowhere,
    Default(&'static str),
    Counter,
    /// With the clause that says how.
    Computed(String),
}

#[derive(Clone, Debug)]
pub struct Reference {
    pub columns: Vec<usize>,
    pub parent: usize,
    pub parent_columns: Vec<usize>,
    clause: String,
}

/// Every table has a small integer `n`, on which any two can be joined.
#[derive(Clone, Debug, Default)]
pub struct Table {
    pub name: String,
    pub columns: Vec<Column>,
    /// Empty if it has none.
    pub key: Vec<usize>,
    pub uniques: Vec<Vec<usize>>,
    pub references: Vec<Reference>,
    pub without_rowid: bool,
    pub ddl: String,
    pub rows: Vec<Row>,
}

#[derive(Clone, Debug)]
pub struct Schema {
    pub kind: Kind,
    /// Parents come first.
    pub tables: Vec<Table>,
}

impl Table {
    pub fn names(&self, columns: &[usize], prefix: &str) -> String {
        columns.iter().map(|&at| format!("{prefix}{}", self.columns[at].name)).collect::<Vec<_>>().join(", ")
    }

    pub fn writable(&self) -> Vec<usize> {
        (0..self.columns.len())
            .filter(|&at| !matches!(self.columns[at].source, Source::Computed(_)))
            .collect()
    }

    pub fn counter(&self) -> Option<&Column> {
        self.columns.iter().find(|column| column.source == Source::Counter)
    }

    /// The primary key, if any, and the unique keys.
    pub fn keys(&self) -> Vec<&Vec<usize>> {
        [&self.key].into_iter().chain(&self.uniques).filter(|key| !key.is_empty()).collect()
    }

    /// Plain SQLite checks no foreign key when `REPLACE` writes such a table, and so leaves orphans.
    pub fn resets_own_rows(&self, at: usize) -> bool {
        self.references.iter().any(|own| own.parent == at && own.clause.contains("ON DELETE SET"))
    }

    /// Whether changing the column can change a key.
    pub fn feeds_key(&self, at: usize) -> bool {
        let computed = |other: &usize| matches!(self.columns[*other].source, Source::Computed(_));
        self.keys()
            .iter()
            .any(|key| key.contains(&at) || self.columns[at].name == "n" && key.iter().any(computed))
    }

    fn add(&mut self, name: String, ty: &'static Type, nullable: bool) -> usize {
        self.columns.push(Column { name, ty, nullable, source: Source::Nowhere });
        self.columns.len() - 1
    }
}

impl Schema {
    pub fn random(kind: Kind, rng: &mut Rng) -> Self {
        let mut schema = Self { kind, tables: Vec::new() };
        for at in 0..rng.usize(2..=4) {
            let table = schema.table(rng);
            schema.tables.push(table);
            for _ in 0..rng.usize(5..=9) {
                let row = schema.row(at, rng);
                schema.tables[at].rows.push(row);
            }
        }
        schema
    }

    pub fn is_mysql(&self) -> bool {
        matches!(self.kind, Kind::MySql | Kind::MariaDb)
    }

    /// A row that likely has a new key and existing parents.
    pub fn row(&self, at: usize, rng: &mut Rng) -> Row {
        let table = &self.tables[at];
        let mut row = Row::new();
        for _ in 0..4 {
            let value = |column: &Column| (!column.nullable || rng.percent(80)).then(|| column.ty.pick(rng));
            row = table.columns.iter().map(value).collect();
            for reference in &table.references {
                let parents = &self.tables[reference.parent].rows;
                let parent = rng.choice(parents).filter(|_| rng.percent(85));
                for (&own, &theirs) in reference.columns.iter().zip(&reference.parent_columns) {
                    if parent.is_some() || table.columns[own].nullable {
                        row[own] = parent.and_then(|parent| parent[theirs]);
                    }
                }
            }
            let clashes = |old: &Row| {
                table.keys().iter().any(|key| key.iter().all(|&at| row[at].is_some() && old[at] == row[at]))
            };
            if !table.rows.iter().any(clashes) {
                break;
            }
        }
        row
    }

    pub fn insert(&self, table: &Table, rows: &[Row]) -> String {
        let columns = table.writable();
        let spell = |row: &Row| {
            let value =
                |&at: &usize| row[at].map_or("NULL".into(), |v| table.columns[at].ty.literal(self.kind, v));
            format!("({})", columns.iter().map(value).collect::<Vec<_>>().join(", "))
        };
        let rows = rows.iter().map(spell).collect::<Vec<_>>().join(", ");
        let overriding = if self.kind == Kind::Postgres { " OVERRIDING SYSTEM VALUE" } else { "" };
        format!("INSERT INTO {} ({}){overriding} VALUES {rows}", table.name, table.names(&columns, ""))
    }

    fn name(&self, stem: &str, number: usize, rng: &mut Rng) -> String {
        match (rng.percent(10), self.is_mysql()) {
            (false, _) => format!("{stem}{number}"),
            (true, true) => format!("`Où ``{stem}'{number}`"),
            (true, false) => format!("\"Où \"\"{stem}'{number}\""),
        }
    }

    fn ty(&self, usage: Usage, rng: &mut Rng) -> &'static Type {
        let types: Vec<_> = types::of(self.kind).filter(|ty| ty.usage >= usage).collect();
        if usage == Usage::Key && rng.percent(30) { &SMALL } else { types[rng.usize(..types.len())] }
    }

    fn table(&self, rng: &mut Rng) -> Table {
        let mut table = Table { name: self.name("t", self.tables.len(), rng), ..Table::default() };
        match rng.u8(..100) {
            0..25 => {
                table.key = vec![table.add("id".into(), &SMALL, false)];
                table.columns[0].source = Source::Counter;
            }
            25..97 => {
                for at in 0..*rng.pick(&[1, 1, 1, 2, 2, 3]) {
                    let column = table.add(self.name("k", at, rng), self.ty(Usage::Key, rng), false);
                    table.key.push(column);
                }
                table.without_rowid = self.kind == Kind::Sqlite && rng.percent(30);
                rng.shuffle(&mut table.key);
            }
            _ => {}
        }
        let n = table.add("n".into(), &SMALL, rng.bool());
        for at in 0..rng.usize(1..=4) {
            let (ty, nullable) = (self.ty(Usage::Stored, rng), rng.percent(75));
            let column = table.add(self.name("c", at, rng), ty, nullable);
            if ty.usage == Usage::Key && rng.percent(30) {
                table.columns[column].source = Source::Default(ty.pick(rng));
            }
        }
        for at in 0..*rng.pick(&[0, 0, 1, 1, 2]) {
            let column = table.add(self.name("u", at, rng), self.ty(Usage::Key, rng), rng.percent(70));
            table.uniques.push(if rng.percent(25) { vec![column, n] } else { vec![column] });
        }
        for _ in 0..*rng.pick(&[0, 1, 1, 1, 2]) {
            self.refer(&mut table, rng);
        }
        if rng.percent(30) {
            let column = table.add("g".into(), &SMALL, true);
            let storage = if self.kind == Kind::Postgres || rng.bool() { "STORED" } else { "VIRTUAL" };
            table.columns[column].source = Source::Computed(format!("GENERATED ALWAYS AS (n * 2) {storage}"));
            // InnoDB's purge can corrupt an index on a virtual column, and MySQL 8.4.2 has crashed beside one.
            if rng.percent(25) && !(self.is_mysql() && storage == "VIRTUAL") {
                table.uniques.push(vec![column]);
            }
        }
        table.ddl = self.ddl(&table, rng);
        table
    }

    /// Adds a foreign key to an earlier table, or to the table itself.
    fn refer(&self, table: &mut Table, rng: &mut Rng) {
        let own = self.tables.len();
        let at = if own == 0 || rng.percent(15) { own } else { rng.usize(..own) };
        let parent = self.tables.get(at).unwrap_or(table).clone();
        let mut keys = parent.keys();
        keys.retain(|key| key.iter().all(|&column| !["g", "n"].contains(&&*parent.columns[column].name)));
        if keys.is_empty() || own == 0 && rng.bool() {
            return;
        }
        let parent_columns = if rng.percent(70) { keys[0] } else { *rng.pick(&keys) }.clone();
        // MariaDB allows no key that could cascade a NULL into a column that takes none.
        let passes_null =
            self.kind == Kind::MariaDb && parent_columns.iter().any(|&at| parent.columns[at].nullable);
        let nullable = at == own || rng.percent(70) || passes_null;
        let add = |&theirs: &usize| {
            table.add(format!("r{}", table.columns.len()), parent.columns[theirs].ty, nullable)
        };
        let columns: Vec<_> = parent_columns.iter().map(add).collect();
        // A key that holds its parent's is changed by a cascade.
        if !nullable && table.counter().is_none() && table.references.is_empty() && rng.bool() {
            table.key.splice(..0, columns.clone());
        } else if rng.percent(10) {
            table.uniques.push(columns.clone());
        }
        let mut actions = vec!["CASCADE", "CASCADE", "CASCADE", "RESTRICT", "NO ACTION"];
        if nullable {
            actions.extend(["SET NULL", "SET NULL"]);
        }
        if nullable && !self.is_mysql() {
            actions.push("SET DEFAULT");
            if let Some(row) = rng.choice(&parent.rows).filter(|_| rng.bool()) {
                for (&own, &theirs) in columns.iter().zip(&parent_columns) {
                    table.columns[own].source = row[theirs].map_or(Source::Nowhere, Source::Default);
                }
            }
        }
        let clause = format!(
            "FOREIGN KEY ({}) REFERENCES {} ({}) ON DELETE {} ON UPDATE {}{}",
            table.names(&columns, ""),
            parent.name,
            parent.names(&parent_columns, ""),
            rng.pick(&actions),
            rng.pick(&actions),
            rng.maybe(if self.is_mysql() { 0 } else { 12 }, " DEFERRABLE INITIALLY DEFERRED"),
        );
        table.references.push(Reference { columns, parent: at, parent_columns, clause });
    }

    fn ddl(&self, table: &Table, rng: &mut Rng) -> String {
        let mut parts: Vec<_> = table.columns.iter().map(|column| self.definition(column, rng)).collect();
        if !table.key.is_empty() && table.counter().is_none() {
            parts.push(format!("PRIMARY KEY ({})", table.names(&table.key, "")));
        }
        parts.extend(table.uniques.iter().map(|unique| format!("UNIQUE ({})", table.names(unique, ""))));
        parts.extend(table.references.iter().map(|reference| reference.clause.clone()));
        if rng.percent(25) {
            parts.push("CHECK (n < 14)".into());
        }
        let options = if table.without_rowid { " WITHOUT ROWID" } else { "" };
        let mut ddl = format!("CREATE TABLE {} ({}){options}", table.name, parts.join(", "));
        if rng.percent(30) {
            ddl += &format!("; CREATE INDEX by_n{} ON {} (n)", self.tables.len(), table.name);
        }
        ddl
    }

    fn definition(&self, Column { name, ty, nullable, source }: &Column, rng: &mut Rng) -> String {
        let null = if *nullable { "NULL" } else { "NOT NULL" };
        let rest = match (source, self.kind) {
            (Source::Nowhere, _) => null.into(),
            (Source::Default(value), Kind::Sqlite) => {
                format!("{null} DEFAULT ({})", ty.literal(self.kind, value))
            }
            // MySQL takes no number as the default of an ENUM.
            (Source::Default(value), _) if ty.class == Class::Other && value.starts_with('=') => null.into(),
            (Source::Default(value), _) => format!("{null} DEFAULT {}", ty.literal(self.kind, value)),
            (Source::Computed(clause), _) => clause.clone(),
            (Source::Counter, Kind::Postgres) => {
                format!(
                    "GENERATED {} AS IDENTITY PRIMARY KEY",
                    rng.pick(&["BY DEFAULT", "BY DEFAULT", "ALWAYS"])
                )
            }
            (Source::Counter, Kind::Sqlite) => format!("PRIMARY KEY{}", rng.maybe(50, " AUTOINCREMENT")),
            (Source::Counter, _) => "AUTO_INCREMENT PRIMARY KEY".into(),
        };
        format!("{name} {} {rest}", ty.sql)
    }
}
