//! One module for each thing that Mortise promises.

mod arrangements;
mod bench;
mod build;
mod busybox;
mod command;
mod conformance;
mod containers;
mod hardening;
mod installed;
mod isolation;
mod ltp;
mod manifest;
mod mechanisms;
mod native;
mod network;
mod pi;
mod programs;
mod recovery;
mod resources;
mod root;
mod router;
mod scale;
mod servers;
mod shell;
mod software;
mod stacks;
mod storage;
mod tee;

use crate::Suite;
use libtest_mimic::Trial;

pub fn all() -> Vec<Trial> {
    let suite = |name, fill: fn(&mut Suite)| {
        let mut suite = Suite { name, trials: Vec::new() };
        fill(&mut suite);
        suite.trials
    };
    let suites = [
        suite("manifest", manifest::add),
        suite("command", command::add),
        suite("shell", shell::add),
        suite("programs", programs::add),
        suite("busybox", busybox::add),
        suite("root", root::add),
        suite("storage", storage::add),
        suite("pi", pi::add),
        suite("network", network::add),
        suite("stacks", stacks::add),
        suite("arrangements", arrangements::add),
        suite("router", router::add),
        suite("native", native::add),
        suite("servers", servers::add),
        suite("containers", containers::add),
        suite("scale", scale::add),
        suite("software", software::add),
        suite("conformance", conformance::add),
        suite("ltp", ltp::add),
        suite("isolation", isolation::add),
        suite("recovery", recovery::add),
        suite("mechanisms", mechanisms::add),
        suite("resources", resources::add),
        suite("hardening", hardening::add),
        suite("installed", installed::add),
        suite("tee", tee::add),
        suite("build", build::add),
        suite("bench", bench::add),
    ];
    suites.into_iter().flatten().collect()
}
