//! `busybox.sh` prints what it prints on Linux, wherever the services are.

use crate::system::{SERVICES, System};
use crate::{Set, Suite, guest, xtask::Outcome};
use anyhow::{Result, anyhow};
use mortise::arch::Arch;
use std::sync::OnceLock;

const NAME: &str = "prints_what_linux_prints";

pub fn add(suite: &mut Suite) {
    // Between them, these put each service in each of the three placements.
    let domains = |arch| {
        let system = System::fast(arch).place("net", "process").place("virtio-net", "process");
        ["supervisor", "devices", "tty"]
            .into_iter()
            .fold(system, |system, name| system.place(name, "domain"))
    };
    let placements =
        System::boards().chain(Arch::ALL.map(System::monolithic)).chain(Arch::ALL.map(domains));
    suite.add_on(Set::Default, placements.map(|system| system.cores(4)), NAME, compare);
    let small = System::boards().map(|system| system.cores(4).memory_mib(32));
    suite.add_on(Set::Default, small, NAME, compare);

    let sizes = System::boards().flat_map(|system| [1, 8].map(|n| system.clone().cores(n)));
    suite.add_on(Set::Full, sizes, NAME, compare);
    // One service apart from the rest makes calls between unlike placements.
    for (arch, service) in Arch::ALL.into_iter().flat_map(|arch| SERVICES.map(|s| (arch, s))) {
        let mixed = [
            System::fast(arch).place(service, "kernel"),
            System::fast(arch).place(service, "process"),
            System::isolated(arch).place(service, "domain"),
        ];
        suite.add_on(Set::Full, mixed.map(|system| system.cores(4)), NAME, compare);
    }
    // A second run on Linux shows that the script has one right output.
    suite.add_on(Set::Full, Arch::ALL.map(|arch| System::linux(arch).cores(1)), NAME, compare);
}

fn compare(system: &System) -> Result<()> {
    script(system)?.prints(on_linux(system.arch)?)?.exits(0).map(drop)
}

fn script(system: &System) -> Result<Outcome> {
    system.run().copy(&guest::file("busybox.sh"), "/busybox.sh").guest(&["sh", "/busybox.sh"])
}

fn on_linux(arch: Arch) -> Result<&'static [u8]> {
    static OUTPUTS: [OnceLock<Result<Vec<u8>>>; Arch::ALL.len()] = [const { OnceLock::new() }; _];
    let output = OUTPUTS[arch as usize].get_or_init(|| {
        let run = script(&System::linux(arch).cores(4))?.exits(0)?;
        run.check(run.stdout.ends_with(b"\nfinished\n"), "the script did not reach its end")?;
        Ok(run.stdout)
    });
    output.as_deref().map_err(|error| anyhow!("on Linux: {error:#}"))
}
