//! Giving a process a new program.

use crate::task::{LIMITS, Task};
use crate::{Server, arch, elf};
use mortise_interfaces::files::{Answer, Lookup, OpenFlags, View};
use mortise_interfaces::pager::{Contents, Created, Mapping, Place};
use mortise_interfaces::processes::Pid;
use mortise_interfaces::stream::Position;
use mortise_service::programs::Registers;
use mortise_service::system::{Permissions, Space};
use mortise_service::{Context, Error, Handle, PAGE_BYTES, Result};

const PAGE: u64 = PAGE_BYTES as u64;
const READ_WRITE: Permissions = Permissions::READ.union(Permissions::WRITE);

/// What a stack has below the legacy, before it first grows.
const STACK_BYTES: u64 = 128 << 10;
/// Chance moves the stack and the mappings down by less than this.
const SPREAD_BYTES: u64 = 16 << 30;

/// A program that is ready to run.
pub struct Image {
    pub memory: Created,
    pub registers: Registers,
}

impl Server {
    /// Loads the program at `path` from `place` into a new address space, and attaches the current
    /// thread to that. After a failure the thread may be attached to none.
    pub(crate) fn load(
        &self,
        cx: &Context,
        place: Handle,
        path: &[u8],
        legacy: &[u8],
    ) -> Result<Image> {
        let (fs, mem) = (self.peers.fs, self.peers.mem);
        let view = View { root: place, start: place, links: Default::default(), thread: Pid::NONE };
        let lookup = Lookup::FOLLOW | Lookup::EMPTY;
        let Answer::Done(opened) = fs.open(cx, view, path, lookup, OpenFlags::EXECUTE, 0)? else {
            return Err(Error::NOENT);
        };
        let image = mem.create(cx).and_then(|memory| {
            let filled = self.fill(cx, memory, opened.handle, legacy);
            let registers = filled.inspect_err(|_| _ = mem.destroy(cx, memory.layout))?;
            Ok(Image { memory, registers })
        });
        // The mappings outlive the handle, and `fs` cannot refuse to close it.
        let _ = fs.close(cx, opened.handle);
        image
    }

    fn fill(
        &self,
        cx: &Context,
        memory: Created,
        file: Handle,
        legacy: &[u8],
    ) -> Result<Registers> {
        let program = elf::parse(|offset, into| {
            let (wanted, offset) = (into.len(), offset.min(i64::MAX as u64 / 2));
            let count = self.peers.fs.read(cx, file, Position::At(offset), into.into())?;
            if count == wanted { Ok(()) } else { Err(Error::NOEXEC) }
        })?;
        let map = |start: u64, end: u64, contents, permissions| {
            let Some(bytes @ 1..) = end.next_multiple_of(PAGE).checked_sub(start) else {
                return Ok(());
            };
            let mapping = Mapping::private(Place::Replacing(start), bytes, contents, permissions);
            self.peers.mem.map(cx, memory.layout, mapping, LIMITS).map(drop)
        };
        self.peers.programs.attach(Some(memory.space))?;
        for segment in &program.segments {
            let elf::Segment { start, stored_end, end, first_page, permissions } = *segment;
            let zeros = stored_end.next_multiple_of(PAGE);
            map(start, stored_end, Contents::File { file, first_page }, permissions)?;
            map(zeros, end, Contents::Zeros, permissions)?;
            if stored_end < end {
                static BLANK: [u8; PAGE_BYTES] = [0; PAGE_BYTES];
                let tail = &BLANK[..(zeros - stored_end) as usize];
                self.write(cx, memory.layout, stored_end, tail).or(Err(Error::NOEXEC))?;
            }
        }

        let lower = |top| top - u64::from_ne_bytes(self.random(cx)) % SPREAD_BYTES / PAGE * PAGE;
        let (top, mappings_top) = (lower(Space::END), lower(Space::END - 2 * SPREAD_BYTES));
        let heap = program.segments.iter().map(|it| it.end.next_multiple_of(PAGE)).max();
        self.peers.mem.arrange(cx, memory.layout, heap.unwrap_or_default(), mappings_top)?;
        let bequest = top - legacy.len() as u64;
        map(bequest / PAGE * PAGE - STACK_BYTES, top, Contents::Stack, READ_WRITE)?;
        self.write(cx, memory.layout, bequest, legacy)?;
        Ok(arch::calling(program.entry, bequest, (bequest, legacy.len() as u64)))
    }
}

impl Task {
    /// Moves the process into `image`, which the thread is attached to, with the handles in `kept`.
    pub fn adopt(&mut self, image: Image, kept: &[[u64; 2]]) -> Result<()> {
        let peers = &self.server.peers;
        let alone = self.become_only_thread();
        let old = core::mem::replace(&mut self.process.lock(&self.cx).memory, image.memory);
        (self.memory, self.registers) = (image.memory, image.registers);
        peers.mem.destroy(&self.cx, old.layout)?;
        alone?;
        self.let_go(|endpoint, handle| kept.contains(&[endpoint, handle]));
        peers.programs.set_fp_state(&Default::default());
        peers.programs.set_thread_pointer(0)?;
        peers.proc.exec(&self.cx, None, None)?;
        self.refresh_identity()
    }
}
