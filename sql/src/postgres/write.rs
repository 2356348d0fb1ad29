//! The clauses of one `INSERT`, `UPDATE`, `DELETE` or `MERGE`.

use crate::{
    rows::Event,
    text::{Name, Span, TableRef, Tokens},
};

/// One write, at the top of a statement or in its `WITH` list.
#[derive(Debug, Clone)]
pub struct Write {
    pub(super) target: TableRef,
    /// It leaves out the tables that inherit from its target.
    pub(super) only: bool,
    pub(super) verb: Verb,
    /// Where its `RETURNING` is, or would be.
    pub(super) end: usize,
    /// What follows `RETURNING`.
    pub(super) returning: Option<Span>,
}

#[derive(Debug, Clone)]
pub(super) enum Verb {
    Insert(Insert),
    Update { sets: Span, from: Option<Span>, filter: Option<Span> },
    Delete { from: Option<Span>, filter: Option<Span> },
    Merge(Merge),
}

#[derive(Debug, Clone)]
pub(super) struct Insert {
    pub columns: Option<Span>,
    /// `VALUES …`, `DEFAULT VALUES`, or a query.
    pub source: Span,
    /// The items of each row, if the source is a plain `VALUES` list.
    pub rows: Option<Vec<Span>>,
    pub on_conflict: OnConflict,
}

#[derive(Debug, Clone)]
pub(super) enum OnConflict {
    Fail,
    Nothing,
    Update { sets: Span, filter: Option<Span> },
}

#[derive(Debug, Clone)]
pub(super) struct Merge {
    pub source: Span,
    pub on: Span,
    pub arms: Vec<Arm>,
}

/// One `WHEN` clause of a `MERGE`.
#[derive(Debug, Clone)]
pub(super) struct Arm {
    pub side: Side,
    pub condition: Option<Span>,
    /// `None` is `DO NOTHING`.
    pub event: Option<Event>,
    /// What follows `UPDATE SET` or `INSERT`.
    pub rest: Span,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Both,
    SourceOnly,
    TargetOnly,
}

impl Write {
    /// Reads the write at `span`, which has no `WITH` list. `None` if it is not one, or is malformed.
    pub(super) fn read(tokens: &Tokens, span: Span) -> Option<Self> {
        let opening = ["INSERT INTO", "UPDATE", "DELETE FROM", "MERGE INTO"];
        let opening = opening.into_iter().find(|phrase| tokens.is(span.start, phrase))?;
        let at = tokens.past(span.start, opening);
        let only = tokens.is(at, "ONLY");
        let target = match tokens.inside(at + 1).filter(|_| only) {
            // The standard's spelling: `ONLY (t)`.
            Some(name) => {
                let (table, after) = (tokens.table_ref(name.start)?, name.end + 1);
                let (handle, end) =
                    tokens.alias(after).map_or((table.handle, after), |alias| (alias, alias + 1));
                TableRef { span: at + 1..after, handle, end, ..table }
            }
            None => tokens.table_ref(tokens.past(at, "ONLY"))?,
        };
        let whole = tokens.clauses(target.end..span.end, &["RETURNING"]);
        let body = whole.head.clone();
        let verb = match opening {
            "INSERT INTO" => Verb::Insert(Insert::read(tokens, body.clone())?),
            "UPDATE" => {
                let clauses = tokens.clauses(body.clone(), &["SET", "FROM", "WHERE"]);

                Verb::Update {
                    sets: clauses.body("SET")?,
                    from: clauses.body("FROM"),
                    filter: clauses.body("WHERE"),
                }
            }
            "DELETE FROM" => {
                let clauses = tokens.clauses(body.clone(), &["USING", "WHERE"]);
                clauses.head.is_empty().then_some(())?;
                Verb::Delete { from: clauses.body("USING"), filter: clauses.body("WHERE") }
            }
            _ => Verb::Merge(Merge::read(tokens, body.clone())?),
        };
        let returning = whole.body("RETURNING");
        returning.as_ref().is_none_or(|list| !list.is_empty()).then_some(())?;
        Some(Self { target, only, verb, end: body.end, returning })
    }

    /// What it may do to rows.
    pub(super) fn events(&self) -> Vec<Event> {
        match &self.verb {
            Verb::Insert(Insert { on_conflict: OnConflict::Update { .. }, .. }) => {
                vec![Event::Insert, Event::Update]
            }
            Verb::Insert(_) => vec![Event::Insert],
            Verb::Update { .. } => vec![Event::Update],
            Verb::Delete { .. } => vec![Event::Delete],
            Verb::Merge(merge) => merge.arms.iter().filter_map(|arm| arm.event).collect(),
        }
    }

