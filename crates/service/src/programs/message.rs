//! A call that a program has composed in its own memory, in the form that services use.

use crate::glue::{Dispatch, Head, Request};
use crate::{Context, Error, Remote, Result};
use mortise_abi::call::{Descriptor, Inbox, MAX_BUFFERS, MAX_WORDS, origin, usage};
use zerocopy::IntoBytes;

/// Where in a program the parts of a call are.
#[derive(Clone, Copy, Debug)]
pub struct Parts {
    /// The call's head. Its endpoint means nothing here.
    pub head: Head,
    /// The address of the arguments.
    pub words: u64,
    /// The address of the descriptors.
    pub buffers: u64,
}

/// A copy of a program's call. Whatever the program wrote, its buffers are in the program's memory.
pub struct Message(Inbox);

impl Message {
    /// Copies a call in, with `read`, which fills a slice from an address of the program.
    pub fn fetch(
        cx: &Context,
        Parts { head, words, buffers }: Parts,
        read: impl Fn(u64, &mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        if head.inputs().max(head.outputs()) > MAX_WORDS || head.buffers() > MAX_BUFFERS {
            return Err(Error::PROTO);
        }
        let mut inbox = Inbox {
            head: head.to(0),
            caller: cx.caller,
            room: [0; 2],
            words: [0; MAX_WORDS],
            buffers: [Descriptor::default(); MAX_BUFFERS],
        };
        read(words, inbox.words[..head.inputs()].as_mut_bytes())?;
        let mut described = [[0u64; 3]; MAX_BUFFERS];
        let described = &mut described[..head.buffers()];
        read(buffers, described.as_mut_bytes())?;
        for (buffer, &mut [kind, address, length]) in inbox.buffers.iter_mut().zip(described) {
            *buffer = Descriptor { usage: kind as u32, origin: origin::PROGRAM, address, length };
        }
        Ok(Self(inbox))
    }

    /// The head, without an endpoint.
    pub fn method(&self) -> Head {
        self.0.head
    }

    /// The arguments, until the call has been made.
    pub fn arguments(&self) -> &[u64] {
        &self.0.words[..self.0.head.inputs()]
    }

    /// The answer, once the call has succeeded.
    pub fn answer(&self) -> &[u64] {
        &self.0.words[..self.0.head.outputs()]
    }

    /// Makes the call to `callee`. One that fails can be made again.
    pub fn forward(&mut self, cx: &Context, callee: Remote) -> Result<()> {
        let Inbox { head, words, buffers, .. } = &mut self.0;
        let (head, identity) = (head.to(callee.id().0), &cx.caller.identity);
        // SAFETY: `fetch` bounded the counts, and the kernel checks each range of a program.
        Error::from_status(unsafe { cx.call(head, words.as_mut_ptr(), buffers.as_ptr(), identity) })
    }

    /// Has `server` answer it as interface `I`, none of whose methods can take an inline slice.
    pub fn serve<I: Dispatch<S> + ?Sized, S>(&mut self, cx: &Context, server: &S) -> Result<()> {
        if self.0.buffers.iter().any(|buffer| buffer.usage == usage::INLINE) {
            return Err(Error::PROTO);
        }
        // SAFETY: all of the inbox is initialised, and no descriptor is of this unit's memory.
        I::dispatch(server, cx, unsafe { Request::new(&raw mut self.0) })
    }
}
