//! Whole-system tests of TCC, sagas, XA and messages, alone and mixed with AT.

mod actions;
mod crashes;
mod xa;
