//! The command line. The launcher runs each part of the shop by starting this same program again.

mod database;
mod demo;
mod process;
mod shop;

use std::{
    env,
    io::{self, IsTerminal},
    net::SocketAddr,
    process::ExitCode,
    thread,
};

use anyhow::{Context, Result, bail};
use clap::{Args, Parser, Subcommand, ValueEnum};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tracing_subscriber::EnvFilter;

use self::database::Database;
pub use self::{process::Process, shop::Shop};

/// Starts a coordinator and three services, places an order that commits and one that fails at payment,
/// and checks every database.
///
/// Each service gets a temporary SQLite file, or the database at a postgres://, mysql:// or sqlite:// URL,
/// in which its table (shop_orders, shop_stock or shop_accounts) is made afresh.
#[derive(Parser)]
#[command(name = "shop", args_conflicts_with_subcommands = true)]
struct Options {
    /// The order service's database
    #[arg(long, value_name = "URL")]
    order_db: Option<String>,
    /// The stock service's database
    #[arg(long, value_name = "URL")]
    stock_db: Option<String>,
    /// The account service's database
    #[arg(long, value_name = "URL")]
    account_db: Option<String>,
    /// Afterwards keep serving, until Ctrl-C
    #[arg(long)]
    serve: bool,
    #[command(subcommand)]
    part: Option<Part>,
}

#[derive(Subcommand)]
enum Part {
    #[command(hide = true)]
    Tutti {
        #[arg(allow_hyphen_values = true)]
        args: Vec<String>,
    },
    #[command(hide = true)]
    Service(ServiceOptions),
}

#[derive(Args)]
struct ServiceOptions {
    service: Service,
    #[arg(long)]
    listen: SocketAddr,
    #[arg(long)]
    coordinator: String,
    /// In the environment, since it may hold a password.
    #[arg(long, env = "SHOP_DATABASE_URL")]
    database: String,
    #[arg(long, default_value = "")]
    stock: String,
    #[arg(long, default_value = "")]
    account: String,
}

#[derive(Clone, Copy, ValueEnum)]
enum Service {
    Order,
    Stock,
    Account,
}

/// The whole `shop` program.
pub fn main() -> ExitCode {
    let options = Options::parse();
    if options.part.is_some() {
        end_with_launcher();
    }
    let result = match options.part {
        Some(Part::Tutti { args }) => {
            return tutti_tc::cli::run(["tutti".to_owned()].into_iter().chain(args));
        }
        Some(Part::Service(service)) => serve(service),
        None => launch(options),
    };
    if let Err(error) = &result {
        eprintln!("error: {error:#}");
    }
    ExitCode::from(u8::from(result.is_err()))
}

/// The launcher holds the other end of the standard input, which closes even if it is killed.
fn end_with_launcher() {
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(0);
    });
}

#[tokio::main]
async fn serve(options: ServiceOptions) -> Result<()> {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn".into());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .init();
    let ServiceOptions { service, listen, coordinator, database, stock, account } = options;
    let name = service.to_possible_value().context("the service has no name")?;
    let tc = tutti_tm::Client::builder(&coordinator).application(name.get_name()).connect().await?;
    let listener = TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
    println!("listening on http://{}", listener.local_addr()?);

    macro_rules! serve_from {
        ($module:ident) => {
            match service {
                Service::Order => {
                    crate::$module::order::serve(&tc, &database, listener, stock, account).await
                }
                Service::Stock => crate::$module::stock::serve(&tc, &database, listener).await,
                Service::Account => crate::$module::account::serve(&tc, &database, listener).await,
            }
        };
    }
    match Database::at(&database)? {
        Database::Postgres => serve_from!(postgres),
        Database::MySql => serve_from!(mysql),
        Database::Sqlite => serve_from!(sqlite),
    }
}

#[tokio::main]
async fn launch(options: Options) -> Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let stopped = async {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    };
    tokio::pin!(stopped);

    let folder = tempfile::Builder::new().prefix("tutti-shop.").tempdir()?;
    let databases =
        [("order", options.order_db), ("stock", options.stock_db), ("account", options.account_db)].map(
            |(name, url)| {
                url.unwrap_or_else(|| format!("sqlite://{}/{name}.db?mode=rwc", folder.path().display()))
            },
        );
    let demonstration = async {
        let shop = Shop::start(&env::current_exe()?, folder.path(), databases).await?;
        demo::run(&shop).await?;
        anyhow::Ok(shop)
    };
    let shop = tokio::select! {
        shop = demonstration => shop?,
        () = &mut stopped => bail!("interrupted"),
    };
    if options.serve {
        println!("\nServing until Ctrl-C. The console is at {}\nTry:\n", shop.coordinator.url());
        println!(
            r#"  curl {}/orders --json '{{"customer": "ada", "item": "violin", "quantity": 1}}'"#,
            shop.order.url()
        );
        stopped.await;
    }
    Ok(())
}
