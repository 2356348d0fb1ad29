//! `tutti token`: makes and lists tokens.

use std::{
    fs::OpenOptions,
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use clap::{Arg, ArgAction, ArgMatches, Command};

use super::settings;
use crate::access::{
    Principal, Role, text,
    tokens::{self, Tokens},
};

pub(super) fn command() -> Command {
    let file = Arg::new("tokens").long("tokens").env("TUTTI_TOKENS").hide_env_values(true);
    let file = file.value_name("FILE").required(true).help("The token file");
    let role = Arg::new("role").long("role").value_name("ROLE").value_parser(str::parse::<Role>);
    let resource = Arg::new("resource").long("resource").value_name("DATABASE").action(ArgAction::Append);
    let new = Command::new("new")
        .about("Add a token's hash to the file, and print the token, which is kept nowhere")
        .arg(Arg::new("name").value_name("NAME").required(true).help("Who holds it"))
        .arg(file.clone())
        .arg(role.default_value("client").help("client, viewer or operator"))
        .arg(resource.help("Limit it to this database's name or resource id; may be repeated"));
    Command::new("token")
        .about("Make and list tokens")
        .after_help("To revoke a token, delete its entry from the file.")
        .subcommand_required(true)
        .subcommand(new)
        .subcommand(
            Command::new("list").about("Check the file, and print its names, roles and resources").arg(file),
        )
}

/// Returns what to print.
pub(super) fn run(matches: &ArgMatches) -> Result<String, String> {
    let (action, matches) = matches.subcommand().expect("clap requires a subcommand");
    let required = |id| matches.get_one::<String>(id).expect("clap requires it");
    if settings::is_secret(required("tokens")) {
        return Err(format!("--tokens {}", settings::IS_A_SECRET));
    }
    let path: PathBuf =
        settings::path(required("tokens")).map_err(|expected| format!("--tokens is not {expected}"))?;
    let result = match action {
        "list" => list(&path),
        _ => {
            let principal = Principal {
                name: required("name").clone(),
                role: *matches.get_one("role").expect("it has a default"),
                resources: matches.get_many("resource").map(|all| all.cloned().collect()),
            };
            add(&path, &principal)
        }
    };
    result.map_err(|problem| format!("{}: {problem}", path.display()))
}

fn list(path: &Path) -> Result<String, String> {
    let line = |Principal { name, role, resources }: &Principal| {
        let resources = resources.as_ref().map_or("all resources".into(), |all| format!("{all:?}"));
        format!("{name:<24} {role:<8} {resources}\n")
    };
    let lines: String = Tokens::parse(&text::read(path)?)?.principals().map(line).collect();
    if lines.is_empty() { Err(tokens::NONE.into()) } else { Ok(lines) }
}

fn add(path: &Path, principal: &Principal) -> Result<String, String> {
    let unwritable = |error| format!("cannot write it: {error}");
    let (token, entry) = tokens::generate(principal);
    Tokens::parse(&entry).map_err(|problem| format!("the new entry is refused at its {problem}"))?;
    let mut file = OpenOptions::new().append(true).create(true).mode(0o600).open(path).map_err(unwritable)?;
    file.lock().map_err(unwritable)?;
    let old = text::read(path)?;
    if Tokens::parse(&old)?.principals().any(|other| other.name.eq_ignore_ascii_case(&principal.name)) {
        return Err(format!("it already has a token named {:?}", principal.name));
    }
    let entry = if old.is_empty() { entry } else { format!("\n{entry}") };
    file.write_all(entry.as_bytes()).and_then(|()| file.sync_all()).map_err(unwritable)?;
    Ok(format!("{token}\n"))
}
