//! A service's life cycle, and the wiring of the services that share a unit.

use crate::glue::{Dispatch, Request};
use crate::{Context, Error, Instant, Mutex, Result, Wire, interface};

/// A service. Its crate exports the implementing type as `Server`, and a struct `Peers`.
pub trait Service: Send + Sync + Sized + 'static {
    /// What it serves, as `dyn Trait`.
    type Interface: Dispatch<Self> + ?Sized;

    /// One public field for each name in the manifest's `calls`, of type `&'static dyn Trait`.
    type Peers;

    /// Whether it has a thread of its own, which calls [`Service::run`].
    const HAS_THREAD: bool = false;

    /// Makes an instance. Its peers are already serving.
    fn start(cx: &Context, peers: Self::Peers) -> Result<Self>;

    /// The body of the service's own thread, for interrupts and timers. An error ends the service.
    fn run(&'static self, cx: &Context) -> Result<()> {
        let _ = cx;
        Ok(())
    }

    /// The body of a thread that begins before [`Service::start`] has returned.
    fn run_early(cx: &Context) -> Result<()> {
        let _ = cx;
        Err(Error::AGAIN)
    }
}

/// A failure to provoke in a service, to see it contained.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Fault {
    /// Panic.
    Panic,
    /// Read the word at this address.
    StrayRead(u64),
    /// Write the word at this address.
    StrayWrite(u64),
    /// Never return.
    Hang(Hang),
}

/// A way for a call never to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Hang {
    /// An endless loop.
    Spin,
    /// Taking a lock that the thread holds.
    Deadlock,
    /// Waiting for a notification that nobody raises.
    Sleep,
}

impl Hang {
    fn commit(self, cx: &Context) -> Result<()> {
        match self {
            Self::Spin => loop {
                core::hint::black_box(());
            },
            Self::Deadlock => {
                let mutex = Mutex::new(());
                drop((mutex.lock(cx), mutex.lock(cx)));
                Ok(())
            }
            Self::Sleep => cx.notification_wait(cx.notification_new()?, Instant::NEVER),
        }
    }
}

/// What every service answers, whatever its own interface. All but `ping` are the kernel's to call.
#[interface]
pub trait Control {
    /// Does nothing.
    fn ping(&self, cx: &Context) -> Result<()>;

    /// Calls [`Service::start`], and says whether the service wants a thread.
    fn start(&self, cx: &Context) -> Result<bool>;

    /// Calls [`Service::run`].
    fn run(&self, cx: &Context) -> Result<()>;

    /// Commits `fault`. It returns only if nothing stopped it.
    fn fault(&self, cx: &Context, fault: Fault) -> Result<()>;
}

/// Serves a call to any service of a unit. [`unit!`](crate::unit) defines one, named `serve`.
pub type Unit = fn(&Context, Request<'_>) -> Result<()>;

/// A service's place in its unit.
pub struct Member<S: Service> {
    instance: spin::Once<S>,
    peers: fn() -> S::Peers,
}

impl<S: Service> Member<S> {
    /// A service that has not started.
    pub const fn new(peers: fn() -> S::Peers) -> Self {
        Self { instance: spin::Once::new(), peers }
    }

    /// The instance, for a direct binding.
    pub fn started(&self) -> &S {
        self.instance.get().expect("a service starts after those that it calls")
    }

    /// Serves `request`.
    #[inline(always)]
    pub fn serve(&'static self, cx: &Context, request: Request<'_>) -> Result<()> {
        if <dyn Control as Dispatch<&Self>>::serves(request.method().interface()) {
            return <dyn Control>::dispatch(&self, cx, request);
        }
        self.serve_own_interface(cx, request)
    }

    /// Apart from `serve`, so that the largest method's frame is not set up for every call.
    #[inline(never)]
    fn serve_own_interface(&self, cx: &Context, request: Request<'_>) -> Result<()> {
        let instance = self.instance.get().ok_or(Error::RESTARTED_UNDELIVERED)?;
        S::Interface::dispatch(instance, cx, request)
    }
}

/// Makes a slice of peers, some of which are bound directly and so are no constants.
pub fn keep<T, const N: usize>(peers: [T; N]) -> &'static [T] {
    mortise_fallible::Box::leak(mortise_fallible::try_box(peers).expect("memory to start in"))
}

fn from_kernel(cx: &Context) -> Result<()> {
    if cx.caller.badge == 0 { Ok(()) } else { Err(Error::PERM) }
}

impl<S: Service> Control for &'static Member<S> {
    #[inline]
    fn ping(&self, _: &Context) -> Result<()> {
        Ok(())
    }

    #[inline(never)]
    fn start(&self, cx: &Context) -> Result<bool> {
        from_kernel(cx)?;
        self.instance.try_call_once(|| S::start(cx, (self.peers)()))?;
        Ok(S::HAS_THREAD)
    }

    #[inline(never)]
    fn run(&self, cx: &Context) -> Result<()> {
        from_kernel(cx)?;
        self.instance.get().map_or_else(|| S::run_early(cx), |service| service.run(cx))
    }

    #[inline(never)]
    fn fault(&self, cx: &Context, fault: Fault) -> Result<()> {
        from_kernel(cx)?;
        // SAFETY: the kernel chose the address of a word that nothing uses, outside this unit. If
        // isolation holds the access faults, and if not it harms nothing.
        unsafe {
            match fault {
                Fault::Panic => panic!("asked to by svcctl"),
                Fault::StrayRead(address) => drop((address as *const u64).read_volatile()),
                Fault::StrayWrite(address) => (address as *mut u64).write_volatile(0),
                Fault::Hang(hang) => hang.commit(cx)?,
            }
        }
        Ok(())
    }
}

/// Wires up the services of one unit. The image builder writes its invocations:
///
/// ```text
/// unit! {
///     fs = 2, mortise_fs { proc: remote(1) };
///     mem = 3, mortise_mem { fs: local(fs) };
/// }
/// ```
#[macro_export]
macro_rules! unit {
    ($($name:ident = $index:literal, $krate:ident { $($peer:ident: $how:ident($what:expr)),* $(,)? };)*) => {
        #[allow(non_upper_case_globals)]
        mod members {
            $(pub static $name: $crate::glue::Member<::$krate::Server> =
                $crate::glue::Member::new(|| ::$krate::Peers { $($peer: $crate::unit!(@$how $what)),* });)*
        }

        #[inline(always)]
        fn serve(cx: &$crate::Context, request: $crate::glue::Request<'_>) -> $crate::Result<()> {
            match request.endpoint() {
                $($index => members::$name.serve(cx, request),)*
                _ => Err($crate::Error::NOSYS),
            }
        }
    };
    (@remote $index:expr) => { const { &$crate::Remote::new($index) } };
    (@local $member:expr) => { $member.started() };
    (@given $value:expr) => { $value };
}
