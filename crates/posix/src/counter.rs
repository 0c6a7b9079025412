//! `eventfd`.

use crate::descriptors;
use crate::file::{Beacon, File, Object};
use crate::lock::Lock;
use linux_raw_sys::general as linux;
use mortise_service::{Error, Readiness, Result, Token};

const MOST: u64 = u64::MAX - 1;

pub struct Counter {
    is_semaphore: bool,
    state: Lock<(u64, Beacon)>,
}

fn readiness(count: u64) -> Readiness {
    let mut readiness = Readiness::empty();
    readiness.set(Readiness::READABLE, count > 0);
    readiness.set(Readiness::WRITABLE, count < MOST);
    readiness
}

pub fn create(count: u32, flags: u32) -> Result<i32> {
    if flags & !(linux::EFD_SEMAPHORE | linux::EFD_CLOEXEC | linux::EFD_NONBLOCK) != 0 {
        return Err(Error::INVAL);
    }
    let state = Lock::new((count.into(), Beacon::default()));
    let counter =
        Object::Counter(Counter { is_semaphore: flags & linux::EFD_SEMAPHORE != 0, state });
    descriptors::install(File::new(counter, linux::O_RDWR | flags & linux::O_NONBLOCK), flags)
}

impl Counter {
    pub fn token(&self) -> Result<Token> {
        let (count, beacon) = &mut *self.state.lock();
        beacon.token(readiness(*count))
    }

    pub fn read(&self, into: &mut [u8]) -> Result<usize> {
        let (into, (count, beacon)) = (into.first_chunk_mut(), &mut *self.state.lock());
        let into = into.ok_or(Error::INVAL)?;
        let taken = match *count {
            0 => return Err(Error::AGAIN),
            _ if self.is_semaphore => 1,
            all => all,
        };
        (*into, *count) = (taken.to_ne_bytes(), *count - taken);
        beacon.publish(readiness(*count)).map(|()| into.len())
    }

    pub fn write(&self, from: &[u8]) -> Result<usize> {
        let added = from.first_chunk().copied().map(u64::from_ne_bytes).filter(|&it| it <= MOST);
        let (count, beacon) = &mut *self.state.lock();
        let sum = count.checked_add(added.ok_or(Error::INVAL)?).filter(|&it| it <= MOST);
        *count = sum.ok_or(Error::AGAIN)?;
        beacon.publish(readiness(*count)).map(|()| size_of::<u64>())
    }
}
