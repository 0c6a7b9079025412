//! Open files: what they are, their status flags, and their end.

use crate::Server;
use core::ops::Deref;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;
use linux_raw_sys::general as linux;
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::pipes::Pipes;
use mortise_interfaces::stream::{Opened, Position, Seek};
use mortise_service::{Context, Error, Handle, Mutex, Result, Sink};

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
    /// What `F_SETFL` changes.
    const CHANGEABLE: Self = Self::APPEND.union(Self::NONBLOCK).union(Self::NO_ACCESS_TIME);

    /// What an open file does not remember.
    const PASSING: Self = Self::from_bits_retain(
        linux::O_CREAT | linux::O_EXCL | linux::O_TRUNC | linux::O_NOCTTY | linux::O_CLOEXEC,
    );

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

/// What an open file is.
pub enum Object {
    /// Anything that `fs` serves itself.
    File(Opened),
    /// An end of a pipe or FIFO.
    Pipe(PipeEnd),
    /// The console. [`crate::terminal`] holds the one handle, so that it can be replaced.
    Terminal,
    /// One of the supervisor's files.
    Report(Opened),
    /// `/dev/random` or `/dev/urandom`.
    Random,
    /// Text that the shim made for `/proc`.
    Snapshot(Snapshot),
}

/// An open end of a pipe.
#[derive(Clone, Copy)]
pub struct PipeEnd {
    /// The instance of the service that holds the pipe.
    pub service: &'static dyn Pipes,
    pub opened: Opened,
    /// The inode number, which no pipe of either instance shares.
    pub pipe: u64,
}

/// Text as it was when its file was opened, and an offset in it.
pub struct Snapshot {
    text: Vec<u8>,
    offset: Mutex<u64>,
}

impl Snapshot {
    /// `text`, to be read from its start.
    pub fn new(text: Vec<u8>) -> Self {
        Self { text, offset: Mutex::new(0) }
    }

    /// Reads as [`Stream::read`](mortise_interfaces::stream::Stream::read) does.
    pub fn read(&self, cx: &Context, position: Position, into: Sink<'_>) -> Result<usize> {
        let mut offset = self.offset.lock(cx);
        let start = if let Position::At(start) = position { start } else { *offset };
        let rest = self.text.get(start as usize..).unwrap_or_default();
        let wanted = rest.len().min(into.len());
        let count = cx.copy(into, rest);
        if count == 0 && wanted != 0 {
            return Err(Error::FAULT);
        }
        if position == Position::Current {
            *offset += count as u64;
        }
        Ok(count)
    }

    /// Moves the offset. As in Linux's `/proc`, the text has no end to seek from.
    pub fn seek(&self, cx: &Context, to: Seek) -> Result<u64> {
        let mut offset = self.offset.lock(cx);
        let target = match to {
            Seek::Start(target) => Some(target),
            Seek::Current(distance) => offset.checked_add_signed(distance),
            Seek::End(_) | Seek::Data(_) | Seek::Hole(_) => None,
        };
        *offset = target.filter(|&target| i64::try_from(target).is_ok()).ok_or(Error::INVAL)?;
        Ok(*offset)
    }
}

/// An open file description.
pub struct OpenFile {
    object: Object,
    through: Option<Handle>,
    flags: AtomicU32,
}

impl OpenFile {
    /// What it is.
    pub fn object(&self) -> &Object {
        &self.object
    }

    /// The handle in `fs` of the file itself, or of the node that it was opened through. Only a
    /// pipe without a name has none.
    pub fn node(&self) -> Option<Handle> {
        match self.object {
            Object::File(opened) => Some(opened.handle),
            _ => self.through,
        }
    }

    /// Its access mode and status flags.
    pub fn flags(&self) -> OpenFlags {
        OpenFlags::from_bits_retain(self.flags.load(Relaxed))
    }

    /// Takes over those of `flags` that can change while a file is open.
    pub fn set_flags(&self, flags: OpenFlags) {
        let fixed = self.flags().difference(OpenFlags::CHANGEABLE);
        self.flags.store((fixed | flags & OpenFlags::CHANGEABLE).bits(), Relaxed);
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
        let handles = Handles::of(&object, through);
        let flags = AtomicU32::new(flags.difference(OpenFlags::PASSING).bits());
        let file = Arc::new(OpenFile { object, through, flags });
        Ok(Self::adopt(shim, cx, file.inspect_err(|_| handles.close(shim, cx))?))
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
    fn drop(&mut self) {
        if let Some(file) = self.file.take().and_then(Arc::into_inner) {
            Handles::of(&file.object, file.through).close(self.shim, &self.cx);
        }
    }
}

/// What an open file holds in services.
#[derive(Default)]
struct Handles {
    fs: Option<Handle>,
    pipe: Option<PipeEnd>,
    supervisor: Option<Handle>,
}

impl Handles {
    fn of(object: &Object, through: Option<Handle>) -> Self {
        let node = Self { fs: through, ..Self::default() };
        match object {
            Object::File(opened) => Self { fs: Some(opened.handle), ..node },
            Object::Pipe(end) => Self { pipe: Some(*end), ..node },
            Object::Report(opened) => Self { supervisor: Some(opened.handle), ..node },
            Object::Terminal | Object::Random | Object::Snapshot(_) => node,
        }
    }

    /// Closing fails only if the service has died, and the handle with it.
    fn close(&self, shim: &Server, cx: &Context) {
        let _ = self.pipe.map(|end| end.service.close(cx, end.opened.handle));
        let _ = self.supervisor.map(|handle| shim.peers.supervisor.close(cx, handle));
        let _ = self.fs.map(|handle| shim.peers.fs.close(cx, handle));
    }
}
