//! What a thread or a core has used. A call runs on its caller's thread, so whatever services do
//! for a program is in that program's account.

use core::time::Duration;
use mortise_service::programs::CpuTime;

/// Time on a core. The total is exact, and timer ticks sample how much of it was a program's.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    total_ns: u64,
    energy_nj: u64,
    ticks: u64,
    program_ticks: u64,
    /// What was last reported as the program's and the system's, so that neither ever goes back.
    reported: (u64, u64),
}

impl Usage {
    pub const ZERO: Self =
        Self { total_ns: 0, energy_nj: 0, ticks: 0, program_ticks: 0, reported: (0, 0) };

    #[inline]
    pub fn charge(&mut self, time_ns: u64, energy_nj: u64) {
        self.total_ns += time_ns;
        self.energy_nj += energy_nj;
    }

    /// Counts a tick, which found the program running `program_ticks` times: once or not.
    pub fn sample(&mut self, program_ticks: u64) {
        self.ticks += 1;
        self.program_ticks += program_ticks;
    }

    pub fn report(&mut self) -> CpuTime {
        let (user, system) = self.reported;
        let sampled = (u128::from(self.total_ns) * u128::from(self.program_ticks))
            .checked_div(self.ticks.into());
        let user =
            sampled.map_or(self.total_ns, |ns| ns as u64).clamp(user, self.total_ns - system);
        self.reported = (user, self.total_ns - user);
        CpuTime {
            user: Duration::from_nanos(user),
            system: Duration::from_nanos(self.total_ns - user),
            energy_nj: self.energy_nj,
        }
    }
}
