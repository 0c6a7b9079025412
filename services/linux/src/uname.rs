//! What the system calls itself.

use mortise_service::{Mutex, Short};

/// The longest name.
pub const FIELD_BYTES: usize = 64;

/// Programs choose their behaviour by this name and by [`RELEASE`], so both describe the ABI.
pub const SYSTEM: &str = "Linux";
pub const RELEASE: &str = "6.12.0-mortise";
pub const VERSION: &str = concat!("#1 SMP Mortise ", env!("CARGO_PKG_VERSION"));

pub type Field = Short<FIELD_BYTES>;

/// The names that root can change.
pub struct Names {
    pub host: Mutex<Field>,
    pub domain: Mutex<Field>,
}

impl Default for Names {
    fn default() -> Self {
        // Programs look their own host up, and this is the name in the root's `/etc/hosts`.
        Self { host: Mutex::new(Field::new(b"mortise")), domain: Mutex::new(Field::new(b"(none)")) }
    }
}
