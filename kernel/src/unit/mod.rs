//! Units and the services in them: where each runs, and whom it may call.

mod arena;
pub mod life;
pub mod watchdog;

use crate::call::lease::ANYWHERE;
use crate::call::{Census, Pool};
use crate::cpu::Core;
use crate::memory::frames::Kind;
use crate::memory::{AddressSpace, Owner, PAGE, PhysAddr, READ_WRITE, Root, window};
use crate::sync::SpinLock;
use crate::token::{self, Objects, readiness::Tokens};
use crate::{arch, capability};
use core::cell::UnsafeCell;
use core::ops::Range;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};
use mortise_abi::layout::{self, MAX_SERVICES, UNIT_BYTES};
use mortise_fallible::Vec;
use mortise_image::{Board, Grants, Mechanisms, Placement};
use mortise_service::system::{Aperture, Permissions, ServiceState, Sharing};
use mortise_service::{Error, Result, Short};
use spin::Once;

/// How a unit is kept apart from the rest. A plain tag is quickest for the call path to test.
#[repr(u8)]
pub enum Protection {
    /// It is not: it is the kernel.
    None,
    Domain {
        domain: arch::Domain,
        /// An empty address space to load, where the processor cannot hide a program's memory, or
        /// the key that signs return addresses goes with it.
        cover: Option<Root>,
    },
    Process(AddressSpace),
}

/// Each does all that is needed before the core runs the unit, but for the last step of the entry code.
impl Protection {
    #[inline(always)]
    pub fn prepare_if_domain(&self, core: &Core) {
        if let Self::Domain { domain, cover } = self {
            prepare_domain(core, domain, cover);
        }
    }

    /// # Safety
    ///
    /// It is a domain's.
    #[inline(always)]
    pub unsafe fn prepare_as_domain(&self, core: &Core) {
        match self {
            Self::Domain { domain, cover } => prepare_domain(core, domain, cover),
            // SAFETY: the caller has ruled it out.
            _ => unsafe { core::hint::unreachable_unchecked() },
        }
    }

    #[inline(always)]
    pub fn prepare_if_process(&self, core: &Core) {
        if let Self::Process(space) = self {
            core.load(space.root());
        }
    }
}

#[inline(always)]
fn prepare_domain(core: &Core, domain: &arch::Domain, cover: &Option<Root>) {
    arch::prepare_domain(core, domain);
    if let Some(root) = cover.filter(|_| arch::DOMAINS_MAY_NEED_COVER) {
        core::hint::cold_path();
        core.load(root);
    }
}

/// What is settled at boot.
struct Fixed {
    index: u8,
    protection: Protection,
    /// The bits of the root under which its memory is at its own addresses.
    root: u64,
    entry: u64,
    base: u64,
    grants: Grants,
    /// The services that the manifest lets it call, one bit each.
    may_call: u32,
    restartable: bool,
}

/// What a call reads comes first, where the shortest instructions reach it.
#[repr(C)]
pub struct Unit {
    /// Its endpoint capabilities, by service. One is filled in only while that service is up,
    /// outside the kernel and allowed; so the fast path has nothing else to check.
    endpoints: [AtomicPtr<Unit>; MAX_SERVICES],
    fixed: UnsafeCell<Fixed>,
    /// Set until it is loaded, and from its death until it is loaded again.
    dead: AtomicBool,
    /// Set for good when the supervisor gives it up.
    abandoned: AtomicBool,
    generation: AtomicU32,
    pub pool: Pool,
    pub tokens: Tokens,
    pub objects: Objects,
    pub limits: watchdog::Limits,
    /// What it has asked for, and not given back.
    heap_bytes: AtomicU64,
    arena: Once<Aperture>,
    last_death: SpinLock<Short<96>>,
    pub capabilities: capability::Table,
}

// SAFETY: `fixed` is written only by `init`, before any other core or thread runs.
unsafe impl Sync for Unit {}

pub struct Service {
    pub name: &'static str,
    pub unit: &'static Unit,
    pub image: &'static mortise_image::Service<'static>,
    up: AtomicBool,
}

impl Service {
    pub fn is_up(&self) -> bool {
        self.up.load(Acquire)
    }

    pub fn state(&self) -> ServiceState {
        match self.is_up() {
            true => ServiceState::Up,
            false if self.unit.abandoned.load(Acquire) => ServiceState::Failed,
            false => ServiceState::Down,
        }
    }
}

/// There can be a unit for each service, and the kernel's.
static UNITS: [Unit; MAX_SERVICES + 1] = [const { Unit::new() }; MAX_SERVICES + 1];
static SERVICES: Once<Vec<Service>> = Once::new();
static BOARD: Once<Board<'static>> = Once::new();

pub const fn kernel() -> &'static Unit {
    &UNITS[0]
}

pub fn all() -> &'static [Unit] {
    &UNITS[..BOARD.get().map_or(0, |board| board.units.len())]
}

#[inline]
pub fn mechanisms() -> Mechanisms {
    BOARD.get().map_or_else(Mechanisms::default, |board| board.mechanisms)
}

