//! Plans for statements that match existing rows: UPDATE, DELETE and locking reads.
//!
//! The rows are imaged under lock first. If the condition will pick the same rows again, the user's own
//! statement runs and its count is checked. Otherwise it is pinned to the imaged keys.

use std::sync::Arc;

use super::{
    Amended, Layout, Lookup,
    expression::{Varies, aggregates, discard, lock_subqueries, sets_session, uses_session, variance},
    lookup::NO_LIMIT,
    search::{Search, Verb},
};
use crate::{
    Refusal,
    rows::{Event, Image, Value, pick},
    text::{Name, Span, Splice, TableRef, TokenKind, Tokens},
};

/// A pin can make MariaDB work a grouped subquery out anew for each row, and it then sees the statement's own
/// writes. To MySQL this is a comment.
const DERIVE_FIRST: &str = "/*M! SET STATEMENT optimizer_switch = 'split_materialized=off' FOR */ ";

/// A table whose rows a statement changes or locks.
#[derive(Debug)]
pub struct Target {
    /// The table.
    pub layout: Arc<Layout>,
    /// The columns that the statement assigns to.
    pub assigned: Vec<usize>,
    /// Finds its rows again by their identity, with images like those of the image query.
    pub again: Lookup,
    handle: String,
    /// Columns of the identity that it assigns to, each with where the image query gives the new value.
    moves: Vec<(usize, usize)>,
}

impl Target {
    /// Whether the statement assigns to its identity.
    pub fn moves_rows(&self) -> bool {
        !self.moves.is_empty()
    }

    /// The identity that a row will have, given the image query's values before the images; `None` if
    /// storing them may alter them.
    pub fn next_identity(&self, image: &Image, leading: &[Value]) -> Option<Vec<Value>> {
        let value = |&at: &usize| match self.moves.iter().rfind(|(column, _)| *column == at) {
            Some(&(_, from)) => self.layout.encoding(at).stored(leading[from].clone()?).map(Some),
            None => Some(image[at].clone()),
        };
        self.layout.table.identity.columns.iter().map(value).collect()
    }
}

/// How sure it is that a statement will act on the rows that were imaged for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Aim {
    /// It names one row by a unique key.
    Point,
    /// It will match those rows, and others only if they have appeared since.
    Steady,
    /// It may choose other rows, so it must be pinned.
    Loose,
    /// Nothing can be foreseen, so its tables are compared whole.
    Blind,
}

/// The plan of an UPDATE, a DELETE or a locking read.
#[derive(Debug)]
pub struct Matching {
    /// What it does.
    pub verb: Verb,
    /// The tables that it does it to.
    pub targets: Vec<Target>,
    /// How it is kept to the imaged rows.
    pub aim: Aim,
    /// Locks the matched rows, and ends with an image of each target. It takes the user's arguments.
    pub image: String,
    /// If it is a DELETE, its count is that of the rows which it deleted from its one table.
    pub thorough: bool,
    /// How many of that query's last columns are Tutti's.
    pub width: usize,
    /// It reads several tables.
    pub joined: bool,
    /// It takes only shared locks.
    pub shares: bool,
    /// The user's text, cut where a further condition goes.
    pinned: (String, String),
}

