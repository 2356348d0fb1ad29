//! What each mode's work is called, and what is lost without it. The console and the command line both show these.

use tutti_proto::v1::{Action, Mode};

/// A resource's id without its mode and UUID.
pub(super) fn name_of(resource: &str) -> &str {
    resource.rsplit_once('/').map_or(resource, |(name, _)| name)
}

pub(super) fn work_of(mode: Mode, action: Action) -> &'static str {
    match (mode, action) {
        (_, Action::Probe) => "the check of phase one",
        (Mode::At, Action::Rollback) => "the undo",
        (Mode::At, _) => "the deletion of the undo rows",
        (Mode::Tcc, Action::Commit) => "the confirm",
        (Mode::Tcc, Action::Rollback) => "the cancel",
        (Mode::Saga, Action::Rollback) => "the compensation",
        (Mode::Xa, Action::Commit) => "the XA commit",
        (Mode::Xa, Action::Rollback) => "the XA rollback",
        (Mode::Message, _) => "the delivery",
        _ => "the deletion of the fence row",
    }
}

/// The work, and where it is done.
pub(super) fn task_of(mode: Mode, action: Action, resource: &str) -> String {
    let link = match (mode, action) {
        (Mode::Message, _) => "to",
        (Mode::Tcc, Action::Commit) | (Mode::Tcc | Mode::Saga, Action::Rollback) => "of",
        _ => "in",
    };
    format!("{} {link} {}", work_of(mode, action), name_of(resource))
}

/// What a branch has done when it is registered, when it reports, and after a commit and a rollback.
pub(super) fn deeds_of(mode: Mode) -> [&'static str; 4] {
    match mode {
        Mode::At => ["wrote in", "committed locally in", "cleaned up in", "undone in"],
        Mode::Tcc => ["registered for", "tried", "confirmed", "cancelled"],
        Mode::Saga => ["registered for", "ran", "cleaned up after", "compensated"],
        Mode::Xa => ["wrote in", "prepared in", "committed in", "rolled back in"],
        Mode::Message => ["scheduled for", "scheduled for", "delivered to", "dropped for"],
    }
}

/// What it means that a branch never carries out this order.
pub(super) fn loss_of(mode: Mode, action: Action) -> String {
    let loss = match (mode, action) {
        (Mode::At, Action::Rollback) => {
            "The changes in this database are not undone, and their global locks are freed."
        }
        (Mode::Tcc, Action::Commit) => {
            "The confirm is not tried again, so what the try reserved stays reserved until you complete it by hand."
        }
        (Mode::Tcc, Action::Rollback) => {
            "The cancel is not tried again, so what the try reserved stays reserved until you release it by hand."
        }
        (Mode::Saga, Action::Rollback) => {
            "The compensation is not tried again, so what the step did stays done until you take it back by hand."
        }
        (Mode::Xa, Action::Commit) => {
            "The XA commit is not sent again, so the changes may be missing from this database. \
             If they are still prepared there, they hold their row locks until they are committed."
        }
        (Mode::Xa, Action::Rollback) => {
            "The XA rollback is not sent again, so check that nobody has committed the changes in this database. \
             If they are still prepared there, they hold their row locks until they are rolled back."
        }
        (Mode::Message, _) => "The message is not delivered again, so its handler may never act on it.",
        _ => return "Only tidying up is left undone. If the resource comes back, Tutti's rows in it are orphans.".into(),
    };
    let ending = match (mode, action) {
        (Mode::Message, _) => "The transaction stays committed.",
        (_, Action::Commit) => {
            "The transaction stays committed, and its messages are delivered all the same."
        }
        _ => "The rest of the transaction is undone, and it ends as resolved, not as rolled back.",
    };
    format!("{loss} {ending}")
}
