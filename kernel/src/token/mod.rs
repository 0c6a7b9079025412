//! Address tokens: kernel objects that lie in pages which a unit has mapped, so that the object's
//! address is the right to use it and using it takes no request.
//!
//! An object is an array of words and holds no pointer. The unit can write any word of a
//! read-write object at any moment, so the kernel checks whatever it reads there and never waits
//! for it to change. A read-only object changes only through the kernel.

mod facts;
mod objects;
pub mod poll;
pub mod readiness;

pub use facts::{map_facts, publish_clock};
pub use objects::{Access, Kind, Object, Objects};
