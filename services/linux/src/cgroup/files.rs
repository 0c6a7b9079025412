//! The files of a control group, as Linux's `cgroup2` has them.

use super::{Group, ROOT, Time};
use crate::memory::PAGE;
use crate::process::{Family, Process};
use crate::procfs::fetch;
use crate::task::Task;
use core::fmt::{Display, Write};
use core::str::FromStr;
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::files::GroupFile;
use mortise_interfaces::nodes::{Controllers, GroupId};
use mortise_interfaces::processes::{Pid, Privileges, Usage};
use mortise_service::system::Account;
use mortise_service::{Error, Result};

const CONTROLLERS: [(Controllers, &str); 3] =
    [(Controllers::CPU, "cpu"), (Controllers::MEMORY, "memory"), (Controllers::PIDS, "pids")];

/// The bounds that Linux sets on `cpu.weight` and `pids.max`.
const MOST_WEIGHT: u32 = 10_000;
const MOST_THREADS: i64 = 1 << 22;

impl Family<'_> {
    fn group(&self, id: GroupId) -> Result<&Group> {
        self.groups().get(id.slot).ok_or(Error::NODEV)
    }

    /// The processes that have not ended, in the groups whose slots `is_wanted` accepts.
    fn living(&self, is_wanted: impl Fn(u8) -> bool) -> impl Iterator<Item = Arc<Process>> {
        self.all().filter(move |it| is_wanted(it.slot()) && !it.signals.lock(self.cx).zombie)
    }

    fn time(&self, slot: u8) -> Time {
        let programs = self.shim.peers.programs;
        let mut time = self.groups().get(slot).map_or_else(Time::default, |group| group.time);
        if slot == ROOT {
            for core in (0..programs.cores()).map(|core| programs.core_time(core)) {
                time.add(Usage { user: core.user, system: core.system, ..Usage::default() }, 1);
            }
        } else {
            let members = self.living(|inner| self.groups().is_within(inner, slot));
            members.for_each(|member| time.add(member.status(self.shim, self.cx).usage, 1));
        }
        time
    }

    /// How many frames have been refused for the limit of the group, or of one below it.
    fn refusals(&self, slot: u8) -> Result<u64> {
        let slots = (1..=u8::MAX).filter(|&inner| self.groups().is_within(inner, slot));
        slots.map(|inner| Ok(self.shim.peers.mem.balance(self.cx, Account(inner))?.refusals)).sum()
    }
}

fn write_controllers(text: &mut Vec<u8>, controllers: Controllers) -> core::fmt::Result {
    let names = CONTROLLERS.iter().filter(|&&(one, _)| controllers.contains(one));
    names.enumerate().try_for_each(|(index, (_, name))| {
        write!(text, "{}{name}", if index == 0 { "" } else { " " })
    })?;
    if controllers.is_empty() { Ok(()) } else { writeln!(text) }
}

fn write_limit(text: &mut Vec<u8>, limit: Option<impl Display>) -> core::fmt::Result {
    match limit {
        Some(limit) => writeln!(text, "{limit}"),
        None => writeln!(text, "max"),
    }
}

pub fn describe(task: &Task, id: GroupId, file: GroupFile, text: &mut Vec<u8>) -> Result<()> {
    let mut family = task.shim.family(&task.cx);
    family.record(id)?;
    let balance = || task.shim.peers.mem.balance(&task.cx, Account(id.slot));
    Ok(match file {
        GroupFile::Controllers => write_controllers(text, family.facts(id)?.available),
        GroupFile::SubtreeControl => write_controllers(text, family.facts(id)?.enabled),
        GroupFile::Processes => {
            let mut pids = Vec::collect(family.living(|slot| slot == id.slot).map(|it| it.pid))?;
            pids.sort_unstable();
            pids.iter().try_for_each(|pid| writeln!(text, "{pid}"))
        }
        GroupFile::ProcessorTime => {
            // The division between the two is an estimate, which can fall.
            let [user, system] = family.time(id.slot).0.map(|ns| ns.cast_signed().max(0) / 1000);
            writeln!(text, "usage_usec {}\nuser_usec {user}\nsystem_usec {system}", user + system)
        }
        GroupFile::ProcessorWeight => writeln!(text, "{}", family.group(id)?.weight),
        GroupFile::MemoryUsed => writeln!(text, "{}", balance()?.used.saturating_mul(PAGE)),
        GroupFile::MemoryPeak => writeln!(text, "{}", balance()?.peak.saturating_mul(PAGE)),
        GroupFile::MemoryLimit => write_limit(text, balance()?.limit.checked_mul(PAGE)),
        GroupFile::MemoryEvents => {
            let (Group { shortages, kills, .. }, max) =
                (family.group(id)?, family.refusals(id.slot)?);
            writeln!(text, "low 0\nhigh 0\nmax {max}\noom {shortages}\noom_kill {kills}")
        }
        GroupFile::Threads => writeln!(text, "{}", family.group(id)?.threads),
        GroupFile::ThreadLimit => write_limit(text, family.group(id)?.thread_limit),
    }?)
}

