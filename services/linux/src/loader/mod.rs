//! Loading a program, in two steps. [`prepare`] does all that a bad file can make fail, in a new
//! address space. [`commit`] moves the thread there, and fails only for lack of memory.

mod arguments;
mod elf;
mod script;
mod stack;
#[cfg(test)]
mod tests;

pub use arguments::Arguments;

use crate::Server;
use crate::descriptor::{Fd, FileRef};
use crate::memory::{AddressSpace, PAGE, SIGRETURN_ADDRESS};
use crate::paths::open_executable;
use crate::task::Task;
use crate::user::UserAddr;
use elf::Elf;
use linux_raw_sys::auxvec;
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::files::Metadata;
use mortise_interfaces::pager::{Contents, Layout, Mapping, Place};
use mortise_interfaces::processes::Resource;
use mortise_interfaces::stream::Position;
use mortise_service::system::{PageRange, Permissions, Sharing};
use mortise_service::{Context, Error, Handle, PAGE_BYTES, Result};

/// How many scripts may stand between a command and the program that runs it.
const MAX_SCRIPTS: usize = 5;

/// Where a position-independent program goes. It suits any alignment up to a gigabyte.
const PROGRAM_BASE: u64 = 0x5555_4000_0000;

const STACK_TOP: u64 = SIGRETURN_ADDRESS;
/// The room below the arguments that a stack has before it first needs to grow.
const STACK_HEADROOM_BYTES: u64 = 128 << 10;

const READ_WRITE: Permissions = Permissions::READ.union(Permissions::WRITE);

/// The code to which a handler returns unless it brings its own: `mov x8, #139; svc #0`.
/// Unwinders know a signal frame by these very words. On x86_64 every handler brings its own.
const SIGRETURN_CODE: Option<[u32; 2]> =
    if cfg!(target_arch = "aarch64") { Some([0xd280_1168, 0xd400_0001]) } else { None };

/// `AT_HWCAP`: FP and ASIMD on AArch64; on x86_64, what every such processor has in CPUID leaf 1.
const CAPABILITIES: u64 = if cfg!(target_arch = "aarch64") { 0b11 } else { 0x0780_8111 };

/// A program that is ready to run. Dropping it leaves no trace.
pub struct Prepared {
    /// The ELF file, which for a script is its interpreter.
    pub executable: FileRef,
    /// What that file is like. Its set-id bits are the ones that count.
    pub metadata: Metadata,
    /// The arguments, with what scripts have added.
    pub arguments: Arguments,
    memory: Draft,
    /// The path by which it was asked for.
    path: Vec<u8>,
    program: Mapped,
    interpreter: Option<Mapped>,
}

/// Where a program begins.
#[derive(Clone, Copy, Debug)]
pub struct Start {
    pub entry: u64,
    pub stack_pointer: u64,
}

/// An ELF file in an address space.
struct Mapped {
    elf: Elf,
    /// What is added to the addresses in the file.
    bias: u64,
}

/// Loads `file`, which [`open_executable`] opened at `path`. It changes nothing about the task.
pub fn prepare(
    task: &Task,
    mut file: FileRef,
    path: &[u8],
    mut arguments: Arguments,
) -> Result<Prepared> {
    let mut name = Vec::from_slice(path)?;
    for _ in 0..=MAX_SCRIPTS {
        let mut head = [0; script::HEAD_BYTES];
        read_at(task, &file, 0, &mut head)?;
        let Some(line) = script::parse(&head)? else {
            return prepare_elf(task, file, &head, path, arguments);
        };
        arguments.interpret(&line, &name)?;
        file = open_executable(task, Fd::CWD, line.interpreter)?;
        name = Vec::from_slice(line.interpreter)?;
    }
    Err(Error::LOOP)
}

