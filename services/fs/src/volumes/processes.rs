//! The tree of `/proc`. The fixed names are in memory, and those of processes are made for each
//! walk from what `proc` says, so nothing here outlives its process.

use super::{Driver, Volume};
use crate::entry::{Entry, Name, Place, Tree};
use crate::node::{Attributes, Node, Role};
use core::fmt::Write;
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::files::{
    DirectoryRecord, FileKind, Link, LinkKind, ProcessReport, SystemReport, Target,
    descriptor_inode,
};
use mortise_interfaces::processes::{Pid, Processes};
use mortise_interfaces::supervisor::Report;
use mortise_service::{Context, Error, Result, Short};

const SYSTEM_FILES: [(&str, SystemReport); 6] = [
    ("cpuinfo", SystemReport::Processors),
    ("loadavg", SystemReport::Load),
    ("meminfo", SystemReport::Memory),
    ("stat", SystemReport::Statistics),
    ("uptime", SystemReport::Uptime),
    ("version", SystemReport::Version),
];

const SUPERVISOR_FILES: [(&str, Report, u16); 4] = [
    ("control", Report::Control, 0o600),
    ("log", Report::Log, 0o444),
    ("services", Report::Services, 0o444),
    ("stats", Report::Stats, 0o444),
];

/// What a name in `/proc/PID` is.
#[derive(Clone, Copy)]
enum Member {
    Report(ProcessReport),
    Link(LinkKind),
    Descriptors,
    Mounts,
}

const MEMBERS: [(&str, Member); 10] = [
    ("cmdline", Member::Report(ProcessReport::CommandLine)),
    ("comm", Member::Report(ProcessReport::Name)),
    ("cwd", Member::Link(LinkKind::WorkingDirectory)),
    ("exe", Member::Link(LinkKind::Executable)),
    ("fd", Member::Descriptors),
    ("mounts", Member::Mounts),
    ("root", Member::Link(LinkKind::Root)),
    ("stat", Member::Report(ProcessReport::Statistics)),
    ("statm", Member::Report(ProcessReport::Memory)),
    ("status", Member::Report(ProcessReport::Status)),
];

/// The number of `/proc/self`. Those of the fixed names are lower, and a process's are higher.
const SELF_NUMBER: u64 = u32::MAX as u64;

/// The number of `/proc/PID`. Its members follow it.
fn process_number(pid: Pid) -> u64 {
    u64::from(pid.0) << 32
}

impl Member {
    fn describe(self, pid: Pid) -> (FileKind, u16, Role) {
        match self {
            Self::Report(report) => {
                (FileKind::Regular, 0o444, Role::Redirect(Target::Process(pid, report)))
            }
            Self::Link(kind) => (FileKind::Symlink, 0o777, Role::Link(Link { pid, kind })),
            Self::Descriptors => (FileKind::Directory, 0o500, Role::Descriptors(pid)),
            Self::Mounts => (FileKind::Regular, 0o444, Role::MountTable),
        }
    }
}

/// Makes the fixed names.
pub fn tree(cx: &Context, volume: &Arc<Volume>) -> Result<Arc<Tree>> {
    let now = cx.date().into();
    let directory = Attributes::new(FileKind::Directory, 0o555, now);
    let tree = Tree::new(volume, directory, Role::Processes)?;
    let add_file = |parent, name: &str, mode, role| {
        let attributes = Attributes::new(FileKind::Regular, mode, now);
        Entry::populate(cx, parent, name.as_bytes(), attributes, role)
    };
    for (name, report) in SYSTEM_FILES {
        add_file(&tree.root, name, 0o444, Role::Redirect(Target::System(report)))?;
    }
    add_file(&tree.root, "filesystems", 0o444, Role::KindTable)?;
    add_file(&tree.root, "mounts", 0o444, Role::MountTable)?;
    let supervisor = Entry::populate(cx, &tree.root, b"mortise", directory, Role::Stored)?;
    for (name, report, mode) in SUPERVISOR_FILES {
        add_file(&supervisor, name, mode, Role::Redirect(Target::Supervisor(report)))?;
    }
    Ok(tree)
}

