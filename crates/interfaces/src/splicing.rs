//! Reading a pipe in two steps, so that data leaves it only once another file has accepted it.

use mortise_service::{Context, Handle, Result, Sink, interface};

/// What `splice` and `tee` need of a pipe's reading end.
#[interface]
pub trait Splicing {
    /// Answers as [`Stream::read`](crate::stream::Stream::read) does, but leaves the data there.
    fn peek(&self, cx: &Context, file: Handle, into: Sink<'_>) -> Result<usize>;

    /// Like [`Splicing::peek`], and if there is data, keeps it from other readers until
    /// [`Splicing::settle`]. To them the pipe seems empty meanwhile.
    fn borrow(&self, cx: &Context, file: Handle, into: Sink<'_>) -> Result<usize>;

    /// Ends a loan, and drops the first `count` bytes, or as many as there are.
    fn settle(&self, cx: &Context, file: Handle, count: usize) -> Result<()>;
}
