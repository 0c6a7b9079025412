//! Taking up a disk, afresh or where an instance that died left off, and leaving it clean.

use crate::bytes::zeros;
use crate::cache::Cache;
use crate::device::{Batch, Device};
use crate::features::{Compatible, ForWriting, Incompatible, Names};
use crate::inode::ROOT;
use crate::journal::Journal;
use crate::redo::{Commit, Log};
use crate::space::Reservations;
use crate::superblock::{CLEAN, DAMAGED, Layout, Superblock};
use crate::volume::{State, Totals, Volume, damage};
use mortise_fallible::{Arc, HashMap, Vec};
use mortise_interfaces::files::FileKind;
use mortise_interfaces::volumes::{Progress, Writability};
use mortise_service::{Error, Mutex, Result, Source};

impl Volume {
    /// Checks a disk and replays its journal. The volume is to be started or resumed next.
    pub fn open(
        device: Device,
        writability: Writability,
        cache_bytes: usize,
    ) -> Result<Arc<Mutex<Self>>> {
        let mut superblock = Superblock::read(&device)?;
        let mut volume = Self::new(device, &superblock, cache_bytes)?;
        if writability == Writability::Writable {
            volume.check_features_for_writing()?;
        }
        let needs_recovery = volume.layout.incompatible.contains(Incompatible::NEEDS_RECOVERY);
        if volume.layout.compatible.contains(Compatible::HAS_JOURNAL) {
            let mut journal = Journal::open(&mut volume, superblock.journal_inode.get())?;
            // A superblock that was torn by a crash has a whole copy in the journal.
            if !journal.is_empty() && (needs_recovery || !superblock.is_sealed()) {
                journal.replay(&mut volume)?;
                superblock = Superblock::read(&volume.device)?;
                volume = Self::new(volume.device, &superblock, cache_bytes)?;
            }
            volume.journal = Some(journal);
        }
        if !superblock.is_sealed() {
            return Err(volume.device.refuse(format_args!("the superblock has a wrong checksum")));
        }
        Ok(Arc::new(Mutex::new(volume))?)
    }

    pub fn start(&mut self, writability: Writability) -> Result<()> {
        if self.superblock()?.state.get() & (CLEAN | DAMAGED) != CLEAN {
            self.device.log(format_args!("not known to be consistent; run e2fsck"));
        }
        self.count_free()?;
        if self.inode(ROOT)?.kind != FileKind::Directory {
            return Err(damage!(self, "the root is not a directory"));
        }
        self.set_writability(writability)
    }

    /// Takes over a writable volume. This can itself be cut short anywhere, and done again.
    pub fn resume(&mut self, progress: Progress, log: Source<'_>) -> Result<()> {
        if self.log.follows.is_unfinished() {
            return Err(damage!(self, "a commit without a journal was cut short; run e2fsck"));
        }
        if let Some(journal) = self.journal.as_mut().filter(|journal| !journal.is_empty()) {
            journal.prepare(&self.device, &self.layout)?;
        }
        (self.state, self.has_old_orphans) = (State::Writable, false);
        // What the last instance wrote can be read back, but may not have been flushed.
        self.data_in_flight = true;
        self.reservations.inherited = Some(progress.reserved_blocks.min(self.layout.blocks));
        // After any later commit, the disk has all that is in the log.
        if self.log.follows == Commit(progress.commit) {
            self.redo(log.take(progress.log_bytes))?;
        }
        self.count_free()?;
        self.commit()?;
        // The last instance may have been leaving the disk clean, or shortening a file.
        self.change(Self::mark_in_use)?;
        self.commit()?;
        self.finish_truncations()?;
        self.device.log(format_args!("resumed"));
        Ok(())
    }

    fn new(device: Device, superblock: &Superblock, cache_bytes: usize) -> Result<Self> {
        let layout = Layout::new(superblock, &device)?;
        Ok(Self {
            device,
            state: State::ReadOnly,
            totals: Totals { first_orphan: superblock.first_orphan.get(), ..Totals::default() },
            cache: Cache::new(cache_bytes / layout.block_bytes),
            log: Log::new(Commit(superblock.written_kib.get())),
            journal: None,
            batch: Batch::new(layout.block_bytes)?,
            scratch: zeros(layout.block_bytes)?,
            reservations: Reservations::default(),
            floor: 0,
            freed: Vec::new(),
            quarantine: HashMap::new(),
            releases: 0,
            next_block: layout.first_block,
            inode_hint: (0, 0),
            data_in_flight: false,
            has_old_orphans: true,
            layout,
        })
    }

