//! Keeping the cache within bounds: few enough names, few enough dirty pages, and frames to spare.
//!
//! Whoever oversteps a bound does the work, with no node locked. `fs`'s own thread writes back
//! before anybody has to, has changes committed in time, and makes room when other users of memory
//! grow.

use super::{Disk, Mark};
use crate::contents::Contents;
use crate::node::Node;
use crate::volumes::Volume;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use mortise_fallible::{Arc, Vec};
use mortise_service::system::Notification;
use mortise_service::{Context, Error, Instant, Mutex, Result};

/// How long a page may stay dirty.
const WRITE_BACK_PERIOD: Duration = Duration::from_secs(5);

/// How often the thread counts the free frames, while a disk is mounted.
const WATCH_PERIOD: Duration = Duration::from_millis(100);

/// How many frames files may take before the free ones are counted again.
const UNCOUNTED_FRAMES: u64 = 64;

/// How often eviction goes round before it gives up. By then every page has aged fully, also after
/// a first round that began in the middle.
const ROUNDS: u32 = 4;

/// What all volumes share.
pub struct Cache {
    /// How many frames hold files.
    pub pages: AtomicU64,
    /// How many frames files have taken since the free ones were counted.
    uncounted: AtomicU64,
    dirty: AtomicU64,
    /// How many entries and nodes have come from disks since those were trimmed.
    new_names: AtomicU64,
    /// How many may, which is fewer once a service with little room has mounted a disk.
    max_new_names: AtomicU64,
    /// The machine's frames. Every bound is a share of them.
    total_frames: u64,
    disks: Mutex<Vec<Arc<Volume>>>,
    hand: Mutex<Hand>,
    wake: Notification,
}

/// Where eviction goes on: at a page of the last node before a slot of a disk's table.
struct Hand {
    disk: usize,
    end: usize,
    page: u64,
}

impl Hand {
    fn at_disk(disk: usize) -> Self {
        Self { disk, end: usize::MAX, page: 0 }
    }
}

impl Cache {
    pub fn new(cx: &Context) -> Result<Self> {
        Ok(Self {
            pages: AtomicU64::new(0),
            uncounted: AtomicU64::new(0),
            dirty: AtomicU64::new(0),
            new_names: AtomicU64::new(0),
            max_new_names: AtomicU64::new(cx.frame_counts().total / 8),
            total_frames: cx.frame_counts().total,
            disks: Mutex::default(),
            hand: Mutex::new(Hand::at_disk(0)),
            wake: cx.notification_new()?,
        })
    }

    /// Below this many free frames, pages are evicted.
    fn spare_frames(&self) -> u64 {
        self.total_frames / 16
    }

    /// Above this many dirty pages, writers write back. The thread begins at half as many.
    fn max_dirty(&self) -> u64 {
        self.total_frames / 8
    }

    pub fn count_frame(&self) {
        self.pages.fetch_add(1, Relaxed);
        self.uncounted.fetch_add(1, Relaxed);
    }

    /// Notes that a file's dirty pages have gone from `old` to `new` in number.
    pub fn count_dirty(&self, old: u64, new: u64) {
        if old != new {
            self.dirty.fetch_add(new.wrapping_sub(old), Relaxed);
        }
    }

    pub(super) fn count_name(&self) {
        self.new_names.fetch_add(1, Relaxed);
    }

    pub(super) fn add_disk(&self, cx: &Context, volume: &Arc<Volume>) -> Result<()> {
        self.disks.lock(cx).push(volume.clone())?;
        if let Some(files) = volume.disk.as_ref().and_then(|disk| disk.session.mounted.max_files) {
            self.max_new_names.fetch_min((files / 2).into(), Relaxed);
        }
        cx.notification_signal(self.wake)
    }

    pub fn remove_disk(&self, cx: &Context, volume: &Arc<Volume>) {
        self.disks.lock(cx).retain(|other| !Arc::ptr_eq(other, volume));
    }

    /// Visits the disks, the last first, so that an unmount meanwhile hides none.
    pub fn for_each_disk(&self, cx: &Context, mut visit: impl FnMut(&Disk)) {
        let count = self.disks.lock(cx).len();
        for index in (0..count).rev() {
            let volume = self.disks.lock(cx).get(index).cloned();
            if let Some(volume) = &volume
                && let Some(disk) = &volume.disk
            {
                visit(disk);
            }
        }
    }

    /// Follows a step that may have taken frames or dirtied pages.
    #[inline]
    pub fn balance(&self, cx: &Context) {
        if self.dirty.load(Relaxed) > self.max_dirty() {
            self.write_back(cx);
        }
        if self.uncounted.load(Relaxed) >= UNCOUNTED_FRAMES {
            self.keep_frames_spare(cx);
        }
    }

    fn keep_frames_spare(&self, cx: &Context) {
        self.uncounted.store(0, Relaxed);
        if self.disks.lock(cx).is_empty() {
            return;
        }
        let lacking = self.spare_frames().saturating_sub(cx.frame_counts().free);
        // When little is left to take, the cache keeps that rather than read it again and again.
        if lacking != 0 && self.disk_pages(cx) > self.spare_frames() {
            self.evict(cx, lacking.min(self.spare_frames() / 2) + self.spare_frames() / 4);
        }
    }

