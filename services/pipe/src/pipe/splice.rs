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
}

impl Splicing for Server {
    fn peek(&self, cx: &Context, file: Handle, into: Sink<'_>) -> Result<usize> {
        self.with_pipe(cx, file, |end, pipe| {
            if !reads(end.direction) {
                Err(Error::BADF)
            } else if into.is_empty() || pipe.contents.len() == 0 {
                pipe.read(cx, into)
            } else {
                Some(pipe.contents.peek(cx, into)).filter(|&count| count > 0).ok_or(Error::FAULT)
            }
        })
    }

    fn discard(&self, cx: &Context, file: Handle, count: usize) -> Result<()> {
        self.with_pipe(cx, file, |end, pipe| {
            if !reads(end.direction) {
                return Err(Error::BADF);
            }
            pipe.contents.discard(count.min(pipe.contents.len()));
            pipe.publish(cx);
            Ok(())
        })
    }
}
