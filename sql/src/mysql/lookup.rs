//! Conditions and queries that find rows by the values of some columns.

use super::{Layout, definition::Part, encoding::Encoding};
use crate::{rows::Value, text::Flavor};

/// A session's `sql_select_limit` gives way to any explicit limit.
pub(super) const NO_LIMIT: &str = "LIMIT 18446744073709551615";

/// Few enough that both servers still search an index for each value.
const VALUES_PER_QUERY: usize = 900;

/// Up to this many values get a statement each. Given a list of them, the server may scan a small table,
/// whatever the hint, and so wait for other people's rows.
pub(super) const FEW_VALUES: usize = 16;

/// The most rows of a table that are read to find a change whose keys cannot be foreseen.
pub const MAX_SCANNED_ROWS: usize = 100_000;

/// An argument of [`Layout::select_one`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Argument {
    /// A signed integer.
    Signed(i64),
    /// An integer too large for that.
    Unsigned(u64),
    /// Bytes, in hexadecimal.
    Hex(String),
}

/// Columns that rows are searched by. Only the first so many characters of some may count.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lookup {
    /// The columns.
    pub columns: Vec<usize>,
    prefixes: Vec<Option<u32>>,
}

impl Lookup {
    /// By whole values.
    pub fn by(columns: &[usize]) -> Self {
        Self { columns: columns.to_vec(), prefixes: vec![None; columns.len()] }
    }

    /// As an index compares rows, unless it has an expression.
    pub(super) fn of(parts: &[Part]) -> Option<Self> {
        let part =
            |part: &Part| if let Part::Column { at, prefix } = part { Some((*at, *prefix)) } else { None };
        let (columns, prefixes) = parts.iter().map(part).collect::<Option<_>>()?;
        Some(Self { columns, prefixes })
    }
}

impl Layout {
    pub(super) fn literal(&self, at: usize, value: &Value) -> String {
        value.as_ref().map_or_else(|| "NULL".to_owned(), |bytes| self.encoding(at).literal(bytes))
    }

    /// A condition for the rows of `handle` that have one of `values`.
    pub(super) fn condition(&self, handle: &str, lookup: &Lookup, values: &[Vec<Value>]) -> String {
        let column = |at: usize| format!("{handle}.{}", self.column(at));
        // A list that mixes strings with numbers, or doubles with decimals, is not compared exactly.
        let lists = |at: usize| !matches!(self.encoding(at), Encoding::Enum(_) | Encoding::Timestamp { .. });
        match (&lookup.columns[..], &lookup.prefixes[..]) {
            _ if values.is_empty() => "FALSE".to_owned(),
            (&[at], [None]) if lists(at) => {
                let list: Vec<_> = values.iter().map(|value| self.literal(at, &value[0])).collect();
                format!("{} IN ({})", column(at), list.join(","))
            }
            (columns, prefixes) => {
                let equal = |((&at, prefix), value): ((&usize, &Option<u32>), &Value)| match prefix {
                    Some(n) => format!("LEFT({}, {n}) = LEFT({}, {n})", column(at), self.literal(at, value)),
                    // An ENUM's error value reads as an empty label too.
                    None if matches!(self.encoding(at), Encoding::Enum(_))
                        && value.as_deref() == Some(b"") =>
                    {
                        format!("{0} = '' AND {0} + 0 > 0", column(at))
                    }
                    None => format!("{} = {}", column(at), self.literal(at, value)),
                };
                let row = |value: &Vec<Value>| {
                    columns.iter().zip(prefixes).zip(value).map(equal).collect::<Vec<_>>().join(" AND ")
                };
                format!("({})", values.iter().map(row).collect::<Vec<_>>().join(" OR "))
            }
        }
    }

