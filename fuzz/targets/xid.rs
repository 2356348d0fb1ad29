#![no_main]

use tutti_fuzz_checks::{plant, xid};

libfuzzer_sys::fuzz_target!(init: plant("xid", xid::seeds()), |input: &[u8]| xid::check(input));
