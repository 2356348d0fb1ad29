//! Rewrites a statement so that it reports the rows that it writes or locks, and otherwise does the same.

use std::sync::Arc;

use super::{
    Bystanders, Guard, Home, Moment, Outline, Relation, Watch,
    checks::{check_lock, check_write},
    image::{END_OF_PART, NO_IMAGE, STALE, STORED},
    join,
    outline::{Act, Piece},
    own_undo::{OwnUndo, count_arguments, heading},
    quote,
    returning::{Imaging, row_name},
    write::{Verb, Write},
};
use crate::{
    Refusal,
    rows::Event,
    text::{Span, Splice, Tokens},
};

/// The first version in which a write can return `old`, and `MERGE` can therefore be captured as it is.
pub const RETURNS_OLD_ROWS: u32 = 18;

/// Takes the report that a statement left behind.
pub const TAKE_REPORT: &str =
    "SELECT current_setting('tutti.report', true) || set_config('tutti.report', '', true)";

/// A statement, with the tables that its names stand for.
#[derive(Debug)]
pub struct Capture {
    pub(super) outline: Arc<Outline>,
    pub(super) home: Home,
    have_old: bool,
    /// One for each of [`Outline::tables`].
    pub relations: Vec<Arc<Relation>>,
    /// What it relies on.
    pub guard: Guard,
    /// What each part of its report is about.
    pub parts: Vec<Part>,
    /// The rows that it needs locked and does not return.
    pub bystanders: Vec<Bystanders>,
}

/// One part of a statement's report.
#[derive(Debug, Clone)]
pub struct Part {
    /// The table of its rows.
    pub relation: Arc<Relation>,
    /// What may have happened to them. With nothing, they were only locked, and each has one image.
    pub events: Vec<Event>,
    /// The columns that an update may assign, itself or through a trigger.
    pub assigned: Vec<usize>,
    /// The piece that it comes from, if any.
    pub(super) piece: Option<usize>,
    /// The query of the `WITH` list that has its images, and their column.
    query: String,
    column: String,
}

/// The statement to run in the place of the user's. Its count of rows is the user's.
#[derive(Debug, Clone)]
pub struct Rewritten {
    /// Its text.
    pub sql: Arc<str>,
    /// Its rows are its report. Otherwise, [`TAKE_REPORT`] gets that.
    pub reports: bool,
    /// Its rows are the user's.
    pub yields: bool,
    /// The same, for when it is all that its branch does.
    pub own_undo: Option<OwnUndo>,
}

impl Capture {
    /// Plans `outline` for `relations`, unless its writes could not be undone. `watch` has what it calls.
    pub fn new(
        home: &Home,
        version: u32,
        outline: Arc<Outline>,
        relations: Vec<Arc<Relation>>,
        watch: &Watch,
    ) -> Result<Self, Refusal> {
        let (mut guard, mut parts) = (Guard::new(watch.clone()), Vec::new());
        for (spelled, relation) in outline.tables.iter().zip(&relations) {
            guard.add(home, spelled, relation);
        }
        for (piece, Piece { act, .. }) in outline.pieces.iter().enumerate() {
            let mut add = |relation: &Arc<Relation>, events, assigned, column| {
                parts.push(Part {
                    relation: relation.clone(),
                    events,
                    assigned,
                    piece: Some(piece),
                    query: format!("tutti{piece}"),
                    column,
                });
            };
            match act {
                Act::Write(write, table) => {
                    let relation = &relations[*table];
                    let assigned = check_write(&outline.tokens, write, relation)?;
                    guard.add_triggers(relation);
                    add(relation, write.events(), assigned, "tutti_images".to_owned());
                }
                Act::Lock(_, tables) => {
                    for (n, (table, at)) in tables.iter().enumerate() {
                        check_lock(&outline.tokens, table, &relations[*at])?;
                        add(&relations[*at], Vec::new(), Vec::new(), format!("tutti_locked{n}"));
                    }
                }
            }
        }
        let named = |spelled: &str| {
            Some(relations[outline.tables.iter().position(|table| table == spelled)?].clone())
        };
        let bystanders = Bystanders::of(home, &outline, named);
        for (n, found) in bystanders.iter().enumerate().filter(|(_, found)| found.moment == Moment::Within) {
            let (query, column) = (format!("tutti_bystanders{n}"), "tutti_images".to_owned());
            parts.push(Part {
                relation: found.relation.clone(),
                events: Vec::new(),
                assigned: Vec::new(),
                piece: None,
                query,
                column,
            });
        }
        let capture = Self {
            outline,
            home: home.clone(),
            have_old: version >= RETURNS_OLD_ROWS,
            relations,
            guard,
            parts,
            bystanders,
        };
        for (number, piece) in capture.outline.pieces.iter().enumerate() {
            capture.add_images(&mut Splice::new(&capture.outline.tokens), number, piece, false, &[])?;
        }
        Ok(capture)
    }

