//! A table's keys and foreign keys, and the probes by which their values are compared.

use super::{
    Facts, Relation,
    facts::Fact,
    join, quote,
    relation::{ROW, table_name},
    types::{Comparison, Type},
};
use crate::{
    Refusal,
    rows::{Action, Change, Event, ForeignKey, Key, Referrer, Table},
    text::{Flavor, Tokens},
};

/// A unique index, as SQL on unqualified columns.
#[derive(Debug)]
pub(super) struct UniqueIndex {
    pub parts: Vec<(String, Comparison)>,
    pub filter: Option<String>,
    pub nulls_collide: bool,
}

/// A `NOT VALID` constraint. A row that breaks it can be changed, but not put back.
#[derive(Debug)]
pub(super) struct Unchecked {
    name: String,
    /// Where an image says whether its row breaks it.
    broken: usize,
    /// The columns whose change makes the server check it.
    columns: Vec<usize>,
}

impl Relation {
    /// The position in an image of the value of `sql`.
    fn probe(&mut self, sql: String) -> usize {
        let at = self.probes.iter().position(|probe| *probe == sql).unwrap_or_else(|| {
            self.probes.push(sql);
            self.probes.len() - 1
        });
        self.attributes.len() + at
    }

    /// The position in an image of a column's value as `comparison` sees it.
    fn part(&mut self, table: &Table, column: usize, comparison: &Comparison) -> usize {
        let value = format!("{ROW}.{}", quote(&table.columns[column].name));
        let cast = (self.attributes[column].of.family() != comparison.of.family())
            .then(|| format!("{value}::{}", comparison.of.sql));
        self.needs.extend(comparison.of.needs());
        let probe = comparison.canonical(cast.as_ref().unwrap_or(&value)).or(cast);
        probe.map_or(column, |probe| self.probe(probe))
    }

    pub(super) fn read_references(&mut self, table: &mut Table, facts: &Facts) -> Option<()> {
        for reference in facts.of("reference") {
            let parts: Vec<_> = facts.about("part", reference.text(1)).collect();
            let (on_delete, on_update) = (action(reference.text(8)), action(reference.text(9)));
            let key = key_name(&parts);
            if reference.flag(3) {
                let child = table_name(reference, 4);
                if !reference.flag(10) && on_delete != Action::None {
                    let cause = format!(
                        "deleting from {} changes {child}, whose rows this account cannot all read and lock",
                        table.name
                    );
                    let remedy =
                        "grant SELECT and UPDATE on it, and exempt the account from its row security";
                    table.obstacles.push((Event::Delete, Refusal::new(cause, remedy)));
                }
                table.referrers.push(Referrer { table: child, key: key.clone(), on_delete, on_update });
            }
            if reference.flag(2) {
                let column = |part: &Fact| {
                    let link =
                        facts.about("link", reference.text(0)).find(|link| link.text(2) == part.text(1))?;
                    table.column(link.text(1))
                };
                let columns: Vec<_> = parts.iter().map(column).collect::<Option<_>>()?;
                let comparisons: Vec<_> = parts.iter().map(|part| comparison(facts, *part)).collect();
                let parts =
                    columns.iter().zip(&comparisons).map(|(&at, how)| self.part(table, at, how)).collect();
                let parent = table_name(reference, 6);
                if let Some(name) = reference.optional(11) {
                    let own = |&at: &usize| format!("{ROW}.{}", quote(&table.columns[at].name));
                    let equal = facts.about("part", reference.text(1)).zip(&comparisons).zip(&columns).map(
                        |((part, how), at)| {
                            how.matches(&format!("tutti_parent.{}", quote(part.text(1))), &how.of, &own(at))
                        },
                    );
                    let broken = self.probe(format!(
                        "num_nulls({}) = 0 AND NOT EXISTS (SELECT FROM {} tutti_parent WHERE {})",
                        join(columns.iter().map(own), ", "),
                        parent.quoted(Flavor::Postgres),
                        join(equal, " AND ")
                    ));
                    self.unchecked.push(Unchecked {
                        name: name.to_owned(),
                        broken,
                        columns: columns.clone(),
                    });
                }
                self.comparisons.push((columns.clone(), comparisons));
                table.foreign_keys.push(ForeignKey {
                    columns,
                    parts,
                    parent,
                    parent_key: key,
                    on_delete,
                    on_update,
                });
            }
        }
        Some(())
    }

