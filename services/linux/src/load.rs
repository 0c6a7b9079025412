//! The load averages.

use crate::Server;
use crate::process::{Activity, Process};
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use mortise_fallible::Arc;
use mortise_service::Context;

/// A load average of one.
pub const LOAD_ONE: u64 = 1 << 11;
/// The time between two samples.
pub const LOAD_PERIOD: Duration = Duration::from_secs(5);
/// What is left after one period of the averages over 1, 5 and 15 minutes.
const LOAD_DECAYS: [u64; 3] = [1884, 2014, 2037];

impl Server {
    /// The load averages over 1, 5 and 15 minutes, in units of [`LOAD_ONE`].
    pub(crate) fn load_averages(&self) -> [u64; 3] {
        self.loads.each_ref().map(|load| load.load(Relaxed))
    }

    pub(crate) fn sample_load(&self, cx: &Context) {
        let running = |process: Arc<Process>| {
            let signals = process.signals.lock(cx);
            signals
                .threads
                .iter()
                .filter(|thread| thread.report(self).activity == Activity::Running)
                .count()
        };
        let sample = self.family(cx).all().map(running).sum::<usize>() as u64 * LOAD_ONE;
        for (load, decay) in self.loads.iter().zip(LOAD_DECAYS) {
            let sum = load.load(Relaxed) * decay + sample * (LOAD_ONE - decay);
            load.store(sum / LOAD_ONE, Relaxed);
        }
    }
}
