//! What generated code, the runtime and the kernel use to carry a call. Services have no use for it.

use crate::system::ServiceId;
use crate::{
    AddressToken, Context, Error, Handle, Identity, Instant, Result, Sink, Source, Token, Wire,
};
use core::marker::PhantomData;
use core::sync::atomic::AtomicU64;
use mortise_abi::call::{Descriptor, Inbox, KERNEL_ENDPOINT, MAX_WORDS, TokenCell, origin, usage};

pub use crate::unit::{Member, Unit, keep};
pub use mortise_abi::call::Head;

/// `Ord::max`, in constants.
pub const fn larger(a: usize, b: usize) -> usize {
    if a > b { a } else { b }
}

/// What differs between placements. Where a method gives `None`, the unit asks the kernel instead.
pub trait Transport: Sync {
    /// Makes a call, and returns its status. `identity` counts only in the kernel's unit;
    /// elsewhere the kernel knows the root caller itself.
    ///
    /// # Safety
    ///
    /// `words` has room for the inputs and the outputs of `head`, `buffers` holds its
    /// descriptors, both are on the stack, and the caller may lend what they describe.
    unsafe fn call(
        &self,
        head: Head,
        words: *mut u64,
        buffers: *const Descriptor,
        identity: &Identity,
    ) -> u16;

    /// The word behind one of this unit's tokens.
    fn token_cell(&self, _token: Token) -> Option<&TokenCell> {
        None
    }

    /// The words of one of this unit's kernel objects.
    fn object_words(&self, _token: AddressToken) -> Option<&'static [AtomicU64]> {
        None
    }

    /// The monotonic clock, and what to add to it, modulo 2^64, for nanoseconds since 1970.
    fn clock(&self) -> Option<(Instant, u64)> {
        None
    }
}

/// A buffer on its way into a call.
#[repr(transparent)]
pub struct Lent<'a>(Descriptor, PhantomData<&'a ()>);

impl<'a> From<&'a [u8]> for Lent<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        Self(Descriptor { usage: usage::INLINE, ..Source::from(bytes).descriptor() }, PhantomData)
    }
}

impl<'a> From<Source<'a>> for Lent<'a> {
    #[inline]
    fn from(source: Source<'a>) -> Self {
        Self(source.descriptor(), PhantomData)
    }
}

impl<'a> From<Sink<'a>> for Lent<'a> {
    #[inline]
    fn from(sink: Sink<'a>) -> Self {
        Self(sink.descriptor(), PhantomData)
    }
}

#[inline(always)]
fn exchange<R: Wire, const WORDS: usize, const BUFFERS: usize>(
    transport: &(impl Transport + ?Sized),
    identity: &Identity,
    head: Head,
    words: &mut [u64; WORDS],
    buffers: &[Lent<'_>; BUFFERS],
) -> Result<R> {
    assert!(head.inputs() <= WORDS && head.outputs() <= WORDS && head.buffers() == BUFFERS);
    // SAFETY: the sizes were just checked, and a `Lent` is made only from a live borrow. The
    // kernel refuses arrays that are not on the stack.
    let status =
        unsafe { transport.call(head, words.as_mut_ptr(), buffers.as_ptr().cast(), identity) };
    Error::from_status(status)?;
    R::take(&words[..R::WORDS]).ok_or(Error::PROTO)
}

/// A service in another unit. It implements every interface, by calling.
#[derive(Clone, Copy, Debug)]
pub struct Remote(u8);

impl Remote {
    /// The service with this index on the board. Calls fail with `PERM` unless the manifest
    /// allows them.
    pub const fn new(service: u8) -> Self {
        Self(service)
    }

    pub(crate) const fn id(self) -> ServiceId {
        ServiceId(self.0)
    }

    #[doc(hidden)]
    #[inline(always)]
    pub fn call<R: Wire, const WORDS: usize, const BUFFERS: usize>(
        &self,
        cx: &Context,
        head: Head,
        words: &mut [u64; WORDS],
        buffers: &[Lent<'_>; BUFFERS],
    ) -> Result<R> {
        exchange(&**cx, &cx.caller.identity, head.to(self.0), words, buffers)
    }
}

/// A service that another may call. It is implemented for `dyn Interface`.
pub trait Peer {
    /// The service, unless it is in the caller's own unit.
    fn remote(&self) -> Option<Remote>;
}

/// The kernel, as a domain or a process sees it. It implements every kernel interface, by calling.
pub struct Link<T>(pub T);

impl<T: Transport> Link<T> {
    #[doc(hidden)]
    #[inline(always)]
    pub fn call<R: Wire, const WORDS: usize, const BUFFERS: usize>(
        &self,
        head: Head,
        words: &mut [u64; WORDS],
        buffers: &[Lent<'_>; BUFFERS],
    ) -> Result<R> {
        exchange(&self.0, &Identity::default(), head.to(KERNEL_ENDPOINT), words, buffers)
    }
}

impl<T: Transport> Transport for Link<T> {
    #[inline]
    unsafe fn call(
        &self,
        head: Head,
        words: *mut u64,
        buffers: *const Descriptor,
        identity: &Identity,
    ) -> u16 {
        // SAFETY: the contract is the same.
        unsafe { self.0.call(head, words, buffers, identity) }
    }

    #[inline]
    fn token_cell(&self, token: Token) -> Option<&TokenCell> {
        self.0.token_cell(token)
    }

    #[inline]
    fn object_words(&self, token: AddressToken) -> Option<&'static [AtomicU64]> {
        self.0.object_words(token)
    }

    #[inline]
    fn clock(&self) -> Option<(Instant, u64)> {
        self.0.clock()
    }
}

/// A call that has arrived. It holds a pointer, since only part of an inbox is initialised.
pub struct Request<'a>(*mut Inbox, PhantomData<&'a mut Inbox>);

impl<'a> Request<'a> {
    /// Wraps what the kernel delivered.
    ///
    /// # Safety
    ///
    /// The head of `inbox` is initialised, as are the words and descriptors that it counts, and
    /// nothing else writes to them for `'a`. Each descriptor of the unit's own memory is valid,
    /// for its usage, for `'a`.
    #[inline]
    pub unsafe fn new(inbox: *mut Inbox) -> Self {
        Self(inbox, PhantomData)
    }

    #[inline]
    fn head(&self) -> Head {
        // SAFETY: `new`'s caller vouched for the head.
        unsafe { (*self.0).head }
    }

    /// The index of the service that was called.
    #[inline]
    pub fn endpoint(&self) -> u8 {
        self.head().endpoint()
    }

    /// The head without its endpoint. It holds the message's sizes, so a match on it checks them.
    #[inline]
    pub fn method(&self) -> Head {
        self.head().to(0)
    }

    #[doc(hidden)]
    #[inline]
    pub fn words(&self, count: usize) -> &[u64] {
        assert!(count <= self.head().inputs());
        // SAFETY: `new`'s caller vouched for as many words as the head counts.
        unsafe { core::slice::from_raw_parts((&raw const (*self.0).words).cast(), count) }
    }

    #[doc(hidden)]
    #[inline(always)]
    pub fn buffer<B: Received<'a>>(&self, position: usize) -> Result<B> {
        assert!(position < self.head().buffers());
        // SAFETY: `new`'s caller vouched for the descriptors that the head counts.
        let descriptor = unsafe { (*self.0).buffers[position] };
        // SAFETY: and for what each describes, under its own usage.
        (descriptor.usage == B::USAGE)
            .then(|| unsafe { B::receive(descriptor) })
            .ok_or(Error::PROTO)
    }

    #[doc(hidden)]
    #[inline]
    pub fn answer<R: Wire>(self, answer: &R) -> Result<()> {
        assert!(R::WORDS <= MAX_WORDS);
        // SAFETY: the words are this request's alone, and are zeroed before they are borrowed.
        answer.put(unsafe {
            let words = (&raw mut (*self.0).words).cast::<u64>();
            words.write_bytes(0, R::WORDS);
            core::slice::from_raw_parts_mut(words, R::WORDS)
        });
        Ok(())
    }
}

