//! Random bytes: ChaCha20 streams, seeded at boot and again every few seconds.

use crate::task::Task;
use crate::user::UserAddr;
use crate::{NAME, Server};
use chacha20::ChaCha20Rng;
use chacha20::rand_core::{Rng, SeedableRng};
use mortise_fallible::Vec;
use mortise_service::programs::Programs;
use mortise_service::{Context, Mutex, Result};

/// The most that one syscall returns, as on Linux.
const MAX_REQUEST_BYTES: usize = 0x7fff_f000;

/// Each thread keeps to one stream, so that unrelated programs seldom want the same.
const STREAMS: usize = 16;

pub struct Generator(Vec<Mutex<ChaCha20Rng>>);

impl Generator {
    pub fn new(cx: &Context, programs: &dyn Programs) -> Result<Self> {
        let seed = programs.entropy().unwrap_or_else(|| {
            cx.log(NAME, format_args!("no source of entropy: random numbers can be guessed"));
            let mut seed = [0; 32];
            seed[..16].copy_from_slice(&cx.date().as_nanos().to_le_bytes());
            seed
        });
        let mut keys = ChaCha20Rng::from_seed(seed);
        Ok(Self(Vec::collect((0..STREAMS).map(|_| Mutex::new(ChaCha20Rng::from_rng(&mut keys))))?))
    }

    /// Takes each key from its stream, from the machine and from the time. What came before
    /// cannot be had from the new key, and what follows cannot be had from the old.
    pub fn reseed(&self, cx: &Context, programs: &dyn Programs) {
        let (fresh, time) = (programs.entropy().unwrap_or_default(), cx.now().0.to_le_bytes());
        for stream in &self.0 {
            let (mut stream, mut seed) = (stream.lock(cx), [0; 32]);
            stream.fill_bytes(&mut seed);
            for source in [&fresh[..], &time] {
                seed.iter_mut().zip(source).for_each(|(byte, other)| *byte ^= other);
            }
            *stream = ChaCha20Rng::from_seed(seed);
        }
    }
}

impl Server {
    pub(crate) fn random_bytes(&self, cx: &Context, into: &mut [u8]) {
        self.random.0[cx.caller.thread as usize % STREAMS].lock(cx).fill_bytes(into);
    }
}

impl Task {
    /// Fills the program's `buffer` with random bytes, and returns how many. A signal or a bad
    /// page cuts a long request short.
    pub fn read_random(&self, buffer: UserAddr, length: usize) -> Result<usize> {
        let (length, mut done) = (length.min(MAX_REQUEST_BYTES), 0);
        let mut piece = [0; 512];
        while done < length {
            let piece = &mut piece[..(length - done).min(512)];
            self.shim.random_bytes(&self.cx, piece);
            match self.write_bytes(buffer.offset(done), piece) {
                Ok(()) => done += piece.len(),
                Err(error) if done == 0 => return Err(error),
                Err(_) => break,
            }
            if done < length && self.has_signal() {
                break;
            }
        }
        Ok(done)
    }
}
