//! Fetches what a build or a run needs, the first time that it is needed.
//!
//! Once the [`cache`] is warm, every function here only looks at a few files.

pub mod cache;
pub mod rust;
