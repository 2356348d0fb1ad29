//! Follows foreign-key actions, for databases that do not report the rows which those change.

use std::{collections::VecDeque, sync::Arc};

use foldhash::{HashMap, HashSet};
use tutti_sql::{
    Refusal,
    rows::{Action, Change, Changes, Event, ForeignKey, Image, Key, Role, Table, TableName, Value, pick},
};

use crate::dialect::{Dialect, Failure, Fallible, Session};

/// What a statement may do to some rows.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Effect {
    /// Delete them.
    Delete,
    /// Assign to these columns.
    Update(Vec<usize>),
}

impl Effect {
    /// What this does, through a foreign key on `key` with these actions, to the rows that refer to `table`.
    fn action(&self, table: &Table, key: &Key, on_delete: Action, on_update: Action) -> Action {
        // A trigger or a generating expression can change a column that the statement does not name.
        let may_change = |set: &[usize], at: &usize| {
            set.contains(at) || table.has_triggers || table.columns[*at].role != Role::Data
        };
        match self {
            Self::Delete => on_delete,
            Self::Update(set) if key.columns.iter().any(|at| may_change(set, at)) => on_update,
            Self::Update(_) => Action::None,
        }
    }

    /// The tables that this may change through foreign keys on `table`, each with the key referred to.
    fn spreads_to<'t>(&self, table: &'t Table) -> Vec<(&'t TableName, &'t Key)> {
        let mut reached = Vec::new();
        for referrer in &table.referrers {
            let Some(key) = table.key(&referrer.key) else { continue };
            let acts = self.action(table, key, referrer.on_delete, referrer.on_update) != Action::None;
            if acts && !reached.contains(&(&referrer.table, key)) {
                reached.push((&referrer.table, key));
            }
        }
        reached
    }

    /// Whether foreign keys may carry this from `table` to other rows.
    pub fn cascades(&self, table: &Table) -> bool {
        !self.spreads_to(table).is_empty()
    }

    /// What this does through `fk` of `child`, if anything; or why that cannot be undone.
    fn through(
        &self,
        parent: &Table,
        key: &Key,
        child: &Table,
        fk: &ForeignKey,
    ) -> Result<Option<Self>, Refusal> {
        let effect = match (self.action(parent, key, fk.on_delete, fk.on_update), self) {
            (Action::None, _) => return Ok(None),
            (Action::Cascade, Self::Delete) => Self::Delete,
            (Action::SetDefault, _) if fk.columns.iter().any(|at| child.identity.columns.contains(at)) => {
                let cause = format!("SET DEFAULT would change the primary key of {}", child.name);
                return Err(Refusal::new(cause, "update those rows yourself first, and use NO ACTION"));
            }
            _ => Self::Update(fk.columns.clone()),
        };
        child.allows(if effect == Self::Delete { Event::Delete } else { Event::Update })?;
        Ok(Some(effect))
    }

    /// Refuses this if it may reach a table whose changes cannot be undone. It reads no rows.
    pub async fn check<DB: Dialect>(self, session: &mut Session<'_, DB>, table: &Arc<Table>) -> Fallible<()> {
        let mut seen = HashSet::default();
        let mut queue = vec![(table.clone(), self)];
        while let Some((parent, effect)) = queue.pop() {
            for (name, key) in effect.spreads_to(&parent) {
                let child = DB::table(session, name).await?.ok_or(Failure::Stale)?;
                for fk in child.references(&parent.name, &key.name) {
                    let next = effect.through(&parent, key, &child, fk)?;
                    let next = next.filter(|next| seen.insert((name.clone(), next.clone())));
                    queue.extend(next.map(|next| (child.clone(), next)));
                }
            }
        }
        Ok(())
    }
}

/// The rows that a statement may change through foreign keys, imaged and locked before it runs.
#[derive(Default)]
pub struct Cascade {
    rows: Vec<Watched>,
    by_identity: HashMap<(TableName, Vec<Value>), usize>,
    links: Vec<Link>,
}

/// Two watched rows, between which a changed key is copied.
struct Link {
    parent: usize,
    child: usize,
    /// Each of the parent's columns, with the child's.
    columns: Arc<[(usize, usize)]>,
}

struct Watched {
    table: Arc<Table>,
    before: Image,
    followed: Vec<Effect>,
    /// A foreign key leads to it, so the statement's own result may not be the last word on it.
    reached: bool,
}

impl Cascade {
    fn watch(&mut self, table: &Arc<Table>, before: &Image) -> usize {
        let identity = (table.name.clone(), pick(before, &table.identity.columns));
        *self.by_identity.entry(identity).or_insert_with(|| {
            self.rows.push(Watched {
                table: table.clone(),
                before: before.clone(),
                followed: Vec::new(),
                reached: false,
            });
            self.rows.len() - 1
        })
    }