    /// The columns that it assigns in existing rows.
    pub(super) fn assigned(&self, tokens: &Tokens) -> Vec<String> {
        let lists = match &self.verb {
            Verb::Insert(Insert { on_conflict: OnConflict::Update { sets, .. }, .. })
            | Verb::Update { sets, .. } => {
                vec![sets.clone()]
            }
            Verb::Merge(merge) => merge
                .arms
                .iter()
                .filter(|arm| arm.event == Some(Event::Update))
                .map(|arm| arm.rest.clone())
                .collect(),
            _ => Vec::new(),
        };
        lists
            .into_iter()
            .flat_map(|list| tokens.assigned(list))
            .filter_map(|Name(parts)| parts.into_iter().next())
            .collect()
    }

    /// Its target with any alias, as an item of a `FROM` list.
    pub(super) fn as_source(&self, tokens: &Tokens) -> String {
        format!(
            "{}{}",
            if self.only { "ONLY " } else { "" },
            tokens.text(self.target.span.start..self.target.end)
        )
    }
}

impl Insert {
    /// Reads what follows the target.
    pub fn read(tokens: &Tokens, span: Span) -> Option<Self> {
        let is_query =
            |inner: &Span| tokens.is_any(inner.start, &["SELECT", "WITH", "TABLE", "VALUES (", "("]);
        let columns = tokens.inside(span.start).filter(|inner| !is_query(inner));
        let at = columns.as_ref().map_or(span.start, |inner| inner.end + 1);
        let at = tokens.past(tokens.past(at, "OVERRIDING SYSTEM VALUE"), "OVERRIDING USER VALUE");
        let clause = ["ON CONFLICT (", "ON CONFLICT ON", "ON CONFLICT DO"];
        let source = at..tokens.find(at..span.end, &clause).unwrap_or(span.end);
        let on_conflict = match tokens.find(source.end..span.end, &["DO"]) {
            None => (source.end == span.end).then_some(OnConflict::Fail)?,
            Some(at) if tokens.is(at, "DO NOTHING") => OnConflict::Nothing,
            Some(at) => {
                let clauses = tokens.clauses(at..span.end, &["SET", "WHERE"]);
                OnConflict::Update { sets: clauses.body("SET")?, filter: clauses.body("WHERE") }
            }
        };
        let row = |item: Span| tokens.inside(item.start).filter(|inner| inner.end + 1 == item.end);
        let rows = tokens
            .is(at, "VALUES")
            .then(|| tokens.split(at + 1..source.end, ",").into_iter().map(row).collect());
        (!source.is_empty()).then(|| Self { columns, source, rows: rows.flatten(), on_conflict })
    }
}

impl Merge {
    fn read(tokens: &Tokens, span: Span) -> Option<Self> {
        // `CASE` has its own `WHEN` and `THEN`.
        let mut depth = 0usize;
        let mut is_outside = |at: &usize| {
            depth = (depth + usize::from(tokens.is(*at, "CASE")))
                .saturating_sub(usize::from(tokens.is(*at, "END")));
            depth == 0
        };
        let outer: Vec<_> = tokens.outer(span.clone()).filter(&mut is_outside).collect();
        let starts: Vec<_> = outer.iter().copied().filter(|&at| tokens.is(at, "WHEN")).collect();
        let on = *outer.iter().rfind(|&&at| Some(&at) < starts.first() && tokens.is(at, "ON"))?;
        let arm = |(&start, end): (&usize, usize)| {
            let (side, phrase) = [
                (Side::Both, "WHEN MATCHED"),
                (Side::TargetOnly, "WHEN NOT MATCHED BY SOURCE"),
                (Side::SourceOnly, "WHEN NOT MATCHED BY TARGET"),
                (Side::SourceOnly, "WHEN NOT MATCHED"),
            ]
            .into_iter()
            .find(|(_, phrase)| tokens.is(start, phrase))?;
            let later = &outer[outer.partition_point(|&at| at <= start)..];
            let then = *later.iter().find(|&&at| at < end && tokens.is(at, "THEN"))?;
            let after = tokens.past(start, phrase);
            let (event, phrase) = [
                (Some(Event::Update), "UPDATE SET"),
                (Some(Event::Delete), "DELETE"),
                (Some(Event::Insert), "INSERT"),
                (None, "DO NOTHING"),
            ]
            .into_iter()
            .find(|(_, phrase)| tokens.is(then + 1, phrase))?;
            let condition = tokens.is(after, "AND").then(|| after + 1..then);
            Some(Arm { side, condition, event, rest: tokens.past(then + 1, phrase)..end })
        };
        let arms = starts
            .iter()
            .zip(starts.iter().skip(1).copied().chain([span.end]))
            .map(arm)
            .collect::<Option<_>>()?;
        tokens.is(span.start, "USING").then(|| Self {
            source: span.start + 1..on,
            on: on + 1..starts[0],
            arms,
        })
    }
}
