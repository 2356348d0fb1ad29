//! Tutti's transaction coordinator.
