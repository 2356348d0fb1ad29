//! Conditions and queries that find rows by the values of some columns.

use super::{
    Argument, Bound, Layout,
    definition::{Index, Part},
    encoding::Encoding,
    runs::Runs,
};
use crate::{rows::Value, text::Flavor};

/// A session's `sql_select_limit` gives way to any explicit limit.
pub(super) const NO_LIMIT: &str = "LIMIT 18446744073709551615";

/// A list of values is filled up to one of these lengths, so that few statements need preparing. The longest
/// is short enough that both servers still search an index for each value.
const LIST_LENGTHS: [usize; 5] = [1, 4, 24, 150, 900];

/// Where a hint does not keep the server from scanning a small table, and so from waiting for other people's
/// rows, up to this many values get a statement each.
pub(super) const FEW_VALUES: usize = 16;

/// The most rows of a table that are read to find a change whose keys cannot be foreseen.
pub const MAX_SCANNED_ROWS: usize = 100_000;

/// Columns that rows are searched by. Only the first so many characters of some may count.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Lookup {
    /// The columns.
    pub columns: Vec<usize>,
    prefixes: Vec<Option<u32>>,
    /// The columns that the images of the rows leave out.
    pub(super) omitted: Vec<usize>,
}

impl Lookup {
    /// By whole values.
    pub fn by(columns: &[usize]) -> Self {
        Self { columns: columns.to_vec(), prefixes: vec![None; columns.len()], omitted: Vec::new() }
    }

    /// As an index compares rows, unless it has an expression.
    pub(super) fn of(parts: &[Part]) -> Option<Self> {
        let part =
            |part: &Part| if let Part::Column { at, prefix } = part { Some((*at, *prefix)) } else { None };
        let (columns, prefixes) = parts.iter().map(part).collect::<Option<_>>()?;
        Some(Self { columns, prefixes, omitted: Vec::new() })
    }
}

impl Layout {
    pub(super) fn literal(&self, at: usize, value: &Value) -> String {
        value.as_ref().map_or_else(|| "NULL".to_owned(), |bytes| self.encoding(at).literal(bytes))
    }

    /// A condition for the rows of `handle` that have one of `values`. `spell` gives the SQL for each value of
    /// a column, in the order of the text.
    pub(super) fn condition(
        &self,
        handle: &str,
        lookup: &Lookup,
        values: &[Vec<Value>],
        mut spell: impl FnMut(usize, &Value) -> String,
    ) -> String {
        let column = |at: usize| format!("{handle}.{}", self.column(at));
        // A list that mixes strings with numbers or times is not compared exactly.
        let lists = |at: usize| !matches!(self.encoding(at), Encoding::Enum(_) | Encoding::Timestamp { .. });
        match (&lookup.columns[..], &lookup.prefixes[..]) {
            _ if values.is_empty() => "FALSE".to_owned(),
            (&[at], [None]) if lists(at) => {
                let Runs { runs, rest } = self.runs(&[at], values.iter().collect(), |value| value.first());
                let range = |run: &Vec<&Vec<Value>>| {
                    format!(
                        "{} BETWEEN {} AND {} OR ",
                        column(at),
                        spell(at, &run[0][0]),
                        spell(at, &run[run.len() - 1][0])
                    )
                };
                let ranges: String = runs.iter().map(range).collect();
                let list: Vec<_> = rest.iter().map(|value| spell(at, &value[0])).collect();
                format!("({ranges}{} IN ({}))", column(at), list.join(","))
            }
            // The server would try each of so many alternatives on each row, but it sorts a list.
            (columns, prefixes)
                if values.len() > LIST_LENGTHS[2]
                    && columns.iter().all(|&at| lists(at))
                    && prefixes.iter().all(Option::is_none) =>
            {
                let names: Vec<_> = columns.iter().map(|&at| column(at)).collect();
                let row = |value: &Vec<Value>| {
                    columns
                        .iter()
                        .zip(value)
                        .map(|(&at, value)| spell(at, value))
                        .collect::<Vec<_>>()
                        .join(",")
                };
                format!(
                    "({}) IN (({}))",
                    names.join(","),
                    values.iter().map(row).collect::<Vec<_>>().join("),(")
                )
            }
            (columns, prefixes) => {
                let mut equal = |((&at, prefix), value): ((&usize, &Option<u32>), &Value)| match prefix {
                    Some(n) => format!("LEFT({}, {n}) = LEFT({}, {n})", column(at), spell(at, value)),
                    None => self.equal(&column(at), at, &spell(at, value)),
                };
                let row = |value: &Vec<Value>| {
                    columns.iter().zip(prefixes).zip(value).map(&mut equal).collect::<Vec<_>>().join(" AND ")
                };
                format!("({})", values.iter().map(row).collect::<Vec<_>>().join(" OR "))
            }
        }
    }

    fn equal(&self, column: &str, at: usize, value: &str) -> String {
        match self.encoding(at) {
            // An ENUM's error value, number 0, reads as an empty label too.
            Encoding::Enum(_) if value != "0" => format!("{column} = {value} AND {column} + 0 > 0"),
            _ => format!("{column} = {value}"),
        }
    }

    fn best_index(&self, columns: &[usize]) -> Option<&Index> {
        let covered = |index: &Index| {
            let is_given = |part: &&Part| matches!(part, Part::Column { at, .. } if columns.contains(at));
            index.parts.iter().take_while(is_given).count()
        };
        let usable = self.definition.indexes.iter().filter(|index| index.searchable && covered(index) > 0);
        usable.rev().max_by_key(|index| (index.unique && covered(index) == index.parts.len(), covered(index)))
    }

