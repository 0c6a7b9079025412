//! Extended attributes. Each operation has a syscall for a path, for a symbolic link itself, and
//! for a descriptor.

use crate::descriptor::Fd;
use crate::io::within;
use crate::paths::{PathBuffer, Reached};
use crate::task::Task;
use crate::user::UserAddr;
use linux_raw_sys::general as linux;
use mortise_interfaces::files::{Answer, Files, Lookup, MAX_NAME_BYTES, MAX_XATTR_BYTES, View};
use mortise_interfaces::volumes::Expect;
use mortise_service::{Error, Result, Wire};

/// The file that a syscall is about.
#[derive(Clone, Copy)]
enum Subject {
    Path(UserAddr),
    Link(UserAddr),
    Open(Fd),
}

impl Subject {
    /// Makes `call`, which may copy to or from the program, with the file's path.
    fn call<T: Wire>(
        self,
        task: &Task,
        call: impl Fn(&dyn Files, View, &[u8], Lookup) -> Result<Answer<T>>,
    ) -> Result<Reached<T>> {
        let mut buffer = PathBuffer::new();
        let (start, path, lookup) = match self {
            Self::Path(path) => (Fd::CWD, buffer.read(task, path)?, Lookup::FOLLOW),
            Self::Link(path) => (Fd::CWD, buffer.read(task, path)?, Lookup::empty()),
            Self::Open(fd) => task.file(fd).map(|_| (fd, &b""[..], Lookup::EMPTY))?,
        };
        task.at(start, path, lookup, |fs, view| task.with_paging(|| call(fs, view, path, lookup)))
    }
}

/// Defines the three syscalls of each operation.
macro_rules! syscalls {
    ($($operation:ident($($name:ident: $type:ty),*) -> $result:ty: $path:ident $link:ident $open:ident;)*) => {$(
        pub fn $path(task: &mut Task, path: UserAddr, $($name: $type),*) -> Result<$result> {
            $operation(task, Subject::Path(path), $($name),*)
        }

        pub fn $link(task: &mut Task, path: UserAddr, $($name: $type),*) -> Result<$result> {
            $operation(task, Subject::Link(path), $($name),*)
        }

        pub fn $open(task: &mut Task, fd: Fd, $($name: $type),*) -> Result<$result> {
            $operation(task, Subject::Open(fd), $($name),*)
        }
    )*};
}

syscalls! {
    get(name: UserAddr, into: UserAddr, room: usize) -> usize: getxattr lgetxattr fgetxattr;
    list(into: UserAddr, room: usize) -> usize: listxattr llistxattr flistxattr;
    set(name: UserAddr, value: UserAddr, bytes: usize, flags: u32) -> (): setxattr lsetxattr fsetxattr;
    remove(name: UserAddr) -> (): removexattr lremovexattr fremovexattr;
}

type NameBuffer = [u8; MAX_NAME_BYTES + 1];

fn read_name<'a>(task: &Task, name: UserAddr, buffer: &'a mut NameBuffer) -> Result<&'a [u8]> {
    match task.read_path(name, buffer) {
        Ok([]) | Err(Error::NAMETOOLONG) => Err(Error::RANGE),
        name => name,
    }
}

/// Checks a length that was asked for with `room`, or with none.
fn length(bytes: usize, room: usize) -> Result<usize> {
    within(bytes, if room == 0 { i32::MAX as usize } else { room })
}

fn get(task: &Task, file: Subject, name: UserAddr, into: UserAddr, room: usize) -> Result<usize> {
    let mut buffer = [0; _];
    let (name, room) = (read_name(task, name, &mut buffer)?, room.min(MAX_XATTR_BYTES));
    let bytes = file.call(task, |fs, view, path, lookup| {
        fs.get_xattr(&task.cx, view, path, lookup, name, into.sink(room))
    })?;
    length(bytes.or(Error::NODATA)?, room)
}

fn list(task: &Task, file: Subject, into: UserAddr, room: usize) -> Result<usize> {
    let room = room.min(MAX_XATTR_BYTES);
    let bytes = file.call(task, |fs, view, path, lookup| {
        fs.list_xattrs(&task.cx, view, path, lookup, into.sink(room))
    })?;
    if let Reached::Done(bytes) = bytes { length(bytes, room) } else { Ok(0) }
}

fn set(
    task: &Task,
    file: Subject,
    name: UserAddr,
    value: UserAddr,
    bytes: usize,
    flags: u32,
) -> Result<()> {
    let expect = match flags {
        0 => Expect::Any,
        linux::XATTR_CREATE => Expect::Absent,
        linux::XATTR_REPLACE => Expect::Present,
        _ => return Err(Error::INVAL),
    };
    let mut buffer = [0; _];
    let name = read_name(task, name, &mut buffer)?;
    if bytes > MAX_XATTR_BYTES {
        return Err(Error::TOOBIG);
    }
    file.call(task, |fs, view, path, lookup| {
        fs.set_xattr(&task.cx, view, path, lookup, name, value.source(bytes), expect)
    })?
    .or(Error::PERM)
}

fn remove(task: &Task, file: Subject, name: UserAddr) -> Result<()> {
    let mut buffer = [0; _];
    let name = read_name(task, name, &mut buffer)?;
    file.call(task, |fs, view, path, lookup| fs.remove_xattr(&task.cx, view, path, lookup, name))?
        .or(Error::PERM)
}
