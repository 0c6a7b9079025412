//! Which registers carry a trap, and the arguments of a function.

pub use own::*;

#[cfg(target_arch = "x86_64")]
mod own {
    use mortise_service::programs::Registers;

    pub const ELF_MACHINE: u16 = goblin::elf::header::EM_X86_64;

    /// The trap's number and its arguments.
    pub fn trap(r: &Registers) -> [u64; 4] {
        [r.rax, r.rdi, r.rsi, r.rdx]
    }

    pub fn set_results(r: &mut Registers, results: (u64, u64)) {
        (r.rax, r.rdx) = results;
    }

    pub fn program_counter(r: &Registers) -> u64 {
        r.rip
    }

    /// The state in which the function at `entry` has just been called.
    pub fn calling(entry: u64, stack: u64, (rdi, rsi): (u64, u64)) -> Registers {
        Registers { rip: entry, rsp: (stack & !15).wrapping_sub(8), rdi, rsi, ..Default::default() }
    }
}

#[cfg(target_arch = "aarch64")]
mod own {
    use mortise_service::programs::Registers;

    pub const ELF_MACHINE: u16 = goblin::elf::header::EM_AARCH64;

    /// The trap's number and its arguments.
    pub fn trap(r: &Registers) -> [u64; 4] {
        [r.x[8], r.x[0], r.x[1], r.x[2]]
    }

    pub fn set_results(r: &mut Registers, results: (u64, u64)) {
        (r.x[0], r.x[1]) = results;
    }

    pub fn program_counter(r: &Registers) -> u64 {
        r.pc
    }

    /// The state in which the function at `entry` has just been called.
    pub fn calling(entry: u64, stack: u64, arguments: (u64, u64)) -> Registers {
        let mut registers = Registers { pc: entry, sp: stack & !15, ..Default::default() };
        set_results(&mut registers, arguments);
        registers
    }
}
