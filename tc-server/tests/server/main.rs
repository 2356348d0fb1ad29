//! The coordinator as its users meet it: the `tutti` program, and clients over real sockets.

mod access;
mod commands;
mod load;
mod process;
mod stage;
mod storage;
mod web;
