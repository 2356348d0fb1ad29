//! One ordinary table: its keys, and the SQL that images its rows.

use std::sync::Arc;

use super::{
    SYNTAX,
    catalog::{IndexInfo, Reference, TableInfo},
    packed, quote,
    value::{Affinity, Collation},
};
use crate::{
    Refusal,
    rows::{Column, ForeignKey, Image, Key, Role, Table, TableName, Value},
    text::{Splice, Tokens},
};

const ROWID_NAMES: [&str; 3] = ["rowid", "_rowid_", "oid"];

/// What tells a table's rows apart from one transaction to the next. An undeclared rowid is a poor
/// choice, since SQLite reuses it and `VACUUM` may renumber it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Identity {
    /// The primary key of a `WITHOUT ROWID` table.
    WithoutRowid,
    /// An `INTEGER PRIMARY KEY`, which is the rowid.
    DeclaredRowid,
    /// Any other primary key that is `NOT NULL`.
    Key,
    /// A primary key that admits NULL, and a made-up column that holds the rowid of the rows that have one.
    NullableKey,
    /// The rowid, which every other column has to confirm.
    Keyless,
}

impl Identity {
    fn of(info: &TableInfo) -> Self {
        let mut key = info.columns.iter().filter(|column| column.key_position > 0).peekable();
        if info.without_rowid {
            Self::WithoutRowid
        } else if key.peek().is_none() {
            Self::Keyless
        } else if info.unique_indexes.iter().all(|index| !index.primary) {
            Self::DeclaredRowid
        } else if key.any(|column| column.nullable) {
            Self::NullableKey
        } else {
            Self::Key
        }
    }
}

/// How a table's rows are read and found.
#[derive(Debug, Clone)]
pub struct Layout {
    /// What the engine knows of it.
    pub table: Arc<Table>,
    /// SQL for each column, and for each further value that a probe needs.
    pub(super) selected: Vec<String>,
    /// Where each position of an image after the columns comes from, in `selected`.
    probes: Vec<(usize, Collation)>,
    /// What finds a row within one transaction: the rowid, or else the primary key. Each part has its
    /// position, and SQL that compares as its index does.
    pub(super) locator: Vec<(usize, String)>,
    pub(super) identity: Identity,
    /// The primary key, as SQL that compares as its index does.
    pub(super) primary_key: Vec<(usize, String)>,
    /// Conditions that find the rows with which a trigger's `NEW` shares a unique key.
    pub(super) collisions: Vec<String>,
    /// For each foreign key, its columns, and SQL that compares them as the parent does.
    pub(super) as_parents_compare: Vec<(Vec<usize>, Vec<String>)>,
    /// A constraint says `ON CONFLICT REPLACE`, and so deletes rows.
    pub(super) replaces: bool,
    /// A constraint has a conflict clause of any kind.
    pub(super) resolves: bool,
    /// Each column's affinity, and the name of its collation.
    types: Vec<(Affinity, String)>,
    /// The keys that a foreign key may refer to; the primary key is marked.
    parent_keys: Vec<(Key, bool)>,
}

impl Layout {
    /// Describes a table, without its references to others.
    pub(super) fn new(info: &TableInfo, stamps: &[String]) -> Result<Self, Refusal> {
        let tokens = Tokens::read(&info.sql, SYNTAX)?;
        let body = tokens.find(tokens.all(), &["("]).and_then(|at| tokens.inside(at)).unwrap_or_default();
        let collations = tokens.split(body, ",").into_iter().map(|definition| {
            let keyword = tokens.outer(definition).filter(|&at| tokens.is(at, "COLLATE")).last();
            keyword.and_then(|at| tokens.ident(at + 1)).unwrap_or_else(|| "BINARY".to_owned())
        });
        let affinities = info.columns.iter().map(|column| Affinity::of(&column.declared_type, info.strict));
        let mut layout = Self {
            table: Arc::new(Table { name: TableName::bare(&info.name), ..Table::default() }),
            selected: Vec::new(),
            probes: Vec::new(),
            locator: Vec::new(),
            identity: Identity::of(info),
            primary_key: Vec::new(),
            collisions: Vec::new(),
            as_parents_compare: Vec::new(),
            replaces: (tokens.all())
                .any(|at| tokens.is(at, "ON CONFLICT REPLACE") && !tokens.is(at - 1, "NULL")),
            resolves: tokens.all().any(|at| tokens.is(at, "ON CONFLICT")),
            types: affinities.zip(collations).collect(),
            parent_keys: Vec::new(),
        };
        for column in &info.columns {
            let is_stamp = stamps.iter().any(|stamp| stamp.eq_ignore_ascii_case(&column.name));
            let role = match (column.generated, is_stamp && column.key_position == 0) {
                (true, _) => Role::Generated,
                (_, true) => Role::Stamped,
                _ => Role::Data,
            };
            layout.add_column(&column.name, quote(&column.name), role);
        }
        if layout.has_rowid() {
            layout.add_rowid(info)?;
        }
        for index in &info.unique_indexes {
            layout.add_key(index, info.columns.len())?;
        }
        Ok(layout)
    }

