//! A lock for what many threads read and few change.

use super::{Mutex, MutexGuard, give_up, take, word};
use crate::Context;
use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};

/// How many threads can read at once.
const SEATS: usize = 4;

/// A few mutexes around one value: a reader takes any that is free, and a writer takes them all.
/// So each holder is known, and whoever waits lends it their priority.
#[derive(Debug, Default)]
pub struct SharedMutex<T> {
    seats: [Mutex<()>; SEATS],
    value: UnsafeCell<T>,
}

// SAFETY: `value` is shared among readers, or else one writer's alone.
unsafe impl<T: Send + Sync> Sync for SharedMutex<T> {}

impl<T> SharedMutex<T> {
    /// An unlocked mutex around `value`.
    pub const fn new(value: T) -> Self {
        Self { seats: [const { Mutex::new(()) }; SEATS], value: UnsafeCell::new(value) }
    }

    /// Takes the lock for reading. It is no more recursive than [`Mutex::lock`].
    #[inline]
    pub fn read<'a>(&'a self, cx: &'a Context) -> ReadGuard<'a, T> {
        let first = &self.seats[0];
        let is_free = word::try_take(&first.word, cx.caller.thread.max(1));
        let seat = if is_free { first } else { another_seat(&self.seats, cx) };
        let _seat = MutexGuard { mutex: seat, cx, value: PhantomData };
        ReadGuard { value: &self.value, _seat }
    }

    /// Takes the lock for the caller alone.
    #[inline]
    pub fn lock<'a>(&'a self, cx: &'a Context) -> WriteGuard<'a, T> {
        take_all(&self.seats, cx);
        WriteGuard { mutex: self, cx, value: PhantomData }
    }

    /// The value, which nobody else can be using.
    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }
}

/// Takes a later seat if one is free, and otherwise waits for the first, where writers queue too.
#[cold]
fn another_seat<'a>(seats: &'a [Mutex<()>; SEATS], cx: &Context) -> &'a Mutex<()> {
    let free = seats[1..].iter().find(|seat| word::try_take(&seat.word, cx.caller.thread.max(1)));
    free.unwrap_or_else(|| {
        take(&seats[0].word, cx);
        &seats[0]
    })
}

#[inline(never)]
fn take_all(seats: &[Mutex<()>; SEATS], cx: &Context) {
    seats.iter().for_each(|seat| take(&seat.word, cx));
}

#[inline(never)]
fn give_up_all(seats: &[Mutex<()>; SEATS], cx: &Context) {
    seats.iter().rev().for_each(|seat| give_up(&seat.word, cx));
}

/// A [`SharedMutex`] that is held for reading.
pub struct ReadGuard<'a, T> {
    value: &'a UnsafeCell<T>,
    _seat: MutexGuard<'a, ()>,
}

impl<T> Deref for ReadGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: a writer would have this seat too.
        unsafe { &*self.value.get() }
    }
}

/// A [`SharedMutex`] that one thread has to itself.
pub struct WriteGuard<'a, T> {
    mutex: &'a SharedMutex<T>,
    cx: &'a Context,
    value: PhantomData<&'a mut T>,
}

impl<T> Deref for WriteGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the guard holds every seat.
        unsafe { &*self.mutex.value.get() }
    }
}

impl<T> DerefMut for WriteGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard holds every seat, and is borrowed exclusively.
        unsafe { &mut *self.mutex.value.get() }
    }
}

impl<T> Drop for WriteGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        give_up_all(&self.mutex.seats, self.cx);
    }
}
