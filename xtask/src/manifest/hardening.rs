//! The `[hardening]` table.

use super::origin::Origin;
use super::value::Value;
use crate::arch::Arch;
use anyhow::Result;
use mortise_image::Hardening;

/// Where each protection was turned on, if it is.
#[derive(Default)]
pub struct HardeningTable {
    monitor: Option<Origin>,
    branch_protection: Option<Origin>,
}

impl HardeningTable {
    pub fn merge(&mut self, table: Value) -> Result<()> {
        for entry in table.table()? {
            let key = match entry.key {
                "monitor" => &mut self.monitor,
                "branch_protection" => &mut self.branch_protection,
                _ => {
                    let known = ["monitor", "branch_protection"];
                    return Err(entry.unknown_key("in [hardening]", &known));
                }
            };
            *key = entry.boolean()?.then(|| entry.origin());
        }
        Ok(())
    }

    pub fn resolve(&self, arch: Arch) -> Result<Hardening> {
        let Self { monitor, branch_protection } = self;
        match monitor.as_ref().or(branch_protection.as_ref()) {
            Some(origin) if arch != Arch::Aarch64 => Err(origin.refuse(
                format!("{arch} has no monitor and no branch protection"),
                "remove this key, or extend `qemu-aarch64`",
            )),
            _ => Ok(Hardening {
                monitor: monitor.is_some(),
                branch_protection: branch_protection.is_some(),
            }),
        }
    }
}
