//! Files in flight: sent through a socket, and not yet received.
//!
//! The service queues only a [`Ticket`], and the parcel of files stays here. A parcel can hold
//! sockets, so closing one can close others without end, and sockets can keep each other open.
//! Parcels are therefore opened by a loop rather than by recursion, and cycles are looked for
//! whenever a socket is closed or a limit is reached.
//!
//! The lock is held for calls to the service, but never while a file is closed.

use super::Endpoint;
use crate::Server;
use crate::descriptor::{FileRef, OpenFile};
use crate::task::Task;
use mortise_fallible::{Arc, HashMap, Vec};
use mortise_interfaces::processes::{Privileges, Resource};
use mortise_interfaces::sockets::{Receipt, Socket, Sockets, Ticket};
use mortise_service::{Context, Error, Mutex, Result, Token};
use zerocopy::IntoBytes;

/// The most files in flight in the whole system.
const MAX_FILES: usize = 16 * 1024;

#[derive(Default)]
pub struct Flights(Mutex<Table>);

#[derive(Default)]
struct Table {
    parcels: HashMap<Ticket, Parcel>,
    /// Tickets are not reused, so one that outlives its parcel names nothing.
    issued: u64,
    files: usize,
    /// The head of the chain of parcels to drop, which takes no allocation.
    doomed: Option<Ticket>,
    /// Cycles are to be looked for.
    suspect: bool,
    /// A thread is at work on those two.
    sweeping: bool,
}

struct Parcel {
    files: Vec<Arc<OpenFile>>,
    user: u32,
    stage: Stage,
}

#[derive(Clone, Copy)]
enum Stage {
    /// The sender still has its [`Claim`].
    Packed,
    /// It went through the socket that had this token, which tells the service's instance.
    Sent(Token),
    Doomed {
        next: Option<Ticket>,
    },
}

/// A socket in flight, while cycles are looked for.
struct Traveller<'a> {
    file: &'a Arc<OpenFile>,
    /// How many of its references are in parcels.
    references: usize,
    /// What waits in it, if nothing but parcels keeps it open and none of those is known to be live.
    queue: Vec<Ticket>,
}

impl Table {
    fn doom(&mut self, ticket: Ticket) {
        if let Some(parcel) = self.parcels.get_mut(&ticket)
            && !matches!(parcel.stage, Stage::Doomed { .. })
        {
            parcel.stage = Stage::Doomed { next: self.doomed.replace(ticket) };
        }
    }

    fn take_doomed(&mut self) -> Option<Parcel> {
        let parcel = self.parcels.remove(&self.doomed.take()?)?;
        if let Stage::Doomed { next } = parcel.stage {
            self.doomed = next;
        }
        self.files -= parcel.files.len();
        Some(parcel)
    }

    /// Dooms what was sent through the instance that made `token`, which has died.
    fn doom_instance(&mut self, token: Token) {
        let mut doomed = self.doomed;
        self.parcels.retain(|&ticket, parcel| {
            if let Stage::Sent(through) = parcel.stage
                && through.unit() == token.unit()
                && through.generation() <= token.generation()
            {
                parcel.stage = Stage::Doomed { next: doomed.replace(ticket) };
            }
            true
        });
        self.doomed = doomed;
    }

    /// Whether the task may send `count` more files. As on Linux, an unprivileged user may have
    /// as many in flight as a process may have open.
    fn admits(&self, task: &Task, count: usize) -> bool {
        let limit = task.process.limit(Resource::OPEN_FILES);
        let own = self.parcels.values().filter(|parcel| parcel.user == task.credentials.user.real);
        self.files + count <= MAX_FILES
            && (self.files as u64 <= limit
                || task.credentials.has(Privileges::SYS_RESOURCE)
                || own.map(|parcel| parcel.files.len() as u64).sum::<u64>() <= limit)
    }

    /// The parcels that nobody can ever receive: they wait in sockets that only such parcels hold.
    /// Under the lock, such a socket cannot be received from, nor gain a reference.
    fn unreachable(&self, cx: &Context) -> Result<Vec<Ticket>> {
        let mut travellers = HashMap::new();
        for file in self.parcels.values().flat_map(|parcel| &parcel.files) {
            let Some(socket) = Endpoint::of(file).ok().filter(|open| open.is_unix()) else {
                continue;
            };
            let known = travellers.get(&socket.inode).map_or(0, |seen: &Traveller| seen.references);
            let traveller = Traveller { file, references: known + 1, queue: Vec::new() };
            travellers.insert(socket.inode, traveller)?;
        }
        let (mut buried, mut words) = (HashMap::new(), Vec::new());
        for traveller in travellers.values_mut() {
            if Arc::count(traveller.file) == traveller.references {
                let socket = Endpoint::of(traveller.file)?;
                words.resize_with(self.parcels.len(), || 0u64)?;
                let count =
                    socket.service.tickets(cx, socket.handle(), words.as_mut_bytes().into());
                let found = words.iter().take(count.unwrap_or(0));
                traveller.queue = Vec::collect(found.copied().map(Ticket))?;
                traveller
                    .queue
                    .iter()
                    .try_for_each(|&ticket| buried.insert(ticket, ()).map(drop))?;
            }
        }
        if buried.is_empty() {
            return Ok(Vec::new());
        }
        let open = self.parcels.keys().filter(|ticket| !buried.contains_key(*ticket));
        let mut live = Vec::collect(open.copied())?;
        while let Some(ticket) = live.pop() {
            buried.remove(&ticket);
            for file in self.parcels.get(&ticket).into_iter().flat_map(|parcel| &parcel.files) {
                if let Ok(socket) = Endpoint::of(file)
                    && socket.is_unix()
                    && let Some(traveller) = travellers.remove(&socket.inode)
                {
                    live.extend_from_slice(&traveller.queue)?;
                }
            }
        }
        Ok(Vec::collect(buried.keys().copied())?)
    }
}

