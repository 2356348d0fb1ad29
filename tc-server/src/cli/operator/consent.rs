//! Shows what an action applies to, and asks whether to take it.

use std::{
    env,
    io::{self, IsTerminal, Write},
};

use clap::Args;

use crate::{
    access::tokens,
    cli::{
        failure::{Exit, Result},
        terminal::Page,
    },
};

#[derive(Args)]
pub(super) struct Consent {
    /// Do not ask for confirmation; needed where there is no terminal
    #[arg(long, short)]
    pub yes: bool,
    /// Why, for the audit trail, in at most 1024 bytes; viewers see it
    #[arg(long, value_name = "TEXT")]
    pub note: Option<String>,
}

impl Consent {
    /// All of it goes to standard error, so that standard output holds only the result.
    pub fn obtain(&self, plan: &str, subject: impl FnOnce(&mut Page)) -> Result {
        if self.note.as_deref().is_some_and(tokens::is_in) {
            return Err(Exit::Usage.because("--note holds a token, which every viewer would see"));
        }
        let preview = Page::of(|page| {
            subject(page);
            page.heading(plan);
        });
        let shown = io::stderr().write_all(preview.as_bytes());
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
            return Err(Exit::Usage.because("nothing was done: without a terminal to confirm on, add --yes"));
        }
        let mut answer = String::new();
        let asked = shown.and_then(|()| write!(io::stderr(), "Go ahead? [y/N] "));
        asked
            .and_then(|()| io::stdin().read_line(&mut answer))
            .map_err(|error| Exit::Failed.because(error))?;
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(Exit::Declined.because("nothing was done")),
        }
    }
}

/// Who acts, for a coordinator that has no credentials to tell by.
pub(super) fn user() -> String {
    let named =
        ["USER", "LOGNAME"].into_iter().find_map(|name| env::var(name).ok().filter(|user| !user.is_empty()));
    named.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()))
}
