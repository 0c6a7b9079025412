//! Loading a unit, starting its services, and its death.

use super::{Service, Unit, watchdog};
use crate::call::{self, Message};
use crate::capability::Notification;
use crate::log::log;
use crate::memory::frames::{self, Kind};
use crate::memory::{PAGE, READ_EXECUTE, READ_WRITE};
use crate::sync::SpinLock;
use crate::thread::wait::{self, Enlisted, Key};
use crate::thread::{self, Role, scheduler};
use crate::{arch, clock, cpu, report};
use core::fmt::{self, Write};
use core::ptr::{from_ref, null_mut};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32};
use mortise_abi::call::{Descriptor, Head};
use mortise_abi::layout::{OBJECTS_OFFSET, PAGE_BYTES, STACKS_OFFSET};
use mortise_fallible::{Arc, try_box};
use mortise_image::{Grants, Segment, SegmentKind};
use mortise_service::glue::Transport;
use mortise_service::system::{Permissions, ServiceState};
use mortise_service::{Context, Control, Error, Fault, Identity, Instant, Remote, Result, Short};

/// Serialises changes to endpoints. It is taken before any other lock.
static WIRING: SpinLock<Option<Arc<Notification>>> = SpinLock::new(None);

/// The thread that is starting a service, or zero.
static STARTER: AtomicU32 = AtomicU32::new(0);

/// Set once the last service has started.
static BOOTED: AtomicBool = AtomicBool::new(false);

pub fn has_booted() -> bool {
    BOOTED.load(Relaxed)
}

/// Has every death raise `notification`.
pub fn watch_deaths(notification: Arc<Notification>) {
    *WIRING.lock() = Some(notification);
}

/// Raises that notification for another reason.
pub fn alert_supervisor() {
    WIRING.lock().iter().for_each(|watcher| watcher.raise());
}

/// The kernel as a caller of [`Control`], which needs no endpoint.
struct Controller;

impl Transport for Controller {
    unsafe fn call(
        &self,
        head: Head,
        words: *mut u64,
        buffers: *const Descriptor,
        _: &Identity,
    ) -> u16 {
        let callee = super::service(head.endpoint()).map(|service| service.unit);
        // SAFETY: the caller vouches for the message, and `Head::new` has checked its counts.
        Error::to_status(callee.and_then(|callee| unsafe {
            call::as_kernel(thread::current(), callee, Message { head, words, buffers })
        }))
    }
}

fn control<R>(index: u8, call: impl FnOnce(Remote, &Context) -> R) -> R {
    let cx = Context::new(const { &mortise_service::glue::Link(Controller) }, Default::default());
    call(Remote::new(index), &cx)
}

impl Unit {
    fn load_segment(&self, segment: &Segment<'_>) -> Result<()> {
        let permissions = match segment.kind {
            SegmentKind::Code => READ_EXECUTE,
            SegmentKind::Constants => Permissions::READ,
            SegmentKind::Data => READ_WRITE,
        };
        let mut pages = segment.data.chunks(PAGE_BYTES);
        for address in (segment.address..segment.address + segment.bytes).step_by(PAGE_BYTES) {
            let (frame, bytes) =
                (frames::allocate(Kind::System)?, pages.next().unwrap_or_default());
            // SAFETY: the frame is new, in the direct map, and no smaller than the bytes.
            unsafe { arch::copy_bytes(frame.direct(), bytes.as_ptr(), bytes.len()) };
            self.space().map(address, frame, self.owner(), permissions)?;
        }
        Ok(())
    }

    fn segments(&self) -> impl Iterator<Item = &'static Segment<'static>> {
        self.image().into_iter().flat_map(|image| &image.segments)
    }

    /// Loads what every instance shares. It stays in place, so the monitor can keep it read-only.
    pub(super) fn load_code(&self) -> Result<()> {
        let mut code = self.segments().filter(|segment| segment.kind == SegmentKind::Code);
        code.try_for_each(|segment| self.load_segment(segment))
    }

