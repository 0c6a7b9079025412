//! The workers that serve a program's queue of calls.
//!
//! One worker at a time is the *lookout*: it takes calls and makes them. A call that would block
//! is parked on its token, and occupies nobody. A call to `fs` may wait for a disk inside the
//! service, so the lookout first leaves its post to another worker.
//!
//! The queue is the program's memory, and nothing in it is believed. What the workers need to
//! know is in their own [`Books`]; a list that contradicts those ends the process.

use crate::process::Thread;
use crate::task::Task;
use core::mem::offset_of;
use core::sync::atomic::{Ordering::SeqCst, fence};
use linux_raw_sys::general::SIGSEGV;
use mortise_fallible::{Arc, Box, Vec, VecDeque};
use mortise_native::Endpoint;
use mortise_native::queue::{Queue, SLOTS, Slot, Spin};
use mortise_service::glue::Head;
use mortise_service::programs::{Parts, PollList, ThreadId};
use mortise_service::{Beacon, Error, Instant, Mutex, Readiness, Result, Token, Wire};
use zerocopy::IntoBytes;

/// So many calls can wait for disks at once, less one, before others wait for them.
const MAX_WORKERS: usize = 8;

/// A queue that has workers.
pub struct Served {
    address: u64,
    /// It changes when a parked call is worth making again.
    beacon: Beacon,
    books: Mutex<Books>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// The slot is the program's.
    Free,
    /// It is in the backlog, or a worker has it.
    Active,
    /// The same, but it will not be parked.
    Cancelled,
    Parked,
}

struct Books {
    /// By slot, as far as any has been used. Each has the key of its number in `parked`.
    stages: Vec<Stage>,
    backlog: VecDeque<u32>,
    parked: Box<dyn PollList>,
    lookout: Option<ThreadId>,
    /// The workers that sleep until the post is vacant.
    resting: Vec<ThreadId>,
    workers: usize,
}

impl Task {
    pub fn open_queue(&self, address: u64) -> Result<()> {
        if !address.is_multiple_of(8) || address.checked_add(size_of::<Queue>() as u64).is_none() {
            return Err(Error::INVAL);
        }
        let beacon = Beacon::new(&self.cx, Readiness::empty())?;
        let parked = self.server.peers.programs.poll_list(beacon.token())?;
        let (stages, backlog, mut resting) = (Vec::new(), VecDeque::new(), Vec::new());
        resting.reserve(MAX_WORKERS)?;
        let books = Books { stages, backlog, parked, lookout: None, resting, workers: 1 };
        let served = Arc::new(Served { address, beacon, books: Mutex::new(books) })?;
        match &mut self.process.lock(&self.cx).queue {
            Some(_) => return Err(Error::BUSY),
            vacant => *vacant = Some(served),
        }
        self.start_worker().inspect_err(|_| self.process.lock(&self.cx).queue = None)
    }

    pub fn queue(&self) -> Result<Arc<Served>> {
        self.process.lock(&self.cx).queue.clone().ok_or(Error::NXIO)
    }

    fn start_worker(&self) -> Result<()> {
        let body = |task: &mut Task| {
            if let Err(error) = task.queue()?.work(task)
                && !task.must_end()
            {
                let is_corrupt = error != Error::NOMEM;
                let why = if is_corrupt { "corrupted its queue" } else { "ran out of memory" };
                task.crash(SIGSEGV, why);
            }
            Ok(())
        };
        self.add_thread(Thread::worker(), 0, body).map(drop)
    }

    fn load(&self, address: u64) -> Result<u32> {
        let mut word = 0;
        fence(SeqCst);
        self.read(address, u32::as_mut_bytes(&mut word)).map(|()| word)
    }

    /// Atomically replaces a word of the program by what `change` makes of it, and returns the old.
    fn update(&self, address: u64, mut change: impl FnMut(u32) -> Result<u32>) -> Result<u32> {
        let mut old = self.load(address)?;
        while !self.must_end() {
            match self.server.peers.programs.compare_exchange(address, old, change(old)?) {
                Ok(found) if found == old => return Ok(old),
                Ok(found) => old = found,
                Err(fault) => self.server.page_in(&self.cx, self.memory.layout, fault)?,
            }
        }
        Err(Error::INTR)
    }
}

impl Served {
    fn at(&self, offset: usize) -> u64 {
        self.address + offset as u64
    }

    fn in_slot(&self, slot: u32, offset: usize) -> u64 {
        self.at(Queue::offset_of(slot) + offset)
    }

    pub fn wake(&self, task: &Task) {
        let lookout = self.books.lock(&task.cx).lookout;
        lookout.into_iter().for_each(|id| task.server.peers.programs.wake(id));
    }

    pub fn cancel(&self, task: &Task, slot: u32) -> Result<()> {
        let mut books = self.books.lock(&task.cx);
        // The call may not have been taken yet.
        self.collect(task, &mut books)
            .inspect_err(|_| task.crash(SIGSEGV, "corrupted its queue"))?;
        match books.stages.get(slot as usize) {
            None | Some(Stage::Free | Stage::Cancelled) => {}
            Some(Stage::Active) => books.stages[slot as usize] = Stage::Cancelled,
            Some(Stage::Parked) => {
                books.backlog.push_back(slot)?;
                books.parked.disarm(slot);
                books.stages[slot as usize] = Stage::Cancelled;
            }
        }
        drop(books);
        // Whatever has become of this call, others may have joined the backlog.
        self.wake(task);
        Ok(())
    }

