//! The names in `/dev`, `/sys` and `cgroup2` that come and go with what they stand for.

use crate::characters::DeviceNode;
use mortise_service::{Context, Result, Sink, Wire, interface, wire_flags};

/// The major number of the pseudo-terminals in `/dev/pts`. Each one's minor is its name.
pub const TERMINAL_MAJOR: u32 = 136;

/// Names a control group, which is a directory of `cgroup2`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Wire)]
pub struct GroupId {
    /// No other group has it at the same time. The root's is zero.
    pub slot: u8,
    /// Tells it from the groups that had the slot before.
    pub serial: u64,
}

bitflags::bitflags! {
    /// What can be shared out among control groups.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Controllers: u8 {
        /// Processor time.
        const CPU = 1;
        /// Frames.
        const MEMORY = 2;
        /// Threads.
        const PIDS = 4;
    }
}

wire_flags!(Controllers);

/// A control group's place in the tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct GroupFacts {
    /// The root is its own.
    pub parent: GroupId,
    /// Those that its parent has enabled.
    pub available: Controllers,
    /// Those of them that it has enabled for its children.
    pub enabled: Controllers,
    /// The length of its path from the root.
    pub path_bytes: usize,
}

/// Every mount of `devpts` shows one tree, and so does every mount of `sysfs` and of `cgroup2`. A
/// request about a control group that has been removed fails with `NODEV`.
#[interface]
pub trait Nodes {
    /// Adds the node of pseudo-terminal `number` to `devpts`, for the caller's user alone. It
    /// fails with `EXIST` if there is one.
    fn add_terminal(&self, cx: &Context, number: u32) -> Result<()>;

    /// Removes it, or fails with `NOENT`. Files that were opened through it stay open.
    fn remove_terminal(&self, cx: &Context, number: u32) -> Result<()>;

    /// Adds a driver's character device to `/dev`, for root alone, or fails with `EXIST`.
    fn add_character(&self, cx: &Context, node: DeviceNode) -> Result<()>;

    /// Adds the directory of processor `core` to `sysfs`.
    fn add_processor(&self, cx: &Context, core: u32) -> Result<()>;

    /// Describes a control group, and writes as much of its path as fits.
    fn describe_group(&self, cx: &Context, group: GroupId, path: Sink<'_>) -> Result<GroupFacts>;

    /// Says whether a group has processes of its own, and so cannot be removed. Only the root may
    /// have both those and controllers enabled; for another the error is `BUSY`.
    fn occupy_group(&self, cx: &Context, group: GroupId, is_occupied: bool) -> Result<()>;

    /// Sets which controllers a group enables for its children, which gain or lose their files. It
    /// fails with `NOENT` for one that is not available, and with `BUSY` if a child has enabled one
    /// that would go, or as [`Nodes::occupy_group`] says.
    fn enable_controllers(&self, cx: &Context, group: GroupId, enabled: Controllers) -> Result<()>;

    /// Gives network interface `index` a name in `class/net` of `sysfs`.
    fn add_interface(&self, cx: &Context, index: u32, name: &[u8]) -> Result<()>;

    /// Removes such a name, or fails with `NOENT`.
    fn remove_interface(&self, cx: &Context, name: &[u8]) -> Result<()>;
}
