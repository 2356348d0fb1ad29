//! SQLite's values as bytes: a storage class and an exact content, spelled so that a person can read most.
//!
//! A number is its decimal text, with a point or an exponent if it is real. A blob follows `#`. Text stands
//! alone if it starts with a letter, and otherwise follows `'`.

use bytes::Bytes;

use crate::rows::Value;

/// A value that is not NULL.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Datum<'a> {
    /// `INTEGER`.
    Integer(i64),
    /// `REAL`; SQLite has no NaN.
    Real(f64),
    /// `TEXT`, which need not be valid UTF-8.
    Text(&'a [u8]),
    /// `BLOB`.
    Blob(&'a [u8]),
}

impl<'a> Datum<'a> {
    /// Its bytes in an image.
    pub fn encode(self) -> Bytes {
        match self {
            Self::Integer(number) => number.to_string().into(),
            Self::Real(f64::INFINITY) => "9e999".into(),
            Self::Real(number) => format!("{number:?}").into(),
            Self::Text(text) if text.first().is_some_and(u8::is_ascii_alphabetic) => {
                Bytes::copy_from_slice(text)
            }
            Self::Text(text) => [b"'", text].concat().into(),
            Self::Blob(blob) => [b"#", blob].concat().into(),
        }
    }

    /// Reads what [`encode`](Self::encode) wrote.
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        match bytes.split_first()? {
            (b'\'', text) => Some(Self::Text(text)),
            (b'#', blob) => Some(Self::Blob(blob)),
            (first, _) if first.is_ascii_alphabetic() => Some(Self::Text(bytes)),
            _ => {
                let number = str::from_utf8(bytes).ok()?;
                number.parse().map(Self::Integer).or_else(|_| number.parse().map(Self::Real)).ok()
            }
        }
    }
}

/// How a column converts the values that it is given.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Affinity {
    /// `INTEGER` or `NUMERIC`, which store alike.
    Numeric,
    Real,
    Text,
    None,
}

impl Affinity {
    pub fn of(declared_type: &str, strict: bool) -> Self {
        let declared = declared_type.to_ascii_uppercase();
        let has = |parts: &[&str]| parts.iter().any(|part| declared.contains(part));
        if has(&["INT"]) {
            Self::Numeric
        } else if has(&["CHAR", "CLOB", "TEXT"]) {
            Self::Text
        } else if has(&["BLOB"]) || declared.is_empty() || (strict && declared == "ANY") {
            Self::None
        } else if has(&["REAL", "FLOA", "DOUB"]) {
            Self::Real
        } else {
            Self::Numeric
        }
    }

    /// SQL for `column` as a parent key of this affinity sees it, if that may differ from what it holds.
    pub fn convert(self, column: &str, from: Self) -> Option<String> {
        match (self, from) {
            (Self::Numeric | Self::Real, Self::Text | Self::None) => {
                // The comparison converts its left side only if all of that is a number.
                let number = format!("CAST({column} AS NUMERIC)");
                Some(format!("iif(+{column} = {number}, {number}, {column})"))
            }
            (Self::Text, Self::Numeric | Self::Real | Self::None) => {
                Some(format!("iif(typeof({column}) = 'blob', {column}, CAST({column} AS TEXT))"))
            }
            _ => None,
        }
    }
}

/// One of SQLite's own ways to compare text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Collation {
    Binary,
    NoCase,
    RTrim,
}

impl Collation {
    pub fn named(name: &str) -> Option<Self> {
        [Self::Binary, Self::NoCase, Self::RTrim]
            .into_iter()
            .find(|collation| collation.name().eq_ignore_ascii_case(name))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Binary => "BINARY",
            Self::NoCase => "NOCASE",
            Self::RTrim => "RTRIM",
        }
    }

    /// One spelling for all the values that SQLite finds equal to `value`.
    pub fn comparable(self, value: &Value) -> Value {
        const INTEGERS: std::ops::Range<f64> = i64::MIN as f64..-(i64::MIN as f64);
        let bytes = value.as_ref()?;
        Some(match (Datum::decode(bytes), self) {
            (Some(Datum::Real(number)), _) if number.fract() == 0.0 && INTEGERS.contains(&number) => {
                Datum::Integer(number as i64).encode()
            }
            (Some(Datum::Text(text)), Self::NoCase) => {
                // After a NUL, only the length counts.
                let mut folded: Vec<_> =
                    text.iter().take_while(|&&byte| byte != 0).map(u8::to_ascii_lowercase).collect();
                folded.resize(text.len(), 0);
                Datum::Text(&folded).encode()
            }
            (Some(Datum::Text(text)), Self::RTrim) => {
                let spaces = text.iter().rev().take_while(|&&byte| byte == b' ').count();
                bytes.slice(..bytes.len() - spaces)
            }
            _ => bytes.clone(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_value_has_bytes_of_its_own() {
        let reals = [1.0, 0.0, -0.0, 1e300, 1e16, 5e-324, 0.1 + 0.2, f64::INFINITY, f64::NEG_INFINITY];
        let strings: [&[u8]; 8] = [b"", b"1", b"1.0", b"inf", b"'a", b"#a", b"a", b"\xff\0"];
        let values: Vec<_> = ([0, 1, i64::MIN, i64::MAX].map(Datum::Integer).into_iter())
            .chain(reals.map(Datum::Real))
            .chain(strings.map(Datum::Text))
            .chain(strings.map(Datum::Blob))
            .collect();
        for value in values {
            let bytes = value.encode();
            assert_eq!(format!("{:?}", Datum::decode(&bytes)), format!("{:?}", Some(value)));
        }
    }

    #[test]
    fn equal_keys_are_spelled_alike() {
        use {Collation::*, Datum::*};
        for (collation, a, b, equal) in [
            (Binary, Integer(1), Real(1.0), true),
            (Binary, Real(-0.0), Integer(0), true),
            (Binary, Integer(i64::MAX), Real(i64::MAX as f64), false),
            (Binary, Integer(1), Text(b"1"), false),
            (NoCase, Text(b"Ab\0x"), Text(b"aB\0y"), true),
            (NoCase, Text("É".as_bytes()), Text("é".as_bytes()), false),
            (NoCase, Blob(b"A"), Blob(b"a"), false),
            (RTrim, Text(b"a  "), Text(b"a"), true),
            (RTrim, Text(b" "), Text(b""), true),
            (RTrim, Text(b"a\t"), Text(b"a"), false),
        ] {
            let [x, y] = [a, b].map(|value| collation.comparable(&Some(value.encode())));
            assert_eq!(x == y, equal, "{a:?} and {b:?} under {collation:?}");
        }
    }
}
