//! `disk`, `nic` and `extras` in `[machine]`: the devices that QEMU is to emulate.

use super::value::Value;
use anyhow::Result;

const MAX_EXTRAS: usize = 8;

/// What a machine's drives are attached to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Controller {
    /// A virtio device each.
    #[default]
    Virtio,
    /// One controller, with a namespace each.
    Nvme,
    /// One controller, with a port each.
    Ahci,
    /// One controller, with a logical unit each.
    Ufs,
}

/// A machine's devices.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hardware {
    /// Of its drives.
    pub controller: Controller,
    /// QEMU's name for its NICs, unless they are virtio's.
    pub nic: Option<String>,
    /// QEMU's names for further devices.
    pub extras: Vec<String>,
}

impl Hardware {
    pub(super) fn merge(&mut self, entry: Value) -> Result<()> {
        use Controller::{Ahci, Nvme, Ufs, Virtio};
        match entry.key {
            "disk" => {
                let named = [("virtio", Virtio), ("nvme", Nvme), ("ahci", Ahci), ("ufs", Ufs)];
                self.controller = entry.choice(&named)?;
            }
            "nic" => self.nic = Some(model(entry, "device")?).filter(|name| name != "virtio"),
            _ => {
                let models = entry.list()?.into_iter().map(|item| model(item, "device"));
                self.extras = models.collect::<Result<_>>()?;
                if self.extras.len() > MAX_EXTRAS {
                    let cause = format!("a machine has at most {MAX_EXTRAS} `extras`");
                    return Err(entry.origin().refuse(cause, "pass the others with --qemu-arg"));
                }
            }
        }
        Ok(())
    }
}

/// A model's name alone, so that it cannot smuggle other options into QEMU's `option`.
pub fn model(entry: Value, option: &str) -> Result<String> {
    let model = entry.text()?;
    if model.is_empty() || !model.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_.".contains(&c))
    {
        let kind = if option == "cpu" { "CPU" } else { option };
        return Err(entry.origin().refuse(
            format!("`{model}` is not the name of a {kind} model"),
            format!("name one that QEMU's `-{option} help` lists; switch features with --qemu-arg"),
        ));
    }
    Ok(model.to_owned())
}
