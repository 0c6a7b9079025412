//! Fetches what a build or a run needs, the first time that it is needed.
//!
//! Once the [`cache`] is warm, every function here only looks at a few files.

mod apt;
pub mod cache;
pub(crate) mod container;
mod disk;
mod firmware;
mod guest;
mod host;
mod linux;
mod packages;
mod pi;
mod qemu;
pub mod rust;
mod source;

pub use disk::{Staging, packages_image, root_image};
pub use firmware::{NORMAL_WORLD_ADDRESS, trusted_firmware};
pub use guest::{busybox, busybox_applets, lmbench, nft};
pub use host::{c_compiler, e2fsprogs, host_tool, system_tool, tmux};
pub use linux::{Linux, Needs, linux_kernel};
pub use packages::{PackageName, UnknownPackage, packages};
pub use pi::{PI_DEVICE_TREE, pi_firmware};
pub use qemu::qemu;
pub use source::copy_source;
