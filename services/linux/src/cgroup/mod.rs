//! Control groups: who is in which, and the limits that follow. `fs` has their tree, and `mem` their
//! accounts, which have the numbers of their slots.
//!
//! All of it is under the lock of the family. A group is recorded when one of its files is first
//! used, and the record stays until `fs` has given its slot to another. The root has none.

mod files;

pub use files::{change, describe, describe_membership};

use crate::process::{Family, Process};
use crate::task::Task;
use core::sync::atomic::Ordering::Relaxed;
use mortise_fallible::Vec;
use mortise_interfaces::nodes::{Controllers, GroupFacts, GroupId};
use mortise_interfaces::processes::Usage;
use mortise_service::programs::ThreadId;
use mortise_service::system::{self, Account};
use mortise_service::{Context, Error, Result};

const ROOT: u8 = Account::ROOT.0;

/// Linux's `cpu.weight` for a group that has not been given one.
const DEFAULT_WEIGHT: u32 = 100;
/// The same for the kernel.
const KERNEL_WEIGHT: u32 = 1024;

/// As on Linux, threads' kernel stacks may take an eighth of the memory.
const FRAMES_PER_THREAD: u64 = 64;

/// The most threads that the machine may have.
pub fn thread_limit(cx: &Context) -> u64 {
    cx.frame_counts().total / FRAMES_PER_THREAD
}

/// Nanoseconds in programs and in the system, modulo 2^64.
#[derive(Clone, Copy, Default)]
struct Time([u64; 2]);

impl Time {
    /// Adds the time in `usage`, or with a `sign` of -1 takes it away.
    fn add(&mut self, usage: Usage, sign: i64) {
        for (sum, time) in self.0.iter_mut().zip([usage.user, usage.system]) {
            *sum = sum.wrapping_add_signed(time.as_nanos() as i64 * sign);
        }
    }
}

/// But for `living`, its counts include the groups below it.
struct Group {
    id: GroupId,
    parent: u8,
    /// Its own processes that have not ended.
    living: u32,
    threads: i64,
    thread_limit: Option<i64>,
    weight: u32,
    /// Its threads compete there as one, if it has the `cpu` controller.
    scheduling: system::Group,
    shares_processor: bool,
    /// What members had used when they left, less what they had when they came.
    time: Time,
    /// How often it has run out of memory, and how many of its processes that has cost.
    shortages: u64,
    kills: u64,
}

/// The records, by slot.
#[derive(Default)]
pub struct Groups {
    all: Vec<Option<Group>>,
}

impl Groups {
    pub fn is_empty(&self) -> bool {
        self.all.iter().all(Option::is_none)
    }

    fn get(&self, slot: u8) -> Option<&Group> {
        self.all.get(usize::from(slot))?.as_ref()
    }

    fn get_mut(&mut self, slot: u8) -> Option<&mut Group> {
        self.all.get_mut(usize::from(slot))?.as_mut()
    }

    /// The group in `slot`, and those above it.
    fn lineage(&self, slot: u8) -> impl Iterator<Item = &Group> {
        core::iter::successors(self.get(slot), |group| self.get(group.parent))
    }

    fn update(&mut self, mut slot: u8, change: impl Fn(&mut Group)) {
        while let Some(group) = self.get_mut(slot) {
            change(group);
            slot = group.parent;
        }
    }

    fn is_within(&self, inner: u8, outer: u8) -> bool {
        outer == ROOT || self.lineage(inner).any(|group| group.id.slot == outer)
    }

    /// The slots of the groups that are directly in `parent`.
    fn children(&self, parent: u8) -> Result<Vec<u8>> {
        let children = self.all.iter().flatten().filter(|group| group.parent == parent);
        Ok(Vec::collect(children.map(|group| group.id.slot))?)
    }
}

impl Process {
    fn slot(&self) -> u8 {
        self.cgroup.load(Relaxed)
    }
}

