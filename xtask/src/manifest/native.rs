//! Boards without the shim.

use super::{Board, Platform, Service};
use crate::cli::Options;
use anyhow::{Result, bail};

impl Service {
    /// Whether it is the one that runs native programs.
    pub(crate) fn is_runner(&self) -> bool {
        self.package.name == "mortise-runner"
    }
}

impl Board {
    /// Whether its programs are native ones, and not Linux's.
    pub fn is_native(&self) -> bool {
        self.services.iter().any(Service::is_runner)
    }

    /// Refuses what only a board with the shim can have.
    pub(crate) fn check_native(&self, options: &Options) -> Result<()> {
        const FIX: &str = "build the program with `cargo xtask sdk`, and add it with --copy";
        if !self.is_native() || options.linux {
            return Ok(());
        }
        let cause = format!(
            "`{}` has no Linux shim, and Debian's packages hold programs for Linux",
            self.name
        );
        if let Some(package) = self.root.packages.first() {
            return Err(package.refuse(cause, FIX));
        } else if !options.packages.is_empty() {
            bail!("--packages: {cause}\n  fix: {FIX}");
        } else if self.machine.platform == Platform::Rpi4 {
            bail!("`{}` has no Linux shim, which a card's system needs", self.name);
        }
        Ok(())
    }
}
