//! The coordinator as its users meet it: the `tutti` program, and clients over real sockets.

mod access;
mod load;
mod process;
mod stage;
mod storage;
mod web;
