//! What programs ask of the cache through an open file: durability, space and residence.

use crate::contents::{Contents, PAGE};
use crate::file::{Data, File};
use crate::node::Node;
use core::ops::Range;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;
use mortise_interfaces::files::{Advice, Events, OpenFlags, SpaceChange};
use mortise_service::{Context, Error, Result};

/// One piece of advice brings in at most this share of the machine's frames.
const PREFETCH_DIVISOR: u64 = 8;

impl Node {
    /// Makes `pages` and the attributes durable. It fails if write-back has failed more often than
    /// has been `reported`.
    pub fn flush(&self, cx: &Context, pages: Range<u64>, reported: &AtomicU32) -> Result<()> {
        let Some((disk, _)) = self.on_disk() else { return Ok(()) };
        self.write_back(cx, pages);
        let failures = self.lock(cx).disk.failures;
        let committed = disk.session.commit(cx);
        match failures {
            Some((count, error)) if reported.swap(count, Relaxed) != count => Err(error),
            _ => committed,
        }
    }
}

impl File {
    pub fn flush(&self, cx: &Context) -> Result<()> {
        let node = self.at.node();
        match &self.data {
            Data::Regular | Data::Directory if node.volume.driver.is_none() => {
                node.flush(cx, 0..u64::MAX, &self.reported)
            }
            Data::Disk(device) => device.flush(cx),
            _ => Err(Error::INVAL),
        }
    }

    pub fn change_space(&self, cx: &Context, range: Range<u64>, how: SpaceChange) -> Result<()> {
        match self.data {
            _ if !self.flags.contains(OpenFlags::WRITE) => Err(Error::BADF),
            Data::Regular => {
                let change =
                    |contents: &mut Contents<'_>| contents.change_space(range.clone(), how);
                self.at
                    .node()
                    .with_contents(cx, change)
                    .map(|()| self.at.entry.report(cx, Events::MODIFY))
            }
            Data::Disk(_) => Err(Error::OPNOTSUPP),
            _ => Err(Error::NODEV),
        }
    }

    pub fn advise(&self, cx: &Context, range: Range<u64>, advice: Advice) -> Result<()> {
        let node = self.at.node();
        if !matches!(self.data, Data::Regular) || node.volume.disk.is_none() {
            return Ok(());
        }
        let pages = range.start / PAGE..range.end.div_ceil(PAGE);
        match advice {
            Advice::Needed => {
                let end = pages.end.min(pages.start + cx.frame_counts().total / PREFETCH_DIVISOR);
                let mut next = pages.start;
                // Whoever reads a page that could not be brought in learns why.
                while let Ok(Some(rest)) = node.with_contents(cx, |file| file.prefetch(next..end)) {
                    next = rest;
                }
            }
            Advice::Unneeded => {
                node.write_back(cx, pages);
                Contents::lock(cx, node).forget(range.start.div_ceil(PAGE)..range.end / PAGE);
            }
            Advice::Finished => node.write_back(cx, pages),
        }
        Ok(())
    }
}
