//! The devices that a device tree describes.

use crate::Instance;
use core::ops::Range;
use mortise_device_tree::{Node, Tree};
use mortise_fallible::Vec;
use mortise_interfaces::bus::Claimed;
use mortise_service::system::Aperture;
use mortise_service::{Context, Error, Result};

/// Windows are rounded up to this, since trees leave out registers that a later chip has added.
const WINDOW_BYTES: u64 = 256;

/// The tree is fetched at the first claim, so a board whose devices are all on PCI never holds it.
#[derive(Default)]
pub struct Nodes {
    tree: Vec<u8>,
    claims: Vec<Claim>,
}

/// A node that has had a driver.
struct Claim {
    /// Where its registers start.
    address: u64,
    driver: Instance,
    /// This service's own capabilities, of which each instance of the driver gets copies.
    originals: Claimed,
}

impl Nodes {
    pub fn claim(
        &mut self,
        cx: &Context,
        model: &str,
        driver: Instance,
    ) -> Result<Option<Claimed>> {
        if self.tree.is_empty() {
            self.tree.resize_with(cx.device_tree([].as_mut_slice().into())?, || 0)?;
            cx.device_tree(self.tree[..].as_mut().into())?;
        }
        let nodes = Tree::new(&self.tree).into_iter().flat_map(|tree| tree.compatible(model));
        for (node, window) in nodes.filter_map(|node| Some((node, node.registers().next()?))) {
            let originals = match self.claims.iter_mut().find(|it| it.address == window.start) {
                Some(claim) if driver.succeeds(claim.driver) => {
                    claim.driver = driver;
                    claim.originals
                }
                Some(_) => continue,
                None => {
                    let address = window.start;
                    let originals = open(cx, node, window)?;
                    self.claims.push(Claim { address, driver, originals })?;
                    originals
                }
            };
            let registers = driver.give(cx, originals.registers)?;
            let interrupt = originals.interrupt.map(|own| driver.give(cx, own)).transpose()?;
            return Ok(Some(Claimed { registers, interrupt }));
        }
        Ok(None)
    }
}

fn open(cx: &Context, node: Node<'_>, window: Range<u64>) -> Result<Claimed> {
    let end = window.end.checked_next_multiple_of(WINDOW_BYTES).ok_or(Error::INVAL)?;
    let registers = cx.device_new(Aperture { address: window.start, bytes: end - window.start })?;
    let interrupt = node.interrupt().map(|line| cx.interrupt_wired(line.number, line.is_edge));
    Ok(Claimed { registers, interrupt: interrupt.transpose()? })
}
