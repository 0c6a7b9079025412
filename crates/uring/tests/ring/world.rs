//! A program and a system around one ring, all on one thread.
//!
//! Every file is a count of bytes that can be read. A worker runs when a test says so; its sleeps
//! move the clock on, and one that would never end is taken for the end of the program.

use mortise_service::programs::{PollList, ThreadId};
use mortise_service::{Context, Error, Identity, Instant, Readiness, Result, Sequence, Token};
use mortise_testkit::Machine;
use mortise_uring::abi::{Completion, EnterFlags, Parameters, SetupFlags, Submission, op};
use mortise_uring::{Bells, Geometry, Host, Manner, Outcome, Place, Prepared, Ring, Worker};
use std::cell::{Cell, RefCell};
use std::ops::{ControlFlow, Range};
use std::rc::Rc;
use std::time::Duration;
use zerocopy::{Immutable, IntoBytes};

pub const POLLIN: u32 = 1;
/// The ring is mapped here. Below it, at `16 * n`, is a `timespec` of `n` seconds.
const RING: u64 = 0x1000;
const FILES: usize = 3;

pub const fn seconds(count: u64) -> u64 {
    16 * count
}

pub struct File {
    token: Token,
    bytes: Cell<u32>,
}

struct List {
    machine: &'static Machine,
    token: Token,
    keys: Vec<Option<(Token, Sequence)>>,
}

impl PollList for List {
    fn add_key(&mut self) -> Result<u32> {
        self.keys.push(None);
        Ok(self.keys.len() as u32 - 1)
    }

    fn arm(&mut self, key: u32, token: Token, seen: Sequence) {
        assert_eq!(self.keys[key as usize].replace((token, seen)), None);
    }

    fn fire(&mut self, _: u32) {
        self.machine.context(Identity::default()).publish(self.token, Readiness::empty());
    }

    fn disarm(&mut self, key: u32) {
        self.keys[key as usize] = None;
    }

    fn take_fired(&mut self) -> Option<u32> {
        let has_fired = |&mut (token, seen): &mut _| self.machine.sequence(token) != seen;
        self.keys.iter_mut().position(|key| key.take_if(has_fired).is_some()).map(|key| key as u32)
    }
}

pub struct World {
    pub machine: &'static Machine,
    cx: Context,
    pub parameters: Parameters,
    memory: RefCell<Vec<u8>>,
    pub files: Vec<Rc<File>>,
    pub workers: RefCell<Vec<Worker<Self>>>,
    /// Whether threads can be started.
    pub has_threads: bool,
    pub is_ending: Cell<bool>,
    /// How often a spinning worker has yielded, each time for a millisecond.
    pub yields: Cell<u32>,
    pub is_dismantled: Rc<Cell<bool>>,
}

impl World {
    pub fn new(entries: u32, flags: SetupFlags) -> (Self, Ring<Self>) {
        let machine = Machine::new();
        let cx = machine.context(Identity::default());
        let mut parameters = Parameters { flags: flags.bits(), idle_ms: 20, ..Default::default() };
        let geometry = Geometry::negotiate(entries, &mut parameters).unwrap();
        let token = || cx.token_new().unwrap();
        let mut world = Self {
            machine,
            cx,
            parameters,
            memory: vec![0; (RING + geometry.bytes()) as usize].into(),
            files: (0..FILES).map(|_| Rc::new(File { token: token(), bytes: 0.into() })).collect(),
            workers: RefCell::default(),
            has_threads: true,
            is_ending: false.into(),
            yields: 0.into(),
            is_dismantled: Rc::default(),
        };
        (0..RING / 16).for_each(|count| world.write(seconds(count), count.as_bytes()).unwrap());
        world.put(0, &geometry.header());
        let bells = Bells { program: token(), lead: token(), helpers: token() };
        let list = Box::new(List { machine, token: bells.lead, keys: Vec::new() });
        let ring = Ring::new(&world, geometry, bells, list, world.is_dismantled.clone()).unwrap();
        ring.start(&mut world).unwrap();
        (world, ring)
    }