    /// The superblock's counts are stale after a crash, so the groups' are summed.
    fn count_free(&mut self) -> Result<()> {
        for number in 0..self.layout.groups {
            let group = self.group(number)?;
            self.totals.free_blocks += u64::from(group.raw.free_blocks.get());
            self.totals.free_inodes += u32::from(group.raw.free_inodes.get());
        }
        Ok(())
    }

    fn check_features_for_writing(&self) -> Result<()> {
        let unknown = self.layout.for_writing.difference(ForWriting::SUPPORTED);
        if !unknown.is_empty() {
            let names = Names(unknown);
            self.device.log(format_args!("can only be read, because of features:{names}"));
        }
        if self.device.geometry.read_only || !unknown.is_empty() {
            Err(Error::ROFS)
        } else {
            Ok(())
        }
    }

    pub fn set_writability(&mut self, writability: Writability) -> Result<()> {
        match (self.state, writability) {
            (State::ReadOnly, Writability::Writable) => self.start_writing(),
            (State::Writable, Writability::ReadOnly) => self.stop_writing(),
            (State::Failed, _) => Err(Error::IO),
            _ => Ok(()),
        }
    }

    /// Frees the files without names, and leaves the disk clean.
    pub fn unmount(&mut self) -> Result<()> {
        let reaped = if self.state == State::Writable { self.reap_orphans() } else { Ok(()) };
        self.set_writability(Writability::ReadOnly).and(reaped)
    }

    fn start_writing(&mut self) -> Result<()> {
        self.check_features_for_writing()?;
        if let Some(journal) = &mut self.journal {
            journal.prepare(&self.device, &self.layout)?;
        }
        self.state = State::Writable;
        let (now, has_journal) = (self.now().seconds as u32, self.journal.is_some());
        let marked = self.change(|volume| {
            let superblock = volume.superblock_mut()?;
            superblock.mounted.set(now);
            superblock.mounts.set(superblock.mounts.get().wrapping_add(1));
            // Only e2fsck may call a volume clean that was found otherwise.
            if !has_journal && superblock.state.get() & CLEAN == 0 {
                superblock.state |= DAMAGED;
            }
            volume.mark_in_use()
        });
        let started = marked.and_then(|()| self.commit()).and_then(|()| self.reap_old_orphans());
        let started = started.and_then(|()| self.commit());
        if started.is_err() && self.state == State::Writable {
            self.stop_writing()?;
        }
        started
    }

    /// Has the superblock say that the volume is mounted, unless it does.
    fn mark_in_use(&mut self) -> Result<()> {
        let (has_journal, flag) = (self.journal.is_some(), Incompatible::NEEDS_RECOVERY.bits());
        let superblock = self.superblock()?;
        if has_journal && superblock.incompatible.get() & flag == 0 {
            self.superblock_mut()?.incompatible |= flag;
        } else if !has_journal && superblock.state.get() & CLEAN != 0 {
            self.superblock_mut()?.state &= !CLEAN;
        }
        Ok(())
    }

    /// The mark is a transaction of its own, so the disk never has it without all that came before.
    fn stop_writing(&mut self) -> Result<()> {
        self.commit()?;
        let damaged = if self.device.has_shown_damage() { DAMAGED } else { 0 };
        let clean = if self.journal.is_none() { CLEAN } else { 0 };
        self.change(|volume| {
            let superblock = volume.superblock_mut()?;
            superblock.incompatible &= !Incompatible::NEEDS_RECOVERY.bits();
            superblock.state |= damaged | clean;
            Ok(())
        })?;
        self.commit()?;
        self.state = State::ReadOnly;
        self.journal.as_mut().map_or(Ok(()), |journal| journal.clear(&self.device))
    }
}
