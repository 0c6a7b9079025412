//! The tree of `/proc`. The fixed names are in memory, and those of processes are made for each
//! walk from what `proc` says, so nothing here outlives its process.

use super::fixed::{add_file, directory};
use super::{Driver, Volume};
use crate::entry::{Entry, Name, Place, Tree};
use crate::node::{Attributes, Node, Role};
use core::fmt::Write;
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::files::{
    DirectoryRecord, FileKind, Link, LinkKind, ProcessReport, Report, Setting, Subject,
    SystemReport, Target, descriptor_inode,
};
use mortise_interfaces::processes::{Pid, Processes};
use mortise_interfaces::supervisor;
use mortise_service::{Context, Error, Result, Short};

const SUPERVISOR_FILES: [(supervisor::Report, &str, u16); 4] = [
    (supervisor::Report::Control, "mortise/control", 0o600),
    (supervisor::Report::Log, "mortise/log", 0o444),
    (supervisor::Report::Services, "mortise/services", 0o444),
    (supervisor::Report::Stats, "mortise/stats", 0o444),
];

/// What a name in `/proc/PID` is.
#[derive(Clone, Copy)]
enum Member {
    Report(ProcessReport, u16),
    Link(LinkKind),
    Descriptors,
    Mounts,
}

fn members() -> impl Iterator<Item = (&'static str, Member)> {
    let reports = ProcessReport::ALL.iter();
    reports.map(|&(report, name, mode)| (name, Member::Report(report, mode))).chain([
        ("cwd", Member::Link(LinkKind::WorkingDirectory)),
        ("exe", Member::Link(LinkKind::Executable)),
        ("fd", Member::Descriptors),
        ("mounts", Member::Mounts),
        ("root", Member::Link(LinkKind::Root)),
    ])
}

/// The number of `/proc/self`. Those of the fixed names are lower, and a process's are higher.
const SELF_NUMBER: u64 = u32::MAX as u64;

/// The number of `/proc/PID`. Its members follow it.
fn process_number(pid: Pid) -> u64 {
    u64::from(pid.0) << 32
}

impl Member {
    fn describe(self, pid: Pid) -> (FileKind, u16, Role) {
        match self {
            Self::Report(report, mode) => {
                let report = Report::Process(Subject { pid, thread: None }, report);
                (FileKind::Regular, mode, redirect(report))
            }
            Self::Link(kind) => (FileKind::Symlink, 0o777, Role::Link(Link { pid, kind })),
            Self::Descriptors => (FileKind::Directory, 0o500, Role::Descriptors(pid)),
            Self::Mounts => (FileKind::Regular, 0o444, Role::MountTable),
        }
    }
}

fn redirect(report: Report) -> Role {
    Role::Redirect(Target::Report(report))
}

/// Makes the fixed names.
pub fn tree(cx: &Context, volume: &Arc<Volume>) -> Result<Arc<Tree>> {
    let attributes = Attributes::new(FileKind::Directory, 0o555, cx.date().into());
    let tree = Tree::new(volume, attributes, Role::Processes)?;
    let (top, settings) = (&tree.root, &directory(cx, &tree.root, "sys")?);
    for &(report, path, mode) in SystemReport::ALL {
        add_file(cx, top, path, mode, redirect(Report::System(report)))?;
    }
    for &(setting, path, mode) in Setting::ALL {
        add_file(cx, settings, path, mode, redirect(Report::Setting(setting)))?;
    }
    for (report, path, mode) in SUPERVISOR_FILES {
        add_file(cx, top, path, mode, Role::Redirect(Target::Supervisor(report)))?;
    }
    add_file(cx, top, "filesystems", 0o444, Role::KindTable)?;
    add_file(cx, top, "mounts", 0o444, Role::MountTable)?;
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
                let mut members = (process_number(pid) + 1..).zip(members());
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
                for (next, (name, member)) in (1..).zip(members()).skip(position as usize) {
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
