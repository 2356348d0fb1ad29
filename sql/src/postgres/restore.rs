//! Undoes one statement with one statement, so that foreign keys are checked only when all rows are back.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::{Relation, RowQuery, join, literal, quote};
use crate::rows::{Action, Change, Event, Image, Restoration, Role, Table, TableName, Value, pick};

/// The statement that writes a step's rows back.
#[derive(Debug, Default)]
pub struct Restore {
    /// Its one value lists how many rows each of its parts wrote. Its text is empty if there is no part.
    pub query: RowQuery,
    /// What that value should be.
    pub counts: String,
    /// Its updates must visit rows in the order given, which they do when sequential scans are off.
    pub ordered: bool,
    /// Triggers or foreign keys may alter what it writes, so it must be read back and [repaired](repairs).
    pub unsettled: bool,
}

/// The values of a referenced key that an undo moves, before and after.
type Moves<'a> = HashMap<(&'a TableName, &'a str), (HashSet<Vec<Value>>, HashSet<Vec<Value>>)>;

impl Restore {
    /// Plans `step`, whose tables are `relations`.
    pub fn new(step: &[Restoration], relations: &[Arc<Relation>]) -> Self {
        let moves = moves(step);
        let mut restore = Self {
            unsettled: !moves.is_empty()
                || may_be_altered(step)
                || relations.iter().any(|relation| relation.triggers.choosy),
            ..Self::default()
        };
        let (mut parts, mut counts) = (Vec::new(), Vec::new());
        // Deletes free unique values, and inserts take them.
        for event in [Event::Delete, Event::Update, Event::Insert] {
            for (restoration, relation) in step.iter().zip(relations) {
                let rows = restoration.rows.iter().filter(|row| row.event() == event);
                let held: Vec<_>;
                let rows: Vec<_> = if event == Event::Update && !moves.is_empty() {
                    held = rows.filter_map(|row| hold_back(&relation.table, row, &moves)).collect();
                    held.iter().collect()
                } else {
                    rows.collect()
                };
                if !rows.is_empty() {
                    parts.push(match event {
                        Event::Delete => restore.delete(relation, &rows),
                        Event::Update => restore.update(relation, &rows),
                        Event::Insert => restore.insert(relation, &restoration.insert_columns, &rows),
                    });
                    counts.push(rows.len().to_string());
                }
            }
        }
        if !parts.is_empty() {
            // Each part runs when it is counted.
            let counted = join((0..parts.len()).map(|n| format!("(SELECT count(*) FROM part{n})")), ", ");
            let parts = parts.iter().enumerate().map(|(n, part)| format!("part{n} AS ({part} RETURNING 1)"));
            restore.query.sql = format!("WITH {} SELECT concat_ws(' ', {counted})", join(parts, ", "));
        }
        restore.counts = counts.join(" ");
        restore
    }

    /// A statement that lets the routines of a tenant's table find their neighbours, if it has any.
    pub fn search_path(relation: &Relation) -> Option<String> {
        let schema = &relation.table.name.schema;
        (relation.triggers.watch.has_routines && schema != "public").then(|| {
            let path = format!(
                "concat_ws(', ', nullif(current_setting('search_path'), ''), {})",
                literal(&quote(schema))
            );
            format!("SELECT set_config('search_path', {path}, true)")
        })
    }

    /// Binds the rows' present identities, and then their wanted values at `columns`.
    fn bind(&mut self, identity: &[usize], columns: &[usize], rows: &[&Change]) -> String {
        let column = |at: usize, side: fn(&Change) -> &Option<Image>| {
            rows.iter().map(|row| side(row).as_ref().and_then(|image| image[at].clone())).collect()
        };
        let present = identity.iter().map(|&at| column(at, |row| &row.before));
        self.query.bind(present.chain(columns.iter().map(|&at| column(at, |row| &row.after))))
    }

    fn delete(&mut self, relation: &Relation, rows: &[&Change]) -> String {
        let source = self.bind(&relation.table.identity.columns, &[], rows);
        format!("DELETE FROM {} t USING {source} WHERE {}", relation.own_rows(), identifies(relation, "t"))
    }

    fn update(&mut self, relation: &Relation, rows: &[&Change]) -> String {
        let (table, target) = (&relation.table, relation.own_rows());
        let identity = &table.identity.columns;
        let columns: Vec<_> =
            table.stored_columns().filter(|&at| rows.iter().any(|row| row.alters(&[at]))).collect();
        let source = self.bind(identity, &columns, rows);
        let set = |(n, &at): (usize, &usize)| {
            format!(
                "{} = v.c{}::{}",
                quote(&table.columns[at].name),
                identity.len() + n,
                relation.attributes[at].of.sql
            )
        };
        let sets = join(columns.iter().enumerate().map(set), ", ");
        let in_a_key = |at: &usize| columns.contains(at) || table.columns[*at].role == Role::Generated;
        let moves_a_key =
            table.all_keys().any(|key| key.columns.is_empty() || key.columns.iter().any(in_a_key));
        if rows.len() == 1 || !moves_a_key {
            return format!("UPDATE {target} t SET {sets} FROM {source} WHERE {}", identifies(relation, "t"));
        }
        // Unique keys are checked row by row, so a value must be freed before the next row takes it.
        self.ordered = true;
        format!(
            "UPDATE {target} t SET {sets} FROM (SELECT v.*, found.* FROM {source}, LATERAL (SELECT r.tableoid AS \
             partition, r.ctid AS place FROM {target} r WHERE {} OFFSET 0) found OFFSET 0) v \
             WHERE t.ctid = v.place AND t.tableoid = v.partition",
            identifies(relation, "r")
        )
    }