/// Supplies the names that depend on processes.
pub struct ProcessTree {
    pub proc: &'static dyn Processes,
}

impl Driver for ProcessTree {
    fn look_up(&self, cx: &Context, directory: &Arc<Entry>, name: &[u8]) -> Result<Arc<Entry>> {
        // A process's files belong to whoever its directory does.
        let mut parent = directory.node.lock(cx).attributes;
        let (number, (kind, mode, role)) = match directory.node.role {
            Role::Processes if name == b"self" => {
                let mut pid = Vec::new();
                write!(pid, "{}", Pid::of_caller(cx))?;
                (SELF_NUMBER, (FileKind::Symlink, 0o777, Role::Symlink(pid)))
            }
            Role::Processes => {
                let pid = Pid(decimal(name)?);
                let described = self.proc.describe(cx, pid);
                let ids = described.map_err(|_| Error::NOENT)?.credentials;
                (parent.user, parent.group) = (ids.user.effective, ids.group.effective);
                (process_number(pid), (FileKind::Directory, 0o555, Role::Process(pid)))
            }
            Role::Process(pid) => {
                let mut members = (process_number(pid) + 1..).zip(MEMBERS);
                let found = members.find(|(_, (known, _))| known.as_bytes() == name);
                found
                    .map(|(number, (_, member))| (number, member.describe(pid)))
                    .ok_or(Error::NOENT)?
            }
            Role::Descriptors(pid) => {
                let descriptor = decimal(name)?;
                let link = Link { pid, kind: LinkKind::Descriptor(descriptor) };
                (descriptor_inode(pid, descriptor), (FileKind::Symlink, 0o700, Role::Link(link)))
            }
            _ => return Err(Error::NOENT),
        };
        let attributes = Attributes {
            user: parent.user,
            group: parent.group,
            ..Attributes::new(kind, mode, parent.modified)
        };
        let node = Node::numbered(&directory.node.volume, number, attributes, role)?;
        Entry::new(node, Some(Place::new(directory, Name::new(name)?)))
    }

    fn list(
        &self,
        cx: &Context,
        directory: &Node,
        position: u64,
        emit: &mut dyn FnMut(DirectoryRecord<'_>) -> Result<()>,
    ) -> Result<()> {
        match directory.role {
            // `self` is at zero, and each process at its pid.
            Role::Processes => {
                if position == 0 {
                    let kind = FileKind::Symlink;
                    emit(DirectoryRecord { inode: SELF_NUMBER, next: 1, kind, name: b"self" })?;
                }
                let mut last = Pid(position.saturating_sub(1).try_into().unwrap_or(u32::MAX));
                while let Some(pid) =
                    self.proc.next(cx, last)?.filter(|&pid| last < pid && pid < Pid::END)
                {
                    let mut name = Short::<10>::default();
                    write!(name, "{pid}")?;
                    let (inode, next) = (process_number(pid), u64::from(pid.0) + 1);
                    emit(DirectoryRecord { inode, next, kind: FileKind::Directory, name: &name })?;
                    last = pid;
                }
            }
            Role::Process(pid) => {
                for (next, (name, member)) in (1..).zip(MEMBERS).skip(position as usize) {
                    let (inode, (kind, ..)) = (process_number(pid) + next, member.describe(pid));
                    emit(DirectoryRecord { inode, next, kind, name: name.as_bytes() })?;
                }
            }
            _ => {}
        }
        Ok(())
    }
}

/// The number below 2^31 that is written exactly as `name`.
fn decimal(name: &[u8]) -> Result<u32> {
    let canonical = matches!(name, [b'0'] | [b'1'..=b'9', ..]);
    let number = str::from_utf8(name).ok().and_then(|text| text.parse::<i32>().ok());
    number.filter(|_| canonical).map(i32::cast_unsigned).ok_or(Error::NOENT)
}
