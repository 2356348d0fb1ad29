//! What a session's settings and grants must be for capture to work.

use crate::{
    Refusal,
    text::{Flavor, Syntax, TokenKind, Tokens},
};

/// An expression for the settings that [`Settings::read`] takes.
pub const SETTINGS: &str = "CAST(CONCAT_WS(' ', @@foreign_key_checks + 0, @@auto_increment_increment, \
    @@character_set_client, @@sql_mode, CAST(@tutti_database AS BINARY)) AS BINARY)";

/// Starts a transaction in which [`SETTINGS`] can be read. In a prepared statement, `DATABASE()` would give
/// the default database of the time when that was prepared.
pub const BEGIN: &str = "SET @tutti_database = DATABASE(); START TRANSACTION";

/// The settings that change what a write does to rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Settings {
    /// Foreign keys are enforced, and so act.
    pub cascades: bool,
    /// The step between generated ids.
    pub id_step: u64,
    /// Zero asks for a generated id, as NULL does.
    pub zero_generates: bool,
}

impl Settings {
    /// Whether `tokens` mean the same under any `sql_mode` and character set.
    pub fn cannot_alter(tokens: &Tokens) -> bool {
        tokens.source().is_ascii() && !tokens.source().contains(['"', '\\'])
    }

    /// Refuses a session in which `tokens` do not mean what they did when the pool was wrapped.
    pub fn read(text: &str, database: &str, tokens: Option<&Tokens>) -> Result<Self, Refusal> {
        let mut fields = text.splitn(5, ' ');
        let [checks, step, charset, mode, current] = std::array::from_fn(|_| fields.next().unwrap_or(""));
        let changed = |what: &str| {
            let cause = format!("this connection's {what} is not what it was when the pool was wrapped");
            Err(Refusal::new(cause, "set it in the pool's connect options, and leave it so"))
        };
        if current != database {
            return changed("default database");
        }
        if let Some(tokens) = tokens {
            if lexical_rules(mode) != tokens.syntax() && tokens.source().contains(['"', '\\']) {
                return changed("sql_mode");
            }
            if !charset.starts_with("utf8") && !tokens.source().is_ascii() {
                return changed("character set");
            }
        }
        Ok(Self {
            cascades: checks == "1",
            id_step: step.parse().unwrap_or(1),
            zero_generates: !mode.contains("NO_AUTO_VALUE_ON_ZERO"),
        })
    }
}

/// How text is divided into tokens under `sql_mode`.
pub fn lexical_rules(sql_mode: &str) -> Syntax {
    Syntax {
        flavor: Flavor::MySql,
        backslash_escapes: !sql_mode.contains("NO_BACKSLASH_ESCAPES"),
        ansi_quotes: sql_mode.contains("ANSI_QUOTES"),
    }
}

/// Refuses a `SET` that would end a transaction, outlive it, or change how later text is read.
pub fn check_set(tokens: &Tokens) -> Result<(), Refusal> {
    if !tokens.is(0, "SET") {
        return Ok(());
    }
    for item in tokens.split(1..tokens.all().end, ",") {
        let equals = tokens.find(item.clone(), &["=", ":="]).unwrap_or(item.end);
        let target = tokens.text(item.start..equals).to_ascii_lowercase();
        let value = tokens.text(equals + 1..item.end.max(equals + 1)).to_ascii_uppercase();
        if target.starts_with('@') && !target.starts_with("@@") {
            continue;
        }
        let words: Vec<_> = target.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').collect();
        let has = |names: &[&str]| words.iter().find(|word| names.contains(word)).copied();
        if let Some(word) = has(&["password", "role", "global", "persist", "persist_only", "resource"]) {
            return Err(Refusal::use_plain(format!("SET {} cannot be undone", word.to_uppercase())));
        }
        let is_utf8 = target.contains("utf8") || value.contains("UTF8");
        let reads_differently = |mode: &str| {
            let syntax = tokens.syntax();
            let quotes = ["ANSI", "ORACLE", "MSSQL", "DB2", "MAXDB", "POSTGRESQL"];
            (syntax.backslash_escapes && mode.contains("NO_BACKSLASH_ESCAPES"))
                || (!syntax.ansi_quotes && quotes.iter().any(|name| mode.contains(name)))
        };
        let is_number = tokens.kind(equals + 1) == Some(TokenKind::Number) && value != "0";
        let setting = has(&["autocommit"])
            .filter(|_| !matches!(value.as_str(), "1" | "ON" | "TRUE"))
            .or(has(&["completion_type", "pseudo_thread_id"]))
            .or(has(&["sql_auto_is_null"]).filter(|_| !matches!(value.as_str(), "0" | "OFF" | "FALSE")))
            .or(has(&["names", "charset", "character", "character_set_client"]).filter(|_| !is_utf8))
            .or(has(&["sql_mode"]).filter(|_| is_number || reads_differently(&value)));
        if let Some(setting) = setting {
            return Err(Refusal::new(
                format!("setting {setting} changes how later statements are read or committed"),
                "use `pool.begin()` for transactions, and the pool's connect options for sql_mode and character sets",
            ));
        }
    }
    Ok(())
}

