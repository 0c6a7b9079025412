//! Linux's own asynchronous I/O. A request is carried out as it is submitted, as on Linux for any
//! file that goes through the cache, so a context is only a queue of results.

use super::{io, storage};
use crate::descriptor::{Fd, FileRef};
use crate::events::Counter;
use crate::io::Transfer;
use crate::io::wait::{AT_ONCE, until_ready};
use crate::memory::PAGE;
use crate::signal;
use crate::task::Task;
use crate::time::Timespec;
use crate::user::UserAddr;
use core::mem::offset_of;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;
use linux_raw_sys::general as linux;
use mortise_fallible::{Arc, HashMap, VecDeque};
use mortise_interfaces::stream::Position;
use mortise_service::{Beacon, Error, Mutex, Readiness, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The most results that all contexts together have room for.
pub const MAX_RESULTS: u32 = 65536;

const READ: u16 = 0;
const WRITE: u16 = 1;
const SYNC: u16 = 2;
const SYNC_DATA: u16 = 3;
const READ_VECTOR: u16 = 7;
const WRITE_VECTOR: u16 = 8;
/// The flag of a request that names an `eventfd` to add one to.
const COUNTED: u32 = 1;

/// `struct iocb`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Request {
    tag: u64,
    key: u32,
    transfer_flags: u32,
    operation: u16,
    priority: i16,
    fd: i32,
    /// With the length after it, this is laid out as a vector of one buffer.
    buffer: UserAddr,
    length: u64,
    offset: i64,
    reserved: u64,
    flags: u32,
    counter: i32,
}

/// `struct io_event`.
#[derive(Clone, Copy, IntoBytes, Immutable)]
#[repr(C)]
struct Outcome {
    tag: u64,
    request: UserAddr,
    result: [i64; 2],
}

/// How much of [`MAX_RESULTS`] is taken.
#[derive(Default)]
pub struct Reservations(AtomicU32);

impl Reservations {
    pub fn total(&self) -> u32 {
        self.0.load(Relaxed)
    }
}

