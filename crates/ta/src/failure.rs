//! GlobalPlatform's result codes.

use core::fmt;
use core::num::NonZeroU32;
use mortise_service::{Error, Wire};

/// The result of a request to a trusted application.
pub type Result<T, E = Failure> = core::result::Result<T, E>;

/// A `TEEC_Result` other than success.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Failure(pub NonZeroU32);

macro_rules! failures {
    ($($name:ident = $code:literal,)*) => {
        impl Failure {$(
            #[doc = concat!("`TEE_ERROR_", stringify!($name), "`.")]
            pub const $name: Self = Self(NonZeroU32::new($code).unwrap());
        )*}
    };
}

failures! {
    GENERIC = 0xffff_0000, ACCESS_DENIED = 0xffff_0001, ACCESS_CONFLICT = 0xffff_0003,
    EXCESS_DATA = 0xffff_0004, BAD_PARAMETERS = 0xffff_0006, ITEM_NOT_FOUND = 0xffff_0008,
    NOT_SUPPORTED = 0xffff_000a, OUT_OF_MEMORY = 0xffff_000c, SECURITY = 0xffff_000f,
    SHORT_BUFFER = 0xffff_0010, TARGET_DEAD = 0xffff_3024, STORAGE_NO_SPACE = 0xffff_3041,
    CORRUPT_OBJECT = 0xf010_0001,
}

/// What a failed call to a service means to a client.
impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::PERM | Error::ACCES => Self::ACCESS_DENIED,
            Error::EXIST => Self::ACCESS_CONFLICT,
            Error::TOOBIG => Self::EXCESS_DATA,
            Error::INVAL => Self::BAD_PARAMETERS,
            Error::NOENT => Self::ITEM_NOT_FOUND,
            Error::NOMEM => Self::OUT_OF_MEMORY,
            Error::NOSPC => Self::STORAGE_NO_SPACE,
            Error::BADMSG => Self::CORRUPT_OBJECT,
            _ => Self::GENERIC,
        }
    }
}

impl From<mortise_fallible::OutOfMemory> for Failure {
    fn from(_: mortise_fallible::OutOfMemory) -> Self {
        Self::OUT_OF_MEMORY
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#010x}", self.0)
    }
}

impl Wire for Failure {
    const WORDS: usize = 1;

    fn put(&self, words: &mut [u64]) {
        self.0.get().put(words);
    }

    fn take(words: &[u64]) -> Option<Self> {
        NonZeroU32::new(u32::take(words)?).map(Self)
    }
}
