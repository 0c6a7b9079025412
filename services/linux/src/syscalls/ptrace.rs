//! The requests of a tracer.

use crate::arch;
use crate::io::Buffer;
use crate::memory::AddressSpace;
use crate::signal::{Info, Siginfo, Signal};
use crate::task::Task;
use crate::trace::machine::{self, FP_BYTES, GENERAL_WORDS};
use crate::trace::{Cause, Link, Options, Pace, Stop};
use crate::user::UserAddr;
use linux_raw_sys::ptrace as linux;
use mortise_interfaces::processes::Pid;
use mortise_service::{Error, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The sets of registers, by the numbers of their notes in a core file.
const GENERAL_SET: u64 = 1;
const FP_SET: u64 = 2;
#[cfg(target_arch = "aarch64")]
const THREAD_POINTER_SET: u64 = 0x401;
#[cfg(target_arch = "aarch64")]
const SYSCALL_SET: u64 = 0x404;

/// The thread that a request is about.
#[derive(Clone, Copy)]
struct Tracee<'a> {
    task: &'a Task,
    tid: Pid,
}

pub fn ptrace(task: &mut Task, request: u64, tid: Pid, address: u64, data: u64) -> Result<usize> {
    let (tracee, pointer) = (Tracee { task, tid }, UserAddr(data));
    let link = Link { tracer: task.process.pid, ..Link::default() };
    match u32::try_from(request).map_err(|_| Error::IO)? {
        linux::PTRACE_TRACEME => submit(task),
        linux::PTRACE_ATTACH => tracee.attach(Link { is_wanted: true, ..link }),
        linux::PTRACE_SEIZE => {
            let options = Options::from_bits(data).filter(|_| address == 0).ok_or(Error::IO)?;
            tracee.attach(Link { options, is_seized: true, ..link })
        }
        linux::PTRACE_INTERRUPT => tracee.interrupt(),
        linux::PTRACE_KILL => tracee.kill(),
        linux::PTRACE_CONT => tracee.resume(Some(Pace::Free), data),
        linux::PTRACE_SYSCALL => tracee.resume(Some(Pace::Syscalls), data),
        linux::PTRACE_SINGLESTEP if machine::CAN_STEP => {
            tracee.resume(Some(Pace::Instructions), data)
        }
        linux::PTRACE_LISTEN => tracee.resume(Some(Pace::Listening), 0),
        linux::PTRACE_DETACH => tracee.resume(None, data),
        linux::PTRACE_SETOPTIONS => tracee.set_options(data),
        linux::PTRACE_PEEKTEXT | linux::PTRACE_PEEKDATA => {
            let mut word = 0u64;
            tracee.move_word(|memory| memory.peek(task, UserAddr(address), word.as_mut_bytes()))?;
            task.write(pointer, &word)
        }
        linux::PTRACE_POKETEXT | linux::PTRACE_POKEDATA => {
            tracee.move_word(|memory| memory.patch(task, UserAddr(address), data.as_bytes()))
        }
        linux::PTRACE_GETEVENTMSG => {
            task.write(pointer, &tracee.stopped(|stop| Ok(message(stop.cause)))?)
        }
        linux::PTRACE_GETSIGINFO => task
            .write(pointer, &Siginfo::from(tracee.stopped(|stop| stop.info.ok_or(Error::INVAL))?)),
        linux::PTRACE_SETSIGINFO => {
            let new = Info::try_from(task.read::<Siginfo>(pointer)?)?;
            tracee.stopped(|stop| stop.info.as_mut().map(|info| *info = new).ok_or(Error::INVAL))
        }
        linux::PTRACE_GET_SYSCALL_INFO => {
            let (words, bytes) = tracee.stopped(|stop| Ok(describe_syscall(stop)))?;
            task.write_bytes(pointer, &words.as_bytes()[..bytes.min(address as usize)])?;
            return Ok(bytes);
        }
        request @ (linux::PTRACE_GETREGSET | linux::PTRACE_SETREGSET) => {
            let buffer: Buffer = task.read(pointer)?;
            let way = if request == linux::PTRACE_GETREGSET { Way::Get } else { Way::Set };
            task.write(
                pointer,
                &Buffer { length: tracee.move_set(address, way, buffer)?, ..buffer },
            )
        }
        request => tracee.older_request(request, address, pointer),
    }
    .map(|()| 0)
}

/// Has the caller's parent trace it, if the parent has every privilege that the caller has.
fn submit(task: &Task) -> Result<()> {
    let mut family = task.shim.family(&task.cx);
    let tracer = task.process.parent();
    let theirs = task.shim.peers.proc.describe(&task.cx, tracer)?.credentials.privileges;
    if !theirs.permitted.contains(task.credentials.privileges.permitted) {
        return Err(Error::PERM);
    }
    family.trace(task.tid, Link { tracer, ..Link::default() })
}