    /// The table, aliased as `t`. On a small one the server would rather scan, and so lock, every row.
    pub(super) fn searched_by(&self, columns: &[usize]) -> String {
        let hint = self
            .best_index(columns)
            .map(|index| format!(" FORCE INDEX ({})", Flavor::MySql.quote(&index.name)));
        format!("{} t{}", self.quoted, hint.unwrap_or_default())
    }

    /// Queries that lock and read the rows that have one of `values`, or only those that are `free` to be
    /// locked at once. Unless the values [are sorted](Self::sorts), a row may come twice.
    pub fn select(&self, lookup: &Lookup, values: &[Vec<Value>], free: bool) -> Vec<Bound> {
        let image = self.image_without("t", &lookup.omitted);
        let start = format!("SELECT {image} FROM {}", self.searched_by(&lookup.columns));
        let lock = if free { "FOR UPDATE SKIP LOCKED" } else { "FOR UPDATE" };
        let query = |condition: String, bound| Bound {
            sql: format!("{start} WHERE {condition} {NO_LIMIT} {lock}"),
            ..bound
        };
        let range = |run: &Vec<&Vec<Value>>| {
            let (at, mut bound) = (lookup.columns[0], Bound::default());
            let [low, high] = [run[0], run[run.len() - 1]].map(|value| bound.add(self, at, &value[0]));
            query(format!("t.{} BETWEEN {low} AND {high}", self.column(at)), bound)
        };
        let list = |values: &[&Vec<Value>]| {
            let length =
                LIST_LENGTHS.into_iter().find(|&length| length >= values.len()).unwrap_or(values.len());
            let filled: Vec<_> = values.iter().cycle().take(length).map(|&value| value.clone()).collect();
            let mut bound = Bound::default();
            query(self.condition("t", lookup, &filled, |at, value| bound.add(self, at, value)), bound)
        };
        // An index that holds every column may be scanned in spite of the hint.
        let indexed = self.best_index(&lookup.columns).and_then(Index::columns).unwrap_or_default();
        let is_covered = |at| indexed.contains(&at) || self.table.identity.columns.contains(&at);
        let singly = values.len() <= FEW_VALUES && (0..self.table.columns.len()).all(is_covered);
        let Runs { runs, rest } = self.runs(&lookup.columns, values.iter().collect(), |value| value.first());
        runs.iter()
            .map(range)
            .chain(rest.chunks(if singly { 1 } else { LIST_LENGTHS[4] }).map(list))
            .collect()
    }

    /// Queries that lock nothing, for images with only the identity of the rows that have one of `values`.
    /// Their text holds the values.
    pub fn select_identities<'a>(
        &'a self,
        lookup: &'a Lookup,
        values: &'a [Vec<Value>],
    ) -> impl Iterator<Item = String> + 'a {
        let condition = |values| self.condition("t", lookup, values, |at, value| self.literal(at, value));
        values
            .chunks(LIST_LENGTHS[4])
            .map(move |values| self.identities_where(&lookup.columns, &condition(values)))
    }

    /// The same for the rows whose column `at` is above `floor`.
    pub fn select_above(&self, at: usize, floor: &Value) -> String {
        let above = floor.as_ref().map(|_| format!("t.{} > {}", self.column(at), self.literal(at, floor)));
        self.identities_where(&[at], above.as_deref().unwrap_or("TRUE"))
    }

    fn identities_where(&self, columns: &[usize], condition: &str) -> String {
        format!("SELECT {} FROM {} WHERE {condition}", self.identity_image("t"), self.searched_by(columns))
    }

    /// What follows `SELECT` in a query that locks and reads the rows with one value of the columns.
    pub fn select_one(&self, Lookup { columns, omitted, .. }: &Lookup) -> String {
        let equal = |&at: &usize| self.equal(&format!("t.{}", self.column(at)), at, &self.placeholder(at));
        let condition = columns.iter().map(equal).collect::<Vec<_>>().join(" AND ");
        format!(
            "{} FROM {} WHERE {condition} {NO_LIMIT} FOR UPDATE",
            self.image_without("t", omitted),
            self.searched_by(columns)
        )
    }

    /// The arguments of [`select_one`](Self::select_one), if each value can be one.
    pub fn arguments(&self, columns: &[usize], values: &[Value]) -> Option<Vec<Argument>> {
        columns.iter().zip(values).map(|(&at, value)| self.argument(at, value)).collect()
    }

    /// A query that locks and reads every row.
    pub fn select_all(&self) -> String {
        format!("SELECT {} FROM {} t {NO_LIMIT} FOR UPDATE", self.image("t"), self.quoted)
    }

    /// A query that gives a row if the table has more than [`MAX_SCANNED_ROWS`]. It locks nothing.
    pub fn select_excess(&self) -> String {
        // MariaDB may call an index on a virtual column corrupt when it reads old versions of rows through it.
        format!("SELECT 1 FROM {} USE INDEX () LIMIT 1 OFFSET {MAX_SCANNED_ROWS}", self.quoted)
    }

    /// A query for the highest value in column `at`.
    pub fn select_highest(&self, at: usize) -> String {
        let highest = self.encoding(at).read(&format!("MAX({})", self.column(at)));
        format!("SELECT {highest} FROM {} {NO_LIMIT}", self.quoted)
    }

    /// The image of an insert id, which the protocol sends unsigned.
    pub fn counter_value(&self, at: usize, id: u64) -> Value {
        let signed = matches!(self.encoding(at), Encoding::Integer { min, .. } if *min < 0);
        Some(if signed { (id as i64).to_string() } else { id.to_string() }.into())
    }
}
