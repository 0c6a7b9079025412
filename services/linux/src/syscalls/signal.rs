//! Catching, blocking, awaiting and sending signals.

use crate::arch;
use crate::descriptor::Fd;
use crate::process::{Family, Process};
use crate::signal::{self, Action, Info, Siginfo, Signal, SignalSet, StackRecord};
use crate::task::Task;
use crate::time::Timespec;
use crate::user::UserAddr;
use linux_raw_sys::general as linux;
use mortise_interfaces::processes::{Pid, Recipient, Selector};
use mortise_service::{Error, Instant, Result};

/// Linux drops the flags that it does not know, so that a program can probe for them.
const KNOWN_FLAGS: u32 = linux::SA_NOCLDSTOP
    | linux::SA_NOCLDWAIT
    | linux::SA_SIGINFO
    | linux::SA_ONSTACK
    | linux::SA_RESTART
    | linux::SA_NODEFER
    | linux::SA_RESETHAND
    | linux::SA_EXPOSE_TAGBITS
    | linux::SA_RESTORER;

fn check_set_size(bytes: usize) -> Result<()> {
    if bytes == size_of::<SignalSet>() { Ok(()) } else { Err(Error::INVAL) }
}

pub fn rt_sigaction(
    task: &mut Task,
    number: u32,
    new: UserAddr,
    old: UserAddr,
    set_bytes: usize,
) -> Result<()> {
    check_set_size(set_bytes)?;
    let new = task.read_optional::<Action>(new)?;
    let signal = Signal::new(number)?;
    let mut signals = task.process.signals.lock(&task.cx);
    let previous = signals.action(signal);
    if let Some(new) = new {
        if SignalSet::UNSTOPPABLE.contains(signal) {
            return Err(Error::INVAL);
        }
        let (flags, mask) = (new.flags & u64::from(KNOWN_FLAGS), new.mask - SignalSet::UNSTOPPABLE);
        signals.set_action(signal, Action { flags, mask, ..new });
    }
    drop(signals);
    task.write_optional(old, &previous)
}

pub fn rt_sigprocmask(
    task: &mut Task,
    how: u32,
    new: UserAddr,
    old: UserAddr,
    set_bytes: usize,
) -> Result<()> {
    check_set_size(set_bytes)?;
    let previous = match (task.read_optional::<SignalSet>(new)?, how) {
        (None, _) => task.change_mask(|mask| mask),
        (Some(set), linux::SIG_BLOCK) => task.change_mask(|mask| mask | set),
        (Some(set), linux::SIG_UNBLOCK) => task.change_mask(|mask| mask - set),
        (Some(set), linux::SIG_SETMASK) => task.change_mask(|_| set),
        _ => return Err(Error::INVAL),
    };
    task.write_optional(old, &previous)
}

pub fn rt_sigpending(task: &mut Task, into: UserAddr, set_bytes: usize) -> Result<()> {
    let pending = task.pending_signals() & task.with_thread(|thread| thread.blocked);
    task.write_bytes(into, pending.0.to_ne_bytes().get(..set_bytes).ok_or(Error::INVAL)?)
}

pub fn pause(task: &mut Task) -> Result<()> {
    while task.wait(&[], Instant::NEVER).is_ok() {}
    Err(signal::RESTART_NO_HANDLER)
}

pub fn rt_sigsuspend(task: &mut Task, mask: UserAddr, set_bytes: usize) -> Result<()> {
    check_set_size(set_bytes)?;
    let mask = task.read(mask)?;
    task.with_signal_mask(Some(mask), pause)
}

pub fn rt_sigtimedwait(
    task: &mut Task,
    set: UserAddr,
    into: UserAddr,
    timeout: UserAddr,
    set_bytes: usize,
) -> Result<u32> {
    check_set_size(set_bytes)?;
    let wanted = task.read::<SignalSet>(set)? - SignalSet::UNSTOPPABLE;
    let timeout = task.read_optional(timeout)?.map(Timespec::duration).transpose()?;
    let deadline = timeout.map_or(Instant::NEVER, |timeout| task.cx.now() + timeout);
    let mut slept = Ok(());
    let info = loop {
        let mut signals = task.process.signals.lock(&task.cx);
        signals.thread_mut(task.tid).awaited = SignalSet::EMPTY;
        match (signals.take(task.tid, wanted), slept) {
            (Some(info), _) => {
                signals.reassign(task.shim, wanted);
                break info;
            }
            (None, Ok(())) => signals.thread_mut(task.tid).awaited = wanted,
            (None, Err(Error::TIMEDOUT)) => return Err(Error::AGAIN),
            (None, Err(_)) => return Err(Error::INTR),
        }
        drop(signals);
        slept = task.wait(&[], deadline);
    };
    task.write_optional(into, &Siginfo::from(info))?;
    Ok(info.signal.number().into())
}

/// Returns what the interrupted program had in the result register, so that it stays there.
pub fn rt_sigreturn(task: &mut Task) -> Result<u64> {
    match arch::leave_handler(task) {
        Ok(saved) => {
            task.change_mask(|_| saved.mask);
            // As on Linux, a stack that cannot be restored is left as it is.
            let _ = task.alternate_stack.set(saved.stack, arch::stack_pointer(&task.registers));
        }
        Err(_) => task.force(Info::from_system(Signal::SEGV)),
    }
    Ok(*arch::syscall_result(&mut task.registers))
}

pub fn sigaltstack(task: &mut Task, new: UserAddr, old: UserAddr) -> Result<()> {
    let pointer = arch::stack_pointer(&task.registers);
    let previous = task.alternate_stack.record(pointer);
    if let Some(new) = task.read_optional::<StackRecord>(new)? {
        task.alternate_stack.set(new, pointer)?;
    }
    task.write_optional(old, &previous)
}

