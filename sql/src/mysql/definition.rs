//! Reads what `SHOW CREATE TABLE` and `SHOW CREATE TRIGGER` print.

use super::{
    encoding::{Collation, Encoding},
    session::lexical_rules,
};
use crate::{
    Refusal,
    rows::{Action, Event, TableName},
    text::{Flavor, Routine, Span, TokenKind, Tokens},
};

/// A column, as the server defines it.
#[derive(Debug, Clone)]
pub(super) struct Field {
    pub name: String,
    pub encoding: Encoding,
    pub nullable: bool,
    pub auto_increment: bool,
    pub invisible: bool,
    pub on_update: bool,
    /// The expression that computes it.
    pub generated: Option<String>,
    pub default: Option<String>,
}

#[derive(Debug, Clone)]
pub(super) struct Index {
    pub name: String,
    pub unique: bool,
    /// A query can name it, and search it for equal values.
    pub searchable: bool,
    pub parts: Vec<Part>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Part {
    Column { at: usize, prefix: Option<u32> },
    Expression(String),
}

impl Index {
    /// Its columns, unless it has an expression.
    pub fn columns(&self) -> Option<Vec<usize>> {
        self.parts
            .iter()
            .map(|part| if let Part::Column { at, .. } = part { Some(*at) } else { None })
            .collect()
    }
}

#[derive(Debug, Clone)]
pub(super) struct Reference {
    pub columns: Vec<usize>,
    /// Its schema is empty if the parent is in the child's database.
    pub parent: TableName,
    pub parent_columns: Vec<String>,
    pub on_delete: Action,
    pub on_update: Action,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Definition {
    pub fields: Vec<Field>,
    pub indexes: Vec<Index>,
    pub references: Vec<Reference>,
    /// Why its changes cannot be undone, completing "table t …", and the remedy.
    pub flaw: Option<(String, &'static str)>,
}

pub(super) const USE_PLAIN: &str = "write it on `pool.plain()`, outside any global transaction";

impl Definition {
    pub fn read(sql: &str, collations: &[(String, Collation)]) -> Result<Self, Refusal> {
        let tokens = Tokens::read(sql, Flavor::MySql.syntax())?;
        let mut table = Self::default();
        let opening = tokens.find(tokens.all(), &["("]).filter(|_| tokens.is(0, "CREATE TABLE"));
        let Some(items) = opening.and_then(|at| tokens.inside(at)) else {
            table.flaw = Some(("is a view or a sequence".into(), "name its base table instead"));
            return Ok(table);
        };
        let options = items.end + 1..tokens.all().end;
        let engine = tokens.find(options.clone(), &["ENGINE ="]).map_or("", |at| tokens.token(at + 2));
        if !engine.eq_ignore_ascii_case("InnoDB") {
            table.flaw =
                Some((format!("uses the {engine} engine"), "convert it with ALTER TABLE … ENGINE = InnoDB"));
        } else if tokens.find(options, &["WITH SYSTEM VERSIONING", "SEQUENCE = 1"]).is_some() {
            table.flaw = Some(("keeps history, which an undo cannot take back".into(), USE_PLAIN));
        }
        for item in tokens.split(items, ",") {
            let understood = if tokens.kind(item.start) == Some(TokenKind::Quoted) {
                field(&tokens, item.clone(), collations).map(|field| table.fields.push(field))
            } else if let Some(at) = tokens.find(item.clone(), &["FOREIGN KEY"]) {
                table.reference(&tokens, at + 2..item.end).map(|reference| table.references.push(reference))
            } else if let Some(at) = tokens.find(item.clone(), &["KEY"]) {
                table.index(&tokens, item.clone(), at).map(|index| table.indexes.push(index))
            } else {
                Some(())
            };
            if understood.is_none() {
                let start =
                    tokens.text(item.start..item.end.min(item.start + 3)).trim_end_matches(['(', ' ']);
                table.flaw =
                    Some((format!("has a column or key that Tutti cannot follow ({start})"), USE_PLAIN));
            }
        }
        Ok(table)
    }

    /// Column names ignore case.
    pub fn position(&self, name: &str) -> Option<usize> {
        let folded = |name: &str| name.chars().flat_map(char::to_lowercase).collect::<String>();
        let same = |field: &Field| {
            field.name.eq_ignore_ascii_case(name) || (!name.is_ascii() && folded(&field.name) == folded(name))
        };
        self.fields.iter().position(same)
    }

    /// The columns that `expression` names.
    pub fn inputs(&self, expression: &str) -> Vec<usize> {
        match Tokens::read(expression, Flavor::MySql.syntax()) {
            Ok(tokens) => self.named(&tokens, tokens.all()),
            Err(_) => (0..self.fields.len()).collect(),
        }
    }

    /// The columns that `span` may name.
    pub fn named(&self, tokens: &Tokens, span: Span) -> Vec<usize> {
        span.filter(|&at| !tokens.is(at + 1, "("))
            .filter_map(|at| self.position(&tokens.ident(at)?))
            .collect()
    }

    fn index(&self, tokens: &Tokens, item: Span, keyword: usize) -> Option<Index> {
        let unique = tokens.is_any(item.start, &["PRIMARY", "UNIQUE"]);
        let list = tokens.inside(tokens.find(item.clone(), &["("])?)?;
        let part = |part: Span| match tokens.inside(part.start) {
            Some(expression) if unique && expression.clone().any(|at| tokens.is(at, "ARRAY")) => None,
            Some(expression) => Some(Part::Expression(tokens.text(expression).to_owned())),
            None if tokens.is(part.start + 1, "WITHOUT") => None,
            None => Some(Part::Column {
                at: self.position(&tokens.ident(part.start)?)?,
                prefix: tokens.inside(part.start + 1).and_then(|digits| tokens.text(digits).parse().ok()),
            }),
        };
        let rest = list.end..item.end;
        let hidden =
            is_invisible(tokens, rest.clone()) || tokens.find(rest, &["IGNORED", "USING HASH"]).is_some();
        Some(Index {
            name: if tokens.is(item.start, "PRIMARY") {
                "PRIMARY".into()
            } else {
                tokens.ident(keyword + 1)?
            },
            unique,
            searchable: !hidden && (unique || keyword == item.start),
            parts: tokens.split(list, ",").into_iter().map(part).collect::<Option<_>>()?,
        })
    }

    fn reference(&self, tokens: &Tokens, rest: Span) -> Option<Reference> {
        let names = |at: usize| -> Option<Vec<String>> {
            tokens.split(tokens.inside(at)?, ",").into_iter().map(|name| tokens.ident(name.start)).collect()
        };
        let (parent, after) = tokens.name(tokens.skip(rest.start) + 1)?;
        let action = |event: &str| match tokens.find(rest.clone(), &[event]).map(|at| at + 2) {
            Some(at) if tokens.is(at, "CASCADE") => Action::Cascade,
            Some(at) if tokens.is(at, "SET NULL") => Action::SetNull,
            _ => Action::None,
        };
        Some(Reference {
            columns: names(rest.start)?.iter().map(|name| self.position(name)).collect::<Option<_>>()?,
            parent: TableName { schema: parent.qualifier().unwrap_or("").into(), name: parent.last().into() },
            parent_columns: names(after)?,
            on_delete: action("ON DELETE"),
            on_update: action("ON UPDATE"),
        })
    }
}

fn is_invisible(tokens: &Tokens, span: Span) -> bool {
    tokens.outer(span).any(|at| {
        tokens.is(at, "INVISIBLE")
            || (tokens.kind(at) == Some(TokenKind::LiveComment) && tokens.token(at).contains("INVISIBLE"))
    })
}

fn field(tokens: &Tokens, item: Span, collations: &[(String, Collation)]) -> Option<Field> {
    let name = tokens.ident(item.start)?;
    let find = |phrases: &[&str]| tokens.find(item.start + 2..item.end, phrases);
    let collation = collations.iter().find(|(column, _)| *column == name).map(|(_, found)| found.clone());
    let arguments = tokens.inside(item.start + 2).map_or("", |span| tokens.text(span));
    let kind = tokens.token(item.start + 1).to_ascii_lowercase();
    let default = find(&["DEFAULT"]).map(|at| {
        let ends = |&at: &usize| {
            tokens.is_any(at, &["ON UPDATE", "COMMENT", "CHECK", "INVISIBLE", "AUTO_INCREMENT"])
                || tokens.kind(at) == Some(TokenKind::LiveComment)
        };
        tokens.text(at + 1..tokens.outer(at + 1..item.end).find(ends).unwrap_or(item.end)).to_owned()
    });
    Some(Field {
        encoding: Encoding::of(
            &kind,
            arguments,
            find(&["UNSIGNED"]).is_some(),
            collation.unwrap_or_default(),
        )?,
        nullable: find(&["NOT NULL"]).is_none(),
        auto_increment: find(&["AUTO_INCREMENT"]).is_some(),
        invisible: is_invisible(tokens, item.start + 2..item.end),
        on_update: find(&["ON UPDATE"]).is_some(),
        generated: find(&["ALWAYS AS"]).map(|at| tokens.text(at + 2..tokens.skip(at + 2)).to_owned()),
        default,
        name,
    })
}

/// A trigger.
#[derive(Debug, Clone)]
pub struct Trigger {
    /// Its name.
    pub name: String,
    /// What fires it.
    pub events: Vec<Event>,
    /// Its body, if that can be read.
    pub body: Option<Tokens>,
    pub(super) routine: Routine,
}

impl Trigger {
    /// Reads a `CREATE TRIGGER` statement that was made under `sql_mode`. `events` names what fires it.
    pub fn read(name: &str, events: &str, statement: &str, sql_mode: &str) -> Self {
        let syntax = lexical_rules(sql_mode);
        let body = Tokens::read(statement, syntax).ok().and_then(|tokens| {
            let start = tokens.find(tokens.all(), &["FOR EACH ROW"])? + 3;
            Tokens::read(tokens.text(start..tokens.all().end), syntax).ok()
        });
        // Oracle mode has a syntax of its own.
        let routine = match body.as_ref().filter(|_| !sql_mode.contains("ORACLE")) {
            Some(body) => Routine::read(body.source(), syntax),
            None => Routine { writes: true, ..Routine::default() },
        };
        let fires = |event: &Event| events.contains(&format!("{event:?}").to_uppercase());
        Self { name: name.into(), events: Event::ALL.into_iter().filter(fires).collect(), body, routine }
    }

    /// The columns of `NEW` that it may assign to.
    pub(super) fn assigned(&self) -> impl Iterator<Item = String> + '_ {
        self.body.iter().flat_map(|tokens| {
            let is_target = |&at: &usize| {
                tokens.ident(at).is_some_and(|row| row.eq_ignore_ascii_case("NEW"))
                    && tokens.is_any(at.wrapping_sub(1), &["SET", ","])
                    && tokens.is_any(at + 3, &["=", ":="])
            };
            tokens.all().filter(is_target).filter_map(|at| tokens.ident(at + 2))
        })
    }
}
