//! The real vault, on flash in memory.

use mortise_service::{Context, Error, Identity, Remote, Result, Service};
use mortise_ta::services::{STORE_BYTES, Vault};
use mortise_vault::{Application, MemoryFlash, Peers, Server};

static APPLICATIONS: [Application; 2] =
    [Application::new([1; 16], 1, &Remote::new(0)), Application::new([2; 16], 2, &Remote::new(0))];

struct Device {
    system: Context,
    flash: &'static MemoryFlash,
}

impl Device {
    fn new() -> Self {
        let system = mortise_testkit::Machine::new().context(Identity::default());
        Self { system, flash: Box::leak(Box::default()) }
    }

    fn unseeded(&self, key: u8) -> Server {
        let peers = Peers { flash: self.flash, applications: &APPLICATIONS, device_key: [key; 32] };
        Server::start(&self.system, peers).unwrap()
    }

    fn boot(&self, key: u8) -> Server {
        let vault = self.unseeded(key);
        vault.seed(&self.system, [7; 32]).unwrap();
        vault
    }

    fn application(&self, badge: u32) -> Context {
        let mut cx = self.system;
        cx.caller.badge = badge;
        cx
    }

    fn write(&self, vault: &Server, contents: &[u8]) -> Result<()> {
        vault.write(&self.application(1), b"name", contents.into())
    }

    fn read(&self, vault: &Server, badge: u32) -> Result<[u8; 6]> {
        let mut contents = [0; 6];
        vault.read(&self.application(badge), b"name", contents.as_mut_slice().into())?;
        Ok(contents)
    }
}

#[test]
fn an_object_outlasts_a_reboot_and_is_for_its_owner_and_device_alone() {
    let device = Device::new();
    device.write(&device.boot(1), b"secret").unwrap();
    assert!(
        !device.flash.banks.lock(&device.system)[0]
            .windows(4)
            .any(|it| it == b"secr" || it == b"name")
    );
    let vault = device.boot(1);
    assert_eq!(device.read(&vault, 1), Ok(*b"secret"));
    assert_eq!(device.read(&vault, 2), Err(Error::NOENT));
    assert_eq!(device.read(&vault, 3), Err(Error::PERM));
    assert_eq!(device.read(&device.boot(2), 1), Err(Error::BADMSG));
    assert_eq!(vault.remove(&device.application(1), b"name"), Ok(()));
    assert_eq!(device.read(&vault, 1), Err(Error::NOENT));
}

#[test]
fn a_change_to_any_byte_is_refused_and_left() {
    let device = Device::new();
    let (vault, banks) = (device.boot(1), || device.flash.banks.lock(&device.system));
    device.write(&vault, b"secret").unwrap();
    // The mark, the header, and the object with its padding.
    for index in 0..4 + 52 + 32 {
        banks()[0][index] ^= 1;
        let tampered = *banks();
        assert_eq!(device.read(&vault, 1), Err(Error::BADMSG), "byte {index}");
        assert_eq!(device.write(&vault, b"other"), Err(Error::BADMSG));
        assert!(*banks() == tampered);
        banks()[0][index] ^= 1;
    }
    assert_eq!(device.read(&vault, 1), Ok(*b"secret"));
}

#[test]
fn losing_power_at_any_step_leaves_the_old_object_or_the_new() {
    for steps in 0.. {
        let device = Device::new();
        device.write(&device.boot(1), b"before").unwrap();
        *device.flash.power.lock(&device.system) = steps;
        let written = device.write(&device.boot(1), b"after!");
        *device.flash.power.lock(&device.system) = usize::MAX;
        let found = device.read(&device.boot(1), 1).unwrap();
        assert!(found == *b"after!" || (written.is_err() && found == *b"before"));
        device.write(&device.boot(1), b"latest").unwrap();
        assert_eq!(device.read(&device.boot(1), 1), Ok(*b"latest"));
        if written.is_ok() {
            break;
        }
    }
}

#[test]
fn a_full_store_keeps_what_it_had() {
    let device = Device::new();
    let vault = device.boot(1);
    device.write(&vault, &[1; STORE_BYTES - 24]).unwrap();
    assert_eq!(device.write(&vault, &[2; STORE_BYTES - 23]), Err(Error::NOSPC));
    assert_eq!(device.read(&vault, 1), Ok([1; 6]));
}

#[test]
fn only_the_system_seeds_and_nothing_is_sealed_until_it_has() {
    let device = Device::new();
    let vault = device.unseeded(1);
    assert_eq!(vault.seed(&device.application(1), [0; 32]), Err(Error::PERM));
    assert_eq!(device.write(&vault, b"secret"), Err(Error::NODEV));
    vault.seed(&device.system, [0; 32]).unwrap();
    assert_ne!(vault.random(&device.system), vault.random(&device.system));
}