/// Refuses a use of `ROW_COUNT()`, which would tell of Tutti's own last statement.
pub fn check_functions(tokens: &Tokens) -> Result<(), Refusal> {
    if tokens.all().any(|at| tokens.is(at, "ROW_COUNT (")) {
        let cause = "ROW_COUNT() would count the rows of a statement that Tutti ran";
        return Err(Refusal::new(cause, "use `rows_affected()` of the write's result"));
    }
    Ok(())
}

/// The patterns of the databases on which a line of `SHOW GRANTS` gives `privilege`.
pub fn granted_on(line: &str, privilege: &str) -> Option<String> {
    let tokens =
        Tokens::read(line, Syntax { backslash_escapes: false, ..lexical_rules("ANSI_QUOTES") }).ok()?;
    let on = tokens.find(tokens.all(), &["ON"]).filter(|_| tokens.is(0, "GRANT"))?;
    tokens.split(1..on, ",").into_iter().find(|item| tokens.is_any(item.start, &[privilege, "ALL"]))?;
    let database = if tokens.is(on + 1, "*") { "%".to_owned() } else { tokens.ident(on + 1)? };
    tokens.is(on + 2, ". *").then_some(database)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refuses_only_settings_that_break_capture() {
        let allowed = |sql: &str| check_set(&Tokens::read(sql, Flavor::MySql.syntax()).unwrap()).is_ok();
        for sql in [
            "SET time_zone = '+01:00', @password = 1, foreign_key_checks = 0",
            "SET NAMES utf8mb4 COLLATE utf8mb4_bin",
            "SET SESSION sql_mode = ''",
            "SET autocommit = 1",
        ] {
            assert!(allowed(sql), "{sql}");
        }
        for sql in [
            "SET @a = 1, @@session.autocommit = 0",
            "SET `AUTOCOMMIT` := OFF",
            "SET PASSWORD = 'x'",
            "SET @@global.max_connections = 1",
            "SET NAMES gbk",
            "SET sql_mode = CONCAT(@@sql_mode, ',ansi_quotes')",
        ] {
            assert!(!allowed(sql), "{sql}");
        }
    }

    #[test]
    fn reads_grants_on_whole_databases() {
        assert_eq!(granted_on("GRANT SELECT, TRIGGER ON `a\\_%`.* TO `u`@`%`", "TRIGGER").unwrap(), "a\\_%");
        assert_eq!(granted_on("GRANT ALL PRIVILEGES ON *.* TO `u`@`%`", "TRIGGER").unwrap(), "%");
        assert_eq!(granted_on("GRANT TRIGGER ON `a`.`t` TO `u`@`%`", "TRIGGER"), None);
        assert_eq!(granted_on("GRANT SELECT ON `a`.* TO `u`@`%`", "TRIGGER"), None);
    }
}
