//! The clients' metrics, logs and traces, and the dashboard and alerts in `deploy/`.

mod collector;
mod deploy;
mod meters;
mod traces;
