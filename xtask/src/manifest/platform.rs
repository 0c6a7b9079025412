//! `platform` in `[machine]`, and the `[partitions]` of a platform that boots from a card.

use super::draft::Draft;
use super::origin::Origin;
use super::{Hardware, Machine, value::Value};
use crate::arch::Arch;
use anyhow::Result;
use std::ops::RangeInclusive;

const PARTITION_MIB: RangeInclusive<u32> = 16..=512 << 10;
const USUAL_DATA_MIB: u32 = 256;

/// The kind of computer around the processor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Platform {
    /// QEMU's `q35` or `virt`.
    #[default]
    Qemu,
    /// The Raspberry Pi 4 Model B.
    Rpi4,
}

impl Platform {
    pub(super) const NAMED: [(&str, Self); 2] = [("qemu", Self::Qemu), ("rpi4", Self::Rpi4)];
}

impl Machine {
    /// The Raspberry Pi 4, as QEMU has it.
    pub fn rpi4() -> Self {
        let (arch, platform, cpu) = (Arch::Aarch64, Platform::Rpi4, "cortex-a72".to_owned());
        Self {
            arch,
            platform,
            cpu,
            cores: 4,
            memory_mib: 960,
            hardening: Default::default(),
            iommu: false,
            hardware: Hardware { nic: Some("usb-net".into()), ..Hardware::default() },
        }
    }
}

/// The sizes that the `[partitions]` table asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Partitions {
    /// The least that the root gets.
    pub root_mib: u32,
    pub data_mib: Option<u32>,
}

/// All that a manifest has said which depends on the platform.
#[derive(Default)]
pub struct PlatformKeys {
    pub platform: Platform,
    pub partitions: Partitions,
    /// Where the last of the keys is that only QEMU's own machines can follow.
    pub virtual_only: Option<Origin>,
    card_only: Option<Origin>,
}

impl PlatformKeys {
    pub fn merge_partition(&mut self, table: Value) -> Result<()> {
        let size = match table.key {
            "root" => &mut self.partitions.root_mib,
            "data" => self.partitions.data_mib.get_or_insert(USUAL_DATA_MIB),
            _ => return Err(table.unknown_key("in [partitions]", &["root", "data"])),
        };
        for entry in table.table()? {
            if entry.key != "size_mib" {
                return Err(
                    entry.unknown_key(&format!("in [partitions.{}]", table.key), &["size_mib"])
                );
            }
            *size = entry.number(PARTITION_MIB)?;
        }
        self.card_only = Some(table.origin());
        Ok(())
    }
}

/// The machine, if the platform leaves no choice about it.
pub fn fixed_machine(draft: &Draft, arch: Arch) -> Result<Option<Machine>> {
    let PlatformKeys { platform, virtual_only, card_only, .. } = &draft.platform;
    match (platform, virtual_only, card_only) {
        (Platform::Qemu, _, None) => Ok(None),
        (Platform::Qemu, _, Some(origin)) => Err(origin.refuse(
            "only a board that boots from a card has [partitions]",
            "extend `rpi4`, or attach a disk with --disk",
        )),
        (Platform::Rpi4, ..) if arch != Arch::Aarch64 => Err(draft.origin.refuse(
            format!("a Raspberry Pi 4 is not {arch}"),
            "set `arch = \"aarch64\"` under [machine]",
        )),
        (Platform::Rpi4, Some(origin), _) => Err(origin.refuse(
            "a Raspberry Pi 4 has the processor, the memory and the devices that it was made with",
            "remove `cpu`, `cores`, `memory_mib`, `disk`, `nic` and `extras`",
        )),
        (Platform::Rpi4, None, _) => Ok(Some(Machine::rpi4())),
    }
}
