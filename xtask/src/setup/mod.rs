//! Fetches what a build or a run needs, the first time that it is needed.
//!
//! Once the [`cache`] is warm, every function here only looks at a few files.

mod apt;
pub mod cache;
mod guest;
mod host;
mod packages;
mod qemu;
pub mod rust;

pub use guest::{busybox, busybox_applets, linux_kernel};
pub use host::{c_compiler, tmux};
pub use packages::{PackageName, packages};
pub use qemu::qemu;
