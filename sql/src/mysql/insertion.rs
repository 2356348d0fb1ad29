//! Plans for finding the rows that an INSERT or a REPLACE writes, since the server does not say.

use std::sync::Arc;

use super::{
    Forecast, Insert, Layout, Lookup,
    encoding::Encoding,
    expression::{Varies, discard, variance},
    forecast::{Given, Origin},
    lookup::NO_LIMIT,
};
use crate::{
    Refusal,
    rows::Event,
    text::{Span, Tokens},
};

/// What happens to a row that a new one conflicts with.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum OnConflict {
    /// The statement fails.
    Fail,
    /// It stays.
    Ignore,
    /// These columns are assigned to.
    Update(Vec<usize>),
    /// It is deleted.
    Replace,
}

/// How the written rows are found.
#[derive(Debug)]
pub enum Finder {
    /// By the insert id, which starts a run of one id for each row.
    Counter,
    /// By this query, run afterwards with the user's arguments.
    Query(String),
    /// By keys that are worked out beforehand.
    Forecast(Box<Forecast>),
    /// By comparing the whole table.
    Blind,
}

/// The plan of an INSERT or a REPLACE.
#[derive(Debug)]
pub struct Insertion {
    /// The table.
    pub layout: Arc<Layout>,
    /// What it does on a conflict.
    pub on_conflict: OnConflict,
    /// It skips rows that it cannot write.
    pub ignore: bool,
    /// A row that it updates may leave the unique values by which it was found.
    pub moves_keys: bool,
    /// How many rows it lists; `None` if they come from a query.
    pub rows: Option<usize>,
    /// How its rows are found.
    pub finder: Finder,
}

impl Insertion {
    /// Plans it.
    pub fn new(tokens: &Tokens, insert: &Insert, layout: Arc<Layout>) -> Result<Self, Refusal> {
        layout.allows(Event::Insert)?;
        let position = |name: &crate::text::Name| {
            layout.definition.position(name.last()).ok_or_else(|| super::matching::unknown(name))
        };
        let on_conflict = match &insert.update {
            Some(list) => OnConflict::Update(
                tokens.assigned(list.clone()).iter().map(position).collect::<Result<_, _>>()?,
            ),
            None if insert.replace => OnConflict::Replace,
            None if insert.ignore => OnConflict::Ignore,
            None => OnConflict::Fail,
        };
        if matches!(on_conflict, OnConflict::Update(_) | OnConflict::Replace) {
            layout.allows(Event::Update)?;
        }
        let given = Given::new(tokens, insert, &layout)?;
        let moved = moved_columns(tokens, insert, &layout, &on_conflict);
        let is_moved = |columns: &[usize]| columns.is_empty() || columns.iter().any(|at| moved.contains(at));
        let mut plan = Self {
            on_conflict,
            ignore: insert.ignore,
            moves_keys: !moved.is_empty() && layout.table.all_keys().any(|key| is_moved(&key.columns)),
            rows: given.cells.as_ref().map(Vec::len),
            finder: Finder::Blind,
            layout: layout.clone(),
        };
        if !is_moved(&layout.table.identity.columns) {
            plan.finder = plan.choose(tokens, &given).unwrap_or(Finder::Blind);
        }
        Ok(plan)
    }

