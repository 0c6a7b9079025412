//! What `splice`, `tee` and edge-triggered waiters need of a pipe.

use super::{Pipe, reads};
use crate::Server;
use mortise_interfaces::splicing::Splicing;
use mortise_service::{Context, Error, Handle, Readiness, Result, Sink};

impl Pipe {
    /// Tells the ends that are readable already that more is arriving. For them it is an edge.
    pub(super) fn announce_arrival(&self, cx: &Context) {
        for member in self.members.iter().filter(|end| end.published.contains(Readiness::READABLE))
        {
            cx.publish(member.token, member.published);
        }
    }

    fn peek(&mut self, cx: &Context, into: Sink<'_>) -> Result<usize> {
        if into.is_empty() || !self.is_readable() {
            return self.read(cx, into);
        }
        Some(self.contents.peek(cx, into)).filter(|&count| count > 0).ok_or(Error::FAULT)
    }
}

impl Server {
    fn as_reader<T>(
        &self,
        cx: &Context,
        file: Handle,
        act: impl FnOnce(&mut Pipe) -> Result<T>,
    ) -> Result<T> {
        self.with_pipe(
            cx,
            file,
            |end, pipe| if reads(end.direction) { act(pipe) } else { Err(Error::BADF) },
        )
    }
}

impl Splicing for Server {
    fn peek(&self, cx: &Context, file: Handle, into: Sink<'_>) -> Result<usize> {
        self.as_reader(cx, file, |pipe| pipe.peek(cx, into))
    }

    fn borrow(&self, cx: &Context, file: Handle, into: Sink<'_>) -> Result<usize> {
        self.as_reader(cx, file, |pipe| {
            let count = pipe.peek(cx, into)?;
            pipe.is_lent |= count > 0;
            pipe.publish(cx);
            Ok(count)
        })
    }

    fn settle(&self, cx: &Context, file: Handle, count: usize) -> Result<()> {
        self.as_reader(cx, file, |pipe| {
            pipe.contents.discard(count.min(pipe.contents.len()));
            pipe.is_lent = false;
            pipe.publish(cx);
            Ok(())
        })
    }
}
