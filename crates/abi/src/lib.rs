//! The native ABI: what the kernel, the service runtime and the image builder must agree on.
//!
//! Services never name this crate. They are written against `mortise-service`.

#![no_std]
#![forbid(unsafe_code)]

pub mod call;
pub mod layout;
