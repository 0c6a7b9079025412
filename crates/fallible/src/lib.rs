//! Collections whose allocations can fail.
//!
//! The standard ones abort when memory runs out, which would let a program stop a service. These
//! wrap them and offer only operations that report [`OutOfMemory`] or cannot allocate.

#![no_std]

extern crate alloc;

mod ids;
mod map;
mod vec;

pub use alloc::boxed::Box;
pub use ids::IdSet;
pub use map::HashMap;
pub use vec::{Vec, VecDeque};

use core::alloc::Layout;

/// An allocation failed, and nothing was changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfMemory;

/// Moves `value` to the heap.
pub fn try_box<T>(value: T) -> Result<Box<T>, OutOfMemory> {
    let layout = Layout::new::<T>();
    if layout.size() == 0 {
        return Ok(Box::new(value));
    }
    // SAFETY: the layout's size is not zero.
    let memory = unsafe { alloc::alloc::alloc(layout) }.cast::<T>();
    if memory.is_null() {
        return Err(OutOfMemory);
    }
    // SAFETY: `memory` is fresh from the global allocator with the layout of `T`, as `Box` needs.
    unsafe {
        memory.write(value);
        Ok(Box::from_raw(memory))
    }
}

/// A counted reference to a value on the heap. There are no weak references.
#[derive(Debug)]
pub struct Arc<T>(triomphe::Arc<T>);

impl<T> Arc<T> {
    /// Moves `value` to the heap.
    pub fn new(value: T) -> Result<Self, OutOfMemory> {
        triomphe::Arc::try_new(value).map(Self).map_err(|_| OutOfMemory)
    }

    /// Whether both name the same value.
    pub fn ptr_eq(a: &Self, b: &Self) -> bool {
        triomphe::Arc::ptr_eq(&a.0, &b.0)
    }

    /// Gives up this reference, and returns the value if it was the last. Of several threads
    /// that race to do so, exactly one gets the value.
    pub fn into_inner(this: Self) -> Option<T> {
        Self::into_last(this).map(Last::into_inner)
    }

    /// The same, but the value stays on the heap for now.
    #[inline]
    pub fn into_last(this: Self) -> Option<Last<T>> {
        triomphe::Arc::into_unique(this.0).map(Last)
    }

    /// How many references there are.
    pub fn count(this: &Self) -> usize {
        triomphe::Arc::count(&this.0)
    }

    /// Whether this is the only reference.
    pub fn is_unique(this: &Self) -> bool {
        this.0.is_unique()
    }
}

/// The only reference that is left of an [`Arc`].
pub struct Last<T>(triomphe::UniqueArc<T>);

impl<T> Last<T> {
    /// Takes the value off the heap.
    pub fn into_inner(self) -> T {
        triomphe::UniqueArc::into_inner(self.0)
    }
}

impl<T> Clone for Arc<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> core::ops::Deref for Arc<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}
