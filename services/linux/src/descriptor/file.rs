//! Open files: what they are, their status flags, and their end.

use super::{Kind, Label, Object, Polling, Served};
use crate::Server;
use crate::events::Owner;
use core::ops::Deref;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32};
use linux_raw_sys::general as linux;
use mortise_fallible::{Arc, Last};
use mortise_service::{Context, Error, Handle, Mutex, Result};

bitflags::bitflags! {
    /// The flags of `open`. Those that only matter while a path is looked up have no name here.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct OpenFlags: u32 {
        /// One of the two bits of the access mode. With neither, the file is only for reading.
        const WRITE_ONLY = linux::O_WRONLY;
        /// The other.
        const READ_WRITE = linux::O_RDWR;
        /// Writes go to the end.
        const APPEND = linux::O_APPEND;
        /// Fail with `AGAIN` rather than wait.
        const NONBLOCK = linux::O_NONBLOCK;
        /// The owner is signalled when the file gets ready.
        const ASYNC = linux::FASYNC;
        /// Leave the time of last access alone.
        const NO_ACCESS_TIME = linux::O_NOATIME;
        /// Offsets have 64 bits, which is so for everything opened by name.
        const LARGE = linux::O_LARGEFILE;
        /// The file only names a node.
        const PATH = linux::O_PATH;
        /// A terminal is not to become the controlling one.
        const NO_CONTROL = linux::O_NOCTTY;
        /// The new descriptor is closed by `exec`.
        const CLOSE_ON_EXEC = linux::O_CLOEXEC;
    }
}

impl OpenFlags {
    /// What `F_SETFL` changes in any file.
    pub const CHANGEABLE: Self = Self::APPEND.union(Self::NONBLOCK).union(Self::NO_ACCESS_TIME);

    /// What an open file does not remember.
    const PASSING: Self = Self::from_bits_retain(
        linux::O_CREAT
            | linux::O_EXCL
            | linux::O_TRUNC
            | linux::O_NOCTTY
            | linux::O_CLOEXEC
            | linux::FASYNC,
    );

    /// The flags of a new file that can be read and written, from a syscall's `bits`. Any that is
    /// not `allowed` gives `INVAL`.
    pub fn for_new(bits: u32, allowed: Self) -> Result<Self> {
        let flags = Self::from_bits_retain(bits);
        if allowed.contains(flags) { Ok(flags | Self::READ_WRITE) } else { Err(Error::INVAL) }
    }

    /// Whether the access mode allows reading.
    pub fn reads(self) -> bool {
        !self.intersects(Self::WRITE_ONLY | Self::PATH)
    }

    /// Whether the access mode allows writing.
    pub fn writes(self) -> bool {
        self.contains(Self::WRITE_ONLY) != self.contains(Self::READ_WRITE)
            && !self.contains(Self::PATH)
    }
}

/// The part of an open file that a [`WeakFile`] keeps.
struct Remains {
    object: Object,
    /// Set before anything of the object is given up.
    closed: AtomicBool,
    owner: Mutex<Owner>,
}

/// A reference that does not keep a file open. It is good only for asking about readiness.
pub struct WeakFile(Arc<Remains>);

impl WeakFile {
    pub fn kind(&self) -> &dyn Kind {
        self.0.object.kind()
    }

    pub fn is_closed(&self) -> bool {
        self.0.closed.load(SeqCst)
    }

    pub fn owner(&self) -> &Mutex<Owner> {
        &self.0.owner
    }

    /// Whether it refers to `file`.
    pub fn is(&self, file: &OpenFile) -> bool {
        Arc::ptr_eq(&self.0, &file.remains)
    }
}

/// An open file description.
pub struct OpenFile {
    remains: Arc<Remains>,
    through: Option<Handle>,
    flags: AtomicU32,
    pub polling: Polling,
}

impl OpenFile {
    /// What it is.
    pub fn object(&self) -> &Object {
        &self.remains.object
    }

    /// A reference that does not keep it open.
    pub fn downgrade(&self) -> WeakFile {
        WeakFile(self.remains.clone())
    }

