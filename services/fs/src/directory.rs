//! The names in one directory: hashed for look-up, and numbered for listing.
//!
//! Each name gets a position that no other will have. Later names get lower ones, so a listing
//! shows the newest first, as Linux's tmpfs does, and never meets a name added after it began.

use crate::entry::{Entry, Name};
use mortise_fallible::{Arc, HashMap, OutOfMemory, Vec};

/// Every position is below this.
pub const END_POSITION: u64 = 1 << 62;

pub struct Directory<T = Arc<Entry>> {
    by_name: HashMap<Name, (u64, T)>,
    /// Oldest first, with a gap for each name that has gone. At most half of it is gaps.
    order: Vec<(u64, Option<Name>)>,
    newest: u64,
}

impl<T> Default for Directory<T> {
    fn default() -> Self {
        Self { by_name: HashMap::new(), order: Vec::new(), newest: END_POSITION }
    }
}

impl<T> Directory<T> {
    pub fn len(&self) -> usize {
        self.by_name.len()
    }

    pub fn get(&self, name: &[u8]) -> Option<&T> {
        self.by_name.get(name).map(|(_, value)| value)
    }

    /// Adds `name` or, without allocating, gives it a new value.
    pub fn set(&mut self, name: &Name, value: T) -> Result<(), OutOfMemory> {
        if let Some((_, old)) = self.by_name.get_mut(name) {
            *old = value;
            return Ok(());
        }
        self.order.reserve(1)?;
        self.by_name.insert(name.clone(), (self.newest - 1, value))?;
        self.newest -= 1;
        self.order.push((self.newest, Some(name.clone())))
    }

    pub fn remove(&mut self, name: &[u8]) -> Option<T> {
        let (position, value) = self.by_name.remove(name)?;
        let index = self.order.partition_point(|&(older, _)| older > position);
        self.order[index].1 = None;
        if self.by_name.is_empty() {
            (self.by_name, self.order) = Default::default();
        } else if self.order.len() > 2 * self.len() {
            self.order.retain(|(_, name)| name.is_some());
        }
        Some(value)
    }

    /// Makes room, so that the next [`Directory::set`] cannot fail.
    pub fn reserve(&mut self) -> Result<(), OutOfMemory> {
        self.order.reserve(1).and_then(|()| self.by_name.reserve(1))
    }

    /// Removes the names whose values `keep` refuses.
    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        self.by_name.retain(|_, (_, value)| keep(value));
        if self.by_name.is_empty() {
            (self.by_name, self.order) = Default::default();
        }
        let kept = |name: &Name| self.by_name.contains_key(name);
        self.order.retain(|(_, name)| name.as_ref().is_some_and(kept));
    }

    /// Removes the newest name.
    pub fn pop(&mut self) -> Option<T> {
        let name = core::iter::from_fn(|| self.order.pop()).find_map(|(_, name)| name)?;
        self.by_name.remove(&name).map(|(_, value)| value)
    }

    /// The names at `position` and after, with their positions.
    pub fn list_from(&self, position: u64) -> impl Iterator<Item = (u64, &[u8], &T)> {
        let end = self.order.partition_point(|&(older, _)| older >= position);
        self.order[..end].iter().rev().filter_map(|(position, name)| {
            let name = name.as_deref()?;
            Some((*position, name, self.get(name)?))
        })
    }
}