    pub(super) fn has_rowid(&self) -> bool {
        self.identity != Identity::WithoutRowid
    }

    pub(super) fn table_mut(&mut self) -> &mut Table {
        Arc::make_mut(&mut self.table)
    }

    fn add_column(&mut self, name: &str, sql: String, role: Role) -> usize {
        let at = self.selected.len();
        let encoding = match self.types.get(at).map_or(Affinity::Numeric, |(affinity, _)| *affinity) {
            Affinity::Numeric => "numeric",
            Affinity::Real => "real",
            Affinity::Text => "text",
            Affinity::None => "any",
        };
        self.selected.push(sql);
        self.table_mut().columns.push(Column { name: name.into(), id: 0, encoding: encoding.into(), role });
        at
    }

    fn add_rowid(&mut self, info: &TableInfo) -> Result<(), Refusal> {
        let declared = 0..info.columns.len();
        let in_key: Vec<_> = declared.clone().filter(|&at| info.columns[at].key_position > 0).collect();
        let at = if self.identity == Identity::DeclaredRowid {
            in_key[0]
        } else {
            let name = ROWID_NAMES.into_iter().find(|name| self.column(name).is_none()).ok_or_else(|| {
                let cause = format!("columns of {} hide all three names of its rowid", info.name);
                Refusal::new(cause, "rename one of rowid, _rowid_ and oid, or add an INTEGER PRIMARY KEY")
            })?;
            self.add_column(name, quote(name), if in_key.is_empty() { Role::Data } else { Role::Stamped })
        };
        let rowid = self.selected[at].clone();
        let mut key =
            Key { name: "rowid".to_owned(), columns: vec![at], parts: vec![at], nulls_collide: false };
        match self.identity {
            Identity::DeclaredRowid => self.parent_keys.push((key.clone(), true)),
            Identity::Keyless => {
                key.columns.extend(declared.filter(|&at| self.table.columns[at].role == Role::Data))
            }
            Identity::NullableKey => {
                let tests: Vec<_> =
                    in_key.iter().map(|&at| format!("{} IS NULL", self.selected[at])).collect();
                let sql = format!("iif({}, {rowid}, NULL)", tests.join(" OR "));
                key.columns = vec![self.add_column("(rowid of a NULL key)", sql.clone(), Role::Generated)];
                key.parts = vec![self.probe(sql, Collation::Binary)];
            }
            Identity::Key | Identity::WithoutRowid => {}
        }
        self.table_mut().identity = key;
        self.collisions.push(format!("{rowid} = NEW.{rowid}"));
        self.locator.push((at, rowid));
        Ok(())
    }

