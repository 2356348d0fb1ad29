//! AT mode on PostgreSQL.
