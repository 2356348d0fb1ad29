//! The `tutti` command line.

mod settings;
mod token;

use std::{
    error::Error,
    ffi::OsString,
    io::{self, IsTerminal, Write},
    process::ExitCode,
};

use clap::{Arg, ArgAction, Command};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use self::settings::Settings;
use crate::Server;

/// The whole `tutti` binary. Call it outside any Tokio runtime.
pub fn main() -> ExitCode {
    run(std::env::args_os())
}

/// As [`main`], with these arguments. The first is the program's name: `["tutti", "serve"]`.
///
/// The exit code is 0 after a graceful stop, 2 for a wrong argument or setting, and 1 for any other failure.
pub fn run(args: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> ExitCode {
    let matches = match command().try_get_matches_from(args) {
        Ok(matches) => matches,
        Err(error) if settings::is_secret(&error.to_string()) => {
            let _ = writeln!(io::stderr(), "tutti: an argument {}", settings::IS_A_SECRET);
            return ExitCode::from(2);
        }
        Err(error) => {
            let _ = error.print();
            return ExitCode::from(error.exit_code() as u8);
        }
    };
    let print =
        |text: String| io::stdout().write_all(text.as_bytes()).map_err(|error| (error.to_string(), 1));
    let wrong = |message| (message, 2);
    let result = match matches.subcommand().expect("clap requires a subcommand") {
        ("token", matches) => token::run(matches).map_err(wrong).and_then(print),
        (_, matches) => {
            Settings::read(matches).map_err(wrong).and_then(|settings| match matches.get_flag("check") {
                true => print(settings.to_string()),
                false => serve(settings).map_err(|error| (error.to_string(), 1)),
            })
        }
    };
    result.map_or_else(
        |(message, code)| {
            let _ = writeln!(io::stderr(), "tutti: {message}");
            ExitCode::from(code)
        },
        |()| ExitCode::SUCCESS,
    )
}

fn command() -> Command {
    let check = Arg::new("check").long("check").action(ArgAction::SetTrue);
    let serve = Command::new("serve")
        .about("Run the transaction coordinator")
        .after_help("A flag overrides its variable, which overrides the file.")
        .args(settings::args())
        .arg(check.help("Check the settings and credentials, print the settings in force, and exit"));
    Command::new("tutti")
        .version(env!("CARGO_PKG_VERSION"))
        .about("Distributed transactions across services and databases")
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommand(serve)
        .subcommand(token::command())
}

fn serve(Settings { config, log, json_logs }: Settings) -> Result<(), Box<dyn Error>> {
    use tracing_subscriber::{filter::Targets, prelude::*};
    // Libraries log frames and keys at their finer levels, and those hold secrets and row values.
    let filter =
        Targets::new().with_target("tutti_tc", log).with_default(log.min(tracing::Level::WARN.into()));
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr);
    let lines = match json_logs {
        true => lines.json().flatten_event(true).boxed(),
        false => lines.with_ansi(io::stderr().is_terminal()).boxed(),
    };
    // A program that embeds the command may have a subscriber already.
    let _ = tracing_subscriber::registry().with(lines).with(filter).try_init();

    // The usual soft limit of 1,024 is too low for 1,000 clients. The listener warns if it stays too low.
    let open_files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: open_files.maximum, ..open_files });

    // The core runs on one thread at a time, and the store needs a core too: more workers only contend.
    let workers = std::thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).clamp(1, 4));
    tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?.block_on(
        async {
            let (mut terminate, mut interrupt) =
                (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
            let folder = config.data_dir.clone();
            let server = Server::start(config).await?;
            let stats = server.stats().await;
            tracing::info!(
                ?folder,
                console = server.url(),
                stats.open_transactions,
                stats.needs_attention,
                stats.locks,
                "started"
            );
            // Serving does not depend on anybody reading this.
            let _ = writeln!(io::stdout(), "listening on {}", server.url());
            let signalled = async {
                tokio::select! {
                    _ = terminate.recv() => {}
                    _ = interrupt.recv() => {}
                }
            };
            server.run_until(signalled).await?;
            tracing::info!("stopped");
            Ok(())
        },
    )
}
