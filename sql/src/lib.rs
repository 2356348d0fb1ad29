//! Turns SQL text and table descriptions into Tutti's capture and undo plans.