    /// Before the write: finds what `effect` on these locked rows of `table` would reach.
    pub async fn follow<DB: Dialect>(
        &mut self,
        session: &mut Session<'_, DB>,
        table: &Arc<Table>,
        rows: &[Image],
        effect: Effect,
    ) -> Fallible<()> {
        if !effect.cascades(table) {
            return Ok(());
        }
        let start: Vec<_> = rows.iter().map(|image| self.watch(table, image)).collect();
        let mut queue = VecDeque::from([(table.clone(), effect, start)]);
        while let Some((parent, effect, mut rows)) = queue.pop_front() {
            rows.retain(|&row| !self.rows[row].followed.contains(&effect));
            rows.iter().for_each(|&row| self.rows[row].followed.push(effect.clone()));
            for (name, key) in effect.spreads_to(&parent) {
                let named = rows.iter().map(|&row| (row, &self.rows[row].before));
                let named = named.filter(|(_, image)| key.columns.iter().all(|&at| image[at].is_some()));
                let (parents, values): (HashMap<_, _>, Vec<_>) = named
                    .map(|(row, image)| ((pick(image, &key.parts), row), pick(image, &key.columns)))
                    .unzip();
                if values.is_empty() {
                    continue;
                }
                let child = DB::table(session, name).await?.ok_or(Failure::Stale)?;
                for fk in child.references(&parent.name, &key.name) {
                    let Some(next) = effect.through(&parent, key, &child, fk)? else { continue };
                    let copies = effect != Effect::Delete && fk.on_update == Action::Cascade;
                    let columns: Arc<[_]> =
                        key.columns.iter().copied().zip(fk.columns.iter().copied()).collect();
                    let mut found = Vec::new();
                    for image in DB::fetch(session, &child, &fk.columns, &values).await? {
                        let row = self.watch(&child, &image);
                        self.rows[row].reached = true;
                        if copies {
                            let from = parents.get(&pick(&image, &fk.parts)).ok_or_else(|| lost(&child))?;
                            self.links.push(Link { parent: *from, child: row, columns: columns.clone() });
                        }
                        found.push(row);
                    }
                    queue.push_back((child.clone(), next, found));
                }
            }
        }
        Ok(())
    }

    fn position(&self, table: &Table, before: &Image) -> Option<usize> {
        self.by_identity.get(&(table.name.clone(), pick(before, &table.identity.columns))).copied()
    }

    /// After the write: adds what foreign keys did to the statement's own `changes`.
    pub async fn finish<DB: Dialect>(
        self,
        session: &mut Session<'_, DB>,
        changes: &mut Vec<Changes>,
    ) -> Fallible<()> {
        if !self.rows.iter().any(|row| row.reached) {
            return Ok(());
        }
        let mut expected: Vec<_> = self.rows.iter().map(|row| Some(row.before.clone())).collect();
        let mut listed = HashMap::default();
        let mut taken = HashSet::default();
        for (group, Changes { table, rows }) in changes.iter().enumerate() {
            for (index, change) in rows.iter().enumerate() {
                if let Some(row) = change.before.as_ref().and_then(|before| self.position(table, before)) {
                    expected[row] = change.after.clone();
                    listed.insert(row, (group, index));
                }
                taken.extend(
                    change
                        .after
                        .iter()
                        .map(|after| (table.name.clone(), pick(after, &table.identity.columns))),
                );
            }
        }
        self.copy_keys(&mut expected);

        let mut tables: Vec<&Arc<Table>> = Vec::new();
        for row in self.rows.iter().filter(|row| row.reached) {
            if tables.iter().all(|table| table.name != row.table.name) {
                tables.push(&row.table);
            }
        }
        for table in tables {
            let identity = |image: &Image| pick(image, &table.identity.columns);
            let rows = (0..self.rows.len())
                .filter(|&row| self.rows[row].reached && self.rows[row].table.name == table.name);
            let (rows, keys): (Vec<_>, Vec<_>) =
                rows.filter_map(|row| Some((row, identity(expected[row].as_ref()?)))).unzip();
            let found = DB::fetch(session, table, &table.identity.columns, &keys).await?;
            let mut found: HashMap<_, _> = found.into_iter().map(|image| (identity(&image), image)).collect();
            let group =
                changes.iter().position(|group| group.table.name == table.name).unwrap_or_else(|| {
                    changes.push(Changes { table: table.clone(), rows: Vec::new() });
                    changes.len() - 1
                });
            for (row, key) in rows.into_iter().zip(keys) {
                let watched = &self.rows[row];
                // The statement itself may have put another row where a deleted one was.
                let replaced = !listed.contains_key(&row)
                    && watched.followed.contains(&Effect::Delete)
                    && taken.contains(&(table.name.clone(), key.clone()));
                let after = found.remove(&key).filter(|_| !replaced);
                if after.is_none() && !watched.followed.contains(&Effect::Delete) {
                    return Err(lost(table));
                }
                match listed.get(&row) {
                    Some(&(group, index)) => changes[group].rows[index].after = after,
                    None => changes[group].rows.push(Change { before: Some(watched.before.clone()), after }),
                }
            }
        }
        Ok(())
    }

    /// Works out where `ON UPDATE CASCADE` has moved each row, since that may change its identity.
    fn copy_keys(&self, expected: &mut [Option<Image>]) {
        let mut settled = false;
        while !std::mem::replace(&mut settled, true) {
            for Link { parent, child, columns } in &self.links {
                for &(from, to) in columns.iter() {
                    let Some(value) = expected[*parent].as_ref().map(|image| image[from].clone()) else {
                        continue;
                    };
                    let Some(image) = &mut expected[*child] else { continue };
                    let unmoved = image[to] == self.rows[*child].before[to];
                    if unmoved && value != self.rows[*parent].before[from] && value != image[to] {
                        image[to] = value;
                        settled = false;
                    }
                }
            }
        }
    }
}

fn lost(table: &Table) -> Failure {
    let cause = format!("a cascade moves rows of {} to keys that cannot be followed", table.name);
    Refusal::new(cause, "give the referring columns the same type and collation as their parent's").into()
}
