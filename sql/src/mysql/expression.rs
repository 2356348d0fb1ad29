//! What can be told of an expression from its tokens.

use crate::text::{Name, Span, Splice, TokenKind, Tokens};

/// Whether an expression may give another value for the same row and arguments, from least to most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Varies {
    /// It gives the same value in the next statement.
    Never,
    /// It reads the clock, or other rows.
    WithWorld,
    /// It uses chance, variables, or a function that is not known here, and may have side effects.
    ByChance,
}

/// Keywords and types that a bracket may follow.
const KEYWORDS: &str = "AGAINST ALL AND ANY AS BETWEEN BINARY BY CASE CHAR COLUMNS DATETIME DECIMAL DISTINCT DIV \
    DOUBLE ELSE ELSEIF EXCEPT EXISTS FLOAT FROM HAVING IN INDEX INT INTERSECT INTERVAL JOIN KEY LATERAL LIKE MATCH \
    NOT OF ON OR OVER PARTITION REGEXP RETURN RLIKE ROW SELECT SOME THEN UNION USING VALUE VALUES VARCHAR WHEN \
    WHERE WHILE XOR";

const PURE: &str = "ABS ADDDATE ADDTIME ASCII BIN BIN_TO_UUID BIT_COUNT CAST CEIL CEILING CHARACTER_LENGTH \
    CHAR_LENGTH COALESCE CONCAT CONCAT_WS CONV CONVERT CONVERT_TZ CRC32 DATE DATEDIFF DATE_ADD DATE_FORMAT \
    DATE_SUB DAY DAYOFMONTH DAYOFWEEK DAYOFYEAR DENSE_RANK ELT EXP EXTRACT FIELD FIND_IN_SET FLOOR FORMAT \
    FROM_BASE64 FROM_DAYS FROM_UNIXTIME GREATEST HEX HOUR IF IFNULL INET6_ATON INET6_NTOA INET_ATON INET_NTOA \
    INSERT INSTR ISNULL LAG LAST_DAY LCASE LEAD LEAST LEFT LENGTH LN LOCATE LOG LOWER LPAD LTRIM MAKEDATE MD5 MID \
    MINUTE MOD MONTH NULLIF OCTET_LENGTH ORD POINT POSITION POW POWER QUARTER RANK REGEXP_LIKE REGEXP_REPLACE \
    REGEXP_SUBSTR REPEAT REPLACE REVERSE RIGHT ROUND ROW_NUMBER RPAD RTRIM SECOND SHA1 SHA2 SIGN SPACE SQRT STRCMP \
    STR_TO_DATE SUBDATE SUBSTR SUBSTRING SUBSTRING_INDEX TIME TIMEDIFF TIMESTAMP TIMESTAMPADD TIMESTAMPDIFF \
    TO_BASE64 TO_DAYS TRIM TRUNCATE UCASE UNHEX UPPER UUID_TO_BIN WEEK WEEKDAY YEAR";

const AGGREGATES: &str = "AVG BIT_AND BIT_OR BIT_XOR COUNT GROUP_CONCAT JSON_ARRAYAGG JSON_OBJECTAGG MAX MIN STD \
    STDDEV STDDEV_POP STDDEV_SAMP ST_COLLECT SUM VARIANCE VAR_POP VAR_SAMP";

const CLOCKS: &str = "CURDATE CURRENT_DATE CURRENT_TIME CURRENT_TIMESTAMP CURTIME LOCALTIME LOCALTIMESTAMP NOW \
    SYSDATE UNIX_TIMESTAMP UTC_DATE UTC_TIME UTC_TIMESTAMP";

const JSON: &str = "JSON_ARRAY JSON_ARRAY_APPEND JSON_CONTAINS JSON_CONTAINS_PATH JSON_EXTRACT JSON_INSERT \
    JSON_KEYS JSON_LENGTH JSON_MERGE_PATCH JSON_OBJECT JSON_OVERLAPS JSON_QUOTE JSON_REMOVE JSON_REPLACE \
    JSON_SEARCH JSON_SET JSON_TABLE JSON_TYPE JSON_UNQUOTE JSON_VALID JSON_VALUE ST_CONTAINS ST_DISTANCE \
    ST_GEOMFROMTEXT ST_WITHIN ST_X ST_Y";