    /// Its tables, as it spells them.
    pub fn spelled(&self) -> &[String] {
        &self.outline.tables
    }

    /// Whether its images name columns, so that it fails before its guard can if one of those is gone.
    pub fn names_columns(&self) -> bool {
        self.parts.iter().any(|part| !part.events.is_empty() && part.relation.names_columns())
    }

    /// Whether it changes no row when its guard fails.
    pub fn is_gated(&self) -> bool {
        self.writes().all(|write| match &write.verb {
            Verb::Update { .. } | Verb::Delete { .. } => true,
            _ => single_row(&self.outline.tokens, write).is_some(),
        })
    }

    fn writes(&self) -> impl Iterator<Item = &Write> {
        self.outline.pieces.iter().filter_map(|piece| match &piece.act {
            Act::Write(write, _) => Some(write),
            Act::Lock(..) => None,
        })
    }

    /// The statement to run, given the names of each piece's columns. If `pinned`, it writes the rows that
    /// [`pin`](Self::pin) chose. If `sparse`, its images may leave columns out, and so name the others.
    pub fn rewrite(&self, columns: &[Vec<String>], pinned: bool, sparse: bool) -> Result<Rewritten, Refusal> {
        let omitted = if sparse { self.untouched() } else { Vec::new() };
        let Outline { tokens, pieces, ctes, main, original, .. } = &*self.outline;
        let aliases = |number: usize| (0..columns[number].len()).map(|at| format!("c{at}"));
        let output = |number: usize| {
            let list = aliases(number)
                .zip(&columns[number])
                .map(|(alias, name)| format!("{alias} AS {}", quote(name)));
            format!("SELECT {} FROM tutti{number}", join(list, ", "))
        };
        let (mut splice, mut queries) = (Splice::new(tokens), vec![self.guard.query(&self.home)]);
        let mut waiting = pieces.iter().enumerate().peekable();
        for top in ctes.iter().map(|cte| &cte.body).chain([main]) {
            while let Some((number, piece)) = waiting.next_if(|(_, piece)| piece.span.end <= top.end) {
                let mut own = splice.clone();
                self.add_images(&mut own, number, piece, pinned, &omitted)?;
                let aliases = Some(join(aliases(number), ", ")).filter(|list| !list.is_empty());
                let aliases = aliases.map(|list| format!("({list})")).unwrap_or_default();
                queries.push(format!(
                    "tutti{number} {aliases} AS MATERIALIZED ({})",
                    own.render(piece.span.clone())
                ));
                if piece.span == *top {
                    splice = Splice::new(tokens);
                }
                splice.replace(piece.span.clone(), output(number));
            }
            if let Some(index) = ctes.iter().position(|cte| cte.body == *top) {
                queries.push(splice.render(self.outline.cte_span(index)));
            }
        }
        let within = self.bystanders.iter().enumerate().filter(|(_, found)| found.moment == Moment::Within);
        queries.extend(within.map(|(n, found)| format!("tutti_bystanders{n} AS ({})", found.sql)));
        let last = pieces.len() - 1;
        let is_main = pieces[last].span == *main;
        let silent =
            is_main && matches!(&pieces[last].act, Act::Write(write, _) if write.returning.is_none());
        let reports = silent && self.parts.len() == 1;
        let report = |marks: &str| {
            let (mark, holds) = (Guard::MARK, Guard::HOLDS);
            format!(
                "SELECT tutti_images || {mark}{marks} FROM tutti{last} UNION ALL SELECT '{STALE}' WHERE NOT {holds}"
            )
        };
        let text = |queries: &[String], query: String| {
            self.outline.tag(&format!("{}{} {query}", self.outline.with(), queries.join(", "))).into()
        };
        let own_undo = count_arguments(tokens).filter(|_| reports).map(|arguments| {
            let store = self.home.store_own_undo(&format!("tutti{last}"), arguments);
            let queries = [&queries[..], &[format!("tutti_stored AS ({store} RETURNING 1)")]].concat();
            let sql =
                text(&queries, report(&format!(" || coalesce((SELECT '{STORED}' FROM tutti_stored), '')")));
            OwnUndo { sql, arguments, heading: heading(&self.parts[0].relation.table) }
        });
        let query = if reports {
            report("")
        } else if is_main {
            format!("{} WHERE {}", output(last), self.leave_report(&format!("tutti{last}")))
        } else {
            queries.push(format!("tutti_main AS MATERIALIZED ({})", splice.render(main.clone())));
            format!("SELECT * FROM tutti_main WHERE {}", self.leave_report("tutti_main"))
        };
        Ok(Rewritten { sql: text(&queries, query), reports, yields: !silent && original.is_none(), own_undo })
    }

