//! The three SCSI commands of the hot path, as UFS carries them.

use mortise_interfaces::twins::LogicalUnit;

const COMMAND: u8 = 0x01;
const READ_10: u8 = 0x28;
const WRITE_10: u8 = 0x2a;
const SYNCHRONIZE_CACHE_10: u8 = 0x35;

/// Where data goes. The values are those of a transfer request descriptor.
#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    None = 0,
    ToDevice = 1,
    FromDevice = 2,
}

pub struct Command {
    /// The protocol information unit.
    pub packet: [u8; 32],
    pub direction: Direction,
    pub bytes: usize,
}

impl Command {
    /// Whether these commands can address every block of a unit of `bytes`.
    pub fn can_serve(unit: LogicalUnit, bytes: u64) -> bool {
        let is_block =
            unit.block_bytes.is_power_of_two() && (512..=64 << 10).contains(&unit.block_bytes);
        is_block && u32::try_from(bytes / unit.block_bytes as u64).is_ok()
    }

    #[inline]
    fn new(unit: LogicalUnit, code: u8, direction: Direction, offset: u64, bytes: usize) -> Self {
        let (mut packet, order) = ([0; 32], unit.block_bytes.trailing_zeros());
        packet[..3].copy_from_slice(&[COMMAND, (direction as u8) << 5, unit.number]);
        packet[12..16].copy_from_slice(&(bytes as u32).to_be_bytes());
        packet[16] = code;
        packet[18..22].copy_from_slice(&((offset >> order) as u32).to_be_bytes());
        packet[23..25].copy_from_slice(&((bytes >> order) as u16).to_be_bytes());
        Self { packet, direction, bytes }
    }

    pub fn read(unit: LogicalUnit, offset: u64, bytes: usize) -> Self {
        Self::new(unit, READ_10, Direction::FromDevice, offset, bytes)
    }

    pub fn write(unit: LogicalUnit, offset: u64, bytes: usize) -> Self {
        Self::new(unit, WRITE_10, Direction::ToDevice, offset, bytes)
    }

    pub fn flush(unit: LogicalUnit) -> Self {
        Self::new(unit, SYNCHRONIZE_CACHE_10, Direction::None, 0, 0)
    }
}

/// Whether the first four words of a response say that all went well, with nothing left over and
/// no event for the driver to look into.
pub fn is_success(response: [u32; 4]) -> bool {
    const RESPONSE: u8 = 0x21;
    const EVENT_ALERT: u8 = 1;
    let [[kind, ..], [_, _, outcome, status], [_, device, ..], residue] =
        response.map(u32::to_le_bytes);
    (kind, outcome, status, device & EVENT_ALERT, residue) == (RESPONSE, 0, 0, 0, [0; 4])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_counts_in_the_blocks_of_its_unit() {
        let Command { packet, .. } =
            Command::read(LogicalUnit { number: 2, block_bytes: 4096 }, 0x1_2345_6000, 0x8000);
        assert_eq!(packet[..4], [0x01, 0x40, 2, 0]);
        assert_eq!(packet[12..26], [0, 0, 0x80, 0, 0x28, 0, 0, 0x12, 0x34, 0x56, 0, 0, 8, 0]);
    }

    #[test]
    fn anything_out_of_the_ordinary_is_left_to_linux() {
        assert!(is_success([0x21, 0, 0, 0]));
        let (check_condition, alert, short) =
            ([0x21, 2 << 24, 0, 0], [0x21, 0, 1 << 8, 0], [0x21, 0, 0, 16]);
        assert_eq!([check_condition, alert, short, [0x3f, 0, 0, 0]].map(is_success), [false; 4]);
    }
}
