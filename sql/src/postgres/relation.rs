//! A table as PostgreSQL has it: its description for the engine, and the SQL for its images.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    Facts, Home, Routines,
    facts::Fact,
    join, quote,
    triggers::Triggers,
    types::{Comparison, Type},
};
use crate::{
    Refusal,
    rows::{Action, Change, Column, Event, ForeignKey, Key, Referrer, Role, Table, TableName},
    text::{Flavor, Tokens},
};

/// Stands for the row in a probe's SQL. No name or expression can hold it.
const ROW: &str = "\0";

/// A table, a partition, or something else that a statement can name.
#[derive(Debug, Default)]
pub struct Relation {
    /// Its number in the catalogue.
    pub oid: u32,
    /// The hash of the catalogue rows that this was read from.
    pub shape: i64,
    /// Its description. That of a partition is its whole table's.
    pub table: Arc<Table>,
    /// This account may read and lock all of its rows.
    pub readable: bool,
    /// Two rows may share an identity until their transaction commits.
    pub identity_is_deferrable: bool,
    pub(super) is_partition: bool,
    pub(super) is_partitioned: bool,
    pub(super) is_view: bool,
    /// Other tables inherit from it.
    pub(super) has_heirs: bool,
    pub(super) attributes: Vec<Attribute>,
    /// The columns in a partition's own order.
    pub(super) own_order: Vec<usize>,
    pub(super) unique_indexes: Vec<UniqueIndex>,
    pub(super) triggers: Triggers,
    /// How each foreign key, and then each key on plain columns, compares them.
    pub(super) comparisons: Vec<(Vec<usize>, Vec<Comparison>)>,
    probes: Vec<String>,
    /// What the session's settings must be for a plain cast to give the right text.
    needs: BTreeSet<&'static str>,
    /// For each exclusion constraint, a part of its key that is never NULL, and the parts that it leaves out.
    exclusions: Vec<(usize, Vec<usize>)>,
}

/// What PostgreSQL adds to a [`Column`].
#[derive(Debug, Clone, Default)]
pub(super) struct Attribute {
    pub of: Type,
    /// Its type as SQL, with any length or precision.
    pub declared: String,
    /// Its default, or what generates it.
    pub default: Option<String>,
    pub not_null: bool,
    /// `GENERATED ALWAYS AS IDENTITY`.
    pub always_identity: bool,
}

/// A unique index, as SQL on unqualified columns.
#[derive(Debug)]
pub(super) struct UniqueIndex {
    pub parts: Vec<(String, Comparison)>,
    pub filter: Option<String>,
    pub nulls_collide: bool,
}

impl Relation {
    /// Builds one from [`Facts::of_table`], unless the table is gone. `routines` must know [`Facts::calls`].
    pub fn new(oid: u32, shape: i64, facts: &Facts, routines: &Routines) -> Option<Self> {
        let about = facts.of("table").next()?;
        let name = table_name(about, 0);
        let mut relation = Self {
            oid,
            shape,
            readable: about.flag(8) && !about.flag(7),
            is_partition: about.flag(4),
            is_partitioned: about.text(2) == "p",
            is_view: about.text(2) == "v",
            has_heirs: about.flag(6),
            triggers: Triggers::read(facts, &name, |names| routines.judge(names)),
            ..Self::default()
        };
        let mut table = Table { name, has_triggers: relation.triggers.alter_rows, ..Table::default() };
        relation.read_columns(&mut table, facts);
        relation.read_references(&mut table, facts)?;
        relation.read_keys(&mut table, facts)?;
        for &at in &table.identity.columns {
            if table.columns[at].role == Role::Stamped {
                table.columns[at].role = Role::Data;
            }
        }
        relation.read_obstacles(&mut table, about);
        relation.table = Arc::new(table);
        Some(relation)
    }

    fn read_columns(&mut self, table: &mut Table, facts: &Facts) {
        for column in facts.of("column") {
            let (name, of) = (column.text(0).to_owned(), Type::read(facts, column.text(2)));
            let role = match column.flag(5) {
                true => Role::Generated,
                false if self.triggers.stamps.contains(&name) => Role::Stamped,
                false => Role::Data,
            };
            let encoding = of.encoding(column.number(3));
            table.columns.push(Column { name, id: column.number(1) as u32, encoding, role });
            self.needs.extend(of.needs());
            self.attributes.push(Attribute {
                declared: column.optional(9).unwrap_or(&of.sql).to_owned(),
                default: column.optional(8).map(str::to_owned),
                not_null: column.flag(4),
                always_identity: column.text(6) == "a",
                of,
            });
        }
        self.own_order = facts.of("own").filter_map(|column| table.column(column.text(0))).collect();
    }