    /// A condition that is always true, and leaves the report in a setting. It drives the pieces in the
    /// server's own order: the main query, and then whatever that left unfinished, from last to first.
    fn leave_report(&self, main: &str) -> String {
        let finish = (0..self.outline.pieces.len()).rev().map(|number| format!("tutti{number}"));
        let finish = [main.to_owned()]
            .into_iter()
            .chain(finish)
            .filter(|_| self.outline.pieces.len() > 1 || main == "tutti_main");
        let counts = finish.map(|query| format!("(SELECT left(count(*)::text, 0) FROM {query}) || "));
        let part = |part: &Part| {
            format!(
                "coalesce((SELECT string_agg({}, '') FROM {}), '') || '{END_OF_PART}' || ",
                part.column, part.query
            )
        };
        format!(
            "(SELECT set_config('tutti.report', {}{}CASE WHEN {} THEN '{END_OF_PART}' ELSE '{STALE}' END || {mark}, true) IS NOT NULL)",
            join(counts, ""),
            join(self.parts.iter().map(part), ""),
            Guard::HOLDS,
            mark = Guard::MARK
        )
    }

    /// The columns that a lone update need not image.
    fn untouched(&self) -> Vec<usize> {
        let [Piece { act: Act::Write(write, at), .. }] = &self.outline.pieces[..] else { return Vec::new() };
        let (Verb::Update { sets, .. }, table) = (&write.verb, &self.relations[*at].table) else {
            return Vec::new();
        };
        table.untouched(&self.outline.tokens, sets.clone(), |name| table.column(name))
    }

    fn add_images(
        &self,
        splice: &mut Splice,
        number: usize,
        piece: &Piece,
        pinned: bool,
        omitted: &[usize],
    ) -> Result<(), Refusal> {
        let (home, tokens) = (&self.home, &self.outline.tokens);
        match &piece.act {
            Act::Write(write, at) => {
                let imaging =
                    Imaging { home, tokens, write, relation: &self.relations[*at], number, omitted };
                imaging.apply(splice, self.have_old, |splice| self.gate(splice, write, pinned))?;
            }
            Act::Lock(select, tables) => {
                for (n, (table, at)) in tables.iter().enumerate() {
                    let (row, relation) = (row_name(tokens, table), &self.relations[*at]);
                    // No global transaction writes a table without a key, so none of its rows is undecided.
                    let image = match relation.table.identity.columns.is_empty() {
                        true => "NULL::text".to_owned(),
                        false => format!(
                            "CASE WHEN {row}.tableoid IS NOT NULL THEN {} || '{NO_IMAGE}' END",
                            relation.identity_image(home, row)
                        ),
                    };
                    let comma = if n == 0 && select.list.is_empty() { "" } else { "," };
                    splice.insert(select.list.end, format!("{comma} {image} AS tutti_locked{n}"));
                }
            }
        }
        Ok(())
    }