    /// What each instance has a copy of.
    fn statics(&self) -> impl Iterator<Item = &'static Segment<'static>> {
        self.segments().filter(|segment| segment.kind != SegmentKind::Code)
    }

    /// Frees what a dead unit had. Its token pages stay, since waiters may still look at them.
    fn unload(&self) -> Result<()> {
        self.pool.clear()?;
        self.capabilities.revoke_all();
        self.tokens.reset();
        self.revoke_objects();
        if self.require(Grants::FRAMES).or(self.require(Grants::ROOT)).is_ok() {
            frames::let_go_all(self.index());
        }
        for Segment { address, bytes, .. } in self.statics() {
            self.space().unmap(*address..(address + bytes).next_multiple_of(PAGE))?;
        }
        self.space().unmap(self.base() + STACKS_OFFSET..self.base() + OBJECTS_OFFSET)
    }

    /// Makes a new instance of a dead unit, with no service started.
    fn load(&'static self) -> Result<()> {
        let generation = self.generation().checked_add(1).ok_or(Error::OVERFLOW)?;
        if generation > 1 {
            self.unload()?;
        }
        self.generation.store(generation, SeqCst);
        self.statics().try_for_each(|segment| self.load_segment(segment))?;
        self.heap_bytes.store(0, SeqCst);
        self.pool.open(self)?;
        self.dead.store(false, SeqCst);
        Ok(())
    }

    /// The word that a stray access aims at.
    pub fn probe(&self) -> u64 {
        static KERNEL_PROBE: core::sync::atomic::AtomicU64 = core::sync::atomic::AtomicU64::new(0);
        let data = self.image().and_then(|image| {
            image.segments.iter().find(|segment| segment.kind == SegmentKind::Data)
        });
        data.map_or(KERNEL_PROBE.as_ptr() as u64, |segment| segment.address & !(PAGE - 1))
    }

    /// Takes the unit down, unless it is down already. Threads inside it leave as soon as they
    /// would next run its code. If the system cannot do without it, the system ends.
    pub fn kill(&self, cause: fmt::Arguments<'_>) {
        self.take_down(&WIRING.lock(), cause);
    }

    /// The same under the lock of the wiring, which holds `watcher`.
    fn take_down(&self, watcher: &Option<Arc<Notification>>, cause: fmt::Arguments<'_>) {
        if !self.is_restartable() {
            report::lose(self);
        } else if self.is_dead() {
            return;
        }
        let mut text = Short::EMPTY;
        // `Short` cuts off what does not fit.
        let _ = text.write_fmt(cause);
        *self.last_death.lock() = text;
        self.members().for_each(|(index, service)| service.set_up(index, None));
        self.pool.close();
        self.dead.store(true, SeqCst);
        cpu::online().iter().for_each(arch::kick);
        wait::wake_everyone();
        self.tokens.notify_all();
        if let Some(watcher) = watcher {
            watcher.raise();
        }
    }
}

impl Service {
    /// Grants or revokes every endpoint of this service, which has `index`.
    fn set_up(&self, index: u8, unit: Option<&'static Unit>) {
        self.up.store(unit.is_some(), SeqCst);
        let endpoint = unit
            .filter(|unit| !unit.is_kernel())
            .map_or(null_mut(), |unit| from_ref(unit).cast_mut());
        for caller in super::all().iter().filter(|caller| caller.may_call(index)) {
            caller.endpoints[usize::from(index)].store(endpoint, SeqCst);
        }
    }

    fn launch(&'static self, index: u8) -> Result<()> {
        if self.unit.is_dead() {
            self.unit.load()?;
        }
        let (generation, wants_thread) =
            (self.unit.generation(), control(index, |service, cx| service.start(cx))?);
        let wiring = WIRING.lock();
        if self.unit.is_dead() {
            return Err(Error::RESTARTED_DELIVERED);
        }
        self.set_up(index, Some(self.unit));
        drop(wiring);
        BOOTED.fetch_or(usize::from(index) + 1 == super::services().len(), Relaxed);
        wait::wake_all(Key::of(self.unit));
        if wants_thread { self.spawn(index, generation) } else { Ok(()) }
    }

