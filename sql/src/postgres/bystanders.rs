//! Finds the rows that decide what an upsert or a `MERGE` does, though it leaves them alone. No write
//! returns them, yet they need global locks: one of them may be about to be undone. The same queries
//! foresee the rows from which a cascade will start.

use std::sync::Arc;

use super::{
    Capture, Home, Outline, Part, Relation,
    image::NO_IMAGE,
    join,
    keys::UniqueIndex,
    outline::{Act, Piece},
    quote,
    returning::row_name,
    write::{Insert, Merge, OnConflict, Side, Verb, Write},
};
use crate::{
    rows::Role,
    text::{Flavor, Span, Splice, Tokens},
};

/// A query that locks the rows which one write matches or conflicts with, and reports them as if deleted.
#[derive(Debug, Clone)]
pub struct Bystanders {
    /// Their table.
    pub relation: Arc<Relation>,
    /// The query. It takes the statement's arguments.
    pub sql: Arc<str>,
    /// When to run it.
    pub moment: Moment,
}

/// When [`Bystanders`] are looked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    /// Before the statement, which then sees their latest versions.
    Before,
    /// After it, since it may have waited for them. There are none if it wrote this many rows.
    After(Option<usize>),
    /// As a part of it, because they may depend on its other writes.
    Within,
}

impl Bystanders {
    /// Those of each write in `outline` that can have any. `relation` finds one of its tables.
    pub(super) fn of(
        home: &Home,
        outline: &Outline,
        relation: impl Fn(&str) -> Option<Arc<Relation>>,
    ) -> Vec<Self> {
        let (respelled, outline) =
            (outline.original.is_some(), outline.original.as_deref().unwrap_or(outline));
        let tokens = &outline.tokens;
        let splice = without_sequences(tokens);
        let writes = outline.pieces.iter().filter_map(|Piece { span, act }| match act {
            Act::Write(write, table) => Some((span, write, *table)),
            Act::Lock(..) => None,
        });
        let alone = writes.clone().all(|(span, ..)| *span == outline.main);
        let find = |(span, write, table): (&Span, &Write, usize)| {
            let relation =
                relation(&outline.tables[table]).filter(|found| !found.table.identity.columns.is_empty())?;
            let search = Search { home, tokens, splice: &splice, relation: &relation };
            let (query, moment) = match &write.verb {
                Verb::Merge(merge) if respelled || leaves_matches(merge) => {
                    (search.matches(write, Some(&merge.source), Some(&merge.on)), Moment::Before)
                }
                Verb::Insert(
                    insert @ Insert {
                        on_conflict: OnConflict::Nothing | OnConflict::Update { filter: Some(_), .. },
                        ..
                    },
                ) => (search.conflicts(insert)?, Moment::After(insert.rows.as_ref().map(Vec::len))),
                _ => return None,
            };
            let with =
                if alone { 0..outline.main.start } else { span.start..tokens.ctes(span.clone()).1.start };
            let with = splice.render(tokens.find(with.clone(), &["WITH"]).unwrap_or(with.end)..with.end);
            let sql =
                outline.tag(&format!("{with} SELECT * FROM ({query}) tutti_found (tutti_images)")).into();
            Some(Self { relation, sql, moment: if alone { moment } else { Moment::Within } })
        };
        writes.filter_map(find).collect()
    }
}

/// Looking must not use up numbers.
fn without_sequences(tokens: &Tokens) -> Splice<'_> {
    let mut splice = Splice::new(tokens);
    for at in tokens.all().filter(|&at| tokens.is(at, "NEXTVAL (")) {
        splice.replace(at..tokens.skip(at + 1), "NULL::bigint");
    }
    splice
}

