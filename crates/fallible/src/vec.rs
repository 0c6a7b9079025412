//! Growable arrays and queues.

use crate::OutOfMemory;
use core::borrow::Borrow;
use core::fmt;
use core::ops::{Deref, DerefMut, RangeBounds};

/// A growable array. `Vec<u8>` also takes `write!`, which fails when memory runs out.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Vec<T>(alloc::vec::Vec<T>);

impl<T> Vec<T> {
    /// An empty array, which has allocated nothing.
    pub const fn new() -> Self {
        Self(alloc::vec::Vec::new())
    }

    /// An array of everything in `items`.
    pub fn collect(items: impl IntoIterator<Item = T>) -> Result<Self, OutOfMemory> {
        let (mut all, mut items) = (Self::new(), items.into_iter());
        all.reserve(items.size_hint().0)?;
        items.try_for_each(|item| all.push(item))?;
        Ok(all)
    }

    /// Makes room, so that the next `additional` insertions cannot fail.
    pub fn reserve(&mut self, additional: usize) -> Result<(), OutOfMemory> {
        self.0.try_reserve(additional).map_err(|_| OutOfMemory)
    }

    /// Appends `item`.
    pub fn push(&mut self, item: T) -> Result<(), OutOfMemory> {
        self.reserve(1).map(|()| self.0.push(item))
    }

    /// Inserts `item` before position `index`.
    pub fn insert(&mut self, index: usize, item: T) -> Result<(), OutOfMemory> {
        self.reserve(1).map(|()| self.0.insert(index, item))
    }

    /// Shortens the array to `length`, or lengthens it with values from `fill`.
    pub fn resize_with(
        &mut self,
        length: usize,
        fill: impl FnMut() -> T,
    ) -> Result<(), OutOfMemory> {
        self.reserve(length.saturating_sub(self.len())).map(|()| self.0.resize_with(length, fill))
    }

    /// Removes the last item.
    pub fn pop(&mut self) -> Option<T> {
        self.0.pop()
    }

    /// Removes the item at `index`, keeping the order of the rest.
    pub fn remove(&mut self, index: usize) -> T {
        self.0.remove(index)
    }

    /// Removes the item at `index`, and moves the last into its place.
    pub fn swap_remove(&mut self, index: usize) -> T {
        self.0.swap_remove(index)
    }

    /// Removes and yields the items in `range`.
    pub fn drain(&mut self, range: impl RangeBounds<usize>) -> alloc::vec::Drain<'_, T> {
        self.0.drain(range)
    }

    /// Keeps the items that `keep` accepts.
    pub fn retain(&mut self, keep: impl FnMut(&T) -> bool) {
        self.0.retain(keep);
    }

    /// Drops every item past the first `length`.
    pub fn truncate(&mut self, length: usize) {
        self.0.truncate(length);
    }

    /// Drops every item.
    pub fn clear(&mut self) {
        self.0.clear();
    }
}

impl<T: Clone> Vec<T> {
    /// A copy of `items`.
    pub fn from_slice(items: &[T]) -> Result<Self, OutOfMemory> {
        let mut all = Self::new();
        all.extend_from_slice(items).map(|()| all)
    }

    /// Appends a copy of `items`.
    pub fn extend_from_slice(&mut self, items: &[T]) -> Result<(), OutOfMemory> {
        self.reserve(items.len()).map(|()| self.0.extend_from_slice(items))
    }
}

impl<T> Default for Vec<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Deref for Vec<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> DerefMut for Vec<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

impl<T> Borrow<[T]> for Vec<T> {
    fn borrow(&self) -> &[T] {
        self
    }
}

impl<T> IntoIterator for Vec<T> {
    type Item = T;
    type IntoIter = alloc::vec::IntoIter<T>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a, T> IntoIterator for &'a Vec<T> {
    type Item = &'a T;
    type IntoIter = core::slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}

impl fmt::Write for Vec<u8> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.extend_from_slice(text.as_bytes()).map_err(|OutOfMemory| fmt::Error)
    }
}

/// A double-ended queue. It is read through the standard one, to which it dereferences.
#[derive(Debug)]
pub struct VecDeque<T>(alloc::collections::VecDeque<T>);

impl<T> VecDeque<T> {
    /// An empty queue, which has allocated nothing.
    pub const fn new() -> Self {
        Self(alloc::collections::VecDeque::new())
    }

    /// Makes room, so that the next `additional` insertions cannot fail.
    pub fn reserve(&mut self, additional: usize) -> Result<(), OutOfMemory> {
        self.0.try_reserve(additional).map_err(|_| OutOfMemory)
    }

    /// Appends `item`.
    #[inline]
    pub fn push_back(&mut self, item: T) -> Result<(), OutOfMemory> {
        if self.0.len() == self.0.capacity() {
            core::hint::cold_path();
            self.reserve(1)?;
        }
        self.0.push_back(item);
        Ok(())
    }

    /// Removes the first item.
    pub fn pop_front(&mut self) -> Option<T> {
        self.0.pop_front()
    }

    /// Removes the last item.
    pub fn pop_back(&mut self) -> Option<T> {
        self.0.pop_back()
    }

    /// Removes the item at `index`.
    pub fn remove(&mut self, index: usize) -> Option<T> {
        self.0.remove(index)
    }

    /// The item at `index`.
    pub fn get_mut(&mut self, index: usize) -> Option<&mut T> {
        self.0.get_mut(index)
    }

    /// Removes and yields the items in `range`.
    pub fn drain(
        &mut self,
        range: impl RangeBounds<usize>,
    ) -> alloc::collections::vec_deque::Drain<'_, T> {
        self.0.drain(range)
    }

    /// Keeps the items that `keep` accepts.
    pub fn retain(&mut self, keep: impl FnMut(&T) -> bool) {
        self.0.retain(keep);
    }

    /// Drops every item.
    pub fn clear(&mut self) {
        self.0.clear();
    }
}

impl<T> Default for VecDeque<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Deref for VecDeque<T> {
    type Target = alloc::collections::VecDeque<T>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
