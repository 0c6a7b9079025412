//! The memory of sockets: who is charged for it, and the buffers that hold their bytes.

mod account;
mod queue;

pub use account::{Account, Charge};
pub use queue::Queue;

use crate::Call;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;
use mortise_fallible::{Arc, HashMap, Vec};
use mortise_service::{Context, Error, Mutex, PAGE_BYTES, Result};

/// The most that sockets hold on any machine, which leaves room in the service's heap.
const MAX_TOTAL_BYTES: usize = 256 << 20;

/// The size of the smallest buffer. Each of the others is twice the one before.
const SMALLEST_BYTES: usize = 2 << 10;
const SIZES: usize = 7;

const SHELVES: usize = 8;
/// The most that a shelf keeps.
const SHELF_BYTES: usize = 4 << 20;

/// The greatest [`Memory::queue_bytes`].
const MAX_QUEUE_BYTES: usize = 8 << 20;

/// Bytes whose contents are left over from an earlier use.
pub type Buffer = Vec<u8>;

pub struct Memory {
    /// The most that waits in one place at nobody's charge: for a link, a neighbour or a fragment.
    pub queue_bytes: usize,
    total: Arc<Account>,
    users: Mutex<HashMap<u32, Arc<Account>>>,
    shelves: [Mutex<Spares>; SHELVES],
    next_shelf: AtomicUsize,
}

/// Buffers that are kept for the next user, since a new one has to be zeroed.
#[derive(Default)]
struct Spares {
    by_size: [Vec<Buffer>; SIZES],
    bytes: usize,
}

/// One of several stores of spare buffers, so that cores seldom meet at one.
#[derive(Clone, Copy)]
pub struct Shelf(u8);

impl Memory {
    /// Sockets may have a quarter of the machine.
    pub fn new(cx: &Context) -> Result<Self> {
        let limit = (cx.frame_counts().total as usize * PAGE_BYTES / 4).min(MAX_TOTAL_BYTES);
        Ok(Self {
            queue_bytes: (limit / 8).min(MAX_QUEUE_BYTES),
            total: Account::whole(limit)?,
            users: Mutex::default(),
            shelves: Default::default(),
            next_shelf: 0.into(),
        })
    }

    /// The account of the calling user.
    pub fn account(&self, cx: &Context) -> Result<Arc<Account>> {
        let (user, mut users) = (cx.caller.identity.user, self.users.lock(cx));
        if let Some(account) = users.get(&user) {
            return Ok(account.clone());
        }
        users.retain(|_, account| !Arc::is_unique(account));
        let account = Account::of_user(&self.total, user)?;
        users.insert(user, account.clone())?;
        Ok(account)
    }

    /// Each shelf in turn.
    pub fn next_shelf(&self) -> Shelf {
        Shelf(self.next_shelf.fetch_add(1, Relaxed) as u8)
    }
}

/// The size of the buffer that holds `bytes`.
fn buffer_size(bytes: usize) -> usize {
    bytes.max(SMALLEST_BYTES).next_power_of_two()
}

impl Spares {
    fn of_size(&mut self, size: usize) -> Option<&mut Vec<Buffer>> {
        self.by_size.get_mut((size / SMALLEST_BYTES).trailing_zeros() as usize)
    }
}

impl Shelf {
    /// The one for buffers that this thread needs for a moment.
    pub fn of_thread(cx: &Context) -> Self {
        Self(cx.caller.thread as u8)
    }

    fn spares<'a>(self, call: &Call<'a>) -> &'a Mutex<Spares> {
        &call.net.memory.shelves[usize::from(self.0) % SHELVES]
    }

    /// A buffer of at least `bytes`, which are at most 128 KiB.
    pub fn take(self, call: &Call, bytes: usize) -> Result<Buffer> {
        let (size, mut spares) = (buffer_size(bytes), self.spares(call).lock(call.cx));
        if let Some(buffer) = spares.of_size(size).ok_or(Error::MSGSIZE)?.pop() {
            spares.bytes -= size;
            return Ok(buffer);
        }
        drop(spares);
        let mut buffer = Buffer::new();
        buffer.resize_with(size, || 0)?;
        Ok(buffer)
    }

    /// Keeps a buffer that came from any shelf, or frees it.
    pub fn put(self, call: &Call, buffer: Buffer) {
        let (size, mut spares) = (buffer.len(), self.spares(call).lock(call.cx));
        if spares.bytes + size <= SHELF_BYTES.min(call.net.memory.queue_bytes / 2)
            && spares.of_size(size).is_some_and(|all| all.push(buffer).is_ok())
        {
            spares.bytes += size;
        }
    }
}

impl Call<'_> {
    /// Lends `act` exactly `bytes` of a buffer.
    pub(crate) fn with_buffer<T>(
        &self,
        bytes: usize,
        act: impl FnOnce(&mut [u8]) -> Result<T>,
    ) -> Result<T> {
        let shelf = Shelf::of_thread(self.cx);
        let mut buffer = shelf.take(self, bytes)?;
        let outcome = act(&mut buffer[..bytes]);
        shelf.put(self, buffer);
        outcome
    }
}
