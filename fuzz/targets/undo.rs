#![no_main]

use tutti_fuzz_checks::{plant, undo};

libfuzzer_sys::fuzz_target!(init: plant("undo", undo::seeds()), |input: &[u8]| undo::check(input));
