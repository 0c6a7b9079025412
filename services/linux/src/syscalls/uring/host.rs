//! A thread of a program, as a ring sees it.

use super::calls::Call;
use super::{Fixture, RingFile};
use crate::descriptor::{Fd, FileRef, OnExec, OpenFile};
use crate::events::Counter;
use crate::io::Transfer;
use crate::io::wait::AT_ONCE;
use crate::io::watch::{Watch, poll_events};
use crate::memory::PAGE;
use crate::process::Name;
use crate::signal;
use crate::task::Task;
use crate::user::UserAddr;
use core::fmt::Write;
use core::ops::ControlFlow;
use core::time::Duration;
use mortise_fallible::Arc;
use mortise_interfaces::pager::{self, Contents, Layout, Mapping, Traits};
use mortise_interfaces::processes::{Pid, Resource};
use mortise_interfaces::stream::Position;
use mortise_service::programs::ThreadId;
use mortise_service::system::{PageRange, Permissions, Sharing};
use mortise_service::{Context, Error, Instant, Result, Sequence, Token};
use mortise_uring::abi::Submission;
use mortise_uring::{Host, Outcome, Place, Prepared, Worker};
use zerocopy::IntoBytes;

const READ_WRITE: Permissions = Permissions::READ.union(Permissions::WRITE);

impl Host for Task {
    type File = Arc<OpenFile>;
    type Call = Call;
    type Owner = (Pid, Layout);
    type Fixture = Fixture;

    #[inline]
    fn cx(&self) -> &Context {
        &self.cx
    }

    fn now(&self) -> Instant {
        self.cx.now()
    }

    fn instant_of(&self, date: Duration) -> Instant {
        Task::instant_of(self, date)
    }

    #[inline]
    fn owner(&self) -> Self::Owner {
        (self.process.pid, self.memory.layout())
    }

    fn map(&self, fixture: &Fixture) -> Result<u64> {
        let mapping = Mapping {
            place: pager::Place::Near(0),
            bytes: fixture.bytes,
            contents: Contents::File { file: fixture.memory, first_page: 0 },
            sharing: Sharing::Shared,
            permissions: READ_WRITE,
            ceiling: READ_WRITE,
            traits: Traits::NOT_INHERITED,
        };
        let address = Task::map(self, mapping)?;
        let place = Place { owner: self.owner(), address };
        let unmap = |_: &Error| Self::unmap(fixture, &self.cx, place);
        self.check_buffer(address, fixture.bytes).inspect_err(unmap).and(Ok(address))
    }

    fn unmap(fixture: &Fixture, cx: &Context, Place { owner, address }: Place<Self::Owner>) {
        let range = PageRange { start: address, end: address + fixture.bytes };
        // The address space may have ended.
        let _ = fixture.shim.peers.mem.unmap(cx, owner.1, range);
    }

    fn dismantle(fixture: &Fixture, cx: &Context) {
        // It fails only with `fs`, and then so does the system.
        let _ = fixture.shim.peers.fs.close(cx, fixture.memory);
    }

    #[inline]
    fn read(&self, address: u64, into: &mut [u8]) -> Result<()> {
        self.read_bytes(UserAddr(address), into)
    }

    #[inline]
    fn write(&self, address: u64, from: &[u8]) -> Result<()> {
        self.write_bytes(UserAddr(address), from)
    }

    fn exchange(&self, address: u64, expected: u32, new: u32) -> Result<u32> {
        loop {
            match self.shim.peers.programs.compare_exchange(address, expected, new) {
                Ok(found) => return Ok(found),
                Err(fault) => self.page_in(fault)?,
            }
        }
    }

