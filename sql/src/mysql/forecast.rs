//! Works out the keys of the rows that an INSERT will write, before it runs.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashSet;

use super::{
    Amended, Insert, Layout, Lookup,
    encoding::Encoding,
    expression::{
        Varies, discard, lock_query, lock_subqueries, reads_clock, sets_session, uses_session, variance,
    },
    insert::Rows,
    lookup::NO_LIMIT,
};
use crate::{
    Refusal,
    rows::{Event, Image, Value},
    text::{Flavor, Span, Splice, Tokens},
};

/// Where a new row gets the value of a column.
pub(super) enum Origin<'a> {
    Cell(Span),
    /// The query's column at this position.
    Query(usize),
    Default(&'a str),
    /// NULL, or a generated id.
    Nothing,
}

/// What an INSERT gives its table.
pub(super) struct Given<'a> {
    tokens: &'a Tokens,
    layout: &'a Arc<Layout>,
    pub insert: &'a Insert,
    /// The columns that its rows have values for.
    pub columns: Vec<usize>,
    pub cells: Option<Vec<Vec<Span>>>,
    overwritten: Vec<usize>,
}

impl<'a> Given<'a> {
    pub fn new(tokens: &'a Tokens, insert: &'a Insert, layout: &'a Arc<Layout>) -> Result<Self, Refusal> {
        let (fields, cells) = (&layout.definition.fields, insert.cells(tokens));
        let columns: Option<Vec<_>> = match &cells {
            Some(rows) if insert.columns.is_empty() && rows.iter().all(Vec::is_empty) => Some(Vec::new()),
            _ if insert.columns.is_empty() => {
                Some((0..fields.len()).filter(|&at| !fields[at].invisible).collect())
            }
            _ => insert.columns.iter().map(|name| layout.definition.position(name.last())).collect(),
        };
        let columns = columns.filter(|columns| cells.iter().flatten().all(|row| row.len() == columns.len()));
        let mismatch =
            || Refusal::unreadable(format!("its values do not fit the columns of {}", layout.table.name));
        let overwritten = layout.side_effects(Event::Insert, &[]);
        Ok(Self { tokens, layout, insert, columns: columns.ok_or_else(mismatch)?, cells, overwritten })
    }

    fn rows(&self) -> Span {
        0..self.cells.as_ref().map_or(1, Vec::len)
    }

    fn cell(&self, row: usize, at: usize) -> Option<Span> {
        Some(self.cells.as_ref()?[row][self.columns.iter().position(|&column| column == at)?].clone())
    }

    pub fn origin(&self, row: usize, at: usize) -> Origin<'a> {
        let is_only = |cell: &Span, word: &str| cell.len() == 1 && self.tokens.is(cell.start, word);
        match (self.cell(row, at), self.columns.iter().position(|&column| column == at)) {
            (Some(cell), _) if is_only(&cell, "NULL") => Origin::Nothing,
            (Some(cell), _) if !is_only(&cell, "DEFAULT") => Origin::Cell(cell),
            (None, Some(position)) => Origin::Query(position),
            _ => {
                self.layout.definition.fields[at].default.as_deref().map_or(Origin::Nothing, Origin::Default)
            }
        }
    }

    /// Whether every row leaves this column to the server's counter.
    pub fn is_generated(&self, at: usize) -> bool {
        self.rows().all(|row| matches!(self.origin(row, at), Origin::Nothing))
    }

    /// Whether a query may give this column of bytes an argument. MySQL takes that for text on its way through
    /// a forecast, and cuts it short where it is not UTF-8.
    pub fn may_garble(&self, at: usize) -> bool {
        let Rows::Selected(query) = &self.insert.rows else { return false };
        let filter = self.tokens.select(query.clone()).and_then(|select| select.clauses.whole("WHERE"));
        let values = query.start..filter.map_or(query.end, |filter| filter.start);
        matches!(self.layout.encoding(at), Encoding::Binary(_))
            && self.tokens.parameters(values).next().is_some()
    }

    /// Whether the column's value in every row can be evaluated apart from the statement.
    pub fn is_known(&self, at: usize) -> bool {
        let definition = &self.layout.definition;
        let stands_alone = |row| match self.origin(row, at) {
            Origin::Cell(cell) => {
                cell.clone().any(|at| self.tokens.is(at, "SELECT"))
                    || definition.named(self.tokens, cell).is_empty()
            }
            // A query's rows cannot be given a value that was drawn for them.
            Origin::Default(sql) => {
                definition.inputs(sql).is_empty()
                    && !sql.contains('\\')
                    && (self.cells.is_some() || !is_drawn(sql))
            }
            Origin::Query(_) | Origin::Nothing => true,
        };
        !self.overwritten.contains(&at)
            && self.layout.encoding(at).evaluate("").is_some()
            && self.rows().all(stands_alone)
    }
}

