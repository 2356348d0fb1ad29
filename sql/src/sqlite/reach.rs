//! Which tables a write may change, through triggers, foreign keys and `REPLACE`.

use std::{collections::VecDeque, sync::Arc};

use foldhash::HashSet;

use super::{
    layout::Layout,
    schema::{Object, Schema},
    write::{Trigger, Write},
};
use crate::{
    Refusal,
    rows::{Action, Event},
};

/// What may happen in one table.
#[derive(Debug)]
pub(super) struct Watch {
    pub layout: Arc<Layout>,
    pub events: HashSet<Event>,
    /// An update may change a row's rowid or primary key.
    pub moves: bool,
    /// A row may be skipped because of another one, which is then locked.
    pub skips: bool,
}

/// All that a write may do. When in doubt, it does more.
#[derive(Debug, Default)]
pub(super) struct Reach<'s> {
    /// The statement's own table first.
    pub tables: Vec<Watch>,
    /// The write itself, and each one that it causes.
    pub writes: HashSet<Write>,
    /// It causes another write, be that only the same one again through a foreign key to its own table.
    pub spreads: bool,
    pub triggers: Vec<&'s Trigger>,
    /// `REPLACE` may delete rows. Triggers see those only under `PRAGMA recursive_triggers`.
    pub evicts: bool,
    /// The user's triggers that such a deletion would set off.
    awakened: Vec<&'s Trigger>,
}

impl<'s> Reach<'s> {
    pub fn of(schema: &'s Schema, write: &Write) -> Result<Self, Refusal> {
        let reach = Self::walk(schema, [write.clone()].into())?;
        let mut changed = reach.awakened.first().copied();
        for &trigger in reach.triggers.iter().filter(|_| reach.evicts) {
            let again = Self::walk(schema, caused(trigger, write).collect())?.triggers.contains(&trigger);
            changed = changed.or(again.then_some(trigger));
        }
        match changed {
            Some(Trigger { name, table, .. }) => Err(Refusal::new(
                format!(
                    "watching what REPLACE deletes would change how often trigger {name} on {table} runs"
                ),
                "use ON CONFLICT … DO UPDATE, or delete the rows first",
            )),
            None => Ok(reach),
        }
    }

    fn walk(schema: &'s Schema, mut queue: VecDeque<Write>) -> Result<Self, Refusal> {
        let mut reach = Self::default();
        while let Some(write) = queue.pop_front() {
            if !reach.writes.insert(write.clone()) {
                continue;
            }
            let object = schema.object(&write.table).map_err(|refusal| reach.blame(&write, refusal))?;
            for trigger in object.triggers.iter().filter(|trigger| trigger.fires(&write)) {
                reach.triggers.push(trigger);
                queue.extend(caused(trigger, &write));
            }
            if write.event == Event::Insert && !write.assigned.is_empty() {
                queue.push_back(Write::new(&write.table, Event::Update, write.assigned.clone()));
            }
            if let Some(layout) = &object.layout {
                queue.extend(reach.watch(object, layout, &write));
                queue.extend(cascades(object, layout, &write));
            }
            reach.spreads |= !queue.is_empty();
        }
        Ok(reach)
    }

    /// Notes a write to a table, and gives the deletion that makes room for it, if there may be one.
    fn watch(&mut self, object: &'s Object, layout: &Arc<Layout>, write: &Write) -> Option<Write> {
        let known = self.tables.iter().position(|watch| Arc::ptr_eq(&watch.layout, layout));
        let index = known.unwrap_or_else(|| {
            let events = HashSet::default();
            self.tables.push(Watch { layout: layout.clone(), events, moves: false, skips: false });
            self.tables.len() - 1
        });
        let updates = write.event == Event::Update;
        let collides = write.event == Event::Insert || (updates && layout.may_collide(&write.assigned));
        let watch = &mut self.tables[index];
        watch.events.insert(write.event);
        watch.moves |= updates && layout.may_move(&write.assigned);
        watch.skips |= collides && (write.resolves || layout.resolves);
        (collides && (write.replaces || layout.replaces)).then(|| {
            self.evicts = true;
            self.awakened.extend(object.triggers.iter().filter(|trigger| trigger.event == Event::Delete));
            Write::new(&write.table, Event::Delete, Vec::new())
        })
    }

    /// Names the trigger, if it is one that leads to a refused table.
    fn blame(&self, write: &Write, refusal: Refusal) -> Refusal {
        let writes_it = |trigger: &&&Trigger| trigger.writes.iter().any(|own| own.table == write.table);
        match self.triggers.iter().find(writes_it) {
            Some(Trigger { name, table, .. }) => Refusal::new(
                format!("trigger {name} on {table} writes to {}, and {}", write.table, refusal.cause),
                refusal.remedy,
            ),
            None => refusal,
        }
    }
}

/// A trigger's writes take on the conflict clause of the statement that sets it off.
fn caused<'a>(trigger: &'a Trigger, by: &'a Write) -> impl Iterator<Item = Write> + 'a {
    trigger.writes.iter().map(|own| Write {
        replaces: own.replaces || by.replaces,
        resolves: own.resolves || by.resolves,
        ..own.clone()
    })
}

fn cascades<'a>(
    object: &'a Object,
    layout: &'a Layout,
    write: &'a Write,
) -> impl Iterator<Item = Write> + 'a {
    object.cascades.iter().filter_map(|(reference, key)| {
        let changes_key = key.iter().any(|&at| layout.may_change(&write.assigned, at));
        let action = match write.event {
            Event::Delete => reference.on_delete,
            Event::Update if changes_key => reference.on_update,
            _ => Action::None,
        };
        match (action, write.event) {
            (Action::None, _) => None,
            (Action::Cascade, Event::Delete) => Some(Write::new(&reference.child, Event::Delete, Vec::new())),
            _ => Some(Write::new(&reference.child, Event::Update, reference.from.clone())),
        }
    })
}
