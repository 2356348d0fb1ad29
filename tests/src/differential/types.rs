//! Column types, each with a few values: so few that statements collide, and chosen to be awkward.

use crate::Kind;

/// How a type's values are spelt, bound and worked on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Integer,
    Number,
    Text,
    /// Given in hexadecimal.
    Bytes,
    Other,
}

/// What a column of a type can be used for. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Usage {
    Stored,
    Compared,
    Key,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Type {
    pub sql: &'static str,
    pub class: Class,
    pub usage: Usage,
    /// Separated by `|`. One that starts with `=` is an SQL expression. None holds a `?`.
    values: &'static str,
}

impl Type {
    pub fn pick(&self, rng: &mut fastrand::Rng) -> &'static str {
        let values: Vec<_> = self.values.split('|').collect();
        values[rng.usize(..values.len())]
    }

    pub fn first(&self) -> &'static str {
        self.values.split_once('|').map_or(self.values, |(first, _)| first)
    }

    /// The name without its collation, as a cast needs it.
    pub fn bare(&self) -> &'static str {
        self.sql.split_once(" COLLATE").map_or(self.sql, |(name, _)| name)
    }

    pub fn literal(&self, kind: Kind, value: &str) -> String {
        if let Some(expression) = value.strip_prefix('=') {
            return expression.into();
        }
        match (self.class, kind) {
            (Class::Integer, _) | (Class::Number, Kind::MySql | Kind::MariaDb | Kind::Sqlite) => value.into(),
            (Class::Bytes, Kind::Postgres) => format!("'\\x{value}'"),
            (Class::Bytes, _) => format!("x'{value}'"),
            (_, Kind::MySql | Kind::MariaDb) => {
                format!("'{}'", value.replace('\\', "\\\\").replace('\'', "''"))
            }
            _ => format!("'{}'", value.replace('\'', "''")),
        }
    }
}

pub fn of(kind: Kind) -> impl Iterator<Item = &'static Type> {
    let (common, own): (&[Type], &[Type]) = match kind {
        Kind::Postgres => (POSTGRES, &[]),
        Kind::MySql => (MYSQL_FAMILY, MYSQL),
        Kind::MariaDb => (MYSQL_FAMILY, MARIADB),
        Kind::Sqlite => (SQLITE, &[]),
    };
    common.iter().chain(own)
}

/// What PostgreSQL's types need. On a server without ICU, only `citext` ignores case.
pub const POSTGRES_PRELUDE: &str = "CREATE EXTENSION citext;
    DO $$ BEGIN
      CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
    EXCEPTION WHEN feature_not_supported THEN CREATE COLLATION caseless FROM \"C\"; END $$;
    CREATE TYPE mood AS ENUM ('sad', 'so so', 'glad', '', 'NULL');
    CREATE TYPE pair AS (a int, b text);
    CREATE DOMAIN positive AS int CHECK (VALUE > 0)";

const fn ty(sql: &'static str, class: Class, usage: Usage, values: &'static str) -> Type {
    Type { sql, class, usage, values }
}

use Class::{Bytes, Integer, Number, Other, Text};
use Usage::{Compared, Key, Stored};

/// Of every table's column `n`, and of most keys.
pub static SMALL: Type = ty("INTEGER", Integer, Key, "1|2|3|4|5|6|7|8|9|10|11|12");

const LONGS: &str = "0|-1|1|2|3|4|9007199254740993|9007199254740992|9223372036854775807|-9223372036854775807";
const WORDS: &str = "a|A|a |b|B|c|é|e|É|ß|ss||it's|x,y|😀|😁|1|01";
const PROSE: &str =
    "|a|A| |NULL|it's|\"q\"|back\\slash|\\N|line\nbreak\r\t|$1 -- /* ;|(a,b)|{1}|😀 é\u{301}|%_";
const OCTETS: &str = "|00|0000|61|41|6100|6120|ff|c328|275c|efbfbd|80";
const DATES: &str = "2024-02-29|1970-01-01|1000-01-01|9999-12-31|1582-10-10|2000-01-01|2000-01-02|2038-01-19";
const MOMENTS: &str = "2024-03-31 02:30:00|1970-01-02 00:00:01|2038-01-18 03:14:07.999999|2001-01-01 00:00:00.000001|\
    2001-01-01 00:00:00|2001-01-01 00:00:00.4|2024-10-27 01:30:00.5|1999-12-31 23:59:59.999999";