    /// The position in an image of the value of `sql`.
    fn probe(&mut self, sql: String) -> usize {
        let at = self.probes.iter().position(|probe| *probe == sql).unwrap_or_else(|| {
            self.probes.push(sql);
            self.probes.len() - 1
        });
        self.attributes.len() + at
    }

    /// The position in an image of a column's value as `comparison` sees it.
    fn part(&mut self, table: &Table, column: usize, comparison: &Comparison) -> usize {
        let value = format!("{ROW}.{}", quote(&table.columns[column].name));
        let cast = (self.attributes[column].of.family() != comparison.of.family())
            .then(|| format!("{value}::{}", comparison.of.sql));
        self.needs.extend(comparison.of.needs());
        let probe = comparison.canonical(cast.as_ref().unwrap_or(&value)).or(cast);
        probe.map_or(column, |probe| self.probe(probe))
    }

    fn read_references(&mut self, table: &mut Table, facts: &Facts) -> Option<()> {
        for reference in facts.of("reference") {
            let parts: Vec<_> = facts.about("part", reference.text(1)).collect();
            let (on_delete, on_update) = (action(reference.text(8)), action(reference.text(9)));
            let key = key_name(&parts);
            if reference.flag(3) {
                let child = table_name(reference, 4);
                if !reference.flag(10) && on_delete != Action::None {
                    let cause = format!(
                        "deleting from {} changes {child}, whose rows this account cannot all read and lock",
                        table.name
                    );
                    let remedy =
                        "grant SELECT and UPDATE on it, and exempt the account from its row security";
                    table.obstacles.push((Event::Delete, Refusal::new(cause, remedy)));
                }
                table.referrers.push(Referrer { table: child, key: key.clone(), on_delete, on_update });
            }
            if reference.flag(2) {
                let column = |part: &Fact| {
                    let link =
                        facts.about("link", reference.text(0)).find(|link| link.text(2) == part.text(1))?;
                    table.column(link.text(1))
                };
                let columns: Vec<_> = parts.iter().map(column).collect::<Option<_>>()?;
                let comparisons: Vec<_> = parts.iter().map(|part| comparison(facts, *part)).collect();
                let parts =
                    columns.iter().zip(&comparisons).map(|(&at, how)| self.part(table, at, how)).collect();
                self.comparisons.push((columns.clone(), comparisons));
                let parent = table_name(reference, 6);
                table.foreign_keys.push(ForeignKey {
                    columns,
                    parts,
                    parent,
                    parent_key: key,
                    on_delete,
                    on_update,
                });
            }
        }
        Some(())
    }

    fn read_keys(&mut self, table: &mut Table, facts: &Facts) -> Option<()> {
        let mut indexes: Vec<_> = facts.of("index").filter(|index| index.flag(2)).collect();
        // The best identity first: one that is checked at once, and the primary key.
        indexes.sort_by_key(|index| (!index.flag(4), !index.flag(3)));
        for index in indexes {
            let parts: Vec<_> = facts.about("part", index.text(0)).collect();
            let comparisons: Vec<_> = parts.iter().map(|part| comparison(facts, *part)).collect();
            let columns: Option<Vec<_>> = parts.iter().map(|part| table.column(part.optional(1)?)).collect();
            let values: Vec<_> = values(index, &parts)?.into_iter().zip(comparisons.clone()).collect();
            let is_exclusion = index.flag(5);
            if !is_exclusion {
                let parts = values.clone();
                self.unique_indexes.push(UniqueIndex {
                    parts,
                    filter: index.optional(8).map(str::to_owned),
                    nulls_collide: index.flag(6),
                });
            }
            let columns = columns.filter(|_| index.optional(8).is_none() && (!is_exclusion || index.flag(3)));
            if columns.is_none() || is_exclusion {
                table.keys.push(self.computed_key(index, &parts, values));
            }
            let Some(columns) = columns else { continue };
            let key = Key {
                name: key_name(&parts),
                parts: columns.iter().zip(&comparisons).map(|(&at, how)| self.part(table, at, how)).collect(),
                nulls_collide: index.flag(6),
                columns: columns.clone(),
            };
            let identifies = index.flag(7) && columns.iter().all(|&at| self.attributes[at].not_null);
            if identifies && table.identity.columns.is_empty() {
                table.keys.retain(|other| other.name != key.name);
                (table.identity, self.identity_is_deferrable) = (key, !index.flag(4));
            } else if table.key(&key.name).is_none() {
                table.keys.push(key);
            }
            self.comparisons.push((columns, comparisons));
        }
        Some(())
    }