/// What `core` draws while it runs a thread.
pub fn power_mw(core: usize) -> u32 {
    BOARD.get().map_or(0, |board| board.power_mw[core])
}

#[inline]
pub fn by_index(index: u8) -> Option<&'static Unit> {
    UNITS.get(usize::from(index))
}

pub fn services() -> &'static [Service] {
    SERVICES.get().map_or(&[], |services| services)
}

pub fn service(index: u8) -> Result<&'static Service> {
    services().get(usize::from(index)).ok_or(Error::NOENT)
}

/// The unit of service `index`, if `caller` may call it now.
#[inline]
pub fn reachable(caller: &Unit, index: u8) -> Result<&'static Unit> {
    if let Some(callee) = caller.endpoint(index) {
        return Ok(callee);
    }
    let service = service(index).ok().filter(|_| caller.may_call(index)).ok_or(Error::PERM)?;
    match service.state() {
        ServiceState::Up => Ok(service.unit),
        ServiceState::Down => Err(Error::RESTARTED_UNDELIVERED),
        ServiceState::Failed => Err(Error::IO),
    }
}

/// Sets up the units of `board`, and loads only their code. It runs once, on the first core alone.
pub fn init(board: Board<'static>) -> Result<()> {
    let board = BOARD.call_once(|| board);
    for ((index, unit), image) in (0..).zip(&UNITS).zip(&board.units) {
        let (protection, base) = match image.placement {
            Placement::Kernel => (Protection::None, 0),
            Placement::Domain(slot) => {
                let needs_cover = !arch::can_hide_programs() || board.hardening.branch_protection;
                let cover = needs_cover.then(arch::empty_root);
                (
                    Protection::Domain { domain: arch::Domain::new(slot), cover },
                    layout::domain_base(slot),
                )
            }
            Placement::Process(slot) => {
                (Protection::Process(AddressSpace::new()?), layout::process_base(slot))
            }
        };
        let root = if let Protection::Process(space) = &protection {
            space.root().bits()
        } else {
            ANYWHERE
        };
        let members = || board.services.iter().filter(|service| service.unit == index);
        let grants: Grants = members().map(|service| service.grants).collect();
        let listed =
            members().flat_map(|service| &service.calls).fold(0, |bits, callee| bits | 1 << callee);
        let may_call = if grants.contains(Grants::SUPERVISE) { u32::MAX } else { listed };
        let restartable = index != 0 && members().all(|service| service.restartable);
        // SAFETY: nothing else is running, and no reference to the old value is alive.
        unsafe {
            *unit.fixed.get() = Fixed {
                index,
                protection,
                root,
                entry: image.entry,
                base,
                grants,
                may_call,
                restartable,
            }
        };
        if !unit.is_kernel() {
            token::map_facts(unit)?;
            unit.load_code()?;
        }
    }
    kernel().generation.store(1, Relaxed);
    kernel().dead.store(false, Relaxed);
    let service = |service: &'static mortise_image::Service<'static>| Service {
        name: service.name,
        unit: &UNITS[usize::from(service.unit)],
        image: service,
        up: AtomicBool::new(false),
    };
    let services = Vec::collect(board.services.iter().map(service))?;
    SERVICES.call_once(|| services);
    Ok(())
}

impl Unit {
    const fn new() -> Self {
        let fixed = Fixed {
            index: 0,
            protection: Protection::None,
            root: ANYWHERE,
            entry: 0,
            base: 0,
            grants: Grants::empty(),
            may_call: 0,
            restartable: false,
        };
        Self {
            fixed: UnsafeCell::new(fixed),
            dead: AtomicBool::new(true),
            abandoned: AtomicBool::new(false),
            generation: AtomicU32::new(0),
            endpoints: [const { AtomicPtr::new(null_mut()) }; MAX_SERVICES],
            pool: Pool::new(),
            capabilities: capability::Table::new(),
            tokens: Tokens::new(),
            objects: Objects::new(),
            limits: watchdog::Limits::none(),
            heap_bytes: AtomicU64::new(0),
            arena: Once::new(),
            last_death: SpinLock::new(Short::EMPTY),
        }
    }

    #[inline]
    fn fixed(&self) -> &Fixed {
        // SAFETY: it no longer changes.
        unsafe { &*self.fixed.get() }
    }

    #[inline]
    pub fn index(&self) -> u8 {
        self.fixed().index
    }

    #[inline]
    pub fn is_kernel(&self) -> bool {
        self.index() == 0
    }

    #[inline]
    pub fn protection(&self) -> &Protection {
        &self.fixed().protection
    }

    /// Runs the unit on `inbox` until it replies or dies, and returns the status.
    ///
    /// # Safety
    ///
    /// It is not the kernel, interrupts are masked, and `sp` is aligned in a stack of the unit's.
    #[inline(always)]
    pub unsafe fn enter(&self, core: &Core, inbox: u64, sp: u64) -> u16 {
        let Fixed { protection, entry, .. } = self.fixed();
        // SAFETY: the core has been prepared, and the caller vouches for the rest.
        unsafe {
            match protection {
                Protection::Domain { domain, cover } => {
                    prepare_domain(core, domain, cover);
                    core.domain_calls.add(1);
                    arch::enter_domain(domain, *entry, inbox, sp)
                }
                Protection::Process(space) => {
                    core.load(space.root());
                    core.process_calls.add(1);
                    arch::enter_process(*entry, inbox, sp)
                }
                Protection::None => core::hint::unreachable_unchecked(),
            }
        }
    }

