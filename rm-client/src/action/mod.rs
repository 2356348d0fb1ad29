//! Branches that run the user's code: TCC actions, saga steps and after-commit messages.

mod error;
mod external;
mod fenced;
mod logic;
mod message;
mod payload;
mod registration;
mod saga;
mod step;
mod tcc;

pub use self::{
    error::CallError,
    message::{Delivery, Topic},
    saga::{Saga, SagaStep},
    step::{External, Step, Target},
    tcc::{Tcc, TccAction},
};