    fn add_key(&mut self, index: &IndexInfo, declared_columns: usize) -> Result<(), Refusal> {
        let (expressions, condition) = read_index(&index.sql)?;
        // An expression may fail on a row that the index leaves out.
        let if_indexed =
            |sql: &str| condition.as_ref().map_or(sql.to_owned(), |test| format!("iif({test}, {sql}, NULL)"));
        let mut key = Key { name: index.name.clone(), ..Key::default() };
        let mut collision = Vec::from_iter(condition.clone());
        let mut may_be_parent = condition.is_none();
        for (term, (column, collation)) in index.terms.iter().enumerate() {
            let collation = Collation::named(collation).ok_or_else(|| {
                let cause =
                    format!("a unique key of {} uses the custom collation {collation}", self.table.name);
                Refusal::new(cause, "use BINARY, NOCASE or RTRIM, on an expression if need be")
            })?;
            let Some(at) = *column else {
                let sql = expressions.get(term).ok_or_else(|| Refusal::unreadable(&index.name))?;
                key.parts.push(self.probe(if_indexed(sql), collation));
                let columns = self.selected[..declared_columns].iter();
                let new = columns.map(|name| format!("NEW.{name} AS {name}")).collect::<Vec<_>>().join(", ");
                let value = format!("(SELECT {} FROM (SELECT {new}))", if_indexed(sql));
                collision.push(format!("{sql} = {value} COLLATE {}", collation.name()));
                continue;
            };
            let compared = self.collated(at, collation);
            may_be_parent &= compared == self.selected[at];
            collision.push(format!("{compared} = NEW.{}", self.selected[at]));
            self.primary_key.extend(index.primary.then_some((at, compared)));
            key.columns.push(at);
            key.parts.push(self.probe(self.selected[at].clone(), collation));
        }
        if key.columns.len() < key.parts.len() || condition.is_some() {
            key.columns.clear();
        }
        key.parts.extend(condition.is_some().then(|| self.probe(if_indexed("1"), Collation::Binary)));
        self.collisions.push(collision.join(" AND "));
        self.parent_keys.extend(may_be_parent.then(|| (key.clone(), index.primary)));
        if index.primary && !self.has_rowid() {
            self.locator = self.primary_key.clone();
        }
        let is_nullable = self.identity == Identity::NullableKey;
        let table = self.table_mut();
        if index.primary && is_nullable {
            table.identity.columns.splice(..0, key.columns.clone());
            table.identity.parts.splice(..0, key.parts.clone());
        }
        match index.primary && !is_nullable {
            true => table.identity = key,
            false => table.keys.push(key),
        }
        Ok(())
    }

    fn collated(&self, column: usize, collation: Collation) -> String {
        match self.types[column].1.eq_ignore_ascii_case(collation.name()) {
            true => self.selected[column].clone(),
            false => format!("{} COLLATE {}", self.selected[column], collation.name()),
        }
    }

    /// Adds the comparable form of `sql` to the image, and gives its position.
    fn probe(&mut self, sql: String, collation: Collation) -> usize {
        let source = self.selected.iter().position(|selected| *selected == sql).unwrap_or_else(|| {
            self.selected.push(sql);
            self.selected.len() - 1
        });
        self.probes.push((source, collation));
        self.table.columns.len() + self.probes.len() - 1
    }

