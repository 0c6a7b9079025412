//! Finding devices, and handing them to drivers.

use mortise_service::system::{Aperture, Device, InterruptMessage, Register, UnitId};
use mortise_service::{Context, Result, Sink, Wire, interface};

/// A kind of PCI device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct PciId {
    /// Who made it.
    pub vendor: u16,
    /// Their number for it.
    pub device: u16,
}

/// A PCI function that a driver has claimed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Function(pub u8);

/// Part of what a base address register maps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct BarRange {
    /// The register, from 0 to 5.
    pub bar: u8,
    /// Where the part starts.
    pub offset: u32,
    /// Its size.
    pub bytes: u32,
}

/// A device of the device tree that a driver has claimed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub struct Claimed {
    /// Its first window of registers.
    pub registers: Device,
    /// Its first interrupt.
    pub interrupt: Option<Device>,
}

/// What memory a function can reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Wire)]
pub enum Reach {
    /// Only the frames that have been exposed to it: the board has an IOMMU.
    Exposed,
    /// All of it.
    Everything,
}

/// The most frames that one call exposes.
pub const MAX_EXPOSED_AT_ONCE: usize = 256;
/// The most frames that may be exposed to a function.
pub const MAX_EXPOSED: usize = 16_384;
/// The most ranges of a function's registers that its drivers may ask for.
pub const MAX_RANGES: usize = 8;
/// The most messages that a function can be given.
pub const MAX_MESSAGES: u8 = 8;

/// The devices of the machine's device tree, and the functions on its first PCI bus. A function
/// that the caller has not claimed gives `NODEV`.
///
/// A device belongs for good to the unit that first claims it, and each new instance of that unit
/// claims it again. One that the manifest assigns is hidden from other units, and a unit with
/// such devices sees no others.
#[interface]
pub trait Bus {
    /// Claims the first enabled node that is compatible with `model` and has no driver, for the
    /// driver in `unit`. It gives `None` when there are no more.
    fn claim_node(&self, cx: &Context, model: &[u8], unit: UnitId) -> Result<Option<Claimed>>;

    /// Claims the first function of kind `id` that has no driver, for the driver in `unit`, and lets
    /// it reach memory. It gives `None` when there are no more. A function whose driver has died is
    /// cut off from memory instead, until [`Bus::activate`].
    fn claim(&self, cx: &Context, id: PciId, unit: UnitId) -> Result<Option<Function>>;

    /// Reads an aligned word of the function's first 256 bytes of configuration.
    fn configuration(&self, cx: &Context, function: Function, offset: u8) -> Result<u32>;

    /// Where the next capability of type `kind` is: the first, or the one that follows `after`.
    fn capability(
        &self,
        cx: &Context,
        function: Function,
        kind: u8,
        after: Option<u8>,
    ) -> Result<Option<u8>>;

    /// Gives the driver some of the function's registers. A range that it lacks gives `INVAL`.
    fn registers(&self, cx: &Context, function: Function, range: BarRange) -> Result<Device>;

    /// Turns MSI-X on, and gives the driver the interrupt of vector 0.
    fn interrupt(&self, cx: &Context, function: Function) -> Result<Device>;

    /// Says that the driver has reset the function. That frees the frames which were exposed to it,
    /// by a dead driver too, and lets it reach memory, the driver's arena included.
    fn activate(&self, cx: &Context, function: Function) -> Result<Reach>;

    /// Lets the function read and write `frames`, a list of `Frame`s that the driver holds, at their
    /// physical addresses. They are not reused until the next [`Bus::activate`], whatever becomes of
    /// the driver. Past either limit it gives `NOSPC`.
    fn expose(&self, cx: &Context, function: Function, frames: &[u8]) -> Result<()>;

    /// As [`Bus::claim`], for the next function of any kind that the manifest assigns to `unit`.
    fn claim_assigned(&self, cx: &Context, unit: UnitId) -> Result<Option<Function>>;

    /// The same for a node, whose registers it gives.
    fn claim_assigned_node(&self, cx: &Context, unit: UnitId) -> Result<Option<Device>>;

    /// Copies what fits of a device tree with only the nodes that `unit` has claimed, what is below
    /// and above those, and their interrupt controller. It returns the whole length.
    fn claimed_tree(&self, cx: &Context, unit: UnitId, into: Sink<'_>) -> Result<usize>;

    /// Gives `unit` shared interrupt `number`, or `NODEV` unless one of its nodes has that.
    fn node_interrupt(&self, cx: &Context, unit: UnitId, number: u32) -> Result<Device>;

    /// What a base address register maps, if that is memory.
    fn bar(&self, cx: &Context, function: Function, bar: u8) -> Result<Option<Aperture>>;

    /// Writes to the first 256 bytes of configuration. A base address register gets the value that
    /// it had, and a function that is cut off from memory stays so.
    fn configure(&self, cx: &Context, function: Function, at: Register, value: u32) -> Result<()>;

    /// Gives the driver message `index`, below [`MAX_MESSAGES`], to program the function with.
    fn message(&self, cx: &Context, function: Function, index: u8) -> Result<InterruptMessage>;

    /// Gives the driver the line of the function's interrupt pin. It fails with `BUSY` if another
    /// function has that line, and with `OPNOTSUPP` if there is none.
    fn pin(&self, cx: &Context, function: Function) -> Result<Device>;

    /// Lets any driver's function reach the arena of the caller, `unit`, from now on.
    fn admit(&self, cx: &Context, function: Function, unit: UnitId) -> Result<()>;
}