fn prepare_elf(
    task: &Task,
    executable: FileRef,
    head: &[u8],
    path: &[u8],
    arguments: Arguments,
) -> Result<Prepared> {
    let (elf, metadata) = parse(task, &executable, head)?;
    let memory = Draft::new(task)?;
    let bias = if elf.relocatable { PROGRAM_BASE } else { 0 };
    let program = memory.load(&executable, elf, bias)?;
    let heap = program.elf.extent.end + bias;
    task.shim.peers.mem.start_heap(&task.cx, memory.layout, heap)?;
    let interpreter = program.elf.interpreter.as_ref();
    let interpreter = interpreter.map(|path| load_interpreter(task, &memory, path)).transpose()?;

    let needed = stack::most_bytes(&arguments, path);
    let limit = task.process.limit(Resource::STACK_BYTES);
    let bytes = (needed + STACK_HEADROOM_BYTES).min(limit).max(needed).next_multiple_of(PAGE);
    let stack = PageRange { start: STACK_TOP - bytes, end: STACK_TOP };
    memory.map(stack, Contents::Stack, program.elf.stack_permissions)?;
    if SIGRETURN_CODE.is_some() {
        memory.map(sigreturn_page(), Contents::Zeros, READ_WRITE)?;
    }
    let path = Vec::from_slice(path)?;
    Ok(Prepared { executable, metadata, arguments, memory, path, program, interpreter })
}

fn load_interpreter(task: &Task, memory: &Draft, path: &[u8]) -> Result<Mapped> {
    let file = open_executable(task, Fd::CWD, path)?;
    let mut head = [0; elf::HEADER_BYTES];
    read_at(task, &file, 0, &mut head)?;
    let blame = |error| if error == Error::NOEXEC { Error::LIBBAD } else { error };
    let (elf, _) = parse(task, &file, &head).map_err(blame)?;
    let bias = if elf.relocatable {
        memory.place(Place::Near(0), elf.extent.end, Contents::Zeros, Permissions::empty())?
    } else {
        0
    };
    memory.load(&file, elf, bias)
}

fn parse(task: &Task, file: &FileRef, head: &[u8]) -> Result<(Elf, Metadata)> {
    let metadata = task.shim.peers.fs.describe(&task.cx, handle(file)?)?;
    let elf = Elf::parse(head, metadata.bytes, |offset, into| read_at(task, file, offset, into))?;
    Ok((elf, metadata))
}

fn handle(file: &FileRef) -> Result<Handle> {
    file.node().ok_or(Error::ACCES)
}

/// Fills as much of `into` as the file has bytes for, and leaves the rest.
fn read_at(task: &Task, file: &FileRef, offset: u64, into: &mut [u8]) -> Result<()> {
    task.shim.peers.fs.read(&task.cx, handle(file)?, Position::At(offset), into.into()).map(drop)
}

fn sigreturn_page() -> PageRange {
    PageRange { start: SIGRETURN_ADDRESS, end: SIGRETURN_ADDRESS + PAGE }
}

/// Gives the task and its process the new address space, releases the old one, and writes the
/// stack. The task has its new credentials by now. After a failure it has no program to go back to.
pub fn commit(task: &mut Task, prepared: &Prepared) -> Result<Start> {
    let memory = prepared.memory.share();
    memory.attach(task)?;
    let mut resources = task.process.resources.lock(&task.cx);
    // The task's reference outlives this one, which is therefore not the last.
    resources.as_mut().ok_or(Error::SRCH)?.memory = memory.clone();
    drop(resources);
    AddressSpace::release(core::mem::replace(&mut task.memory, memory), task.shim, &task.cx);

    let (program, interpreter) = (&prepared.program, prepared.interpreter.as_ref());
    for Mapped { elf, bias } in [program].into_iter().chain(interpreter) {
        for tail in elf.tails() {
            static ZEROS: [u8; PAGE_BYTES] = [0; PAGE_BYTES];
            task.write_bytes(UserAddr(tail + bias), &ZEROS[(tail % PAGE) as usize..])?;
        }
    }
    if let Some(code) = SIGRETURN_CODE {
        task.write(UserAddr(SIGRETURN_ADDRESS), &code)?;
        let runnable = Permissions::READ | Permissions::EXECUTE;
        task.shim.peers.mem.protect(&task.cx, task.memory.layout(), sigreturn_page(), runnable)?;
    }

    let mut random = [0; 16];
    task.shim.random_bytes(&task.cx, &mut random);
    let facts = facts(task, prepared);
    let stack = stack::build(STACK_TOP, &prepared.arguments, &prepared.path, &random, &facts)?;
    let stack_pointer = STACK_TOP - stack.len() as u64;
    task.write_bytes(UserAddr(stack_pointer), &stack)?;
    let first = interpreter.unwrap_or(program);
    Ok(Start { entry: first.elf.entry + first.bias, stack_pointer })
}