    /// Makes a write do nothing unless the guard holds, where its form allows that.
    fn gate(&self, splice: &mut Splice, write: &Write, pinned: bool) {
        let (tokens, holds) = (&self.outline.tokens, Guard::HOLDS);
        if let Some(row) = single_row(tokens, write) {
            // In `INSERT … SELECT`, a literal takes the type of its column just as it does in `VALUES`.
            splice
                .replace(row.start - 2..row.start, "SELECT")
                .replace(row.end..row.end + 1, format!("WHERE {holds}"));
        }
        let (Verb::Update { filter, .. } | Verb::Delete { filter, .. }) = &write.verb else { return };
        let row = row_name(tokens, &write.target);
        let pins = format!(
            "{holds} AND ({row}.tableoid, {row}.ctid) IN (SELECT * FROM \
             unnest((SELECT current_setting('tutti.tables')::oid[]), (SELECT current_setting('tutti.places')::tid[])))"
        );
        match filter {
            Some(filter) if pinned => splice.replace(filter.clone(), pins),
            Some(filter) => splice.insert(filter.start, format!("{holds} AND (")).insert(filter.end, ")"),
            None => splice.insert(write.end, format!("WHERE {}", if pinned { &pins } else { holds })),
        };
    }

    /// For a lone update or delete with no join: a query that chooses its rows, locks them, and reports them
    /// as if deleted.
    pub fn pin(&self) -> Option<String> {
        let [Piece { span, act: Act::Write(write, at) }] = &self.outline.pieces[..] else { return None };
        let (Verb::Update { from: None, filter, .. } | Verb::Delete { from: None, filter }) = &write.verb
        else {
            return None;
        };
        let (tokens, holds) = (&self.outline.tokens, Guard::HOLDS);
        let row = row_name(tokens, &write.target);
        (*span == self.outline.main).then(|| { self.outline.tag(&format!(
                "{}{}, tutti_rows AS MATERIALIZED (SELECT {} || '{NO_IMAGE}' AS image, {row}.tableoid AS partition, \
                 {row}.ctid AS place FROM {} WHERE {holds} AND ({}) FOR UPDATE OF {}) \
                 SELECT image FROM tutti_rows UNION ALL SELECT CASE WHEN {holds} THEN '' ELSE '{STALE}' END || left(\
                 set_config('tutti.tables', coalesce(array_agg(partition), '{{}}')::text, true) || \
                 set_config('tutti.places', coalesce(array_agg(place), '{{}}')::text, true), 0) FROM tutti_rows",
                self.outline.with_list(),
                self.guard.query(&self.home),
                self.relations[*at].image(&self.home, row),
                write.as_source(tokens),
                filter.clone().map_or("true", |filter| tokens.text(filter)),
                tokens.token(write.target.handle), ))
        })
    }
}

/// The items of an insert's only row, if they would also do as the list of a `SELECT`.
fn single_row(tokens: &Tokens, write: &Write) -> Option<Span> {
    let Verb::Insert(insert) = &write.verb else { return None };
    let [row] = insert.rows.as_deref()? else { return None };
    // A row constructor takes its column's type only in `VALUES`.
    let is_special = |item: Span| {
        let item = tokens.unbracketed(item);
        tokens.is_any(item.start, &["DEFAULT", "ROW"]) || tokens.find(item, &[","]).is_some()
    };
    (!row.is_empty() && !tokens.split(row.clone(), ",").into_iter().any(is_special)).then(|| row.clone())
}
