//! The names in `/dev/pts` and `/sys` that come and go with what they stand for.

use mortise_service::{Context, Result, interface};

/// The major number of the pseudo-terminals in `/dev/pts`. Each one's minor is its name.
pub const TERMINAL_MAJOR: u32 = 136;

/// Every mount of `devpts` shows one tree, and so does every mount of `sysfs`.
#[interface]
pub trait Nodes {
    /// Adds the node of pseudo-terminal `number` to `devpts`, for the caller's user alone. It
    /// fails with `EXIST` if there is one.
    fn add_terminal(&self, cx: &Context, number: u32) -> Result<()>;

    /// Removes it, or fails with `NOENT`. Files that were opened through it stay open.
    fn remove_terminal(&self, cx: &Context, number: u32) -> Result<()>;

    /// Adds the directory of processor `core` to `sysfs`.
    fn add_processor(&self, cx: &Context, core: u32) -> Result<()>;
}
