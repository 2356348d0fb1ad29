//! The coordinator as its users meet it: the `tutti` program, and clients over real sockets.

mod load;
mod process;
mod storage;
