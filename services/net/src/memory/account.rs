//! Limits on what sockets hold, for each user and for all together.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;
use mortise_fallible::Arc;
use mortise_service::{Error, Result};

pub struct Account {
    pub user: u32,
    held: AtomicUsize,
    limit: usize,
    /// That of all users, which is charged too.
    whole: Option<Arc<Account>>,
}

impl Account {
    pub(super) fn whole(limit: usize) -> Result<Arc<Self>> {
        Ok(Arc::new(Self { user: 0, held: 0.into(), limit, whole: None })?)
    }

    /// Root may use all that there is, and any other user half.
    pub(super) fn of_user(whole: &Arc<Self>, user: u32) -> Result<Arc<Self>> {
        let limit = if user == 0 { whole.limit } else { whole.limit / 2 };
        Ok(Arc::new(Self { user, held: 0.into(), limit, whole: Some(whole.clone()) })?)
    }

    /// Adds `bytes`, and says whether that stays within `quarters` of the limits.
    fn add(&self, bytes: usize, quarters: usize) -> bool {
        let fits = |account: &Self| {
            (account.held.fetch_add(bytes, Relaxed) + bytes) * 4 <= account.limit * quarters
        };
        fits(self) & self.whole.as_deref().is_none_or(fits)
    }

    fn subtract(&self, bytes: usize) {
        self.held.fetch_sub(bytes, Relaxed);
        if let Some(whole) = &self.whole {
            whole.held.fetch_sub(bytes, Relaxed);
        }
    }
}

/// Bytes that an account pays for until this is dropped.
pub struct Charge {
    account: Arc<Account>,
    bytes: usize,
}

impl Charge {
    pub fn nothing(account: &Arc<Account>) -> Self {
        Self { account: account.clone(), bytes: 0 }
    }

    /// Charges for a socket or a connection, or fails with `NOBUFS`.
    pub fn new(account: &Arc<Account>, bytes: usize) -> Result<Self> {
        let charge = Self { account: account.clone(), bytes };
        account.add(bytes, 4).then_some(charge).ok_or(Error::NOBUFS)
    }

    pub fn account(&self) -> &Arc<Account> {
        &self.account
    }

    /// Charges for data, if there is room. Data leaves a quarter of a limit for new sockets.
    pub(super) fn grow(&mut self, bytes: usize) -> bool {
        self.bytes += bytes;
        let fits = self.account.add(bytes, 3);
        if !fits {
            self.shrink(bytes);
        }
        fits
    }

    /// Charges whether or not there is room.
    pub(super) fn force(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.account.add(bytes, 4);
    }

    pub(super) fn shrink(&mut self, bytes: usize) {
        self.bytes -= bytes;
        self.account.subtract(bytes);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.account.subtract(self.bytes);
    }
}