    fn range(&self, address: u64, bytes: usize) -> Result<Range<usize>> {
        let end = (address as usize).checked_add(bytes).ok_or(Error::FAULT)?;
        if end <= self.memory.borrow().len() {
            Ok(address as usize..end)
        } else {
            Err(Error::FAULT)
        }
    }

    /// Writes to the ring's memory.
    pub fn put(&self, offset: u32, value: &(impl IntoBytes + Immutable)) {
        self.write(RING + u64::from(offset), value.as_bytes()).unwrap();
    }

    pub fn word(&self, offset: u32) -> u32 {
        self.fetch(RING + u64::from(offset)).unwrap()
    }

    /// Adds to the submission queue.
    pub fn queue(&self, ring: &Ring<Self>, submissions: &[Submission]) {
        let [_, tail, mask, _, _, _, array, ..] = self.parameters.submission_offsets;
        let first = ring.geometry().mapped_from(0x1000_0000, 1).unwrap() as u32;
        for submission in submissions {
            let index = self.word(tail) & self.word(mask) & (self.parameters.submissions - 1);
            self.put(first + index * size_of::<Submission>() as u32, submission);
            self.put(array + index * 4, &index);
            self.put(tail, &self.word(tail).wrapping_add(1));
        }
    }

    pub fn submit(&mut self, ring: &Ring<Self>, submissions: &[Submission]) -> Result<u32> {
        self.queue(ring, submissions);
        ring.submit(self, submissions.len() as u32, EnterFlags::empty())
    }

    /// Empties the completion queue.
    pub fn take(&self) -> Vec<Completion> {
        let [head, tail, mask, _, _, first, ..] = self.parameters.completion_offsets;
        let place = |index| RING + u64::from(first + (index & self.word(mask)) * 16);
        let taken = (self.word(head)..self.word(tail)).map(|at| self.fetch(place(at)).unwrap());
        let taken = taken.collect();
        self.put(head, &self.word(tail));
        taken
    }

    /// Enters without waiting, and returns each completion's tag and result.
    pub fn results(&mut self, ring: &Ring<Self>) -> Vec<(u64, i32)> {
        ring.wait(self, 0, Instant::NEVER).unwrap();
        self.take().iter().map(|completion| (completion.tag, completion.result)).collect()
    }

    pub fn feed(&self, fd: usize, bytes: u32) {
        self.files[fd].bytes.update(|old| old + bytes);
        self.cx.publish(self.files[fd].token, Readiness::READABLE);
    }

    /// Runs the latest worker to its end, and says whether there was one.
    pub fn run_worker(&mut self) -> bool {
        let worker = self.workers.get_mut().pop();
        worker.map(|worker| worker.run(self)).is_some()
    }

    /// Closes the ring, and checks that nothing is left of it once its workers have gone.
    pub fn close(&mut self, ring: Ring<Self>) {
        ring.close(&self.cx);
        while self.run_worker() {}
        assert!(self.is_dismantled.get());
        assert!(self.files.iter().all(|file| Rc::strong_count(file) == 1));
    }
}

/// A reference that must not be dropped without a release.
#[derive(Clone)]
pub struct Held(Rc<File>);

impl Drop for Held {
    fn drop(&mut self) {
        assert!(std::thread::panicking(), "a file was not released");
    }
}

impl Host for World {
    type File = Held;
    /// How many bytes to read.
    type Call = u32;
    type Owner = ();
    type Fixture = Rc<Cell<bool>>;

    fn cx(&self) -> &Context {
        &self.cx
    }

    fn now(&self) -> Instant {
        self.cx.now()
    }

    fn instant_of(&self, date: Duration) -> Instant {
        Instant(0) + date
    }

    fn owner(&self) {}

    fn map(&self, _: &Self::Fixture) -> Result<u64> {
        Ok(RING)
    }

    fn unmap(_: &Self::Fixture, _: &Context, _: Place<()>) {}

    fn dismantle(is_dismantled: &Self::Fixture, _: &Context) {
        assert!(!is_dismantled.replace(true));
    }

