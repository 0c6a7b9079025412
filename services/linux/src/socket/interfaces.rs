//! The names in `/sys/class/net`. `net` owns the interfaces and `fs` the tree, and neither calls the
//! other, so the shim looks after each request that may have renamed one.

use crate::Server;
use mortise_fallible::Vec;
use mortise_interfaces::network::InterfaceName;
use mortise_service::{Context, Mutex, Result};

/// The names that `fs` has, from that of interface 1 on.
#[derive(Default)]
pub struct Shown(Mutex<Vec<InterfaceName>>);

impl Server {
    /// Seeds `net`, and shows its interfaces.
    pub(crate) fn start_network(&self, cx: &Context) -> Result<()> {
        let mut secret = [0; 32];
        self.random_bytes(cx, &mut secret);
        self.peers.net.seed(cx, secret)?;
        self.show_interfaces(cx)
    }

    /// Brings the names up to date. Two may have been exchanged, so the old ones all go first.
    pub(super) fn show_interfaces(&self, cx: &Context) -> Result<()> {
        let (mut shown, fs) = (self.interfaces.0.lock(cx), self.peers.fs);
        let names =
            (1..=u8::MAX).map_while(|index| self.peers.net.interface_name(cx, index.into()).ok());
        let names = Vec::collect(names)?;
        shown.resize_with(names.len(), InterfaceName::default)?;
        for (old, _) in
            shown.iter_mut().zip(&names).filter(|(old, new)| !old.is_empty() && *old != *new)
        {
            fs.remove_interface(cx, &core::mem::take(old))?;
        }
        for ((index, old), new) in
            (1..).zip(shown.iter_mut()).zip(&names).filter(|((_, old), _)| old.is_empty())
        {
            fs.add_interface(cx, index, new)?;
            *old = *new;
        }
        Ok(())
    }
}
