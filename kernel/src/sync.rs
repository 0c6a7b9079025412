//! Masking interrupts, and the spin locks that the kernel's short sections use.

use crate::{arch, cpu};
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};
use spin::RwLock;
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

pub type Guard<'a, T> = Masking<Held<'a, T>>;

/// A lock that is held, and the masking that ends after it.
pub struct Masking<H> {
    held: H,
    _masked: Masked,
}

impl<T> SpinLock<T> {
    pub const fn new(value: T) -> Self {
        Self(SpinMutex::new(value))
    }

    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        let masked = Masked::new();
        Masking { held: self.lock_masked(&masked), _masked: masked }
    }

    /// Takes the lock, which must be released before interrupts are unmasked.
    #[inline]
    pub fn lock_masked(&self, _: &Masked) -> Held<'_, T> {
        match self.0.try_lock() {
            Some(held) => held,
            None => contend(|| self.0.try_lock()),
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

/// A spin lock that readers share.
pub struct SharedLock<T>(RwLock<T>);

impl<T> SharedLock<T> {
    pub const fn new(value: T) -> Self {
        Self(RwLock::new(value))
    }

    pub fn lock(&self) -> impl DerefMut<Target = T> {
        let masked = Masked::new();
        // This keeps new readers out while those inside leave.
        let first = || self.0.try_upgradeable_read();
        let mut next = first().unwrap_or_else(|| contend(first)).try_upgrade();
        if next.is_err() {
            arch::core().lock_spins.add(1);
        }
        loop {
            next = match next {
                Ok(held) => return Masking { held, _masked: masked },
                Err(waiting) => {
                    cpu::relax();
                    waiting.try_upgrade()
                }
            };
        }
    }

    #[inline]
    pub fn read<R>(&self, look: impl FnOnce(&T) -> R) -> R {
        let _masked = Masked::new();
        look(&self.0.try_read().unwrap_or_else(|| contend(|| self.0.try_read())))
    }
}

/// Repeats `attempt`, which has just failed, until it has its lock. Interrupts are masked.
#[cold]
fn contend<T>(attempt: impl Fn() -> Option<T>) -> T {
    arch::core().lock_spins.add(1);
    loop {
        cpu::relax();
        if let Some(held) = attempt() {
            return held;
        }
    }
}

impl<H: Deref> Deref for Masking<H> {
    type Target = H::Target;

    fn deref(&self) -> &H::Target {
        &self.held
    }
}

impl<H: DerefMut> DerefMut for Masking<H> {
    fn deref_mut(&mut self) -> &mut H::Target {
        &mut self.held
    }
}
