//! The little that the kernel needs from ACPI's fixed tables. They are read once, through the
//! boot code's direct map.

use crate::memory::PhysAddr;
use crate::report::refuse;
use mortise_abi::layout::MAX_CORES;
use mortise_service::system::{Aperture, PciHost};
use spin::Once;
use zerocopy::FromBytes;

const HEADER_BYTES: u64 = 36;

pub struct Machine {
    /// The first is the core that booted.
    pub apic_ids: [u32; MAX_CORES],
    pub cores: usize,
    pub io_apic: PhysAddr,
    pub timer_port: u16,
    pub sleep_port: u16,
    pci_configuration: Option<u64>,
    remapping: Option<Aperture>,
}

static MACHINE: Once<Machine> = Once::new();

pub fn machine() -> &'static Machine {
    MACHINE.wait()
}

pub fn sleep_port() -> Option<u16> {
    MACHINE.get().map(|machine| machine.sleep_port)
}

/// A PC's firmware places the registers of every device.
pub fn pci_host() -> Option<PciHost> {
    let configuration = Aperture { address: machine().pci_configuration?, bytes: 1 << 20 };
    Some(PciHost { configuration, room: None, remapping: machine().remapping })
}

/// Reads what the firmware or the loader left below 4 GiB.
pub fn read<T: FromBytes>(address: PhysAddr) -> T {
    assert!(address.0 < 1 << 32, "a firmware table is above 4 GiB");
    // SAFETY: the boot tables map all of that, and any bytes are a valid `T`.
    unsafe { address.direct::<T>().read_unaligned() }
}

fn end(table: PhysAddr) -> PhysAddr {
    table + read::<u32>(table + 4).into()
}

fn find(signature: &[u8; 4]) -> Option<PhysAddr> {
    let sums_to_zero = |at| read::<[u8; 20]>(at).into_iter().fold(0, u8::wrapping_add) == 0;
    let mut bios = (0xe_0000..0x10_0000).step_by(16).map(PhysAddr);
    let pointer = bios.find(|&at| &read::<[u8; 8]>(at) == b"RSD PTR " && sums_to_zero(at))?;
    let root = PhysAddr(read::<u32>(pointer + 16).into());
    let mut tables = (root.0 + HEADER_BYTES..end(root).0)
        .step_by(4)
        .map(|at| PhysAddr(read::<u32>(PhysAddr(at)).into()));
    tables.find(|&table| &read::<[u8; 4]>(table) == signature)
}

pub fn discover() {
    const LOCAL_APIC: u8 = 0;
    const IO_APIC: u8 = 1;
    let Some((madt, fadt)) = find(b"APIC").zip(find(b"FACP")) else {
        refuse(format_args!("this machine lacks ACPI"));
    };
    let mut machine = Machine {
        apic_ids: [core::arch::x86_64::__cpuid(1).ebx >> 24; MAX_CORES],
        cores: 1,
        io_apic: PhysAddr(0xfec0_0000),
        timer_port: read(fadt + 76),
        sleep_port: read(fadt + 64),
        pci_configuration: find(b"MCFG").map(|table| read(table + HEADER_BYTES + 8)),
        remapping: find(b"DMAR").map(|at| Aperture { address: at.0, bytes: end(at).0 - at.0 }),
    };
    let next = |&entry: &PhysAddr| Some(entry + read::<u8>(entry + 1).max(2).into());
    for entry in core::iter::successors(Some(madt + HEADER_BYTES + 8), next)
        .take_while(|&entry| entry < end(madt))
    {
        match read::<[u8; 5]>(entry) {
            [LOCAL_APIC, _, _, id, flags]
                if flags & 1 != 0
                    && u32::from(id) != machine.apic_ids[0]
                    && machine.cores < MAX_CORES =>
            {
                machine.apic_ids[machine.cores] = id.into();
                machine.cores += 1;
            }
            [IO_APIC, ..] if read::<u32>(entry + 8) == 0 => {
                machine.io_apic = PhysAddr(read::<u32>(entry + 4).into())
            }
            _ => {}
        }
    }
    MACHINE.call_once(|| machine);
}
