//! `run -- COMMAND` behaves like a local command: streams, arguments and exit status.

use crate::{Set, Suite, system::System};
use anyhow::Result;
use mortise::arch::Arch;
use std::time::SystemTime;

type Test = fn(&System) -> Result<()>;

pub fn add(suite: &mut Suite) {
    let tests: [(&str, Test); 6] = [
        ("prints_only_its_output_and_exits_with_its_status", status),
        ("every_byte_passes_in_and_out", bytes),
        ("arguments_and_standard_error_stay_apart", arguments),
        ("a_missing_program_exits_127", missing),
        ("a_hang_exits_124", hang),
        ("the_clock_shows_the_real_date", date),
    ];
    for (name, test) in tests {
        suite.add_on(Set::Default, Arch::ALL.map(System::fast), name, test);
        suite.add_on(Set::Full, Arch::ALL.map(System::isolated), name, test);
        suite.add_on(Set::Full, Arch::ALL.map(System::linux), name, test);
    }
    let sizes = System::boards().flat_map(|board| [1, 3, 8].map(|n| (board.clone().cores(n), n)));
    for (system, cores) in sizes {
        let set = if cores == 8 { Set::Default } else { Set::Full };
        suite.add_on(set, [system], "every_core_starts", move |system| {
            system.run().guest(&["nproc"])?.exits(0)?.prints(format!("{cores}\n")).map(drop)
        });
    }
}

fn status(system: &System) -> Result<()> {
    system.run().shell("echo hi; exit 7")?.exits(7)?.prints("hi\n").map(drop)
}

fn bytes(system: &System) -> Result<()> {
    // More than a pipe holds.
    let bytes: Vec<u8> = (0..=u8::MAX).cycle().take(80_000).collect();
    system.run().input(&bytes).guest(&["cat"])?.exits(0)?.prints(bytes).map(drop)
}

fn arguments(system: &System) -> Result<()> {
    let script = r#"printf '[%s]' "$@"; echo complaint $((6 * 7)) >&2"#;
    let run = system.run().guest(&["sh", "-c", script, "sh", "a b", "", "$x,'\"\\\n", "é"])?;
    run.exits(0)?.prints("[a b][][$x,'\"\\\n][é]")?.logs("complaint 42").map(drop)
}

fn missing(system: &System) -> Result<()> {
    system.run().guest(&["no-such-tool"])?.exits(127)?.prints("")?.logs("no-such-tool").map(drop)
}

fn hang(system: &System) -> Result<()> {
    system.xtask("run").args(["--timeout", "3"]).guest(&["sleep", "1000"])?.exits(124).map(drop)
}

fn date(system: &System) -> Result<()> {
    // A real-time clock counts whole seconds, and so does `date`.
    const SLACK_SECONDS: u64 = 2;
    let now = || SystemTime::UNIX_EPOCH.elapsed().map(|elapsed| elapsed.as_secs());
    let earliest = now()? - SLACK_SECONDS;
    let run = system.run().guest(&["date", "+%s"])?.exits(0)?;
    let host = earliest..=now()? + SLACK_SECONDS;
    let guest: u64 = run.text().trim().parse()?;
    run.check(host.contains(&guest), &format!("the host's time was within {host:?}"))
}
