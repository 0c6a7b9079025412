//! From Linux's numbers and raw arguments to the library's functions. All pointers become
//! references here, so a bad one faults as it would in any function; only null gives `FAULT`.
//!
//! It has the calls that AArch64 has, and not the older forms that x86_64 adds.

use crate::link::{CX, FS, PROC, RUNNER};
use crate::metadata::{given, itself};
use crate::paths::Path;
use crate::sockets::Room;
use crate::{
    counter, descriptors, epoll, io, locks, memory, messages, metadata, mounts, open, paths, poll,
    process, signals, sockets, terminal, threads, time,
};
use alloc::vec::Vec;
use core::ffi::{CStr, c_char};
use core::sync::atomic::Ordering::Relaxed;
use linux_raw_sys::general::*;
use linux_raw_sys::{ioctl::*, net::msghdr};
use mortise_interfaces::network::START_DHCP;
use mortise_interfaces::processes::{IdChange, IdKind, Pid};
use mortise_interfaces::routing::ADD_RULE;
use mortise_interfaces::sockets::{Side, Sockets};
use mortise_interfaces::stream::{Position, Stream};
use mortise_native::{Endpoint, Runner};
use mortise_service::{Error, Result};

/// Does what Linux's syscall `number` does, and returns its result or the negated errno. A call
/// that the library lacks gives `ENOSYS`.
///
/// # Safety
///
/// Each argument that Linux takes as a pointer is null, or valid for all that the call may do with
/// it. The call does not unmap or overwrite what the program still uses.
pub unsafe fn syscall(number: usize, arguments: [usize; 6]) -> isize {
    let result = u32::try_from(number)
        .map_or(Err(Error::NOSYS), |number| dispatch(number, arguments.map(Argument)));
    if signals::MAY_BE_DUE.load(Relaxed) {
        signals::deliver();
    }
    result.map_or_else(|error| -(error.errno() as isize), |value| value as isize)
}

/// One that the caller of [`syscall`] has vouched for. Only that function makes them, and each is
/// read only as what Linux takes it for.
#[derive(Clone, Copy)]
struct Argument(usize);

impl Argument {
    fn int(self) -> i32 {
        self.0 as i32
    }

    fn uint(self) -> u32 {
        self.0 as u32
    }

    fn long(self) -> i64 {
        self.0 as i64
    }

    fn word(self) -> u64 {
        self.0 as u64
    }

    fn optional<'a, T>(self) -> Option<&'a T> {
        // SAFETY: see the type.
        unsafe { (self.0 as *const T).as_ref() }
    }

    fn optional_mut<'a, T>(self) -> Option<&'a mut T> {
        // SAFETY: see the type.
        unsafe { (self.0 as *mut T).as_mut() }
    }

    fn input<'a, T>(self) -> Result<&'a T> {
        self.optional().ok_or(Error::FAULT)
    }

    fn output<'a, T>(self) -> Result<&'a mut T> {
        self.optional_mut().ok_or(Error::FAULT)
    }

    /// A structure of integers, cleared.
    fn blank<'a, T>(self) -> Result<&'a mut T> {
        Self::bytes_mut(self, Self(size_of::<T>()))?.fill(0);
        self.output()
    }

    fn set<T>(self, value: T) -> Result<()> {
        self.output().map(|place| *place = value)
    }

    fn check_array<T>(self, count: usize) -> Result<*mut T> {
        match count {
            0 => Ok(core::ptr::dangling_mut()),
            _ if count > isize::MAX as usize / size_of::<T>() => Err(Error::INVAL),
            _ if self.0 == 0 => Err(Error::FAULT),
            _ => Ok(self.0 as *mut T),
        }
    }

    fn array<'a, T>(self, count: usize) -> Result<&'a [T]> {
        // SAFETY: see the type.
        self.check_array(count).map(|start| unsafe { core::slice::from_raw_parts(start, count) })
    }

    fn array_mut<'a, T>(self, count: usize) -> Result<&'a mut [T]> {
        // SAFETY: see the type.
        self.check_array(count)
            .map(|start| unsafe { core::slice::from_raw_parts_mut(start, count) })
    }

    fn bytes<'a>(self, length: Self) -> Result<&'a [u8]> {
        self.array(length.0)
    }

    fn bytes_mut<'a>(self, length: Self) -> Result<&'a mut [u8]> {
        self.array_mut(length.0)
    }

    /// Bytes whose length is a `socklen_t`, or none if this is null.
    fn address<'a>(self, length: Self) -> Result<&'a [u8]> {
        self.array(if self.0 == 0 { 0 } else { length.uint() as usize })
    }

