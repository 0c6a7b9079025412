//! Who the processes are: their ids, kin, credentials and limits.

mod credentials;

pub use credentials::{
    Credentials, IdChange, IdKind, Ids, PrivilegeChange, PrivilegeSets, Privileges, SecureBits,
};

use core::fmt;
use core::time::Duration;
use mortise_service::{Context, Result, Sink, Source, Wire, interface};

/// The most supplementary groups that a process can have.
pub const MAX_GROUPS: usize = 65536;

/// Names a thread, the process that it leads, or the group or session that it founded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Wire)]
pub struct Pid(pub u32);

impl Pid {
    /// No process: the system itself, and the parent of [`Pid::INIT`].
    pub const NONE: Self = Self(0);
    /// The first process, which adopts orphans.
    pub const INIT: Self = Self(1);
    /// Every pid is below this.
    pub const END: Self = Self(32768);

    /// The process on whose behalf the call is made.
    pub const fn of_caller(cx: &Context) -> Self {
        Self(cx.caller.identity.client)
    }
}

impl fmt::Display for Pid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What can be limited, by Linux's `RLIMIT_` number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Resource(pub u32);

impl Resource {
    /// Time on cores, in seconds.
    pub const CPU_SECONDS: Self = Self(0);
    /// The size of a file, in bytes.
    pub const FILE_BYTES: Self = Self(1);
    /// Private writable memory, in bytes.
    pub const DATA_BYTES: Self = Self(2);
    /// The first thread's stack, in bytes.
    pub const STACK_BYTES: Self = Self(3);
    /// The processes of one real user.
    pub const PROCESSES: Self = Self(6);
    /// One more than the highest descriptor.
    pub const OPEN_FILES: Self = Self(7);
    /// The address space, in bytes.
    pub const ADDRESS_BYTES: Self = Self(9);
    /// Queued signals.
    pub const PENDING_SIGNALS: Self = Self(11);
    /// Twenty less the lowest nice value.
    pub const NICE: Self = Self(13);
    /// The highest fixed priority.
    pub const FIXED_PRIORITY: Self = Self(14);
    /// How many there are.
    pub const COUNT: usize = 16;
}

/// A limit on a [`Resource`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Limit {
    /// What is enforced.
    pub soft: u64,
    /// How far the soft limit can be raised without privilege.
    pub hard: u64,
}

impl Limit {
    /// The value that limits nothing.
    pub const INFINITY: u64 = u64::MAX;
}

/// What has been used of the machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Wire)]
pub struct Usage {
    /// Time on cores, in programs.
    pub user: Duration,
    /// In the kernel and in services.
    pub system: Duration,
    /// The energy that this time took, in nanojoules, by the board's model.
    pub energy_nj: u64,
    /// How many page faults programs have had served.
    pub faults: u64,
    /// The most pages that one address space has had at once. Adding keeps the greater.
    pub peak_resident_pages: u64,
}

impl core::ops::Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            user: self.user.saturating_add(other.user),
            system: self.system.saturating_add(other.system),
            energy_nj: self.energy_nj.saturating_add(other.energy_nj),
            faults: self.faults.saturating_add(other.faults),
            peak_resident_pages: self.peak_resident_pages.max(other.peak_resident_pages),
        }
    }
}

/// Something that a parent can wait for. Signals are given by Linux's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Change {
    /// The child exited with this status.
    Exited(u8),
    /// This signal ended it.
    Killed(u8),
    /// This signal stopped it.
    Stopped(u8),
    /// It was stopped, and runs again.
    Continued,
}

bitflags::bitflags! {
    /// What to wait for. The bits are those of Linux's `waitid`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Awaited: u32 {
        /// A stop.
        const STOPPED = 2;
        /// An end.
        const EXITED = 4;
        /// A return from a stop.
        const CONTINUED = 8;
        /// Leave the change to be waited for again.
        const PEEK = 0x100_0000;
        /// Choose among all children, and not only those of [`Kinship::is_plain`].
        const ALL_KINDS = 0x4000_0000;
        /// Choose among the other children only.
        const OTHER_KINDS = 0x8000_0000;
    }
}

mortise_service::wire_flags!(Awaited);

/// A choice of processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Selector {
    /// This one.
    Process(Pid),
    /// The members of this group.
    Group(Pid),
    /// All of them.
    Any,
}

/// How a process stands to its parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Kinship {
    /// The parent.
    pub parent: Pid,
    /// Whether its end is announced with SIGCHLD, as that of any child of `fork` or adopted one is.
    pub is_plain: bool,
}

/// A change in a child, as its parent is told of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Event {
    /// The child.
    pub child: Pid,
    /// Its real user.
    pub user: u32,
    /// What happened.
    pub change: Change,
    /// What it and the children that it waited for had used by then.
    pub usage: Usage,
}

/// One step of a process's end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Departure {
    /// The process that the step was about: a child that has been adopted or, in the last step, the
    /// caller.
    pub subject: Pid,
    /// The subject's parent, from now on.
    pub parent: Pid,
    /// The subject's end, if it has ended. Its parent is to be told.
    pub ended: Option<Event>,
    /// A group with a stopped member that the step orphaned. It is to be hung up and continued.
    pub orphaned: Option<Pid>,
}

