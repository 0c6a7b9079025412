//! Runs many tasks of a native program on few threads, and makes their calls without traps.
//!
//! A task's call goes into a queue that the program shares with the runner's workers, and the thread
//! goes on to another task. While there is work, neither side enters the kernel to find it.
//!
//! ```no_run
//! use mortise_executor::{Result, accept, read, run, spawn, write};
//!
//! async fn echo(socket: i32) -> Result<()> {
//!     while let bytes = read(socket, 4096).await? && !bytes.is_empty() {
//!         write(socket, bytes).await?;
//!     }
//!     Ok(())
//! }
//!
//! # let listener = 3;
//! run(2, async move {
//!     while let Ok(socket) = accept(listener).await {
//!         spawn(echo(socket)).detach();
//!     }
//! });
//! ```
//!
//! Descriptors are the POSIX library's, which also opens and closes them.

#![no_std]

extern crate alloc;

mod call;
mod io;
mod queue;
mod threads;
mod timers;

pub use async_task::Task;
pub use io::{accept, connect, flush, read, read_at, write, write_at};
pub use mortise_service::{Error, Result};
pub use queue::{Counts, counts};
pub use threads::{run, spawn};
pub use timers::{sleep, timeout};
