//! The values in `/proc/sys`.

use crate::arch;
use crate::task::Task;
use crate::uname::{self, Field};
use core::fmt::{Display, Write};
use mortise_fallible::Vec;
use mortise_interfaces::files::{Events, Setting};
use mortise_interfaces::ipc::Tunable;
use mortise_interfaces::pager::{LOWEST_ADDRESS, MAX_REGIONS};
use mortise_interfaces::processes::{MAX_GROUPS, Pid};
use mortise_service::{Error, Mutex, Result};

/// The limit that `proc` sets on `RLIMIT_NOFILE`.
const MAX_OPEN_FILES: u32 = 1 << 20;
/// The limit that `pipe` sets on `F_SETPIPE_SZ`.
const MAX_CAPACITY_BYTES: u32 = 1 << 20;

/// The size of the random generator's seed.
const SEED_BITS: u32 = 256;

/// Names this run of the system. It is chosen when it is first asked for.
#[derive(Default)]
pub struct BootId(Mutex<Option<Uuid>>);

/// A random identifier, of version 4.
#[derive(Clone, Copy)]
struct Uuid([u8; 16]);

impl Uuid {
    fn new(task: &Task) -> Self {
        let mut bytes = [0; 16];
        task.shim.random_bytes(&task.cx, &mut bytes);
        bytes[6] = bytes[6] & 0x0f | 0x40;
        bytes[8] = bytes[8] & 0x3f | 0x80;
        Self(bytes)
    }
}

impl Display for Uuid {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        self.0.iter().enumerate().try_for_each(|(index, byte)| {
            write!(f, "{}{byte:02x}", if matches!(index, 4 | 6 | 8 | 10) { "-" } else { "" })
        })
    }
}

/// The limits of `ipc` that a file holds, in their order there.
fn tunables(setting: Setting) -> &'static [Tunable] {
    match setting {
        Setting::NamedMessages => &[Tunable::NamedMessages],
        Setting::NamedMessageBytes => &[Tunable::NamedMessageBytes],
        Setting::NamedQueues => &[Tunable::NamedQueues],
        Setting::MessageBytes => &[Tunable::MessageBytes],
        Setting::QueueBytes => &[Tunable::QueueBytes],
        Setting::Queues => &[Tunable::Queues],
        Setting::Semaphores => {
            &[Tunable::SemaphoresPerSet, Tunable::Semaphores, Tunable::Operations, Tunable::Sets]
        }
        Setting::SegmentPages => &[Tunable::SegmentPages],
        Setting::SegmentBytes => &[Tunable::SegmentBytes],
        Setting::Segments => &[Tunable::Segments],
        _ => &[],
    }
}

pub fn show(task: &Task, setting: Setting, text: &mut Vec<u8>) -> Result<()> {
    let (cx, shim) = (&task.cx, task.shim);
    let mut put = |value: &dyn Display| write!(text, "{value}");
    match setting {
        // Only memory limits the open files of the whole system.
        Setting::FileLimit => put(&i64::MAX)?,
        Setting::AsynchronousLimit => put(&crate::syscalls::aio::MAX_RESULTS)?,
        Setting::AsynchronousRoom => put(&shim.aio.total())?,
        Setting::EventLimit => put(&Events::MAX_QUEUED)?,
        Setting::WatchLimit => put(&Events::MAX_WATCHES)?,
        Setting::DescriptorLimit => put(&MAX_OPEN_FILES)?,
        Setting::PipeLimit => put(&MAX_CAPACITY_BYTES)?,
        Setting::Machine => put(&arch::MACHINE)?,
        Setting::LastCapability => put(&linux_raw_sys::general::CAP_LAST_CAP)?,
        Setting::DomainName => text.extend_from_slice(&shim.names.domain.lock(cx))?,
        Setting::HostName => text.extend_from_slice(&shim.names.host.lock(cx))?,
        Setting::GroupLimit => put(&MAX_GROUPS)?,
        Setting::Release => put(&uname::RELEASE)?,
        Setting::System => put(&uname::SYSTEM)?,
        Setting::PidLimit => put(&Pid::END)?,
        Setting::BootId => put(shim.boot_id.0.lock(cx).get_or_insert_with(|| Uuid::new(task)))?,
        Setting::Entropy => put(&shim.peers.programs.entropy().map_or(0, |_| SEED_BITS))?,
        Setting::PoolSize => put(&SEED_BITS)?,
        Setting::Uuid => put(&Uuid::new(task))?,
        Setting::Tainted => put(&0)?,
        Setting::ThreadLimit => put(&crate::cgroup::thread_limit(cx))?,
        Setting::Version => put(&uname::VERSION)?,
        Setting::MappingLimit => put(&MAX_REGIONS)?,
        Setting::LowestAddress => put(&LOWEST_ADDRESS)?,
        // A mapping is never refused for want of memory to back it.
        Setting::Overcommit => put(&1)?,
        _ => {
            for (index, &tunable) in tunables(setting).iter().enumerate() {
                put(&if index == 0 { "" } else { "\t" })?;
                put(&shim.peers.ipc.tune(cx, tunable, None)?)?;
            }
        }
    }
    Ok(text.push(b'\n')?)
}

/// The file's mode has let the caller write.
pub fn change(task: &Task, setting: Setting, value: &[u8]) -> Result<()> {
    let line = value.split(|byte| b"\n\0".contains(byte)).next().unwrap_or_default();
    match setting {
        Setting::DomainName => *task.shim.names.domain.lock(&task.cx) = Field::new(line),
        Setting::HostName => *task.shim.names.host.lock(&task.cx) = Field::new(line),
        _ if tunables(setting).is_empty() => return Err(Error::PERM),
        _ => {
            let words = str::from_utf8(line).map_err(|_| Error::INVAL)?.split_ascii_whitespace();
            for (&tunable, word) in tunables(setting).iter().zip(words) {
                let value = word.parse().map_err(|_| Error::INVAL)?;
                task.shim.peers.ipc.tune(&task.cx, tunable, Some(value))?;
            }
        }
    }
    Ok(())
}
