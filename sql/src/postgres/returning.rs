//! Makes a write return the old and the new image of each row.

use super::{
    Home, Relation,
    image::NO_IMAGE,
    outline::is_untyped,
    quote,
    write::{Insert, OnConflict, Verb, Write},
};
use crate::{
    Refusal,
    rows::Role,
    text::{Span, Splice, TableRef, Tokens},
};

/// One write that is being rewritten.
pub(super) struct Imaging<'a> {
    pub home: &'a Home,
    pub tokens: &'a Tokens,
    pub write: &'a Write,
    pub relation: &'a Relation,
    /// Tells it from the statement's other writes.
    pub number: usize,
    /// The columns that its images leave out.
    pub omitted: &'a [usize],
}

/// How a statement refers to the rows of `table`.
pub(super) fn row_name<'t>(tokens: &'t Tokens, table: &TableRef) -> &'t str {
    if table.span.contains(&table.handle) {
        tokens.text(table.span.clone())
    } else {
        tokens.token(table.handle)
    }
}

/// The user's `RETURNING` list, without the `WITH (OLD AS …)` before it.
pub(super) fn output_list(tokens: &Tokens, write: &Write) -> Option<Span> {
    let list = write.returning.clone()?;
    Some(if tokens.is(list.start, "WITH (") { tokens.skip(list.start + 1)..list.end } else { list })
}