fn lists(list: &str, word: &str) -> bool {
    list.split(' ').any(|item| item.eq_ignore_ascii_case(word))
}

/// Whether a bracket after `word` is known to call nothing of the user's.
fn is_built_in(word: &str) -> bool {
    [KEYWORDS, PURE, AGGREGATES, CLOCKS, JSON].iter().any(|list| lists(list, word))
}

pub(super) fn variance(tokens: &Tokens, span: Span) -> Varies {
    let of = |at: usize| {
        let word = tokens.token(at);
        let is_call = || tokens.is(at + 1, "(") && !tokens.is(tokens.skip(at + 1), "AS (");
        match tokens.kind(at) {
            Some(TokenKind::Symbol) if word.starts_with('@') => Varies::ByChance,
            Some(TokenKind::Quoted) if is_call() => Varies::ByChance,
            Some(TokenKind::Word) if is_call() && !(tokens.is(at, word) && is_built_in(word)) => {
                Varies::ByChance
            }
            Some(TokenKind::Word) if tokens.is_any(at, &["VALUE FOR", "ROWNUM"]) => Varies::ByChance,
            Some(TokenKind::Word) if word.eq_ignore_ascii_case("NEXTVAL") => Varies::ByChance,
            // A full-text match is scored against the other rows.
            Some(TokenKind::Word)
                if lists(CLOCKS, word) || tokens.is_any(at, &["SELECT", "TABLE", "MATCH"]) =>
            {
                Varies::WithWorld
            }
            _ => Varies::Never,
        }
    };
    span.map(of).max().unwrap_or(Varies::Never)
}

/// Whether `span` reads the clock.
pub(super) fn reads_clock(tokens: &Tokens, mut span: Span) -> bool {
    span.any(|at| tokens.kind(at) == Some(TokenKind::Word) && lists(CLOCKS, tokens.token(at)))
}

/// Whether `span` reads or sets something that the session keeps from one expression to the next.
pub(super) fn uses_session(tokens: &Tokens, mut span: Span) -> bool {
    span.any(|at| tokens.is_any(at, &["@", "LAST_INSERT_ID (", "NEXTVAL (", "LASTVAL (", "VALUE FOR"]))
}

/// Whether `span` sets such a thing, so that it matters when it is evaluated.
pub(super) fn sets_session(tokens: &Tokens, mut span: Span) -> bool {
    span.any(|at| {
        (tokens.is(at, "@") && tokens.is(at + 2, ":="))
            || (tokens.is(at, "LAST_INSERT_ID (") && !tokens.is(at + 2, ")"))
            || tokens.is_any(at, &["NEXTVAL (", "NEXT VALUE FOR"])
    })
}

/// Whether `span` may fold several rows into one.
pub(super) fn aggregates(tokens: &Tokens, mut span: Span) -> bool {
    span.any(|at| {
        tokens.is_any(at, &["DISTINCT", "DISTINCTROW", "OVER", "SQL_CALC_FOUND_ROWS"])
            || (tokens.is(at + 1, "(") && lists(AGGREGATES, tokens.token(at)))
    })
}

/// An expression that is NULL and takes the arguments of `span`, if it has any. The server wants every
/// argument used, in order.
pub(super) fn discard(tokens: &Tokens, span: Span) -> Option<String> {
    let count = tokens.parameters(span).count();
    (count > 0).then(|| format!("IF(FALSE{}, 0, NULL)", " AND ? IS NULL".repeat(count)))
}

/// Makes the subqueries in `span` read the latest rows, as they do in a write.
pub(super) fn lock_subqueries(splice: &mut Splice<'_>, tokens: &Tokens, span: Span) {
    for query in span.filter_map(|at| tokens.inside(at)) {
        lock_query(splice, tokens, query);
    }
}

/// The same for the query that `span` is, if it is one.
pub(super) fn lock_query(splice: &mut Splice<'_>, tokens: &Tokens, span: Span) {
    let is_select = tokens.is(tokens.ctes(span.clone()).1.start, "SELECT");
    let is_single = || tokens.find(span.clone(), &["UNION", "INTERSECT", "EXCEPT"]).is_none();
    if is_select && is_single() && !tokens.outer(span.clone()).any(|at| tokens.is_row_lock(at)) {
        splice.insert(span.end, "LOCK IN SHARE MODE");
    }
}

