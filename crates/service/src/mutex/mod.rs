//! The one lock of services. It sleeps, and a waiter lends its priority to the owner.

mod shared;
mod striped;
mod word;

pub use shared::{ReadGuard, SharedMutex, WriteGuard};
pub use striped::{Relocked, StripedGuard, StripedMutex, Stripes};

use crate::{Context, Source};
use core::cell::UnsafeCell;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::AtomicU32;

/// Mutual exclusion. Taking and releasing it enter the kernel only under contention.
///
/// It is not recursive, and cannot be poisoned: a panic takes the whole unit down.
#[derive(Debug, Default)]
pub struct Mutex<T> {
    word: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: the lock hands `value` to one thread at a time.
unsafe impl<T: Send> Sync for Mutex<T> {}

impl<T> Mutex<T> {
    /// An unlocked mutex around `value`.
    pub const fn new(value: T) -> Self {
        Self { word: AtomicU32::new(0), value: UnsafeCell::new(value) }
    }

    /// Takes the lock, sleeping uninterruptibly while another thread has it.
    #[inline]
    pub fn lock<'a>(&'a self, cx: &'a Context) -> MutexGuard<'a, T> {
        take(&self.word, cx);
        MutexGuard { mutex: self, cx, value: core::marker::PhantomData }
    }

    /// The value, which nobody else can be using.
    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }

    /// Unwraps the value.
    pub fn into_inner(self) -> T {
        self.value.into_inner()
    }
}

#[inline(always)]
fn take(word: &AtomicU32, cx: &Context) {
    if !word::try_take(word, cx.caller.thread.max(1)) {
        contend(word, cx);
    }
}

#[inline(always)]
fn give_up(word: &AtomicU32, cx: &Context) {
    if word::release(word) {
        hand_on(word, cx);
    }
}

#[cold]
#[inline(never)]
fn hand_on(word: &AtomicU32, cx: &Context) {
    cx.lock_wake(Source::word(word));
}

#[cold]
#[inline(never)]
fn contend(word: &AtomicU32, cx: &Context) {
    word::contend(word, cx.caller.thread.max(1), |seen| cx.lock_wait(Source::word(word), seen));
}

/// A held [`Mutex`].
pub struct MutexGuard<'a, T> {
    mutex: &'a Mutex<T>,
    cx: &'a Context,
    /// Makes the guard shareable only if the value is.
    value: core::marker::PhantomData<&'a mut T>,
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the guard holds the lock.
        unsafe { &*self.mutex.value.get() }
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard holds the lock, and is borrowed exclusively.
        unsafe { &mut *self.mutex.value.get() }
    }
}

impl<T> Drop for MutexGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        give_up(&self.mutex.word, self.cx);
    }
}
