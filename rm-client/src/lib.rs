//! Tutti's resource manager: sqlx pools that take part in global transactions.