impl Capture {
    /// A query for the rows that the write of `part` will probably update or delete, reported as if deleted.
    /// There is none if they depend on another write of the statement.
    pub fn forecast(&self, part: &Part) -> Option<String> {
        let Outline { tokens, ctes, pieces, .. } = &*self.outline;
        let Piece { span, act: Act::Write(write, _) } = &pieces[part.piece?] else { return None };
        let splice = without_sequences(tokens);
        let (mut unavailable, mut queries) = (Vec::new(), Vec::new());
        let needs = |span: Span, names: &[String]| {
            span.filter_map(|at| tokens.ident(at)).any(|name| names.contains(&name))
        };
        for (index, cte) in ctes.iter().enumerate().take_while(|(_, cte)| cte.body.end < span.start) {
            let writes =
                pieces.iter().any(|piece| piece.span == cte.body && matches!(piece.act, Act::Write(..)));
            if writes || needs(cte.body.clone(), &unavailable) {
                unavailable.extend(tokens.ident(cte.name));
            } else {
                queries.push(splice.render(self.outline.cte_span(index)));
            }
        }
        // In a recursive list, a query may also name those after it.
        let is_plain = !self.outline.recursive && !tokens.is(span.start, "WITH");
        (is_plain && !needs(span.clone(), &unavailable)).then_some(())?;
        let search = Search { home: &self.home, tokens, splice: &splice, relation: &part.relation };
        let query = match &write.verb {
            Verb::Merge(merge) => search.matches(write, Some(&merge.source), Some(&merge.on)),
            Verb::Insert(insert) => search.conflicts(insert)?,
            Verb::Update { from, filter, .. } | Verb::Delete { from, filter } => {
                search.matches(write, from.as_ref(), filter.as_ref())
            }
        };
        queries.push(format!("tutti_found AS ({query})"));
        Some(self.outline.tag(&format!("WITH {} TABLE tutti_found", join(queries, ", "))))
    }
}

fn leaves_matches(merge: &Merge) -> bool {
    let mut arms = merge.arms.iter().filter(|arm| arm.side == Side::Both);
    arms.find(|arm| arm.event.is_none() || arm.condition.is_none()).is_none_or(|arm| arm.event.is_none())
}

struct Search<'a> {
    home: &'a Home,
    tokens: &'a Tokens,
    splice: &'a Splice<'a>,
    relation: &'a Relation,
}

