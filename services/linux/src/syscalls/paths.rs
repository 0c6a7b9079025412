//! Opening files, and making, moving and removing their names.

use crate::descriptor::{Fd, OpenFlags};
use crate::paths::{PATH_FLAGS, PathBuffer, Reached};
use crate::task::Task;
use crate::user::UserAddr;
use core::fmt::Write;
use linux_raw_sys::general as linux;
use mortise_interfaces::files::{Collision, DeviceNumber, FileKind, Lookup, Removal};
use mortise_interfaces::processes::Privileges;
use mortise_service::{Error, Result, Short};

/// For a path whose last name is not looked up, but made or removed.
const NAME: Lookup = Lookup::empty();

pub fn openat(task: &mut Task, directory: Fd, path: UserAddr, flags: u32, mode: u16) -> Result<Fd> {
    let flags = OpenFlags::from_bits_retain(flags);
    let file = task.open(directory, PathBuffer::new().read(task, path)?, flags, mode)?;
    task.install(&file, flags.into())
}

pub fn openat2(
    task: &mut Task,
    directory: Fd,
    path: UserAddr,
    how: UserAddr,
    bytes: usize,
) -> Result<Fd> {
    const KNOWN_FLAGS: u64 = 0o37777703;
    const LIMITS: [(u32, Lookup); 5] = [
        (linux::RESOLVE_NO_XDEV, Lookup::ONE_MOUNT),
        (linux::RESOLVE_NO_MAGICLINKS, Lookup::NO_PROCESS_LINKS),
        (linux::RESOLVE_NO_SYMLINKS, Lookup::NO_LINKS),
        (linux::RESOLVE_BENEATH, Lookup::BENEATH.union(Lookup::CONFINED)),
        (linux::RESOLVE_IN_ROOT, Lookup::CONFINED),
    ];
    if bytes < size_of::<linux::open_how>() {
        return Err(Error::INVAL);
    }
    let [flags, mode, resolve]: [u64; 3] = task.read_extensible(how, bytes)?;
    let has = |word: u64, bits: u32| word & u64::from(bits) != 0;
    let modes = if has(flags, linux::O_CREAT | linux::__O_TMPFILE) { 0o7777 } else { 0 };
    if flags & !KNOWN_FLAGS != 0
        || mode & !modes != 0
        || resolve >= 2 * u64::from(linux::RESOLVE_CACHED)
        || has(flags, linux::O_PATH) && has(flags, !PATH_FLAGS)
        || has(resolve, linux::RESOLVE_BENEATH) && has(resolve, linux::RESOLVE_IN_ROOT)
    {
        return Err(Error::INVAL);
    }
    // No walk promises not to wait, so the caller has to ask again without this.
    if has(resolve, linux::RESOLVE_CACHED) {
        return Err(Error::AGAIN);
    }
    let limits: Lookup =
        LIMITS.into_iter().filter_map(|(bit, limit)| has(resolve, bit).then_some(limit)).collect();
    let mut buffer = PathBuffer::new();
    let path = match buffer.read(task, path)? {
        [b'/', ..] if limits.contains(Lookup::BENEATH) => return Err(Error::XDEV),
        path @ [b'/', ..] if limits.contains(Lookup::CONFINED) => {
            path.iter().position(|&byte| byte != b'/').map_or(&b"."[..], |start| &path[start..])
        }
        path => path,
    };
    let flags = OpenFlags::from_bits_retain(flags as u32);
    task.install(&task.open_within(directory, path, limits, flags, mode as u16)?, flags.into())
}

pub fn mkdirat(task: &mut Task, directory: Fd, path: UserAddr, mode: u16) -> Result<()> {
    make(task, directory, path, FileKind::Directory, mode & 0o1777, DeviceNumber::default())
}

pub fn mknodat(
    task: &mut Task,
    directory: Fd,
    path: UserAddr,
    mode: u16,
    device: u32,
) -> Result<()> {
    let kind = match u32::from(mode) & linux::S_IFMT {
        0 | linux::S_IFREG => FileKind::Regular,
        linux::S_IFCHR => FileKind::Character,
        linux::S_IFBLK => FileKind::Block,
        linux::S_IFIFO => FileKind::Fifo,
        linux::S_IFSOCK => FileKind::Socket,
        linux::S_IFDIR => return Err(Error::PERM),
        _ => return Err(Error::INVAL),
    };
    make(task, directory, path, kind, mode, DeviceNumber::decode(device))
}

