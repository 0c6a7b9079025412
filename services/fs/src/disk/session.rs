//! A mount in a service such as `ext4`, which outlives that service's instances.
//!
//! Every call goes through here. The session keeps a copy of the volume's log of uncommitted
//! changes. Whoever finds that the service has died hands that to the next instance, and calls again.

use super::storage::{Format, Storage};
use core::time::Duration;
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::disks::Disk;
use mortise_interfaces::volumes::{Inode, LOG_BYTES, Mounted, Progress, Volumes, Writability};
use mortise_service::{Context, Error, Handle, Instant, Mutex, Result};

/// How long a change waits for its commit.
const COMMIT_DELAY: Duration = Duration::from_secs(5);

impl Format {
    /// Makes a call that names no handle, until an instance lives to answer it.
    fn until_answered<T>(&self, cx: &Context, call: impl Fn() -> Result<T>) -> Result<T> {
        loop {
            match call() {
                Err(error) if error.is_restart() => cx.await_peer(self.service)?,
                answer => return answer,
            };
        }
    }
}

pub struct Session {
    storage: Arc<Storage>,
    pub format: Format,
    disk: Disk,
    /// As the first instance had it. Only the handle has changed since.
    pub mounted: Mounted,
    /// Held from a change until its log has been copied, and while the volume is resumed.
    log: Mutex<Log>,
    current: Mutex<Current>,
}

/// What the next instance would need.
struct Log {
    bytes: Vec<u8>,
    progress: Progress,
    writability: Writability,
    /// Set for good if the volume could not be resumed.
    is_lost: bool,
}

/// What can be read while a change is under way.
#[derive(Clone, Copy)]
struct Current {
    volume: Handle,
    /// Whether the instance holds blocks back for writes that an earlier one was told of.
    is_unsettled: bool,
    commit_due: Instant,
}

impl Session {
    pub fn mount(
        cx: &Context,
        storage: &Arc<Storage>,
        kind: &[u8],
        disk: Disk,
        writability: Writability,
    ) -> Result<Self> {
        let mut bytes = Vec::new();
        bytes.resize_with(LOG_BYTES, || 0)?;
        let (format, (_, own)) = (storage.format(kind, disk)?, storage.locate(disk)?);
        storage.claim(cx, disk)?;
        let mount = || format.service.mount(cx, format.kind, own, writability);
        let mounted =
            format.until_answered(cx, mount).inspect_err(|_| storage.release(cx, disk))?;
        let log = Log { bytes, progress: Progress::default(), writability, is_lost: false };
        let current = Current {
            volume: mounted.root.volume,
            is_unsettled: false,
            commit_due: Instant::NEVER,
        };
        let (log, current) = (Mutex::new(log), Mutex::new(current));
        Ok(Self { storage: storage.clone(), format, disk, mounted, log, current })
    }

    /// Makes a call about file `number` that changes nothing.
    pub fn ask<T>(
        &self,
        cx: &Context,
        number: u32,
        mut call: impl FnMut(&dyn Volumes, Inode) -> Result<T>,
    ) -> Result<T> {
        let volume = self.current.lock(cx).volume;
        match call(self.format.service, Inode { volume, number }) {
            Err(error) if error.is_restart() => {
                self.persist(cx, &mut self.log.lock(cx), |_, volume| {
                    call(self.format.service, Inode { volume, number })
                })
            }
            answer => answer,
        }
    }

    /// Makes a call about file `number` that may change the volume, and does so once.
    pub fn change<T>(
        &self,
        cx: &Context,
        number: u32,
        mut call: impl FnMut(&dyn Volumes, Inode) -> Result<T>,
    ) -> Result<T> {
        let mut log = self.log.lock(cx);
        let answer =
            self.logged(cx, &mut log, |volume| call(self.format.service, Inode { volume, number }));
        let mut current = self.current.lock(cx);
        current.commit_due = current.commit_due.min(cx.now() + COMMIT_DELAY);
        drop((current, log));
        // `fs`'s thread sees to this too, but not during a long write-back.
        self.commit_if_due(cx);
        answer
    }

