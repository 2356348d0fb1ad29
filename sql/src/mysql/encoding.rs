//! How each column type is read without loss, compared, and written back.

use bytes::Bytes;

use super::json;

/// Stands for a value that the server could not convert, because it exceeds `max_allowed_packet`.
pub const OVERSIZED: &str = "tutti: oversized 6f1c0a52d7e94b3a";

/// Stands for the empty value that a lax `sql_mode` stores in an ENUM.
pub(super) const NO_LABEL: &[u8] = b"\0";

/// The most characters of a string that an index holds.
const KEY_CHARACTERS: u32 = 3072;

/// A character set, with one of its collations.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Collation {
    /// Such as `utf8mb4`.
    pub charset: String,
    /// Such as `utf8mb4_bin`.
    pub name: String,
}

impl Collation {
    fn convert(&self, value: &str) -> String {
        format!("CONVERT({value} USING {}) COLLATE {}", self.charset, self.name)
    }

    /// Bytes that are equal whenever two strings are; `None` if their own bytes will do.
    fn weights(&self, value: &str) -> Option<String> {
        let pads = !self.name.contains("0900") && !self.name.contains("nopad");
        match (self.name.ends_with("_bin"), pads) {
            (true, false) => None,
            (true, true) => Some(format!("CAST(RTRIM({value}) AS BINARY)")),
            (false, false) => Some(format!("WEIGHT_STRING({value})")),
            // Other characters may weigh the same as a space.
            (false, true) => Some(format!(
                "TRIM(TRAILING WEIGHT_STRING({}) FROM WEIGHT_STRING(RTRIM({value})))",
                self.convert("' '")
            )),
        }
    }
}

/// A family of column types whose values are spelled alike in an image.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Encoding {
    Integer {
        min: i128,
        max: i128,
    },
    Decimal {
        scale: u32,
    },
    Float {
        single: bool,
        /// It has a declared scale, to which it rounds in a way that no cast does.
        rounds: bool,
    },
    /// BIT, SET and YEAR, as numbers. The text is the type, since a SET's numbers follow its labels.
    Bits(String),
    /// A type that its own text gives back: DATE, DATETIME, TIME, and MariaDB's UUID and INET.
    Spelled(String),
    /// Seconds since the epoch, so that no time zone matters.
    Timestamp {
        digits: u32,
    },
    Text {
        collation: Collation,
        length: Length,
    },
    /// The label, so that labels may be added.
    Enum(Collation),
    Binary(Length),
    /// MySQL's. MariaDB's is text.
    Json,
}

/// How long a string may be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Length {
    Fixed(u32),
    UpTo(u32),
    Long,
}

impl Encoding {
    /// Reads a type, given as its name and what stands in its brackets.
    pub fn of(name: &str, arguments: &str, unsigned: bool, collation: Collation) -> Option<Self> {
        let number =
            |at: usize| arguments.split(',').nth(at).and_then(|n| n.trim().parse().ok()).unwrap_or(0);
        let integer = |bits: u32| {
            let min = if unsigned { 0 } else { -(1 << (bits - 1)) };
            Self::Integer { min, max: min + (1 << bits) - 1 }
        };
        Some(match name {
            "tinyint" => integer(8),
            "smallint" => integer(16),
            "mediumint" => integer(24),
            "int" => integer(32),
            "bigint" => integer(64),
            "decimal" => Self::Decimal { scale: number(1) },
            "float" | "double" => Self::Float { single: name == "float", rounds: arguments.contains(',') },
            "bit" | "year" => Self::Bits(name.to_owned()),
            "set" => Self::Bits(format!("set({arguments})")),
            "date" | "uuid" | "inet4" | "inet6" => Self::Spelled(name.to_owned()),
            "datetime" | "time" => Self::Spelled(format!("{name}({})", number(0))),
            "timestamp" => Self::Timestamp { digits: number(0) },
            "char" => Self::Text { collation, length: Length::Fixed(number(0)) },
            "varchar" => Self::Text { collation, length: Length::UpTo(number(0)) },
            "tinytext" | "text" | "mediumtext" | "longtext" => Self::Text { collation, length: Length::Long },
            "enum" if collation.charset.is_empty() || collation.charset == "binary" => {
                Self::Bits(format!("enum({arguments})"))
            }
            "enum" => Self::Enum(collation),
            "binary" => Self::Binary(Length::Fixed(number(0))),
            "varbinary" => Self::Binary(Length::UpTo(number(0))),
            "tinyblob" | "blob" | "mediumblob" | "longblob" | "vector" | "geometry" | "point"
            | "linestring" | "polygon" | "multipoint" | "multilinestring" | "multipolygon"
            | "geomcollection" | "geometrycollection" => Self::Binary(Length::Long),
            "json" => Self::Json,
            _ => return None,
        })
    }

