//! Spells a `MERGE` as plain writes in a `WITH` list, for servers on which it cannot return old rows.

use super::{
    Outline, join,
    outline::{Act, Piece},
    returning::row_name,
    write::{Arm, Insert, Merge, Side, Verb, Write},
};
use crate::{
    Refusal,
    rows::Event,
    text::{Source, Span, Tokens},
};

/// Each arm repeats the source, and the conditions of those before it.
const MAX_ARMS: usize = 100;

impl Outline {
    /// The same statement without `MERGE`, for servers before version 18. `None` if it cannot be put so.
    pub fn without_merge(self) -> Result<Option<Self>, Refusal> {
        let found = self.pieces.iter().find_map(|Piece { span, act }| match act {
            Act::Write(write @ Write { verb: Verb::Merge(merge), .. }, _) => Some((span, write, merge)),
            _ => None,
        });
        let Some((span, write, merge)) = found else { return Ok(Some(self)) };
        self.check_targets_are_visible()?;
        Refusal::if_over(
            MAX_ARMS,
            "WHEN clauses in a MERGE, the most before PostgreSQL 18",
            merge.arms.len(),
        )?;
        let is_simple = *span == self.main
            && write.returning.is_none()
            && merge.arms.iter().all(|arm| arm.side != Side::TargetOnly);
        let Some(text) = is_simple.then(|| self.spell(write, merge)).transpose()?.flatten() else {
            return Ok(None);
        };
        let spelled = Self::read(&Tokens::read(&text, self.tokens.syntax())?)?;
        Ok(spelled.map(|spelled| Self { original: Some(Box::new(self)), ..spelled }))
    }

    fn spell(&self, write: &Write, merge: &Merge) -> Result<Option<String>, Refusal> {
        let tokens = &self.tokens;
        let (target, on) = (write.as_source(tokens), tokens.text(merge.on.clone()));
        let (mut queries, mut source) = (Vec::new(), tokens.text(merge.source.clone()).to_owned());
        // Every arm must see the same rows, even of a volatile query.
        if let [Source::Derived { handle: Some(alias), .. }] = tokens.sources(merge.source.clone())[..] {
            queries.push(format!("tutti_source AS MATERIALIZED (SELECT * FROM {source})"));
            source = format!("tutti_source {}", tokens.token(alias));
        }
        let (mut writes, mut acting) = (Vec::new(), vec!["false".to_owned()]);
        for (index, arm) in merge.arms.iter().enumerate() {
            let Some(event) = arm.event else { continue };
            let applies = applies(tokens, &merge.arms[..index], arm);
            let rest = tokens.text(arm.rest.clone());
            let sql = match (event, arm.side) {
                (Event::Delete, Side::Both) if rest.is_empty() => {
                    format!("DELETE FROM {target} USING {source} WHERE ({on}) AND {applies}")
                }
                (Event::Update, Side::Both) => {
                    format!("UPDATE {target} SET {rest} FROM {source} WHERE ({on}) AND {applies}")
                }
                (Event::Insert, Side::SourceOnly) => {
                    let Some(values) = insertion(tokens, arm.rest.clone())? else { return Ok(None) };
                    format!(
                        "INSERT INTO {} {values} FROM {source} WHERE NOT EXISTS (SELECT FROM {target} WHERE {on}) AND {applies}",
                        tokens.text(write.target.span.clone())
                    )
                }
                _ => return Ok(None),
            };
            acting.extend((event != Event::Insert).then_some(applies));
            writes.push((event, sql));
        }
        if writes.is_empty() {
            writes.push((Event::Update, format!("DELETE FROM {target} WHERE false")));
        }
        // Deletes free unique values, and inserts take them.
        writes.sort_by_key(|(event, _)| (*event != Event::Delete, *event == Event::Insert));
        queries.extend(
            writes
                .iter()
                .enumerate()
                .map(|(n, (_, sql))| format!("tutti_arm{n} AS ({sql} RETURNING 1 AS one)")),
        );
        // As `MERGE` does, it fails with a cardinality violation if it would change one row twice.
        let row = row_name(tokens, &write.target);
        Ok(Some(format!(
            "{}{} {} UNION ALL SELECT WHERE 0 = (SELECT generate_series(1, 2) FROM {target}, {source} \
             WHERE ({on}) AND ({}) GROUP BY {row}.tableoid, {row}.ctid HAVING count(*) > 1)",
            self.with_list(),
            join(queries, ", "),
            join((0..writes.len()).map(|n| format!("SELECT FROM tutti_arm{n}")), " UNION ALL "),
            acting.join(" OR "),
        )))
    }
}

/// The condition under which `arm` is the first of its side to apply.
fn applies(tokens: &Tokens, earlier: &[Arm], arm: &Arm) -> String {
    let condition = |arm: &Arm| arm.condition.clone().map_or("true", |condition| tokens.text(condition));
    let passed = earlier
        .iter()
        .filter(|other| other.side == arm.side)
        .map(|other| format!("({}) IS NOT TRUE", condition(other)));
    join(passed.chain([format!("({})", condition(arm))]), " AND ")
}

/// An arm's columns and values, as those of an `INSERT … SELECT`, in which `DEFAULT` cannot stand.
fn insertion(tokens: &Tokens, rest: Span) -> Result<Option<String>, Refusal> {
    let Some(insert) = Insert::read(tokens, rest.clone()) else { return Ok(None) };
    let items = match insert.rows.as_deref() {
        Some([row]) => tokens.split(row.clone(), ","),
        _ => return Ok(tokens.is(rest.start, "DEFAULT VALUES").then(|| "SELECT".to_owned())),
    };
    let given: Vec<_> = (0..items.len()).filter(|&at| !tokens.is(items[at].start, "DEFAULT")).collect();
    let pick = |list: &[Span]| join(given.iter().map(|&at| tokens.text(list[at].clone())), ", ");
    let columns = match insert.columns.clone().map(|columns| tokens.split(columns, ",")) {
        Some(columns) if columns.len() != items.len() => return Ok(None),
        Some(columns) if !given.is_empty() => format!("({})", pick(&columns)),
        None if given.last().is_some_and(|last| last + 1 != given.len()) => {
            let cause = "before PostgreSQL 18, the INSERT of a MERGE cannot have DEFAULT before a value";
            return Err(Refusal::new(cause, "list its columns"));
        }
        _ => String::new(),
    };
    let overriding = insert.columns.map_or(rest.start, |columns| columns.end + 1)..insert.source.start;
    Ok(Some(format!("{columns} {} SELECT {}", tokens.text(overriding), pick(&items))))
}