    /// Moves to the backlog what has been submitted, and what need be parked no longer.
    fn collect(&self, task: &Task, books: &mut Books) -> Result<()> {
        while let Some(slot) = books.parked.take_fired() {
            books.stages[slot as usize] = Stage::Active;
            books.backlog.push_back(slot)?;
        }
        let submitted = self.at(offset_of!(Queue, submitted));
        if task.load(submitted)? == 0 {
            return Ok(());
        }
        let (mut slot, mut taken) = (task.update(submitted, |_| Ok(0))?, Vec::new());
        while slot != 0 {
            while slot <= SLOTS && books.stages.len() <= slot as usize {
                books.stages.reserve(1)?;
                books.parked.add_key()?;
                books.stages.push(Stage::Free)?;
            }
            // This also ends a list that runs in a circle.
            let stage = books.stages.get_mut(slot as usize).filter(|it| **it == Stage::Free);
            *stage.ok_or(Error::INVAL)? = Stage::Active;
            taken.push(slot)?;
            slot = task.load(self.in_slot(slot, offset_of!(Slot, next)))?;
        }
        Ok(taken.iter().rev().try_for_each(|&slot| books.backlog.push_back(slot))?)
    }

    fn work(&self, task: &mut Task) -> Result<()> {
        let (programs, own) = (task.server.peers.programs, ThreadId(task.cx.caller.thread));
        let mut spin = Spin::new(programs.cores());
        while !task.must_end() {
            let mut books = self.books.lock(&task.cx);
            if *books.lookout.get_or_insert(own) != own {
                if !books.resting.contains(&own) {
                    books.resting.push(own)?;
                }
                drop(books);
                programs.wait(&[], Instant::NEVER)?;
                continue;
            }
            books.resting.retain(|&id| id != own);
            let seen = programs.sequence(self.beacon.token()).ok_or(Error::IO)?;
            self.collect(task, &mut books)?;
            if let Some(slot) = books.backlog.pop_front() {
                let is_cancelled = books.stages[slot as usize] == Stage::Cancelled;
                drop(books);
                let outcome =
                    if is_cancelled { Some(Err(Error::CANCELED)) } else { self.make(task, slot)? };
                outcome.map_or(Ok(()), |outcome| self.complete(task, slot, outcome))?;
                continue;
            }
            drop(books);

            let (since, sleeps) = (task.cx.now(), self.at(offset_of!(Queue, worker_sleeps)));
            let is_quiet = || -> Result<bool> {
                Ok(task.load(self.at(offset_of!(Queue, submitted)))? == 0
                    && programs.sequence(self.beacon.token()) == Some(seen))
            };
            while task.cx.now() < since + spin.budget() && is_quiet()? {
                programs.yield_now();
            }
            if is_quiet()? {
                task.update(sleeps, |_| Ok(1))?;
                if is_quiet()? {
                    programs.wait(&[(self.beacon.token(), seen)], Instant::NEVER)?;
                }
                task.update(sleeps, |_| Ok(0))?;
            }
            spin.learn(task.cx.now().since(since));
        }
        Ok(())
    }

    /// Makes the call in `slot`, and returns its outcome unless it has been parked.
    fn make(&self, task: &mut Task, slot: u32) -> Result<Option<Result<()>>> {
        let mut header = [0u64; 2];
        task.read(self.in_slot(slot, offset_of!(Slot, head)), header.as_mut_bytes())?;
        let (head, token) = (Head(header[0]), Token::take(&header[1..]).filter(|_| header[1] != 0));
        let words = self.in_slot(slot, offset_of!(Slot, words));
        let parts = Parts { head, words, buffers: self.in_slot(slot, offset_of!(Slot, buffers)) };
        let Some(endpoint) = Endpoint::numbered(head.endpoint().into()) else {
            return Ok(Some(Err(Error::PERM)));
        };
        if endpoint == Endpoint::Fs {
            self.leave_post(task);
        }
        // A token of this unit may be a poll list's, and those must not rest on each other.
        let token = token.filter(|it| it.unit() != self.beacon.token().unit());
        let seen = token.and_then(|token| task.server.peers.programs.sequence(token));
        let outcome = task.relay(endpoint, parts);
        let (Err(Error::AGAIN | Error::INPROGRESS | Error::ALREADY), Some((token, seen))) =
            (outcome, token.zip(seen))
        else {
            return Ok(Some(outcome));
        };
        let mut books = self.books.lock(&task.cx);
        if books.stages[slot as usize] == Stage::Cancelled {
            return Ok(Some(Err(Error::CANCELED)));
        }
        books.stages[slot as usize] = Stage::Parked;
        books.parked.arm(slot, token, seen);
        Ok(None)
    }

    fn leave_post(&self, task: &Task) {
        let mut books = self.books.lock(&task.cx);
        books.lookout = None;
        if let Some(resting) = books.resting.pop() {
            task.server.peers.programs.wake(resting);
        } else if books.workers < MAX_WORKERS && task.start_worker().is_ok() {
            books.workers += 1;
        }
    }

    fn complete(&self, task: &Task, slot: u32, outcome: Result<()>) -> Result<()> {
        let status = u32::from(Error::to_status(outcome));
        self.books.lock(&task.cx).stages[slot as usize] = Stage::Free;
        task.update(self.at(offset_of!(Queue, completed)), |last| {
            let link = self.in_slot(slot, offset_of!(Slot, next));
            task.write(link, [last, status].as_bytes()).map(|()| slot)
        })?;
        if task.load(self.at(offset_of!(Queue, sleepers)))? != 0 {
            let bell = self.at(offset_of!(Queue, bell));
            task.update(bell, |rung| Ok(rung.wrapping_add(1)))?;
            task.wake_word(bell, 1);
        }
        Ok(())
    }
}
