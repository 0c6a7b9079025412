//! The devices that a device tree describes, and the lines of all interrupts that are not messages.

use crate::Instance;
use crate::pci::Wiring;
use mortise_device_tree::{Interrupt, Node, Tree};
use mortise_fallible::Vec;
use mortise_interfaces::bus::Claimed;
use mortise_service::system::{Aperture, Device};
use mortise_service::{Context, Error, Result};

/// Windows are rounded up to this, since trees leave out registers that a later chip has added.
const WINDOW_BYTES: u64 = 256;

/// The tree is fetched when it is first needed, so a board that never does so never holds it.
#[derive(Default)]
pub struct Nodes {
    tree: Vec<u8>,
    claims: Vec<Claim>,
    lines: Lines,
}

/// A node that has had a driver.
struct Claim {
    /// Where its registers start.
    address: u64,
    driver: Instance,
    /// This service's own capability, of which each instance of the driver gets a copy.
    registers: Device,
}

/// What raises a line.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    Nodes,
    Function(u8),
}

/// Each is set up once, since the kernel never takes one back.
#[derive(Default)]
struct Lines(Vec<(u32, Source, Device)>);

impl Lines {
    fn get(&mut self, cx: &Context, line: Interrupt, source: Source) -> Result<Device> {
        match self.0.iter().find(|(number, ..)| *number == line.number) {
            Some(&(_, its_source, device)) if its_source == source => Ok(device),
            Some(_) => Err(Error::BUSY),
            None => {
                self.0.reserve(1)?;
                let device = cx.interrupt_wired(line.number, line.is_edge)?;
                Ok(self.0.push((line.number, source, device)).map(|()| device)?)
            }
        }
    }
}

fn is_claimed_by(claims: &[Claim], driver: Instance, node: Node<'_>) -> bool {
    let is_at = |address| claims.iter().any(|it| it.driver == driver && it.address == address);
    node.is_enabled() && node.registers().next().is_some_and(|window| is_at(window.start))
}

impl Nodes {
    fn fetch(&mut self, cx: &Context) -> Result<()> {
        if self.tree.is_empty() {
            self.tree.resize_with(cx.device_tree([].as_mut_slice().into())?, || 0)?;
            cx.device_tree(self.tree[..].as_mut().into())?;
        }
        Ok(())
    }

    /// Claims the first enabled node that is `wanted` and has no driver.
    pub fn claim(
        &mut self,
        cx: &Context,
        driver: Instance,
        wanted: impl Fn(Node<'_>) -> bool,
    ) -> Result<Option<Claimed>> {
        self.fetch(cx)?;
        let nodes = Tree::new(&self.tree).into_iter().flat_map(Tree::nodes);
        let nodes = nodes.filter(|&node| wanted(node) && node.is_enabled());
        for (node, window) in nodes.filter_map(|node| Some((node, node.registers().next()?))) {
            let address = window.start;
            let registers = match self.claims.iter_mut().find(|it| it.address == address) {
                Some(claim) if driver.succeeds(claim.driver) => {
                    claim.driver = driver;
                    claim.registers
                }
                Some(_) => continue,
                None => {
                    let end = window.end.checked_next_multiple_of(WINDOW_BYTES);
                    let bytes = end.ok_or(Error::INVAL)? - address;
                    let registers = cx.device_new(Aperture { address, bytes })?;
                    self.claims.push(Claim { address, driver, registers })?;
                    registers
                }
            };
            let give = |line| driver.give(cx, self.lines.get(cx, line, Source::Nodes)?);
            let interrupt = node.interrupt().map(give).transpose()?;
            return Ok(Some(Claimed { registers: driver.give(cx, registers)?, interrupt }));
        }
        Ok(None)
    }

    pub fn interrupt_of(&mut self, cx: &Context, driver: Instance, number: u32) -> Result<Device> {
        let nodes = Tree::new(&self.tree).into_iter().flat_map(Tree::nodes);
        let own = nodes.filter(|&node| is_claimed_by(&self.claims, driver, node));
        let line = own.flat_map(Node::interrupts).find(|line| line.number == number);
        self.lines.get(cx, line.ok_or(Error::NODEV)?, Source::Nodes)
    }

    /// The line of PCI function `number`. Without a tree, the firmware has noted it in the function.
    pub fn line_of_pin(&mut self, cx: &Context, number: u8, wiring: Wiring) -> Result<Device> {
        self.fetch(cx)?;
        let line = match Tree::new(&self.tree) {
            Some(tree) => tree.pci_interrupt(number, wiring.pin).ok_or(Error::OPNOTSUPP)?,
            None => Interrupt { number: wiring.line.into(), is_edge: false },
        };
        self.lines.get(cx, line, Source::Function(number))
    }

    /// A tree of what `driver` has claimed. It is empty if the machine has none.
    pub fn excerpt(&mut self, cx: &Context, driver: Instance) -> Result<Vec<u8>> {
        self.fetch(cx)?;
        let (mut excerpt, Some(tree)) = (Vec::new(), Tree::new(&self.tree)) else {
            return Ok(Vec::new());
        };
        let own = Vec::collect(tree.nodes().filter(|&it| is_claimed_by(&self.claims, driver, it)))?;
        let controllers = Vec::collect(own.iter().filter_map(|node| node.interrupt_controller()))?;
        let is_kept = |node: Node<'_>| {
            own.iter().any(|&own| own.is_within(node) || node.is_within(own))
                || controllers.iter().any(|controller| controller.is_within(node))
        };
        tree.excerpt(is_kept, |bytes| excerpt.extend_from_slice(bytes))?;
        Ok(excerpt)
    }
}
