//! From the architecture's first Rust code to the start of the supervisor.

use crate::cpu::{self, Core};
use crate::memory::{PhysAddr, frames, window};
use crate::report::refuse;
use crate::thread::{self, Role, scheduler};
use crate::unit::{self, life};
use crate::{arch, clock, hardening, log, requests};
use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use mortise_abi::layout::MAX_CORES;
use mortise_fallible::try_box;
use mortise_image::{Board, Header};
use mortise_service::Result;
use zerocopy::FromBytes;

/// How long a core may take to start. An emulated one can be very slow on a busy host.
const CORE_START_LIMIT: Duration = Duration::from_secs(30);

/// RAM, as ranges of whole pages in rising order. Ranges past the limit are left unused.
pub struct Ram {
    ranges: [Range<u64>; frames::MAX_RANGES - 2],
    count: usize,
}

impl FromIterator<Range<u64>> for Ram {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(found: I) -> Self {
        use crate::memory::PAGE;
        let mut ram = Self { ranges: Default::default(), count: 0 };
        let pages = found
            .into_iter()
            .map(|range| range.start.next_multiple_of(PAGE)..range.end & !(PAGE - 1));
        ram.count = ram
            .ranges
            .iter_mut()
            .zip(pages.filter(|range| !range.is_empty()))
            .map(|(slot, range)| *slot = range)
            .count();
        ram.ranges[..ram.count].sort_unstable_by_key(|range| range.start);
        ram
    }
}

fn payload_start() -> PhysAddr {
    window::image_to_physical(window::image_end())
}

/// The payload's header, which the boot code's direct map covers.
pub fn header() -> Header {
    // SAFETY: the image builder puts it here, and nothing writes to it.
    Header::read_from_bytes(unsafe { &*payload_start().direct::<[u8; size_of::<Header>()]>() })
        .expect("the sizes agree")
}

/// How many bytes [`keep`] has put after the payload.
static KEPT_BYTES: AtomicU64 = AtomicU64::new(0);

fn kept_end() -> PhysAddr {
    payload_start() + header().total_bytes + KEPT_BYTES.load(Relaxed)
}

/// Moves what the loader left at `from` to the end of the image, where it stays for good.
///
/// # Safety
///
/// [`first_core`] has not run, and the bytes are in the boot code's direct map.
#[cfg_attr(target_arch = "x86_64", expect(dead_code))]
pub unsafe fn keep(from: PhysAddr, bytes: usize) -> &'static [u8] {
    let place = kept_end().direct();
    KEPT_BYTES.fetch_add(bytes as u64, Relaxed);
    // SAFETY: nothing uses the memory after the image yet, and `frames` will be told to leave it.
    unsafe {
        core::ptr::copy(from.direct(), place, bytes);
        core::slice::from_raw_parts(place, bytes)
    }
}

fn or_refuse<T>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| refuse(format_args!("the kernel could not start: {error}")))
}

/// Runs on the first core, on the boot code's stack and page tables.
pub fn first_core(core: &'static Core, ram: &Ram) -> ! {
    let (header, ram) = (header(), &ram.ranges[..ram.count]);
    if header.magic != Header::MAGIC || ram.is_empty() {
        refuse(format_args!("the image has no payload, or the loader reported no memory"));
    }
    frames::init(ram, arch::image_start().0..kept_end().0);
    or_refuse(window::init(ram).and_then(|()| arch::init_machine()));

    // SAFETY: the board follows the header, in memory that `frames` never hands out.
    let encoded = unsafe {
        core::slice::from_raw_parts(
            (payload_start() + size_of::<Header>() as u64).direct(),
            header.board_bytes as usize,
        )
    };
    let board = Board::decode(encoded)
        .unwrap_or_else(|error| refuse(format_args!("the image is damaged: {error}")));
    hardening::enable(&board);
    log::note(
        "kernel",
        format_args!("Mortise {} on board {}", env!("CARGO_PKG_VERSION"), board.name),
    );
    let has_monitor = board.hardening.monitor;
    or_refuse(unit::init(board));
    if has_monitor {
        or_refuse(hardening::approve_code());
    }
    or_refuse(requests::set_root_archive(
        payload_start() + header.root_offset,
        header.total_bytes - header.root_offset,
    ));
    arch::init_core(core);
    match or_refuse(scheduler::start(core, start_system)) {}
}

/// Runs on each other core, on the boot code's stack, which the first core has left.
pub fn later_core(core: &'static Core) -> ! {
    arch::init_core(core);
    arch::monitor::seal_core();
    match or_refuse(scheduler::start(core, || cpu::mark_online(arch::core()))) {}
}

fn start_system() {
    cpu::mark_online(arch::core());
    for index in 1..arch::core_count().min(MAX_CORES) {
        let deadline = clock::now() + CORE_START_LIMIT;
        arch::start_core(cpu::next_to_start());
        while cpu::online().len() <= index {
            if clock::now() > deadline {
                refuse(format_args!("core {index} did not start"));
            }
            arch::pause();
        }
    }
    arch::monitor::seal_core();
    log::note(
        "kernel",
        format_args!("{} cores, {} MiB", cpu::online().len(), frames::counts().total.div_ceil(256)),
    );
    let supervisor = try_box(|_| or_refuse(life::start(0))).map_err(Into::into);
    or_refuse(
        supervisor.and_then(|body| thread::spawn(body, Role::System, thread::SERVICE_PRIORITY)),
    );
}
