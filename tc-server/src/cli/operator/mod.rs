//! The operator's commands, which use the same HTTP API as the console.

mod actions;
mod api;
mod audit;
mod cells;
mod connection;
mod consent;
mod difference;
mod estate;
mod locks;
mod offers;
mod orphans;
mod transactions;

use clap::{ArgMatches, Args, Command, FromArgMatches, Subcommand};
use serde::Serialize;
use tutti_proto::Xid;

use self::{api::Api, connection::Connection};
use super::{
    failure::{EXIT_CODES, Exit, Result},
    terminal::{self, Page},
};

#[derive(Subcommand)]
enum Task {
    /// Show what the coordinator has on its hands
    Status,
    /// List the open transactions, and those that settled last
    List(transactions::List),
    /// Show a transaction's branches, timeline and differences
    Show {
        /// The transaction
        xid: Xid,
    },
    /// Show who holds and who waits for each lock, and the hottest rows
    Locks(locks::Locks),
    /// List the connected services and their databases and handlers
    Resources,
    /// Roll back a transaction that is not decided
    Rollback(actions::Rollback),
    /// Try a stuck or failing branch again, or send failed orders again at once
    Retry(actions::Retry),
    /// Settle a stuck undo by keeping or restoring its rows, or skip a branch of another mode
    Resolve(actions::Resolve),
    /// Finish a decided transaction without a resource that is gone for good
    Abandon(actions::Abandon),
    /// List undo rows and fence rows that belong to no open transaction
    Orphans {
        /// A resource's name or id [default: all that are served and have a database]
        resource: Option<String>,
    },
    /// Delete an orphan's undo rows or fence row
    Discard(orphans::Discard),
    /// List what operators have done, the newest first
    Audit(audit::Audit),
}

#[derive(Args)]
struct Common {
    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

/// What every command works with.
struct Desk {
    api: Api,
    json: bool,
}

impl Desk {
    fn print<T: Serialize>(&self, answer: &T, describe: impl FnOnce(&mut Page, &T)) -> Result {
        terminal::print(if self.json {
            terminal::json(answer)?
        } else {
            Page::of(|page| describe(page, answer))
        })
    }
}

pub(super) fn commands() -> Vec<Command> {
    let tasks = Task::augment_subcommands(Command::default());
    tasks.get_subcommands().map(|task| Common::augment_args(task.clone()).after_help(EXIT_CODES)).collect()
}

/// `matches` are the whole program's, and `options` those of its subcommand.
pub(super) fn run(matches: &ArgMatches, options: &ArgMatches) -> Result {
    let wrong = |error| Exit::Usage.because(error);
    let Common { json, connection } = Common::from_arg_matches(options).map_err(wrong)?;
    let desk = &Desk { api: connection.open().map_err(|cause| Exit::Usage.because(cause))?, json };
    match Task::from_arg_matches(matches).map_err(wrong)? {
        Task::Status => estate::status(desk),
        Task::List(list) => list.run(desk),
        Task::Show { xid } => desk.print(&desk.api.transaction(&xid)?, transactions::describe),
        Task::Locks(locks) => locks.run(desk),
        Task::Resources => estate::resources(desk),
        Task::Rollback(rollback) => rollback.run(desk),
        Task::Retry(retry) => retry.run(desk),
        Task::Resolve(resolve) => resolve.run(desk),
        Task::Abandon(abandon) => abandon.run(desk),
        Task::Orphans { resource } => orphans::list(desk, resource.as_deref()),
        Task::Discard(discard) => discard.run(desk),
        Task::Audit(audit) => audit.run(desk),
    }
}
