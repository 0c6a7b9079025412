//! POSIX message queues.

use crate::Server;
use crate::descriptor::{Fd, FileRef, Kind, Label, OpenFlags, Served};
use crate::io::wait::{AT_ONCE, until_ready};
use crate::signal::{Info, Signal};
use crate::task::Task;
use crate::time::Timespec;
use crate::user::UserAddr;
use core::sync::atomic::Ordering::SeqCst;
use linux_raw_sys::general as linux;
use mortise_interfaces::files::{Access, MAX_NAME_BYTES};
use mortise_interfaces::ipc::{Capacity, Creation, Notice, QueueState, Usage};
use mortise_interfaces::locks::Refusal;
use mortise_interfaces::processes::Resource;
use mortise_interfaces::stream::Opened;
use mortise_service::{Error, Instant, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// An open queue.
struct Queue(Opened);

impl Kind for Queue {
    fn served(&self, shim: &Server) -> Option<Served> {
        Some(Served { service: shim.peers.ipc, opened: self.0 })
    }

    fn label(&self) -> Label {
        Label::Anonymous("[mqueue]")
    }

    fn is_stream(&self) -> bool {
        false
    }
}

/// `struct mq_attr`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Attributes {
    flags: u64,
    most_messages: u64,
    message_bytes: u64,
    messages: u64,
    unused: [u64; 4],
}

/// `struct sigevent`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Event {
    value: u64,
    signal: u32,
    method: u32,
    rest: [u64; 6],
}

fn queue(task: &Task, fd: Fd) -> Result<(FileRef, Opened)> {
    let file = task.file(fd)?;
    let opened = file.object().downcast::<Queue>().ok_or(Error::BADF)?.0;
    Ok((file, opened))
}

pub fn mq_open(
    task: &mut Task,
    name: UserAddr,
    flags: u32,
    mode: u16,
    attributes: UserAddr,
) -> Result<Fd> {
    let creation = || {
        let asked = task.read_optional::<Attributes>(attributes)?;
        Ok::<_, Error>(Creation {
            mode: mode & !task.paths.umask(),
            capacity: asked.map(|asked| Capacity {
                messages: asked.most_messages,
                message_bytes: asked.message_bytes,
            }),
            user_limit: task.process.limit(Resource(linux::RLIMIT_MSGQUEUE)),
        })
    };
    let usage = match (flags & linux::O_CREAT, flags & linux::O_EXCL) {
        (0, _) => Usage::Existing,
        (_, 0) => Usage::Either(creation()?),
        _ => Usage::New(creation()?),
    };
    let access = match flags & linux::O_ACCMODE {
        linux::O_RDONLY => Access::READ,
        linux::O_WRONLY => Access::WRITE,
        linux::O_RDWR => Access::READ | Access::WRITE,
        _ => return Err(Error::INVAL),
    };
    let mut buffer = [0; MAX_NAME_BYTES + 1];
    let name = task.read_path(name, &mut buffer)?;
    // A queue must not be made for a caller who is then refused a descriptor.
    let limit = task.process.limit(Resource::OPEN_FILES) as usize;
    if task.files.in_use(&task.cx, 0..=limit).filter(|fd| (fd.0 as usize) < limit).count() == limit
    {
        return Err(Error::MFILE);
    }
    let opened = task.shim.peers.ipc.open_queue(&task.cx, name, access, usage)?;
    let kept = OpenFlags::from_bits_retain(flags & (linux::O_ACCMODE | linux::O_NONBLOCK));
    task.install_new(Queue(opened), kept | OpenFlags::CLOSE_ON_EXEC)
}

pub fn mq_unlink(task: &mut Task, name: UserAddr) -> Result<()> {
    let mut buffer = [0; MAX_NAME_BYTES + 1];
    task.shim.peers.ipc.unlink_queue(&task.cx, task.read_path(name, &mut buffer)?)
}