    fn choose(&self, tokens: &Tokens, given: &Given<'_>) -> Option<Finder> {
        let layout = &self.layout;
        let known = |lookup: &Lookup| lookup.columns.iter().all(|&at| given.is_known(at));
        let counter = layout.counter().filter(|&at| given.is_known(at));
        if self.on_conflict != OnConflict::Fail {
            // Here a wrong key could pass for a row that was met and left alone.
            let known =
                |lookup: &Lookup| known(lookup) && !lookup.columns.iter().any(|&at| given.may_garble(at));
            let keys = layout.unique_indexes().map(|index| Lookup::of(&index.parts).filter(known));
            let keys = match self.on_conflict {
                OnConflict::Ignore => keys.flatten().collect(),
                _ => keys.collect::<Option<_>>()?,
            };
            return Forecast::new(given, keys, counter).map(|forecast| Finder::Forecast(forecast.into()));
        }
        let is_key = |columns: &[usize]| {
            layout.unique_indexes().any(|index| index.columns().as_deref() == Some(columns))
        };
        // The insert id of a single row is its own, even if given; unless RETURNING hides it, or something
        // on the way calls `LAST_INSERT_ID(…)`.
        let reports_id = self.rows == Some(1)
            && given.insert.rest.is_empty()
            && !layout.table.has_triggers
            && variance(tokens, given.insert.list.end..tokens.all().end) < Varies::ByChance;
        if counter.is_some_and(|at| given.is_generated(at) || (reports_id && is_key(&[at])))
            && self.rows.is_some()
        {
            return Some(Finder::Counter);
        }
        let required = |key: &&crate::rows::Key| {
            !key.columns.is_empty()
                && is_key(&key.columns)
                && key.columns.iter().all(|&at| !layout.definition.fields[at].nullable)
        };
        let mut keys = [&layout.table.identity].into_iter().chain(layout.table.keys.iter().filter(required));
        let key = keys
            .find(|key| key.columns.iter().all(|&at| given.is_known(at)))
            .map(|key| Lookup::by(&key.columns));
        if let Some(query) = key.as_ref().and_then(|key| self.query(tokens, given, &key.columns)) {
            return Some(Finder::Query(query));
        }
        let key = key.filter(|_| !counter.is_some_and(|at| given.is_generated(at)));
        Forecast::new(given, Vec::from_iter(key), counter).map(|forecast| Finder::Forecast(forecast.into()))
    }

    /// A query for the one row that the statement lists, if its `key` can be evaluated a second time.
    fn query(&self, tokens: &Tokens, given: &Given<'_>, key: &[usize]) -> Option<String> {
        let layout = &self.layout;
        let [cells] = given.cells.as_deref()? else { return None };
        let is_given = |&at: &usize| matches!(given.origin(0, at), Origin::Cell(cell) if variance(tokens, cell.clone()) == Varies::Never);
        // These take one value for another, as zero for a new id or a number for a label.
        let is_plain = |&at: &usize| {
            Some(at) != layout.counter()
                && !matches!(layout.encoding(at), Encoding::Enum(_) | Encoding::Bits(_))
        };
        if !key.iter().all(|at| is_given(at) && is_plain(at)) {
            return None;
        }
        let unused = |span: Span| discard(tokens, span).map(|null| format!("{null} IS NULL"));
        let mut conditions = Vec::new();
        for (at, cell) in given.columns.iter().zip(cells) {
            conditions.extend(match key.contains(at) {
                true => Some(format!(
                    "t.{} = {}",
                    layout.column(*at),
                    layout.encoding(*at).compared(tokens.text(cell.clone()))?
                )),
                false => unused(cell.clone()),
            });
        }
        conditions.extend(unused(given.insert.rest.clone()));
        let (image, table) = (layout.image("t"), layout.searched_by(key));
        Some(format!("SELECT {image} FROM {table} WHERE {} {NO_LIMIT} FOR UPDATE", conditions.join(" AND ")))
    }
}

/// The columns that ON DUPLICATE KEY UPDATE may set to something other than the old row's value or the new one's.
fn moved_columns(tokens: &Tokens, insert: &Insert, layout: &Layout, on_conflict: &OnConflict) -> Vec<usize> {
    let (Some(list), OnConflict::Update(assigned)) = (&insert.update, on_conflict) else { return Vec::new() };
    let moved = |item: Span| {
        let (name, equals) = tokens.name(item.start)?;
        let is_wrapped = tokens.is_any(equals + 1, &["VALUES (", "VALUE (", "LAST_INSERT_ID ("]);
        let value = if is_wrapped && tokens.skip(equals + 2) == item.end {
            equals + 3..item.end - 1
        } else {
            equals + 1..item.end
        };
        let is_new_row = |of: &str| {
            !insert.alias.is_empty() && tokens.ident(insert.alias.start + 1).as_deref() == Some(of)
        };
        let stays = tokens.name(value.start).is_some_and(|(source, end)| {
            end == value.end
                && source.last().eq_ignore_ascii_case(name.last())
                && source.qualifier().is_none_or(|of| is_new_row(of) || of == insert.table.last())
        });
        layout.definition.position(name.last()).filter(|_| !stays)
    };
    let mut columns: Vec<_> = tokens.split(list.clone(), ",").into_iter().filter_map(moved).collect();
    columns.extend(layout.side_effects(Event::Update, assigned));
    columns
}
