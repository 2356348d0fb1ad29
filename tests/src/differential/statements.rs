//! Random statements, in each database's own spellings.

use fastrand::Rng;

use super::{
    clauses::{MARK, Writer},
    dice::Dice,
    program::Statement,
    schema::{Schema, Source},
    types::Class,
};
use crate::Kind::{MariaDb, MySql, Postgres, Sqlite};

/// A statement on the table at that position.
pub fn random(schema: &Schema, postgres18: bool, at: usize, rng: &mut Rng) -> Statement {
    let mut writer = Writer {
        at,
        binds: rng.percent(60),
        rng,
        schema,
        postgres18,
        arguments: Vec::new(),
        unordered: false,
        entangled: false,
        lenient: false,
        reports_id: false,
    };
    let text = match (writer.rng.u8(..100), schema.kind) {
        (0..7, Postgres) => writer.merge(),
        (7..14, Postgres) => writer.writing_cte(),
        (roll, _) => match roll % 20 {
            0..7 => writer.insert(),
            7..12 => writer.update(),
            12 | 13 => writer.joined_update(),
            14..17 => writer.delete(),
            17 => writer.joined_delete(),
            _ => writer.read(),
        },
    };
    let (mut sql, mut arguments) = (String::new(), Vec::new());
    for (at, piece) in text.split(MARK).enumerate() {
        if at % 2 == 0 {
            sql += piece;
        } else {
            sql.push('?');
            arguments.push(writer.arguments[piece.parse::<usize>().unwrap()].clone());
        }
    }
    Statement {
        sql,
        arguments: writer.binds.then_some(arguments),
        order: writer.order(),
        reports_id: writer.reports_id,
    }
}

