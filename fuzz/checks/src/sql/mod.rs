//! SQL text, through the tokenizer and each database's planner. The first byte picks the database.

mod plans;
mod seeds;

pub use plans::plan;
use plans::{Keeps, Text};
pub use seeds::seeds;
use tutti_sql::text::{Flavor, Routine, Splice, Statement, Syntax, TokenKind, Tokens};

const SYNTAXES: [Syntax; 5] = [
    Flavor::Postgres.syntax(),
    Flavor::MySql.syntax(),
    Flavor::Sqlite.syntax(),
    Syntax { flavor: Flavor::MySql, backslash_escapes: false, ansi_quotes: true },
    Syntax { flavor: Flavor::Postgres, backslash_escapes: true, ansi_quotes: true },
];

/// The text in an input, and the rules to read it by.
pub fn parse(input: &[u8]) -> Option<(&str, Syntax)> {
    let (choice, text) = input.split_first()?;
    Some((str::from_utf8(text).ok()?, SYNTAXES[usize::from(*choice) % SYNTAXES.len()]))
}

/// Whatever is made of the text is well bracketed, has no statement more, and keeps the user's values.
pub fn check(input: &[u8]) {
    let Some((text, syntax)) = parse(input) else { return };
    let Ok(whole) = Tokens::read(text, syntax) else { return };
    check_splice(&whole);
    Routine::read(text, syntax);
    let Ok(statements) = Statement::read_all(text, syntax) else { return };
    if of_kind(&whole, TokenKind::LiveComment).next().is_none() {
        assert_eq!(statements.len(), whole.split(whole.all(), ";").len());
        let parted = statements.iter().flat_map(|statement| literals(&statement.tokens));
        assert_eq!(Vec::from_iter(parted), literals(&whole), "parting statements changed a literal");
    }
    for statement in &statements {
        assert_eq!(semicolons(&statement.tokens), 0, "a statement holds a second one");
        for made in plan(statement).unwrap_or_default() {
            check_text(&statement.tokens, &made);
        }
    }
}

/// No edit changes nothing, and a word put after every token leaves them all whole and in order.
fn check_splice(user: &Tokens) {
    const WORD: &str = "spliced";
    let mut splice = Splice::new(user);
    assert_eq!(splice.render(user.all()), user.text(user.all()));
    // Outside a string, a backslash is every server's syntax error.
    if of_kind(user, TokenKind::Symbol).any(|symbol| symbol == "\\") {
        return;
    }
    for at in user.all() {
        splice.insert(at + 1, WORD);
    }
    let sql = splice.render(user.all());
    let made = Tokens::read(&sql, user.syntax()).unwrap_or_else(|refusal| panic!("{refusal}: {sql}"));
    let spelling =
        |tokens: &Tokens, after| String::from_iter(tokens.all().flat_map(|at| [tokens.token(at), after]));
    assert_eq!(spelling(&made, ""), spelling(user, WORD));
    assert_eq!(literals(&made), literals(user));
}

fn check_text(user: &Tokens, Text { sql, statements, keeps }: &Text) {
    let made = well_formed(sql, user.syntax(), *statements);
    let [own, theirs] = [&made, user].map(|tokens| Vec::from_iter(of_kind(tokens, TokenKind::Parameter)));
    match user.syntax().flavor {
        Flavor::MySql if *keeps != Keeps::Nothing => {
            assert_eq!(own.len(), theirs.len(), "the arguments no longer fit: {sql}");
        }
        Flavor::Postgres => {
            assert!(own.iter().all(|mark| theirs.contains(mark)), "a placeholder appeared: {sql}");
            let all_kept = theirs.iter().all(|mark| own.contains(mark));
            assert!(all_kept || *keeps != Keeps::Everything, "a placeholder is lost: {sql}");
        }
        _ => assert!(own.len() >= theirs.len() || *keeps == Keeps::Nothing, "a placeholder is lost: {sql}"),
    }
    if *keeps == Keeps::Everything {
        let mut kept = literals(&made);
        let mut claim =
            |literal| kept.iter().position(|other| *other == literal).map(|at| kept.swap_remove(at));
        let lost = literals(user).into_iter().find(|&literal| claim(literal).is_none());
        assert_eq!(lost, None, "a literal is lost: {sql}");
    }
}

/// Reads text that Tutti made, which must be exactly `statements` statements with nothing left open.
pub(crate) fn well_formed(sql: &str, syntax: Syntax, statements: usize) -> Tokens {
    let tokens = Tokens::read(sql, syntax).unwrap_or_else(|refusal| panic!("{refusal}: {sql}"));
    assert_eq!(semicolons(&tokens) + 1, statements, "the number of statements changed: {sql}");
    tokens
}

/// Those in the bodies of SQLite's capturing triggers end no statement.
fn semicolons(tokens: &Tokens) -> usize {
    let mut in_trigger = false;
    let ends_statement = |&at: &usize| {
        in_trigger = tokens.is(at, "; CREATE TEMP TRIGGER") || (in_trigger && !tokens.is(at, "; END"));
        tokens.is(at, ";") && !tokens.is(at, "; END ;") && (!in_trigger || tokens.is(at + 1, "CREATE"))
    };
    tokens.all().filter(ends_statement).count()
}

fn of_kind(tokens: &Tokens, kind: TokenKind) -> impl Iterator<Item = &str> {
    tokens.all().filter(move |&at| tokens.kind(at) == Some(kind)).map(|at| tokens.token(at))
}

fn literals(tokens: &Tokens) -> Vec<&str> {
    of_kind(tokens, TokenKind::String).collect()
}
