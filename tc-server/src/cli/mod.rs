//! The `tutti` command line.

mod failure;
mod operator;
mod settings;
mod terminal;
mod token;

use std::{
    error::Error,
    ffi::OsString,
    io::{self, IsTerminal, Write},
    process::ExitCode,
};

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use clap_complete::Shell;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use self::{
    failure::{Exit, Failure},
    settings::Settings,
};
use crate::Server;

/// The whole `tutti` binary. Call it outside any Tokio runtime.
pub fn main() -> ExitCode {
    run(std::env::args_os())
}

/// As [`main`], with these arguments. The first is the program's name: `["tutti", "serve"]`.
///
/// The exit code is 0 after a graceful stop, 2 for a wrong argument or setting, and 1 for any other failure.
/// The operator's commands have further ones, which their `--help` lists.
pub fn run(args: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> ExitCode {
    let result = match command().try_get_matches_from(args) {
        Ok(matches) => dispatch(&matches),
        Err(help) if !help.use_stderr() => {
            let _ = help.print();
            Ok(())
        }
        Err(error) if settings::is_secret(&error.to_string()) => {
            Err(Exit::Usage.because(format!("an argument {}", settings::IS_A_SECRET)))
        }
        Err(error) => {
            // It quotes the argument, which may be a client's words, pasted.
            let lines = terminal::Page::of(|page| error.to_string().lines().for_each(|line| page.line(line)));
            let _ = io::stderr().write_all(lines.as_bytes());
            return ExitCode::from(Exit::Usage as u8);
        }
    };
    let Err(Failure { exit, cause }) = result else { return ExitCode::SUCCESS };
    let _ = writeln!(io::stderr(), "tutti: {}", terminal::escape(&cause));
    ExitCode::from(exit as u8)
}

fn dispatch(matches: &ArgMatches) -> failure::Result {
    let wrong = |cause: String| Exit::Usage.because(cause);
    match matches.subcommand().expect("clap requires a subcommand") {
        ("serve", options) => {
            let settings = Settings::read(options).map_err(wrong)?;
            match options.get_flag("check") {
                true => terminal::print(settings.to_string()),
                false => serve(settings).map_err(|error| Exit::Failed.because(error)),
            }
        }
        ("token", options) => {
            // A new token is kept nowhere else, so here a closed pipe is a failure.
            let text = token::run(options).map_err(wrong)?;
            io::stdout().write_all(text.as_bytes()).map_err(|error| Exit::Failed.because(error))
        }
        ("completions", options) => {
            let (shell, mut script) =
                (options.get_one::<Shell>("shell").expect("clap requires it"), Vec::new());
            clap_complete::generate(*shell, &mut command(), "tutti", &mut script);
            terminal::print(script)
        }
        (_, options) => operator::run(matches, options),
    }
}

fn command() -> Command {
    let check = Arg::new("check").long("check").action(ArgAction::SetTrue);
    let serve = Command::new("serve")
        .about("Run the transaction coordinator")
        .after_help("A flag overrides its variable, which overrides the file.")
        .args(settings::args())
        .arg(check.help("Check the settings and credentials, print the settings in force, and exit"));
    let shell = Arg::new("shell").value_name("SHELL").required(true).value_parser(value_parser!(Shell));
    Command::new("tutti")
        .version(env!("CARGO_PKG_VERSION"))
        .about("Distributed transactions across services and databases")
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommand(serve)
        .subcommands(operator::commands())
        .subcommand(token::command())
        .subcommand(Command::new("completions").about("Print a shell's completion script").arg(shell))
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
