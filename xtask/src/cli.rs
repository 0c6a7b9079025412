//! The command line. Every value is range-checked here, before anything is fetched or built.

use crate::{
    manifest::Place,
    network::{Forward, NicOption},
    root::HostCopy,
    setup::PackageName,
};
use clap::{
    Args, Parser,
    builder::{OsStringValueParser, TypedValueParser},
    value_parser,
};
use std::{ffi::OsString, path::PathBuf, time::Duration};

/// Builds, checks, runs and measures Mortise systems.
#[derive(Debug, Parser)]
#[command(name = "mortise", bin_name = crate::sources::COMMAND, version)]
pub enum Task {
    /// Boot a system and run a command in it, or a shell
    Run {
        #[allow(missing_docs)]
        #[command(flatten)]
        options: Options,
        /// Boot this Raspberry Pi card, whose changes persist
        #[arg(long, value_name = "FILE", conflicts_with_all = ["places", "packages", "rootfs", "copies"])]
        image: Option<PathBuf>,
        /// The program and its arguments
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    /// Write a boot image or a card, and print the command that boots it
    Image {
        #[allow(missing_docs)]
        #[command(flatten)]
        options: Options,
        /// Where to write it [default: target/BOARD.img]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// Validate a manifest; print placement, free domains, authority and trusted code
    Check {
        #[allow(missing_docs)]
        #[command(flatten)]
        options: Options,
    },
    /// Build a C sysroot and a compiler for native programs, and print their folder
    Sdk {
        #[allow(missing_docs)]
        #[command(flatten)]
        options: Options,
    },
    /// Run the host's tests, then the whole-system tests
    Test {
        /// Include the slow tests
        #[arg(long)]
        full: bool,
        /// Run only the tests whose names contain this
        filter: Option<String>,
    },
    /// Measure Mortise beside Linux
    Bench {
        #[allow(missing_docs)]
        #[command(flatten)]
        options: Options,
        #[allow(missing_docs)]
        #[command(flatten)]
        bench: Bench,
    },
    /// Check formatting, and run clippy for the host and both bare-metal targets
    Lint,
    /// Make a project with a board and an example service
    New {
        /// A new or empty folder
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Write an archive of the sources, from which this tool can be installed
    Package,
}

/// What to measure, and what to do with the results.
#[derive(Args, Clone, Debug)]
#[group(skip)]
pub struct Bench {
    /// Also write the results to this file
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Also draw them in this SVG file
    #[arg(long, value_name = "FILE")]
    pub chart: Option<PathBuf>,
    /// Show the gain since the run that wrote this JSON file
    #[arg(long, value_name = "FILE")]
    pub compare: Option<PathBuf>,
    /// Leave out wall time, and reuse Linux's figures if nothing that they depend on has changed
    #[arg(long)]
    pub quick: bool,
    /// List each row's hot functions instead, and write its flame graph in target/profiles
    #[arg(long, conflicts_with_all = ["json", "chart", "compare"])]
    pub profile: bool,
    /// Measure only the row or the group of this name, or else the rows whose names contain it
    #[arg(value_name = "FILTER")]
    pub filters: Vec<String>,
}

/// What to boot, and on what machine.
#[derive(Args, Clone, Debug)]
pub struct Options {
    /// The manifest: the name of a board in boards/, or a file
    #[arg(long, value_name = "NAME|FILE", default_value_t = crate::project::default_board())]
    pub board: String,
    /// Override one service's placement: kernel, domain or process; repeatable
    #[arg(long = "place", value_name = "SERVICE=PLACEMENT")]
    pub places: Vec<Place>,
    /// Unpack these Debian packages, and all that they depend on, into the root; repeatable
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub packages: Vec<PackageName>,
    /// Use this directory, tar archive or ext4 image as the root; changes are dropped
    #[arg(long, value_name = "PATH")]
    pub rootfs: Option<PathBuf>,
    /// Attach this ext4 image, whose changes persist, and mount it at /data
    #[arg(long, value_name = "FILE")]
    pub disk: Option<PathBuf>,
    /// Keep a TEE's sealed storage in this file, which is made if it is missing
    #[arg(long, value_name = "FILE")]
    pub secure_store: Option<PathBuf>,
    /// Copy a file or directory into the root, keeping its mode; repeatable
    #[arg(long = "copy", value_name = "HOST:GUEST", value_parser = OsStringValueParser::new().try_map(HostCopy::parse))]
    pub copies: Vec<HostCopy>,
    /// Forward TCP from a port of the host's loopback to one of the guest; repeatable
    #[arg(long = "forward", value_name = "HOSTPORT:GUESTPORT")]
    pub forwards: Vec<Forward>,
    /// Add a NIC, on a private network or on a cable to another run; repeatable
    #[arg(long = "nic", value_name = "NAME=user|NAME=link:PATH", value_parser = OsStringValueParser::new().try_map(NicOption::parse))]
    pub nics: Vec<NicOption>,
    /// Record the NICs' traffic in this file
    #[arg(long, value_name = "FILE")]
    pub pcap: Option<PathBuf>,
    /// The number of cores, 1 to 8 [default: the board's, or 1 with --icount]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=8))]
    pub smp: Option<u8>,
    /// The size of memory, 16 to 65536 [default: the board's]
    #[arg(long, value_name = "MIB", value_parser = value_parser!(u32).range(16..=65536))]
    pub mem: Option<u32>,
    /// Stop the guest after this long, and exit with 124
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub timeout: Option<Duration>,
    /// Count one guest nanosecond an instruction, and skip idle time
    #[arg(long)]
    pub icount: bool,
    /// Wait for a debugger, and print the command that attaches one
    #[arg(long)]
    pub gdb: bool,
    /// Pass an argument to QEMU, after all others; repeatable
    #[arg(long = "qemu-arg", value_name = "ARG", allow_hyphen_values = true)]
    pub qemu_args: Vec<OsString>,
    /// Boot Debian's Linux kernel instead, with the same machine, root and command
    #[arg(long)]
    pub linux: bool,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|duration| !duration.is_zero()).ok_or("expected a positive number of seconds")
}
