//! Three services, three databases, one transaction.
