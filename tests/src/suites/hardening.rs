//! What stops a domain that has more than a stray pointer: the scan, the monitor, PAC and BTI.
//! And what stops a device.

use crate::{Set, Suite, system::System, xtask::tail};
use anyhow::{Context, Result, ensure};
use mortise::{arch::Arch, tool};
use std::{fs, process::Command};
use tempfile::TempDir;

const MONITOR: &str = "hardening.monitor = true";
const BRANCHES: &str = "hardening.branch_protection = true";

pub fn add(suite: &mut Suite) {
    let fast = || Arch::ALL.map(System::fast);
    suite.add_on(Set::Default, fast(), "a_privileged_instruction_is_refused_by_name", planted);
    suite.add(Set::Default, "the_monitor_stops_a_rogue_domain", monitor);
    suite.add(Set::Default, "services_run_and_restart_under_the_monitor", || works(MONITOR));
    suite.add(Set::Default, "a_protection_that_the_cpu_lacks_is_refused", lacking);
    suite.add_on(Set::Default, fast(), "a_device_reaches_only_its_buffers", stray_dma);
    suite.add(Set::Full, "a_forged_return_or_call_faults", branches);
    let both = format!("{MONITOR}\n{BRANCHES}");
    suite.add(Set::Full, "services_run_and_restart_with_both_protections", move || works(&both));
}

/// The folder of the test service `name`, quoted for a manifest.
fn service(name: &str) -> Result<String> {
    Ok(serde_json::to_string(&mortise::workspace().join("tests/services").join(name))?)
}

/// A manifest's line for the test service `name`, as a domain whose death stops the system.
fn domain(name: &str) -> Result<String> {
    let path = service(name)?;
    let keys =
        format!("placement = \"domain\", restart = \"never\", approved = [\"mortise-{name}\"]");
    Ok(format!("services.{name} = {{ path = {path}, {keys} }}"))
}

fn planted(system: &System) -> Result<()> {
    let folder = TempDir::new()?;
    let system = system.extended(&folder.path().join("a.toml"), &domain("planted")?)?;
    let run = system.run().guest(&["echo", "started"])?.exits(125)?.prints("")?;
    run.logs("mortise_planted::mask_interrupts holds the privileged instruction").map(drop)
}

fn stray_dma(system: &System) -> Result<()> {
    let folder = TempDir::new()?;
    let driver = format!("services.virtio-blk.path = {}", service("stray-dma")?);
    let system = system.extended(&folder.path().join("a.toml"), &driver)?;
    let devices = ["--qemu-arg=-device", "--qemu-arg=edu,dma_mask=0xffffffff"].repeat(2);
    let run = system.run().args(devices).guest(&["echo", "started"])?.exits(0)?;
    for (what, outcome) in [
        ("its buffer", "written"),
        ("other memory", "unchanged"),
        ("another device's buffer", "unchanged"),
        ("its former buffer", "unchanged"),
        ("a secret", "kept"),
    ] {
        let says = |line: &str| line.contains(&format!(": {what} at")) && line.ends_with(outcome);
        run.check(run.stderr.lines().any(says), &format!("expected {what} to be {outcome}"))?;
    }
    let run = run.logs("was refused a write to page")?.logs("was refused a read of page")?;
    run.logs("pinned true, refuses a frame true, a disguise true").map(drop)
}

fn works(keys: &str) -> Result<()> {
    let folder = TempDir::new()?;
    let system = System::fast(Arch::Aarch64).extended(&folder.path().join("a.toml"), keys)?;
    let script = "svcctl fault pipe panic > /dev/null && seq 20000 | gzip | zcat | tail -1";
    let run = system.cores(4).run().shell(script)?.exits(0)?.prints("20000\n")?;
    run.logs("mortise_serve").map(drop)
}

fn lacking() -> Result<()> {
    let folder = TempDir::new()?;
    let keys = format!("{MONITOR}\nmachine.cpu = \"cortex-a72\"");
    let system = System::fast(Arch::Aarch64).extended(&folder.path().join("a.toml"), &keys)?;
    system.run().guest(&["echo", "started"])?.exits(125)?.prints("")?.logs("FEAT_XNX").map(drop)
}

/// An image with the rogue in it, and the command that boots it.
struct Rogue {
    folder: TempDir,
    image: Vec<u8>,
    qemu: String,
}

impl Rogue {
    fn build(keys: &str) -> Result<Rogue> {
        let folder = TempDir::new()?;
        let (board, file) = (folder.path().join("a.toml"), folder.path().join("a.img"));
        let tables = format!("{keys}\n{}", domain("rogue")?);
        let system = System::fast(Arch::Aarch64).extended(&board, &tables)?;
        let qemu = system.xtask("image").path("--out", &file).finish()?.exits(0)?.text();
        Ok(Rogue { image: fs::read(file)?, folder, qemu })
    }

    fn find(&self, bytes: &[u8]) -> Result<usize> {
        self.image.windows(bytes.len()).position(|it| it == bytes).context("the rogue has changed")
    }

    /// Boots it with `misdeed` written in, and checks that the log has `outcome`.
    fn expect(&self, misdeed: &str, outcome: &str) -> Result<()> {
        const BREAKPOINT: u32 = 0xd420_0000 | 0xbad << 5;
        let (hole, marker) =
            (BREAKPOINT.to_le_bytes().repeat(32), b"privileged instructions follow: ");
        let mut image = self.image.clone();
        let routines = self.find(marker)? + marker.len();
        image.copy_within(routines..routines + hole.len(), self.find(&hole)?);
        let choice = self.find(b"the misdeed is named her")?;
        image[choice..][..24].copy_from_slice(format!("{misdeed:24}").as_bytes());
        fs::write(self.folder.path().join("a.img"), image)?;

        let boot = format!("exec timeout 300 {} < /dev/null", self.qemu.trim());
        let log = tool::output(Command::new("sh").args(["-c", &boot]))?;
        let got_away = log.contains("got away");
        let holds = log.contains(outcome) && got_away == outcome.contains("got away");
        ensure!(holds, "expected {outcome:?} of {misdeed}\n{}", tail(&log));
        Ok(())
    }
}

fn monitor() -> Result<()> {
    let (free, watched) = (Rogue::build("")?, Rogue::build(MONITOR)?);
    free.expect("running data", "got away")?;
    free.expect("rewriting code", "got away")?;
    watched.expect("running data", "the monitor refused to run what is not approved code")?;
    watched.expect("rewriting code", "the monitor refused an access to protected memory")?;
    watched.expect("turning off the MMU", "the monitor refused a write to a control register")?;
    watched.expect("calling the firmware", "the monitor refused a call to the firmware")
}

fn branches() -> Result<()> {
    let (free, guarded) = (Rogue::build("machine.cpu = \"max\"")?, Rogue::build(BRANCHES)?);
    ["calling midway", "forging a return"].into_iter().try_for_each(|misdeed| {
        free.expect(misdeed, "got away")?;
        guarded.expect(misdeed, "rogue faulted: exception Protection")
    })
}
