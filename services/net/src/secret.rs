//! Numbers that others must not be able to guess.

use core::hash::{Hash, Hasher};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use mortise_service::Context;
use siphasher::sip::SipHasher13;

pub struct Secret {
    key: [AtomicU64; 2],
    draws: AtomicU64,
}

impl Secret {
    /// One that only differs from boot to boot, until it is seeded.
    pub fn new(cx: &Context) -> Self {
        Self { key: [cx.now().0, cx.date().as_nanos() as u64].map(AtomicU64::new), draws: 0.into() }
    }

    pub fn seed(&self, bytes: [u8; 32]) {
        for (word, key) in bytes.as_chunks().0.iter().zip(self.key.iter().cycle()) {
            key.fetch_xor(u64::from_ne_bytes(*word), Relaxed);
        }
    }

    /// The same number for the same `value`.
    pub fn hash(&self, value: impl Hash) -> u64 {
        let [first, second] = self.key.each_ref().map(|key| key.load(Relaxed));
        let mut hasher = SipHasher13::new_with_keys(first, second);
        value.hash(&mut hasher);
        hasher.finish()
    }

    /// Another number each time.
    pub fn draw(&self) -> u64 {
        self.hash(self.draws.fetch_add(1, Relaxed))
    }
}