    /// What an undo record calls it. Widening a column keeps the name, unless its values then read differently.
    pub fn name(&self) -> String {
        match self {
            Self::Integer { .. } => "integer".into(),
            Self::Decimal { scale } => format!("decimal({scale})"),
            Self::Float { single, .. } => if *single { "float" } else { "double" }.into(),
            Self::Bits(name) | Self::Spelled(name) => name.clone(),
            Self::Timestamp { digits } => format!("timestamp({digits})"),
            Self::Text { collation, .. } => format!("text {}", collation.charset),
            Self::Enum(collation) => format!("enum {}", collation.charset),
            Self::Binary(Length::Fixed(length)) => format!("binary({length})"),
            Self::Binary(_) => "bytes".into(),
            Self::Json => "json".into(),
        }
    }

    /// An expression for the bytes of `column` in an image.
    pub fn read(&self, column: &str) -> String {
        let whole = |bytes: String| format!("IF({column} IS NULL, NULL, IFNULL({bytes}, '{OVERSIZED}'))");
        match self {
            // Adding zero drops ZEROFILL's padding.
            Self::Integer { .. } | Self::Decimal { .. } => bytes(&format!("{column} + 0")),
            // On MySQL it would make a SET a DOUBLE, which has only 53 bits.
            Self::Bits(_) => bytes(&format!("CAST({column} AS UNSIGNED)")),
            Self::Float { .. } => bytes(&format!("CAST({column} AS DOUBLE)")),
            Self::Spelled(_) => bytes(&format!("CAST({column} AS CHAR CHARACTER SET ascii)")),
            Self::Timestamp { .. } => bytes(&format!("UNIX_TIMESTAMP({column})")),
            // One `sql_mode` pads it.
            Self::Text { length: Length::Fixed(_), .. } => bytes(&format!("RTRIM({column})")),
            Self::Text { length: Length::Long, .. } => whole(bytes(column)),
            Self::Text { .. } => bytes(column),
            Self::Enum(_) => format!("IF({column} + 0 = 0, {}, {})", hex(NO_LABEL), bytes(column)),
            Self::Binary(_) => column.to_owned(),
            Self::Json => whole(json::read(column)),
        }
    }

    /// An expression that is equal, byte for byte, whenever an index on the first `prefix` characters of
    /// `column` finds two values equal; `None` if the image's own value is.
    pub fn probe(&self, column: &str, prefix: Option<u32>) -> Option<String> {
        let is_long = matches!(self, Self::Text { length: Length::Long, .. } | Self::Binary(Length::Long));
        let start = prefix.or(is_long.then_some(KEY_CHARACTERS)).map(|n| format!("LEFT({column}, {n})"));
        match self {
            Self::Text { collation, length } => {
                let value = start.clone().unwrap_or_else(|| column.to_owned());
                let value =
                    if matches!(length, Length::Fixed(_)) { format!("RTRIM({value})") } else { value };
                collation.weights(&value).or(start.map(|_| bytes(&value)))
            }
            Self::Binary(_) => start,
            // Zero has two signs.
            Self::Float { .. } => Some(bytes(&format!("CAST({column} AS DOUBLE) + 0e0"))),
            _ => None,
        }
    }