/// A process, at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Description {
    /// Its id.
    pub pid: Pid,
    /// Its parent.
    pub parent: Pid,
    /// Its process group.
    pub group: Pid,
    /// Its session.
    pub session: Pid,
    /// Who its first thread, or the one that was asked about, acts as. The effective ids own
    /// its folder in `/proc`.
    pub credentials: Credentials,
    /// What the children that it has waited for used.
    pub children: Usage,
}

/// A process that a signal is aimed at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Recipient {
    /// Its id.
    pub pid: Pid,
    /// Whether the caller may send it any signal.
    pub permitted: bool,
    /// Whether it shares the caller's session, which is enough to continue it.
    pub same_session: bool,
}

/// The table of processes. "The caller" is [`Pid::of_caller`], and a pid that names no process
/// gives `SRCH`. A process exists until its end has been waited for.
///
/// Threads differ only in their [`Credentials`]. Wherever a process is named, also as the caller,
/// the id of one of its threads chooses that thread's credentials in place of the first one's.
///
/// No method waits or sends a signal: the answers say whom the shim must wake or signal.
#[interface]
pub trait Processes {
    /// Describes a process.
    fn describe(&self, cx: &Context, pid: Pid) -> Result<Description>;

    /// The lowest pid in use that is above `after`.
    fn next(&self, cx: &Context, after: Pid) -> Result<Option<Pid>>;

    /// Makes a child of the caller, or fails with `AGAIN` at a limit. The system's one child is
    /// [`Pid::INIT`], which is root and leads a session.
    fn fork(&self, cx: &Context) -> Result<Pid>;

    /// Changes how a child that the caller has just made stands to its parent.
    fn set_kinship(&self, cx: &Context, child: Pid, kinship: Kinship) -> Result<()>;

    /// Says whether the caller adopts the orphans among its descendants.
    fn set_adopting(&self, cx: &Context, adopts: bool) -> Result<()>;

    /// Adds a thread like the caller to its process, or fails with `AGAIN` at a limit.
    fn add_thread(&self, cx: &Context) -> Result<Pid>;

    /// Forgets a thread that is not the first of its process.
    fn remove_thread(&self, cx: &Context, tid: Pid) -> Result<()>;

    /// Notes that the caller runs a new program, which may set its effective ids. The caller has
    /// no other thread left, and takes the place and id of the first.
    fn exec(&self, cx: &Context, user: Option<u32>, group: Option<u32>) -> Result<Credentials>;

    /// Takes one step towards the caller's end. Repeat it until the subject is the caller.
    fn exit(&self, cx: &Context, end: Change, usage: Usage) -> Result<Departure>;

    /// Notes that `pid` has stopped or continued, and returns what its parent is to be told.
    fn report(&self, cx: &Context, pid: Pid, change: Change, usage: Usage) -> Result<Event>;

    /// Takes a change in one of the caller's children, and forgets a child that has ended. It
    /// gives `None` if there is none yet, and fails with `CHILD` if none can come.
    fn wait(&self, cx: &Context, children: Selector, awaited: Awaited) -> Result<Option<Event>>;

    /// Forgets a childless process that nobody will wait for.
    fn discard(&self, cx: &Context, pid: Pid) -> Result<()>;

    /// The first of the `chosen` processes whose pid is above `after`.
    fn recipient(&self, cx: &Context, chosen: Selector, after: Pid) -> Result<Option<Recipient>>;

    /// Moves the caller or its child into `group`, by the rules of `setpgid`.
    fn set_group(&self, cx: &Context, pid: Pid, group: Pid) -> Result<()>;

    /// Makes the caller the leader of a new session and group, by the rules of `setsid`.
    fn new_session(&self, cx: &Context) -> Result<()>;

    /// The session of the process group `group`.
    fn group_session(&self, cx: &Context, group: Pid) -> Result<Pid>;

    /// Whether no living member of `group` has a parent in another group of the same session.
    fn is_orphaned(&self, cx: &Context, group: Pid) -> Result<bool>;

    /// Changes the caller's ids, and returns them all.
    fn change_ids(&self, cx: &Context, kind: IdKind, change: IdChange) -> Result<Credentials>;

    /// Changes the caller's privileges, and returns all its credentials.
    fn change_privileges(&self, cx: &Context, change: PrivilegeChange) -> Result<Credentials>;

    /// Replaces the caller's supplementary groups with the 32-bit ids in `groups`.
    fn set_groups(&self, cx: &Context, groups: Source<'_>) -> Result<()>;

    /// Copies as many of the supplementary groups of `pid` as fit, and returns how many it has.
    fn groups(&self, cx: &Context, pid: Pid, into: Sink<'_>) -> Result<usize>;

    /// Whether `group` is among the caller's supplementary groups.
    fn in_group(&self, cx: &Context, group: u32) -> Result<bool>;

    /// Returns a limit of `pid`, and then replaces it with `new`, by the rules of `prlimit`.
    fn limit(
        &self,
        cx: &Context,
        pid: Pid,
        resource: Resource,
        new: Option<Limit>,
    ) -> Result<Limit>;
}