/// Sends signal `number`, which is zero to only check that it could be sent, to the `chosen`
/// processes or to the thread `tid` of the one chosen. It succeeds if any of them takes it.
fn send(
    task: &Task,
    chosen: Selector,
    tid: Option<Pid>,
    number: u32,
    describe: impl Fn(Signal) -> Info,
) -> Result<()> {
    let signal = Signal::optional(number);
    // Only SIGCONT concerns the recipient's parent.
    let is_private = signal != Ok(Some(Signal::CONT));
    // A process may always signal itself.
    if chosen == Selector::Process(tid.map_or(task.process.pid, |_| task.tid))
        && let Ok(Some(signal)) = signal
        && is_private
    {
        return task.process.post(task.shim, &task.cx, tid, describe(signal)).map(drop);
    }
    let (shim, cx) = (task.shim, &task.cx);
    let next = |after| shim.peers.proc.recipient(&task.as_thread(), chosen, after);
    let deliver = |family: &Family<'_>, process: &Process, recipient: Recipient| {
        let signal = signal?;
        if !(recipient.permitted || (signal == Some(Signal::CONT) && recipient.same_session)) {
            return if chosen == Selector::Any { Ok(()) } else { Err(Error::PERM) };
        }
        signal.map_or(Ok(()), |signal| family.signal(process, tid, describe(signal)))
    };
    if let Selector::Process(id) = chosen {
        let process = shim.process_of_thread(cx, id)?;
        let family = if is_private { shim.household(cx, &process) } else { shim.family(cx) };
        let is_there = tid.is_none_or(|tid| process.signals.lock(cx).threads.get(tid).is_some());
        let recipient = next(Pid::NONE)?.filter(|it| it.pid == process.pid && is_there);
        return deliver(&family, &process, recipient.ok_or(Error::SRCH)?);
    }
    let (family, mut outcome, mut after) = (shim.family(cx), Err(Error::SRCH), Pid::NONE);
    while let Some(recipient) = next(after)? {
        after = recipient.pid;
        if chosen != Selector::Any || ![Pid::INIT, task.process.pid].contains(&after) {
            outcome = outcome.or(deliver(&family, &*family.get(after)?, recipient));
        }
    }
    outcome
}

fn from_caller(task: &Task, code: i32) -> impl Fn(Signal) -> Info {
    move |signal| Info::from_process(signal, code, task.process.pid, task.credentials.user.real)
}

pub fn kill(task: &mut Task, pid: i32, number: u32) -> Result<()> {
    send(task, task.selector(pid), None, number, from_caller(task, linux::SI_USER as i32))
}

/// Sends a signal to the thread `tid`, which must be one of the process `pid`, if that is given.
fn send_to_thread(
    task: &Task,
    pid: Option<i32>,
    tid: i32,
    number: u32,
    describe: impl Fn(Signal) -> Info,
) -> Result<()> {
    if tid <= 0 || pid.is_some_and(|pid| pid <= 0) {
        return Err(Error::INVAL);
    }
    let tid = Pid(tid.cast_unsigned());
    let owner = match tid == task.tid {
        true => task.process.pid,
        false => task.shim.process_of_thread(&task.cx, tid)?.pid,
    };
    if pid.is_some_and(|pid| pid.cast_unsigned() != owner.0) {
        return Err(Error::SRCH);
    }
    send(task, Selector::Process(tid), Some(tid), number, describe)
}

pub fn tgkill(task: &mut Task, pid: i32, tid: i32, number: u32) -> Result<()> {
    send_to_thread(task, Some(pid), tid, number, from_caller(task, linux::SI_TKILL))
}

pub fn tkill(task: &mut Task, tid: i32, number: u32) -> Result<()> {
    send_to_thread(task, None, tid, number, from_caller(task, linux::SI_TKILL))
}

/// Reads the cause that the program gives for a signal to `target`. It may pass the signal off as
/// the system's, or as that of `kill`, only to itself.
fn read_cause(task: &Task, info: UserAddr, target: Pid) -> Result<impl Fn(Signal) -> Info + use<>> {
    let Siginfo { code, details, .. } = task.read(info)?;
    if (code >= 0 || code == linux::SI_TKILL) && target != task.tid {
        return Err(Error::PERM);
    }
    Ok(move |signal| Info { signal, code, details })
}

pub fn rt_sigqueueinfo(task: &mut Task, pid: Pid, number: u32, info: UserAddr) -> Result<()> {
    send(task, Selector::Process(pid), None, number, read_cause(task, info, pid)?)
}

pub fn rt_tgsigqueueinfo(
    task: &mut Task,
    pid: i32,
    tid: i32,
    number: u32,
    info: UserAddr,
) -> Result<()> {
    send_to_thread(task, Some(pid), tid, number, read_cause(task, info, Pid(tid.cast_unsigned()))?)
}

pub fn pidfd_send_signal(
    task: &mut Task,
    pidfd: Fd,
    number: u32,
    info: UserAddr,
    flags: u32,
) -> Result<()> {
    if flags != 0 {
        return Err(Error::INVAL);
    }
    let pid = match task.file(pidfd)?.node() {
        Some(directory) => task.shim.peers.fs.process_of(&task.cx, directory)?,
        None => task.process_behind(pidfd)?.pid,
    };
    match task.read_optional::<u32>(info)? {
        None => kill(task, pid.0.cast_signed(), number),
        Some(same) if same == number => rt_sigqueueinfo(task, pid, number, info),
        Some(_) => Err(Error::INVAL),
    }
}
