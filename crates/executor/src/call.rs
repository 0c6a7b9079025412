//! Turns an ordinary call to a service into one through the queue.
//!
//! The call is written once, against the service's interface, and run twice. The first time its
//! transport puts the message in a slot and fails. The second time it gives what the slot has then.

use crate::queue::{self, Owner, Ticket};
use alloc::boxed::Box;
use core::future::poll_fn;
use core::sync::atomic::Ordering::Relaxed;
use core::task::Poll;
use core::time::Duration;
use mortise_abi::call::Descriptor;
use mortise_native::word_of;
use mortise_service::glue::{Head, Link, Transport};
use mortise_service::{Caller, Context, Error, Identity, Result, Token};

/// How often a call is repeated that the runner cannot park, as its service is in the kernel.
const RETRY: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
enum Pass {
    Ask,
    Answer,
}

/// It is told the slot and the pass in place of an identity, which a program does not state.
struct Slots;

impl Transport for Slots {
    unsafe fn call(
        &self,
        head: Head,
        words: *mut u64,
        buffers: *const Descriptor,
        told: &Identity,
    ) -> u16 {
        let slot = queue::slot(told.client);
        // SAFETY: the caller vouches for both arrays.
        let (words, buffers) = unsafe {
            let words = core::slice::from_raw_parts_mut(words, head.inputs().max(head.outputs()));
            (words, core::slice::from_raw_parts(buffers, head.buffers()))
        };
        if told.user == Pass::Answer as u32 {
            words.iter_mut().zip(&slot.words).for_each(|(to, from)| *to = from.load(Relaxed));
            return slot.status.load(Relaxed) as u16;
        }
        slot.head.store(head.0, Relaxed);
        slot.words.iter().zip(words).for_each(|(to, from)| to.store(*from, Relaxed));
        let described = buffers.iter().flat_map(|it| [it.usage.into(), it.address, it.length]);
        slot.buffers.iter().zip(described).for_each(|(to, from)| to.store(from, Relaxed));
        Error::INPROGRESS.status()
    }
}

/// Makes exactly one call, and lends only what its second argument owns.
type Make<S, T> = fn(&Context, &mut S) -> Result<T>;

/// A call that has a slot. Its state is on the heap, and stays there until the call has completed.
struct Flight<S, T> {
    ticket: Ticket,
    state: Box<S>,
    make: Make<S, T>,
}

impl<S, T> Flight<S, T> {
    fn run(&mut self, pass: Pass) -> Result<T> {
        let identity =
            Identity { client: self.ticket.number(), user: pass as u32, ..Identity::default() };
        let cx = Context::new(&Link(Slots), Caller { identity, ..Caller::default() });
        (self.make)(&cx, &mut self.state)
    }
}

/// Cancels a flight that is dropped before it has been answered.
struct Guard<S: Send + 'static, T: 'static>(Option<Flight<S, T>>);

impl<S: Send + 'static, T: 'static> Drop for Guard<S, T> {
    fn drop(&mut self) {
        let Some(mut flight) = self.0.take() else { return };
        queue::cancel(flight.ticket.number());
        let mut owner = flight.ticket.owner().lock();
        // The answer may own something, so it is taken and dropped.
        let mut finish = move || drop(flight.run(Pass::Answer));
        if owner.is_some() {
            *owner = Some(Owner::Executor(Box::new(finish)));
        } else {
            drop(owner);
            finish();
        }
    }
}

/// Makes the call, again and again while it would block on `token`, and gives `state` back.
pub async fn call<S: Send + 'static, T: 'static>(
    token: Option<Token>,
    state: S,
    make: Make<S, T>,
) -> Result<(S, T)> {
    let mut flight = Flight { ticket: Ticket::take()?, state: Box::new(state), make };
    let owner = flight.ticket.owner();
    queue::slot(flight.ticket.number()).token.store(token.map_or(0, word_of), Relaxed);
    loop {
        drop(flight.run(Pass::Ask));
        let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        flight.ticket.submit(waker);
        let mut guard = Guard(Some(flight));
        flight = poll_fn(|cx| match &mut *owner.lock() {
            Some(Owner::Task(waker)) => {
                waker.clone_from(cx.waker());
                Poll::Pending
            }
            _ => guard.0.take().map_or(Poll::Pending, Poll::Ready),
        })
        .await;
        match flight.run(Pass::Answer) {
            Ok(answer) => return Ok((*flight.state, answer)),
            // Its task is still here, so it was cancelled for a signal.
            Err(Error::CANCELED) => return Err(Error::INTR),
            Err(Error::AGAIN | Error::INPROGRESS | Error::ALREADY) if token.is_some() => {}
            Err(error) => return Err(error),
        }
        crate::sleep(RETRY).await;
    }
}