    /// The key of a partial index, an index on expressions, or an exclusion constraint. Of the last, only
    /// what it compares with `=` can be locked, so rows that agree on that take turns.
    fn computed_key(&mut self, index: Fact, parts: &[Fact], values: Vec<(String, Comparison)>) -> Key {
        let filter = index.optional(8).map(|predicate| format!(" WHERE {predicate}")).unwrap_or_default();
        let of_row = |value: &str| format!("(SELECT {value} FROM (SELECT {ROW}.*) tutti_row{filter})");
        let (mut locked, mut others) = (Vec::new(), Vec::new());
        for (part, (value, comparison)) in parts.iter().zip(values) {
            self.needs.extend(comparison.of.needs());
            let is_other = part.flag(6);
            let value = comparison.canonical(&value).filter(|_| !is_other).unwrap_or(value);
            // Inside a record, a NULL that collides differs from a row that the index leaves out.
            let value = if index.flag(6) { format!("ROW({value})") } else { value };
            if is_other { &mut others } else { &mut locked }.push(self.probe(of_row(&value)));
        }
        if index.flag(5) {
            let marker = self.probe(of_row(index.text(0)));
            locked.push(marker);
            self.exclusions.push((marker, others));
        }
        Key { name: index.text(1).to_owned(), parts: locked, ..Key::default() }
    }

    fn read_obstacles(&self, table: &mut Table, about: Fact) {
        let name = &table.name;
        let grant = |rights: &str| {
            Refusal::new(
                format!("this account could not undo a write to {name}"),
                format!("grant it {rights} on the table"),
            )
        };
        let always = match about.text(2) {
            _ if ["tutti_undo", "tutti_resource"].contains(&name.name.as_str()) => {
                Some(Refusal::use_plain(format!("{name} is Tutti's own table")))
            }
            "v" | "m" => Some(Refusal::new(format!("{name} is a view"), "write to its tables")),
            _ if about.flag(10) => Some(Refusal::new(
                format!("{name} keeps rows in another database"),
                "write them through an `AtPool` on that database",
            )),
            "r" | "p" if about.text(3) == "t" => Some(Refusal::new(
                format!("{name} is temporary, so no other connection could undo a write to it"),
                "use an ordinary table, or `pool.plain()`",
            )),
            "r" | "p" if about.flag(5) => {
                Some(Refusal::new(format!("{name} has rules, which rewrite statements"), "drop the rules"))
            }
            "r" | "p" if about.flag(7) => Some(Refusal::new(
                format!("row security may hide rows of {name} from the undo"),
                "use an account that owns the table or has BYPASSRLS",
            )),
            "r" | "p" => (!about.flag(8)).then(|| grant("SELECT and UPDATE")),
            _ => Some(Refusal::use_plain(format!("{name} is not a table"))),
        };
        let mut obstacles = Vec::from_iter(
            always.iter().flat_map(|refusal| Event::ALL.map(|event| (event, refusal.clone()))),
        );
        obstacles.extend((!about.flag(9)).then(|| (Event::Insert, grant("INSERT and DELETE"))));
        obstacles.extend(self.triggers.obstacles.clone());
        // An update that moves a row to another partition fires the delete and insert triggers.
        let moving = self.triggers.obstacles.first().filter(|_| self.is_partitioned);
        obstacles.extend(moving.map(|(_, refusal)| (Event::Update, refusal.clone())));
        table.obstacles.splice(0..0, obstacles);
    }

    /// How many values an image has.
    pub fn width(&self) -> usize {
        self.attributes.len() + self.probes.len()
    }

    /// The table as the target of Tutti's own statements, without the tables that inherit from it.
    pub(super) fn own_rows(&self) -> String {
        format!(
            "{}{}",
            if self.is_partitioned { "" } else { "ONLY " },
            self.table.name.quoted(Flavor::Postgres)
        )
    }