    pub(super) fn read_keys(&mut self, table: &mut Table, facts: &Facts) -> Option<()> {
        let mut indexes: Vec<_> = facts.of("index").filter(|index| index.flag(2)).collect();
        // The best identity first: one that is checked at once, and the primary key.
        indexes.sort_by_key(|index| (!index.flag(4), !index.flag(3)));
        for index in indexes {
            let parts: Vec<_> = facts.about("part", index.text(0)).collect();
            let comparisons: Vec<_> = parts.iter().map(|part| comparison(facts, *part)).collect();
            let columns: Option<Vec<_>> = parts.iter().map(|part| table.column(part.optional(1)?)).collect();
            let values: Vec<_> = values(index, &parts)?.into_iter().zip(comparisons.clone()).collect();
            let is_exclusion = index.flag(5);
            if !is_exclusion {
                let parts = values.clone();
                self.unique_indexes.push(UniqueIndex {
                    parts,
                    filter: index.optional(8).map(str::to_owned),
                    nulls_collide: index.flag(6),
                });
            }
            let columns = columns.filter(|_| index.optional(8).is_none() && (!is_exclusion || index.flag(3)));
            if columns.is_none() || is_exclusion {
                table.keys.push(self.computed_key(index, &parts, values));
            }
            let Some(columns) = columns else { continue };
            let key = Key {
                name: key_name(&parts),
                parts: columns.iter().zip(&comparisons).map(|(&at, how)| self.part(table, at, how)).collect(),
                nulls_collide: index.flag(6),
                columns: columns.clone(),
            };
            let identifies = index.flag(7) && columns.iter().all(|&at| self.attributes[at].not_null);
            if identifies && table.identity.columns.is_empty() {
                table.keys.retain(|other| other.name != key.name);
                (table.identity, self.identity_is_deferrable) = (key, !index.flag(4));
            } else if table.key(&key.name).is_none() {
                table.keys.push(key);
            }
            self.comparisons.push((columns, comparisons));
        }
        Some(())
    }

    /// The key of a partial index, an index on expressions, or an exclusion constraint. Of the last, only
    /// what it compares with `=` can be locked, so rows that agree on that take turns.
    fn computed_key(&mut self, index: Fact, parts: &[Fact], values: Vec<(String, Comparison)>) -> Key {
        let filter = index.optional(8).map(|predicate| format!(" WHERE {predicate}")).unwrap_or_default();
        let of_row = |value: &str| format!("(SELECT {value} FROM (SELECT {ROW}.*) tutti_row{filter})");
        let (mut locked, mut others) = (Vec::new(), Vec::new());
        for (part, (value, comparison)) in parts.iter().zip(values) {
            self.needs.extend(comparison.of.needs());
            let is_other = part.flag(6);
            let value = comparison.canonical(&value).filter(|_| !is_other).unwrap_or(value);
            // Inside a record, a NULL that collides differs from a row that the index leaves out.
            let value = if index.flag(6) { format!("ROW({value})") } else { value };
            if is_other { &mut others } else { &mut locked }.push(self.probe(of_row(&value)));
        }
        if index.flag(5) {
            let marker = self.probe(of_row(index.text(0)));
            locked.push(marker);
            self.exclusions.push((marker, others));
        }
        Key { name: index.text(1).to_owned(), parts: locked, ..Key::default() }
    }

    pub(super) fn read_unchecked(&mut self, table: &Table, facts: &Facts) {
        for check in facts.of("check").filter(|check| check.flag(2)) {
            let broken =
                self.probe(format!("(SELECT ({}) IS FALSE FROM (SELECT {ROW}.*) tutti_row)", check.text(0)));
            let columns = table.stored_columns().collect();
            self.unchecked.push(Unchecked { name: check.text(1).to_owned(), broken, columns });
        }
    }

    /// Refuses a change whose undo a `NOT VALID` constraint would reject.
    pub fn check_restorable(&self, change: &Change) -> Result<(), Refusal> {
        let Some(before) = &change.before else { return Ok(()) };
        let bars = |check: &&Unchecked| {
            before[check.broken].as_deref() == Some(b"t") && change.alters(&check.columns)
        };
        self.unchecked.iter().find(bars).map_or(Ok(()), |check| {
            let cause = format!(
                "a row of {} breaks the NOT VALID constraint {}, so it could not be put back",
                self.table.name, check.name
            );
            Err(Refusal::new(cause, "mend such rows on `pool.plain()` first"))
        })
    }

    /// Makes an update that moves a row within an exclusion constraint count as a change of that key.
    pub fn mark_exclusions(&self, change: &mut Change) {
        for (marker, others) in &self.exclusions {
            let moved = change.alters(others)
                && !self.table.keys.iter().any(|key| key.parts.contains(marker) && change.alters(&key.parts));
            if let (true, Some(before), Some(_)) = (moved, &mut change.before, &change.after) {
                before[*marker] = None;
            }
        }
    }
}

fn action(code: &str) -> Action {
    match code {
        "c" => Action::Cascade,
        "n" => Action::SetNull,
        "d" => Action::SetDefault,
        _ => Action::None,
    }
}

/// The SQL of each part of an index.
fn values(index: Fact, parts: &[Fact]) -> Option<Vec<String>> {
    let listed = Tokens::read(index.text(9), Flavor::Postgres.syntax()).ok()?;
    let mut expressions =
        listed.split(listed.all(), ",").into_iter().map(|span| format!("({})", listed.text(span)));
    parts.iter().map(|part| part.optional(1).map(quote).or_else(|| expressions.next())).collect()
}

fn comparison(facts: &Facts, part: Fact) -> Comparison {
    Comparison {
        of: Type::read(facts, part.text(2)),
        collation: part.optional(4).map(|name| format!("{}.{}", quote(part.text(3)), quote(name))),
        loose: part.flag(5),
    }
}

/// A key on plain columns goes by their names, which a parent and its children see alike.
fn key_name(parts: &[Fact]) -> String {
    let name = |part: &Fact| match part.flag(5) {
        true => format!("{} collate {}", part.text(1), part.text(4)),
        false => part.text(1).to_owned(),
    };
    format!("({})", join(parts.iter().map(name), ", "))
}
