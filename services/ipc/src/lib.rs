//! System V's message queues, semaphores and shared memory, and POSIX message queues.
//!
//! Each object has its own lock. A table's lock is taken before those of its objects, and
//! `sleepers` and `indebted` are taken last.

#![no_std]
#![forbid(unsafe_code)]

mod client;
mod limits;
mod messages;
mod named;
mod object;
mod segments;
mod semaphores;
mod system_v;

use limits::Limits;
use mortise_fallible::{Arc, HashMap, Vec};
use mortise_interfaces::ipc::{Family, Ipc, Tunable};
use mortise_interfaces::processes::{Pid, Processes};
use mortise_service::{Context, HandleTable, Mutex, Result, Service, Source};
use object::{Object, Table};

/// The services that `ipc` calls.
pub struct Peers {
    /// Says who the caller is.
    pub proc: &'static dyn Processes,
}

/// The service.
pub struct Server {
    peers: Peers,
    limits: Limits,
    /// By [`Family`].
    tables: [Mutex<Table>; 3],
    /// The set in which each thread has queued operations. It keeps their outcome through removal.
    sleepers: Mutex<HashMap<u32, Arc<Object>>>,
    /// The processes whose end may concern an object, so that no other's has to look at them all.
    indebted: Mutex<HashMap<Pid, ()>>,
    names: Mutex<named::Names>,
    open_queues: HandleTable<named::OpenQueue>,
}

impl Service for Server {
    type Interface = dyn Ipc;
    type Peers = Peers;

    fn start(cx: &Context, peers: Peers) -> Result<Self> {
        Ok(Self {
            peers,
            limits: Limits::default(),
            tables: Default::default(),
            sleepers: Mutex::default(),
            indebted: Mutex::default(),
            names: Mutex::default(),
            open_queues: HandleTable::new(cx),
        })
    }
}

impl Ipc for Server {
    fn tune(&self, _: &Context, tunable: Tunable, new: Option<u64>) -> Result<u64> {
        let old = self.limits.get(tunable);
        new.map_or(Ok(()), |new| self.limits.set(tunable, new)).map(|()| old)
    }

    fn process_ended(&self, cx: &Context, pid: Pid) -> Result<()> {
        if self.indebted.lock(cx).remove(&pid).is_none() {
            return Ok(());
        }
        for set in self.table(cx, Family::Set).all() {
            let mut state = set.lock(cx)?;
            if state.body.set()?.undo(cx, pid) {
                set.announce();
            }
        }
        self.forget_notices(cx, pid);
        Ok(())
    }
}

/// The date, in seconds.
fn now(cx: &Context) -> u64 {
    cx.date().as_secs()
}

/// A copy of `source`, whose length the caller has bounded.
fn copy_in(cx: &Context, source: Source<'_>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.resize_with(source.len(), || 0)?;
    cx.copy_all(&mut bytes[..], source).map(|()| bytes)
}
