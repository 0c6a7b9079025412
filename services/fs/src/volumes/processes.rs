//! The tree of `/proc`. The fixed names are in memory, and those of processes are made for each
//! walk from what `proc` says, so nothing here outlives its process.

use super::fixed::{add_file, directory};
use super::{Driver, Volume};
use crate::entry::{Entry, Name, Place, Tree};
use crate::node::{Attributes, Node, Role};
use core::fmt::Write;
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::files::{
    DirectoryRecord, FileKind, Link, LinkKind, Numbered, ProcessReport, Report, Setting, Subject,
    SystemReport, Target,
};
use mortise_interfaces::processes::{Pid, Processes};
use mortise_interfaces::{network, supervisor};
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
    Numbered(Numbered),
    Mounts,
}

fn members(subject: Subject) -> impl Iterator<Item = (&'static str, Member)> {
    let reports = ProcessReport::ALL.iter();
    reports
        .map(|&(report, name, mode)| (name, Member::Report(report, mode)))
        .chain([
            ("cwd", Member::Link(LinkKind::WorkingDirectory)),
            ("exe", Member::Link(LinkKind::Executable)),
            ("fd", Member::Numbered(Numbered::Descriptors)),
            ("fdinfo", Member::Numbered(Numbered::DescriptorDetails)),
            ("mounts", Member::Mounts),
            ("root", Member::Link(LinkKind::Root)),
        ])
        .chain(subject.thread.is_none().then_some(("task", Member::Numbered(Numbered::Threads))))
}

/// The links that lead to the caller, with their numbers. Those of the fixed names are lower, and
/// a process's are higher.
const SELVES: [(&[u8], u64); 2] = [(b"self", (1 << 32) - 2), (b"thread-self", (1 << 32) - 1)];

/// The number of a subject's directory. Its members follow it.
fn directory_number(Subject { pid, thread }: Subject) -> u64 {
    thread.map_or(u64::from(pid.0) << 32, |tid| Numbered::Threads.member(pid, tid.0).1)
}

impl Member {
    fn describe(self, subject @ Subject { pid, .. }: Subject) -> (FileKind, u16, Role) {
        match self {
            Self::Report(report, mode) => {
                (FileKind::Regular, mode, redirect(Report::Process(subject, report)))
            }
            Self::Link(kind) => (FileKind::Symlink, 0o777, Role::Link(Link { pid, kind })),
            Self::Numbered(what) => {
                let mode = if what == Numbered::Threads { 0o555 } else { 0o500 };
                (FileKind::Directory, mode, Role::Numbered(pid, what))
            }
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
    for &(report, path) in network::Report::ALL {
        add_file(cx, top, path, 0o444, redirect(Report::Network(report)))?;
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
    fn look_up(
        &self,
        cx: &Context,
        thread: Pid,
        directory: &Arc<Entry>,
        name: &[u8],
    ) -> Result<Arc<Entry>> {
        // A process's files belong to whoever its directory does.
        let mut parent = directory.node.lock(cx).attributes;
        let mut process_of = |tid| {
            let described = self.proc.describe(cx, tid).map_err(|_| Error::NOENT)?;
            let ids = described.credentials;
            (parent.user, parent.group) = (ids.user.effective, ids.group.effective);
            Ok::<_, Error>(described.pid)
        };
        let about = |subject| {
            (directory_number(subject), (FileKind::Directory, 0o555, Role::Process(subject)))
        };
        let (number, (kind, mode, role)) = match directory.node.role {
            Role::Processes
                if let Some(index) = SELVES.iter().position(|(link, _)| *link == name) =>
            {
                let mut target = Vec::new();
                write!(target, "{}", Pid::of_caller(cx))?;
                if index != 0 {
                    write!(target, "/task/{thread}")?;
                }
                (SELVES[index].1, (FileKind::Symlink, 0o777, Role::Symlink(target)))
            }
            // A thread is found here too, although it is not listed.
            Role::Processes => {
                let tid = Pid(decimal(name)?);
                let pid = process_of(tid)?;
                about(Subject { pid, thread: (tid != pid).then_some(tid) })
            }
            Role::Process(subject) => {
                let mut members = (directory_number(subject) + 1..).zip(members(subject));
                let found = members.find(|(_, (known, _))| known.as_bytes() == name);
                found
                    .map(|(number, (_, member))| (number, member.describe(subject)))
                    .ok_or(Error::NOENT)?
            }
            Role::Numbered(pid, what) => {
                let number = decimal(name)?;
                let (kind, inode) = what.member(pid, number);
                match what {
                    Numbered::Descriptors => {
                        let link = Link { pid, kind: LinkKind::Descriptor(number) };
                        (inode, (kind, 0o700, Role::Link(link)))
                    }
                    Numbered::DescriptorDetails => {
                        (inode, (kind, 0o444, redirect(Report::Descriptor(pid, number))))
                    }
                    Numbered::Threads if process_of(Pid(number))? != pid => {
                        return Err(Error::NOENT);
                    }
                    Numbered::Threads => about(Subject { pid, thread: Some(Pid(number)) }),
                }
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
            // The links come first, and each process is at one more than its pid.
            Role::Processes => {
                for (next, (name, inode)) in (1..).zip(SELVES).skip(position as usize) {
                    emit(DirectoryRecord { inode, next, kind: FileKind::Symlink, name })?;
                }
                let mut last = Pid(position.saturating_sub(2).try_into().unwrap_or(u32::MAX));
                while let Some(pid) =
                    self.proc.next(cx, last)?.filter(|&pid| last < pid && pid < Pid::END)
                {
                    let mut name = Short::<10>::default();
                    write!(name, "{pid}")?;
                    let (inode, next) =
                        (directory_number(Subject { pid, thread: None }), u64::from(pid.0) + 2);
                    emit(DirectoryRecord { inode, next, kind: FileKind::Directory, name: &name })?;
                    last = pid;
                }
            }
            Role::Process(subject) => {
                for (next, (name, member)) in (1..).zip(members(subject)).skip(position as usize) {
                    let (inode, (kind, ..)) =
                        (directory_number(subject) + next, member.describe(subject));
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
