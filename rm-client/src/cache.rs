//! A bounded map from SQL text.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::RwLock;

const MAX_ENTRIES: usize = 4096;
const MAX_TEXT_BYTES: usize = 4 << 20;

/// It starts again when full: what a service runs often is soon back, and a hit stays a plain read.
pub(crate) struct TextCache<V>(RwLock<(HashMap<Arc<str>, V>, usize)>);

impl<V> Default for TextCache<V> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

impl<V: Clone> TextCache<V> {
    pub fn get(&self, text: &str) -> Option<V> {
        self.0.read().0.get(text).cloned()
    }

    pub fn insert(&self, text: Arc<str>, value: V) {
        if text.len() > MAX_TEXT_BYTES / 4 {
            return;
        }
        let (entries, bytes) = &mut *self.0.write();
        if entries.len() >= MAX_ENTRIES || *bytes + text.len() > MAX_TEXT_BYTES {
            entries.clear();
            *bytes = 0;
        }
        *bytes += text.len();
        entries.insert(text, value);
    }
}
