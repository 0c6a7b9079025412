//! Character devices that a driver serves, with Linux's requests.

use crate::files::DeviceNumber;
use crate::stream::{Opened, Stream};
use mortise_service::{Context, Handle, Result, Short, Source, Wire, interface};

/// A name in `/dev`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct DeviceNode {
    /// The name.
    pub name: Short<24>,
    /// The directory of `/sys` that lists its kind, such as `class/misc`.
    pub listed_in: Short<24>,
    /// What opening it leads to.
    pub number: DeviceNumber,
}

/// The shim asks every service that provides `characters` for its nodes, once, before init starts.
#[interface]
pub trait Characters: Stream {
    /// Describes its nodes, from 0 on, and gives `None` after the last.
    fn node(&self, cx: &Context, index: usize) -> Result<Option<DeviceNode>>;

    /// Opens a device, or fails with `NXIO` if it is not this driver's.
    fn open(&self, cx: &Context, number: DeviceNumber) -> Result<Opened>;

    /// Serves an `ioctl` that opens another file, after [`Stream::control`] has answered `NOTTY`.
    /// The new descriptor goes in the last four bytes of the argument.
    fn open_by_request(
        &self,
        cx: &Context,
        file: Handle,
        request: u32,
        argument: Source<'_>,
    ) -> Result<Opened>;
}