impl Search<'_> {
    fn matches(&self, write: &Write, source: Option<&Span>, condition: Option<&Span>) -> String {
        format!(
            "SELECT {} || '{NO_IMAGE}' FROM {} WHERE EXISTS (SELECT FROM {} WHERE {}) FOR NO KEY UPDATE OF {}",
            self.relation.identity_image(self.home, row_name(self.tokens, &write.target)),
            write.as_source(self.tokens),
            source.map_or("(SELECT) tutti_once".to_owned(), |source| self.splice.render(source.clone())),
            condition.map_or("true".to_owned(), |condition| self.splice.render(condition.clone())),
            self.tokens.token(write.target.handle),
        )
    }

    fn conflicts(&self, insert: &Insert) -> Option<String> {
        let on_index = |index: &UniqueIndex| {
            let values = index.parts.iter().enumerate().map(|(n, (value, _))| format!("{value} AS tutti{n}"));
            let equal = index.parts.iter().enumerate().map(|(n, (value, how))| {
                let equal = how.matches(value, &how.of, &format!("tutti{n}"));
                if index.nulls_collide {
                    format!("({equal} OR num_nulls({value}, tutti{n}) = 2)")
                } else {
                    equal
                }
            });
            format!(
                "SELECT * FROM (SELECT {} || '{NO_IMAGE}' FROM {} t WHERE {filter} AND EXISTS (SELECT FROM (SELECT {} FROM \
                 tutti_proposed WHERE {filter}) v WHERE {}) FOR KEY SHARE OF t) found",
                self.relation.identity_image(self.home, "t"),
                self.relation.own_rows(),
                join(values, ", "),
                join(equal, " AND "),
                filter = index.filter.as_deref().unwrap_or("true"),
            )
        };
        let indexes = Some(&self.relation.unique_indexes).filter(|indexes| !indexes.is_empty())?;
        Some(format!(
            "WITH tutti_proposed AS ({}) {}",
            self.proposed(insert),
            join(indexes.iter().map(on_index), " UNION ALL ")
        ))
    }

    /// The rows that `insert` proposes, with the columns that unique indexes use.
    fn proposed(&self, insert: &Insert) -> String {
        let (tokens, Relation { table, attributes, .. }) = (self.tokens, self.relation);
        let targets: Vec<_> = match &insert.columns {
            Some(list) => {
                let column =
                    |item: Span| table.column(&tokens.ident(item.start).filter(|_| item.len() == 1)?);
                tokens.split(list.clone(), ",").into_iter().map(column).collect()
            }
            None => self.relation.own_order.iter().copied().map(Some).collect(),
        };
        let (generated, stored): (Vec<_>, Vec<_>) =
            self.indexed().into_iter().partition(|&at| table.columns[at].role == Role::Generated);
        let typed = |at: usize, given: Option<String>| {
            let default = attributes[at].default.clone().filter(|default| !default.contains("nextval("));
            format!("({})::{}", given.or(default).as_deref().unwrap_or("NULL"), attributes[at].declared)
        };
        let values = |given: &dyn Fn(usize) -> Option<String>| {
            let value = |&at: &usize| {
                typed(at, targets.iter().position(|&target| target == Some(at)).and_then(given))
            };
            join(["0".to_owned()].into_iter().chain(stored.iter().map(value)), ", ")
        };
        let rows = match &insert.rows {
            Some(rows) => {
                let row = |row: &Span| {
                    let items = tokens.split(row.clone(), ",");
                    let item = |n: usize| items.get(n).filter(|item| !tokens.is(item.start, "DEFAULT"));
                    format!("({})", values(&|n| Some(self.splice.render(item(n)?.clone()))))
                };
                format!("VALUES {}", join(rows.iter().map(row), ", "))
            }
            None if tokens.is(insert.source.start, "DEFAULT") => format!("SELECT {}", values(&|_| None)),
            // The query may have fewer columns than the table.
            None => format!(
                "SELECT {} FROM (SELECT *{} FROM ({}) source) padded ({})",
                values(&|n| Some(format!("c{n}"))),
                ", NULL".repeat(if insert.columns.is_some() { 0 } else { targets.len() }),
                self.splice.render(insert.source.clone()),
                join((0..targets.len()).map(|n| format!("c{n}")), ", ")
            ),
        };
        let name = |&at: &usize| quote(&table.columns[at].name);
        let computed = generated.iter().map(|at| format!(", {} AS {}", typed(*at, None), name(at)));
        let names = ["tutti_row".to_owned()].into_iter().chain(stored.iter().map(name));
        format!("SELECT *{} FROM ({rows}) given ({})", join(computed, ""), join(names, ", "))
    }

    /// The columns that unique indexes use, directly or through a generated one.
    fn indexed(&self) -> Vec<usize> {
        let Relation { table, attributes, unique_indexes, .. } = self.relation;
        let named = |sql: &String| -> Vec<usize> {
            let Ok(tokens) = Tokens::read(sql, Flavor::Postgres.syntax()) else { return Vec::new() };
            tokens.all().filter_map(|at| table.column(&tokens.ident(at)?)).collect()
        };
        let texts = unique_indexes
            .iter()
            .flat_map(|index| index.parts.iter().map(|(value, _)| value).chain(&index.filter));
        let mut columns: Vec<_> = texts.flat_map(named).collect();
        let generated = columns.iter().filter(|&&at| table.columns[at].role == Role::Generated);
        let inputs: Vec<_> = generated.flat_map(|&at| &attributes[at].default).flat_map(named).collect();
        columns.extend(inputs);
        columns.sort_unstable();
        columns.dedup();
        columns
    }
}