    /// How it behaves.
    #[inline]
    pub fn kind(&self) -> &dyn Kind {
        self.object().kind()
    }

    /// The handle in `fs` of the file itself, or of the node that it was opened through. A file
    /// without one has a [`Kind::label`].
    pub fn node(&self) -> Option<Handle> {
        match self.object() {
            Object::File(opened) => Some(opened.handle),
            _ => self.through,
        }
    }

    /// Its access mode and status flags.
    pub fn flags(&self) -> OpenFlags {
        OpenFlags::from_bits_retain(self.flags.load(Relaxed))
    }

    /// Sets the flags in `mask` as they are in `flags`, in one step.
    pub fn change_flags(&self, mask: OpenFlags, flags: OpenFlags) {
        let change = |old| Some(old & !mask.bits() | (flags & mask).bits());
        let _ = self.flags.fetch_update(Relaxed, Relaxed, change);
    }

    /// Whom it signals. The lock is taken last.
    pub fn owner(&self) -> &Mutex<Owner> {
        &self.remains.owner
    }

    /// Whether it carries plain bytes, as an `eventfd` and its like do not.
    pub fn holds_bytes(&self) -> bool {
        self.node().is_some() || !matches!(self.kind().label(), Label::Anonymous(_))
    }
}

/// A reference to an open file. Dropping the last one closes the file in its service.
pub struct FileRef {
    /// Empty only while this is being taken apart.
    file: Option<Arc<OpenFile>>,
    shim: &'static Server,
    cx: Context,
}

impl FileRef {
    /// Makes an open file of `object`, and of the handle in `fs` that it was opened `through`
    /// unless it is an [`Object::File`]. It owns both from here on, and closes them on failure.
    pub fn new(
        shim: &'static Server,
        cx: &Context,
        object: Object,
        through: Option<Handle>,
        flags: OpenFlags,
    ) -> Result<Self> {
        let served = object.kind().served(shim);
        let polling = object.kind().polling();
        let flags = AtomicU32::new(flags.difference(OpenFlags::PASSING).bits());
        let file =
            Arc::new(Remains { object, closed: AtomicBool::new(false), owner: Mutex::default() })
                .and_then(|remains| Arc::new(OpenFile { remains, through, flags, polling }));
        Ok(Self::adopt(shim, cx, file.inspect_err(|_| close_handles(shim, cx, served, through))?))
    }

    /// Takes back a reference that [`FileRef::share`] gave out.
    pub fn adopt(shim: &'static Server, cx: &Context, file: Arc<OpenFile>) -> Self {
        Self { file: Some(file), shim, cx: *cx }
    }

    /// Another reference, to keep beyond this call. It must end in [`FileRef::adopt`].
    pub fn share(&self) -> Arc<OpenFile> {
        self.arc().clone()
    }

    fn arc(&self) -> &Arc<OpenFile> {
        self.file.as_ref().expect("only `drop` empties a reference")
    }
}

impl Deref for FileRef {
    type Target = OpenFile;

    fn deref(&self) -> &OpenFile {
        self.arc()
    }
}

impl Drop for FileRef {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn end(last: Last<OpenFile>, shim: &'static Server, cx: &Context) {
            let file = last.into_inner();
            file.remains.closed.store(true, SeqCst);
            file.kind().close(shim, cx);
            close_handles(shim, cx, file.kind().served(shim), file.through);
        }

        if let Some(last) = self.file.take().and_then(Arc::into_last) {
            // A copy, so that the reference can live in registers until then.
            end(last, self.shim, &{ self.cx });
        }
    }
}

/// Closing fails only if the service has died, and the handle with it.
pub(super) fn close(cx: &Context, served: Option<Served>) {
    let _ = served.map(|Served { service, opened }| service.close(cx, opened.handle));
}

fn close_handles(shim: &Server, cx: &Context, served: Option<Served>, through: Option<Handle>) {
    close(cx, served);
    let _ = through.map(|handle| shim.peers.fs.close(cx, handle));
}
