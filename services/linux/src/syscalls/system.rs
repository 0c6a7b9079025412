//! The machine as a whole: its names, its state, its random numbers and its end.

use crate::arch;
use crate::io::within;
use crate::load::LOAD_ONE;
use crate::task::Task;
use crate::uname::{self, Field};
use crate::user::UserAddr;
use linux_raw_sys::general as linux;
use mortise_fallible::Vec;
use mortise_interfaces::processes::Privileges;
use mortise_interfaces::stream::Position;
use mortise_interfaces::supervisor::Report;
use mortise_service::programs::Shutdown;
use mortise_service::{Error, Mutex, PAGE_BYTES, Result};
use zerocopy::{Immutable, IntoBytes};

pub fn uname(task: &mut Task, into: UserAddr) -> Result<()> {
    let host = *task.shim.names.host.lock(&task.cx);
    let domain = *task.shim.names.domain.lock(&task.cx);
    let [system, release, version, machine] =
        [uname::SYSTEM, uname::RELEASE, uname::VERSION, arch::MACHINE].map(str::as_bytes);
    let fields = [system, &host, release, version, machine, &domain].map(|text| {
        let mut field = [0; uname::FIELD_BYTES + 1];
        field[..text.len()].copy_from_slice(text);
        field
    });
    task.write(into, &fields)
}

fn set_name(task: &Task, name: &Mutex<Field>, from: UserAddr, length: u32) -> Result<()> {
    task.require_privilege()?;
    let mut buffer = [0; uname::FIELD_BYTES];
    let text = buffer.get_mut(..length as usize).ok_or(Error::INVAL)?;
    task.read_bytes(from, text)?;
    *name.lock(&task.cx) = Field::new(text);
    Ok(())
}

pub fn sethostname(task: &mut Task, from: UserAddr, length: u32) -> Result<()> {
    set_name(task, &task.shim.names.host, from, length)
}

pub fn setdomainname(task: &mut Task, from: UserAddr, length: u32) -> Result<()> {
    set_name(task, &task.shim.names.domain, from, length)
}

/// `struct sysinfo`.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
struct Sysinfo {
    uptime_seconds: u64,
    /// In 65,536ths.
    loads: [u64; 3],
    total_memory: u64,
    free_memory: u64,
    shared_memory: u64,
    buffer_memory: u64,
    swap: [u64; 2],
    processes: u16,
    padding: [u16; 3],
    high_memory: [u64; 2],
    memory_unit_bytes: u32,
    tail: u32,
}

pub fn sysinfo(task: &mut Task, into: UserAddr) -> Result<()> {
    let frames = task.cx.frame_counts();
    let info = Sysinfo {
        uptime_seconds: task.cx.now().0.div_ceil(1_000_000_000),
        loads: task.shim.load_averages().map(|load| (load << 16) / LOAD_ONE),
        total_memory: frames.total * PAGE_BYTES as u64,
        free_memory: frames.free * PAGE_BYTES as u64,
        processes: task.shim.family(&task.cx).all().count() as u16,
        memory_unit_bytes: 1,
        ..Sysinfo::default()
    };
    task.write(into, &info)
}

pub fn getrandom(task: &mut Task, into: UserAddr, length: usize, flags: u32) -> Result<usize> {
    let sources = linux::GRND_RANDOM | linux::GRND_INSECURE;
    if flags & !(sources | linux::GRND_NONBLOCK) != 0 || flags & sources == sources {
        return Err(Error::INVAL);
    }
    task.read_random(into, length)
}

/// The system log cannot be consumed or cleared, and has no levels.
pub fn syslog(task: &mut Task, action: u32, into: UserAddr, length: i32) -> Result<usize> {
    const CLOSE: u32 = 0;
    const OPEN: u32 = 1;
    const READ_ALL: u32 = 3;
    const SIZE: u32 = 10;
    if !matches!(action, READ_ALL | SIZE) {
        task.require(Privileges::SYSLOG)?;
    }
    match (action, usize::try_from(length)) {
        (CLOSE | OPEN, _) => Ok(0),
        (SIZE, _) => Ok(system_log(task)?.len()),
        (READ_ALL, Ok(length)) if !into.is_null() => {
            let log = system_log(task)?;
            let newest = &log[log.len().saturating_sub(length)..];
            task.write_bytes(into, newest).map(|()| newest.len())
        }
        _ => Err(Error::INVAL),
    }
}

fn system_log(task: &Task) -> Result<Vec<u8>> {
    let (cx, supervisor, mut log) = (&task.cx, task.shim.peers.supervisor, Vec::new());
    let file = supervisor.open(cx, Report::Log)?.handle;
    let mut read_piece = || {
        let start = log.len();
        log.resize_with(start + PAGE_BYTES, || 0)?;
        let count = supervisor.read(cx, file, Position::Current, (&mut log[start..]).into())?;
        log.truncate(start + within(count, PAGE_BYTES)?);
        Ok(count)
    };
    let last = core::iter::repeat_with(&mut read_piece)
        .find(|read: &Result<usize>| !matches!(read, Ok(1..)));
    supervisor.close(cx, file).and(last.transpose()).map(|_| log)
}

pub fn reboot(task: &mut Task, magic: u32, second_magic: u32, command: u32) -> Result<()> {
    const SECOND_MAGICS: [u32; 4] = [
        linux::LINUX_REBOOT_MAGIC2,
        linux::LINUX_REBOOT_MAGIC2A,
        linux::LINUX_REBOOT_MAGIC2B,
        linux::LINUX_REBOOT_MAGIC2C,
    ];
    task.require(Privileges::SYS_BOOT)?;
    if magic != linux::LINUX_REBOOT_MAGIC1 || !SECOND_MAGICS.contains(&second_magic) {
        return Err(Error::INVAL);
    }
    task.shim.peers.programs.shut_down(match command {
        linux::LINUX_REBOOT_CMD_RESTART | linux::LINUX_REBOOT_CMD_RESTART2 => Shutdown::Reboot,
        linux::LINUX_REBOOT_CMD_HALT | linux::LINUX_REBOOT_CMD_POWER_OFF => Shutdown::PowerOff,
        // There is no keyboard, so neither choice about Ctrl-Alt-Del can be disobeyed.
        linux::LINUX_REBOOT_CMD_CAD_ON | linux::LINUX_REBOOT_CMD_CAD_OFF => return Ok(()),
        _ => return Err(Error::INVAL),
    })
}