fn is_drawn(sql: &str) -> bool {
    Tokens::read(sql, Flavor::MySql.syntax())
        .is_ok_and(|tokens| variance(&tokens, tokens.all()) > Varies::Never)
}

/// How to learn the keys of new rows.
#[derive(Debug)]
pub struct Forecast {
    /// Gives the values of `columns` for each new row. It takes the user's arguments. There is none if every
    /// key is generated.
    pub query: Option<String>,
    /// The keys to search by.
    pub keys: Vec<Lookup>,
    /// The AUTO_INCREMENT column, if rows may be found by it.
    pub counter: Option<usize>,
    /// The statement's query may give other rows when it runs: it reads the clock, or has an argument,
    /// whose type the server may infer differently there.
    pub may_drift: bool,
    layout: Arc<Layout>,
    columns: Vec<usize>,
    /// Values that would come out differently a second time, and so go into the statement as they came out.
    fixed: Vec<Fixed>,
    /// The column list to put in the statement, and its place, if it gains columns.
    list: Option<(Span, String)>,
}

#[derive(Debug)]
struct Fixed {
    row: usize,
    /// Its position in `columns`.
    slot: usize,
    place: Span,
    /// What goes before it.
    lead: String,
}

impl Forecast {
    pub(super) fn new(given: &Given<'_>, keys: Vec<Lookup>, counter: Option<usize>) -> Option<Self> {
        let Given { tokens, layout, insert, .. } = *given;
        let needed = |at: &usize| Some(*at) == counter || keys.iter().any(|key| key.columns.contains(at));
        // The query must take the arguments in the order in which the statement has them.
        let unlisted: Vec<_> =
            (0..layout.table.columns.len()).filter(|at| needed(at) && !given.columns.contains(at)).collect();
        let columns: Vec<_> =
            given.columns.iter().copied().filter(needed).chain(unlisted.iter().copied()).collect();
        let mut forecast = Self {
            may_drift: matches!(&insert.rows, Rows::Selected(query)
                if reads_clock(tokens, query.clone()) || tokens.parameters(query.clone()).next().is_some()),
            query: None,
            keys,
            counter,
            layout: layout.clone(),
            columns,
            fixed: Vec::new(),
            list: None,
        };
        if forecast.columns.iter().all(|&at| Some(at) == counter && given.is_generated(at)) {
            return counter.map(|_| forecast);
        }
        let mut splice = Splice::new(tokens);
        lock_subqueries(&mut splice, tokens, tokens.all());
        let mut items = Vec::new();
        for row in given.rows() {
            for &at in given.columns.iter().chain(&unlisted) {
                let Some(slot) = forecast.columns.iter().position(|&column| column == at) else {
                    items.extend(given.cell(row, at).and_then(|cell| discard(tokens, cell)));
                    continue;
                };
                let (value, varies) = match given.origin(row, at) {
                    Origin::Cell(cell) if variance(tokens, cell.clone()) == Varies::Never => {
                        (tokens.text(cell).into(), false)
                    }
                    Origin::Cell(cell) => (splice.render(cell), true),
                    Origin::Query(position) => (format!("c{position}"), false),
                    Origin::Default(sql) => (sql.to_owned(), is_drawn(sql)),
                    Origin::Nothing => ("NULL".to_owned(), false),
                };
                items.push(format!("IFNULL(HEX({}), 'N')", layout.encoding(at).evaluate(&value)?));
                if varies {
                    forecast.fix(given, row, slot)?;
                }
            }
        }
        // Keys are evaluated ahead of the other values, which must not be able to tell.
        let cells = || given.cells.iter().flatten().flat_map(|row| given.columns.iter().zip(row));
        let shares = |is_key: bool| {
            cells().any(|(at, cell)| {
                forecast.columns.contains(at) == is_key && uses_session(tokens, cell.clone())
            })
        };
        if sets_session(tokens, 0..insert.rest.start) && shares(true) && shares(false) {
            return None;
        }
        items.extend(discard(tokens, insert.rest.clone()));
        let select = format!("SELECT CAST(CONCAT_WS(',', {}) AS BINARY) AS ''", items.join(", "));
        forecast.query = Some(match &insert.rows {
            Rows::Selected(query) if variance(tokens, query.clone()) == Varies::ByChance => return None,
            Rows::Selected(query) => {
                lock_query(&mut splice, tokens, query.clone());
                let names: Vec<_> = (0..given.columns.len()).map(|position| format!("c{position}")).collect();
                let query = splice.render(query.clone());
                format!(
                    "WITH tutti_new ({}) AS ({query}) {select} FROM tutti_new {NO_LIMIT}",
                    names.join(", ")
                )
            }
            _ => format!("{select} {NO_LIMIT}"),
        });
        Some(forecast)
    }

