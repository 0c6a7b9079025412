//! The two pages through which programs read the clocks. `mem` holds them, and every address space
//! maps the same two frames.

use crate::{Peers, Server};
use core::sync::atomic::{Ordering::SeqCst, fence};
use core::time::Duration;
use mortise_interfaces::pager::CommonPage;
use mortise_service::programs::ClockSource;
use mortise_service::{Context, Mutex, Result};
use mortise_vdso::{Clock, IMAGE};
use zerocopy::IntoBytes;

/// The sequence number on the data page. Whoever changes the date holds its lock.
pub struct Vdso(Mutex<u64>);

impl Vdso {
    pub fn new(cx: &Context, peers: &Peers) -> Result<Self> {
        peers.mem.write_common(cx, CommonPage::Code, IMAGE[..].into())?;
        publish(cx, peers, 0).map(|()| Self(Mutex::new(0)))
    }
}

/// Writes the kernel's clock to the data page, in order with the writes before and after it.
fn publish(cx: &Context, peers: &Peers, sequence: u64) -> Result<()> {
    let ClockSource { origin, scale, boot_date_ns } = peers.programs.clock_source();
    let clock = Clock { sequence, origin, scale, boot_date_ns };
    peers.mem.write_common(cx, CommonPage::Data, clock.as_bytes().into())?;
    fence(SeqCst);
    Ok(())
}

impl Server {
    /// Sets the date, as the time since 1970. Meanwhile the vDSO defers to the syscalls, so the two
    /// never disagree.
    pub(crate) fn set_date(&self, cx: &Context, date: Duration) -> Result<()> {
        let mut sequence = self.vdso.0.lock(cx);
        *sequence += 2;
        publish(cx, &self.peers, *sequence - 1)?;
        self.peers.programs.set_date(date);
        publish(cx, &self.peers, *sequence - 1)?;
        publish(cx, &self.peers, *sequence)
    }
}