const DOUBLES: &str =
    "0|-0e0|0.1|0.30000000000000004|1.7976931348623157e308|5e-324|-1.5|1e15|9007199254740993|3";
const DOCUMENTS: &str = "null|{}|[]|{\"b\": 1,  \"a\": [1.0, 1e2, null], \"b\": 2}|\"é\\n\\\"\"|1.10|\
    18446744073709551615|0.1234567890123456789|true";
const UUIDS: &str = "00000000-0000-0000-0000-000000000000|ffffffff-ffff-ffff-ffff-ffffffffffff|\
    a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11|A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11|\
    123e4567-e89b-12d3-a456-426614174000|123e4567-e89b-12d3-a456-426614174001|018f3c5e-0000-7000-8000-000000000001";

static POSTGRES: &[Type] = &[
    ty("bigint", Integer, Key, LONGS),
    ty("smallint", Integer, Key, "0|1|2|3|4|-1|32767|-32768"),
    ty("positive", Integer, Key, "1|2|3|4|5|6|2147483647"),
    ty("numeric", Number, Key, "1|1.0|1.00|0|2|3|-0.5|NaN|Infinity|1e-30|123456789012345678901234567890.123"),
    ty("numeric(8,2)", Number, Key, "0|1|1.005|1.01|2|-999999.99|0.001|NaN"),
    ty("float8", Number, Key, DOUBLES),
    ty("real", Number, Compared, "0|-0|0.1|NaN|Infinity|-Infinity|3.4028235e38|1e-45|16777217"),
    ty("money", Other, Compared, "0|1.01|-92233720368547758.08"),
    ty("text", Text, Key, WORDS),
    ty("text", Text, Compared, PROSE),
    ty("varchar(6)", Text, Key, WORDS),
    ty("char(4)", Text, Key, WORDS),
    ty("citext", Text, Key, WORDS),
    ty("text COLLATE caseless", Text, Key, WORDS),
    ty("bytea", Bytes, Key, OCTETS),
    ty("boolean", Other, Compared, "true|false"),
    ty("uuid", Other, Key, UUIDS),
    ty("date", Other, Key, DATES),
    ty("date", Other, Compared, "infinity|-infinity|0044-03-15 BC|5874897-12-31"),
    ty("timestamp(3)", Other, Key, MOMENTS),
    ty("timestamptz", Other, Key, MOMENTS),
    ty("timetz", Other, Compared, "24:00:00+00|12:00:00.000001-15:59|01:00+01|00:00+00"),
    ty("interval", Other, Key, "1 day|24 hours|1 mon|30 days|-1 year +2 days -00:00:00.000001|0|1 s|2 s"),
    ty("json", Other, Stored, DOCUMENTS),
    ty("jsonb", Other, Compared, DOCUMENTS),
    ty("int[]", Other, Key, "{}|{1}|{NULL}|{{1,2},{3,4}}|[0:1]={1,2}|{1,2}|{2}"),
    ty("text[]", Other, Compared, "{}|{\"\"}|{NULL,\"NULL\"}|{\"a,b\",\"\\\\\",\"\\\"\"}"),
    ty("mood", Other, Key, "sad|so so|glad||NULL"),
    ty("pair", Other, Stored, "(,)|(1,)|(1,\"\")|(2,\"a,\"\"b\")"),
    ty("inet", Other, Key, "10.0.0.1|10.0.0.1/8|10.0.0.2|::1|::ffff:1.2.3.4|0.0.0.0/0"),
    ty("varbit", Other, Compared, "|0|00|1|101010101"),
    ty("numrange", Other, Compared, "empty|(,)|[1.0,2)|[1.00,2)|(0,Infinity]"),
    ty("point", Other, Stored, "(0,-0)|(0.1,1e300)|(NaN,1)"),
    ty("tsvector", Other, Compared, "|a:1A b:2|'it''s'"),
];

