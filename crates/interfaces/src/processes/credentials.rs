//! Who a thread acts as, and what it is entitled to.

use mortise_service::Wire;

/// A thread's user ids, or its group ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Wire)]
pub struct Ids {
    /// Who started it.
    pub real: u32,
    /// Whom it acts as.
    pub effective: u32,
    /// What the effective id may return to.
    pub saved: u32,
}

bitflags::bitflags! {
    /// A set of Linux's capabilities, which are the parts of root's privilege. Only those that
    /// something checks have a name.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Privileges: u64 {
        /// Give any file to anybody.
        const CHOWN = 1 << 0;
        /// Use any file, whatever its mode.
        const DAC_OVERRIDE = 1 << 1;
        /// Read and search any file, and link one by its descriptor.
        const DAC_READ_SEARCH = 1 << 2;
        /// Do what only a file's owner may.
        const FOWNER = 1 << 3;
        /// Change a file and leave it its set-user and set-group bits.
        const FSETID = 1 << 4;
        /// Signal any process.
        const KILL = 1 << 5;
        /// Take any group id.
        const SETGID = 1 << 6;
        /// Take any user id.
        const SETUID = 1 << 7;
        /// Shrink the bounding set, and change the secure bits.
        const SETPCAP = 1 << 8;
        /// Make a file immutable or append-only, and undo that.
        const LINUX_IMMUTABLE = 1 << 9;
        /// Bind to a port below 1024.
        const NET_BIND_SERVICE = 1 << 10;
        /// Change interfaces, addresses and routes.
        const NET_ADMIN = 1 << 12;
        /// Make raw sockets.
        const NET_RAW = 1 << 13;
        /// Lock any amount of memory.
        const IPC_LOCK = 1 << 14;
        /// Use any System V object.
        const IPC_OWNER = 1 << 15;
        /// Change the root directory.
        const SYS_CHROOT = 1 << 18;
        /// Look into any process.
        const SYS_PTRACE = 1 << 19;
        /// Administer the system.
        const SYS_ADMIN = 1 << 21;
        /// Stop the machine.
        const SYS_BOOT = 1 << 22;
        /// Give any thread any priority.
        const SYS_NICE = 1 << 23;
        /// Raise limits.
        const SYS_RESOURCE = 1 << 24;
        /// Set the date.
        const SYS_TIME = 1 << 25;
        /// Make the node of a device.
        const MKNOD = 1 << 27;
        /// Control the system log.
        const SYSLOG = 1 << 34;
        /// Set timers that would wake the machine.
        const WAKE_ALARM = 1 << 35;
        /// Those that follow the user of access checks to files.
        const FILES = 0x1_0800_021f;
        const _ = (1 << 41) - 1;
    }

    /// Which of root's special rules are switched off. The bit above each one locks it.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct SecureBits: u32 {
        /// Root gains no privileges by running a program.
        const NO_ROOT = 1 << 0;
        /// A change of user changes no privileges.
        const NO_FIXUP = 1 << 2;
        /// The permitted privileges outlast a change from root to another user.
        const KEEP = 1 << 4;
        /// Nothing can be added to the ambient set.
        const NO_AMBIENT = 1 << 6;
        /// The locks.
        const LOCKS = 0xaa;
    }
}

mortise_service::wire_flags!(Privileges, SecureBits);

/// The sets that `capget` and `capset` are about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct PrivilegeSets {
    /// What checks look at.
    pub effective: Privileges,
    /// What can be made effective.
    pub permitted: Privileges,
    /// What can be handed to another program.
    pub inheritable: Privileges,
}

/// Who a thread acts as. The default is root, with every privilege.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Credentials {
    /// Its user ids.
    pub user: Ids,
    /// Its group ids.
    pub group: Ids,
    /// The user of access checks to files. It follows the effective one.
    pub file_user: u32,
    /// The group of those checks.
    pub file_group: u32,
    /// What it may do that others may not.
    pub privileges: PrivilegeSets,
    /// The most privileges that running a program can add.
    pub bounding: Privileges,
    /// The privileges that it keeps when it runs an ordinary program.
    pub ambient: Privileges,
    /// The exceptions from root's rules.
    pub secure_bits: SecureBits,
    /// Whether it has sworn off what running a program could gain it.
    pub gains_nothing: bool,
}

impl Default for Credentials {
    fn default() -> Self {
        let (all, none) = (Privileges::all(), Privileges::empty());
        Self {
            user: Ids::default(),
            group: Ids::default(),
            file_user: 0,
            file_group: 0,
            privileges: PrivilegeSets { effective: all, permitted: all, inheritable: none },
            bounding: all,
            ambient: none,
            secure_bits: SecureBits::empty(),
            gains_nothing: false,
        }
    }
}

impl Credentials {
    /// Whether all of `privileges` are in effect.
    pub fn has(&self, privileges: Privileges) -> bool {
        self.privileges.effective.contains(privileges)
    }

    /// Whether every id of `other` is one of this thread's real ones.
    pub fn owns(&self, other: &Self) -> bool {
        let all = |id| Ids { real: id, effective: id, saved: id };
        other.user == all(self.user.real) && other.group == all(self.group.real)
    }
}

/// One half of the ids in [`Credentials`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum IdKind {
    /// The user ids.
    User,
    /// The group ids.
    Group,
}

/// A change of ids. `None` leaves an id as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum IdChange {
    /// As `setuid`.
    One(u32),
    /// As `setreuid`: the real and effective ids.
    Two(Option<u32>, Option<u32>),
    /// As `setresuid`: the real, effective and saved ids.
    Three(Option<u32>, Option<u32>, Option<u32>),
    /// As `setfsuid`.
    Files(u32),
}

/// A change of privileges.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum PrivilegeChange {
    /// As `capset`.
    Sets(PrivilegeSets),
    /// Takes these out of the bounding set.
    Unbound(Privileges),
    /// Adds these to the ambient set.
    RaiseAmbient(Privileges),
    /// Takes these out of it.
    LowerAmbient(Privileges),
    /// Replaces the secure bits.
    Secure(SecureBits),
    /// Sets or clears [`SecureBits::KEEP`], which takes no privilege.
    Keep(bool),
    /// Sets [`Credentials::gains_nothing`], for ever.
    GainNothing,
}