    /// SQL for a value that has no ordinary spelling. Such a value tells nothing of a row.
    pub fn special(&self, value: &[u8]) -> Option<&'static str> {
        match self {
            Self::Timestamp { .. } if value.iter().all(|byte| b"0.".contains(byte)) => {
                Some("'0000-00-00 00:00:00'")
            }
            Self::Enum(_) if value == NO_LABEL => Some("0"),
            _ => None,
        }
    }

    /// SQL for a value of an image. Whatever the bytes are, it is only a value.
    pub fn literal(&self, value: &[u8]) -> String {
        let plain = |extra: &[u8]| {
            let is_plain = !value.is_empty() && value.iter().all(|b| b.is_ascii_digit() || extra.contains(b));
            str::from_utf8(value).ok().filter(|text| is_plain && !text.contains("--"))
        };
        let spelled = || match self {
            Self::Integer { .. } | Self::Decimal { .. } | Self::Bits(_) => plain(b"-.").map(str::to_owned),
            Self::Float { .. } => {
                plain(b"-.e").map(|n| if n.contains('e') { n.into() } else { format!("{n}e0") })
            }
            Self::Spelled(_) => plain(b"-.: abcdef").map(|text| format!("'{text}'")),
            Self::Timestamp { .. } => plain(b".").map(|seconds| format!("FROM_UNIXTIME({seconds})")),
            Self::Text { collation, .. } | Self::Enum(collation) => {
                Some(format!("_{} {}", collation.charset, hex(value)))
            }
            Self::Binary(_) => Some(hex(value)),
            Self::Json => json::rebuild(value, &text(json::document(value))),
        };
        self.special(value).map(str::to_owned).or_else(spelled).unwrap_or_else(|| text(value))
    }

    /// SQL for an ordinary value whose [`payload`](Self::payload) is the binary string `source`.
    pub fn decode(&self, value: &[u8], source: &str) -> String {
        let cast = |to: &str| format!("CAST({source} AS {to})");
        match self {
            Self::Integer { min: 0, .. } | Self::Bits(_) => cast("UNSIGNED"),
            Self::Integer { .. } => cast("SIGNED"),
            Self::Decimal { scale } => cast(&format!("DECIMAL(65, {scale})")),
            Self::Float { .. } => cast("DOUBLE"),
            Self::Spelled(_) => format!("CONVERT({source} USING ascii)"),
            Self::Timestamp { .. } => format!("FROM_UNIXTIME({})", cast("DECIMAL(20, 6)")),
            Self::Text { collation, .. } | Self::Enum(collation) => collation.convert(source),
            Self::Binary(_) => source.to_owned(),
            Self::Json => {
                let document = format!("CONVERT({source} USING utf8mb4)");
                json::rebuild(value, &document).unwrap_or(document)
            }
        }
    }

    /// What to send of a value that is too long for a literal.
    pub fn payload<'v>(&self, value: &'v [u8]) -> &'v [u8] {
        if *self == Self::Json { json::document(value) } else { value }
    }

    /// `expression`, fit to compare with a column in which it has been stored.
    pub fn compared(&self, expression: &str) -> Option<String> {
        match self {
            Self::Binary(Length::Fixed(length)) => Some(format!("CAST(({expression}) AS BINARY({length}))")),
            _ => self.cast(expression),
        }
    }

    /// `expression` in the column's type, but not cut to its length.
    fn cast(&self, expression: &str) -> Option<String> {
        let cast = |to: &str| format!("CAST(({expression}) AS {to})");
        Some(match self {
            // With the fraction kept, a value that would be rounded matches nothing.
            Self::Integer { .. } => cast("DECIMAL(30, 6)"),
            Self::Bits(name) if name == "year" => cast("DECIMAL(30, 6)"),
            Self::Decimal { scale } => cast(&format!("DECIMAL(65, {scale})")),
            Self::Float { rounds: true, .. } => return None,
            Self::Float { single: true, .. } => format!("CAST({} AS DOUBLE)", cast("FLOAT")),
            Self::Float { .. } => cast("DOUBLE"),
            // MySQL would take the argument for a DATETIME, and so '10:11:12' for a day in 2010.
            Self::Spelled(name) if name.starts_with("time") && expression.contains('?') => {
                format!("CAST(CONCAT(({expression})) AS {name})")
            }
            Self::Spelled(name) => cast(name),
            Self::Timestamp { digits } => cast(&format!("DATETIME({digits})")),
            Self::Text { collation, length: Length::Fixed(_) } => {
                collation.convert(&format!("RTRIM(({expression}))"))
            }
            Self::Text { collation, .. } | Self::Enum(collation) => {
                collation.convert(&format!("({expression})"))
            }
            Self::Binary(_) => cast("BINARY"),
            Self::Bits(_) | Self::Json => return None,
        })
    }

    /// An expression for the bytes that [`stored`](Self::stored) takes.
    pub fn evaluate(&self, expression: &str) -> Option<String> {
        let value = self.cast(expression)?;
        Some(match self {
            Self::Spelled(_) | Self::Timestamp { .. } => self.read(&value),
            _ => bytes(&value),
        })
    }

    /// The image of an evaluated expression once it is stored, unless storing it might alter it.
    pub fn stored(&self, value: Bytes) -> Option<Bytes> {
        let within = |min: i128, max: i128| {
            let whole = str::from_utf8(&value).ok()?.strip_suffix(".000000")?.parse::<i128>().ok()?;
            (min..=max).contains(&whole).then(|| whole.to_string().into())
        };
        match self {
            Self::Integer { min, max } => within(*min, *max),
            Self::Bits(_) => within(1901, 2155),
            Self::Text { collation, length } => {
                let is_utf8 = collation.charset.starts_with("utf8");
                let characters = value.iter().filter(|&&byte| !is_utf8 || byte & 0xc0 != 0x80).count();
                let fits = !matches!(length, Length::Fixed(n) | Length::UpTo(n) if characters > *n as usize);
                fits.then_some(value)
            }
            // A number picks a label by position.
            Self::Enum(_) => (!value.iter().all(u8::is_ascii_digit)).then_some(value),
            Self::Binary(Length::Fixed(n) | Length::UpTo(n)) if value.len() > *n as usize => None,
            Self::Binary(Length::Fixed(n)) => {
                let mut padded = value.to_vec();
                padded.resize(*n as usize, 0);
                Some(padded.into())
            }
            _ => Some(value),
        }
    }
}