    fn fix(&mut self, given: &Given<'_>, row: usize, slot: usize) -> Option<()> {
        let at = self.columns[slot];
        let (place, lead) = match (given.cell(row, at), &given.insert.rows) {
            (Some(cell), _) => (cell, String::new()),
            (None, Rows::Assigned(list)) => (list.end..list.end, format!(", {} =", self.layout.column(at))),
            // The row's alias may name its columns too.
            (None, Rows::Listed(rows)) if given.insert.alias.len() <= 2 => {
                let is_first =
                    given.columns.is_empty() && self.fixed.last().is_none_or(|last| last.row != row);
                if row == 0 {
                    let names = given.columns.iter().map(|&at| self.layout.column(at));
                    let (_, list) = self
                        .list
                        .get_or_insert((given.insert.list.clone(), Vec::from_iter(names).join(", ")));
                    *list += if is_first { "" } else { ", " };
                    *list += &self.layout.column(at);
                }
                (rows[row].end..rows[row].end, if is_first { "" } else { "," }.to_owned())
            }
            _ => return None,
        };
        self.fixed.push(Fixed { row, slot, place, lead });
        Some(())
    }

    /// Reads the query's results; `None` if the table may store a value as another.
    pub fn read(&self, results: &[Value], zero_generates: bool) -> Option<Expected<'_>> {
        let mut values = Vec::new();
        for result in results {
            for (text, &at) in result.as_ref()?.split(|&byte| byte == b',').zip(self.columns.iter().cycle()) {
                let field = &self.layout.definition.fields[at];
                let value = match text {
                    b"N" if field.nullable || field.auto_increment => None,
                    text => Some(field.encoding.stored(hex::decode(text).ok()?.into())?),
                };
                values.push(value.filter(|value| !(field.auto_increment && zero_generates && value == "0")));
            }
        }
        // An invalid date evaluates to NULL, which the statement must not be given in its place.
        let width = self.columns.len();
        let is_whole = values.len() % width == 0
            && self
                .fixed
                .iter()
                .all(|fixed| values.get(fixed.row * width + fixed.slot).is_some_and(Option::is_some));
        is_whole.then_some(Expected { forecast: self, values })
    }
}

