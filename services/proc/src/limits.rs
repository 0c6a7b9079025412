//! A process's resource limits. Only that on processes is enforced here.

use mortise_interfaces::processes::{Credentials, Limit, Pid, Privileges, Resource};
use mortise_service::{Error, Result};

const CORE_BYTES: Resource = Resource(4);
const LOCKED_BYTES: Resource = Resource(8);
const MESSAGE_QUEUE_BYTES: Resource = Resource(12);

/// The most descriptors that even root can allow itself: Linux's `fs.nr_open`.
const MAX_OPEN_FILES: u64 = 1 << 20;
/// Linux allows a user one process for each this many frames of the machine.
const FRAMES_PER_PROCESS: u64 = 64;

#[derive(Clone, Copy)]
pub struct Limits([Limit; Resource::COUNT]);

impl Limits {
    /// Those that Linux gives its first process, on a machine with so many `frames`.
    pub fn new(frames: u64) -> Self {
        let processes = (frames / FRAMES_PER_PROCESS).min(Pid::END.0.into());
        Self(core::array::from_fn(|index| {
            let (soft, hard) = match Resource(index as u32) {
                Resource::STACK_BYTES => (8 << 20, Limit::INFINITY),
                CORE_BYTES => (0, Limit::INFINITY),
                Resource::PROCESSES | Resource::PENDING_SIGNALS => (processes, processes),
                Resource::OPEN_FILES => (1024, 4096),
                LOCKED_BYTES => (8 << 20, 8 << 20),
                MESSAGE_QUEUE_BYTES => (819_200, 819_200),
                Resource::NICE | Resource::FIXED_PRIORITY => (0, 0),
                _ => (Limit::INFINITY, Limit::INFINITY),
            };
            Limit { soft, hard }
        }))
    }

    pub fn get(&self, resource: Resource) -> Result<Limit> {
        self.0.get(resource.0 as usize).copied().ok_or(Error::INVAL)
    }

    pub fn set(&mut self, resource: Resource, new: Limit, caller: &Credentials) -> Result<()> {
        let limit = self.0.get_mut(resource.0 as usize).ok_or(Error::INVAL)?;
        if new.soft > new.hard {
            return Err(Error::INVAL);
        }
        let is_absurd = resource == Resource::OPEN_FILES && new.hard > MAX_OPEN_FILES;
        if is_absurd || (new.hard > limit.hard && !caller.has(Privileges::SYS_RESOURCE)) {
            return Err(Error::PERM);
        }
        *limit = new;
        Ok(())
    }
}