impl Matching {
    /// `tables` are those of [`Search::tables`] that exist, with their layouts.
    pub fn new(
        tokens: &Tokens,
        search: &Search,
        tables: &[(&TableRef, Arc<Layout>)],
    ) -> Result<Self, Refusal> {
        let mut targets = Vec::new();
        for (table, layout) in tables {
            let handle = tokens.ident(table.handle).unwrap_or_default();
            let owns = |name: &Name| {
                layout
                    .definition
                    .position(name.last())
                    .filter(|_| name.qualifier().is_none_or(|of| same(of, &handle)))
            };
            let assigned: Vec<_> = tokens.assigned(search.set.clone()).iter().filter_map(owns).collect();
            let is_view = layout.definition.fields.is_empty();
            let is_target = match search.verb {
                Verb::Update if is_view => tokens.assigned(search.set.clone()).iter().any(|name| {
                    let is_known =
                        || tables.iter().any(|(_, other)| other.definition.position(name.last()).is_some());
                    name.qualifier().map_or_else(|| !is_known(), |of| same(of, &handle))
                }),
                Verb::Update => !assigned.is_empty(),
                _ => search.named.is_empty() || search.named.iter().any(|name| same(name.last(), &handle)),
            };
            match search.verb {
                _ if !is_target => continue,
                Verb::Update => layout.allows(Event::Update)?,
                Verb::Delete => layout.allows(Event::Delete)?,
                Verb::Lock if is_view => layout.allows(Event::Update)?,
                // No global transaction can have written it.
                Verb::Lock if layout.table.identity.columns.is_empty() => continue,
                Verb::Lock if !layout.table.name.schema.is_empty() => layout.allows(Event::Update)?,
                Verb::Lock => {}
            }
            let handle = tokens.token(table.handle).to_owned();
            let mut again = Lookup::by(&layout.table.identity.columns);
            if search.verb == Verb::Update && search.sources.len() == 1 {
                again.omitted = layout.untouched(tokens, search.set.clone());
            }
            targets.push(Target { layout: layout.clone(), assigned, again, handle, moves: Vec::new() });
        }
        if targets.is_empty() && search.verb != Verb::Lock {
            return Err(Refusal::new(
                "the statement's target is not a table",
                "name a base table and its columns",
            ));
        }
        check_owners(tokens, search, tables)?;
        let joined = search.sources.len() > 1;
        let mut plan = Self {
            verb: search.verb,
            targets,
            aim: Aim::Loose,
            image: String::new(),
            thorough: !joined && !search.ignore,
            pinned: Default::default(),
            width: 0,
            joined,
            shares: search.verb == Verb::Lock && tokens.find(search.lock.clone(), &["FOR UPDATE"]).is_none(),
        };
        let (leading, foreseen) = plan.leading(tokens, search);
        plan.aim = if foreseen { plan.choose_aim(tokens, search) } else { Aim::Blind };
        plan.width = leading.len() + plan.targets.iter().map(|target| target.layout.width()).sum::<usize>();
        plan.image = plan.image_query(tokens, search, leading);
        plan.pinned = plan.cut(tokens, search);
        if plan.verb != Verb::Lock && joined && plan.names_target_twice(tokens) {
            plan.pinned.0.insert_str(0, DERIVE_FIRST);
        }
        Ok(plan)
    }

    /// What the image query selects for the SET list, and whether that tells each row's next identity.
    fn leading(&mut self, tokens: &Tokens, search: &Search) -> (Vec<String>, bool) {
        let in_order = tokens.parameters(search.from.clone()).next().is_none();
        let (mut items, mut foreseen, mut earlier) = (Vec::new(), true, foldhash::HashSet::default());
        for item in tokens.split(search.set.clone(), ",") {
            let Some((name, equals)) = tokens.name(item.start) else { continue };
            let value = equals + 1..item.end;
            let mut selected = discard(tokens, value.clone());
            for target in &mut self.targets {
                let Layout { definition, table, .. } = &*target.layout;
                let is_own =
                    name.qualifier().is_none_or(|of| same(of, target.handle.trim_matches(['`', '"'])));
                let column = definition
                    .position(name.last())
                    .filter(|at| is_own && table.identity.columns.contains(at));
                let Some(at) = column else { continue };
                // An assignment sees the results of those before it.
                let follows = value
                    .clone()
                    .filter_map(|at| tokens.ident(at))
                    .any(|name| earlier.contains(&name.to_lowercase()));
                let steady =
                    variance(tokens, value.clone()) == Varies::Never && !tokens.is(value.start, "DEFAULT");
                match target.layout.encoding(at).evaluate(tokens.text(value.clone())) {
                    Some(next) if steady && in_order && !follows && !search.ignore => {
                        target.moves.push((at, items.len()));
                        selected = Some(next);
                    }
                    _ => foreseen = false,
                }
            }
            items.extend(selected.filter(|_| in_order).map(|item| format!("{item} AS ''")));
            earlier.insert(name.last().to_lowercase());
        }
        for Target { layout, assigned, .. } in self.targets.iter().filter(|_| self.verb == Verb::Update) {
            foreseen &= !layout
                .side_effects(Event::Update, assigned)
                .iter()
                .any(|at| layout.table.identity.columns.contains(at));
        }
        (items, foreseen)
    }