fn make(
    task: &Task,
    directory: Fd,
    path: UserAddr,
    kind: FileKind,
    mode: u16,
    device: DeviceNumber,
) -> Result<()> {
    let mut buffer = PathBuffer::new();
    let (path, mode) = (buffer.read(task, path)?, mode & !task.paths.umask());
    task.at(directory, path, NAME, |fs, view| fs.make(&task.cx, view, path, kind, mode, device))?
        .or(Error::EXIST)
}

pub fn symlinkat(task: &mut Task, target: UserAddr, directory: Fd, path: UserAddr) -> Result<()> {
    let (mut first, mut second) = (PathBuffer::new(), PathBuffer::new());
    let (target, path) = (first.read(task, target)?, second.read(task, path)?);
    task.at(directory, path, NAME, |fs, view| fs.symlink(&task.cx, view, path, target))?
        .or(Error::EXIST)
}

pub fn linkat(
    task: &mut Task,
    directory: Fd,
    path: UserAddr,
    new_directory: Fd,
    new_path: UserAddr,
    flags: u32,
) -> Result<()> {
    if flags & !(linux::AT_SYMLINK_FOLLOW | linux::AT_EMPTY_PATH) != 0 {
        return Err(Error::INVAL);
    }
    let mut lookup = Lookup::empty();
    lookup.set(Lookup::FOLLOW, flags & linux::AT_SYMLINK_FOLLOW != 0);
    // Otherwise anybody who is handed a descriptor could keep the file for good.
    lookup.set(
        Lookup::EMPTY,
        flags & linux::AT_EMPTY_PATH != 0 && task.credentials.has(Privileges::DAC_READ_SEARCH),
    );
    let (mut first, mut second) = (PathBuffer::new(), PathBuffer::new());
    let (path, new_path) = (first.read(task, path)?, second.read(task, new_path)?);
    task.at_both((directory, path), lookup, (new_directory, new_path), |fs, view, new_start| {
        fs.link(&task.cx, view, path, lookup, new_start, new_path)
    })?
    .or(Error::XDEV)
}

pub fn unlinkat(task: &mut Task, directory: Fd, path: UserAddr, flags: u32) -> Result<()> {
    let what = match flags {
        0 => Removal::File,
        linux::AT_REMOVEDIR => Removal::Directory,
        _ => return Err(Error::INVAL),
    };
    let mut buffer = PathBuffer::new();
    let path = buffer.read(task, path)?;
    task.at(directory, path, NAME, |fs, view| fs.remove(&task.cx, view, path, what))?
        .or(Error::PERM)
}

pub fn renameat(
    task: &mut Task,
    directory: Fd,
    path: UserAddr,
    new_directory: Fd,
    new_path: UserAddr,
) -> Result<()> {
    renameat2(task, directory, path, new_directory, new_path, 0)
}

pub fn renameat2(
    task: &mut Task,
    directory: Fd,
    path: UserAddr,
    new_directory: Fd,
    new_path: UserAddr,
    flags: u32,
) -> Result<()> {
    let collision = match flags {
        0 => Collision::Replace,
        linux::RENAME_NOREPLACE => Collision::Refuse,
        linux::RENAME_EXCHANGE => Collision::Exchange,
        _ => return Err(Error::INVAL),
    };
    let (mut first, mut second) = (PathBuffer::new(), PathBuffer::new());
    let (path, new_path) = (first.read(task, path)?, second.read(task, new_path)?);
    task.at_both((directory, path), NAME, (new_directory, new_path), |fs, view, new_start| {
        fs.rename(&task.cx, view, path, new_start, new_path, collision)
    })?
    .or(Error::XDEV)
}

pub fn readlinkat(
    task: &mut Task,
    directory: Fd,
    path: UserAddr,
    into: UserAddr,
    length: i32,
) -> Result<usize> {
    let length = usize::try_from(length).ok().filter(|&length| length != 0).ok_or(Error::INVAL)?;
    let mut buffer = PathBuffer::new();
    let path = buffer.read(task, path)?;
    let outcome = task.at(directory, path, Lookup::EMPTY, |fs, view| {
        task.with_paging(|| fs.read_link(&task.cx, view, path, into.sink(length)))
    })?;
    match outcome {
        Reached::Done(count) => crate::io::within(count, length),
        Reached::Pipe(_) if path.is_empty() => Err(Error::NOENT),
        Reached::Pipe(pipe) => {
            let mut text = Short::<32>::default();
            write!(text, "{}", pipe.label)?;
            let text = &text[..text.len().min(length)];
            task.write_bytes(into, text).map(|()| text.len())
        }
    }
}