    fn room<'a>(self, length: Self) -> Result<Option<Room<'a>>> {
        let Some(length) = length.optional_mut::<u32>().filter(|_| self.0 != 0) else {
            return Ok(None);
        };
        Ok(Some(Room { bytes: self.array_mut(*length as usize)?, length }))
    }

    fn string<'a>(self) -> Result<&'a CStr> {
        // SAFETY: see the type.
        self.input::<c_char>().map(|_| unsafe { CStr::from_ptr(self.0 as *const c_char) })
    }

    /// A string that may be left out.
    fn text<'a>(self) -> &'a [u8] {
        self.string().unwrap_or_default().to_bytes()
    }

    fn strings<'a>(self) -> Vec<&'a CStr> {
        let pointers = (self.0..).step_by(size_of::<usize>()).map_while(|at| Self(at).optional());
        pointers.map_while(|&pointer| Self(pointer).string().ok()).collect()
    }

    fn path<'a>(self) -> Result<Path<'a>> {
        self.string().map(|text| Path::plain(text.to_bytes()))
    }

    /// The path that starts at this descriptor.
    fn at<'a>(self, path: Self) -> Result<Path<'a>> {
        Ok(Path { from: self.int(), ..path.path()? })
    }

    /// What `piece` makes of each `iovec` of an array that is not empty.
    fn pieces<T>(self, count: Self, piece: fn(Self, Self) -> Result<T>) -> Result<Vec<T>> {
        if count.uint() > UIO_MAXIOV {
            return Err(Error::INVAL);
        }
        let all = self.array::<[usize; 2]>(count.uint() as usize)?.iter().filter(|it| it[1] != 0);
        all.map(|&[start, length]| piece(Self(start), Self(length))).collect()
    }
}

/// What a call can return.
trait Outcome {
    fn word(self) -> usize;
}

macro_rules! outcomes {
    ($($type:ty: |$value:pat_param| $word:expr;)*) => {$(
        impl Outcome for $type {
            fn word(self) -> usize {
                let $value = self;
                $word
            }
        }
    )*};
}

outcomes! {
    (): |()| 0;
    i32: |it| it as usize;
    u32: |it| it as usize;
    u64: |it| it as usize;
    usize: |it| it;
    Pid: |it| it.0 as usize;
}