/// A buffer as a callee takes it.
pub trait Received<'a> {
    /// The usage that the caller must have given it.
    const USAGE: u32;

    /// Wraps `descriptor`.
    ///
    /// # Safety
    ///
    /// It is valid for [`Received::USAGE`] for `'a`.
    unsafe fn receive(descriptor: Descriptor) -> Self;
}

impl<'a> Received<'a> for &'a [u8] {
    const USAGE: u32 = usage::INLINE;

    #[inline]
    unsafe fn receive(descriptor: Descriptor) -> Self {
        debug_assert_eq!(descriptor.origin, origin::OWN);
        // SAFETY: the kernel delivers inline bytes into the callee's own memory.
        unsafe {
            core::slice::from_raw_parts(descriptor.address as *const u8, descriptor.length as usize)
        }
    }
}

impl<'a> Received<'a> for Source<'a> {
    const USAGE: u32 = usage::READ;

    #[inline]
    unsafe fn receive(descriptor: Descriptor) -> Self {
        Self::new(descriptor.origin, descriptor.address, descriptor.length as usize)
    }
}

impl<'a> Received<'a> for Sink<'a> {
    const USAGE: u32 = usage::WRITE;

    #[inline]
    unsafe fn receive(descriptor: Descriptor) -> Self {
        Self::new(descriptor.origin, descriptor.address, descriptor.length as usize)
    }
}

/// The server side of an interface, implemented for `dyn Interface`.
pub trait Dispatch<S> {
    /// Whether `interface` is this one or one that it extends.
    fn serves(interface: u32) -> bool;

    /// Decodes `request`, calls `server` and encodes the answer.
    fn dispatch(server: &S, cx: &Context, request: Request<'_>) -> Result<()>;
}

/// Implemented for `dyn Interface`.
pub trait Named {
    /// What its heads have for [`Head::interface`].
    const ID: u32;
    /// Its own methods, without those that it inherits. A kernel interface lists none.
    const METHODS: &[Outline];
}

/// Shows a visitor each handle in a message's words, or gives `None` if they are not valid.
pub type Handles = fn(&[u64], &mut dyn FnMut(Handle)) -> Option<()>;

/// What a go-between must know of a method, to pass on calls whose handles it has to check.
#[derive(Clone, Copy)]
pub struct Outline {
    /// Its name in the trait.
    pub name: &'static str,
    /// Its head, with no endpoint.
    pub head: Head,
    /// The handles among its arguments.
    pub given: Handles,
    /// Those in its answer.
    pub returned: Handles,
}

/// The [`Handles`] of a message that is one `T`.
pub fn handles_in<T: Wire>(words: &[u64], visit: &mut dyn FnMut(Handle)) -> Option<()> {
    T::take(words).map(|value| value.handles(visit))
}
