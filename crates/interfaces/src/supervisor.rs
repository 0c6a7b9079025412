//! The supervisor's files, which appear under `/proc/mortise`.

use crate::stream::{Opened, Stream};
use mortise_service::{Context, Result, Wire, interface};

/// One of the supervisor's files. `docs/svcctl.md` gives their formats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Report {
    /// A line for each service.
    Services,
    /// The kernel's counts.
    Stats,
    /// The system log.
    Log,
    /// Takes a command in one write, and gives its answer to the reads that follow.
    Control,
}

/// Reports on services, and takes commands about them.
#[interface]
pub trait Supervisor: Stream {
    /// Opens a file, which shows the system as it is at this moment. Opening
    /// [`Report::Control`] fails with `ACCES` unless the caller is root.
    fn open(&self, cx: &Context, report: Report) -> Result<Opened>;
}
