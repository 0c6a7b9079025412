//! A service that goes wrong is stopped, named and started again, or else stops the system.

use crate::{Set, Suite, guest, system::System, terminal::Terminal, xtask::tail};
use anyhow::{Result, ensure};
use mortise::arch::Arch;

/// Memory that `pipe` must not reach, in `svcctl fault`'s words.
const TARGETS: [&str; 7] =
    ["kernel", "supervisor", "mem", "tty", "direct:kernel", "direct:mem", "direct:top"];

pub fn add(suite: &mut Suite) {
    let name = "stray_accesses_fault_and_the_service_restarts";
    let sizes = System::boards().flat_map(|system| [system.clone(), system.memory_mib(3072)]);
    suite.add_on(Set::Default, sizes, name, stray);
    for arch in Arch::ALL {
        let process_among_domains = System::fast(arch).place("pipe", "process");
        let domain_among_processes = System::isolated(arch).place("pipe", "domain");
        suite.add_on(Set::Full, [process_among_domains, domain_among_processes], name, stray);
    }

    let large = Arch::ALL.map(|arch| System::fast(arch).memory_mib(3072));
    suite.add_on(Set::Full, large, "every_domain_is_kept_from_all_the_rest", confined);

    suite.add_on(Set::Default, System::boards(), "a_panic_is_named_and_traced", panic);
    let name = "a_command_keeps_its_streams_when_pipe_restarts";
    suite.add_on(Set::Default, System::boards(), name, streams);
    let name = "the_death_of_a_vital_service_ends_the_run";
    suite.add_on(Set::Default, System::boards(), name, |system| fatal(system, "fs"));
    let name = "a_panic_in_the_kernel_ends_the_run";
    suite.add_on(Set::Default, Arch::ALL.map(System::monolithic), name, |s| fatal(s, "pipe"));
    let name = "domains_without_pks_are_refused_and_processes_need_none";
    suite.add(Set::Default, name, without_pks);
    suite.add_on(Set::Default, System::boards(), "svcctl_lists_the_placements", placements);
}

/// Commits each of `faults` in `pipe`, and returns the system log. It works at a terminal, which
/// does not depend on `pipe`.
fn survive(system: &System, faults: &[String]) -> Result<String> {
    let terminal = Terminal::run(&system.run().copy(&guest::file("faults.sh"), "/faults.sh"))?;
    terminal.enter(&format!("sh /faults.sh '{}'", faults.join("' '")))?;
    let screen = terminal.expect_then_prompt("verdict: ")?;
    terminal.enter("exit 0")?;
    let log = terminal.exits(0)?;
    let verdict = format!("verdict: survived {}\n", faults.len());
    ensure!(screen.contains(&verdict), "{}\n--- stderr\n{}", tail(screen.trim_end()), tail(&log));
    Ok(log)
}

fn stray(system: &System) -> Result<()> {
    let faults = TARGETS.map(|target| ["read", "write"].map(|how| format!("stray-{how} {target}")));
    let faults = faults.as_flattened();
    let log = survive(system, faults)?;
    let reports = log.matches("pipe faulted:").count();
    ensure!(
        reports == faults.len(),
        "{reports} reports of {} faults\n{}",
        faults.len(),
        tail(&log)
    );
    Ok(())
}

fn confined(system: &System) -> Result<()> {
    /// Few enough to keep clear of the back-off in a crash loop.
    const PER_BOOT: usize = 4;
    let hosts = "svcctl list | awk '$2 == \"domain\" && $1 == $5 { print $1 }'";
    let listed = system.run().shell(hosts)?.exits(0)?.text();
    let domains: Vec<_> = listed.lines().collect();
    ensure!(domains.len() >= 7, "too few domains: {listed}");
    for name in &domains {
        let others = domains.iter().copied().filter(|other| other != name);
        let targets = others.chain(["kernel", "direct:kernel", "direct:tables", "direct:top"]);
        let fault = |target, how| format!("svcctl fault {name} stray-{how} {target}");
        let mut faults: Vec<_> =
            targets.flat_map(|target| ["read", "write"].map(|how| fault(target, how))).collect();
        while !faults.is_empty() {
            // The death of a vital service ends a run early. One that gets through ends it with 1.
            let run = system.run().shell(&faults[..PER_BOOT.min(faults.len())].join(" && "))?;
            let stopped = run.stderr.matches(&format!("kernel: {name} faulted:")).count();
            run.check(stopped > 0, &format!("`{}` did not fault", faults[0]))?;
            faults.drain(..stopped);
        }
    }
    Ok(())
}

fn panic(system: &System) -> Result<()> {
    expect_panic(&survive(system, &["panic".to_owned()])?, "pipe")
}

fn streams(system: &System) -> Result<()> {
    let script =
        "echo before; svcctl fault pipe panic > /dev/null 2>&1 && echo after | cat; exit 7";
    system.run().shell(script)?.exits(7)?.prints("before\nafter\n").map(drop)
}

fn fatal(system: &System, service: &str) -> Result<()> {
    let run = system.run().guest(&["svcctl", "fault", service, "panic"])?.exits(125)?;
    expect_panic(&run.stderr, service)
}

/// The log names `service`, and then has frames like `#1 0x1234 mortise_pipe::read`.
fn expect_panic(log: &str, service: &str) -> Result<()> {
    let (_, report) = log.split_once(&format!("{service} panicked:")).unwrap_or_default();
    let is_symbolised = |line: &str| {
        let words: Vec<_> = line.split_whitespace().skip_while(|w| !w.starts_with('#')).collect();
        matches!(words[..], [_, address, ..] if address.starts_with("0x"))
            && line.contains("mortise_")
            && line.contains("::")
    };
    ensure!(report.lines().any(is_symbolised), "no backtrace of {service} in\n{}", tail(log));
    Ok(())
}

fn without_pks() -> Result<()> {
    let boot = |system: System| {
        system.run().args(["--qemu-arg=-cpu", "--qemu-arg=max,-pks"]).guest(&["echo", "started"])
    };
    boot(System::fast(Arch::X86_64))?.exits(125)?.prints("")?.logs("PKS")?;
    boot(System::isolated(Arch::X86_64))?.exits(0)?.prints("started\n").map(drop)
}

fn placements(system: &System) -> Result<()> {
    let run = system.run().shell("svcctl list | awk '{ print $1, $2, $3 }'")?.exits(0)?;
    let hot = if system.label.ends_with("isolated") { "process" } else { "domain" };
    let expected =
        [("supervisor", "process"), ("fs", hot), ("mem", hot), ("pipe", hot), ("linux", "kernel")];
    expected.into_iter().try_for_each(|(name, placement)| {
        let line = format!("{name} {placement} 1");
        run.check(run.text().lines().any(|listed| listed == line), &line)
    })
}
