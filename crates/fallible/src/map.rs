//! A hash map.

use crate::OutOfMemory;
use core::borrow::Borrow;
use core::hash::Hash;
use core::ops::Deref;

/// A hash map. It is read through `hashbrown`'s, to which it dereferences.
#[derive(Debug)]
pub struct HashMap<K, V>(hashbrown::HashMap<K, V>);

impl<K, V> HashMap<K, V> {
    /// An empty map, which has allocated nothing.
    pub fn new() -> Self {
        Self(hashbrown::HashMap::new())
    }

    /// Every value, in no particular order.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.0.values_mut()
    }

    /// Keeps the entries that `keep` accepts.
    pub fn retain(&mut self, keep: impl FnMut(&K, &mut V) -> bool) {
        self.0.retain(keep);
    }

    /// Removes and yields every entry.
    pub fn drain(&mut self) -> impl Iterator<Item = (K, V)> {
        self.0.drain()
    }
}

impl<K: Eq + Hash, V> HashMap<K, V> {
    /// Makes room, so that the next `additional` insertions cannot fail.
    pub fn reserve(&mut self, additional: usize) -> Result<(), OutOfMemory> {
        self.0.try_reserve(additional).map_err(|_| OutOfMemory)
    }

    /// Sets the value of `key`, and returns the one that it had.
    pub fn insert(&mut self, key: K, value: V) -> Result<Option<V>, OutOfMemory> {
        self.reserve(1).map(|()| self.0.insert(key, value))
    }

    /// The value of `key`.
    pub fn get_mut<Q: Eq + Hash + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        self.0.get_mut(key)
    }

    /// Removes `key`, and returns its value.
    pub fn remove<Q: Eq + Hash + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        self.0.remove(key)
    }
}

impl<K, V> Default for HashMap<K, V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K, V> Deref for HashMap<K, V> {
    type Target = hashbrown::HashMap<K, V>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