impl Family<'_> {
    /// Whether what `process` allocates counts on `account`.
    pub fn is_within(&self, process: &Process, account: Account) -> bool {
        self.groups().is_within(process.slot(), account.0)
    }

    /// Fails with `AGAIN` if `maker` may not make another thread.
    pub fn admit_thread(&self, maker: &Process) -> Result<()> {
        let is_full =
            |group: &Group| group.thread_limit.is_some_and(|limit| group.threads >= limit);
        let refused =
            self.shim.processes.is_full() || self.groups().lineage(maker.slot()).any(is_full);
        if refused { Err(Error::AGAIN) } else { Ok(()) }
    }

    pub fn count_threads(&mut self, process: &Process, change: i64) {
        self.groups_mut().update(process.slot(), |group| group.threads += change);
    }

    /// Counts a child into its maker's group.
    pub fn count_birth(&mut self, child: &Process) {
        self.count_threads(child, 1);
        self.groups_mut().get_mut(child.slot()).into_iter().for_each(|group| group.living += 1);
    }

    /// Notes that `process`, having used `usage`, no longer lives in its group.
    pub fn count_death(&mut self, process: &Process, usage: Usage) {
        self.groups_mut().update(process.slot(), |group| group.time.add(usage, 1));
        let Some(group) = self.groups_mut().get_mut(process.slot()) else { return };
        group.living -= 1;
        if let Group { living: 0, id, .. } = *group {
            // An occupied group cannot have been removed.
            let _ = self.shim.peers.fs.occupy_group(self.cx, id, false);
        }
    }

    /// Notes that `victim` is killed to make room on `account`.
    pub fn count_kill(&mut self, account: Account, victim: &Process) {
        self.groups_mut().update(account.0, |group| group.shortages += 1);
        self.groups_mut().update(victim.slot(), |group| group.kills += 1);
    }

    fn facts(&self, id: GroupId) -> Result<GroupFacts> {
        self.shim.peers.fs.describe_group(self.cx, id, (&mut [][..]).into())
    }

    /// Makes sure that a group has a record, or fails with `NODEV` if it has been removed.
    fn record(&mut self, id: GroupId) -> Result<()> {
        let (cx, peers) = (self.cx, &self.shim.peers);
        let GroupFacts { parent, available, .. } = self.facts(id)?;
        if id.slot == ROOT || self.groups().get(id.slot).is_some_and(|group| group.id == id) {
            return Ok(());
        }
        self.record(parent)?;
        self.retire_group(id.slot)?;
        let above = self.groups().get(parent.slot).map(|group| group.scheduling);
        let all = &mut self.groups_mut().all;
        all.resize_with(all.len().max(usize::from(id.slot) + 1), || None)?;
        peers.mem.open_account(cx, Account(id.slot), Account(parent.slot))?;
        all[usize::from(id.slot)] = Some(Group {
            id,
            parent: parent.slot,
            living: 0,
            threads: 0,
            thread_limit: None,
            weight: DEFAULT_WEIGHT,
            scheduling: cx.group_new(above)?,
            shares_processor: available.contains(Controllers::CPU),
            time: Time::default(),
            shortages: 0,
            kills: 0,
        });
        Ok(())
    }

    /// Drops the record of a group that has been removed. Its zombies and its frames pass upwards.
    fn retire_group(&mut self, slot: u8) -> Result<()> {
        let Some(&Group { parent, scheduling, .. }) = self.groups().get(slot) else {
            return Ok(());
        };
        self.groups().children(slot)?.iter().try_for_each(|&child| self.retire_group(child))?;
        self.shim.peers.mem.open_account(self.cx, Account(slot), Account::ROOT)?;
        let zombies = self.all().filter(|process| process.slot() == slot);
        zombies.for_each(|zombie| zombie.cgroup.store(parent, Relaxed));
        self.groups_mut().all[usize::from(slot)] = None;
        self.cx.revoke(scheduling.capability)
    }

    /// Gives the children of `parent` just the limits of the controllers that it has `enabled`.
    fn follow_controllers(&mut self, parent: u8, enabled: Controllers) -> Result<()> {
        for &slot in self.groups().children(parent)?.iter() {
            if !enabled.contains(Controllers::MEMORY) {
                self.shim.peers.mem.limit_account(self.cx, Account(slot), u64::MAX)?;
            }
            if !enabled.contains(Controllers::CPU) {
                self.set_weight(slot, DEFAULT_WEIGHT)?;
            }
            let group = self.groups_mut().get_mut(slot).ok_or(Error::NODEV)?;
            group.shares_processor = enabled.contains(Controllers::CPU);
            group.thread_limit.take_if(|_| !enabled.contains(Controllers::PIDS));
        }
        let mut affected = self.all().filter(|process| self.is_within(process, Account(parent)));
        affected.try_for_each(|process| self.schedule(&process, None))
    }

    fn set_weight(&mut self, slot: u8, weight: u32) -> Result<()> {
        let (cx, group) = (self.cx, self.groups_mut().get_mut(slot).ok_or(Error::NODEV)?);
        let change =
            [system::Group::WEIGHT as u64, (weight * KERNEL_WEIGHT / DEFAULT_WEIGHT).into()];
        cx.object_write(group.scheduling.object, &[change]).map(|()| group.weight = weight)
    }

    /// Moves `process` to a recorded group. As on Linux, its frames stay charged where they are.
    fn migrate(&mut self, process: &Process, to: GroupId) -> Result<()> {
        let (shim, cx) = (self.shim, self.cx);
        if process.slot() == to.slot || process.signals.lock(cx).zombie {
            return Ok(());
        }
        shim.peers.fs.occupy_group(cx, to, true)?;
        shim.processes.have_moved.store(true, Relaxed);
        let status = process.status(shim, cx);
        self.count_threads(process, -(status.threads as i64));
        self.count_death(process, status.usage);
        process.cgroup.store(to.slot, Relaxed);
        self.count_birth(process);
        self.count_threads(process, status.threads as i64 - 1);
        self.groups_mut().update(to.slot, |group| group.time.add(status.usage, -1));
        self.schedule(process, None).and(self.charge(process))
    }

    /// Has the threads of `process`, or just `thread`, compete for the cores within its group.
    fn schedule(&self, process: &Process, thread: Option<ThreadId>) -> Result<()> {
        let group = self.groups().lineage(process.slot()).find(|group| group.shares_processor);
        let enter = |id| self.shim.peers.programs.set_group(id, group.map(|it| it.scheduling));
        thread.map(enter).unwrap_or_else(|| {
            process.signals.lock(self.cx).threads.iter().filter_map(|it| it.id).try_for_each(enter)
        })
    }

    /// Has what `process` allocates charged to its group.
    fn charge(&self, process: &Process) -> Result<()> {
        match &*process.resources.lock(self.cx) {
            Some(own) if !process.borrows_memory() => {
                self.shim.peers.mem.charge(self.cx, own.memory.layout(), Account(process.slot()))
            }
            _ => Ok(()),
        }
    }
}

impl Task {
    /// Brings a new thread or address space into line with the process's group. They start out as
    /// their maker was, which may have been in another.
    pub fn enter_group(&self) -> Result<()> {
        if !self.shim.processes.have_moved.load(Relaxed) {
            return Ok(());
        }
        let family = self.shim.family(&self.cx);
        family.schedule(&self.process, Some(self.thread_id())).and(family.charge(&self.process))
    }
}