    /// The key of this table that `reference` means, and the referring columns in that key's order.
    pub(super) fn referred_key<'r>(&self, reference: &'r Reference) -> Option<(&Key, Vec<&'r String>)> {
        let mut keys = self.parent_keys.iter().filter(|(key, _)| key.columns.len() == reference.from.len());
        if reference.to.is_empty() {
            return keys.find(|(_, primary)| *primary).map(|(key, _)| (key, reference.from.iter().collect()));
        }
        let from = |&at: &usize| {
            let pair = reference.to.iter().zip(&reference.from).find(|(to, _)| self.column(to) == Some(at));
            pair.map(|(_, from)| from)
        };
        keys.find_map(|(key, _)| Some((key, key.columns.iter().map(from).collect::<Option<_>>()?)))
    }

    /// Adds a foreign key, and gives the name of the parent's key. SQLite itself rejects any write that
    /// involves one that does not fit its parent.
    pub(super) fn refer(&mut self, reference: &Reference, parent: &Self) -> Option<String> {
        let (key, from) = parent.referred_key(reference)?;
        let columns: Vec<_> = from.iter().map(|name| self.column(name)).collect::<Option<_>>()?;
        let (mut parts, mut compared) = (Vec::new(), Vec::new());
        for (&at, &in_parent) in columns.iter().zip(&key.columns) {
            let (affinity, collation) = &parent.types[in_parent];
            let collation = Collation::named(collation).unwrap_or(Collation::Binary);
            let converted = affinity.convert(&self.selected[at], self.types[at].0);
            compared.push(match &converted {
                Some(sql) => format!("{sql} COLLATE {}", collation.name()),
                None => self.collated(at, collation),
            });
            parts.push(self.probe(converted.unwrap_or_else(|| self.selected[at].clone()), collation));
        }
        self.as_parents_compare.push((columns.clone(), compared));
        self.table_mut().foreign_keys.push(ForeignKey {
            columns,
            parts,
            parent: parent.table.name.clone(),
            parent_key: key.name.clone(),
            on_delete: reference.on_delete,
            on_update: reference.on_update,
        });
        Some(key.name.clone())
    }

    pub(super) fn column(&self, name: &str) -> Option<usize> {
        self.table.columns.iter().position(|column| column.name.eq_ignore_ascii_case(name))
    }

    /// Whether assigning to the columns with these names may change the one at `at`.
    pub(super) fn may_change(&self, assigned: &[String], at: usize) -> bool {
        let is_rowid = self.has_rowid() && self.locator[0].0 == at;
        self.table.columns[at].role == Role::Generated
            || assigned.iter().any(|name| self.column(name).map_or(is_rowid, |column| column == at))
    }

    /// Whether assigning to these columns may give a row another rowid or primary key.
    pub(super) fn may_move(&self, assigned: &[String]) -> bool {
        self.locator.iter().any(|&(at, _)| self.may_change(assigned, at))
    }

    /// Whether assigning to these columns may break a unique key.
    pub(super) fn may_collide(&self, assigned: &[String]) -> bool {
        let changes =
            |key: &Key| key.columns.is_empty() || key.columns.iter().any(|&at| self.may_change(assigned, at));
        self.may_move(assigned)
            || self.primary_key.iter().any(|&(at, _)| self.may_change(assigned, at))
            || self.table.keys.iter().any(changes)
    }

    /// The table's name as SQL.
    pub(super) fn name(&self) -> String {
        format!("main.{}", quote(&self.table.name.name))
    }

    /// Whether queries give its rows packed. Columns without affinity rule that out.
    pub(super) fn packs(&self) -> bool {
        self.types.iter().all(|(affinity, _)| *affinity != Affinity::None)
    }

    /// The select list of a query whose rows [`images`](Self::images) takes.
    pub(super) fn query_list(&self) -> String {
        self.query_list_without(&[])
    }

    /// The same, with NULL for the `omitted` columns, which are in order.
    pub(super) fn query_list_without(&self, omitted: &[usize]) -> String {
        if self.packs() { packed::list(self.values(omitted)) } else { self.list_without(omitted) }
    }

    /// Adds the images that one row of a query holds; `None` if it is not such a row.
    pub fn images(&self, row: Vec<Value>, images: &mut Vec<Image>) -> Option<()> {
        packed::rows(row, self.packs(), |row| {
            images.push(self.image(row));
            Some(())
        })
    }

    /// The select list whose rows [`image`](Self::image) takes.
    pub(super) fn list(&self) -> String {
        self.list_without(&[])
    }

    pub(super) fn list_without(&self, omitted: &[usize]) -> String {
        self.values(omitted).collect::<Vec<_>>().join(", ")
    }

    fn values<'a>(&'a self, omitted: &'a [usize]) -> impl Iterator<Item = &'a str> {
        // Computing a column costs time and may fail, and only a key has any use for it.
        let is_needless = |at: usize| {
            let is_computed = self.table.columns.get(at).is_some_and(|column| column.role == Role::Generated);
            (is_computed || omitted.binary_search(&at).is_ok())
                && self.probes.iter().all(|&(source, _)| source != at)
        };
        let sql = move |at| if is_needless(at) { "NULL" } else { self.selected[at].as_str() };
        (0..self.selected.len()).map(sql)
    }

    /// The locator, as the left side of a comparison.
    pub(super) fn located(&self) -> String {
        self.locator.iter().map(|(_, sql)| sql.as_str()).collect::<Vec<_>>().join(", ")
    }

    /// Makes an image of a selected row.
    pub(super) fn image(&self, mut row: Vec<Value>) -> Image {
        row.resize(self.selected.len(), None);
        for &(source, collation) in &self.probes {
            row.push(collation.comparable(&row[source]));
        }
        row.drain(self.table.columns.len()..self.selected.len());
        row
    }
}

/// The terms of `CREATE INDEX`, and its `WHERE` condition.
fn read_index(sql: &str) -> Result<(Vec<String>, Option<String>), Refusal> {
    let tokens = Tokens::read(sql, SYNTAX)?;
    let Some(opening) = tokens.find(tokens.all(), &["("]) else { return Ok((Vec::new(), None)) };
    let closed = tokens.skip(opening);
    // The table will go by other names.
    let mut unqualified = Splice::new(&tokens);
    for at in tokens.all().filter(|&at| tokens.is(at + 1, ".")) {
        unqualified.replace(at..at + 2, "");
    }
    let bracketed = |span| format!("({})", unqualified.render(span));
    let terms = tokens.split(opening + 1..closed - 1, ",").into_iter().map(|term| {
        let is_ordered = tokens.is_any(term.end - 1, &["ASC", "DESC"]);
        bracketed(term.start..term.end - usize::from(is_ordered))
    });
    Ok((terms.collect(), tokens.is(closed, "WHERE").then(|| bracketed(closed + 1..tokens.all().end))))
}