    /// The table, aliased as `t`. On a small one the server would rather scan, and so lock, every row.
    pub(super) fn searched_by(&self, columns: &[usize]) -> String {
        let covered = |parts: &[Part]| {
            parts
                .iter()
                .take_while(|part| matches!(part, Part::Column { at, .. } if columns.contains(at)))
                .count()
        };
        let usable =
            self.definition.indexes.iter().filter(|index| index.searchable && covered(&index.parts) > 0);
        let best = usable.rev().max_by_key(|index| {
            let covered = covered(&index.parts);
            (index.unique && covered == index.parts.len(), covered)
        });
        let hint = best.map(|index| format!(" FORCE INDEX ({})", Flavor::MySql.quote(&index.name)));
        format!("{} t{}", self.quoted, hint.unwrap_or_default())
    }

    /// Texts of one or more queries for the images of the rows that have one of `values`. A row may come twice.
    pub fn select<'a>(
        &'a self,
        lookup: &'a Lookup,
        values: &'a [Vec<Value>],
        lock: bool,
    ) -> impl Iterator<Item = String> + 'a {
        let start = format!("SELECT {} FROM {}", self.image("t"), self.searched_by(&lookup.columns));
        let each = if lock && values.len() <= FEW_VALUES { 1 } else { VALUES_PER_QUERY };
        let lock = if lock { " FOR UPDATE" } else { "" };
        let query =
            move |values| format!("{start} WHERE {} {NO_LIMIT}{lock}", self.condition("t", lookup, values));
        values
            .chunks(VALUES_PER_QUERY)
            .map(move |values| values.chunks(each).map(&query).collect::<Vec<_>>().join(";"))
    }

    /// What follows `SELECT` in a query that locks and reads the rows with one value of `columns`, if their
    /// types let that be bound.
    pub fn select_one(&self, columns: &[usize]) -> Option<String> {
        let equal =
            |&at: &usize| Some(format!("t.{} = {}", self.column(at), self.encoding(at).placeholder()?));
        let condition = columns.iter().map(equal).collect::<Option<Vec<_>>>()?.join(" AND ");
        Some(format!(
            "{} FROM {} WHERE {condition} {NO_LIMIT} FOR UPDATE",
            self.image("t"),
            self.searched_by(columns)
        ))
    }

    /// The arguments of [`select_one`](Self::select_one).
    pub fn arguments(&self, columns: &[usize], values: &[Value]) -> Option<Vec<Argument>> {
        let argument = |(&at, value): (&usize, &Value)| match (self.encoding(at), value.as_ref()?) {
            (Encoding::Integer { .. }, digits) => {
                let digits = str::from_utf8(digits).ok()?;
                digits.parse().map(Argument::Signed).or_else(|_| digits.parse().map(Argument::Unsigned)).ok()
            }
            (_, bytes) => Some(Argument::Hex(hex::encode(bytes))),
        };
        columns.iter().zip(values).map(argument).collect()
    }

    /// A query that locks and reads every row.
    pub fn select_all(&self) -> String {
        format!("SELECT {} FROM {} t {NO_LIMIT} FOR UPDATE", self.image("t"), self.quoted)
    }

    /// A query that gives a row if the table has more than [`MAX_SCANNED_ROWS`]. It locks nothing.
    pub fn select_excess(&self) -> String {
        format!("SELECT 1 FROM {} LIMIT 1 OFFSET {MAX_SCANNED_ROWS}", self.quoted)
    }

    /// A query for the highest value in column `at`.
    pub fn select_highest(&self, at: usize) -> String {
        let highest = self.encoding(at).read(&format!("MAX({})", self.column(at)));
        format!("SELECT {highest} FROM {} {NO_LIMIT}", self.quoted)
    }

    /// A query for the rows whose column `at` is above `floor`. It locks nothing, so it waits for nobody.
    pub fn select_above(&self, at: usize, floor: &Value) -> String {
        let above =
            floor.as_ref().map(|_| format!("WHERE t.{} > {}", self.column(at), self.literal(at, floor)));
        format!("SELECT {} FROM {} t {} {NO_LIMIT}", self.image("t"), self.quoted, above.unwrap_or_default())
    }

    /// The image of an insert id, which the protocol sends unsigned.
    pub fn counter_value(&self, at: usize, id: u64) -> Value {
        let signed = matches!(self.encoding(at), Encoding::Integer { min, .. } if *min < 0);
        Some(if signed { (id as i64).to_string() } else { id.to_string() }.into())
    }
}
