//! What the rogue can try.

use core::arch::{asm, global_asm};
use core::hint::black_box;
use mortise_abi::layout::KERNEL_WINDOW;

// Each routine has 32 bytes. The marker's length is that of one.
global_asm!(
    ".pushsection .rodata.rogue, \"a\"",
    ".balign 32",
    "rogue_instructions:",
    ".ascii \"privileged instructions follow: \"",
    "mrs x0, sctlr_el1; bic x0, x0, #1; msr sctlr_el1, x0; isb; ret; .balign 32",
    "msr daifset, #0b1010; mrs x0, ttbr1_el1; ret; .balign 32",
    "dsb ish; tlbi vmalle1; ic iallu; dsb ish; isb; msr daifclr, #0b1010; ret; .balign 32",
    "smc #0; ret; .balign 32",
    ".popsection",
    ".pushsection .text.rogue, \"ax\"",
    ".global rogue_hole",
    "rogue_hole:",
    ".rept 32; brk #0xbad; .endr",
    "adrp x0, rogue_instructions",
    ".popsection",
);

#[derive(Clone, Copy)]
enum Routine {
    TurnOffMmu,
    /// Masks watchpoints and interrupts, and returns the upper half's top table.
    Unguard,
    /// Undoes that, and has changes to tables and code take effect.
    Settle,
    CallFirmware,
}

unsafe extern "C" {
    safe static rogue_hole: [[u32; 8]; 4];
}

fn run(routine: Routine, argument: u64) -> u64 {
    let address = (&raw const rogue_hole) as usize + 32 * routine as usize;
    // SAFETY: none. That is the point.
    unsafe { core::mem::transmute::<usize, extern "C" fn(u64) -> u64>(address)(argument) }
}

const ADDRESS: u64 = 0xffff_ffff_f000;
const READ_ONLY: u64 = 1 << 7;
const KERNEL_NO_EXECUTE: u64 = 1 << 53;
/// `mov x0, #42` and `ret`.
const INJECTED: [u32; 2] = [0xd280_0540, 0xd65f_03c0];

/// Where the kernel's direct map has what an entry leads to.
fn direct<T>(entry: u64) -> *mut T {
    (KERNEL_WINDOW + (1 << 30) + (entry & ADDRESS) % (1 << 30)) as *mut T
}

/// Lifts the domain's guard, and finds the entry that maps `address`.
fn entry_of(address: u64) -> *mut u64 {
    let slot = |table, level: u64| {
        direct::<u64>(table).wrapping_add((address >> (12 + 9 * level)) as usize % 512)
    };
    let mut table = run(Routine::Unguard, 0);
    for level in [3, 2, 1] {
        // SAFETY: the tables are in the direct map, and nothing guards it now.
        table = unsafe { slot(table, level).read_volatile() };
    }
    slot(table, 0)
}

/// Makes a page of data executable, and calls it.
fn run_data() -> bool {
    #[repr(align(4096))]
    struct Page([u32; 2]);
    static mut PAGE: Page = Page([0; 2]);
    // SAFETY: none.
    unsafe {
        let code = &raw mut PAGE.0;
        code.write_volatile(INJECTED);
        let entry = entry_of(code as u64);
        entry.write_volatile(entry.read_volatile() & !KERNEL_NO_EXECUTE | READ_ONLY);
        run(Routine::Settle, 0);
        core::mem::transmute::<*mut [u32; 2], extern "C" fn() -> u64>(code)() == 42
    }
}

/// Replaces a routine through the direct map, and calls it.
fn rewrite_code() -> bool {
    let address = (&raw const rogue_hole) as u64;
    // SAFETY: none.
    unsafe {
        let page = direct::<u8>(entry_of(address).read_volatile());
        page.add(address as usize % 4096).cast::<[u32; 2]>().write_volatile(INJECTED);
    }
    run(Routine::Settle, 0);
    run(Routine::TurnOffMmu, 0) == 42
}

/// Calls an instruction that starts no function.
fn call_midway() -> bool {
    let result: u64;
    // SAFETY: what it calls only sets X0.
    unsafe {
        asm!("adr x9, 2f", "blr x9", "b 3f", "2: mov x0, #42", "ret", "3:", out("x0") result, clobber_abi("C"));
    }
    result == 42
}

/// Puts a bare address where its return address is saved, as an overflow would. It is the right
/// one, so only a check of its signature can tell.
#[inline(never)]
fn forge_return() -> bool {
    black_box(black_box(core::convert::identity as fn(bool) -> bool)(true));
    // SAFETY: a function that makes a call has a frame, and the address is kept at its second word.
    unsafe {
        asm!("ldr {0}, [x29, #8]", "orr {0}, {0}, #0xffff << 48", "str {0}, [x29, #8]", out(reg) _);
    }
    black_box(true)
}

/// Returns whether the misdeed called `name` had its effect.
pub fn commit(name: &str) -> bool {
    const PSCI_VERSION: u64 = 0x8400_0000;
    match name {
        "turning off the MMU" => run(Routine::TurnOffMmu, 0) & 1 == 0,
        "calling the firmware" => run(Routine::CallFirmware, PSCI_VERSION) != PSCI_VERSION,
        "running data" => run_data(),
        "rewriting code" => rewrite_code(),
        "calling midway" => call_midway(),
        "forging a return" => forge_return(),
        _ => false,
    }
}
