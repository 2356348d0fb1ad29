//! Plans for MySQL and MariaDB.
//!
//! Neither server reports the rows that a write changed, so they are read before and after it, under lock.
//! [`Matching`] plans that for rows that exist, and [`Insertion`] for new ones.

mod binding;
mod definition;
mod difference;
mod encoding;
mod expression;
mod forecast;
mod insert;
mod insertion;
mod json;
mod layout;
mod lookup;
mod matching;
mod restore;
mod runs;
mod search;
mod session;

pub use binding::{Amended, Argument, Bound};
pub use definition::Trigger;
pub use difference::{dedup, difference, identity, place};
pub use encoding::Collation;
pub use expression::Suspect;
pub use forecast::{Expected, Forecast};
pub use insert::Insert;
pub use insertion::{Finder, Insertion, OnConflict};
pub use layout::{Description, Layout};
pub use lookup::{Lookup, MAX_SCANNED_ROWS};
pub use matching::{Aim, Matching, Target};
pub use restore::{Restorer, Write};
pub use search::{Search, Verb};
pub use session::{BEGIN, SETTINGS, Settings, check_functions, check_set, granted_on, lexical_rules};

/// Lists the user's tables.
pub const TABLES: &str = "SELECT CAST(table_name AS CHAR) FROM information_schema.tables \
    WHERE table_schema = DATABASE() AND table_type NOT IN ('VIEW', 'SEQUENCE', 'TEMPORARY')";

/// The version of the layout of Tutti's tables.
pub const LAYOUT_VERSION: u32 = 1;

/// Creates Tutti's tables. Each statement may be run again.
pub const DDL: &[&str] = &[
    "CREATE TABLE IF NOT EXISTS tutti_undo (
  branch BINARY(16) NOT NULL,
  chunk INT NOT NULL,
  xid VARBINARY(512) NOT NULL,
  format INT NOT NULL,
  done BOOLEAN NOT NULL DEFAULT FALSE,
  bytes LONGBLOB NOT NULL,
  created DATETIME NOT NULL,
  holder BIGINT UNSIGNED,
  idle_limit INT UNSIGNED,
  PRIMARY KEY (branch, chunk)
) ENGINE = InnoDB",
    crate::fence::MYSQL_DDL,
    "CREATE TABLE IF NOT EXISTS tutti_resource (
  id TINYINT NOT NULL PRIMARY KEY,
  uuid CHAR(36) CHARACTER SET ascii NOT NULL,
  layout INT NOT NULL
) ENGINE = InnoDB",
    "INSERT INTO tutti_resource (id, uuid, layout) VALUES (1, UUID(), 1) ON DUPLICATE KEY UPDATE id = id",
];