/// The entries of the auxiliary vector that do not point into the stack.
fn facts(task: &Task, prepared: &Prepared) -> [(u32, u64); 15] {
    let (Mapped { elf, bias }, ids) = (&prepared.program, task.credentials);
    let raised = ids.user.real != ids.user.effective || ids.group.real != ids.group.effective;
    [
        (
            auxvec::AT_MINSIGSTKSZ,
            crate::arch::MIN_SIGNAL_STACK_BYTES.max(crate::arch::HANDLER_FRAME_BYTES),
        ),
        (auxvec::AT_HWCAP, CAPABILITIES),
        (auxvec::AT_PAGESZ, PAGE),
        (auxvec::AT_CLKTCK, crate::time::TICKS_PER_SECOND),
        (auxvec::AT_PHDR, elf.headers_address + bias),
        (auxvec::AT_PHENT, elf::PROGRAM_HEADER_BYTES as u64),
        (auxvec::AT_PHNUM, elf.headers.into()),
        (auxvec::AT_BASE, prepared.interpreter.as_ref().map_or(0, |mapped| mapped.bias)),
        (auxvec::AT_FLAGS, 0),
        (auxvec::AT_ENTRY, elf.entry + bias),
        (auxvec::AT_UID, ids.user.real.into()),
        (auxvec::AT_EUID, ids.user.effective.into()),
        (auxvec::AT_GID, ids.group.real.into()),
        (auxvec::AT_EGID, ids.group.effective.into()),
        (auxvec::AT_SECURE, raised.into()),
    ]
}

/// An address space that is being filled. It ends with this, unless it has been shared.
struct Draft {
    /// Empty only while this is being dropped.
    memory: Option<Arc<AddressSpace>>,
    layout: Layout,
    shim: &'static Server,
    cx: Context,
}

impl Draft {
    fn new(task: &Task) -> Result<Self> {
        let memory = AddressSpace::new(task.shim, &task.cx)?;
        Ok(Self { layout: memory.layout(), memory: Some(memory), shim: task.shim, cx: task.cx })
    }

    fn share(&self) -> Arc<AddressSpace> {
        self.memory.clone().expect("only `drop` empties a draft")
    }

    fn place(
        &self,
        place: Place,
        bytes: u64,
        contents: Contents,
        permissions: Permissions,
    ) -> Result<u64> {
        let (sharing, ceiling) = (Sharing::Private, Permissions::all());
        let mapping = Mapping { place, bytes, contents, sharing, permissions, ceiling };
        self.shim.peers.mem.map(&self.cx, self.layout, mapping)
    }

    /// Maps `range`, unless it is empty.
    fn map(&self, range: PageRange, contents: Contents, permissions: Permissions) -> Result<()> {
        match range.end - range.start {
            0 => Ok(()),
            bytes => {
                self.place(Place::Replacing(range.start), bytes, contents, permissions).map(drop)
            }
        }
    }

    fn load(&self, file: &FileRef, elf: Elf, bias: u64) -> Result<Mapped> {
        let moved = |PageRange { start, end }| PageRange { start: start + bias, end: end + bias };
        for segment in &elf.segments {
            let contents = Contents::File { file: handle(file)?, first_page: segment.first_page };
            self.map(moved(segment.stored()), contents, segment.permissions)?;
            self.map(moved(segment.zeroed()), Contents::Zeros, segment.permissions)?;
        }
        Ok(Mapped { elf, bias })
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Some(memory) = self.memory.take() {
            AddressSpace::release(memory, self.shim, &self.cx);
        }
    }
}
