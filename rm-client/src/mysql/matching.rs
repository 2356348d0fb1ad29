//! Captures UPDATE, DELETE and locking reads.

use foldhash::{HashMap, HashSet};
use tutti_sql::{
    mysql::{Aim, Matching, Verb, identity},
    rows::{Change, Changes, Image, Table, Value},
};

use super::{
    capture::{Attempt, Capture, Care},
    wire::{affected, read},
};
use crate::{
    cascade::Cascade,
    dialect::{Captured, Fallible},
};

/// The rows that a statement matches in each of its targets.
struct Matched {
    rows: Vec<Vec<Image>>,
    /// The identity that each row will have.
    next: Vec<Vec<Vec<Value>>>,
}

impl Capture<'_, '_> {
    pub(super) async fn matching(&mut self, plan: &Matching) -> Fallible<Attempt> {
        if plan.verb == Verb::Lock {
            return Box::pin(self.locking_read(plan)).await;
        }
        if plan.aim == Aim::Blind {
            return Ok(Attempt::Again(Care::Whole));
        }
        let targets = &self.plan.targets;
        let cascades = targets
            .iter()
            .any(|target| target.effect.iter().any(|it| it.cascades(&target.known.layout.table)));
        let late = plan.verb == Verb::Update && plan.aim == Aim::Point && !cascades && self.can_guard_late();
        let settings = if late { None } else { Some(self.guard().await?) };
        let Some(Matched { rows, next }) = self.image(plan).await? else {
            return Ok(Attempt::Again(Care::Doubtful));
        };
        let cascade = match settings {
            Some(settings) => self.follow(settings, &rows).await?,
            None => Cascade::default(),
        };

        // A cascade within the table spoils the count. With no row to lock, one could slip in.
        let none = rows.iter().all(Vec::is_empty);
        let pinned =
            plan.aim == Aim::Loose || cascades || self.care > Care::Usual || (none && plan.aim == Aim::Point);
        let query = if pinned { self.amended(plan.pinned(&rows)).await? } else { self.own() };
        let is_plain = plan.targets.iter().zip(&rows).all(|(target, rows)| {
            !target.moves_rows() && rows.iter().all(|image| target.layout.can_restore(image))
        });
        let output = self.write(query, (pinned || plan.aim == Aim::Point) && !cascades && is_plain).await?;

        let mut changes: Vec<Changes> = Vec::new();
        for (((target, planned), before), next) in targets.iter().zip(&plan.targets).zip(rows).zip(next) {
            let table = &target.known.layout.table;
            let check = late.then(|| self.check());
            let after = match plan.verb {
                // MySQL may stop early once a cascade has deleted a row that it was about to.
                Verb::Delete if plan.thorough && affected(&output) == before.len() => Vec::new(),
                _ => target.known.fetch(self.session, &planned.again, &next, check).await?,
            };
            let rows = pair(table, before, &next, after);
            if plan.verb == Verb::Update && rows.iter().any(|row| row.after.is_none()) {
                return Ok(Attempt::Again(Care::Whole));
            }
            match changes.iter_mut().find(|earlier| earlier.table.name == table.name) {
                Some(earlier) => merge(earlier, rows),
                None => changes.push(Changes { table: table.clone(), rows }),
            }
        }
        let counted = |row: &&Change| self.session.server.counts_matches || row.before != row.after;
        if !pinned
            && affected(&output) != changes.iter().flat_map(|changes| &changes.rows).filter(counted).count()
        {
            return Ok(Attempt::Again(Care::Locking));
        }
        if cascades {
            Box::pin(cascade.finish(self.session, &mut changes)).await?;
        }
        Ok(Attempt::Done(Captured { output, changes }))
    }

    async fn locking_read(&mut self, plan: &Matching) -> Fallible<Attempt> {
        self.guard().await?;
        let mut output = Vec::new();
        if plan.aim == Aim::Steady {
            output = self.own().run(self.session.conn).await?;
        }
        let rows = self.image(plan).await?.map(|matched| matched.rows).unwrap_or_default();
        if plan.aim != Aim::Steady {
            output = self.amended(plan.pinned(&rows)).await?.run(self.session.conn).await?;
        }
        let locked = |(target, rows): (&tutti_sql::mysql::Target, Vec<Image>)| Changes {
            table: target.layout.table.clone(),
            rows: rows.into_iter().map(Change::matched).collect(),
        };
        Ok(Attempt::Done(Captured { output, changes: plan.targets.iter().zip(rows).map(locked).collect() }))
    }

    /// Locks and reads the matched rows; `None` if the table may store a row's new key as another.
    async fn image(&mut self, plan: &Matching) -> Fallible<Option<Matched>> {
        let query = self.planned(&plan.image);
        let found = read(self.session.conn, query, plan.width).await?;
        let count = plan.targets.len();
        let mut matched = Matched { rows: vec![Vec::new(); count], next: vec![Vec::new(); count] };
        let mut seen = HashSet::default();
        for mut row in found {
            for (at, target) in plan.targets.iter().enumerate().rev() {
                let image = match row.len().saturating_sub(target.layout.width()) {
                    0 => std::mem::take(&mut row),
                    start => row.split_off(start),
                };
                // A join may give a row twice, or none.
                if plan.joined {
                    let key = identity(&target.layout.table, &image);
                    if key.contains(&None) || !seen.insert((at, key)) {
                        continue;
                    }
                }
                let Some(next) = target.next_identity(&image, &row) else { return Ok(None) };
                matched.next[at].push(next);
                matched.rows[at].push(image);
            }
        }
        Ok(Some(matched))
    }
}

/// Joins each row `before` with the one `after` that has its `next` identity.
fn pair(table: &Table, before: Vec<Image>, next: &[Vec<Value>], after: Vec<Image>) -> Vec<Change> {
    let has =
        |(image, key): (&Image, &Vec<Value>)| table.identity.columns.iter().map(|&at| &image[at]).eq(key);
    let change = |(before, after)| Change { before: Some(before), after };
    // Both were usually read in the order of the key.
    if after.len() == next.len() && after.iter().zip(next).all(has) {
        return before.into_iter().zip(after.into_iter().map(Some)).map(change).collect();
    }
    let mut after: HashMap<_, _> = after.into_iter().map(|image| (identity(table, &image), image)).collect();
    before.into_iter().zip(next.iter().map(|key| after.remove(key))).map(change).collect()
}

/// Adds the rows that a table has under a second alias.
fn merge(earlier: &mut Changes, rows: Vec<Change>) {
    let key = |row: &Change| row.before.as_ref().map(|image| identity(&earlier.table, image));
    let listed: HashSet<_> = earlier.rows.iter().map(key).collect();
    let others: Vec<_> = rows.into_iter().filter(|row| !listed.contains(&key(row))).collect();
    earlier.rows.extend(others);
}