    fn check_buffer(&self, address: u64, bytes: u64) -> Result<()> {
        let end = address.checked_add(bytes).and_then(|end| end.checked_next_multiple_of(PAGE));
        let range = PageRange { start: address / PAGE * PAGE, end: end.ok_or(Error::OVERFLOW)? };
        let (cx, mem, layout) = (&self.cx, self.shim.peers.mem, self.memory.layout());
        mem.traits(cx, layout, range).map_err(|_| Error::FAULT)?;
        let populated = mem.populate(cx, layout, range, Permissions::WRITE);
        populated.map_err(|error| if error == Error::NOMEM { error } else { Error::FAULT })
    }

    #[inline]
    fn file(&self, fd: i32) -> Result<Self::File> {
        Ok(Task::file(self, Fd(fd))?.share())
    }

    fn install(&self, file: &Self::File, closes_on_exec: bool) -> Result<i32> {
        let on_exec = if closes_on_exec { OnExec::Close } else { OnExec::Keep };
        Ok(Task::install(self, &FileRef::adopt(self.shim, &self.cx, file.clone()), on_exec)?.0)
    }

    #[inline]
    fn release(fixture: &Fixture, cx: &Context, file: Self::File) {
        drop(FileRef::adopt(fixture.shim, cx, file));
    }

    fn is_same(first: &Self::File, second: &Self::File) -> bool {
        Arc::ptr_eq(first, second)
    }

    fn is_ring(file: &Self::File) -> bool {
        RingFile::of(file).is_ok()
    }

    fn is_counter(file: &Self::File) -> bool {
        file.object().downcast::<Counter>().is_some()
    }

    fn count(&self, counter: &Self::File) {
        let at_once = Transfer { position: Position::Current, deadline: AT_ONCE };
        // A counter that is full is readable already.
        let _ = counter.kind().write(self, at_once, &[1u64.as_bytes().into()]);
    }

    fn file_limit(&self) -> u64 {
        self.process.limit(Resource::OPEN_FILES)
    }

    #[inline(always)]
    fn prepare(&self, submission: &Submission) -> Result<Prepared<Call>> {
        Call::prepare(self, submission)
    }

    #[inline(always)]
    fn attempt(
        &mut self,
        call: &mut Call,
        file: Option<&Self::File>,
    ) -> Result<Outcome<Self::File>> {
        let outcome = call.attempt(self, file.map(|file| &**file));
        outcome.map_err(|error| if signal::is_restart(error) { Error::INTR } else { error })
    }

    fn watch(
        &self,
        file: &Self::File,
        mut note: impl FnMut(Token, Sequence) -> Result<()>,
    ) -> Result<(u32, Instant)> {
        let mut watch = Watch::new();
        let readiness = file.kind().watch(self, &mut watch)?;
        watch.tokens().iter().try_for_each(|&(token, seen)| note(token, seen))?;
        Ok((poll_events(readiness), watch.due()))
    }

    #[inline]
    fn sequence(&self, token: Token) -> Sequence {
        self.shim.peers.programs.sequence(token).expect("the shim outlives its tokens")
    }

    fn sleep(&self, token: Token, seen: Sequence, deadline: Instant) -> Result<()> {
        // A token that never rests must not keep a caller past its deadline.
        let is_late = deadline != Instant::NEVER && deadline <= self.cx.now();
        self.wait(&[(token, seen)][..usize::from(!is_late)], deadline)
    }

    fn can_spin(&self) -> bool {
        self.shim.peers.programs.cores() > 1
    }

    fn yield_now(&self) {
        self.shim.peers.programs.yield_now();
    }

    fn spawn(&self, worker: Worker<Self>) -> Result<()> {
        let mut name = Name::default();
        write!(name, "iou-{}-{}", if worker.polls() { "sqp" } else { "wrk" }, self.process.pid.0)?;
        let cores = worker.polls().then_some(worker.ring().fixture().polling_cores);
        self.spawn_worker(name, cores, |task| worker.run(task))
    }

    fn interrupt(&self, thread: ThreadId) {
        self.shim.peers.programs.interrupt(thread);
    }

    fn heed(&mut self) -> ControlFlow<()> {
        Task::heed(self)
    }
}
