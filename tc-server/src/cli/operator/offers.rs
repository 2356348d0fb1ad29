//! What holds a transaction up, with the commands that the caller may answer it with.

use super::{cells, difference};
use crate::{
    cli::terminal::Page,
    core::view::{ActionKind, Transaction, Unserved},
};

pub(super) fn describe(page: &mut Page, tx: &Transaction) {
    let xid = argument(&tx.summary.xid);
    for difference in &tx.differences {
        difference::describe(page, difference, None);
        if !difference.actions.is_empty() {
            page.heading("To go on, run one of:");
        }
        let named = format!("{xid} --difference {}", difference.id);
        for action in &difference.actions {
            page.line(match action {
                ActionKind::Retry => format!("  tutti retry {named}"),
                _ if difference.if_skipped.is_some() => format!("  tutti resolve {named} --skip"),
                _ => format!("  tutti resolve {named} --{action}"),
            });
        }
    }
    for Unserved { resource, may_abandon, .. } in &tx.unserved {
        page.heading(format!("No connected service serves {}. Start one.", cells::resource(resource)));
        if *may_abandon {
            let end_of_flags = if resource.starts_with('-') { "-- " } else { "" };
            page.line("Only if it is gone for good, run:");
            page.line(format!("  tutti abandon {xid} {end_of_flags}{}", argument(resource)));
        }
    }
}

/// One word to a shell. Backslashes go outside the quotes too, since fish reads them inside.
fn argument(text: &str) -> String {
    match text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:".contains(c)) {
        true => text.into(),
        false => {
            let spell = |c| if matches!(c, '\'' | '\\') { format!("'\\{c}'") } else { String::from(c) };
            format!("'{}'", text.chars().map(spell).collect::<String>())
        }
    }
}