fn message(cause: Cause) -> u64 {
    match cause {
        Cause::Event(_, message) => message,
        Cause::SyscallEntry => linux::PTRACE_EVENTMSG_SYSCALL_ENTRY.into(),
        Cause::SyscallExit => linux::PTRACE_EVENTMSG_SYSCALL_EXIT.into(),
        Cause::Signal(_) | Cause::Group(_) => 0,
    }
}

/// `struct ptrace_syscall_info`, and how many of its bytes count.
fn describe_syscall(stop: &mut Stop) -> ([u64; 10], usize) {
    const HEAD_BYTES: usize = 24;
    let (registers, mut words) = (&mut stop.processor.registers, [0; 10]);
    let (kind, bytes) = match stop.cause {
        Cause::SyscallEntry => {
            words[3] = stop.processor.syscall.cast_unsigned();
            words[4..].copy_from_slice(&arch::syscall_arguments(registers));
            (linux::PTRACE_SYSCALL_INFO_ENTRY, size_of_val(&words))
        }
        Cause::SyscallExit => {
            words[3] = *arch::syscall_result(registers);
            words[4] = (-4095..0).contains(&words[3].cast_signed()).into();
            (linux::PTRACE_SYSCALL_INFO_EXIT, HEAD_BYTES + 9)
        }
        _ => (linux::PTRACE_SYSCALL_INFO_NONE, HEAD_BYTES),
    };
    words[0] = u64::from(machine::AUDIT_ARCH) << 32 | u64::from(kind);
    (words[1], words[2]) = (arch::program_counter(registers), arch::stack_pointer(registers));
    (words, bytes)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    Get,
    Set,
}