macro_rules! table {
    ($number:expr; $($(#[$only:meta])? $name:pat $(if $guard:expr)? => $call:expr,)*) => {
        match $number {
            $($(#[$only])? $name $(if $guard)? => $call.map(Outcome::word),)*
            _ => Err(Error::NOSYS),
        }
    };
}

#[expect(non_upper_case_globals, reason = "they are Linux's names")]
fn dispatch(number: u32, [a, b, c, d, e, f]: [Argument; 6]) -> Result<usize> {
    use Position::Current;
    let ids = |which: fn(mortise_interfaces::processes::Credentials) -> u32| {
        process::describe(0).map(|own| which(own.credentials))
    };
    let (two, three) = (
        IdChange::Two(given(a.uint()), given(b.uint())),
        IdChange::Three(given(a.uint()), given(b.uint()), given(c.uint())),
    );
    table! { number;
        __NR_read => io::read(a.int(), Current, b.bytes_mut(c)?),
        __NR_write => io::write(a.int(), Current, b.bytes(c)?),
        __NR_pread64 => io::read(a.int(), io::at(d.long())?, b.bytes_mut(c)?),
        __NR_pwrite64 => io::write(a.int(), io::at(d.long())?, b.bytes(c)?),
        __NR_readv => io::read_scattered(a.int(), Current, &mut b.pieces(c, Argument::bytes_mut)?),
        __NR_writev => io::gather(&b.pieces(c, Argument::bytes)?, |it| io::write(a.int(), Current, it)),
        __NR_lseek => io::seek(a.int(), b.long(), c.uint()),
        __NR_getdents64 => io::list(a.int(), b.array_mut(c.uint() as usize)?),
        __NR_ftruncate => io::resize(a.int(), b.long()),
        __NR_fsync | __NR_fdatasync => io::flush(a.int()),
        __NR_sync => FS.flush_volumes(CX, None),
        __NR_pipe2 => io::pipe(a.output()?, b.uint()),
        __NR_eventfd2 => counter::create(a.uint(), b.uint()),
        __NR_getrandom => io::random(a.bytes_mut(b)?),
        __NR_ioctl => ioctl(a.int(), b.uint(), c),

        __NR_close => descriptors::close(a.int()),
        __NR_close_range => descriptors::close_range(a.uint(), b.uint(), c.uint()),
        __NR_dup => descriptors::fcntl(a.int(), F_DUPFD, 0),
        __NR_dup3 => descriptors::dup3(a.int(), b.int(), c.uint()),
        __NR_fcntl if locks::COMMANDS.contains(&b.uint()) => locks::record(a.int(), b.uint(), c.output()?),
        __NR_fcntl => descriptors::fcntl(a.int(), b.uint(), c.uint()),
        __NR_flock => locks::whole_file(a.int(), b.uint()),

        __NR_openat => open::open(a.at(b)?, c.uint(), d.uint()),
        __NR_faccessat => paths::access(a.at(b)?, c.uint()),
        __NR_mkdirat => paths::make_directory(a.at(b)?, c.uint()),
        __NR_unlinkat => paths::remove(a.at(b)?, c.uint()),
        __NR_renameat => paths::rename(a.at(b)?, c.at(d)?),
        __NR_linkat => paths::link(a.at(b)?, c.at(d)?, e.uint()),
        __NR_symlinkat => paths::symlink(a.string()?.to_bytes(), b.at(c)?),
        __NR_readlinkat => paths::read_link(a.at(b)?, c.bytes_mut(d)?),
        __NR_chdir => paths::change_directory(a.path()?),
        __NR_fchdir => paths::change_directory(Path { from: a.int(), text: b"." }),
        __NR_chroot => paths::change_root(a.path()?),
        __NR_getcwd => paths::working_directory(a.bytes_mut(b)?),
        __NR_umask => paths::umask(a.uint()),
        __NR_mount => mounts::mount(a.text(), b.text(), c.text(), d.uint(), e.text()),
        __NR_umount2 => mounts::unmount(a.path()?, b.uint()),

        __NR_newfstatat => metadata::describe(a.at(b)?, d.uint(), c.blank()?),
        __NR_fstat => metadata::describe(itself(a.int()), AT_EMPTY_PATH, b.blank()?),
        __NR_statfs => metadata::describe_volume(a.path()?, 0, b.blank()?),
        __NR_fstatfs => metadata::describe_volume(itself(a.int()), AT_EMPTY_PATH, b.blank()?),
        __NR_fchmodat => metadata::set_mode(a.at(b)?, 0, c.uint()),
        __NR_fchmod => metadata::set_mode(itself(a.int()), AT_EMPTY_PATH, b.uint()),
        __NR_fchownat => metadata::set_owner(a.at(b)?, e.uint(), c.uint(), d.uint()),
        __NR_fchown => metadata::set_owner(itself(a.int()), AT_EMPTY_PATH, b.uint(), c.uint()),
        __NR_truncate => metadata::set_size(a.path()?, b.long()),
        __NR_utimensat if b.0 == 0 => metadata::set_times(itself(a.int()), AT_EMPTY_PATH, c.optional()),
        __NR_utimensat => metadata::set_times(a.at(b)?, d.uint(), c.optional()),

        __NR_mmap => memory::map(a.word(), b.word(), c.uint(), d.uint(), e.int(), f.word()),
        __NR_munmap => RUNNER.unmap(CX, memory::range(a.word(), b.word())?),
        __NR_mremap => memory::remap(memory::range(a.word(), b.word())?, c.word(), d.uint()),
        __NR_mprotect => RUNNER.protect(CX, memory::range(a.word(), b.word())?, memory::permissions(c.uint())?),
        __NR_madvise => memory::advise(memory::range(a.word(), b.word())?, c.uint()),
        __NR_msync => RUNNER.sync(CX, memory::range(a.word(), b.word())?),

        __NR_socket => sockets::socket(a.uint(), b.uint(), c.uint()),
        __NR_socketpair => sockets::pair(a.uint(), b.uint(), c.uint(), d.output()?),
        __NR_bind => sockets::bind(a.int(), b.address(c)?),
        __NR_listen => sockets::listen(a.int(), b.uint()),
        __NR_accept => sockets::accept(a.int(), b.room(c)?, 0),
        __NR_accept4 => sockets::accept(a.int(), b.room(c)?, d.uint()),
        __NR_connect => sockets::connect(a.int(), b.address(c)?),
        __NR_shutdown => sockets::shut_down(a.int(), b.uint()),
        __NR_getsockname => sockets::address(a.int(), Side::Local, b.room(c)?),
        __NR_getpeername => sockets::address(a.int(), Side::Peer, b.room(c)?),
        __NR_getsockopt => sockets::option(a.int(), b.uint(), c.uint(), d.room(e)?),
        __NR_setsockopt => sockets::set_option(a.int(), b.uint(), c.uint(), d.address(e)?),
        __NR_sendto => messages::send_pieces(a.int(), &[b.bytes(c)?], d.uint(), e.address(f)?),
        __NR_recvfrom => messages::receive_pieces(a.int(), &mut [b.bytes_mut(c)?], d.uint(), e.room(f)?).map(|it| it.0),
        __NR_sendmsg => send_message(a.int(), b.input()?, c.uint()),
        __NR_recvmsg => receive_message(a.int(), b.output()?, c.uint()),

        __NR_ppoll => {
            let (list, deadline) = (a.array_mut(b.uint() as usize)?, time::after(c.optional())?);
            signals::with_mask(d.optional().copied(), || poll::poll(list, deadline))
        },
        __NR_pselect6 => select(a.int(), [b, c, d], e, f),
        __NR_epoll_create1 => epoll::create(a.uint()),
        __NR_epoll_ctl => epoll::control(a.int(), b.uint(), c.int(), d.optional()),
        __NR_epoll_pwait => {
            let (into, deadline) = (b.array_mut(c.int() as usize)?, time::after_ms(d.int()));
            signals::with_mask(e.optional().copied(), || epoll::wait(a.int(), into, deadline))
        },

        __NR_clock_gettime => b.set(time::read(a.uint())?),
        __NR_clock_getres => time::read(a.uint()).map(|_| _ = b.set(timespec { tv_sec: 0, tv_nsec: 1 })),
        __NR_nanosleep => time::sleep(CLOCK_MONOTONIC, 0, *a.input()?, b.optional_mut()),
        __NR_clock_nanosleep => time::sleep(a.uint(), b.uint(), *c.input()?, d.optional_mut()),

        __NR_futex => {
            let time = threads::has_time(b.uint()).then(|| d.optional()).flatten();
            threads::futex(a.word(), b.uint(), c.uint(), time, d.uint())
        },
        __NR_gettid => RUNNER.ids(CX).map(|ids| ids.1),
        __NR_set_tid_address => RUNNER.set_end_word(CX, a.word()).and(RUNNER.ids(CX)).map(|ids| ids.1),
        #[cfg(target_arch = "x86_64")]
        __NR_set_thread_area => RUNNER.set_thread_pointer(CX, a.word()),
        __NR_sched_yield => RUNNER.give_way(CX),
        __NR_sched_getaffinity => process::affinity(c.bytes_mut(b)?),
        __NR_exit => RUNNER.thread_end(CX, None),

        __NR_exit_group => RUNNER.exit(CX, mortise_interfaces::processes::Change::Exited(a.0 as u8)),
        __NR_clone if a.uint() == SIGCHLD && b.0 == 0 => process::fork(),
        __NR_execve => process::exec(a.path()?, b.strings(), c.strings()),
        __NR_wait4 => process::wait(a.int(), b.optional_mut(), c.uint(), d.blank().ok()),
        __NR_getpid => process::id(),
        __NR_getppid => process::describe(0).map(|own| own.parent),
        __NR_getpgid => process::describe(a.uint()).map(|it| it.group),
        __NR_getsid => process::describe(a.uint()).map(|it| it.session),
        __NR_setpgid => {
            let pid = process::named(a.uint())?;
            PROC.set_group(CX, pid, if b.uint() == 0 { pid } else { Pid(b.uint()) })
        },
        __NR_setsid => PROC.new_session(CX).and(process::id()),
        __NR_getuid => ids(|own| own.user.real),
        __NR_geteuid => ids(|own| own.user.effective),
        __NR_getgid => ids(|own| own.group.real),
        __NR_getegid => ids(|own| own.group.effective),
        __NR_setuid => process::change_ids(IdKind::User, IdChange::One(a.uint())),
        __NR_setgid => process::change_ids(IdKind::Group, IdChange::One(a.uint())),
        __NR_setreuid => process::change_ids(IdKind::User, two),
        __NR_setregid => process::change_ids(IdKind::Group, two),
        __NR_setresuid => process::change_ids(IdKind::User, three),
        __NR_setresgid => process::change_ids(IdKind::Group, three),
        __NR_getgroups => process::groups(b.array_mut(a.uint() as usize * size_of::<u32>())?),
        __NR_setgroups => PROC.set_groups(CX, b.array(a.uint() as usize * size_of::<u32>())?.into()),
        __NR_getrusage => process::usage(a.int(), b.blank()?),
        __NR_prlimit64 if a.uint() == 0 => process::limit(b.uint(), c.optional().copied(), d.optional_mut()),
        __NR_uname => a.blank().map(process::system_names),
        __NR_reboot if c.uint() == LINUX_REBOOT_CMD_POWER_OFF => RUNNER.power_off(CX),

        // SAFETY: the caller has vouched for the handler.
        __NR_rt_sigaction => unsafe { signals::action(a.uint(), b.optional().copied(), c.optional_mut()) },
        __NR_rt_sigprocmask => signals::block(a.uint(), b.optional().copied(), c.optional_mut()),
        __NR_rt_sigsuspend => signals::suspend(a.optional().copied()),
        __NR_kill => RUNNER.signal(CX, process::selector(a.int())?, signals::number(b.uint())?),
        __NR_tkill => RUNNER.signal_thread(CX, Pid(a.uint()), signals::number(b.uint())?),
    }
}

fn send_message(fd: i32, message: &msghdr, flags: u32) -> Result<usize> {
    if message.msg_controllen != 0 {
        return Err(Error::OPNOTSUPP);
    }
    let pieces =
        Argument(message.msg_iov as usize).pieces(Argument(message.msg_iovlen), Argument::bytes)?;
    let address =
        Argument(message.msg_name as usize).address(Argument(message.msg_namelen as usize))?;
    messages::send_pieces(fd, &pieces, flags, address)
}

fn receive_message(fd: i32, message: &mut msghdr, flags: u32) -> Result<usize> {
    let (list, name) = (Argument(message.msg_iov as usize), Argument(message.msg_name as usize));
    let mut pieces = list.pieces(Argument(message.msg_iovlen), Argument::bytes_mut)?;
    let sender = name.room(Argument(&raw mut message.msg_namelen as usize))?;
    let count;
    (count, message.msg_flags) = messages::receive_pieces(fd, &mut pieces, flags, sender)?;
    message.msg_controllen = 0;
    Ok(count)
}

fn select(count: i32, sets: [Argument; 3], time: Argument, mask: Argument) -> Result<usize> {
    let count = usize::try_from(count).or(Err(Error::INVAL))?.min(descriptors::LIMIT);
    let sets = sets.map(|set| set.array_mut(count.div_ceil(64)).ok());
    let mask = mask.optional().and_then(|&pointer| Argument(pointer).optional().copied());
    let deadline = time::after(time.optional())?;
    signals::with_mask(mask, || poll::select(count, sets, deadline))
}

fn ioctl(fd: i32, request: u32, argument: Argument) -> Result<()> {
    let file = descriptors::get(fd)?;
    let served = match request {
        FIOCLEX => return descriptors::set_closes_on_exec(fd, FD_CLOEXEC),
        FIONCLEX => return descriptors::set_closes_on_exec(fd, 0),
        FIONBIO => {
            let flag = if *argument.input::<i32>()? == 0 { 0 } else { O_NONBLOCK };
            file.flags.update(Relaxed, Relaxed, |old| old & !O_NONBLOCK | flag);
            return Ok(());
        }
        _ => file.served().ok_or(Error::NOTTY)?,
    };
    let (service, handle) = (served.endpoint.remote(), served.handle);
    match (request, served.endpoint, served.socket) {
        (FIONREAD, _, Some(_)) => {
            argument.set(service.queued_bytes(CX, handle, Side::Local)? as u32)
        }
        (FIONREAD, Endpoint::Pipe | Endpoint::Tty, _) => {
            let count = argument.array_mut(size_of::<u32>())?.into();
            service.control(CX, handle, request, 0, [][..].into(), count).map(drop)
        }
        (SIOCGIFCONF, ..) => Err(Error::NOTTY),
        (SIOCGIFNAME..=SIOCGIFINDEX | START_DHCP | ADD_RULE, _, Some((family, _))) => {
            sockets::configure(family, request, argument.output()?)
        }
        (TCGETS, Endpoint::Tty, _) => argument.set(terminal::modes()),
        (TCSETS..=TCSETSF, Endpoint::Tty, _) => {
            terminal::set_modes(served, request, argument.input()?)
        }
        (TCSBRK | TCXONC | TCFLSH, Endpoint::Tty, _) => {
            terminal::control(served, request, argument.word())
        }
        (TIOCGWINSZ, Endpoint::Tty, _) => argument.set(terminal::size()),
        (TIOCSWINSZ, Endpoint::Tty, _) => terminal::set_size(served, argument.input()?),
        (TIOCGPGRP, Endpoint::Tty, _) => argument.set(terminal::foreground()?.0),
        (TIOCSPGRP, Endpoint::Tty, _) => {
            terminal::set_foreground(served, Some(Pid(*argument.input()?)))
        }
        (TIOCSCTTY, Endpoint::Tty, _) => terminal::set_foreground(served, None),
        _ => Err(Error::NOTTY),
    }
}
