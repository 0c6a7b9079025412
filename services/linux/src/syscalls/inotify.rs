//! Watching files. `fs` has the queue and the watches.

use crate::Server;
use crate::descriptor::{Fd, FileRef, Kind, Label, OpenFlags, Served};
use crate::paths::PathBuffer;
use crate::task::Task;
use crate::user::UserAddr;
use mortise_interfaces::files::{Events, Lookup};
use mortise_interfaces::stream::Opened;
use mortise_service::{Error, Handle, Result};

struct Queue(Opened);

impl Kind for Queue {
    fn served(&self, shim: &Server) -> Option<Served> {
        Some(Served { service: shim.peers.fs, opened: self.0 })
    }

    fn label(&self) -> Label {
        Label::Anonymous("inotify")
    }
}

#[cfg(target_arch = "x86_64")]
pub fn inotify_init(task: &mut Task) -> Result<Fd> {
    inotify_init1(task, 0)
}

pub fn inotify_init1(task: &mut Task, flags: u32) -> Result<Fd> {
    let flags = OpenFlags::from_bits_retain(flags);
    if !(OpenFlags::NONBLOCK | OpenFlags::CLOSE_ON_EXEC).contains(flags) {
        return Err(Error::INVAL);
    }
    task.install_new(Queue(task.shim.peers.fs.open_queue(&task.cx)?), flags)
}

pub fn inotify_add_watch(task: &mut Task, fd: Fd, path: UserAddr, mask: u32) -> Result<usize> {
    let events = Events::from_bits(mask).filter(|events| !events.is_empty()).ok_or(Error::INVAL)?;
    let file = task.file(fd)?;
    if events.contains(Events::ADD | Events::ONLY_NEW) {
        return Err(Error::INVAL);
    }
    let lookup = if events.contains(Events::NO_FOLLOW) { Lookup::empty() } else { Lookup::FOLLOW };
    let (queue, mut buffer) = (queue_of(&file)?, PathBuffer::new());
    let path = buffer.read(task, path)?;
    let watch = task.at(Fd::CWD, path, lookup, |fs, view| {
        fs.watch(&task.cx, queue, view, path, lookup, events)
    })?;
    usize::try_from(watch.or(Error::INVAL)?).map_err(|_| Error::IO)
}

pub fn inotify_rm_watch(task: &mut Task, fd: Fd, watch: i32) -> Result<()> {
    let file = task.file(fd)?;
    task.shim.peers.fs.unwatch(&task.cx, queue_of(&file)?, watch)
}

fn queue_of(file: &FileRef) -> Result<Handle> {
    file.object().downcast().map(|Queue(opened)| opened.handle).ok_or(Error::INVAL)
}
