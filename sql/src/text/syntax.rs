//! The lexical rules of each database.

use std::any::TypeId;

use sqlparser::dialect::{Dialect, PostgreSqlDialect};

/// A family of databases.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flavor {
    /// PostgreSQL.
    Postgres,
    /// MySQL and MariaDB.
    MySql,
    /// SQLite.
    Sqlite,
}

/// How one server divides text into tokens.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Syntax {
    /// The family.
    pub flavor: Flavor,
    /// A backslash escapes a quote in an ordinary string.
    pub backslash_escapes: bool,
    /// Double quotes surround a name, not a string.
    pub ansi_quotes: bool,
}

impl Flavor {
    /// The syntax under the server's default settings.
    pub const fn syntax(self) -> Syntax {
        let mysql = matches!(self, Self::MySql);
        Syntax { flavor: self, backslash_escapes: mysql, ansi_quotes: !mysql }
    }

    /// Quotes a name, so that it stays a name whatever it holds.
    pub fn quote(self, name: &str) -> String {
        match self {
            Self::MySql => format!("`{}`", name.replace('`', "``")),
            Self::Postgres | Self::Sqlite => format!("\"{}\"", name.replace('"', "\"\"")),
        }
    }
}

/// sqlparser's own dialects join a comment to the operator before it, and open MySQL's versioned comments,
/// so they disagree with the servers about where strings and comments are.
#[derive(Debug)]
pub(super) struct Lexicon(pub Syntax);

impl Lexicon {
    fn is(&self, flavor: Flavor) -> bool {
        self.0.flavor == flavor
    }
}

impl Dialect for Lexicon {
    // Only under this id does a carriage return end a line comment.
    fn dialect(&self) -> TypeId {
        if self.is(Flavor::Postgres) { TypeId::of::<PostgreSqlDialect>() } else { TypeId::of::<Self>() }
    }

    fn is_identifier_start(&self, c: char) -> bool {
        c.is_ascii_alphabetic() || c == '_' || !c.is_ascii() || (c == '$' && self.is(Flavor::MySql))
    }

    fn is_identifier_part(&self, c: char) -> bool {
        self.is_identifier_start(c) || c.is_ascii_digit() || c == '$'
    }

    fn is_delimited_identifier_start(&self, c: char) -> bool {
        match c {
            '"' => self.0.ansi_quotes,
            '`' => !self.is(Flavor::Postgres),
            '[' => self.is(Flavor::Sqlite),
            _ => false,
        }
    }

    fn supports_string_literal_backslash_escape(&self) -> bool {
        self.0.backslash_escapes
    }

    fn supports_string_escape_constant(&self) -> bool {
        self.is(Flavor::Postgres)
    }

    fn supports_nested_comments(&self) -> bool {
        self.is(Flavor::Postgres)
    }

    fn supports_numeric_prefix(&self) -> bool {
        self.is(Flavor::MySql)
    }

    fn supports_hash_comment(&self) -> bool {
        self.is(Flavor::MySql)
    }

    fn requires_single_line_comment_whitespace(&self) -> bool {
        self.is(Flavor::MySql)
    }

    fn supports_dollar_placeholder(&self) -> bool {
        self.is(Flavor::Sqlite)
    }

    fn supports_unterminated_block_comments(&self) -> bool {
        self.is(Flavor::Sqlite)
    }
}
