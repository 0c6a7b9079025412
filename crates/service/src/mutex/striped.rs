//! Locks for a table of which most operations touch a few entries, and some touch all.

use super::{Mutex, give_up, take, word};
use crate::Context;
use core::marker::PhantomData;
use mortise_fallible::{OutOfMemory, Vec};

/// A set of the stripes of a [`StripedMutex`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stripes(u64);

impl Stripes {
    /// How many there are.
    pub const COUNT: usize = u64::BITS as usize;
    /// The empty set.
    pub const NONE: Self = Self(0);
    /// The full set.
    pub const ALL: Self = Self(u64::MAX);

    /// The one that has the entry for `key`.
    #[inline]
    pub fn of(key: u32) -> Self {
        Self(1 << index(key))
    }

    /// These and the `others`.
    #[inline]
    pub fn with(self, others: Self) -> Self {
        Self(self.0 | others.0)
    }

    /// These but for the `others`.
    #[inline]
    pub fn without(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }

    /// A key of each, in the order of locking.
    #[inline]
    pub fn keys(mut self) -> impl Iterator<Item = u32> {
        core::iter::from_fn(move || {
            let lowest = (self.0 != 0).then(|| self.0.trailing_zeros())?;
            self.0 &= self.0 - 1;
            Some(lowest)
        })
    }
}

#[inline]
fn index(key: u32) -> usize {
    key as usize % Stripes::COUNT
}

/// A `T` and a mutex for each stripe. A thread takes those that it finds it needs, in any order.
#[derive(Debug)]
pub struct StripedMutex<T>(Vec<Mutex<T>>);

impl<T> StripedMutex<T> {
    /// Unlocked stripes, each with the default value.
    pub fn new() -> Result<Self, OutOfMemory>
    where
        T: Default,
    {
        Vec::collect((0..Stripes::COUNT).map(|_| Mutex::default())).map(Self)
    }

    /// A guard that holds no stripe yet. A thread has one at a time.
    #[inline]
    pub fn guard<'a>(&'a self, cx: &'a Context) -> StripedGuard<'a, T> {
        let all = self.0.first_chunk().expect("there is a mutex for each stripe");
        StripedGuard { all, cx, held: Stripes::NONE, values: PhantomData }
    }
}

/// A guard had to let go of its stripes for a moment, so what was read from them may have changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Relocked;

/// Some held stripes of a [`StripedMutex`].
pub struct StripedGuard<'a, T> {
    all: &'a [Mutex<T>; Stripes::COUNT],
    cx: &'a Context,
    held: Stripes,
    values: PhantomData<&'a mut T>,
}

impl<T> StripedGuard<'_, T> {
    /// Which stripes it holds.
    pub fn held(&self) -> Stripes {
        self.held
    }

    /// Takes the `wanted` stripes too. They are held afterwards, whatever this returns.
    #[inline]
    pub fn widen(&mut self, wanted: Stripes) -> Result<(), Relocked> {
        for key in wanted.without(self.held).keys() {
            if !word::try_take(&self.all[index(key)].word, self.cx.caller.thread.max(1)) {
                return Err(self.relock(self.held.with(wanted)));
            }
            self.held = self.held.with(Stripes::of(key));
        }
        Ok(())
    }

    /// Whoever waits for a stripe holds only earlier ones, so there is no deadlock.
    #[cold]
    fn relock(&mut self, stripes: Stripes) -> Relocked {
        self.release();
        stripes.keys().for_each(|key| take(&self.all[index(key)].word, self.cx));
        self.held = stripes;
        Relocked
    }

    #[inline]
    fn release(&mut self) {
        let held = core::mem::take(&mut self.held);
        held.keys().for_each(|key| give_up(&self.all[index(key)].word, self.cx));
    }

    #[inline]
    fn value(&self, key: u32) -> *mut T {
        assert!(Stripes::of(key).without(self.held) == Stripes::NONE, "a stripe is not held");
        self.all[index(key)].value.get()
    }

    /// The stripe of `key`, which must be held.
    #[inline]
    pub fn get(&self, key: u32) -> &T {
        // SAFETY: the guard holds that stripe, and cannot let go while it is borrowed.
        unsafe { &*self.value(key) }
    }

    /// The same, to change it.
    #[inline]
    pub fn get_mut(&mut self, key: u32) -> &mut T {
        // SAFETY: the guard holds that stripe, and is borrowed exclusively.
        unsafe { &mut *self.value(key) }
    }
}

impl<T> Drop for StripedGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.release();
    }
}
