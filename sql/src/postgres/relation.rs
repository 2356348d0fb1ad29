//! A table as PostgreSQL has it: its description for the engine, and the SQL for its images.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    Facts, Home, Routines,
    facts::Fact,
    join,
    keys::{Unchecked, UniqueIndex},
    quote,
    triggers::Triggers,
    types::{Comparison, Type},
};
use crate::{
    Refusal,
    rows::{Column, Event, Role, Table, TableName},
    text::Flavor,
};

/// Stands for the row in a probe's SQL. No name or expression can hold it.
pub(super) const ROW: &str = "\0";

/// A table, a partition, or something else that a statement can name.
#[derive(Debug, Default)]
pub struct Relation {
    /// Its number in the catalogue.
    pub oid: u32,
    /// The hash of the catalogue rows that this was read from.
    pub shape: i64,
    /// Its description. That of a partition is its whole table's.
    pub table: Arc<Table>,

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
    pub(super) probes: Vec<String>,
    pub(super) unchecked: Vec<Unchecked>,
    /// What the session's settings must be for a plain cast to give the right text.
    pub(super) needs: BTreeSet<&'static str>,
    /// For each exclusion constraint, a part of its key that is never NULL, and the parts that it leaves out.
    pub(super) exclusions: Vec<(usize, Vec<usize>)>,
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

impl Relation {
    /// Builds one from [`Facts::of_table`], unless the table is gone. `routines` must know [`Facts::calls`].
    pub fn new(oid: u32, shape: i64, facts: &Facts, routines: &Routines) -> Option<Self> {
        let about = facts.of("table").next()?;
        let name = table_name(about, 0);
        let mut relation = Self {
            oid,
            shape,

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
        relation.read_unchecked(&table, facts);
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

    fn read_obstacles(&self, table: &mut Table, about: Fact) {
        let name = &table.name;
        let grant = |rights: &str| {
            Refusal::new(
                format!("this account could not undo a write to {name}"),
                format!("grant it {rights} on the table"),
            )
        };
        let always = match about.text(2) {
            _ if crate::OWN_TABLES.contains(&name.name.as_str()) => {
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
            "r" | "p" if self.attributes.iter().any(|column| column.of.wraps_xml()) => Some(Refusal::new(
                format!("{name} has XML inside an array or a composite, which cannot be imaged exactly"),
                "give the XML a column of its own, or store it as text",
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

    /// As [`image`](Self::image), with NULL for the `omitted` columns, which are in order.
    pub(super) fn image_without(&self, home: &Home, row: &str, omitted: &[usize]) -> String {
        if omitted.is_empty() {
            return self.image(home, row);
        }
        let field = |at| if omitted.binary_search(&at).is_ok() { "NULL".to_owned() } else { self.field(at) };
        self.record(home, row, (0..self.width()).map(field))
    }

    /// As [`image`](Self::image), with only the values that identify the row.
    pub(super) fn identity_image(&self, home: &Home, row: &str) -> String {
        let identity = &self.table.identity;
        let field = |at| {
            if identity.parts.contains(&at) || identity.columns.contains(&at) {
                self.field(at)
            } else {
                "NULL".to_owned()
            }
        };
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

pub(super) fn table_name(fact: Fact, at: usize) -> TableName {
    TableName { schema: fact.text(at).to_owned(), name: fact.text(at + 1).to_owned() }
}