impl Tracee<'_> {
    /// Checks and attaches under the lock that `exec` holds to raise a program's privileges.
    fn attach(self, link: Link) -> Result<()> {
        let mut family = self.task.shim.family(&self.task.cx);
        let process = family.of_thread(self.tid)?;
        if process.pid == link.tracer {
            return Err(Error::PERM);
        }
        self.task.require_insight(&process)?;
        family.trace(self.tid, link)
    }

    /// Runs `act` on its stop, or fails with `SRCH` if it is not stopped for the caller.
    fn stopped<T>(self, act: impl FnOnce(&mut Stop) -> Result<T>) -> Result<T> {
        let Task { shim, cx, process, .. } = self.task;
        shim.family(cx).with_tracee(process.pid, self.tid, |thread| {
            act(thread.tracing.held().ok_or(Error::SRCH)?)
        })
    }

    fn set_options(self, bits: u64) -> Result<()> {
        let Task { shim, cx, process, .. } = self.task;
        shim.family(cx).with_tracee(process.pid, self.tid, |thread| {
            let is_held = thread.tracing.is_held();
            let link = thread.tracing.link.as_mut().filter(|_| is_held).ok_or(Error::SRCH)?;
            Options::from_bits(bits).map(|options| link.options = options).ok_or(Error::INVAL)
        })
    }

    fn interrupt(self) -> Result<()> {
        let Task { shim, cx, process, .. } = self.task;
        shim.family(cx).with_tracee(process.pid, self.tid, |thread| {
            thread
                .tracing
                .link
                .as_mut()
                .filter(|link| link.is_seized)
                .ok_or(Error::IO)?
                .is_wanted = true;
            thread.id.inspect(|&id| shim.peers.programs.interrupt(id));
            Ok(())
        })
    }

    fn kill(self) -> Result<()> {
        let family = self.task.shim.family(&self.task.cx);
        family.with_tracee(self.task.process.pid, self.tid, |_| Ok(()))?;
        family.signal(&*family.of_thread(self.tid)?, None, Info::from_system(Signal::KILL))
    }

    /// Lets it go on with the signal `number`, at `pace` or else untraced.
    fn resume(self, pace: Option<Pace>, number: u64) -> Result<()> {
        let mut family = self.task.shim.family(&self.task.cx);
        family.with_tracee(self.task.process.pid, self.tid, |thread| {
            let is_seized = thread.tracing.link.is_some_and(|link| link.is_seized);
            let stop = thread.tracing.held().ok_or(Error::SRCH)?;
            if pace == Some(Pace::Listening)
                && !(is_seized && matches!(stop.cause, Cause::Group(_)))
            {
                return Err(Error::IO);
            }
            let signal =
                u32::try_from(number).ok().and_then(|number| Signal::optional(number).ok());
            stop.signal = signal.ok_or(Error::IO)?;
            pace.inspect(|&pace| family.resume(thread, pace));
            Ok(())
        })?;
        if pace.is_none() {
            family.untrace(self.tid);
        }
        Ok(())
    }

    /// Has `copy` move a word of its memory, or fails with `IO`.
    fn move_word(self, copy: impl FnOnce(&AddressSpace) -> Result<usize>) -> Result<()> {
        let memory = self.stopped(|stop| Ok(stop.memory.clone()))?;
        let copied = copy(&memory);
        AddressSpace::release(memory, self.task.shim, &self.task.cx);
        if copied == Ok(size_of::<u64>()) { Ok(()) } else { Err(Error::IO) }
    }

    /// Copies as much of a set of registers as `buffer` holds, and returns how much that is.
    fn move_set(self, set: u64, way: Way, buffer: Buffer) -> Result<usize> {
        match set {
            GENERAL_SET => self.move_part::<[u64; GENERAL_WORDS]>(
                (way, buffer),
                |stop| stop.processor.general(),
                |stop, words| stop.processor.set_general(words),
            ),
            FP_SET => self.move_part::<[u8; FP_BYTES]>(
                (way, buffer),
                |stop| stop.processor.floating_point(),
                |stop, bytes| {
                    stop.processor.set_floating_point(&bytes);
                    Ok(())
                },
            ),
            #[cfg(target_arch = "aarch64")]
            THREAD_POINTER_SET => self.move_part::<u64>(
                (way, buffer),
                |stop| stop.processor.thread_pointer,
                |stop, pointer| {
                    stop.processor.thread_pointer = pointer;
                    Ok(())
                },
            ),
            #[cfg(target_arch = "aarch64")]
            SYSCALL_SET => self.move_part::<i32>(
                (way, buffer),
                |stop| stop.processor.syscall as i32,
                |stop, number| {
                    stop.processor.syscall = number.into();
                    Ok(())
                },
            ),
            _ => self.stopped(|_| Err(Error::INVAL)),
        }
    }

    fn move_part<T: FromBytes + IntoBytes + Immutable>(
        self,
        (way, Buffer { address, length }): (Way, Buffer),
        get: fn(&Stop) -> T,
        set: fn(&mut Stop, T) -> Result<()>,
    ) -> Result<usize> {
        let mut part = self.stopped(|stop| Ok(get(stop)))?;
        let length = length.min(size_of::<T>());
        if !length.is_multiple_of(align_of::<T>()) {
            return Err(Error::INVAL);
        }
        if way == Way::Get {
            self.task.write_bytes(address, &part.as_bytes()[..length])?;
        } else {
            self.task.read_bytes(address, &mut part.as_mut_bytes()[..length])?;
            self.stopped(|stop| set(stop, part))?;
        }
        Ok(length)
    }

    /// The requests that are older than sets of registers. The words of `struct user` that follow
    /// the general registers, among them the debug registers, are zero and cannot be written.
    #[cfg(target_arch = "x86_64")]
    fn older_request(self, request: u32, offset: u64, data: UserAddr) -> Result<()> {
        const USER_BYTES: u64 = 912;
        let whole = Buffer { address: data, length: usize::MAX };
        let mut words = self.stopped(|stop| Ok(stop.processor.general()))?;
        let index =
            (offset < USER_BYTES && offset.is_multiple_of(8)).then_some(offset as usize / 8);
        match (request, index) {
            (linux::PTRACE_GETREGS, _) => self.move_set(GENERAL_SET, Way::Get, whole).map(drop),
            (linux::PTRACE_SETREGS, _) => self.move_set(GENERAL_SET, Way::Set, whole).map(drop),
            (linux::PTRACE_GETFPREGS, _) => self.move_set(FP_SET, Way::Get, whole).map(drop),
            (linux::PTRACE_SETFPREGS, _) => self.move_set(FP_SET, Way::Set, whole).map(drop),
            (linux::PTRACE_PEEKUSR, Some(index)) => {
                self.task.write(data, words.get(index).unwrap_or(&0))
            }
            (linux::PTRACE_POKEUSR, Some(index @ ..GENERAL_WORDS)) => {
                words[index] = data.0;
                self.stopped(|stop| stop.processor.set_general(words))
            }
            _ => Err(Error::IO),
        }
    }

    #[cfg(target_arch = "aarch64")]
    fn older_request(self, _request: u32, _offset: u64, _data: UserAddr) -> Result<()> {
        self.stopped(|_| Err(Error::IO))
    }
}
