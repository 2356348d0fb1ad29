//! Plans for PostgreSQL.
