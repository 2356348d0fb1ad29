//! Plans for MySQL and MariaDB.
