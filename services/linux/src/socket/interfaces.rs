//! The names in `/sys/class/net`. `net` owns the interfaces and `fs` the tree, and neither calls the
//! other, so the shim looks after each request that may have renamed one.

use super::Stack;
use crate::Server;
use mortise_fallible::Vec;
use mortise_interfaces::network::InterfaceName;
use mortise_service::{Context, Error, Mutex, Result};

/// The names that `fs` has, from that of interface 1 on.
#[derive(Default)]
pub struct Shown(Mutex<Vec<InterfaceName>>);

fn is_file_name(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..") && !name.iter().any(|byte| b"/\0".contains(byte))
}

impl Server {
    /// Brings the names up to date, if `stack` is the first. Two may have been exchanged, so the old
    /// ones all go first.
    pub(super) fn show_interfaces(&self, cx: &Context, stack: &Stack) -> Result<()> {
        if !core::ptr::eq(stack, &self.stacks[0]) {
            return Ok(());
        }
        let (mut shown, fs) = (self.interfaces.0.lock(cx), self.peers.fs);
        let mut names = Vec::new();
        for index in 1..=u8::MAX {
            match stack.service.interface_name(cx, index.into()) {
                Ok(name) if is_file_name(&name) => names.push(name)?,
                Ok(_) => return Err(Error::IO),
                Err(Error::NODEV) => break,
                Err(error) => return Err(error),
            }
        }
        // An interface that has gone with its driver has an empty name.
        let count = names.len().max(shown.len());
        names.resize_with(count, InterfaceName::default)?;
        shown.resize_with(count, InterfaceName::default)?;
        for (old, _) in
            shown.iter_mut().zip(&names).filter(|(old, new)| !old.is_empty() && *old != *new)
        {
            fs.remove_interface(cx, &core::mem::take(old))?;
        }
        for ((index, old), new) in
            (1..).zip(shown.iter_mut()).zip(&names).filter(|((_, old), new)| **old != **new)
        {
            fs.add_interface(cx, index, new)?;
            *old = *new;
        }
        Ok(())
    }
}