impl Server {
    /// Closes `socket`, and the files that it never received.
    pub(super) fn release_socket(
        &'static self,
        cx: &Context,
        service: &dyn Sockets,
        socket: Socket,
    ) {
        // No honest service has more tickets than that.
        for _ in 0..=MAX_FILES {
            match service.release(cx, socket.handle) {
                Ok(Some(ticket)) => self.flights.0.lock(cx).doom(ticket),
                Err(error) if error.is_restart() => {
                    self.flights.0.lock(cx).doom_instance(socket.token);
                    break;
                }
                Ok(None) | Err(_) => break,
            }
        }
        self.sweep(cx, |table| table.suspect = table.files > 0);
    }

    /// Makes a `change`, and then drops every parcel that is doomed, unless a sweep is under way.
    fn sweep(&'static self, cx: &Context, change: impl FnOnce(&mut Table)) {
        let mut table = self.flights.0.lock(cx);
        change(&mut table);
        if core::mem::replace(&mut table.sweeping, true) {
            return;
        }
        loop {
            if let Some(parcel) = table.take_doomed() {
                drop(table);
                parcel.files.into_iter().for_each(|file| drop(FileRef::adopt(self, cx, file)));
                table = self.flights.0.lock(cx);
            } else if core::mem::take(&mut table.suspect) {
                // Short of memory, the cycles wait for the next occasion.
                let unreachable = table.unreachable(cx).unwrap_or_default();
                unreachable.into_iter().for_each(|ticket| table.doom(ticket));
            } else {
                table.sweeping = false;
                return;
            }
        }
    }
}

/// A thread's hold on a parcel that is in no queue. Dropping it drops the parcel.
pub struct Claim {
    shim: &'static Server,
    cx: Context,
    pub ticket: Ticket,
    /// With [`Receipt::Peek`] the parcel is in a queue after all, and stays.
    receipt: Receipt,
}

impl Claim {
    /// For a ticket that was received.
    pub fn new(task: &Task, ticket: Ticket, receipt: Receipt) -> Self {
        Self { shim: task.shim, cx: task.cx, ticket, receipt }
    }

    /// Makes a parcel of `files`, or fails with `TOOMANYREFS`.
    pub fn pack(task: &Task, files: &[FileRef]) -> Result<Self> {
        task.shim.sweep(&task.cx, |table| table.suspect |= !table.admits(task, files.len()));
        let mut table = task.shim.flights.0.lock(&task.cx);
        if !table.admits(task, files.len()) {
            return Err(Error::TOOMANYREFS);
        }
        table.issued += 1;
        let (ticket, user) = (Ticket(table.issued), task.credentials.user.real);
        let shared = Vec::collect(files.iter().map(FileRef::share))?;
        table.parcels.insert(ticket, Parcel { files: shared, user, stage: Stage::Packed })?;
        table.files += files.len();
        Ok(Self::new(task, ticket, Receipt::Take))
    }

    /// Leaves the parcel to the service, which has queued it through the socket with `token`.
    pub fn entrust(self, token: Token) {
        if let Some(Parcel { stage: stage @ Stage::Packed, .. }) =
            self.shim.flights.0.lock(&self.cx).parcels.get_mut(&self.ticket)
        {
            *stage = Stage::Sent(token);
        }
        core::mem::forget(self);
    }

    /// New references to the files. There are none if another thread has received them meanwhile.
    pub fn files(&self) -> Result<Vec<FileRef>> {
        let table = self.shim.flights.0.lock(&self.cx);
        let files = table.parcels.get(&self.ticket).map_or(&[][..], |parcel| &parcel.files);
        Ok(Vec::collect(
            files.iter().map(|file| FileRef::adopt(self.shim, &self.cx, file.clone())),
        )?)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.receipt == Receipt::Take {
            self.shim.sweep(&self.cx, |table| table.doom(self.ticket));
        }
    }
}
