//! What the engine needs to know of a table.

use std::fmt;

use crate::{Refusal, text::Flavor};

/// A table's one spelling: the catalogue's.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TableName {
    /// PostgreSQL's schema. Empty where a database has only one.
    pub schema: String,
    /// The table's own name.
    pub name: String,
}

impl TableName {
    /// A table of a database that has no schemas.
    pub fn bare(name: impl Into<String>) -> Self {
        Self { schema: String::new(), name: name.into() }
    }

    /// The name as SQL.
    pub fn quoted(&self, flavor: Flavor) -> String {
        match self.schema.as_str() {
            "" => flavor.quote(&self.name),
            schema => format!("{}.{}", flavor.quote(schema), flavor.quote(&self.name)),
        }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.schema.is_empty() {
            f.write_str(&self.name)
        } else {
            write!(f, "{}.{}", self.schema, self.name)
        }
    }
}

/// A table.
///
/// An [`Image`](super::Image) of one of its rows holds a value for each of `columns`, in order, and then
/// any *probes* that the dialect adds: values computed by the server that are equal, byte for byte, whenever
/// the database finds two keys equal (a collation's weights, the expression of a unique index). The `parts`
/// of a key are positions in the image: the column itself where its bytes will do, or else a probe.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Table {
    /// Its name. A partition goes by the name of its root.
    pub name: TableName,
    /// Every column, hidden ones too.
    pub columns: Vec<Column>,
    /// What tells its rows apart; never NULL. With no columns, the table cannot be written.
    pub identity: Key,
    /// Its other unique keys, and any other columns that a foreign key refers to.
    pub keys: Vec<Key>,
    /// Its references to other rows.
    pub foreign_keys: Vec<ForeignKey>,
    /// The references to its rows.
    pub referrers: Vec<Referrer>,
    /// Triggers may alter what is written, so an undo reads its result back.
    pub has_triggers: bool,
    /// Why rows cannot be inserted, updated or deleted exactly.
    pub obstacles: Vec<(Event, Refusal)>,
}

/// What may happen to a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Event {
    /// It appears.
    Insert,
    /// It changes.
    Update,
    /// It disappears.
    Delete,
}

impl Event {
    /// All three.
    pub const ALL: [Self; 3] = [Self::Insert, Self::Update, Self::Delete];

    fn inverse(self) -> Self {
        match self {
            Self::Insert => Self::Delete,
            Self::Update => Self::Update,
            Self::Delete => Self::Insert,
        }
    }
}

/// A column.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Column {
    /// Its name in the catalogue.
    pub name: String,
    /// A number that survives renaming, or zero if the database has none.
    pub id: u32,
    /// How its values are encoded. An image is restored only to a column with the same encoding.
    pub encoding: String,
    /// Who decides its value.
    pub role: Role,
}

/// Who decides a column's value.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Role {
    /// Statements do.
    #[default]
    Data,
    /// It is computed from the others, and never restored or compared.
    Generated,
    /// A trigger or `ON UPDATE` overwrites it at every change, so a difference in it alone is no conflict.
    Stamped,
}

/// Columns whose values name a row.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Key {
    /// Names the key's locks. It must be the same in every process.
    pub name: String,
    /// Its columns; empty for an index on expressions.
    pub columns: Vec<usize>,
    /// Where its comparable values are in an image.
    pub parts: Vec<usize>,
    /// NULL is a value like any other. Otherwise a key with a NULL part conflicts with nothing.
    pub nulls_collide: bool,
}

/// A reference from a table's rows to a parent's.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ForeignKey {
    /// The referring columns, in the order of the parent's key.
    pub columns: Vec<usize>,
    /// Where its comparable values are in an image. They equal those of the parent's key.
    pub parts: Vec<usize>,
    /// The table referred to.
    pub parent: TableName,
    /// The [`Key::name`] of the key referred to.
    pub parent_key: String,
    /// What deleting the parent does.
    pub on_delete: Action,
    /// What changing the parent's key does.
    pub on_update: Action,
}

/// A foreign key, seen from the table that it refers to.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Referrer {
    /// The table that has the foreign key.
    pub table: TableName,
    /// The [`Key::name`] of the key referred to.
    pub key: String,
    /// What deleting a row does to those that refer to it.
    pub on_delete: Action,
    /// What changing the key does to them.
    pub on_update: Action,
}

/// What a foreign key does to the referring rows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Action {
    /// Nothing: `NO ACTION` or `RESTRICT`.
    #[default]
    None,
    /// They follow the parent.
    Cascade,
    /// Their columns become NULL.
    SetNull,
    /// Their columns take their defaults.
    SetDefault,
}

impl Action {
    /// Reads the standard spelling, such as `SET NULL`.
    pub fn from_sql(rule: &str) -> Self {
        match rule {
            "CASCADE" => Self::Cascade,
            "SET NULL" => Self::SetNull,
            "SET DEFAULT" => Self::SetDefault,
            _ => Self::None,
        }
    }
}

impl Table {
    /// Refuses `event` unless both it and its undo can be done exactly.
    pub fn allows(&self, event: Event) -> Result<(), Refusal> {
        if let Some((_, refusal)) =
            self.obstacles.iter().find(|(on, _)| [event, event.inverse()].contains(on))
        {
            return Err(refusal.clone());
        }
        if self.identity.columns.is_empty() {
            return Err(Refusal::new(
                format!("table {} has no key that tells its rows apart", self.name),
                "add a primary key, or a unique key on NOT NULL columns",
            ));
        }
        Ok(())
    }

    /// The identity, then the other keys.
    pub fn all_keys(&self) -> impl Iterator<Item = &Key> {
        std::iter::once(&self.identity).chain(&self.keys)
    }

    /// The key with this [`Key::name`].
    pub fn key(&self, name: &str) -> Option<&Key> {
        self.all_keys().find(|key| key.name == name)
    }

    /// The position of the column with exactly this name.
    pub fn column(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    /// The positions of the columns that an undo may write.
    pub fn stored_columns(&self) -> impl Iterator<Item = usize> + '_ {
        (0..self.columns.len()).filter(|&column| self.columns[column].role != Role::Generated)
    }

    /// The foreign keys of this table that refer to `key` of `parent`.
    pub fn references<'a>(
        &'a self,
        parent: &'a TableName,
        key: &'a str,
    ) -> impl Iterator<Item = &'a ForeignKey> {
        self.foreign_keys.iter().filter(move |fk| fk.parent == *parent && fk.parent_key == key)
    }
}
