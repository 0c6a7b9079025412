//! The one error type of calls and kernel requests.

use core::fmt;
use core::num::NonZeroU64;

/// The result of a call.
pub type Result<T, E = Error> = core::result::Result<T, E>;

/// Why a call failed: a Linux error number, or the death of the callee.
// It fills a word, so that a `Result` never splits the words of its value around it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Error(NonZeroU64);

macro_rules! errors {
    ($($name:ident = $number:literal,)*) => {
        impl Error {
            $(
                #[doc = concat!("Linux's error number ", $number, ".")]
                pub const $name: Self = Self::new($number);
            )*

            fn name(self) -> Option<&'static str> {
                match self {
                    $(Self::$name => Some(concat!("E", stringify!($name))),)*
                    Self::RESTARTED_UNDELIVERED => Some("peer restarted before the request reached it"),
                    Self::RESTARTED_DELIVERED => Some("peer restarted while it served the request"),
                    _ => None,
                }
            }
        }
    };
}

errors! {
    PERM = 1, NOENT = 2, SRCH = 3, INTR = 4, IO = 5, NXIO = 6, TOOBIG = 7, NOEXEC = 8, BADF = 9,
    CHILD = 10, AGAIN = 11, NOMEM = 12, ACCES = 13, FAULT = 14, NOTBLK = 15, BUSY = 16, EXIST = 17,
    XDEV = 18, NODEV = 19, NOTDIR = 20, ISDIR = 21, INVAL = 22, NFILE = 23, MFILE = 24, NOTTY = 25,
    TXTBSY = 26, FBIG = 27, NOSPC = 28, SPIPE = 29, ROFS = 30, MLINK = 31, PIPE = 32, DOM = 33,
    RANGE = 34, DEADLK = 35, NAMETOOLONG = 36, NOLCK = 37, NOSYS = 38, NOTEMPTY = 39, LOOP = 40,
    NOMSG = 42, IDRM = 43, NODATA = 61, PROTO = 71, BADMSG = 74, OVERFLOW = 75, BADFD = 77,
    LIBBAD = 80, NOTSOCK = 88, DESTADDRREQ = 89, MSGSIZE = 90, PROTOTYPE = 91, NOPROTOOPT = 92,
    PROTONOSUPPORT = 93, SOCKTNOSUPPORT = 94, OPNOTSUPP = 95, PFNOSUPPORT = 96, AFNOSUPPORT = 97,
    ADDRINUSE = 98, ADDRNOTAVAIL = 99, NETDOWN = 100, NETUNREACH = 101, CONNABORTED = 103,
    CONNRESET = 104, NOBUFS = 105, ISCONN = 106, NOTCONN = 107, TOOMANYREFS = 109, TIMEDOUT = 110,
    CONNREFUSED = 111, HOSTDOWN = 112, HOSTUNREACH = 113, ALREADY = 114, INPROGRESS = 115,
    STALE = 116, UCLEAN = 117, DQUOT = 122, CANCELED = 125, OWNERDEAD = 130,
}

impl Error {
    /// The callee is down, or the handle comes from an instance that died. Nothing was done.
    pub const RESTARTED_UNDELIVERED: Self = Self::new(0x1000);
    /// The callee died after the request reached it, so the request may have taken effect.
    pub const RESTARTED_DELIVERED: Self = Self::new(0x1001);

    /// The error numbered `number`, which must not be zero. Linux's numbers end at 4095.
    pub const fn new(number: u16) -> Self {
        Self(NonZeroU64::new(number as u64).expect("zero is not an error"))
    }

    /// Whether the callee died.
    pub const fn is_restart(self) -> bool {
        matches!(self, Self::RESTARTED_UNDELIVERED | Self::RESTARTED_DELIVERED)
    }

    /// The number that a Linux program is given. What Linux has no number for is `EIO`.
    pub const fn errno(self) -> u16 {
        if self.status() < 0x1000 { self.status() } else { Self::IO.status() }
    }

    /// The status word that carries this error across a reply.
    #[inline]
    pub const fn status(self) -> u16 {
        self.0.get() as u16
    }

    /// The status word that carries `result` across a reply.
    #[inline]
    pub fn to_status(result: Result<()>) -> u16 {
        result.map_or_else(Self::status, |()| 0)
    }

    /// The inverse of [`Error::to_status`].
    #[inline]
    pub fn from_status(status: u16) -> Result<()> {
        NonZeroU64::new(status as u64).map_or(Ok(()), |number| Err(Self(number)))
    }
}

impl From<mortise_fallible::OutOfMemory> for Error {
    fn from(_: mortise_fallible::OutOfMemory) -> Self {
        Self::NOMEM
    }
}

/// Formatting into a `mortise_fallible::Vec` fails only for lack of memory.
impl From<fmt::Error> for Error {
    fn from(_: fmt::Error) -> Self {
        Self::NOMEM
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => f.write_str(name),
            None => write!(f, "error {}", self.0),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl core::error::Error for Error {}
