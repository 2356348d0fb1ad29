//! Tutti's transaction coordinator: the `tutti` binary, and the same server as a library.
//!
//! ```no_run
//! # async fn example() -> Result<(), tutti_tc::Error> {
//! let server = tutti_tc::Server::start(tutti_tc::Config::new("tutti-data")).await?;
//! println!("clients connect to {}", server.url());
//! server.stop().await;
//! # Ok(())
//! # }
//! ```

mod access;
pub mod cli;
pub mod core;
mod node;
mod outbound;
mod server;
pub mod store;
#[cfg(test)]
mod tests;
mod web;

pub use self::{
    access::Access,
    core::{Limits, Stats},
    server::{Config, Error, Server},
    web::Webhook,
};
