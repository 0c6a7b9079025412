//! Two network stacks on one machine, as `examples/two-stacks.toml` has them.

use super::network::free_port;
use crate::{Set, Suite, guest, running::Running, system::System};
use anyhow::{Result, ensure};
use mortise::arch::Arch;
use std::{
    io::{Read, Write},
    net::{Ipv4Addr, TcpStream},
};
use tempfile::TempDir;

const EXAMPLE: &str = "two-stacks";
const AGENT: &str = "programs.agent = { command = ['/stacks', 'agent'], network = 'lab' }";
const CASES: &str = "each_stack_shows_only_its_own_nic root_has_no_way_into_another_stack \
    one_wait_spans_both_stacks killing_one_stack_leaves_the_other_alone";

pub fn add(suite: &mut Suite) {
    let systems = || Arch::ALL.map(|arch| System::portable_example(EXAMPLE, arch));
    suite.add_on(Set::Full, systems(), "programs_keep_to_their_own", |system| {
        let (folder, program) = (TempDir::new()?, guest::compile("stacks", system.arch)?);
        let run = system.adapted(folder.path(), AGENT)?.run();
        let run = run.copy(&program, "/stacks").shell(&format!("/stacks {CASES}"))?.exits(0)?;
        run.check(run.text().ends_with("4 ran, 0 failed\n"), "a case did not run")
    });
    suite.add_on(Set::Full, systems(), "a_connection_through_a_nic_outlasts_the_other", outlast);
    suite.add(Set::Default, "an_unknown_stack_is_refused", || {
        let folder = TempDir::new()?;
        let tables = "programs.web.network = 'lab-nic'";
        let system = System::portable_example(EXAMPLE, Arch::X86_64);
        let check = system.adapted(folder.path(), tables)?.xtask("check");
        check.finish()?.exits(125)?.logs("board.toml:3: `lab-nic` is not a network stack").map(drop)
    });
}

/// Each line that the host sends is a service to kill, and is answered with its new generation.
fn outlast(system: &System) -> Result<()> {
    let (port, folder) = (free_port()?, TempDir::new()?);
    let system = system.adapted(folder.path(), "")?;
    let serve = "while read name; do svcctl kill $name >&2; svcctl list | grep \"^$name \" | cut -d\\  -f3; done";
    let script = format!(
        "nc -ll -p 7 -e sh -c '{serve}' &
        until netstat -ltn | grep -q ':7 '; do sleep 0.1; done; echo ready; cat"
    );
    let run = system.run().args(["--forward", &format!("{port}:7"), "--", "sh", "-c", &script]);
    let talk = || {
        let mut guest = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        for (victim, generation) in [("lab", b"2\n"), ("lab-nic", b"2\n"), ("lab", b"3\n")] {
            let mut answer = [0; 2];
            writeln!(guest, "{victim}")?;
            guest.read_exact(&mut answer)?;
            ensure!(answer == *generation, "after killing {victim}, the guest says {answer:?}");
        }
        Ok(())
    };
    Running::until_ready(&run)?.finish(talk).map(drop)
}