fn bytes(expression: &str) -> String {
    format!("CAST({expression} AS BINARY)")
}

fn hex(bytes: &[u8]) -> String {
    format!("X'{}'", hex::encode(bytes))
}

/// A string literal that means the same under every `sql_mode`.
pub(super) fn text(bytes: &[u8]) -> String {
    format!("_utf8mb4 {}", hex(bytes))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::text::{Flavor, TokenKind, Tokens};

    fn of(name: &str, arguments: &str) -> Encoding {
        let collation = Collation { charset: "utf8mb4".into(), name: "utf8mb4_bin".into() };
        Encoding::of(name, arguments, false, collation).unwrap()
    }

    #[test]
    fn doubts_values_that_storing_would_alter() {
        let stored = |encoding: Encoding, value: &'static str| encoding.stored(value.into());
        assert_eq!(stored(of("tinyint", ""), "-128.000000").unwrap(), "-128");
        assert_eq!(stored(of("tinyint", ""), "128.000000"), None);
        assert_eq!(stored(of("int", ""), "1.500000"), None);
        assert_eq!(stored(of("varchar", "2"), "éé").unwrap(), "éé");
        assert_eq!(stored(of("varchar", "2"), "abc"), None);
        assert_eq!(stored(of("binary", "3"), "a").unwrap(), "a\0\0");
        assert_eq!(stored(of("enum", "'a'"), "1"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn damaged_bytes_stay_a_value(value in "[-0-9.e ';\\\\#a-z\\x00]{0,6}") {
            for name in ["int", "double", "date", "timestamp", "varchar", "enum", "blob", "json"] {
                let sql = format!("{} )", of(name, "").literal(value.as_bytes()));
                let tokens = Tokens::read(&format!("( {sql}"), Flavor::MySql.syntax()).unwrap();
                prop_assert!(tokens.all().all(|at| !tokens.is(at, ";") && tokens.kind(at) != Some(TokenKind::Parameter)));
                prop_assert_eq!(tokens.skip(0), tokens.all().end);
            }
        }
    }
}