struct Reservation(&'static Reservations, u32);

impl Drop for Reservation {
    fn drop(&mut self) {
        self.0.0.fetch_sub(self.1, Relaxed);
    }
}

/// The contexts of an address space. Each is named by the address of a page of zeros, where a
/// library looks for a ring of results and, finding none, makes the syscall.
#[derive(Default)]
pub struct Contexts(Mutex<HashMap<u64, Arc<Queue>>>);

struct Queue {
    room: Reservation,
    beacon: Beacon,
    results: Mutex<Results>,
}

#[derive(Default)]
struct Results {
    ready: VecDeque<Outcome>,
    /// How many requests are being carried out. `ready` has room for them.
    promised: usize,
    is_destroyed: bool,
}

fn queue(task: &Task, name: u64) -> Result<Arc<Queue>> {
    task.memory.contexts.0.lock(&task.cx).get(&name).cloned().ok_or(Error::INVAL)
}

pub fn io_setup(task: &mut Task, count: u32, into: UserAddr) -> Result<()> {
    if task.read::<u64>(into)? != 0 || count.cast_signed() <= 0 {
        return Err(Error::INVAL);
    }
    let taken = &task.shim.aio;
    let add = |total: u32| total.checked_add(count).filter(|&total| total <= MAX_RESULTS);
    taken.0.try_update(Relaxed, Relaxed, add).map_err(|_| Error::AGAIN)?;
    let room = Reservation(taken, count);
    let beacon = Beacon::new(&task.cx, Readiness::empty())?;
    let queue = Arc::new(Queue { room, beacon, results: Mutex::default() })?;
    let flags = linux::MAP_PRIVATE | linux::MAP_ANONYMOUS;
    let name = super::memory::mmap(task, 0, PAGE, linux::PROT_READ, flags, Fd(-1), 0)?;
    let added = task.memory.contexts.0.lock(&task.cx).insert(name, queue);
    added.map_err(Error::from).and_then(|_| task.write(into, &name)).inspect_err(|_| {
        task.memory.contexts.0.lock(&task.cx).remove(&name);
        // The error that came first is the one to report.
        let _ = super::memory::munmap(task, name, PAGE);
    })
}

pub fn io_destroy(task: &mut Task, name: u64) -> Result<()> {
    let queue = task.memory.contexts.0.lock(&task.cx).remove(&name).ok_or(Error::INVAL)?;
    queue.results.lock(&task.cx).is_destroyed = true;
    queue.beacon.publish(Readiness::HANG_UP);
    super::memory::munmap(task, name, PAGE)
}

pub fn io_submit(task: &mut Task, name: u64, count: isize, list: UserAddr) -> Result<usize> {
    let (queue, count) = (queue(task, name)?, usize::try_from(count).map_err(|_| Error::INVAL)?);
    let count = count.min(queue.room.1 as usize);
    for done in 0..count {
        let address = task.read(list.offset(done * size_of::<UserAddr>()));
        if let Err(error) = address.and_then(|address| submit(task, &queue, address)) {
            return crate::io::partial(done, error);
        }
    }
    Ok(count)
}

fn submit(task: &mut Task, queue: &Queue, address: UserAddr) -> Result<()> {
    let request: Request = task.read(address)?;
    let file = task.file(Fd(request.fd))?;
    let counter =
        (request.flags & COUNTED != 0).then(|| task.file(Fd(request.counter))).transpose()?;
    if request.reserved != 0
        || counter.as_ref().is_some_and(|file| file.object().downcast::<Counter>().is_none())
    {
        return Err(Error::INVAL);
    }
    check(&request, &file)?;
    {
        let results = &mut *queue.results.lock(&task.cx);
        if results.ready.len() + results.promised >= queue.room.1 as usize {
            return Err(Error::AGAIN);
        }
        results.ready.reserve(results.promised + 1)?;
        results.promised += 1;
    }
    let result = match carry_out(task, &request, address, &file) {
        Ok(count) => count as i64,
        Err(error) if signal::is_restart(error) => -i64::from(Error::INTR.errno()),
        Err(error) => -i64::from(error.errno()),
    };
    let mut results = queue.results.lock(&task.cx);
    results.promised -= 1;
    results.ready.push_back(Outcome { tag: request.tag, request: address, result: [result, 0] })?;
    drop(results);
    queue.beacon.publish(Readiness::READABLE);
    if let Some(counter) = counter {
        let at_once = Transfer { position: Position::Current, deadline: AT_ONCE };
        // A counter that is full is readable already.
        let _ = counter.kind().write(task, at_once, &[1u64.as_bytes().into()]);
    }
    Ok(())
}

/// Finds the faults for which a request is refused, and so has no result.
fn check(request: &Request, file: &FileRef) -> Result<()> {
    let is_allowed = match request.operation {
        READ | READ_VECTOR => file.flags().reads(),
        WRITE | WRITE_VECTOR => file.flags().writes(),
        SYNC | SYNC_DATA if !file.kind().is_stream() => true,
        _ => return Err(Error::INVAL),
    };
    match is_allowed {
        false => Err(Error::BADF),
        true if request.offset < 0 || request.length.cast_signed() < 0 => Err(Error::INVAL),
        true => Ok(()),
    }
}

fn carry_out(
    task: &mut Task,
    request: &Request,
    address: UserAddr,
    file: &FileRef,
) -> Result<usize> {
    let (fd, flags) = (Fd(request.fd), request.transfer_flags);
    let at = if file.kind().is_stream() { -1 } else { request.offset };
    let (vector, count) = match request.operation {
        READ | WRITE => (address.offset(offset_of!(Request, buffer)), 1),
        _ => (request.buffer, request.length.try_into().unwrap_or(u32::MAX)),
    };
    match request.operation {
        READ | READ_VECTOR => io::preadv2(task, fd, vector, count, at, 0, flags),
        WRITE | WRITE_VECTOR => io::pwritev2(task, fd, vector, count, at, 0, flags),
        _ => storage::fsync(task, fd).map(|()| 0),
    }
}

/// Every request has ended by the time that its submission returns.
pub fn io_cancel(task: &mut Task, _name: u64, request: UserAddr) -> Result<()> {
    task.read::<u32>(request.offset(offset_of!(Request, key))).and(Err(Error::INVAL))
}

pub fn io_getevents(
    task: &mut Task,
    name: u64,
    least: isize,
    most: isize,
    into: UserAddr,
    timeout: UserAddr,
) -> Result<usize> {
    let timeout = task.read_optional(timeout)?.map(Timespec::duration).transpose()?;
    let queue = queue(task, name)?;
    if least < 0 || least > most {
        return Err(Error::INVAL);
    }
    let mut done = 0;
    let waited = task.with_timeout(timeout, |task, deadline| {
        let gathered = until_ready(task, Some(queue.beacon.token()), deadline, || {
            let mut results = queue.results.lock(&task.cx);
            while let Some(outcome) = results.ready.front().filter(|_| done < most as usize) {
                task.write(into.offset(done * size_of::<Outcome>()), outcome)?;
                results.ready.pop_front();
                done += 1;
            }
            match done >= least as usize {
                true => Ok(()),
                false if results.is_destroyed => Err(Error::INVAL),
                false => Err(Error::AGAIN),
            }
        });
        gathered
            .or_else(|error| if done > 0 || error == Error::TIMEDOUT { Ok(()) } else { Err(error) })
    });
    waited.map(|()| done)
}

pub fn io_pgetevents(
    task: &mut Task,
    name: u64,
    least: isize,
    most: isize,
    into: UserAddr,
    timeout: UserAddr,
    mask: UserAddr,
) -> Result<usize> {
    let [set, bytes] = task.read_optional::<[u64; 2]>(mask)?.unwrap_or_default();
    let mask = task.read_signal_set(UserAddr(set), bytes as usize)?;
    task.with_signal_mask(mask, |task| io_getevents(task, name, least, most, into, timeout))
}
