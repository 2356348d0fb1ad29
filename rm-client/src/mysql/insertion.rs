//! Captures INSERT and REPLACE.

use foldhash::HashSet;
use sqlx::MySql;
use tutti_sql::{
    mysql::{
        Expected, Finder, Forecast, Insertion, Lookup, OnConflict, Settings, dedup, difference, identity,
        place,
    },
    rows::{Action, Change, Changes, Image, Table, Value},
};

use super::{
    capture::{Attempt, Capture, Care},
    catalog::Known,
    rows::{committed, images, search},
    wire::{affected, ask, read, text, values},
};
use crate::dialect::{Captured, Fallible, Output, Query};

impl<'a> Capture<'a, '_> {
    fn known(&self) -> &'a Known {
        &self.plan.targets[0].known
    }

    pub(super) async fn insertion(&mut self, plan: &Insertion) -> Fallible<Attempt> {
        match &plan.finder {
            Finder::Counter => {
                let late = plan.rows == Some(1) && self.can_guard_late();
                let settings = if late { None } else { Some(self.guard().await?) };
                self.counted(plan, self.own(), settings).await
            }
            Finder::Query(sql) => {
                self.guard().await?;
                let output = self.write(self.own(), true).await?;
                let query = self.planned(sql);
                let images = read(self.session.conn, query, plan.layout.width()).await?;
                Ok(inserted(plan, output, images))
            }
            Finder::Forecast(forecast) => Box::pin(self.forecast(plan, forecast)).await,
            Finder::Blind => Ok(Attempt::Again(Care::Whole)),
        }
    }

    /// Runs an insert whose rows get consecutive ids. With no `settings`, it has one row and is not guarded yet.
    async fn counted(
        &mut self,
        plan: &Insertion,
        query: Query<MySql>,
        settings: Option<Settings>,
    ) -> Fallible<Attempt> {
        let Some(counter) = plan.layout.counter() else { return Ok(Attempt::Again(Care::Whole)) };
        let output = self.write(query, true).await?;
        let first = match &output[..] {
            [sqlx::Either::Left(result)] => result.last_insert_id(),
            _ => {
                let results = ask(self.session.conn, "SELECT LAST_INSERT_ID() LIMIT 1").await?;
                results.iter().flatten().next().and_then(|row| text(row, 0).parse().ok()).unwrap_or(0)
            }
        };
        let step = settings.map_or(1, |settings| settings.id_step);
        let id = |row: u64| vec![plan.layout.counter_value(counter, first.wrapping_add(row * step))];
        let ids: Vec<_> = (0..affected(&output) as u64).map(id).collect();
        let check = settings.is_none().then(|| self.check());
        let images = self.known().fetch(self.session, &Lookup::by(&[counter]), &ids, check).await?;
        Ok(inserted(plan, output, images))
    }

    async fn forecast(&mut self, plan: &Insertion, forecast: &Forecast) -> Fallible<Attempt> {
        let (layout, table) = (&plan.layout, &plan.layout.table);
        let settings = self.guard().await?;
        let mut results = Vec::new();
        if let Some(sql) = &forecast.query {
            let query = self.planned(sql);
            results = match read(self.session.conn, query, 1).await {
                Err(error) if super::is_rejection(&error) => return Ok(Attempt::Again(Care::Doubtful)),
                rows => rows?.concat(),
            };
        }
        let Some(expected) = forecast.read(&results, settings.zero_generates) else {
            return Ok(Attempt::Again(Care::Doubtful));
        };
        let (keyless, are_generated) = expected.keyless();
        if !are_generated {
            return Ok(Attempt::Again(Care::Doubtful));
        }
        let query = match expected.statement(&self.plan.tokens) {
            Some(amended) => self.amended(amended).await?,
            None => self.own(),
        };
        let is_plain = plan.on_conflict == OnConflict::Fail && plan.rows.is_some();
        if is_plain && plan.rows == Some(keyless) {
            return self.counted(plan, query, Some(settings)).await;
        }

        let overwrites = matches!(plan.on_conflict, OnConflict::Update(_) | OnConflict::Replace);
        if overwrites && expected.generates() && !self.session.autocommit {
            // Rows that this transaction has deleted would look like a race, and a second run would draw other ids.
            let given = expected.values(&Lookup::by(&table.identity.columns));
            let visible = committed(self.session.server, layout, &given).await?;
            self.lock(&visible).await?;
            self.raced(visible.iter().map(|image| place(table, image)));
        }
        let before = if is_plain { Vec::new() } else { self.conflicts(plan, forecast, &expected).await? };
        let cascade = self.follow(settings, std::slice::from_ref(&before)).await?;
        // Generated ids may have gaps, but they all lie above the highest that there is.
        let mut floor = None;
        // Evicting a row can null the key of one that the statement has just inserted.
        let evicts_parents = plan.on_conflict == OnConflict::Replace
            && table
                .referrers
                .iter()
                .any(|referrer| referrer.table == table.name || referrer.on_delete == Action::Cascade);
        let loses_keys = plan.moves_keys || evicts_parents;
        let unnamed = keyless > 0 || forecast.query.is_none() || (loses_keys && expected.generates());
        if let Some(at) = forecast.counter.filter(|_| unnamed) {
            let highest = self.session.server.peek(&layout.select_highest(at)).await?;
            floor = highest
                .iter()
                .flatten()
                .next()
                .map(|row| values(row, 1))
                .transpose()?
                .map(|mut id| (at, id.remove(0)));
        }
        let output = self.write(query, false).await?;

        let place = |image: &Image| place(table, image);
        let old: HashSet<_> = before.iter().map(place).collect();
        let mut after = self.by_keys(forecast, &expected).await?;
        let mut keyed: HashSet<_> = after.iter().map(place).collect();
        let missing: Vec<_> = before.iter().filter(|image| keyed.insert(place(image))).cloned().collect();
        after.extend(self.lock(&missing).await?);
        if let Some((at, floor)) = &floor {
            let above = images(layout, &self.session.server.peek(&layout.select_above(*at, floor)).await?)?;
            let above = identities(table, above.iter().filter(|image| !keyed.contains(&place(image))));
            after.extend(
                search(self.session, layout, &Lookup::by(&table.identity.columns), &above, true).await?,
            );
        }
        let new = identities(table, after.iter().filter(|image| !old.contains(&place(image))));
        // The count cannot tell a new row from one that was written over with its own values.
        if overwrites || new.len() != affected(&output) {
            let committed = committed(self.session.server, layout, &new).await?;
            let (theirs, passing): (HashSet<_>, _) =
                committed.iter().map(place).partition(|key| keyed.contains(key));
            if self.raced(theirs) {
                return Ok(Attempt::Again(Care::Locking));
            }
            after.retain(|image| !passing.contains(&place(image)));
        }

        // A row that was not found where it was expected could pass for a repeat of another.
        let is_key = |at: &usize| forecast.keys.iter().any(|key| key.columns.contains(at));
        let keeps_keys =
            matches!(&plan.on_conflict, OnConflict::Update(set) if !plan.ignore && !set.iter().any(is_key));
        let is_found = !(forecast.may_drift || (keeps_keys && expected.is_ascii()))
            || after.len() >= expected.count()
            || expected.are_among(before.iter().chain(&after));
        let rows = difference(table, before, after, matches!(plan.on_conflict, OnConflict::Update(_)));
        let listed = forecast.query.as_ref().filter(|_| overwrites).map(|_| &expected);
        if !(self.adds_up(plan, listed, &output, &rows) && (is_found || !overwrites)) {
            return Ok(Attempt::Again(if self.care == Care::Usual { Care::Locking } else { Care::Whole }));
        }
        let mut changes = vec![Changes { table: table.clone(), rows }];
        cascade.finish(self.session, &mut changes).await?;
        Ok(Attempt::Done(Captured { output, changes }))
    }

    /// Locks and reads the rows that the new ones conflict with.
    async fn conflicts(
        &mut self,
        plan: &Insertion,
        forecast: &Forecast,
        expected: &Expected<'_>,
    ) -> Fallible<Vec<Image>> {
        // Locking a missing key locks its gap, and two writers that did so would deadlock as they inserted. So
        // unless a row that appears meanwhile could vanish unseen, only the rows that are there are locked.
        if self.care > Care::Usual || plan.moves_keys || plan.on_conflict == OnConflict::Replace {
            return self.by_keys(forecast, expected).await;
        }
        let mut queries = Vec::new();
        for key in &forecast.keys {
            queries.extend(plan.layout.select_identities(key, &expected.values(key)));
        }
        let mut seen = Vec::new();
        for queries in queries.chunks(forecast.keys.len().max(1)) {
            seen.extend(images(&plan.layout, &self.session.server.peek(&queries.join(";")).await?)?);
        }
        self.lock(&seen).await
    }

    /// Locks and reads the latest version of each of `rows`.
    async fn lock(&mut self, rows: &[Image]) -> Fallible<Vec<Image>> {
        self.known().fetch_rows(self.session, &identities(&self.known().layout.table, rows)).await
    }

    async fn by_keys(&mut self, forecast: &Forecast, expected: &Expected<'_>) -> Fallible<Vec<Image>> {
        let (layout, mut images) = (&self.known().layout, Vec::new());
        for key in &forecast.keys {
            images.extend(search(self.session, layout, key, &expected.values(key), false).await?);
        }
        dedup(&layout.table, &mut images);
        Ok(images)
    }

    /// Whether `rows` explain the server's count. `listed` are the rows that were offered, if they may overwrite.
    fn adds_up(
        &self,
        plan: &Insertion,
        listed: Option<&Expected<'_>>,
        output: &[Output<MySql>],
        rows: &[Change],
    ) -> bool {
        let count = |test: fn(&Change) -> bool| rows.iter().filter(|row| test(row)).count();
        let (affected, new) = (affected(output), count(|row| row.before.is_none()));
        let Some((listed, keys)) = listed.map(|rows| (rows.count(), rows.most_keys())) else {
            return affected == new;
        };
        // With RETURNING, the server gives a row for each that was offered, and no count.
        if output.len() > 1 {
            return affected <= listed;
        }
        // A repeat is an offered row that met one which the statement had already written.
        let remaining = count(|row| row.after.is_some());
        if plan.on_conflict == OnConflict::Replace {
            return affected <= listed + count(|row| row.before.is_some()) + listed.saturating_sub(remaining);
        }
        // Of the rows that one conflicts with, only the first is updated.
        let changed = count(|row| row.before.is_some() && row.before != row.after);
        let repeats =
            listed.saturating_sub(new + changed.max(remaining.saturating_sub(new).div_ceil(keys.max(1))));
        let (least, each) =
            if self.session.server.counts_matches { (listed + changed, 1) } else { (new + 2 * changed, 2) };
        (affected >= least || plan.ignore) && affected <= least + 2 * each * repeats
    }
}

/// The outcome of a plain insert, given every row that may be one of its own.
fn inserted(plan: &Insertion, output: Vec<Output<MySql>>, images: Vec<Image>) -> Attempt {
    if images.len() != affected(&output) {
        return Attempt::Again(Care::Whole);
    }
    let rows = images.into_iter().map(|image| Change { before: None, after: Some(image) }).collect();
    Attempt::Done(Captured { output, changes: vec![Changes { table: plan.layout.table.clone(), rows }] })
}

fn identities<'i>(table: &Table, images: impl IntoIterator<Item = &'i Image>) -> Vec<Vec<Value>> {
    images.into_iter().map(|image| identity(table, image)).collect()
}
