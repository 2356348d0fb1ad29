//! Compiles every Rust block of the README and the manual, and runs those that are tests.
//!
//! An error in `in_at_mode_md_11.rs` at line 13 is on line 13 of `docs/at-mode.md`.

#![cfg(test)]

#[allow(unused, reason = "pages come and go")]
mod given;
mod page;

#[allow(unused, clippy::all, reason = "an excerpt makes values that it does not go on to use")]
mod blocks {
    include!(concat!(env!("OUT_DIR"), "/blocks.rs"));
}