    pub fn reserve(&self, cx: &Context, number: u32, offset: u64, bytes: u64) -> Result<()> {
        self.persist(cx, &mut self.log.lock(cx), |log, volume| {
            let total = self.format.service.reserve(cx, Inode { volume, number }, offset, bytes)?;
            log.progress.reserved_blocks = total;
            Ok(())
        })
    }

    /// Makes every change so far durable.
    pub fn commit(&self, cx: &Context) -> Result<()> {
        let mut log = self.log.lock(cx);
        self.current.lock(cx).commit_due = Instant::NEVER;
        self.logged(cx, &mut log, |volume| self.format.service.sync(cx, volume))
    }

    pub fn commit_if_due(&self, cx: &Context) {
        if self.current.lock(cx).commit_due <= cx.now() {
            // A failure is logged, and the volume reports it to whoever next syncs or writes.
            let _ = self.commit(cx);
        }
    }

    pub fn remount(&self, cx: &Context, writability: Writability) -> Result<()> {
        let mut log = self.log.lock(cx);
        self.logged(cx, &mut log, |volume| self.format.service.remount(cx, volume, writability))?;
        log.writability = writability;
        Ok(())
    }

    /// Ends the session, even if it fails.
    pub fn unmount(&self, cx: &Context) -> Result<()> {
        let mut log = self.log.lock(cx);
        let outcome =
            self.persist(cx, &mut log, |_, volume| self.format.service.unmount(cx, volume));
        // The handle may come to name another volume.
        (log.is_lost, self.current.lock(cx).commit_due) = (true, Instant::NEVER);
        self.storage.release(cx, self.disk);
        outcome
    }

    /// Whether the volume has been resumed, and does not know which pages it has reserved space for.
    pub fn is_unsettled(&self, cx: &Context) -> bool {
        self.current.lock(cx).is_unsettled
    }

    /// Runs `write_back`, which writes all that is dirty, and so leaves the volume settled.
    pub fn settle_by(&self, cx: &Context, write_back: impl FnOnce()) {
        let before = *self.current.lock(cx);
        write_back();
        if before.is_unsettled {
            let mut log = self.log.lock(cx);
            // If that instance has died as well, the next is owed a write-back of its own.
            let _ = self.logged(cx, &mut log, |volume| {
                if volume != before.volume {
                    return Ok(());
                }
                self.current.lock(cx).is_unsettled = false;
                self.format.service.settle(cx, volume)
            });
        }
    }

    /// A change counts once its log is here. Until then, a death undoes it or leaves it repeatable.
    fn logged<T>(
        &self,
        cx: &Context,
        log: &mut Log,
        mut call: impl FnMut(Handle) -> Result<T>,
    ) -> Result<T> {
        self.persist(cx, log, |log, volume| {
            let answer = call(volume);
            if !answer.as_ref().is_err_and(|error| error.is_restart()) {
                let progress =
                    self.format.service.copy_log(cx, volume, log.bytes[..].as_mut().into());
                log.progress = progress?;
            }
            answer
        })
    }

    /// Makes `call` until an instance lives to answer it.
    fn persist<T>(
        &self,
        cx: &Context,
        log: &mut Log,
        mut call: impl FnMut(&mut Log, Handle) -> Result<T>,
    ) -> Result<T> {
        while !log.is_lost {
            let volume = self.current.lock(cx).volume;
            match call(log, volume) {
                Err(error) if error.is_restart() => self.resume(cx, log)?,
                answer => return answer,
            }
        }
        Err(Error::IO)
    }

    #[cold]
    fn resume(&self, cx: &Context, log: &mut Log) -> Result<()> {
        let Log { progress, writability, .. } = *log;
        let bytes = log.bytes[..].into();
        let (_, own) = self.storage.locate(self.disk)?;
        let resume = || self.format.service.resume(cx, own, writability, progress, bytes);
        match self.format.until_answered(cx, resume) {
            Ok(Mounted { root, .. }) => {
                let mut current = self.current.lock(cx);
                current.volume = root.volume;
                current.is_unsettled = writability == Writability::Writable;
                Ok(())
            }
            // The next call tries again.
            Err(Error::NOMEM) => Err(Error::NOMEM),
            Err(error) => {
                cx.log("fs", format_args!("cannot resume a disk whose service has died: {error}"));
                log.is_lost = true;
                Err(Error::IO)
            }
        }
    }
}