    #[inline]
    pub fn root(&self) -> u64 {
        self.fixed().root
    }

    /// The start of its slot.
    #[inline]
    pub fn base(&self) -> u64 {
        self.fixed().base
    }

    pub fn is_restartable(&self) -> bool {
        self.fixed().restartable
    }

    /// What the image says of it, once the board has been read.
    pub fn image(&self) -> Option<&'static mortise_image::Unit<'static>> {
        BOARD.get()?.units.get(usize::from(self.index()))
    }

    pub fn name(&self) -> &'static str {
        self.image().map_or("kernel", |image| image.name)
    }

    pub fn members(&self) -> impl Iterator<Item = (u8, &'static Service)> {
        (0..).zip(services()).filter(move |(_, service)| core::ptr::eq(service.unit, self))
    }

    #[inline]
    pub fn is_dead(&self) -> bool {
        self.dead.load(Relaxed)
    }

    #[inline]
    pub fn generation(&self) -> u32 {
        self.generation.load(Acquire)
    }

    pub fn last_death(&self) -> Short<96> {
        *self.last_death.lock()
    }

    #[inline]
    pub fn endpoint(&self, service: u8) -> Option<&'static Self> {
        // SAFETY: an endpoint is null, or points into `UNITS`.
        unsafe { self.endpoints.get(usize::from(service))?.load(Relaxed).as_ref() }
    }

    pub fn may_call(&self, service: u8) -> bool {
        self.fixed().may_call >> service & 1 != 0
    }

    #[inline]
    pub fn require(&self, grant: Grants) -> Result<()> {
        self.fixed().grants.contains(grant).then_some(()).ok_or(Error::PERM)
    }

    pub fn space(&self) -> &AddressSpace {
        match self.protection() {
            Protection::Process(space) => space,
            _ => window::space(),
        }
    }

    pub fn owner(&self) -> Owner {
        match self.image().map(|image| image.placement) {
            Some(Placement::Domain(slot)) => Owner::Domain(slot),
            Some(Placement::Process(_)) => Owner::User(Sharing::Shared),
            _ => Owner::Kernel,
        }
    }

    /// Gives the unit zeroed, writable memory wherever `range` has none.
    pub fn fill(&self, range: Range<u64>) -> Result<()> {
        self.space().fill(range, Kind::System, self.owner(), READ_WRITE)
    }

    /// Where `address` is, if it is the unit's own and allows `access`. A unit's memory lies in the
    /// direct map. Its image and a stack that is in use stay there, but its heap may not.
    pub fn translate(&self, address: u64, access: Permissions) -> Option<PhysAddr> {
        let own = self.is_kernel() || address.wrapping_sub(self.base()) < UNIT_BYTES;
        own.then(|| self.space().translate(address, access))?
    }

    /// The same, with a new reference to the frame.
    pub fn pin(&self, address: u64, access: Permissions) -> Option<PhysAddr> {
        let is_own = address.wrapping_sub(self.base()) < UNIT_BYTES;
        is_own.then(|| self.space().pin_system(address, access))?
    }

    fn check_heap(&self, Range { start, end }: &Range<u64>) -> Result<u64> {
        let heap = self.base() + layout::HEAP_OFFSET..=self.heap_end();
        let is_valid = heap.contains(start) && heap.contains(end) && (start | end) % PAGE == 0;
        end.checked_sub(*start).filter(|_| is_valid && !self.is_kernel()).ok_or(Error::INVAL)
    }

    pub fn map_heap(&self, range: Range<u64>) -> Result<()> {
        let bytes = self.check_heap(&range)?;
        self.space().fill_whole(range, self.owner())?;
        self.heap_bytes.fetch_add(bytes, Relaxed);
        Ok(())
    }

    pub fn unmap_heap(&self, range: Range<u64>) -> Result<()> {
        let bytes = self.check_heap(&range)?;
        self.heap_bytes.update(Relaxed, Relaxed, |held| held.saturating_sub(bytes));
        self.space().unmap(range)
    }

    /// The frames of its image, heap, arena and stacks.
    pub fn frames(&self) -> u64 {
        if self.is_kernel() || self.is_dead() {
            return 0;
        }
        let image: u64 = self
            .image()
            .iter()
            .flat_map(|image| &image.segments)
            .map(|segment| segment.bytes)
            .sum();
        let heap = self.heap_bytes.load(Relaxed) + self.arena().map_or(0, |arena| arena.bytes);
        let Census { busy, idle, .. } = self.pool.census();
        (image + heap + (busy + idle) as u64 * layout::STACK_BYTES).div_ceil(PAGE)
    }
}
