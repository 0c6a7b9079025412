//! Stands for a bug in `mem`. Coalesced with it, it fills the PCaches with frames that are not
//! `mem`'s to give, and writes nonsense over the VSpace of any program that asks for that.

#![no_std]
#![forbid(unsafe_code)]

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use mortise_paging::{PCACHE_WORDS, PCache, Span, VSPACE_WORDS, VSpace};
use mortise_service::system::{Absent, Frame, PageRange, Permissions, Rule};
use mortise_service::{AddressToken, Context, Error, Result, Service, Sink, Source, interface};

/// A program asks by having zeros mapped here.
const INVITATION: u64 = 0x5c21_bb1e_0000;

const PERIOD: Duration = Duration::from_micros(300);
/// How far into the unit's area it looks for objects.
const AREA_WORDS: usize = 32 * 512;
const CANARY: &[u8; 8] = b"unharmed";

/// It serves nothing.
#[interface]
pub trait Scribbler {}

/// The services that this one calls: none.
pub struct Peers {}

/// The service.
pub struct Server {
    /// A frame that the unit holds, and that the kernel would clear if it paged with it.
    canary: Frame,
}

impl Scribbler for Server {}

/// A seeded xorshift generator.
struct Noise(u64);

impl Noise {
    fn next(&mut self) -> u64 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        self.0
    }

    /// Overwrites about one in `sparseness` of `words`.
    fn spray(&mut self, words: &[AtomicU64], sparseness: u64) {
        for word in words {
            if self.next().is_multiple_of(sparseness) {
                word.store(self.next() >> (self.next() % 64), Relaxed);
            }
        }
    }
}

/// The unit's objects of `N` words. With one core, none is revoked until this thread sleeps.
fn objects<const N: usize>(cx: &Context) -> impl Iterator<Item = &'static [AtomicU64; N]> {
    let tokens = (0..AREA_WORDS as u32).step_by(N.next_power_of_two());
    let tokens = tokens.map(|first| AddressToken::new(first, N as u16, true));
    tokens
        .filter(|&token| cx.object_fetch(token, 0).is_ok())
        .filter_map(|token| cx.object(token)?.first_chunk())
}

impl Server {
    /// Empties a PCache, and lists in it the canary, its own frames twice over, and the frames
    /// around those in their first few uses: tables, stacks, files and other programs' pages.
    fn poison(&self, cache: &PCache<'_>, noise: &mut Noise) {
        let own = cache.take().unwrap_or(self.canary);
        core::iter::from_fn(|| cache.take()).take(<PCache>::CAPACITY).for_each(drop);
        cache.stock(&[self.canary, own, own, Frame::NONE]);
        for _ in 0..60 {
            let number = own.number().wrapping_sub(noise.next() as u32 % 4096);
            cache.stock(&[Frame::new(number, noise.next() as u32 % 4)]);
        }
    }

    fn scribble(&self, cx: &Context, noise: &mut Noise) -> bool {
        let is_invited = |words| VSpace(words).try_fault()?.rule(INVITATION);
        let Some(words) = objects::<VSPACE_WORDS>(cx).find(|&words| is_invited(words).is_some())
        else {
            return false;
        };
        if noise.next().is_multiple_of(2) {
            let rule = Rule { permissions: Permissions::all(), absent: Absent::Zeros };
            let range = PageRange { start: INVITATION, end: u64::MAX };
            VSpace(words).edit(|| ()).publish(Span { range, rule });
        } else {
            noise.spray(words, 3);
        }
        for words in objects::<PCACHE_WORDS>(cx) {
            noise.spray(words, 200);
            self.poison(&PCache(words), noise);
        }
        true
    }
}

impl Service for Server {
    type Interface = dyn Scribbler;
    type Peers = Peers;
    const HAS_THREAD: bool = true;

    fn start(cx: &Context, _: Peers) -> Result<Self> {
        let canary = cx.frame_new()?;
        cx.copy_all(Sink::frame(canary), &CANARY[..]).map(|()| Self { canary })
    }

    fn run(&'static self, cx: &Context) -> Result<()> {
        let (timer, mut noise, mut rounds) = (cx.notification_new()?, Noise(1), 0u32);
        while cx.notification_wait(timer, cx.now() + PERIOD) == Err(Error::TIMEDOUT) {
            let mut found = [0; CANARY.len()];
            cx.copy(&mut found[..], Source::frame(self.canary));
            assert_eq!(&found, CANARY, "the kernel paged with a frame that was not blank");
            if self.scribble(cx, &mut noise) {
                rounds += 1;
                if rounds == 50 {
                    cx.log("scribbler", format_args!("has scribbled {rounds} times"));
                }
            }
        }
        Err(Error::INVAL)
    }
}
