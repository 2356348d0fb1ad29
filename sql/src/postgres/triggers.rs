//! What a table's triggers, defaults and checks do to its rows.

use super::{Facts, Verdict, Watch, facts::Fact};
use crate::{
    Refusal,
    rows::{Event, TableName},
    text::{Flavor, Name, Routine, Tokens},
};

// The bits of `pg_trigger.tgtype`.
const BEFORE_EACH_ROW: i64 = 1 | 2;
const EVENTS: [(Event, i64); 3] = [(Event::Insert, 4), (Event::Delete, 8), (Event::Update, 16)];

/// Compiled triggers that set only the column named by their first argument.
const STAMPERS: &[&str] =
    &["moddatetime", "insert_username", "tsvector_update_trigger", "tsvector_update_trigger_column"];
const SKIPPER: &str = "suppress_redundant_updates_trigger";

/// The sum of what the server runs when a table is written.
#[derive(Debug, Clone, Default)]
pub(super) struct Triggers {
    pub obstacles: Vec<(Event, Refusal)>,
    pub watch: Watch,
    /// Some trigger may alter or skip a row.
    pub alter_rows: bool,
    /// Some trigger alters only some updates, so a second one may put back what it overwrote.
    pub choosy: bool,
    /// Some trigger may skip an update.
    pub skip_updates: bool,
    /// The columns that every update overwrites.
    pub stamps: Vec<String>,
    /// The columns that an update may assign; `None` stands for the whole row.
    pub assigned: Vec<Option<String>>,
    /// The columns that every insert overwrites.
    pub insert_stamps: Vec<String>,
    /// The columns that an update cannot change.
    pub kept: Vec<String>,
}

fn read(sql: &str) -> Option<Tokens> {
    Tokens::read(sql, Flavor::Postgres.syntax()).ok()
}

/// The names in an expression, or in a trigger's definition before its function.
fn names(sql: &str) -> Vec<(Name, bool)> {
    let Some(tokens) = read(sql) else { return Vec::new() };
    let end = tokens.find(tokens.all(), &["EXECUTE FUNCTION"]).unwrap_or(tokens.all().end);
    tokens.names(0..end).filter(|(_, called)| *called).collect()
}

fn is_known(trigger: Fact) -> bool {
    matches!(trigger.text(4), "c" | "internal")
        && (STAMPERS.contains(&trigger.text(3)) || trigger.text(3) == SKIPPER)
}

fn trigger_calls(trigger: Fact) -> Vec<(Name, bool)> {
    let mut calls = names(trigger.text(7));
    if !is_known(trigger) {
        calls.push((Name(vec![trigger.text(2).to_owned(), trigger.text(3).to_owned()]), true));
    }
    calls
}

fn expression_calls(facts: &Facts) -> Vec<(Name, bool)> {
    let defaults = facts.of("column").filter_map(|column| column.optional(8));
    defaults.chain(facts.of("check").map(|check| check.text(0))).flat_map(names).collect()
}

impl Facts {
    /// The routines that the server may call when the described table is written.
    pub fn calls(&self) -> Vec<(Name, bool)> {
        self.of("trigger").flat_map(trigger_calls).chain(expression_calls(self)).collect()
    }
}

impl Triggers {
    pub fn read(facts: &Facts, table: &TableName, judge: impl Fn(&[(Name, bool)]) -> Verdict) -> Self {
        let mut all = Self::default();
        match judge(&expression_calls(facts)) {
            Verdict::Harmless(watch) => all.watch = watch,
            verdict => {
                let routine = if let Verdict::Writes(name) = verdict { name } else { "a routine".to_owned() };
                let cause = format!("a default or check of {table} calls {routine}, which may write");
                let refusal =
                    Refusal::new(cause, "use a sequence, or make that write a statement of its own");
                all.obstacles.extend([Event::Insert, Event::Update].map(|event| (event, refusal.clone())));
            }
        }
        for trigger in facts.of("trigger") {
            let events =
                EVENTS.iter().filter(|(_, bit)| trigger.number(1) & bit != 0).map(|(event, _)| *event);
            let events: Vec<_> = events.collect();
            let name = trigger.text(0);
            let is_compiled = matches!(trigger.text(4), "c" | "internal");
            match judge(&trigger_calls(trigger)) {
                Verdict::Harmless(watch) if !is_compiled || is_known(trigger) => all.watch.extend(&watch),
                _ => {
                    let cause = format!("trigger {name} of {table} may do more than assign to its own row");
                    let refusal = Refusal::new(cause, "move that work into the service's own statements");
                    all.obstacles.extend(events.iter().map(|&event| (event, refusal.clone())));
                }
            }
            let shapes_rows = trigger.number(1) & BEFORE_EACH_ROW == BEFORE_EACH_ROW;
            let body = read(trigger.text(5)).filter(|_| !is_compiled);
            if events.contains(&Event::Delete) && body.as_ref().is_some_and(|body| forbids(body, shapes_rows))
            {
                let cause =
                    format!("trigger {name} of {table} forbids deleting rows, so an insert cannot be undone");
                all.obstacles.push((
                    Event::Delete,
                    Refusal::new(cause, "let the trigger allow this account to delete"),
                ));
            }
            if events.contains(&Event::Update)
                && body.as_ref().is_some_and(|body| is_one_way(body, shapes_rows))
            {
                let cause =
                    format!("trigger {name} of {table} may keep an undo from restoring the old values");
                let remedy = "move its rule into the application, or write the table on `pool.plain()`";
                all.obstacles.push((Event::Update, Refusal::new(cause, remedy)));
            }
            if shapes_rows {
                all.note_assignments(trigger, body.as_ref(), &events);
            }
        }
        all
    }

