//! The global_transactional attribute of Tutti.
