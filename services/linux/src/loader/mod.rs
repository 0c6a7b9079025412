//! Loading a program, in two steps. [`prepare`] does all that a bad file can make fail, in a new
//! address space. [`commit`] moves the thread there, and fails only for lack of memory.

mod arguments;
mod elf;
mod plan;
mod processor;
mod script;
mod stack;
#[cfg(test)]
mod tests;

pub use arguments::Arguments;
pub use plan::ADDR_NO_RANDOMIZE;

use crate::Server;
use crate::descriptor::{Fd, FileRef};
use crate::memory::{AddressSpace, PAGE, Startup};
use crate::paths::open_executable;
use crate::task::Task;
use crate::user::UserAddr;
use core::ops::Range;
use elf::Elf;
use linux_raw_sys::auxvec;
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::files::Metadata;
use mortise_interfaces::pager::{CommonPage, Contents, Layout, Limits, Mapping, Place};
use mortise_interfaces::stream::Position;
use mortise_service::system::{PageRange, Permissions, Space};
use mortise_service::{Context, Error, Handle, PAGE_BYTES, Result};
use plan::Plan;

/// How many scripts may stand between a command and the program that runs it.
const MAX_SCRIPTS: usize = 5;

/// The room below the arguments that a stack has before it first needs to grow.
const STACK_HEADROOM_BYTES: u64 = 128 << 10;

const READ_WRITE: Permissions = Permissions::READ.union(Permissions::WRITE);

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
    heap: u64,
    vdso: u64,
    stack_top: u64,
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
    /// What is added to the addresses in the file, modulo 2^64.
    bias: u64,
}

impl Mapped {
    /// Where the file's `address` is.
    fn at(&self, address: u64) -> u64 {
        address.wrapping_add(self.bias)
    }

    fn range(&self, Range { start, end }: Range<u64>) -> Range<u64> {
        self.at(start)..self.at(end)
    }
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
    let plan = Plan::new(task, &metadata);
    let bias = plan.program.wrapping_sub(elf.extent.start) & !(elf.alignment - 1);
    let program = memory.load(&executable, elf, bias)?;
    let heap = Space::END.min(program.at(program.elf.extent.end) + plan.heap_gap_bytes);
    task.shim.peers.mem.arrange(&task.cx, memory.layout, heap, plan.mappings_top)?;

    let (needed, stack_top) = (stack::most_bytes(&arguments, path), plan.stack_top);
    let bytes = (needed + STACK_HEADROOM_BYTES).min(memory.limits.stack_bytes);
    let bytes = bytes.max(needed).next_multiple_of(PAGE);
    let (place, permissions) = (Place::Vacant(stack_top - bytes), program.elf.stack_permissions);
    memory
        .map(Mapping::private(place, bytes, Contents::Stack, permissions))
        .or(Err(Error::NOMEM))?;

    let interpreter = program.elf.interpreter.as_ref();
    let interpreter = interpreter.map(|path| load_interpreter(task, &memory, path)).transpose()?;
    let (vdso, path) = (memory.map_vdso()?, Vec::from_slice(path)?);
    Ok(Prepared {
        executable,
        metadata,
        arguments,
        memory,
        path,
        program,
        interpreter,
        heap,
        vdso,
        stack_top,
    })
}

fn load_interpreter(task: &Task, memory: &Draft, path: &[u8]) -> Result<Mapped> {
    let file = open_executable(task, Fd::CWD, path)?;
    let mut head = [0; elf::HEADER_BYTES];
    read_at(task, &file, 0, &mut head)?;
    let blame = |error| if error == Error::NOEXEC { Error::LIBBAD } else { error };
    let (elf, _) = parse(task, &file, &head).map_err(blame)?;
    let PageRange { start, end } = elf.extent;
    let base = if elf.relocatable { memory.reserve(end - start)? } else { start };
    memory.load(&file, elf, base.wrapping_sub(start))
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
    for mapped in [program].into_iter().chain(interpreter) {
        for tail in mapped.elf.tails() {
            static ZEROS: [u8; PAGE_BYTES] = [0; PAGE_BYTES];
            task.write_bytes(UserAddr(mapped.at(tail)), &ZEROS[(tail % PAGE) as usize..])?;
        }
    }

    let mut random = [0; 16];
    task.shim.random_bytes(&task.cx, &mut random);
    let facts = facts(task, prepared);
    let Prepared { arguments, path, stack_top, heap, .. } = prepared;
    let stack = stack::build(*stack_top, arguments, path, &random, &facts)?;
    task.write_bytes(UserAddr(stack.pointer), &stack.bytes)?;
    let startup = Startup {
        code: program.range(program.elf.code()),
        data: program.range(program.elf.data()),
        heap: *heap,
        stack: stack.pointer,
        arguments: stack.arguments,
        environment: stack.environment,
        auxiliary: Vec::from_slice(&stack.bytes[stack.auxiliary])?,
        #[cfg(target_arch = "aarch64")]
        vdso: prepared.vdso,
    };
    task.memory.set_startup(&task.cx, startup)?;
    let first = interpreter.unwrap_or(program);
    Ok(Start { entry: first.at(first.elf.entry), stack_pointer: stack.pointer })
}

