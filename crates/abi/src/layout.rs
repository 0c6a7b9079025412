//! Virtual addresses that are fixed at link time, the same on both architectures.
//!
//! A *unit* is what one link produces and one fault takes down: the kernel with the services
//! placed in it, or a group of coalesced services in a domain or a process. Every unit but the
//! kernel lives in a slot of [`UNIT_BYTES`].

/// The size of a page and of a frame.
pub const PAGE_BYTES: usize = 4096;

/// The most cores that the kernel starts.
pub const MAX_CORES: usize = 8;
/// The most services on a board.
pub const MAX_SERVICES: usize = 32;
/// The longest name of a service.
pub const MAX_NAME_BYTES: usize = 24;
/// Domains on x86_64: sixteen protection keys, less the kernel's three.
pub const MAX_DOMAINS_X86_64: usize = 13;
/// Domains on AArch64: three watchpoints tell eight slots apart.
pub const MAX_DOMAINS_AARCH64: usize = 8;

/// The 2 GiB in which the kernel keeps its image, heap and stacks.
pub const KERNEL_WINDOW: u64 = 0xffff_ffff_0000_0000;
/// Where the kernel's image is linked.
pub const KERNEL_BASE: u64 = KERNEL_WINDOW + 0x20_0000;
/// The gate through which a domain makes a call.
pub const GATE_CALL: u64 = KERNEL_BASE + 0x1000;
/// The gate through which a domain answers the call that it is serving.
pub const GATE_REPLY: u64 = GATE_CALL + 0x100;

/// The size of a unit's slot: a quarter of what one watchpoint can cover.
pub const UNIT_BYTES: u64 = 512 << 20;
/// The first domain slot.
pub const DOMAIN_WINDOW: u64 = 0xffff_fffc_0000_0000;
/// The first process slot. Each process has an address space to itself; they get different slots
/// so that an address names one unit in a debugger or a fault report.
pub const PROCESS_WINDOW: u64 = 0x10_0000_0000;

/// What a process adds to the physical address of a device that it has mapped.
pub const DEVICE_WINDOW: u64 = 1 << 46;
/// The largest arena. It lies at the end of the heap's part of a slot.
pub const MAX_ARENA_BYTES: usize = 128 << 20;

/// Offset in a slot of the unit's linked image.
pub const IMAGE_OFFSET: u64 = 0x1_0000;
/// Offset in a slot of the readiness tokens, and the end of the room for the image.
pub const TOKENS_OFFSET: u64 = 31 << 20;
/// The most readiness tokens that a unit can have.
pub const MAX_TOKENS: usize = 1 << 17;
/// Offset in a slot of the stack pool.
pub const STACKS_OFFSET: u64 = 32 << 20;
/// The distance between stacks. What a stack does not use of it is its guard.
pub const STACK_SPACING: u64 = 64 << 10;
/// The size of a service's stack, and of a thread's kernel stack.
pub const STACK_BYTES: u64 = 32 << 10;
/// The most stacks that a unit can have.
pub const MAX_STACKS: u16 = ((HEAP_OFFSET - STACKS_OFFSET) / STACK_SPACING) as u16;
/// Offset in a slot of the heap.
pub const HEAP_OFFSET: u64 = 96 << 20;
/// Offset in a slot of the kernel objects that the unit has address tokens for, which run to the
/// slot's end. The first page holds the [`Facts`](crate::call::Facts).
pub const OBJECTS_OFFSET: u64 = 448 << 20;

/// The first address of domain slot `slot`.
pub const fn domain_base(slot: u8) -> u64 {
    DOMAIN_WINDOW + slot as u64 * UNIT_BYTES
}

/// The first address of process slot `slot`.
pub const fn process_base(slot: u8) -> u64 {
    PROCESS_WINDOW + slot as u64 * UNIT_BYTES
}
