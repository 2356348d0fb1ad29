//! Whole-system tests of Tutti.
