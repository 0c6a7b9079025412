//! Debian's own programs at work. Each has a script in `tests/guest/software`, which fails at the
//! first wrong result, and runs on Linux too.

use crate::{Set, Suite, disk::Disk, guest, system::System};
use mortise::arch::Arch;

/// A script, its packages, and what it prints.
const SCRIPTS: [(&str, &str, &str); 8] = [
    ("bash", "bash", "left\tright\nheard hello\ncaught\n143\n"),
    ("fio", "fio", "4 verified\n"),
    ("gcc", "gcc,libc6-dev,make", "204\n"),
    ("git", "git", "one\ntwo\nthree\n4\n"),
    ("go", "golang-go", "49995000\n"),
    ("node", "nodejs", "worker 42, child 7, file 1000000, socket ping\n"),
    ("sqlite", "sqlite3", "wal\nok\na|200\nb|200\n"),
    ("stress", "stress-ng", "20 passed\n"),
];

pub fn add(suite: &mut Suite) {
    for (name, packages, expected) in SCRIPTS {
        let systems = System::boards().chain(Arch::ALL.map(System::linux));
        suite.add_on(Set::Full, systems, name, move |system| {
            let disk = Disk::new(512)?;
            let run = system.run_long().args(["--packages", packages]).path("--disk", &disk.path);
            let run = run.copy(&guest::file(&format!("software/{name}.sh")), "/script");
            run.shell("cd /data && sh -e /script")?.exits(0)?.prints(expected)?;
            disk.check()
        });
    }
}