/// A name that may be a stored function's or a view's, either of which may write.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Suspect {
    /// The name.
    pub name: Name,
    /// How many arguments it is called with; `None` if it stands where a table may.
    pub arguments: Option<usize>,
}

impl Suspect {
    /// Every one in `tokens`, once.
    pub fn all(tokens: &Tokens) -> Vec<Self> {
        let mut found = foldhash::HashSet::default();
        const OPENS: &[&str] = &["FROM", "UPDATE", "USING", "TABLE"];
        let mut lists = Vec::new();
        for at in tokens.all() {
            if tokens.is_any(at, OPENS) {
                lists.push(at + 1);
            }
            let Some((name, end)) = tokens.name(at).filter(|_| !tokens.is(at.wrapping_sub(1), ".")) else {
                continue;
            };
            let is_target = tokens.is_any(at.wrapping_sub(1), &["INTO", "INSERT", "IGNORE"]);
            let is_own = end > at + 1 || !is_built_in(tokens.token(at));
            if let Some(list) = tokens.inside(end).filter(|_| is_own && !is_target) {
                found.insert(Self { name, arguments: Some(tokens.split(list, ",").len()) });
            }
        }
        const ENDS: &[&str] = &[
            ")",
            ";",
            "WHERE",
            "SET",
            "GROUP BY",
            "HAVING",
            "LIMIT",
            "UNION",
            "INTERSECT",
            "EXCEPT",
            "SELECT",
        ];
        for start in lists {
            // What follows another opening word is read as that word's list.
            let ends = |&at: &usize| tokens.is_any(at, ENDS) || tokens.is_any(at, OPENS);
            let end = tokens.outer(start..tokens.all().end).find(ends).unwrap_or(tokens.all().end);
            for source in tokens.sources(start..end) {
                if let crate::text::Source::Table(table) = source {
                    found.insert(Self { name: table.name, arguments: None });
                }
            }
        }
        found.into_iter().collect()
    }

    /// A query that runs nothing, and that a read-only session rejects if this may write. The server
    /// looks through every view and routine on the way, also those whose text the account cannot see.
    pub fn probe(&self, quoted: &str) -> String {
        match self.arguments {
            Some(count) => {
                format!("SELECT {quoted}({}) FROM DUAL WHERE FALSE", vec!["NULL"; count].join(", "))
            }
            None => format!("SELECT 1 FROM {quoted} WHERE FALSE"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::Flavor;

    fn read(sql: &str) -> Tokens {
        Tokens::read(sql, Flavor::MySql.syntax()).unwrap()
    }

    #[test]
    fn trusts_only_known_functions() {
        for (sql, expected) in [
            ("a IN (?, 2) AND lower(b) = 'rand()'", Varies::Never),
            ("at < CURRENT_TIMESTAMP", Varies::WithWorld),
            ("a IN (SELECT max(b) FROM u)", Varies::WithWorld),
            ("RAND() < 0.5", Varies::ByChance),
            ("db.lower(a)", Varies::ByChance),
            ("a = (@n := @n + 1)", Varies::ByChance),
            ("NEXT VALUE FOR s", Varies::ByChance),
        ] {
            let tokens = read(sql);
            assert_eq!(variance(&tokens, tokens.all()), expected, "{sql}");
        }
    }

    #[test]
    fn tells_setting_a_variable_from_reading_it() {
        for (sql, expected) in
            [("@n := @n + 1", (true, true)), ("@`n` + 1", (true, false)), ("n := @@port", (false, false))]
        {
            let tokens = read(sql);
            assert_eq!(
                (uses_session(&tokens, tokens.all()), sets_session(&tokens, tokens.all())),
                expected,
                "{sql}"
            );
        }
    }

    #[test]
    fn finds_functions_and_views() {
        let tokens =
            read("SELECT f(a, g()), lower(b) FROM t, (d.v JOIN w ON x) WHERE c IN (SELECT 1 FROM u)");
        let spell = |suspect: Suspect| format!("{}{:?}", suspect.name, suspect.arguments.as_slice());
        let mut found: Vec<_> = Suspect::all(&tokens).into_iter().map(spell).collect();
        found.sort();
        assert_eq!(found, ["d.v[]", "f[2]", "g[0]", "t[]", "u[]", "w[]"]);
    }
}
