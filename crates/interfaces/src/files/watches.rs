//! Being told of changes to files, as by Linux's `inotify`.

use super::{Answer, Lookup, View};
use crate::stream::Opened;
use mortise_service::{Context, Handle, Result, interface, wire_flags};

bitflags::bitflags! {
    /// What has happened to a file, or how to watch one. The bits are Linux's `IN_*`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Events: u32 {
        /// It was read.
        const ACCESS = 1;
        /// It was written.
        const MODIFY = 2;
        /// Its attributes changed.
        const ATTRIBUTES = 4;
        /// It was closed by somebody who could write it.
        const CLOSE_WRITE = 8;
        /// It was closed by anybody else.
        const CLOSE_READ = 0x10;
        /// It was opened.
        const OPEN = 0x20;
        /// A name was moved out of it.
        const MOVED_FROM = 0x40;
        /// A name was moved into it.
        const MOVED_TO = 0x80;
        /// A name was made in it.
        const CREATE = 0x100;
        /// A name was removed from it.
        const DELETE = 0x200;
        /// It is no more.
        const DELETE_SELF = 0x400;
        /// It was moved.
        const MOVE_SELF = 0x800;
        /// Its volume was unmounted.
        const UNMOUNT = 0x2000;
        /// Events were lost.
        const OVERFLOW = 0x4000;
        /// The watch has ended.
        const IGNORED = 0x8000;
        /// Watch it only if it is a directory.
        const ONLY_DIRECTORY = 0x100_0000;
        /// Watch a symbolic link itself.
        const NO_FOLLOW = 0x200_0000;
        /// Leave out what happens through names that have been removed.
        const NOT_UNLINKED = 0x400_0000;
        /// Fail with `EXIST` if it is being watched.
        const ONLY_NEW = 0x1000_0000;
        /// Add to what it is being watched for.
        const ADD = 0x2000_0000;
        /// The event is about a directory.
        const DIRECTORY = 0x4000_0000;
        /// End the watch with its first event.
        const ONCE = 0x8000_0000;
    }
}

wire_flags!(Events);

impl Events {
    /// How many a queue holds. Further ones are lost, and one more says so.
    pub const MAX_QUEUED: usize = 16384;
    /// How many watches can feed a queue.
    pub const MAX_WATCHES: usize = 65536;
}

/// Queues of events. A queue is a [`Stream`](crate::stream::Stream) of `struct inotify_event`.
#[interface]
pub trait Watches {
    /// Makes a queue.
    fn open_queue(&self, cx: &Context) -> Result<Opened>;

    /// Watches a file that the caller may read, and returns the number of the watch.
    fn watch(
        &self,
        cx: &Context,
        queue: Handle,
        view: View,
        path: &[u8],
        lookup: Lookup,
        events: Events,
    ) -> Result<Answer<i32>>;

    /// Ends a watch, or fails with `INVAL`.
    fn unwatch(&self, cx: &Context, queue: Handle, watch: i32) -> Result<()>;
}
