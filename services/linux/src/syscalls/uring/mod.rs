//! `io_uring`. The queues, requests and workers are in `mortise-uring`. Here are its three
//! syscalls, the ring as an open file, and what the crate needs of the shim.
//!
//! A ring's memory is a file in `fs` that has no name. The shim reaches it through a mapping of its
//! own in the program, so the program's mappings can come and go.

mod calls;
mod host;

use crate::Server;
use crate::descriptor::{Fd, FileRef, Kind, Label, Object, OnExec, OpenFile, OpenFlags};
use crate::io::watch::Watch;
use crate::memory::PAGE;
use crate::signal::{self, SignalSet};
use crate::task::Task;
use crate::time::Timespec;
use crate::user::UserAddr;
use mortise_interfaces::files::Seals;
use mortise_interfaces::pager::{Contents, Mapping};
use mortise_interfaces::stream::Position;
use mortise_service::{Beacon, Context, Error, Handle, Instant, Readiness, Result, Token};
use mortise_uring::abi::{EnterFlags, Parameters, SetupFlags};
use mortise_uring::{Bells, Geometry, Header, Ring};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

const NAME: &str = "[io_uring]";

/// What the shim keeps for a ring.
pub struct Fixture {
    shim: &'static Server,
    /// The ring's memory, in `fs`.
    memory: Handle,
    bytes: u64,
    /// Where the thread of `SQPOLL` may run, one bit each.
    polling_cores: u8,
    _bells: [Beacon; 3],
}

/// A ring, as an open file.
pub struct RingFile(Ring<Task>);

impl RingFile {
    /// The ring that `file` is, or `OPNOTSUPP`.
    pub fn of(file: &OpenFile) -> Result<&Ring<Task>> {
        file.object().downcast::<Self>().map(|file| &file.0).ok_or(Error::OPNOTSUPP)
    }

    /// Makes `mapping` one of the part of the ring that `page` stands for.
    pub fn show(&self, mapping: &mut Mapping, page: u64) -> Result<()> {
        let start = self.0.geometry().mapped_from(page * PAGE, mapping.bytes)?;
        mapping.contents =
            Contents::File { file: self.0.fixture().memory, first_page: start / PAGE };
        Ok(())
    }
}

impl Kind for RingFile {
    fn label(&self) -> Label {
        Label::Anonymous(NAME)
    }

    fn token(&self, _: &Task) -> Option<Token> {
        Some(self.0.bells().program)
    }

    /// The program takes completions without a word, so only the memory knows.
    fn watch(&self, task: &Task, watch: &mut Watch) -> Result<Readiness> {
        watch.token(task, self.0.bells().program)?;
        let (mut header, memory) = (Header::new_zeroed(), self.0.fixture().memory);
        let into = header.as_mut_bytes().into();
        let read = task.shim.peers.fs.read(&task.cx, memory, Position::At(0), into);
        Ok(read.map_or(Watch::DEAD, |_| header.readiness()))
    }

    fn close(&self, _: &'static Server, cx: &Context) {
        self.0.close(cx);
    }
}

pub fn setup(task: &mut Task, entries: u32, at: UserAddr) -> Result<Fd> {
    let mut parameters = task.read::<Parameters>(at)?;
    let geometry = Geometry::negotiate(entries, &mut parameters)?;
    let (shim, cx) = (task.shim, task.cx);
    let polling_cores = match parameters.core as usize {
        _ if !geometry.flags.contains(SetupFlags::SQ_AFF) => u8::MAX,
        core if core < shim.peers.programs.cores() => 1 << core,
        _ => return Err(Error::INVAL),
    };
    let bell = || Beacon::new(&cx, Readiness::empty());
    let beacons = [bell()?, bell()?, bell()?];
    let [program, lead, helpers] = beacons.each_ref().map(Beacon::token);
    let list = shim.peers.programs.poll_list(lead)?;
    let memory = make_memory(task, &geometry)?;
    let fixture = Fixture { shim, memory, bytes: geometry.bytes(), polling_cores, _bells: beacons };
    let ring = Ring::new(task, geometry, Bells { program, lead, helpers }, list, fixture)
        .or_else(|error| shim.peers.fs.close(&cx, memory).and(Err(error)))?;
    // No failure to make the file closes the ring, so a second reference does.
    let file = Object::other(task, RingFile(ring.clone()))
        .and_then(|object| FileRef::new(shim, &cx, object, None, OpenFlags::READ_WRITE))
        .inspect_err(|_| ring.close(&cx))?;
    ring.start(task)?;
    task.write(at, &parameters)?;
    task.install(&file, OnExec::Close)
}

fn make_memory(task: &Task, geometry: &Geometry) -> Result<Handle> {
    let (cx, fs) = (&task.cx, task.shim.peers.fs);
    let file = fs.open_memory(cx, NAME.as_bytes(), Seals::SEAL)?;
    fs.resize(cx, file, geometry.bytes())
        .and_then(|()| fs.write(cx, file, Position::At(0), geometry.header().as_bytes().into()))
        .map(|_| file)
        .or_else(|error| fs.close(cx, file).and(Err(error)))
}

/// `struct io_uring_getevents_arg`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Limits {
    mask: UserAddr,
    mask_bytes: u32,
    least_wait_us: u32,
    time: UserAddr,
}

pub fn enter(
    task: &mut Task,
    fd: Fd,
    count: u32,
    least: u32,
    flags: u32,
    argument: UserAddr,
    bytes: usize,
) -> Result<u32> {
    let flags = EnterFlags::from_bits(flags).ok_or(Error::INVAL)?;
    let file = task.file(fd)?;
    let ring = RingFile::of(&file)?;
    // As on Linux, a handler ends a wait here whatever its flags.
    let unrestarted =
        |error| if error == signal::RESTART_SYS { signal::RESTART_NO_HANDLER } else { error };
    let submitted = ring.submit(task, count, flags).map_err(unrestarted)?;
    if submitted != count || !flags.contains(EnterFlags::GETEVENTS) {
        return Ok(submitted);
    }
    let waited = read_limits(task, flags, argument, bytes).and_then(|(mask, deadline)| {
        task.with_signal_mask(mask, |task| ring.wait(task, least, deadline).map_err(unrestarted))
    });
    if submitted == 0 { waited.and(Ok(0)) } else { Ok(submitted) }
}

fn read_limits(
    task: &Task,
    flags: EnterFlags,
    argument: UserAddr,
    bytes: usize,
) -> Result<(Option<SignalSet>, Instant)> {
    if !flags.contains(EnterFlags::EXT_ARG) {
        return Ok((task.read_signal_set(argument, bytes)?, Instant::NEVER));
    }
    if bytes != size_of::<Limits>() {
        return Err(Error::INVAL);
    }
    let Limits { mask, mask_bytes, least_wait_us: 0, time } = task.read(argument)? else {
        return Err(Error::INVAL);
    };
    let deadline = match task.read_optional(time)?.map(Timespec::duration).transpose()? {
        None => Instant::NEVER,
        Some(time) if flags.contains(EnterFlags::ABS_TIMER) => Instant(0) + time,
        Some(time) => task.cx.now() + time,
    };
    Ok((task.read_signal_set(mask, mask_bytes as usize)?, deadline))
}

pub fn register(task: &mut Task, fd: Fd, opcode: u32, argument: u64, count: u32) -> Result<u32> {
    let file = task.file(fd)?;
    RingFile::of(&file)?.register(task, opcode, argument, count)
}
