//! AT mode on MySQL and MariaDB.
