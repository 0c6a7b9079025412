//! Reading a pipe in two steps, so that data leaves it only once another file has accepted it.

use mortise_service::{Context, Handle, Result, Sink, interface};

/// What `splice` and `tee` need of a pipe's reading end.
#[interface]
pub trait Splicing {
    /// Answers as [`Stream::read`](crate::stream::Stream::read) does, but leaves the data there.
    fn peek(&self, cx: &Context, file: Handle, into: Sink<'_>) -> Result<usize>;

    /// Drops the first `count` bytes, or as many as there are.
    fn discard(&self, cx: &Context, file: Handle, count: usize) -> Result<()>;
}
