//! Tutti's transaction manager: begins, carries and decides global transactions.
