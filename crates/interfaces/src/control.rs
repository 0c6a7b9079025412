//! The control messages of `sendmsg` and `recvmsg`, in Linux's layout.

use mortise_service::{Error, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The most bytes of control messages that a service takes or gives with one message.
pub const MAX_CONTROL_BYTES: usize = 512;

/// `struct cmsghdr`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    /// It includes the header, but not the padding that follows the data.
    pub length: usize,
    /// The protocol.
    pub level: u32,
    /// The protocol's number for it.
    pub kind: u32,
}

/// The size of a [`Header`].
pub const HEADER_BYTES: usize = size_of::<Header>();

/// One control message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message<'a> {
    /// The protocol.
    pub level: u32,
    /// The protocol's number for it.
    pub kind: u32,
    /// What follows the header.
    pub data: &'a [u8],
}

/// The messages in `bytes`. One whose length is wrong gives `INVAL`, and is the last.
pub fn messages(mut bytes: &[u8]) -> impl Iterator<Item = Result<Message<'_>>> {
    core::iter::from_fn(move || {
        let all = core::mem::take(&mut bytes);
        let (Header { length, level, kind }, _) = Header::read_from_prefix(all).ok()?;
        let Some(data) = all.get(HEADER_BYTES..length) else { return Some(Err(Error::INVAL)) };
        bytes = all.get(length.next_multiple_of(align_of::<Header>())..).unwrap_or_default();
        Some(Ok(Message { level, kind, data }))
    })
}

impl Message<'_> {
    /// Writes it at the start of `into`, and returns its size with padding, if that fits.
    pub fn encode(&self, into: &mut [u8]) -> Option<usize> {
        let length = HEADER_BYTES + self.data.len();
        let space = into.get_mut(..length.next_multiple_of(align_of::<Header>()))?;
        space.fill(0);
        Header { length, level: self.level, kind: self.kind }.write_to_prefix(space).ok()?;
        space[HEADER_BYTES..length].copy_from_slice(self.data);
        Some(space.len())
    }
}