/// The key columns of the rows that a statement is about to write.
#[derive(Debug)]
pub struct Expected<'a> {
    forecast: &'a Forecast,
    values: Vec<Value>,
}

impl Expected<'_> {
    fn rows(&self) -> std::slice::Chunks<'_, Value> {
        self.values.chunks(self.forecast.columns.len())
    }

    /// How many rows there are.
    pub fn count(&self) -> usize {
        self.rows().len()
    }

    fn key(&self, row: &[Value], columns: &[usize]) -> Option<Vec<Value>> {
        let value =
            |at: &usize| row[self.forecast.columns.iter().position(|column| column == at)?].clone().map(Some);
        columns.iter().map(value).collect()
    }

    /// The values of `key` that have no NULL.
    pub fn values(&self, key: &Lookup) -> Vec<Vec<Value>> {
        self.rows().filter_map(|row| self.key(row, &key.columns)).collect()
    }

    /// Whether every value is ASCII, so that [`are_among`](Self::are_among) compares as collations do.
    pub fn is_ascii(&self) -> bool {
        self.values.iter().flatten().all(|value| value.is_ascii())
    }

    /// Whether the server will draw an id for some row.
    pub fn generates(&self) -> bool {
        self.forecast.counter.is_some_and(|at| self.rows().any(|row| self.key(row, &[at]).is_none()))
    }

    /// The most keys that one row has, and so the most rows that it can conflict with.
    pub fn most_keys(&self) -> usize {
        let keys =
            |row| self.forecast.keys.iter().filter(|key| self.key(row, &key.columns).is_some()).count();
        self.rows().map(keys).max().unwrap_or(0)
    }

    /// How many rows no key finds, and whether the counter does find them all.
    pub fn keyless(&self) -> (usize, bool) {
        let Forecast { keys, counter, .. } = self.forecast;
        let keyless = self.rows().filter(|row| keys.iter().all(|key| self.key(row, &key.columns).is_none()));
        let is_generated = |row| counter.is_some_and(|at| self.key(row, &[at]).is_none());
        keyless.fold((0, true), |(count, found), row| (count + 1, found && is_generated(row)))
    }

    /// Whether each row that has a key shares one with some of `images`, give or take case and padding.
    pub fn are_among<'i>(&self, images: impl Iterator<Item = &'i Image>) -> bool {
        let loosely =
            |value: &Value| value.as_ref().map(|bytes: &Bytes| bytes.trim_ascii_end().to_ascii_lowercase());
        let keys = self.forecast.keys.iter().enumerate();
        let present: HashSet<(usize, Vec<_>)> = images
            .flat_map(|image| {
                keys.clone()
                    .map(move |(n, key)| (n, key.columns.iter().map(|&at| loosely(&image[at])).collect()))
            })
            .collect();
        self.rows().all(|row| {
            let own = keys
                .clone()
                .filter_map(|(n, key)| Some((n, self.key(row, &key.columns)?.iter().map(loosely).collect())));
            let own: Vec<_> = own.collect();
            own.is_empty() || own.iter().any(|key| present.contains(key))
        })
    }

    /// The statement with each varying key fixed at its expected value, if it has any.
    pub fn statement(&self, tokens: &Tokens) -> Option<Amended> {
        let mut amended = Amended::default();
        let Forecast { layout, columns, fixed, list, .. } = self.forecast;
        let mut splice = Splice::new(tokens);
        if let Some((place, names)) = list {
            splice.replace(place.clone(), format!("({names})"));
        }
        for Fixed { row, slot, place, lead } in fixed {
            let value = amended.add(layout, columns[*slot], &self.values[row * columns.len() + slot]);
            let value = discard(tokens, place.clone())
                .map_or(value.clone(), |null| format!("IF({null}, NULL, {value})"));
            splice.replace(place.clone(), format!("{lead} {value}"));
        }
        (!fixed.is_empty()).then(|| Amended { sql: splice.render(tokens.all()), ..amended })
    }
}