/// When a call on `file` gives up, which is at the date at `until` if there is one.
fn deadline(task: &Task, file: &FileRef, until: UserAddr) -> Result<Instant> {
    let until = task.read_optional(until)?.map(Timespec::duration).transpose()?;
    Ok(match until {
        _ if file.flags().contains(OpenFlags::NONBLOCK) => AT_ONCE,
        None => Instant::NEVER,
        Some(date) => task.instant_of(date),
    })
}

pub fn mq_timedsend(
    task: &mut Task,
    fd: Fd,
    from: UserAddr,
    length: usize,
    priority: u32,
    until: UserAddr,
) -> Result<()> {
    let (cx, ipc) = (&task.cx, task.shim.peers.ipc);
    let (file, Opened { handle, token }) = queue(task, fd)?;
    let listener = until_ready(task, token, deadline(task, &file, until)?, || {
        task.with_paging(|| ipc.post(cx, handle, priority, from.source(length)))
    })?;
    if let Some((pid, Notice { signal, value })) = listener
        && let Ok(signal) = Signal::new(signal.into())
    {
        let (sender, user) = (task.process.pid, task.credentials.user.real);
        let mut info = Info::from_process(signal, linux::SI_MESGQ, sender, user);
        info.details[1] = value;
        let family = task.shim.family(cx);
        // The message has been sent, whatever has become of the listener.
        let _ = family.get(pid).and_then(|process| family.signal(&process, None, info));
    }
    Ok(())
}

pub fn mq_timedreceive(
    task: &mut Task,
    fd: Fd,
    into: UserAddr,
    length: usize,
    priority: UserAddr,
    until: UserAddr,
) -> Result<usize> {
    let (cx, ipc) = (&task.cx, task.shim.peers.ipc);
    let (file, Opened { handle, token }) = queue(task, fd)?;
    let deadline = deadline(task, &file, until)?;
    let refusal = if deadline == AT_ONCE { Refusal::GiveUp } else { Refusal::Wait };
    let take = || task.with_paging(|| ipc.take(cx, handle, refusal, into.sink(length)));
    let delivery = until_ready(task, token, deadline, take)
        .or_else(|error| ipc.stop_taking(cx, handle).and(Err(error)))?;
    task.write_optional(priority, &delivery.priority)?;
    crate::io::within(delivery.bytes, length)
}

pub fn mq_notify(task: &mut Task, fd: Fd, event: UserAddr) -> Result<()> {
    let notice = match task.read_optional(event)? {
        None => None,
        Some(Event { method: linux::SIGEV_NONE, .. }) => Some(Notice { signal: 0, value: 0 }),
        Some(Event { method: linux::SIGEV_SIGNAL, signal: signal @ ..=64, value, .. }) => {
            Some(Notice { signal: signal as u8, value })
        }
        // `SIGEV_THREAD` is among them, because it needs a netlink socket.
        Some(_) => return Err(Error::INVAL),
    };
    let (_file, opened) = queue(task, fd)?;
    task.shim.ipc.used.store(true, SeqCst);
    task.shim.peers.ipc.notify(&task.cx, opened.handle, notice)
}

pub fn mq_getsetattr(task: &mut Task, fd: Fd, new: UserAddr, old: UserAddr) -> Result<()> {
    let new = task.read_optional::<Attributes>(new)?.map(|new| new.flags);
    if new.is_some_and(|flags| flags & !u64::from(linux::O_NONBLOCK) != 0) {
        return Err(Error::INVAL);
    }
    let (file, opened) = queue(task, fd)?;
    let QueueState { capacity, messages } =
        task.shim.peers.ipc.queue_state(&task.cx, opened.handle)?;
    let flags = (file.flags() & OpenFlags::NONBLOCK).bits().into();
    if let Some(new) = new {
        file.change_flags(OpenFlags::NONBLOCK, OpenFlags::from_bits_retain(new as u32));
    }
    let Capacity { messages: most_messages, message_bytes } = capacity;
    task.write_optional(
        old,
        &Attributes { flags, most_messages, message_bytes, messages, unused: [0; 4] },
    )
}