    fn choose_aim(&self, tokens: &Tokens, search: &Search) -> Aim {
        let condition = variance(tokens, search.filter.clone());
        let whole =
            condition.max(variance(tokens, search.from.clone())).max(variance(tokens, search.with.clone()));
        if self.verb == Verb::Lock {
            // It runs first, and what it has locked still matches afterwards.
            let counts = tokens.find(search.list.clone(), &["SQL_CALC_FOUND_ROWS"]).is_some();
            let steady = whole == Varies::Never && !search.is_limited(tokens) && !counts;
            return if steady { Aim::Steady } else { Aim::Loose };
        }
        // Each row's assignments would see what the condition left after the last row.
        if sets_session(tokens, search.filter.start..search.tail.end)
            && uses_session(tokens, search.set.clone())
        {
            return Aim::Blind;
        }
        if self.joined {
            // A join's condition stays live when it is pinned, so chance would get two throws.
            return if whole == Varies::ByChance { Aim::Blind } else { Aim::Loose };
        }
        if condition > Varies::Never || search.ignore || search.limit.is_some() {
            return Aim::Loose;
        }
        let layout = &self.targets[0].layout;
        let fixed = fixed_columns(tokens, search.filter.clone(), layout);
        let is_named = |columns: Vec<usize>| columns.iter().all(|at| fixed.contains(at));
        if layout.unique_indexes().filter_map(|index| index.columns()).any(is_named) {
            Aim::Point
        } else {
            Aim::Steady
        }
    }

    fn image_query(&self, tokens: &Tokens, search: &Search, mut items: Vec<String>) -> String {
        let mut splice = Splice::new(tokens);
        let ranked = self.verb != Verb::Lock || search.is_limited(tokens);
        if self.verb != Verb::Lock {
            lock_subqueries(&mut splice, tokens, tokens.all());
        } else if ranked
            && (tokens.is(search.tail.start, "ORDER BY")
                || variance(tokens, search.list.clone()) < Varies::ByChance)
        {
            // The order may refer to the user's own columns, and without one they choose the index.
            items.push(tokens.text(search.list.clone()).to_owned());
        } else {
            items.extend(discard(tokens, search.list.clone()));
        }
        items.extend(self.targets.iter().map(|Target { layout, handle, again, .. }| match self.verb {
            Verb::Lock => layout.identity_image(handle),
            _ => layout.image_naming_all(handle, &again.omitted),
        }));

        let unused = |span: Span| discard(tokens, span).map(|null| format!("{null} IS NULL"));
        let tail = if ranked { search.tail.clone() } else { search.tail.start..search.tail.start };
        let mut conditions = vec!["TRUE".to_owned()];
        if tokens.parameters(search.from.clone()).next().is_some() {
            conditions.extend(unused(search.set.clone()));
        }
        conditions.extend(
            (!search.filter.is_empty()).then(|| format!("({})", splice.render(search.filter.clone()))),
        );
        // What follows the order and the limit has no place in a query, except for its arguments.
        let rest = unused(tail.end..tokens.all().end);
        let (mut more, mut after) = (String::new(), String::new());
        match rest {
            Some(unused) if tail.is_empty() => conditions.push(unused),
            Some(unused) if search.limit.is_none() => more = format!(", {unused}"),
            // The arguments of RETURNING cannot follow a limit.
            Some(unused) => {
                let nulls = vec!["NULL"; self.width].join(", ");
                after = format!(") UNION ALL (SELECT {nulls} FROM DUAL WHERE FALSE AND {unused}) {NO_LIMIT}");
            }
            None => {}
        }
        let limit = if ranked && search.limit.is_some() { "" } else { NO_LIMIT };
        let lock = if search.lock.is_empty() { "FOR UPDATE" } else { tokens.text(search.lock.clone()) };
        format!(
            "{} {}SELECT {} FROM {} WHERE {} {}{more} {limit} {lock}{after}",
            splice.render(search.with.clone()),
            if after.is_empty() { "" } else { "(" },
            items.join(", "),
            splice.render(search.from.clone()),
            conditions.join(" AND "),
            splice.render(tail),
        )
    }

    fn names_target_twice(&self, tokens: &Tokens) -> bool {
        self.targets.iter().any(|target| {
            let names = tokens.all().filter_map(|at| tokens.ident(at));
            names.filter(|name| same(name, &target.layout.table.name.name)).count() > 1
        })
    }

