//! XA mode's SQL: the names of prepared transactions, and what a user's text means for one.

mod effect;
mod name;

pub use effect::Effect;
pub use name::{Name, Owner};

/// Starts a transaction in which the server refuses every write.
pub const BEGIN_READ_ONLY: &str = "START TRANSACTION READ ONLY";

/// Whether PostgreSQL's transaction has written or locked a row.
pub const POSTGRES_HAS_WRITTEN: &str = "SELECT pg_current_xact_id_if_assigned() IS NOT NULL";

/// The limit on prepared transactions, whether the server is a standby, and whether its strings conform.
pub const POSTGRES_SETTINGS: &str = "SELECT current_setting('max_prepared_transactions'), pg_is_in_recovery(), \
                                     current_setting('standard_conforming_strings')";

/// The names of the transactions that are prepared in this database.
pub const POSTGRES_PREPARED: &str = "SELECT gid FROM pg_prepared_xacts WHERE database = current_database()";

/// The session's `sql_mode`, and `xa_detach_on_prepare` where the server has it.
pub const MYSQL_SETTINGS: &str = "SHOW VARIABLES WHERE Variable_name IN ('sql_mode', 'xa_detach_on_prepare')";

/// The transactions that are prepared on the whole server.
pub const MYSQL_PREPARED: &str = "XA RECOVER";
