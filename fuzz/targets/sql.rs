#![no_main]

use tutti_fuzz_checks::{plant, sql};

libfuzzer_sys::fuzz_target!(init: plant("sql", sql::seeds()), |input: &[u8]| {
    sql::check(input);
    growth::check(input);
});

mod growth;