static MYSQL_FAMILY: &[Type] = &[
    ty("BIGINT", Integer, Key, LONGS),
    ty(
        "BIGINT UNSIGNED",
        Integer,
        Key,
        "0|1|2|3|4|9223372036854775808|18446744073709551615|18446744073709551614",
    ),
    ty("TINYINT(1)", Integer, Key, "0|1|2|3|4|-128|127"),
    ty("INT(5) ZEROFILL", Integer, Key, "0|1|2|3|4|42|4294967295"),
    ty("DECIMAL(8,2)", Number, Key, "0|1|1.005|1.01|2|3|-999999.99|0.001"),
    ty(
        "DECIMAL(65,30)",
        Number,
        Key,
        "0|1|2|3|1.000000000000000000000000000001|-12345678901234567890123456789012345.5",
    ),
    ty("DOUBLE", Number, Key, DOUBLES),
    ty("FLOAT", Number, Compared, "0|-0e0|0.1|1.2345678|3.4028234e38|1e-45|16777217"),
    ty("BIT(9)", Integer, Key, "0|1|2|48|49|256|511"),
    ty("VARCHAR(6)", Text, Key, WORDS),
    ty("CHAR(4)", Text, Key, WORDS),
    ty("VARCHAR(6) COLLATE utf8mb4_bin", Text, Key, WORDS),
    ty("VARCHAR(6) COLLATE utf8mb4_unicode_ci", Text, Key, WORDS),
    ty("VARCHAR(6) COLLATE latin1_swedish_ci", Text, Key, "a|A|a |b|c|é|E|ÿ|€||ß"),
    ty("VARCHAR(6) COLLATE utf16_general_ci", Text, Key, WORDS),
    ty("TEXT", Text, Compared, PROSE),
    ty("VARCHAR(40)", Text, Compared, PROSE),
    ty("VARBINARY(6)", Bytes, Key, OCTETS),
    ty("BINARY(3)", Bytes, Key, OCTETS),
    ty("LONGBLOB", Bytes, Compared, OCTETS),
    ty("DATE", Other, Key, DATES),
    ty("DATETIME", Other, Key, MOMENTS),
    ty("DATETIME(6)", Other, Key, MOMENTS),
    ty("TIMESTAMP(3)", Other, Key, MOMENTS),
    ty("TIME(6)", Other, Key, "00:00:00|-838:59:59|838:59:59|-00:00:00.000001|12:00:00.5|24:00:00|01:00:00"),
    ty("YEAR", Integer, Key, "0|1901|2155|2000|69|70|2024"),
    ty("ENUM('b','a','','2','1','it''s')", Other, Key, "a|b|A||1|2|it's|=3"),
    ty("SET('x','y','1')", Other, Compared, "|x|y,x|1|=7"),
    ty("JSON", Other, Stored, DOCUMENTS),
    ty("GEOMETRY", Other, Stored, "=POINT(0.1, -1e300)|=ST_GeomFromText('LINESTRING(0 0,1 1)', 4326)"),
];

static MYSQL: &[Type] = &[
    ty("VARCHAR(6) COLLATE utf8mb4_0900_as_cs", Text, Key, WORDS),
    ty(
        "JSON",
        Other,
        Stored,
        "=JSON_ARRAY(1.50, 1e0)|=JSON_OBJECT('d', DATE '2024-02-29')|=JSON_ARRAY(x'ff')|[1]|{}|2",
    ),
];

static MARIADB: &[Type] = &[
    ty("UUID", Other, Key, UUIDS),
    ty("INET6", Other, Key, "::|::1|::2|::ffff:1.2.3.4|2001:db8::1|2001:DB8::1"),
    ty("VARCHAR(6) COLLATE utf8mb4_nopad_bin", Text, Key, WORDS),
];

/// Any column of SQLite's holds any value.
const ANYTHING: &str = "=1|=1.0|1|1.0|=x'31'|=-0.0|=0|=9e999|=CAST(x'ff00fe' AS TEXT)|=9223372036854775807|\
    =9223372036854775808|a||=x''|=2";

static SQLITE: &[Type] = &[
    ty("BIGINT", Integer, Key, LONGS),
    ty("REAL", Number, Key, DOUBLES),
    ty("TEXT", Text, Key, WORDS),
    ty("TEXT COLLATE NOCASE", Text, Key, WORDS),
    ty("TEXT COLLATE RTRIM", Text, Key, WORDS),
    ty("TEXT", Text, Compared, PROSE),
    ty("BLOB", Bytes, Key, OCTETS),
    ty("", Other, Key, ANYTHING),
    ty("NUMERIC", Other, Key, ANYTHING),
    ty("TEXT", Other, Key, ANYTHING),
    ty("REAL", Other, Compared, ANYTHING),
    ty("DATETIME", Other, Key, MOMENTS),
];
