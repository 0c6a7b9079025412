//! Masking interrupts, and the spin lock that the kernel's short sections use.

use crate::{arch, cpu};
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};
use spin::mutex::{SpinMutex, SpinMutexGuard};

/// While this lives, the core takes no interrupt, so the thread stays on it unless it sleeps.
pub struct Masked {
    were_on: bool,
    this_thread: PhantomData<*const ()>,
}

impl Masked {
    #[inline]
    pub fn new() -> Self {
        let were_on = arch::interrupts_are_on();
        arch::interrupts_off();
        Self { were_on, this_thread: PhantomData }
    }
}

impl Drop for Masked {
    #[inline]
    fn drop(&mut self) {
        if self.were_on {
            arch::interrupts_on();
        }
    }
}

/// A lock that masks interrupts. Guards are dropped in the reverse order of locking.
pub struct SpinLock<T>(SpinMutex<T>);

/// A lock that is held with interrupts masked by other means.
pub type Held<'a, T> = SpinMutexGuard<'a, T>;

pub struct Guard<'a, T> {
    held: Held<'a, T>,
    _masked: Masked,
}

impl<T> SpinLock<T> {
    pub const fn new(value: T) -> Self {
        Self(SpinMutex::new(value))
    }

    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        let masked = Masked::new();
        Guard { held: self.lock_masked(&masked), _masked: masked }
    }

    /// Takes the lock, which must be released before interrupts are unmasked.
    #[inline]
    pub fn lock_masked(&self, _: &Masked) -> Held<'_, T> {
        loop {
            match self.0.try_lock() {
                Some(held) => return held,
                None => cpu::relax(),
            }
        }
    }

    /// Runs `finish` under a lock whose guard was forgotten, and releases it.
    ///
    /// # Safety
    ///
    /// Nothing will use that guard again.
    #[inline]
    pub unsafe fn inherit<R>(&self, finish: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: the lock is held, and by the caller's promise for nobody else.
        unsafe {
            let result = finish(&mut *self.0.as_mut_ptr());
            self.0.force_unlock();
            result
        }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.held
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.held
    }
}
