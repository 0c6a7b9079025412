//! The devices that a device tree describes.

use mortise_device_tree::{Node, Tree};
use mortise_fallible::Vec;
use mortise_interfaces::bus::Claimed;
use mortise_service::system::{Aperture, Device, UnitId};
use mortise_service::{Context, Error, Result};

/// Windows are rounded up to this, since trees leave out registers that a later chip has added.
const WINDOW_BYTES: u64 = 256;

/// The tree is fetched at the first claim, so a board whose devices are all on PCI never holds it.
#[derive(Default)]
pub struct Nodes {
    tree: Vec<u8>,
    /// Where the registers of those that have a driver start.
    claimed: Vec<u64>,
}

impl Nodes {
    pub fn claim(&mut self, cx: &Context, model: &str, driver: UnitId) -> Result<Option<Claimed>> {
        if self.tree.is_empty() {
            self.tree.resize_with(cx.device_tree([].as_mut_slice().into())?, || 0)?;
            cx.device_tree(self.tree[..].as_mut().into())?;
        }
        let nodes = Tree::new(&self.tree).into_iter().flat_map(|tree| tree.compatible(model));
        let mut nodes = nodes.filter_map(|node| Some((node, node.registers().next()?)));
        let Some((node, window)) = nodes.find(|(_, window)| !self.claimed.contains(&window.start))
        else {
            return Ok(None);
        };
        let end = window.end.checked_next_multiple_of(WINDOW_BYTES).ok_or(Error::INVAL)?;
        let registers =
            cx.device_new(Aperture { address: window.start, bytes: end - window.start })?;
        let claimed = hand_over(cx, node, registers, driver)?;
        self.claimed.push(window.start)?;
        Ok(Some(claimed))
    }
}

fn hand_over(cx: &Context, node: Node<'_>, registers: Device, driver: UnitId) -> Result<Claimed> {
    let share = |Device(own)| cx.share(own, driver).map(Device);
    let interrupt =
        node.interrupt().map(|line| share(cx.interrupt_wired(line.number, line.is_edge)?));
    Ok(Claimed { registers: share(registers)?, interrupt: interrupt.transpose()? })
}