/// The entries of the auxiliary vector that do not point into the stack.
fn facts(task: &Task, prepared: &Prepared) -> [(u32, u64); 17] {
    let (program @ Mapped { elf, .. }, ids) = (&prepared.program, task.credentials);
    let raised = ids.user.real != ids.user.effective || ids.group.real != ids.group.effective;
    [
        (auxvec::AT_SYSINFO_EHDR, prepared.vdso),
        (
            auxvec::AT_MINSIGSTKSZ,
            crate::arch::MIN_SIGNAL_STACK_BYTES.max(crate::arch::HANDLER_FRAME_BYTES),
        ),
        (auxvec::AT_HWCAP, processor::capabilities()),
        (auxvec::AT_HWCAP2, 0),
        (auxvec::AT_PAGESZ, PAGE),
        (auxvec::AT_CLKTCK, crate::time::TICKS_PER_SECOND),
        (auxvec::AT_PHDR, program.at(elf.headers_address)),
        (auxvec::AT_PHENT, elf::PROGRAM_HEADER_BYTES as u64),
        (auxvec::AT_PHNUM, elf.headers.into()),
        (auxvec::AT_BASE, prepared.interpreter.as_ref().map_or(0, |mapped| mapped.bias)),
        (auxvec::AT_FLAGS, 0),
        (auxvec::AT_ENTRY, program.at(elf.entry)),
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
    limits: Limits,
    shim: &'static Server,
    cx: Context,
}

impl Draft {
    fn new(task: &Task) -> Result<Self> {
        let memory = task.with_room(|| AddressSpace::new(task.shim, &task.cx))?;
        let (layout, limits) = (memory.layout(), task.memory_limits());
        Ok(Self { layout, limits, memory: Some(memory), shim: task.shim, cx: task.cx })
    }

    fn share(&self) -> Arc<AddressSpace> {
        self.memory.clone().expect("only `drop` empties a draft")
    }

    fn map(&self, mapping: Mapping) -> Result<u64> {
        self.shim.peers.mem.map(&self.cx, self.layout, mapping, self.limits)
    }

    /// Sets aside room for `bytes`, and returns its address.
    fn reserve(&self, bytes: u64) -> Result<u64> {
        self.map(Mapping::private(Place::Near(0), bytes, Contents::Zeros, Permissions::empty()))
    }

    /// Maps a file's segments: moved by `bias` if it is relocatable, and else where it says.
    fn load(&self, file: &FileRef, elf: Elf, bias: u64) -> Result<Mapped> {
        let mapped = Mapped { bias: if elf.relocatable { bias } else { 0 }, elf };
        let map = |PageRange { start, end }, contents, permissions| match end - start {
            0 => Ok(()),
            bytes => {
                let place = Place::Replacing(mapped.at(start));
                self.map(Mapping::private(place, bytes, contents, permissions)).map(drop)
            }
        };
        for segment in &mapped.elf.segments {
            let contents = Contents::File { file: handle(file)?, first_page: segment.first_page };
            map(segment.stored(), contents, segment.permissions)?;
            // As on Linux, zeros can be written whatever the segment says.
            map(segment.zeroed(), Contents::Zeros, segment.permissions | READ_WRITE)?;
        }
        Ok(mapped)
    }

    /// Maps the vDSO above its data, and returns its address.
    fn map_vdso(&self) -> Result<u64> {
        let (data, read) = (self.reserve(2 * PAGE)?, Permissions::READ);
        let page = |address, page, permissions| {
            Mapping::private(Place::Replacing(address), PAGE, Contents::Common(page), permissions)
        };
        self.map(Mapping { ceiling: read, ..page(data, CommonPage::Data, read) })?;
        self.map(page(data + PAGE, CommonPage::Code, read | Permissions::EXECUTE))
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Some(memory) = self.memory.take() {
            AddressSpace::release(memory, self.shim, &self.cx);
        }
    }
}