    fn insert(&mut self, relation: &Relation, columns: &[usize], rows: &[&Change]) -> String {
        let source = self.bind(&[], columns, rows);
        let table = &relation.table;
        let values =
            columns.iter().enumerate().map(|(n, &at)| format!("v.c{n}::{}", relation.attributes[at].of.sql));
        format!(
            "INSERT INTO {} ({}) OVERRIDING SYSTEM VALUE SELECT {} FROM {source}",
            table.name.quoted(crate::text::Flavor::Postgres),
            join(columns.iter().map(|&at| quote(&table.columns[at].name)), ", "),
            join(values, ", ")
        )
    }
}

fn identifies(relation: &Relation, row: &str) -> String {
    let identity = &relation.table.identity.columns;
    let mut keys = relation.comparisons.iter().skip(relation.table.foreign_keys.len());
    relation.matches(row, identity, keys.find(|(columns, _)| columns == identity).map(|(_, how)| how))
}

/// The keys whose restoring sets off an `ON UPDATE` action.
fn moves(step: &[Restoration]) -> Moves<'_> {
    let mut moves = Moves::default();
    for Restoration { table, rows, .. } in step {
        let acting = table.referrers.iter().filter(|referrer| referrer.on_update != Action::None);
        for key in acting.filter_map(|referrer| table.key(&referrer.key)) {
            for row in rows.iter().filter(|row| row.alters(&key.columns)) {
                if let (Some(now), Some(wanted)) = (&row.before, &row.after) {
                    let (from, to) = moves.entry((&table.name, &key.name)).or_default();
                    from.insert(pick(now, &key.columns));
                    to.insert(pick(wanted, &key.columns));
                }
            }
        }
    }
    moves
}

/// Leaves a reference to a moving parent as it is, since the foreign key is about to act on it.
fn hold_back(table: &Table, row: &Change, moves: &Moves) -> Option<Change> {
    let (now, wanted) = (row.before.as_ref()?, row.after.as_ref()?);
    let mut held = wanted.clone();
    for fk in table.foreign_keys.iter().filter(|fk| fk.on_update != Action::None) {
        let Some((from, to)) = moves.get(&(&fk.parent, fk.parent_key.as_str())) else { continue };
        if from.contains(&pick(now, &fk.columns)) || to.contains(&pick(wanted, &fk.columns)) {
            // A row's own key must still move, even where it shares a column with the reference.
            let own_key = |at: &usize| {
                fk.parent == table.name
                    && table.key(&fk.parent_key).is_some_and(|key| key.columns.contains(at))
            };
            fk.columns.iter().filter(|at| !own_key(at)).for_each(|&at| held[at] = now[at].clone());
        }
    }
    let held = Change { before: Some(now.clone()), after: Some(held) };
    held.alters(&Vec::from_iter(table.stored_columns())).then_some(held)
}

fn may_be_altered(step: &[Restoration]) -> bool {
    let has = |restoration: &Restoration, event| restoration.rows.iter().any(|row| row.event() == event);
    let cascades = |restoration: &Restoration| {
        has(restoration, Event::Delete)
            && restoration.table.referrers.iter().any(|referrer| referrer.on_delete != Action::None)
    };
    step.iter().any(|restoration| restoration.table.has_triggers && has(restoration, Event::Insert))
        || (step.iter().any(cascades)
            && step.iter().any(|other| has(other, Event::Insert) || has(other, Event::Update)))
}

/// What is left to write of `restoration`, given the rows `found` by its restored keys.
pub fn repairs(restoration: &Restoration, relation: &Relation, found: &[Image]) -> Restoration {
    let table = &restoration.table;
    let found: HashMap<_, _> =
        found.iter().map(|image| (pick(image, &table.identity.columns), image)).collect();
    let repair = |row: &Change| {
        let wanted = row.after.as_ref()?;
        // What stamped the row may leave it alone the second time.
        let stamps_too = row.before.is_none() || relation.triggers.choosy;
        let Some(&now) = found.get(&pick(wanted, &table.identity.columns)) else {
            return Some(Change { before: None, after: Some(wanted.clone()) });
        };
        let mut after = now[..table.columns.len()].to_vec();
        let wrong =
            |at: &&usize| (stamps_too || table.columns[**at].role == Role::Data) && now[**at] != wanted[**at];
        let wrong: Vec<_> = restoration.insert_columns.iter().filter(wrong).collect();
        wrong.iter().for_each(|&&at| after[at] = wanted[at].clone());
        (!wrong.is_empty()).then(|| Change { before: Some(now.clone()), after: Some(after) })
    };
    Restoration {
        table: table.clone(),
        insert_columns: restoration.insert_columns.clone(),
        rows: restoration.rows.iter().filter_map(repair).collect(),
    }
}
