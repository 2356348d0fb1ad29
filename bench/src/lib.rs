//! Benchmarks of Tutti.
