//! OP-TEE's calls in registers: the fast ones, by which a driver learns what it has before it,
//! and the one that passes a message.

use mortise_secure::{FastCall, MAX_CALLS, Words};
use mortise_service::system::Aperture;

pub const CALL_WITH_ARG: u32 = 0x3200_0004;

pub const DONE: Words = Words(0, 0, 0, 0);
pub const BAD_ADDRESS: Words = Words(4, 0, 0, 0);
pub const BAD_COMMAND: Words = Words(5, 0, 0, 0);
const NOT_AVAILABLE: Words = Words(7, 0, 0, 0);

const CALLS_UID: u32 = 0xbf00_ff01;
const CALLS_REVISION: u32 = 0xbf00_ff03;
const GET_OS_UUID: u32 = 0xb200_0000;
const GET_OS_REVISION: u32 = 0xb200_0001;
const GET_SHM_CONFIG: u32 = 0xb200_0007;
const EXCHANGE_CAPABILITIES: u32 = 0xb200_0009;
const DISABLE_SHM_CACHE: u32 = 0xb200_000a;
const ENABLE_SHM_CACHE: u32 = 0xb200_000b;
const GET_THREAD_COUNT: u32 = 0xb200_000f;

const PROTOCOL_UID: Words = Words(0x384f_b3e0, 0xe7f8_11e3, 0xaf63_0002, 0xa5d5_c51b);
const MORTISE_UUID: Words = Words(0x6d0c_52e7, 0x91b4_4a38, 0x8f5e_27c1, 0xd3a9_604b);
const HAS_RESERVED_MEMORY: u32 = 1;
const TAKES_NULL_REFERENCES: u32 = 1 << 4;
const CACHED: u32 = 1;

/// The manifest has checked that `shared` lies below 4 GiB.
pub fn fast_calls(shared: Aperture) -> impl Iterator<Item = FastCall> {
    let version = |part: &str| part.parse().unwrap_or(0);
    let (major, minor) = (env!("CARGO_PKG_VERSION_MAJOR"), env!("CARGO_PKG_VERSION_MINOR"));
    let answers = [
        (CALLS_UID, PROTOCOL_UID),
        (CALLS_REVISION, Words(2, 0, 0, 0)),
        (GET_OS_UUID, MORTISE_UUID),
        (GET_OS_REVISION, Words(version(major), version(minor), 0, 0)),
        (GET_SHM_CONFIG, Words(0, shared.address as u32, shared.bytes as u32, CACHED)),
        (EXCHANGE_CAPABILITIES, Words(0, HAS_RESERVED_MEMORY | TAKES_NULL_REFERENCES, 0, 0)),
        // No buffer of the normal world's is ever kept, so the cache is always empty.
        (DISABLE_SHM_CACHE, NOT_AVAILABLE),
        (ENABLE_SHM_CACHE, DONE),
        (GET_THREAD_COUNT, Words(0, MAX_CALLS as u32, 0, 0)),
    ];
    answers.into_iter().map(|(function, answer)| FastCall { function, answer })
}