impl Imaging<'_> {
    fn row(&self) -> &str {
        row_name(self.tokens, &self.write.target)
    }

    fn image(&self, row: &str) -> String {
        self.relation.image_without(self.home, row, self.omitted)
    }

    /// Adds the column `tutti_images` after any of the user's. Servers from version 18 `have_old`.
    /// `gate` may add a `WHERE` clause, which belongs between the other additions.
    pub fn apply(
        &self,
        splice: &mut Splice,
        have_old: bool,
        gate: impl FnOnce(&mut Splice),
    ) -> Result<(), Refusal> {
        let (none, current) = (format!("'{NO_IMAGE}'"), self.image(self.row()));
        let mut opening = "RETURNING";
        let mut old = || {
            let (name, declaration) = self.old_name(splice);
            opening = declaration;
            format!("CASE WHEN {name}.tableoid IS NULL THEN {none} ELSE {} END", self.image(&name))
        };
        let (before, after) = match &self.write.verb {
            Verb::Delete { .. } => (current, none.clone()),
            Verb::Insert(Insert { on_conflict: OnConflict::Fail | OnConflict::Nothing, .. }) => {
                (none.clone(), current)
            }
            Verb::Merge(_) => {
                (old(), format!("CASE merge_action() WHEN 'DELETE' THEN {none} ELSE {current} END"))
            }
            _ if have_old => (old(), current),
            Verb::Update { sets, .. } => (self.carry_in_assignment(splice, sets)?, current),
            Verb::Insert(Insert { on_conflict: OnConflict::Update { filter, .. }, .. }) => {
                (self.carry_in_filter(splice, filter.as_ref())?, current)
            }
        };
        gate(splice);
        let column = format!("{before} || {after} AS tutti_images");
        match &self.write.returning {
            Some(list) => splice.insert(list.end, format!(", {column}")),
            None => splice.insert(self.write.end, format!("{opening} {column}")),
        };
        Ok(())
    }

    /// What the old row goes by, and the words that open a `RETURNING` list of Tutti's own.
    fn old_name(&self, splice: &mut Splice) -> (String, &'static str) {
        let tokens = self.tokens;
        let Some(list) = &self.write.returning else {
            return ("tutti_old".to_owned(), "RETURNING WITH (OLD AS tutti_old)");
        };
        let options = tokens.inside(list.start + 1).filter(|_| tokens.is(list.start, "WITH"));
        let named = options.clone().and_then(|options| tokens.find(options, &["OLD AS"]));
        // A table that goes by `old` hides the old row.
        let is_old =
            |at: usize| tokens.ident(at).is_some_and(|name| name == "old") && !tokens.is(at + 1, ".");
        let is_hidden = (self.write.target.span.start..self.write.end).any(is_old);
        let name = match (named, options) {
            (Some(at), _) => tokens.token(at + 2),
            _ if !is_hidden => "old",
            (None, Some(options)) => {
                splice.insert(options.end, ", OLD AS tutti_old");
                "tutti_old"
            }
            (None, None) => {
                splice.insert(list.start, "WITH (OLD AS tutti_old)");
                "tutti_old"
            }
        };
        (name.to_owned(), "RETURNING")
    }

    /// Before version 18, the old image travels in a setting: a condition that puts it there, and an
    /// expression that takes it out. The server finishes one row before it starts on the next, and when it has
    /// waited for a row, it evaluates the condition again on the newer version.
    fn carrier(&self, kind: &str) -> (String, String) {
        let setting = format!("'tutti.{kind}{}'", self.number);
        let taken = format!("current_setting({setting}, true) || set_config({setting}, '', true)");
        (
            format!("set_config({setting}, {}, true) IS NOT NULL", self.image(self.row())),
            format!("coalesce(nullif({taken}, ''), '{NO_IMAGE}')"),
        )
    }

    /// `SET` is evaluated last, after every join and filter, so one of its values carries the image.
    fn carry_in_assignment(&self, splice: &mut Splice, sets: &Span) -> Result<String, Refusal> {
        let (tokens, table) = (self.tokens, &self.relation.table);
        let (put, take) = self.carrier("updated");
        for item in tokens.split(sets.clone(), ",") {
            let Some(equals) = tokens.find(item.clone(), &["="]) else { continue };
            let (target, value) = (item.start..equals, equals + 1..item.end);
            let pairs = match (tokens.inside(item.start), tokens.inside(tokens.past(value.start, "ROW"))) {
                (None, _) => vec![(target, value)],
                (Some(_), Some(query))
                    if tokens
                        .is_any(tokens.unbracketed(query.clone()).start, &["SELECT", "WITH", "VALUES"]) =>
                {
                    // The outer join yields a row even if the query does not.
                    let opening =
                        format!("(SELECT tutti_set.* FROM (SELECT {put} OFFSET 0) tutti_put LEFT JOIN");
                    splice.insert(value.start, opening).insert(value.end, "tutti_set ON true)");
                    return Ok(take);
                }
                (Some(targets), Some(values)) => {
                    tokens.split(targets, ",").into_iter().zip(tokens.split(values, ",")).collect()
                }
                (Some(_), None) => continue,
            };
            for (target, value) in pairs {
                if let Some(cast) = self.cast_for(target, value.clone()) {
                    splice
                        .insert(value.start, format!("CASE WHEN {put} THEN ("))
                        .insert(value.end, format!("){cast} END"));
                    return Ok(take);
                }
            }
        }
        let assigned = self.write.assigned(tokens);
        let is_spare = |&at: &usize| {
            let column = &table.columns[at];
            column.role != Role::Generated
                && !self.relation.attributes[at].always_identity
                && !assigned.contains(&column.name)
        };
        let spare =
            table.identity.columns.iter().copied().chain(0..table.columns.len()).find(is_spare).ok_or_else(
                || {
                    let cause = format!(
                        "before PostgreSQL 18, this SET list leaves no way to read the old rows of {}",
                        table.name
                    );
                    Refusal::new(cause, "give one column a plain value, not DEFAULT")
                },
            )?;
        let spare = quote(&table.columns[spare].name);
        splice.insert(sets.end, format!(", {spare} = CASE WHEN {put} THEN {}.{spare} END", self.row()));
        Ok(take)
    }

    /// What must follow `value` for it to mean the same inside a `CASE`, if it can stand there.
    fn cast_for(&self, target: Span, value: Span) -> Option<String> {
        let (tokens, value) = (self.tokens, self.tokens.unbracketed(value));
        let is_list = tokens.find(value.clone(), &[","]).is_some() && !tokens.is(value.start, "SELECT");
        if is_list
            || tokens.is_any(value.start, &["ROW", "DEFAULT"])
            || tokens.is(value.end.wrapping_sub(1), "*")
        {
            return None;
        }
        if !is_untyped(tokens, value) {
            return Some(String::new());
        }
        let of = &self.relation.attributes[self.relation.table.column(&tokens.ident(target.start)?)?].of;
        // An interval's text is read according to its column's fields.
        (target.len() == 1 && of.name != "interval").then(|| format!("::{}", of.sql))
    }

    fn carry_in_filter(&self, splice: &mut Splice, filter: Option<&Span>) -> Result<String, Refusal> {
        // A skipped update leaves its image behind, and the next row may be an insert.
        let may_skip = self.relation.triggers.skip_updates;
        if may_skip && self.relation.is_partitioned {
            let cause = format!(
                "before PostgreSQL 18, ON CONFLICT DO UPDATE cannot be followed on {}, which is partitioned and has a trigger that may skip rows",
                self.relation.table.name
            );
            return Err(Refusal::new(cause, "use a separate INSERT and UPDATE"));
        }
        let (put, take) = self.carrier(if may_skip { "skippable" } else { "upserted" });
        match filter {
            Some(filter) => {
                splice.insert(filter.start, "CASE WHEN (").insert(filter.end, format!(") THEN {put} END"))
            }
            None => splice.insert(self.write.end, format!("WHERE {put}")),
        };
        Ok(match may_skip {
            true => format!("CASE WHEN {}.xmax = '0' THEN '{NO_IMAGE}' ELSE {take} END", self.row()),
            false => take,
        })
    }
}