    fn is_whole_row(&self) -> bool {
        !self.is_partition && self.attributes.iter().all(|column| column.of.name != "xml")
    }

    pub(super) fn names_columns(&self) -> bool {
        !self.is_whole_row() || !self.probes.is_empty()
    }

    /// The image of the row that goes by `row`, as record text.
    pub(super) fn image(&self, home: &Home, row: &str) -> String {
        // With `*`, the statement survives a dropped column long enough to report that it is stale.
        if self.is_whole_row() {
            return self.record(home, row, [format!("{ROW}.*")].into_iter().chain(self.probes.clone()));
        }
        self.record(home, row, (0..self.width()).map(|at| self.field(at)))
    }

    /// As [`image`](Self::image), with only the values that name the row's lock.
    pub(super) fn identity_image(&self, home: &Home, row: &str) -> String {
        let field =
            |at| if self.table.identity.parts.contains(&at) { self.field(at) } else { "NULL".to_owned() };
        self.record(home, row, (0..self.width()).map(field))
    }

    fn field(&self, at: usize) -> String {
        match self.table.columns.get(at) {
            // XML's own output drops the declaration, and the cast does not.
            Some(column) if self.attributes[at].of.name == "xml" => {
                format!("{ROW}.{}::text", quote(&column.name))
            }
            Some(column) => format!("{ROW}.{}", quote(&column.name)),
            None => self.probes[at - self.attributes.len()].clone(),
        }
    }

    fn record(&self, home: &Home, row: &str, fields: impl Iterator<Item = String>) -> String {
        let record = format!("ROW({})", join(fields, ", ").replace(ROW, row));
        if self.needs.is_empty() {
            return format!("{record}::text");
        }
        let (plain, pinned) = (join(&self.needs, " AND "), home.call("tutti_text", &record));
        format!("CASE WHEN {plain} THEN {record}::text ELSE {pinned} END")
    }

    /// Makes an update that moves a row within an exclusion constraint count as a change of that key.
    pub fn mark_exclusions(&self, change: &mut Change) {
        for (marker, others) in &self.exclusions {
            let moved = change.alters(others)
                && !self.table.keys.iter().any(|key| key.parts.contains(marker) && change.alters(&key.parts));
            if let (true, Some(before), Some(_)) = (moved, &mut change.before, &change.after) {
                before[*marker] = None;
            }
        }
    }

    /// Whether this and `other` were read from the same state of the foreign keys between them.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let agree = |child: &Table, parent: &Table| {
            let declared = child.foreign_keys.iter().filter(|fk| fk.parent == parent.name);
            let seen = parent.referrers.iter().filter(|referrer| referrer.table == child.name);
            declared
                .map(|fk| (&fk.parent_key, fk.on_delete, fk.on_update))
                .eq(seen.map(|referrer| (&referrer.key, referrer.on_delete, referrer.on_update)))
        };
        agree(&self.table, &other.table) && agree(&other.table, &self.table)
    }
}

fn table_name(fact: Fact, at: usize) -> TableName {
    TableName { schema: fact.text(at).to_owned(), name: fact.text(at + 1).to_owned() }
}

fn action(code: &str) -> Action {
    match code {
        "c" => Action::Cascade,
        "n" => Action::SetNull,
        "d" => Action::SetDefault,
        _ => Action::None,
    }
}

/// The SQL of each part of an index.
fn values(index: Fact, parts: &[Fact]) -> Option<Vec<String>> {
    let listed = Tokens::read(index.text(9), Flavor::Postgres.syntax()).ok()?;
    let mut expressions =
        listed.split(listed.all(), ",").into_iter().map(|span| format!("({})", listed.text(span)));
    parts.iter().map(|part| part.optional(1).map(quote).or_else(|| expressions.next())).collect()
}

fn comparison(facts: &Facts, part: Fact) -> Comparison {
    Comparison {
        of: Type::read(facts, part.text(2)),
        collation: part.optional(4).map(|name| format!("{}.{}", quote(part.text(3)), quote(name))),
        loose: part.flag(5),
    }
}

/// A key on plain columns goes by their names, which a parent and its children see alike.
fn key_name(parts: &[Fact]) -> String {
    let name = |part: &Fact| match part.flag(5) {
        true => format!("{} collate {}", part.text(1), part.text(4)),
        false => part.text(1).to_owned(),
    };
    format!("({})", join(parts.iter().map(name), ", "))
}