    fn read(&self, address: u64, into: &mut [u8]) -> Result<()> {
        into.copy_from_slice(&self.memory.borrow()[self.range(address, into.len())?]);
        Ok(())
    }

    /// The ring writes only to its own memory, so a write that fails is its mistake.
    fn write(&self, address: u64, from: &[u8]) -> Result<()> {
        let range = self.range(address, from.len()).unwrap();
        self.memory.borrow_mut()[range].copy_from_slice(from);
        Ok(())
    }

    fn exchange(&self, address: u64, expected: u32, new: u32) -> Result<u32> {
        let found = self.fetch(address)?;
        self.write(address, (if found == expected { new } else { found }).as_bytes()).and(Ok(found))
    }

    fn check_buffer(&self, address: u64, bytes: u64) -> Result<()> {
        self.range(address, bytes as usize).map(drop)
    }

    fn file(&self, fd: i32) -> Result<Held> {
        self.files.get(fd as usize).cloned().map(Held).ok_or(Error::BADF)
    }

    fn install(&self, _: &Held, _: bool) -> Result<i32> {
        Err(Error::MFILE)
    }

    fn release(_: &Self::Fixture, _: &Context, file: Held) {
        let pointer = Rc::as_ptr(&file.0);
        std::mem::forget(file);
        // SAFETY: this ends the reference that was just forgotten.
        unsafe { Rc::decrement_strong_count(pointer) };
    }

    fn is_same(first: &Held, second: &Held) -> bool {
        Rc::ptr_eq(&first.0, &second.0)
    }

    fn is_ring(_: &Held) -> bool {
        false
    }

    fn is_counter(_: &Held) -> bool {
        true
    }

    fn count(&self, counter: &Held) {
        counter.0.bytes.update(|old| old + 1);
    }

    fn file_limit(&self) -> u64 {
        1024
    }

    fn prepare(&self, submission: &Submission) -> Result<Prepared<u32>> {
        let (call, manner) = match submission.opcode {
            op::READ => (submission.length, Manner::Patient(POLLIN)),
            op::FSYNC => (0, Manner::Slow),
            _ => return Err(Error::INVAL),
        };
        Ok(Prepared { call, manner, has_file: true })
    }

    fn attempt(&mut self, &mut wanted: &mut u32, file: Option<&Held>) -> Result<Outcome<Held>> {
        let bytes = &file.unwrap().0.bytes;
        let count = wanted.min(bytes.get());
        bytes.update(|old| old - count);
        match count {
            _ if count == wanted => Ok(Outcome::Whole(count as i32)),
            0 => Err(Error::AGAIN),
            _ => Ok(Outcome::Short(count as i32)),
        }
    }

    fn watch(
        &self,
        Held(file): &Held,
        mut note: impl FnMut(Token, Sequence) -> Result<()>,
    ) -> Result<(u32, Instant)> {
        note(file.token, self.sequence(file.token))?;
        Ok((if file.bytes.get() == 0 { 0 } else { POLLIN }, Instant::NEVER))
    }

    fn sequence(&self, token: Token) -> Sequence {
        self.machine.sequence(token)
    }

    fn sleep(&self, token: Token, seen: Sequence, deadline: Instant) -> Result<()> {
        if self.sequence(token) != seen {
            return Ok(());
        }
        if deadline == Instant::NEVER {
            self.is_ending.set(true);
            return Err(Error::INTR);
        }
        self.machine.advance(deadline.since(self.now()));
        Err(Error::TIMEDOUT)
    }

    fn can_spin(&self) -> bool {
        true
    }

    fn yield_now(&self) {
        self.yields.update(|count| count + 1);
        self.machine.advance(Duration::from_millis(1));
    }

    fn spawn(&self, worker: Worker<Self>) -> Result<()> {
        self.has_threads.then(|| self.workers.borrow_mut().push(worker)).ok_or(Error::AGAIN)
    }

    fn interrupt(&self, _: ThreadId) {
        unreachable!("no request can be cancelled while the one thread works on it");
    }

    fn heed(&mut self) -> ControlFlow<()> {
        if self.is_ending.get() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}