impl Writer<'_> {
    fn insert(&mut self) -> String {
        let (table, kind) = (self.table(), self.schema.kind);
        let mut columns = table.writable();
        columns.retain(|&at| match &table.columns[at] {
            column if column.source == Source::Counter => self.rng.percent(35),
            column if column.name == "n" || column.source == Source::Nowhere && !column.nullable => true,
            _ => self.rng.percent(80),
        });
        if self.rng.percent(20) {
            self.rng.shuffle(&mut columns);
        }
        let (verb, upserts) = match (self.rng.u8(..10), kind) {
            (0..4, _) => ("INSERT", false),
            (4 | 5, MySql | MariaDb) => ("REPLACE", false),
            (4 | 5, Sqlite) if !table.resets_own_rows(self.at) => {
                (*self.rng.pick(&["REPLACE", "INSERT OR REPLACE"]), false)
            }
            (6, MySql | MariaDb) => ("INSERT IGNORE", self.rng.percent(15)),
            (6, Sqlite) => ("INSERT OR IGNORE", false),
            _ => ("INSERT", true),
        };
        let collides = upserts || verb != "INSERT";
        // SQLite's value is the connection's, and so an older one unless a row with a rowid was inserted.
        self.reports_id = kind != Sqlite || !upserts && !table.without_rowid;
        let selects = !table.key.is_empty() && self.rng.percent(20);
        let source = if selects { self.selection(&columns) } else { self.values(&columns, collides) };
        let upsert = if upserts { self.upsert(&columns, selects) } else { String::new() };
        let overriding = self.rng.maybe(
            if kind == Postgres && table.counter().is_some() { 85 } else { 0 },
            " OVERRIDING SYSTEM VALUE",
        );
        let names = table.names(&columns, "");
        format!("{verb} INTO {} ({names}){overriding} {source}{upsert}{}", table.name, self.returning(""))
    }

    fn values(&mut self, columns: &[usize], collides: bool) -> String {
        let count = *self.rng.pick(&[1, 1, 1, 2, 2, 4]);
        let tuple = |_| {
            let mut row = self.schema.row(self.at, self.rng);
            for key in self.table().keys() {
                if self.rng.percent(if collides { 40 } else { 3 }) {
                    let known = self.known_row();
                    key.iter().for_each(|&at| row[at] = known[at]);
                }
            }
            let values: Vec<_> = columns.iter().map(|&at| self.stored(at, row[at])).collect();
            format!("({})", values.join(", "))
        };
        format!("VALUES {}", (0..count).map(tuple).collect::<Vec<_>>().join(", "))
    }

    /// Copies of the table's own rows, most with other keys.
    fn selection(&mut self, columns: &[usize]) -> String {
        let (table, fresh) = (self.table(), self.schema.row(self.at, self.rng));
        let item = |&at: &usize| {
            let column = &table.columns[at];
            let refers = table.references.iter().any(|reference| reference.columns.contains(&at));
            match column.ty.class {
                _ if refers || !table.feeds_key(at) || self.rng.percent(15) => format!("s.{}", column.name),
                Class::Integer | Class::Number => format!("s.{} + {}", column.name, self.number(30)),
                Class::Text => format!("concat(s.{}, 'y')", column.name),
                _ => self.value(at, fresh[at]),
            }
        };
        let list = columns.iter().map(item).collect::<Vec<_>>().join(", ");
        let (condition, order) = (self.condition("s."), self.total_order("s."));
        self.unordered = false;
        format!("SELECT {list} FROM {} s WHERE {condition}{order} LIMIT {}", table.name, self.number(4))
    }

    fn upsert(&mut self, columns: &[usize], selects: bool) -> String {
        let (table, kind) = (self.table(), self.schema.kind);
        let own = format!("{}.", table.name);
        let aliased = kind == MySql && !selects && self.rng.bool();
        let proposed = |name: &str| match kind {
            Postgres | Sqlite => format!("excluded.{name}"),
            _ if aliased => format!("fresh.{name}"),
            _ => format!("VALUES({name})"),
        };
        let list = if self.rng.bool() {
            let sum = format!("{own}n + {}", proposed("n"));
            let outside = self.rng.bool().then_some(&*sum);
            self.assignments(&own, outside)
        } else {
            let target = if self.schema.is_mysql() { &own } else { "" };
            let names = self.rng.choose_multiple(columns, 2).into_iter().map(|&at| &table.columns[at].name);
            names.map(|name| format!("{target}{name} = {}", proposed(name))).collect::<Vec<_>>().join(", ")
        };
        if self.schema.is_mysql() {
            return format!("{} ON DUPLICATE KEY UPDATE {list}", if aliased { " AS fresh" } else { "" });
        }
        let Some(key) = self.rng.choice(table.keys()) else { return " ON CONFLICT DO NOTHING".into() };
        let target = table.names(key, "");
        match self.rng.u8(..8) {
            0 => " ON CONFLICT DO NOTHING".into(),
            1 => format!(" ON CONFLICT ({target}) DO NOTHING"),
            2 => format!(" ON CONFLICT ({target}) DO UPDATE SET {list} WHERE {own}n < excluded.n"),
            3 if kind == Sqlite => {
                format!(" ON CONFLICT ({target}) DO NOTHING ON CONFLICT DO UPDATE SET {list}")
            }
            _ => format!(" ON CONFLICT ({target}) DO UPDATE SET {list}"),
        }
    }

    /// The rows of a single-table write: a condition, and perhaps the first few in some order.
    fn chosen_rows(&mut self) -> String {
        let table = self.table();
        if table.key.is_empty() || self.rng.percent(80) {
            return self.filter("");
        }
        if self.schema.is_mysql() {
            let rows = format!("{}{}", self.filter(""), self.total_order(""));
            self.unordered = false;
            return if self.rng.percent(70) { format!("{rows} LIMIT {}", self.number(3)) } else { rows };
        }
        self.unordered = true;
        format!(
            " WHERE ({}) IN (SELECT {} FROM {} s{}{} LIMIT {}{})",
            table.names(&table.key, ""),
            table.names(&table.key, "s."),
            table.name,
            self.filter("s."),
            self.total_order("s."),
            self.number(3),
            self.rng.maybe(if self.schema.kind == Postgres { 40 } else { 0 }, " FOR UPDATE SKIP LOCKED"),
        )
    }

    fn update(&mut self) -> String {
        let manner = match self.schema.kind {
            Postgres => "",
            Sqlite if self.table().resets_own_rows(self.at) => self.rng.maybe(15, " OR IGNORE"),
            Sqlite => *self.rng.pick(&["", "", "", "", "", "", " OR IGNORE", " OR REPLACE"]),
            _ => self.rng.maybe(15, " IGNORE"),
        };
        self.lenient = !manner.is_empty();
        let (list, rows) = (self.assignments("", None), self.chosen_rows());
        let returning = if self.schema.is_mysql() { String::new() } else { self.returning("") };
        format!("UPDATE{manner} {} SET {list}{rows}{returning}", self.table().name)
    }

    /// Deleting one row may remove another, or what keeps another from being deleted.
    fn note_deletion(&mut self, rows: &str) {
        let references = || self.schema.tables.iter().flat_map(|table| &table.references);
        let referring = references().filter(|reference| reference.parent == self.at).count();
        let is_own_parent = self.table().references.iter().any(|own| own.parent == self.at);
        self.entangled |= referring > 1 || is_own_parent;
        // MySQL cascades row by row. Under some plans a subquery sees that, and a sorted DELETE stops at the
        // first row that has gone.
        let sees_cascades =
            rows.contains("SELECT") && referring > 0 || rows.contains("ORDER BY") && is_own_parent;
        if self.schema.is_mysql() && sees_cascades {
            (self.unordered, self.entangled, self.lenient) = (true, true, true);
        }
    }

    fn delete(&mut self) -> String {
        let rows = self.chosen_rows();
        self.note_deletion(&rows);
        format!("DELETE FROM {}{rows}{}", self.table().name, self.returning(""))
    }

    /// A source `s` with at most one row for each row of `x`, and the condition that joins them.
    fn join(&mut self) -> (String, String) {
        self.unordered = true;
        let table = self.table();
        let Some(reference) = self.rng.choice(&table.references).filter(|_| self.rng.percent(60)) else {
            let source = self.rng.pick(&self.schema.tables);
            return (
                format!("(SELECT n AS m, count(*) AS n FROM {} GROUP BY 1) s", source.name),
                "s.m = x.n".into(),
            );
        };
        let parent = &self.schema.tables[reference.parent];
        // MySQL may read a row of the table after it has written it.
        self.lenient |= reference.parent == self.at && self.schema.is_mysql();
        self.entangled |= self.lenient;
        let (theirs, own) =
            (parent.names(&reference.parent_columns, "s."), table.names(&reference.columns, "x."));
        (format!("{} s", parent.name), format!("({theirs}) = ({own})"))
    }

    fn joined_update(&mut self) -> String {
        let (name, (source, on)) = (&self.table().name, self.join());
        let condition = self.condition("x.");
        if !self.schema.is_mysql() {
            let (list, returning) = (self.assignments("x.", Some("s.n")), self.returning("x."));
            return format!(
                "UPDATE {name} AS x SET {list} FROM {source} WHERE {on} AND {condition}{returning}"
            );
        }
        let list = if !source.starts_with('(') && self.rng.percent(40) {
            self.entangled = true;
            format!("x.n = {}, s.n = {}", self.number(12), self.number(12))
        } else {
            self.assignments("x.", Some("s.n"))
        };
        match self.rng.u8(..3) {
            0 => format!("UPDATE {name} x, {source} SET {list} WHERE {on} AND {condition}"),
            1 => format!("UPDATE {name} x LEFT JOIN {source} ON {on} SET {list} WHERE {condition}"),
            _ => format!("UPDATE {source} JOIN {name} AS x ON {on} SET {list} WHERE {condition}"),
        }
    }

    fn joined_delete(&mut self) -> String {
        let (name, (source, on)) = (&self.table().name, self.join());
        let condition = self.condition("x.");
        self.note_deletion(&condition);
        match self.schema.kind {
            Postgres => format!(
                "DELETE FROM {name} x USING {source} WHERE {on} AND {condition}{}",
                self.returning("x.")
            ),
            Sqlite => format!(
                "WITH w AS (SELECT s.* FROM {source}) \
                 DELETE FROM {name} AS x WHERE EXISTS (SELECT 1 FROM w s WHERE {on}) AND {condition}"
            ),
            _ => {
                let both = !source.starts_with('(') && self.rng.percent(30);
                self.entangled |= both;
                let targets = if both { "x, s" } else { "x" };
                let joined = format!(
                    "{name} x {}JOIN {source} ON {on} WHERE {condition}",
                    self.rng.maybe(30, "LEFT ")
                );
                if self.rng.bool() {
                    format!("DELETE {targets} FROM {joined}")
                } else {
                    format!("DELETE FROM {targets} USING {joined}")
                }
            }
        }
    }

    fn merge(&mut self) -> String {
        self.note_deletion("");
        let (table, (source, on)) = (self.table(), self.join());
        let mut sql = format!("MERGE INTO {} x USING {source} ON {on}", table.name);
        if self.rng.bool() {
            sql += &format!(" WHEN MATCHED AND {} THEN DELETE", self.condition("x."));
        }
        sql += &format!(" WHEN MATCHED THEN UPDATE SET {}", self.assignments("x.", Some("s.n")));
        if self.rng.bool() {
            let (columns, row) = (table.writable(), self.schema.row(self.at, self.rng));
            let values: Vec<_> = columns.iter().map(|&at| self.stored(at, row[at])).collect();
            let (n, names, values) = (self.number(4), table.names(&columns, ""), values.join(", "));
            sql += &format!(" WHEN NOT MATCHED AND s.n = {n} THEN INSERT ({names}) VALUES ({values})");
        }
        if self.postgres18 {
            sql += self.rng.maybe(25, " WHEN NOT MATCHED BY SOURCE AND x.n > 8 THEN DELETE");
            sql += self.rng.maybe(30, " RETURNING merge_action(), x.*");
        }
        sql
    }

    /// Writes two tables, or one and reads what it wrote.
    fn writing_cte(&mut self) -> String {
        let first = match self.rng.u8(..3) {
            0 => self.insert(),
            1 => self.update(),
            _ => self.delete(),
        };
        let first = first.split_once(" RETURNING ").map_or(&*first, |(write, _)| write);
        let with = format!("WITH w AS ({first} RETURNING n)");
        self.at = (self.at + 1) % self.schema.tables.len();
        self.unordered = true;
        let name = &self.table().name;
        match self.rng.u8(..4) {
            0 => format!("{with} SELECT count(*), sum(n) FROM w"),
            1 => {
                self.note_deletion("");
                format!("{with} DELETE FROM {name} WHERE n IN (SELECT n FROM w){}", self.returning(""))
            }
            2 => format!("{with} {}", self.insert()),
            _ => {
                let list = self.assignments("", Some("(SELECT max(n) FROM w)"));
                format!("{with} UPDATE {name} SET {list}{}{}", self.filter(""), self.returning(""))
            }
        }
    }

    fn read(&mut self) -> String {
        let table = self.table();
        let locks: &[_] = match self.schema.kind {
            Postgres => &["", " FOR UPDATE", " FOR SHARE", " FOR NO KEY UPDATE OF x", " FOR UPDATE NOWAIT"],
            MySql => &["", " FOR UPDATE", " FOR SHARE", " FOR UPDATE OF x", " FOR UPDATE SKIP LOCKED"],
            MariaDb => &["", " FOR UPDATE", " LOCK IN SHARE MODE", " FOR UPDATE NOWAIT"],
            Sqlite => &["", " FOR UPDATE", " FOR UPDATE"],
        };
        let lock = self.rng.pick(locks);
        if self.rng.percent(20) {
            let (other, filter) = (&self.other().name, self.filter("x."));
            return format!(
                "SELECT x.*, s.n FROM {} x JOIN {other} s ON s.n = x.n{filter}{lock}",
                table.name
            );
        }
        let mut sql = format!("SELECT * FROM {} x{}", table.name, self.filter("x."));
        if !table.key.is_empty() && self.rng.percent(40) {
            sql += &format!("{} LIMIT {}", self.total_order("x."), self.number(3));
        }
        sql + lock
    }
}