    fn note_assignments(&mut self, trigger: Fact, body: Option<&Tokens>, events: &[Event]) {
        self.alter_rows = true;
        let Routine { overwritten, stamps, kept, .. } = match body {
            Some(body) => Routine::read(body.source(), body.syntax()),
            None => {
                let stamps: Vec<_> = trigger.text(6).split("\\000").take(1).map(str::to_owned).collect();
                Routine { overwritten: stamps.clone(), stamps, ..Routine::default() }
            }
        };
        if events.contains(&Event::Insert) {
            self.insert_stamps.extend(overwritten);
        }
        if events.contains(&Event::Update) {
            self.stamps.extend(stamps);
            self.kept.extend(kept);
            self.choosy |= trigger.flag(8)
                || body.is_some_and(|body| body.all().any(|at| body.is_any(at, &["IF", "CASE"])));
            self.skip_updates |= body.map_or(trigger.text(3) == SKIPPER, |body| {
                body.all().any(|at| body.is(at, "RETURN") && !body.is_any(at + 1, &["NEW", "OLD"]))
            });
            self.assigned.extend(body.into_iter().flat_map(assigned));
        }
    }
}

/// The columns of `NEW` that a body may assign.
fn assigned(body: &Tokens) -> impl Iterator<Item = Option<String>> + '_ {
    let is_target = |at: &usize| {
        body.is(*at, "NEW")
            && body.is_any(at.wrapping_sub(1), &["BEGIN", ";", "THEN", "ELSE", "LOOP", "INTO", "STRICT", ","])
    };
    let returns_other =
        body.all().any(|at| body.is(at, "RETURN") && !body.is_any(at + 1, &["NEW", "OLD", "NULL"]));
    let columns = body.all().filter(is_target).map(|at| body.ident(at + 2).filter(|_| body.is(at + 1, ".")));
    columns.chain(returns_other.then_some(None))
}

/// Whether a body raises an error or skips the row, before it could decide otherwise.
fn forbids(body: &Tokens, can_skip: bool) -> bool {
    let raises = |at: usize| raises(body, at);
    let first = body.all().find(|&at| raises(at) || body.is_any(at, &["IF", "CASE", "LOOP", "RETURN"]));
    first.is_some_and(|at| raises(at) || (can_skip && body.is(at, "RETURN NULL")))
}

fn raises(body: &Tokens, at: usize) -> bool {
    body.is(at, "RAISE") && !body.is_any(at + 1, &["DEBUG", "LOG", "INFO", "NOTICE", "WARNING"])
}

/// Whether a body may allow an update but not its reverse: it rejects rows, or bounds a column, by an old value,
/// or it computes a column.
fn is_one_way(body: &Tokens, can_skip: bool) -> bool {
    let rejects = body.all().any(|at| {
        raises(body, at)
            || body.is_any(at, &["ASSERT", "PERFORM"])
            || (can_skip && body.is(at, "RETURN NULL"))
    });
    let Routine { stamps, computed, .. } = Routine::read(body.source(), body.syntax());
    if can_skip && !computed.is_empty() {
        return true;
    }
    let assigned: Vec<_> = assigned(body).flatten().collect();
    let mut in_message = false;
    body.all().any(|at| {
        in_message = body.is(at, "RAISE") || (in_message && !body.is(at, ";"));
        let Some(column) = body.ident(at + 2).filter(|_| body.is(at, "OLD .") && !in_message) else {
            return false;
        };
        let is_new = |at: usize| body.is(at, "NEW .") && body.ident(at + 2).as_ref() == Some(&column);
        // Whether it changed is the same question in both directions.
        let is_symmetric =
            ["=", ":=", "<>", "!=", "IS DISTINCT FROM", "IS NOT DISTINCT FROM"].iter().any(|test| {
                let length = test.split(' ').count();
                let follows_new = at >= length + 3 && body.is(at - length, test) && is_new(at - length - 3);
                follows_new || (body.is(at + 3, test) && is_new(at + 3 + length))
            });
        !is_symmetric && !stamps.contains(&column) && (rejects || assigned.contains(&column))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_way_rules_are_told_from_harmless_ones() {
        for (body, one_way) in [
            ("IF NEW.step < OLD.step THEN RAISE 'no'; END IF", true),
            ("IF OLD.state = 'closed' THEN RETURN NULL; END IF", true),
            ("NEW.best := greatest(NEW.best, OLD.best)", true),
            ("IF NEW.id <> OLD.id THEN RAISE 'fixed: %', OLD.id; END IF", false),
            ("IF OLD.id IS DISTINCT FROM NEW.id THEN RAISE 'fixed'; END IF", false),
            ("IF NEW.price > OLD.price THEN NEW.raised := now(); END IF", false),
            ("NEW.version := OLD.version + 1; ASSERT NEW.n >= 0", false),
            ("NEW.created := OLD.created", false),
        ] {
            assert_eq!(
                is_one_way(&read(&format!("BEGIN {body}; RETURN NEW; END")).unwrap(), true),
                one_way,
                "{body}"
            );
        }
    }
}
