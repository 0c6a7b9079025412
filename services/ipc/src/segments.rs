//! What is remembered of a segment of shared memory. Its pages are a file's, in `fs`.

use mortise_interfaces::ipc::{Detail, Storage};
use mortise_interfaces::processes::Pid;

/// `SHM_DEST`: the bit of a mode that marks a segment as removed.
pub const REMOVED: u16 = 0o1000;
/// `SHM_LOCKED`.
pub const LOCKED: u16 = 0o2000;

#[derive(Default)]
pub struct Segment {
    pub attached: u64,
    pub detached: u64,
    pub maker: Pid,
    pub last_user: Pid,
    pub storage: Option<Storage>,
}

impl Segment {
    pub fn detail(&self, bytes: u64) -> Detail {
        let Self { attached, detached, maker, last_user, storage } = *self;
        Detail::Segment { bytes, attached, detached, maker, last_user, storage }
    }
}
