//! Everything in the main database, at one schema version.

use std::sync::Arc;

use foldhash::HashMap;

use super::{
    catalog::{self, Answer, Reference, TableInfo},
    layout::Layout,
    write::Trigger,
};
use crate::{
    Refusal,
    rows::{Action, Referrer},
};

/// The main database's tables and views.
#[derive(Debug)]
pub struct Schema {
    /// `PRAGMA schema_version`, which every change to the schema raises.
    pub version: i64,
    /// By name in lower case. One that cannot be written holds the reason.
    objects: HashMap<String, Result<Object, Refusal>>,
}

/// A table or a view.
#[derive(Debug)]
pub(super) struct Object {
    /// A view has none.
    pub layout: Option<Arc<Layout>>,
    pub triggers: Vec<Trigger>,
    /// The foreign keys that act when its rows change, whether or not a connection enforces them, each
    /// with the columns that it refers to.
    pub cascades: Vec<(Reference, Vec<usize>)>,
}

impl Schema {
    /// Reads the four middle answers to [`CATALOG_SQL`](super::CATALOG_SQL).
    pub fn new(version: i64, answers: &[Answer; 4], enforces_foreign_keys: bool) -> Self {
        let tables = catalog::tables(answers);
        let objects = tables.iter().map(|(name, info)| (name.clone(), Object::new(info))).collect();
        let mut schema = Self { version, objects };
        let mut references: Vec<_> = tables.values().flat_map(|table| &table.references).collect();
        references.sort_by_key(|reference| &reference.child);
        for reference in references {
            schema.link(reference, enforces_foreign_keys);
        }
        schema
    }

    fn link(&mut self, reference: &Reference, enforced: bool) -> Option<()> {
        let parent = self.layout(&reference.parent)?.clone();
        if [reference.on_delete, reference.on_update] != [Action::None; 2] {
            let all = || (0..parent.table.columns.len()).collect();
            let columns = parent.referred_key(reference).map_or_else(all, |(key, _)| key.columns.clone());
            self.object_mut(&reference.parent)?.cascades.push((reference.clone(), columns));
        }
        let child = self.layout_mut(&reference.child).filter(|_| enforced)?;
        let referrer = Referrer {
            key: child.refer(reference, &parent)?,
            table: child.table.name.clone(),
            on_delete: reference.on_delete,
            on_update: reference.on_update,
        };
        self.layout_mut(&reference.parent)?.table_mut().referrers.push(referrer);
        Some(())
    }

    fn object_mut(&mut self, name: &str) -> Option<&mut Object> {
        self.objects.get_mut(name)?.as_mut().ok()
    }

    fn layout_mut(&mut self, name: &str) -> Option<&mut Layout> {
        self.object_mut(name)?.layout.as_mut().map(Arc::make_mut)
    }

    pub(super) fn object(&self, name: &str) -> Result<&Object, Refusal> {
        let object = self.objects.get(&name.to_ascii_lowercase()).ok_or_else(|| outside(name))?;
        object.as_ref().map_err(Refusal::clone)
    }

    /// The ordinary table with this name.
    pub fn layout(&self, name: &str) -> Option<&Arc<Layout>> {
        self.object(name).ok()?.layout.as_ref()
    }
}

/// Refuses a temporary or attached table.
pub(super) fn outside(name: impl std::fmt::Display) -> Refusal {
    Refusal::use_plain(format!("{name} is not a table of the pool's main database"))
}

impl Object {
    fn new(info: &TableInfo) -> Result<Self, Refusal> {
        let name = info.name.to_ascii_lowercase();
        let kind = match info.kind.as_str() {
            _ if name.starts_with("sqlite_") => Err("one of SQLite's own tables"),
            _ if crate::OWN_TABLES.contains(&name.as_str()) => Err("one of Tutti's own tables"),
            kind @ ("table" | "view") => Ok(kind),
            _ => Err("a virtual table or part of one, so its changes cannot be seen"),
        };
        let kind = kind.map_err(|what| Refusal::use_plain(format!("{} is {what}", info.name)))?;
        let triggers = info.triggers.iter().map(|(name, sql)| Trigger::read(name, &info.name, sql));
        let triggers = triggers.collect::<Result<Vec<_>, _>>()?;
        let stamps: Vec<_> = triggers.iter().flat_map(|trigger| trigger.stamps.clone()).collect();
        let layout = (kind == "table").then(|| Layout::new(info, &stamps)).transpose()?;
        Ok(Self { layout: layout.map(Arc::new), triggers, cascades: Vec::new() })
    }
}
