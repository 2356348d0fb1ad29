//! Tutti's own statements on lists of rows, and the one that reads rows by key.

use super::{Guard, Home, Relation, image, join, quote, types::Comparison};
use crate::rows::Value;

const FEW_ROWS: usize = 100;

/// Text whose placeholders take values in their text form.
#[derive(Debug, Default)]
pub struct RowQuery {
    /// The text.
    pub sql: String,
    /// One list for each placeholder. A list of one value is bound as `text`, and any other as `text[]`.
    pub arguments: Vec<Vec<Value>>,
}

impl RowQuery {
    /// Whether it must be planned for its own values, since a kept plan may have been made for a few.
    pub fn is_large(&self) -> bool {
        self.arguments.iter().any(|values| values.len() > FEW_ROWS)
    }

    /// Binds `columns`, and returns them as a table `v` with the columns `c0`, `c1` and so on.
    pub(super) fn bind(&mut self, columns: impl Iterator<Item = Vec<Value>>) -> String {
        let first = self.arguments.len();
        self.arguments.extend(columns);
        let placeholders = join((first..self.arguments.len()).map(|at| format!("${}", at + 1)), ", ");
        let names = join((0..self.arguments.len() - first).map(|at| format!("c{at}")), ", ");
        // For one row, the server can keep one plan.
        match self.arguments.get(first).is_some_and(|column| column.len() == 1) {
            true => format!("(SELECT {placeholders}) v ({names})"),
            false => {
                let lists =
                    join((first..self.arguments.len()).map(|at| format!("unnest(${})", at + 1)), ", ");
                format!("(SELECT {lists}) v ({names})")
            }
        }
    }

    /// Locks the rows whose `columns` equal one of `values`, and reports them as deleted rows would be.
    pub fn fetch(home: &Home, relation: &Relation, columns: &[usize], values: &[Vec<Value>]) -> Self {
        let mut query = Self::default();
        let source =
            query.bind((0..columns.len()).map(|at| values.iter().map(|value| value[at].clone()).collect()));
        // A foreign key comes first, since the values may be its parent's.
        let known = relation.comparisons.iter().find(|(compared, _)| compared == columns);
        let how = known.map(|(_, comparisons)| comparisons);
        let listed = match (columns, how) {
            (&[at], Some(how)) if query.is_large() => {
                let column = format!("t.{}", quote(&relation.table.columns[at].name));
                how[0].is_among(&column, &relation.attributes[at].of, "$1")
            }
            _ => None,
        };
        let joined =
            || format!("EXISTS (SELECT FROM {source} WHERE {})", relation.matches("t", columns, how));
        query.sql = relation.lock_rows(home, &listed.unwrap_or_else(joined));
        query
    }
}

impl Relation {
    /// Whether `columns` of `row` equal the first columns of `v`.
    pub(super) fn matches(&self, row: &str, columns: &[usize], how: Option<&Vec<Comparison>>) -> String {
        let condition = |(index, &at): (usize, &usize)| {
            let own = &self.attributes[at].of;
            let plain = Comparison { of: own.clone(), ..Comparison::default() };
            let column = format!("{row}.{}", quote(&self.table.columns[at].name));
            how.map_or(&plain, |how| &how[index]).matches(&column, own, &format!("v.c{index}"))
        };
        join(columns.iter().enumerate().map(condition), " AND ")
    }

    /// Locks and reports the rows `t` that meet `condition`.
    pub(super) fn lock_rows(&self, home: &Home, condition: &str) -> String {
        let mut guard = Guard::default();
        guard.add(home, &self.table.name.quoted(crate::text::Flavor::Postgres), self);
        guard.add_triggers(self);
        format!(
            "WITH {}, tutti_rows AS (SELECT {} || '{}' FROM {} t WHERE {holds} AND {condition} FOR UPDATE OF t) \
             TABLE tutti_rows UNION ALL SELECT '{}' WHERE NOT {holds}",
            guard.query(home),
            self.image(home, "t"),
            image::NO_IMAGE,
            self.own_rows(),
            image::STALE,
            holds = Guard::HOLDS,
        )
    }
}