    fn spawn(&'static self, index: u8, generation: u32) -> Result<()> {
        let body = try_box(move |_| self.run(index, generation))?;
        thread::spawn(body, Role::System, thread::SERVICE_PRIORITY).map(drop)
    }

    /// One of the service's own threads.
    fn run(&self, index: u8, generation: u32) {
        thread::current().watch.home.set(self.unit.index());
        let is_same_instance = || self.unit.generation() == generation && !self.unit.is_dead();
        if is_same_instance()
            && let Err(error) = control(index, |service, cx| service.run(cx))
            && is_same_instance()
        {
            log!("the thread of {} failed: {error}", self.name);
            self.unit.kill(format_args!("its thread failed: {error}"));
        }
    }
}

/// Starts service `index`, on the caller's thread.
pub fn start(index: u8) -> Result<()> {
    let service = super::service(index)?;
    // The supervisor's thread may get here before the one that started the supervisor has left.
    let first = index == 0 && !service.is_up();
    if !first && STARTER.compare_exchange(0, thread::current().id.0, Acquire, Relaxed).is_err() {
        return Err(Error::BUSY);
    }
    let result = match service.state() {
        ServiceState::Down => service.launch(index),
        ServiceState::Up | ServiceState::Failed => Err(Error::EXIST),
    };
    if let Err(error) = result
        && error != Error::EXIST
        && !(error == Error::BUSY && service.unit.is_dead())
    {
        log!("{} did not start: {error}", service.name);
        service.unit.kill(format_args!("its start failed: {error}"));
    }
    if !first {
        STARTER.store(0, Release);
    }
    result
}

/// Gives another thread to the service of `unit` that may have more.
pub fn add_thread(unit: &Unit) -> Result<()> {
    let mut entitled = unit.members().filter(|(_, it)| it.image.grants.contains(Grants::THREADS));
    let (index, service) = entitled.next().ok_or(Error::PERM)?;
    service.spawn(index, unit.generation())
}

/// Sleeps, for a thread inside `caller`, until service `index` is up, and returns its generation.
pub fn await_up(caller: &Unit, index: u8, deadline: Instant) -> Result<u32> {
    let _enlisted = Enlisted::new(Key::of(super::service(index)?.unit), || ());
    loop {
        match super::reachable(caller, index) {
            Err(Error::RESTARTED_UNDELIVERED)
                if !caller.is_dead()
                    && STARTER.load(Relaxed) != thread::current().id.0
                    && clock::now() < deadline => {}
            outcome => return outcome.map(Unit::generation),
        }
        watchdog::progress();
        scheduler::park(deadline);
    }
}

/// Ends the unit of service `index`, if that is up in `generation`.
pub fn kill(index: u8, generation: u32) -> Result<()> {
    let (service, watcher) = (super::service(index)?, WIRING.lock());
    if !service.is_up() || service.unit.generation() != generation {
        return Err(Error::RESTARTED_UNDELIVERED);
    }
    log!("{} killed: asked for by svcctl", service.name);
    service.unit.take_down(&watcher, format_args!("killed: asked for by svcctl"));
    Ok(())
}

/// Leaves the unit of service `index` dead for good, and tells those that wait for it.
pub fn abandon(index: u8) -> Result<()> {
    let unit = Some(super::service(index)?.unit).filter(|unit| unit.is_dead());
    let unit = unit.ok_or(Error::EXIST)?;
    unit.abandoned.store(true, SeqCst);
    wait::wake_all(Key::of(unit));
    Ok(())
}

/// Has service `index` commit `fault`.
pub fn provoke(index: u8, fault: Fault) -> Result<()> {
    if !super::service(index)?.is_up() {
        return Err(Error::RESTARTED_UNDELIVERED);
    }
    control(index, |service, cx| service.fault(cx, fault))
}