    fn cut(&self, tokens: &Tokens, search: &Search) -> (String, String) {
        let Span { start, end } = search.filter;
        let rest = format!(" {}", tokens.text(end..tokens.all().end));
        if start == end {
            return (format!("{} WHERE ", tokens.text(0..start)), rest);
        }
        // A steady condition stays live, so that it raises the errors that it would have.
        let live = self.joined || variance(tokens, start..end) == Varies::Never;
        let bypass = if live { "" } else { "TRUE OR " };
        (format!("{} ({bypass}({})) AND ", tokens.text(0..start), tokens.text(start..end)), rest)
    }

    /// The user's statement, kept to `rows` of each target. It takes the user's arguments.
    pub fn pinned(&self, rows: &[Vec<Image>]) -> Amended {
        let mut amended = Amended::default();
        let pin = |(Target { layout, handle, .. }, rows): (&Target, &Vec<Image>)| {
            let identity = &layout.table.identity.columns;
            let keys: Vec<_> = rows.iter().map(|image| pick(image, identity)).collect();
            let condition = layout
                .condition(handle, &Lookup::by(identity), &keys, |at, value| amended.add(layout, at, value));
            // An outer join may have no row for it.
            if self.joined {
                format!("({condition} OR {handle}.{} IS NULL)", layout.column(identity[0]))
            } else {
                condition
            }
        };
        let pins: Vec<_> = self.targets.iter().zip(rows).map(pin).collect();
        Amended { sql: [self.pinned.0.as_str(), &pins.join(" AND "), &self.pinned.1].concat(), ..amended }
    }
}

/// Refuses a write to a column or a table that is not among `tables`, since it would go unseen.
fn check_owners(
    tokens: &Tokens,
    search: &Search,
    tables: &[(&TableRef, Arc<Layout>)],
) -> Result<(), Refusal> {
    let goes_by = |table: &TableRef, name: &str| same(name, &tokens.ident(table.handle).unwrap_or_default());
    let is_column = |name: &Name| {
        tables.iter().any(|(table, layout)| {
            layout.definition.position(name.last()).is_some()
                && name.qualifier().is_none_or(|of| goes_by(table, of))
        })
    };
    let is_table = |name: &Name| tables.iter().any(|(table, _)| goes_by(table, name.last()));
    let (assigned, deleted) = (tokens.assigned(search.set.clone()), search.named.iter());
    let mut deleted = deleted.filter(|_| search.verb == Verb::Delete);
    let stranger =
        assigned.iter().find(|name| !is_column(name)).or_else(|| deleted.find(|name| !is_table(name)));
    stranger.map_or(Ok(()), |name| Err(unknown(name)))
}

pub(super) fn unknown(name: &Name) -> Refusal {
    Refusal::new(
        format!("Tutti cannot tell what {name} stands for"),
        "give tables and columns their own names, and put AS before an alias",
    )
}

/// Whether aliases ignore case depends on the server. Taking too many tables for targets does no harm.
fn same(a: &str, b: &str) -> bool {
    a.to_lowercase() == b.to_lowercase()
}

/// The columns that `condition` requires to equal a constant.
fn fixed_columns(tokens: &Tokens, condition: Span, layout: &Layout) -> Vec<usize> {
    let condition = tokens.unbracketed(condition);
    if tokens.find(condition.clone(), &["OR", "XOR", "||", "BETWEEN", "CASE"]).is_some() {
        return Vec::new();
    }
    let fixed = |term: Span| {
        let term = tokens.unbracketed(term);
        let (name, equals) = tokens.name(term.start)?;
        let is_constant =
            matches!(tokens.kind(equals + 1)?, TokenKind::Parameter | TokenKind::Number | TokenKind::String);
        layout
            .definition
            .position(name.last())
            .filter(|_| tokens.is(equals, "=") && is_constant && equals + 2 == term.end)
    };
    tokens.split(condition, "AND").into_iter().filter_map(fixed).collect()
}

impl Search {
    /// Whether a locking read returns, and so locks, only the first few of the rows that match.
    fn is_limited(&self, tokens: &Tokens) -> bool {
        let skips = |limit: &Span| tokens.find(limit.start..self.tail.end, &[",", "OFFSET"]).is_some();
        self.limit.as_ref().is_some_and(|limit| !skips(limit))
            && !tokens.is_any(self.tail.start, &["GROUP BY", "HAVING", "WINDOW"])
            && !aggregates(tokens, self.list.clone())
            && !aggregates(tokens, self.tail.clone())
    }
}
