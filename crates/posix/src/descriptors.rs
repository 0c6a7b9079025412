//! The table of descriptors.

use crate::file::{File, Object, Served, Shared};
use crate::lock::Lock;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;
use linux_raw_sys::general as linux;
use mortise_native::MAX_HANDLES;
use mortise_service::{Error, Result};

/// One more than the highest descriptor.
pub const LIMIT: usize = MAX_HANDLES;

/// The flags that `F_SETFL` changes.
const SETTABLE: u32 = linux::O_APPEND | linux::O_NONBLOCK;

pub struct Entry {
    file: Shared,
    closes_on_exec: bool,
}

pub static TABLE: Lock<Vec<Option<Entry>>> = Lock::new(Vec::new());

fn with_entry<T>(fd: i32, visit: impl FnOnce(&mut Option<Entry>) -> Option<T>) -> Result<T> {
    TABLE.lock().get_mut(fd as usize).and_then(visit).ok_or(Error::BADF)
}

pub fn get(fd: i32) -> Result<Shared> {
    with_entry(fd, |entry| Some(entry.as_ref()?.file.clone()))
}

/// What a service has of the file at `fd`, which stays open for as long as the second part is kept.
/// It fails with `INVAL` for a file that lives in the library.
pub fn served(fd: i32) -> Result<(Served, Shared)> {
    let file = get(fd)?;
    Ok((*file.served().ok_or(Error::INVAL)?, file))
}

/// Gives a new socket a descriptor. Of `flags`, `O_CLOEXEC` and `O_NONBLOCK` count.
pub fn install_socket(socket: Served, flags: u32) -> Result<i32> {
    install(File::new(Object::Served(socket), linux::O_RDWR | flags & linux::O_NONBLOCK), flags)
}

/// Gives `file` the lowest free descriptor. Of `flags`, `O_CLOEXEC` counts.
pub fn install(file: Shared, flags: u32) -> Result<i32> {
    install_from(0, file, flags)
}

/// Both or neither.
pub fn install_pair([first, second]: [Shared; 2], flags: u32) -> Result<[i32; 2]> {
    let first = install(first, flags)?;
    Ok([first, install(second, flags).inspect_err(|_| _ = close(first))?])
}

fn install_from(lowest: usize, file: Shared, flags: u32) -> Result<i32> {
    let mut table = TABLE.lock();
    let fd = (lowest..LIMIT).find(|&fd| table.get(fd).is_none_or(Option::is_none));
    let fd = fd.ok_or(Error::MFILE)?;
    replace(&mut table, fd, file, flags);
    Ok(fd as i32)
}

pub fn install_at(fd: i32, file: Shared, flags: u32) -> Result<i32> {
    if fd as usize >= LIMIT {
        return Err(Error::BADF);
    }
    let _closed_without_the_lock = replace(&mut TABLE.lock(), fd as usize, file, flags);
    Ok(fd)
}

fn replace(table: &mut Vec<Option<Entry>>, fd: usize, file: Shared, flags: u32) -> Option<Entry> {
    table.resize_with(table.len().max(fd + 1), || None);
    table[fd].replace(Entry { file, closes_on_exec: flags & linux::O_CLOEXEC != 0 })
}

pub fn surviving_exec() -> Vec<(i32, Shared)> {
    let table = TABLE.lock();
    let open = (0..).zip(table.iter()).filter_map(|(fd, entry)| Some((fd, entry.as_ref()?)));
    open.filter(|(_, it)| !it.closes_on_exec).map(|(fd, it)| (fd, it.file.clone())).collect()
}

pub fn close(fd: i32) -> Result<()> {
    with_entry(fd, Option::take).map(drop)
}

pub fn close_range(first: u32, last: u32, flags: u32) -> Result<()> {
    if flags != 0 || first > last {
        return Err(Error::INVAL);
    }
    let end = TABLE.lock().len().min(last as usize + 1);
    (first as usize..end).for_each(|fd| _ = close(fd as i32));
    Ok(())
}

pub fn dup3(old: i32, new: i32, flags: u32) -> Result<i32> {
    if old == new || flags & !linux::O_CLOEXEC != 0 {
        return Err(Error::INVAL);
    }
    install_at(new, get(old)?, flags)
}

pub fn set_closes_on_exec(fd: i32, flags: u32) -> Result<()> {
    let closes = flags & linux::FD_CLOEXEC != 0;
    with_entry(fd, |entry| entry.as_mut().map(|entry| entry.closes_on_exec = closes))
}

/// The commands whose argument is a number.
pub fn fcntl(fd: i32, command: u32, argument: u32) -> Result<i32> {
    let file = get(fd)?;
    match command {
        linux::F_DUPFD | linux::F_DUPFD_CLOEXEC if argument as usize >= LIMIT => Err(Error::INVAL),
        linux::F_DUPFD => install_from(argument as usize, file, 0),
        linux::F_DUPFD_CLOEXEC => install_from(argument as usize, file, linux::O_CLOEXEC),
        linux::F_GETFD => with_entry(fd, |entry| Some(entry.as_ref()?.closes_on_exec.into())),
        linux::F_SETFD => set_closes_on_exec(fd, argument).map(|()| 0),
        linux::F_GETFL => Ok(file.flags.load(Relaxed) as i32),
        linux::F_SETFL => {
            file.flags.update(Relaxed, Relaxed, |old| old & !SETTABLE | argument & SETTABLE);
            Ok(0)
        }
        _ => Err(Error::INVAL),
    }
}
