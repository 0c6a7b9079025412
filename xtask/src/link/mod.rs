//! The image builder: links each unit of a board at its final address, and packs them in one file.
//!
//! `source` writes a unit's crate, `workspace` has Cargo build the crates, `elf` reads what
//! comes out, and `scan` searches the domains for privileged instructions.

mod elf;
mod scan;
mod secure;
mod source;
mod tables;
mod workspace;

use crate::{arch::Arch, manifest::Board};
use anyhow::{Context, Result};
use mortise_abi::layout::{IMAGE_OFFSET, KERNEL_BASE, TOKENS_OFFSET, domain_base, process_base};
use mortise_image::{self as image, Placement};
use std::{ops::Range, path::PathBuf};

/// Room for the kernel's image. Far more than it needs; it bounds what a wrong script can cost.
const KERNEL_ROOM_BYTES: u64 = 256 << 20;
/// Where an AArch64 `Image` header keeps the length that the boot loader must leave alone.
const ARM_IMAGE_SIZE: Range<usize> = 16..24;

/// A board, built.
pub struct System {
    board: Board,
    /// One for each of the board's units, as is `elves`.
    programs: Vec<elf::Program>,
    elves: Vec<PathBuf>,
}

/// Builds whichever units of `board` have changed. Cargo's progress goes to standard error.
pub fn build(board: &Board) -> Result<System> {
    let crates = board.units.iter().map(|unit| source::Crate::new(board, unit));
    let crates = crates.collect::<Result<Vec<_>>>()?;
    // Held until the results are read, so that no other run relinks one meanwhile.
    let workspace = workspace::Workspace::lock()?;
    let elves = workspace.build(board.machine.arch, &crates)?;

    let programs = board.units.iter().zip(&elves).map(|(unit, path)| {
        let libraries = unit.services.iter().map(|&index| elf::Library {
            name: &board.services[index].package.library,
            service: index as u8,
        });
        let read = || {
            let program =
                elf::Program::read(path, room(unit.placement), &Vec::from_iter(libraries))?;
            if matches!(unit.placement, Placement::Domain(_)) {
                program.scan(path, board.machine.arch)?;
            }
            anyhow::Ok(program)
        };
        read().with_context(|| format!("cannot use the unit `{}` in {}", unit.name, path.display()))
    });
    Ok(System { board: board.clone(), programs: programs.collect::<Result<_>>()?, elves })
}

/// The addresses that a unit's image may take.
fn room(placement: Placement) -> Range<u64> {
    let slot = match placement {
        Placement::Kernel => return KERNEL_BASE..KERNEL_BASE + KERNEL_ROOM_BYTES,
        Placement::Domain(slot) => domain_base(slot),
        Placement::Process(slot) => process_base(slot),
    };
    slot + IMAGE_OFFSET..slot + TOKENS_OFFSET
}

/// Puts the length of an AArch64 boot file in its header.
pub(crate) fn state_arm_size(file: &mut [u8]) {
    let length = file.len() as u64;
    file[ARM_IMAGE_SIZE].copy_from_slice(&length.to_le_bytes());
}

impl System {
    /// The units' ELF files, with debugging information. The kernel's is first.
    pub fn elves(&self) -> &[PathBuf] {
        &self.elves
    }

    /// The boot file: the kernel as it lies in memory, then the other units and `root_archive`.
    /// The system log will go to the serial port `log_port`.
    pub fn image(&self, root_archive: &[u8], log_port: u8) -> Result<Vec<u8>> {
        let payload = self.description().payload(root_archive, log_port);
        let payload = payload.map_err(anyhow::Error::msg).context("cannot encode the board")?;
        let mut file = self.programs[0].flatten(KERNEL_BASE);
        file.extend_from_slice(&payload);
        if self.board.machine.arch == Arch::Aarch64 {
            state_arm_size(&mut file);
        }
        Ok(file)
    }

    fn description(&self) -> image::Board<'_> {
        let units = self.board.units.iter().zip(&self.programs).map(|(unit, program)| {
            let (entry, segments) = match unit.placement {
                Placement::Kernel => (0, Vec::new()),
                _ => (program.entry, program.segments().collect()),
            };
            let (name, placement, symbols) = (&unit.name, unit.placement, &program.symbols);
            image::Unit { name, placement, entry, stacks: unit.stacks, segments, symbols }
        });
        let services = self.board.services.iter().map(|service| image::Service {
            name: &service.name,
            unit: service.unit as u8,
            calls: service.calls.iter().map(|&callee| callee as u8).collect(),
            grants: service.grants,
            restartable: service.restartable,
            is_application: service.uuid.is_some(),
        });
        image::Board {
            name: &self.board.name,
            units: units.collect(),
            services: services.collect(),
            mechanisms: self.board.mechanisms,
            hardening: self.board.machine.hardening,
            power_mw: self.board.power_mw,
        }
    }
}