/// The text of `/proc/PID/cgroup`.
pub fn describe_membership(task: &Task, process: &Process, text: &mut Vec<u8>) -> Result<()> {
    let (cx, mut path) = (&task.cx, Vec::new());
    let id = task.shim.family(cx).groups().get(process.slot()).map(|group| group.id);
    let describe = |id, path: &mut Vec<u8>| {
        fetch(path, |into| Ok(task.shim.peers.fs.describe_group(cx, id, into)?.path_bytes))
    };
    // A zombie's group may have been removed.
    describe(id.unwrap_or_default(), &mut path)
        .or_else(|_| describe(GroupId::default(), &mut path))?;
    [b"0::", &path[..], b"\n"].iter().try_for_each(|piece| Ok(text.extend_from_slice(piece)?))
}

fn number<T: FromStr>(text: &str) -> Result<T> {
    text.parse().or(Err(Error::INVAL))
}

/// A number of bytes, which may end in one of `KMGTPE`.
fn bytes(text: &str) -> Result<u64> {
    let power = text
        .bytes()
        .last()
        .and_then(|last| b"KMGTPE".iter().position(|&unit| unit == last.to_ascii_uppercase()));
    match power {
        Some(power) => {
            Ok(number::<u64>(&text[..text.len() - 1])?.saturating_mul(1024 << (10 * power)))
        }
        None => number(text),
    }
}

/// Applies words such as `+cpu -pids` to `controllers`.
fn edited(mut controllers: Controllers, words: &str) -> Result<Controllers> {
    for word in words.split_ascii_whitespace() {
        let (sign, name) =
            word.split_at_checked(1).filter(|(sign, _)| "+-".contains(sign)).ok_or(Error::INVAL)?;
        let &(one, _) =
            CONTROLLERS.iter().find(|&&(_, known)| known == name).ok_or(Error::INVAL)?;
        controllers.set(one, sign == "+");
    }
    Ok(controllers)
}

/// The file's mode has let the caller write.
pub fn change(task: &Task, id: GroupId, file: GroupFile, value: &[u8]) -> Result<()> {
    let (cx, peers) = (&task.cx, &task.shim.peers);
    let value = str::from_utf8(value).or(Err(Error::INVAL))?.trim_ascii();
    let limit = Some(value).filter(|&value| value != "max");
    let mut family = task.shim.family(cx);
    family.record(id)?;
    match file {
        GroupFile::Processes => {
            // No part of the tree can be handed to another user.
            if task.credentials.file_user != 0 {
                task.require(Privileges::DAC_OVERRIDE).or(Err(Error::ACCES))?;
            }
            let tid = Some(Pid(number(value)?)).filter(|&tid| tid != Pid::NONE).unwrap_or(task.tid);
            let process = family.of_thread(tid)?.clone();
            family.migrate(&process, id)
        }
        GroupFile::SubtreeControl => {
            let new = edited(family.facts(id)?.enabled, value)?;
            peers.fs.enable_controllers(cx, id, new)?;
            family.follow_controllers(id.slot, new)
        }
        GroupFile::ProcessorWeight => match number(value)? {
            weight @ 1..=MOST_WEIGHT => family.set_weight(id.slot, weight),
            _ => Err(Error::RANGE),
        },
        GroupFile::ThreadLimit => match limit.map(number).transpose()? {
            limit @ (None | Some(0..=MOST_THREADS)) => {
                family.groups_mut().get_mut(id.slot).ok_or(Error::NODEV)?.thread_limit = limit;
                Ok(())
            }
            _ => Err(Error::INVAL),
        },
        GroupFile::MemoryLimit => {
            let frames = limit.map(bytes).transpose()?.map_or(u64::MAX, |bytes| bytes / PAGE);
            // What follows may wait for a disk, and for programs to end.
            drop(family);
            let account = Account(id.slot);
            peers.mem.limit_account(cx, account, frames)?;
            while peers.mem.balance(cx, account).is_ok_and(|now| now.used > now.limit)
                && task.shim.kill_largest(cx, account)?
            {}
            Ok(())
        }
        _ => Err(Error::INVAL),
    }
}
