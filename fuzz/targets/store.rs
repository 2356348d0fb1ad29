#![no_main]

use tutti_fuzz_checks::{plant, store};

libfuzzer_sys::fuzz_target!(init: plant("store", store::seeds()), |input: &[u8]| store::check(input));
