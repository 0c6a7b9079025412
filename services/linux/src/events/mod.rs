//! Files that exist to be waited for. They live in the shim, and no call to a service is made to
//! read or poll one. [`Herald`] waits on a program's behalf.

mod counter;
mod epoll;
mod herald;
mod interests;
mod nesting;
mod signals;
mod timer;

pub use counter::{Counter, Taking};
pub use epoll::{Epoll, Event, Operation};
pub use herald::{Herald, Owner, Target};
pub use nesting::Nesting;
pub use signals::SignalReader;
pub use timer::{Clock, Expiry, Setting, Timer};

use crate::descriptor::Kind;
use crate::io::wait::AT_ONCE;
use crate::io::watch::Watch;
use crate::io::{self, Buffer, Transfer};
use crate::task::Task;
use mortise_service::{Error, Readiness, Result};
use zerocopy::{Immutable, IntoBytes};

/// Reads one record of a fixed size from `take`, which fails with `AGAIN` while there is none.
/// As on Linux, a record that cannot be copied out is lost.
fn read_record<T: IntoBytes + Immutable>(
    task: &Task,
    file: &dyn Kind,
    transfer: Transfer,
    buffers: &[Buffer],
    mut take: impl FnMut() -> Result<T>,
) -> Result<usize> {
    if io::total_bytes(buffers) < size_of::<T>() {
        return Err(Error::INVAL);
    }
    let mut watch = Watch::new();
    loop {
        match take() {
            Err(Error::AGAIN) if transfer.deadline != AT_ONCE => {
                if file.watch(task, &mut watch)?.contains(Readiness::READABLE) {
                    watch.clear();
                } else {
                    watch.sleep(task, transfer.deadline)?;
                }
            }
            record => return io::scatter(task, buffers, 0, record?.as_bytes()),
        }
    }
}
