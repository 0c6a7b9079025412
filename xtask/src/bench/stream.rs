//! The far end of a stream through the guest's NIC: Debian's iperf3, on the host's loopback.

use crate::{arch::Arch, setup, tool};
use anyhow::{Context, Result};
use std::{
    net::{Ipv4Addr, TcpListener},
    path::PathBuf,
    process::Command,
};

const MEBIBYTES: u32 = 32;
const GUEST_PORT: u16 = 5201;

/// The guest's side.
pub const SERVER: &str = "iperf3 --version > /dev/null
/operations run iperf3 --server --one-off --interval 0 --forceflush";
const READY: &str = "Server listening";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    ToGuest,
    FromGuest,
}

pub struct Stream {
    direction: Direction,
    host: Arch,
    /// Holds iperf3, and all that it needs.
    root: PathBuf,
    port: u16,
}

/// The size of the last transfer in iperf3's summary, which it prints only after a whole test.
pub fn kibibytes(output: &str) -> Result<f64> {
    let is_summary = |line: &&str| line.ends_with("sender") || line.ends_with("receiver");
    let before_unit = output.lines().rfind(is_summary).and_then(|line| line.split_once(" MBytes "));
    let size = before_unit.and_then(|(line, _)| line.rsplit(' ').next()?.parse::<f64>().ok());
    Ok(1024.0 * size.with_context(|| format!("it printed {:?}", output.trim()))?)
}

impl Stream {
    pub fn new(direction: Direction) -> Result<Self> {
        let host = Arch::host().context("the host must be x86_64 or AArch64")?;
        let root = setup::packages(host, &["iperf3".parse()?])?;
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        Ok(Self { direction, host, root, port })
    }

    /// For `run`. An idle guest's clock has to keep pace with the host's, or all its time-outs
    /// would pass while a packet was on its way.
    pub fn options(&self) -> [String; 3] {
        let forward = format!("--forward={}:{GUEST_PORT}", self.port);
        [forward, "--qemu-arg=-icount".into(), "--qemu-arg=sleep=on".into()]
    }

    /// Runs the client to its end, if this line of the guest's says that the server is ready. A
    /// failure is the guest's to report, since the server sees it too.
    pub fn hear(&self, line: &str) {
        if !line.starts_with(READY) {
            return;
        }
        let libraries = self.root.join(format!("usr/lib/{}-linux-gnu", self.host));
        let mut client = Command::new(libraries.join(self.host.loader()));
        client.arg("--library-path").arg(libraries).arg(self.root.join("usr/bin/iperf3"));
        client.args(["--client", "127.0.0.1", "--port", &self.port.to_string()]);
        client.args(["--interval", "0", "--bytes", &format!("{MEBIBYTES}M")]);
        client.args((self.direction == Direction::FromGuest).then_some("--reverse"));
        if let Err(error) = tool::output(&mut client) {
            eprintln!("bench: {error:#}");
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_what_arrived_in_a_whole_test_counts() {
        let line = |size, end| format!("[  5]   0.00-1.00   sec  {size}  9 Mbits/sec    {end}\n");
        let whole = line("32.0 MBytes", "sender") + &line("30.5 MBytes", "receiver");
        assert_eq!(super::kibibytes(&whole).unwrap(), 31_232.0);
        assert!(super::kibibytes(&line("30.5 MBytes", "")).is_err());
        assert!(super::kibibytes(&line("0.00 Bytes", "receiver")).is_err());
    }
}
