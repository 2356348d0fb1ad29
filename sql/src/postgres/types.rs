//! What a type means for its values' text: when two texts are one value, and which settings change it.

use super::{Facts, quote};

const INTEGERS: &[&str] = &["int2", "int4", "int8"];
/// Equal values of these may differ as text.
const MANY_SPELLINGS: &[&str] = &["numeric", "float4", "float8", "interval", "jsonb", "bpchar", "citext"];
/// Types with a hash function, besides the two lists above.
const HASHED: &[&str] = &[
    "bool",
    "bytea",
    "char",
    "cidr",
    "date",
    "enum",
    "inet",
    "macaddr",
    "macaddr8",
    "name",
    "oid",
    "text",
    "time",
    "timestamp",
    "timestamptz",
    "timetz",
    "uuid",
    "varchar",
];

const ISO_DATES: &str = "current_setting('DateStyle') LIKE 'ISO%'";
const UTC: &str = "current_setting('TimeZone') = 'UTC'";
const INTERVALS: &str = "current_setting('IntervalStyle') = 'postgres'";
const EXACT_FLOATS: &str = "current_setting('extra_float_digits') IN ('1', '2', '3')";
const HEX: &str = "current_setting('bytea_output') = 'hex'";

/// A type, seen through any domains.
#[derive(Debug, Clone, Default)]
pub(super) struct Type {
    /// Its name as SQL, with no length or precision.
    pub sql: String,
    /// Its name in the catalogue.
    pub name: String,
    /// The operator that compares its values, wherever that is installed.
    pub equals: String,
    /// The simple types that it is made of, or itself.
    leaves: Vec<String>,
    is_container: bool,
}

impl Type {
    pub fn read(facts: &Facts, oid: &str) -> Self {
        let Some(fact) = facts.about("type", oid).next() else { return Self::default() };
        let mut inside = fact.text(4).split_whitespace().map(|oid| Self::read(facts, oid)).peekable();
        let (name, is_container) = (fact.text(2), inside.peek().is_some());
        let leaves = match fact.text(3) {
            "d" => return inside.next().unwrap_or_default(),
            "e" => vec!["enum".to_owned()],
            _ if is_container => inside.flat_map(|part| part.leaves).collect(),
            _ => vec![name.to_owned()],
        };
        let is_own = fact.text(1) == "pg_catalog" || (fact.text(3) == "b" && !is_container);
        Self {
            sql: format!("{}.{}", quote(fact.text(1)), quote(name)),
            // A user's enum or composite may be named like a built-in type.
            name: if is_own { name.to_owned() } else { quote(name) },
            equals: format!("OPERATOR({}.=)", quote(fact.optional(5).unwrap_or("pg_catalog"))),
            leaves,
            is_container,
        }
    }

    /// Whether it is an array or a composite with XML inside, whose text leaves out the XML declaration.
    pub fn wraps_xml(&self) -> bool {
        self.is_container && self.leaves.iter().any(|leaf| leaf == "xml")
    }

    pub fn is_integer(&self) -> bool {
        INTEGERS.contains(&self.name.as_str())
    }

    /// Types with the same family write a value as the same text, so a column may be widened before an undo.
    pub fn family(&self) -> &str {
        match self.name.as_str() {
            _ if self.is_integer() => "integer",
            "varchar" => "text",
            name => name,
        }
    }

    /// The family, with any modifier that shows in a value's text.
    pub fn encoding(&self, modifier: i64) -> String {
        match self.family() {
            "numeric" if modifier >= 0 => format!("numeric, scale {}", (modifier - 4) & 0x7ff),
            "bpchar" if modifier >= 0 => format!("char({})", modifier - 4),
            family => family.to_owned(),
        }
    }

    /// Conditions under which the session writes its values as `tutti_text` does.
    pub fn needs(&self) -> impl Iterator<Item = &'static str> + '_ {
        self.leaves
            .iter()
            .flat_map(|leaf| -> &[&str] {
                match leaf.as_str() {
                    "date" | "timestamp" => &[ISO_DATES],
                    "timestamptz" => &[ISO_DATES, UTC],
                    "interval" => &[INTERVALS],
                    "bytea" => &[HEX],
                    "float4" | "float8" | "point" | "line" | "lseg" | "box" | "path" | "polygon"
                    | "circle" => &[EXACT_FLOATS],
                    "money" => &["false"],
                    name if name.starts_with("reg") => &["false"],
                    "json" | "xml" | "bit" | "varbit" | "tsvector" | "hstore" | "ltree" => &[],
                    name if is_hashed(name) => &[],
                    _ => &[ISO_DATES, UTC, INTERVALS, EXACT_FLOATS, HEX],
                }
            })
            .copied()
    }
}

fn is_hashed(name: &str) -> bool {
    [INTEGERS, MANY_SPELLINGS, HASHED].iter().any(|list| list.contains(&name))
}

/// How an index compares one of its parts.
#[derive(Debug, Clone, Default)]
pub(super) struct Comparison {
    pub of: Type,
    /// The collation, as SQL.
    pub collation: Option<String>,
    /// The collation finds different strings equal.
    pub loose: bool,
}

impl Comparison {
    /// An expression whose text is the same for all equal values of `value`, unless its own text already is.
    pub fn canonical(&self, value: &str) -> Option<String> {
        let hash = |value: String| {
            format!("CASE WHEN num_nulls({value}) = 0 THEN hash_record_extended(ROW({value}), 0) END")
        };
        let leaves = || self.of.leaves.iter().map(String::as_str);
        let varies = || leaves().any(|leaf| MANY_SPELLINGS.contains(&leaf));
        let collation = self.collation.as_deref().filter(|_| self.loose);
        Some(match (self.of.name.as_str(), collation) {
            ("citext", _) => format!("lower({value}::text COLLATE \"default\")"),
            (_, Some(collation)) => hash(format!("{value} COLLATE {collation}")),
            ("numeric", _) => format!("trim_scale({value})"),
            // Adding zero turns -0 into 0.
            ("float4" | "float8", _) => format!("{value}::float8 + 0"),
            ("bpchar", _) => format!("{value}::text"),
            ("interval" | "jsonb", _) => hash(value.to_owned()),
            _ if self.of.is_container && varies() && leaves().all(is_hashed) => hash(value.to_owned()),
            _ => return None,
        })
    }

    /// Whether `column`, of type `own`, equals the value whose text is `text`.
    pub fn matches(&self, column: &str, own: &Type, text: &str) -> String {
        if self.of.is_integer() && own.is_integer() {
            return format!("{column} = {text}::int8");
        }
        let Type { sql, equals, .. } = &self.of;
        format!("{column}::{sql} {equals} {text}::{sql}{}", self.collate())
    }

    /// Whether `column` equals one of `texts`, for the types whose lists the server hashes when it plans.
    /// That is three times as fast as a join.
    pub fn is_among(&self, column: &str, own: &Type, texts: &str) -> Option<String> {
        let of = match own.family() {
            "text" => "text",
            "integer" | "uuid" => &own.sql,
            _ => return None,
        };
        (self.of.sql == own.sql).then(|| format!("{column}::{of} = ANY ({texts}::{of}[]{})", self.collate()))
    }

    fn collate(&self) -> String {
        self.collation.as_ref().map(|name| format!(" COLLATE {name}")).unwrap_or_default()
    }
}