    pub fn dirty_pages(&self) -> u64 {
        self.dirty.load(Relaxed)
    }

    pub fn disk_pages(&self, cx: &Context) -> u64 {
        self.disks.lock(cx).iter().map(|volume| volume.page_count()).sum()
    }

    /// Follows a failure for lack of memory, and says whether another try is worth while.
    #[cold]
    pub fn relieve(&self, cx: &Context) -> bool {
        // Fewer might be only what the failed step itself has read ahead.
        self.reclaim(cx, 4 * UNCOUNTED_FRAMES) > UNCOUNTED_FRAMES
    }

    /// Frees about `frames` frames, dirty ones if need be, and returns how many.
    pub fn reclaim(&self, cx: &Context, frames: u64) -> u64 {
        let freed = self.evict(cx, frames);
        if freed >= frames || self.dirty.load(Relaxed) == 0 {
            return freed;
        }
        self.write_back(cx);
        freed + self.evict(cx, frames - freed)
    }

    /// Moves the hand over the pages of all disks until it has freed `frames` clean ones.
    fn evict(&self, cx: &Context, frames: u64) -> u64 {
        let (mut hand, mut freed, mut rounds) = (self.hand.lock(cx), 0, 0);
        while freed < frames && rounds < ROUNDS {
            let volume = self.disks.lock(cx).get(hand.disk).cloned();
            let Some(disk) = volume.as_ref().and_then(|volume| volume.disk.as_ref()) else {
                (*hand, rounds) = (Hand::at_disk(0), rounds + 1);
                continue;
            };
            let _sweeping = disk.sweeping.lock(cx);
            let Some((slot, node)) = disk.next_node(cx, hand.end, |node| node.is(Mark::Resident))
            else {
                *hand = Hand::at_disk(hand.disk + 1);
                continue;
            };
            let (count, next) = Contents::lock(cx, &node).evict(hand.page);
            freed += count;
            (hand.end, hand.page) = next.map_or((slot, 0), |page| (slot + 1, page));
        }
        freed
    }

    fn write_back(&self, cx: &Context) {
        self.for_each_disk(cx, |disk| disk.write_back(cx));
    }

    /// Comes before a walk. An entry that no walk reaches between two trims is dropped.
    #[inline]
    pub fn limit_names(&self, cx: &Context) {
        let limit = self.max_new_names.load(Relaxed);
        if self.new_names.load(Relaxed) > limit && self.new_names.swap(0, Relaxed) > limit {
            self.for_each_disk(cx, |disk| disk.trim_names(cx));
        }
    }

    /// The body of `fs`'s thread.
    pub fn tend(&self, cx: &Context) -> Result<()> {
        let mut due = cx.now() + WRITE_BACK_PERIOD;
        loop {
            let idle = self.disks.lock(cx).is_empty();
            let deadline = if idle { Instant::NEVER } else { cx.now() + WATCH_PERIOD };
            match cx.notification_wait(self.wake, deadline) {
                Ok(()) | Err(Error::TIMEDOUT) => {}
                Err(error) => return Err(error),
            }
            if cx.now() >= due || self.dirty.load(Relaxed) > self.max_dirty() / 2 {
                due = cx.now() + WRITE_BACK_PERIOD;
                self.write_back(cx);
            }
            self.for_each_disk(cx, |disk| disk.tend(cx));
            self.keep_frames_spare(cx);
        }
    }
}

impl Disk {
    /// Hands all that is dirty now to the volume.
    pub(super) fn write_back(&self, cx: &Context) {
        self.session.settle_by(cx, || {
            self.sweep(cx, |node| node.is(Mark::Dirty), |node| node.write_back(cx, 0..u64::MAX));
        });
    }

    /// The same, for a caller that holds `sweeping`.
    pub(super) fn write_back_sweeping(&self, cx: &Context) {
        let mut end = usize::MAX;
        while let Some((slot, node)) = self.next_node(cx, end, |node| node.is(Mark::Dirty)) {
            node.write_back(cx, 0..u64::MAX);
            end = slot;
        }
    }

    fn tend(&self, cx: &Context) {
        if self.session.is_unsettled(cx) {
            self.write_back(cx);
        }
        self.session.commit_if_due(cx);
    }

    fn trim_names(&self, cx: &Context) {
        // A file's pages keep its node, and so keep the file in such a service.
        if self.session.mounted.max_files.is_some() {
            self.write_back(cx);
            let is_cold = |node: &Node| node.is(Mark::Resident) && !node.is(Mark::Used);
            self.sweep(cx, is_cold, |node| Contents::lock(cx, node).forget(0..u64::MAX));
        }
        self.sweep(cx, Node::is_directory, |directory| {
            // Nobody can come by an entry that only its locked directory holds.
            let children = &mut directory.lock(cx).children;
            children.retain(|entry| entry.node.is(Mark::Used) || !Arc::is_unique(entry));
        });
        let _sweeping = self.sweeping.lock(cx);
        self.trim_nodes(cx);
    }

    fn sweep(&self, cx: &Context, wanted: impl Fn(&Node) -> bool, visit: impl Fn(&Node)) {
        let mut end = usize::MAX;
        loop {
            let _sweeping = self.sweeping.lock(cx);
            let Some((slot, node)) = self.next_node(cx, end, &wanted) else { return };
            visit(&node);
            end = slot;
        }
    }
}
