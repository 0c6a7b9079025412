//! Extended attributes.

use super::{Answer, Lookup, View};
use crate::volumes::Expect;
use mortise_service::{Context, Result, Sink, Source, interface};

/// The longest value, and the longest list of names.
pub const MAX_XATTR_BYTES: usize = 64 << 10;

/// The attributes `user.*`, `trusted.*` and `security.*` of the file at a path. Any other name gives
/// `OPNOTSUPP`. A call that fails with `FAULT` has changed nothing.
#[interface]
pub trait Xattrs {
    /// Returns the length of a value, and copies it unless `into` is empty. It fails with `NODATA`,
    /// or with `RANGE` if the value does not fit.
    fn get_xattr(
        &self,
        cx: &Context,
        view: View,
        path: &[u8],
        lookup: Lookup,
        name: &[u8],
        into: Sink<'_>,
    ) -> Result<Answer<usize>>;

    /// The same for the names that the caller may see, each followed by a NUL.
    fn list_xattrs(
        &self,
        cx: &Context,
        view: View,
        path: &[u8],
        lookup: Lookup,
        into: Sink<'_>,
    ) -> Result<Answer<usize>>;

    /// Sets a value.
    #[allow(clippy::too_many_arguments)]
    fn set_xattr(
        &self,
        cx: &Context,
        view: View,
        path: &[u8],
        lookup: Lookup,
        name: &[u8],
        value: Source<'_>,
        expect: Expect,
    ) -> Result<Answer<()>>;

    /// Removes a value, or fails with `NODATA`.
    fn remove_xattr(
        &self,
        cx: &Context,
        view: View,
        path: &[u8],
        lookup: Lookup,
        name: &[u8],
    ) -> Result<Answer<()>>;
}
