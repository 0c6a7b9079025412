//! `qemu-router`, between two guests that run Linux.

use crate::{Set, Suite, guest, running::Running, system::System};
use anyhow::{Result, ensure};
use mortise::arch::Arch;
use std::time::Duration;
use tempfile::TempDir;

/// It ends a hang, and is far more than a slow host needs.
const PATIENCE: Duration = Duration::from_secs(200);

const TABLES: &str = "
[net.wan]
dhcp = false
address = '198.51.100.1/24'
port_forwards = 'tcp 8080 192.168.1.100:80'";

pub fn add(suite: &mut Suite) {
    let small = || [System::router().memory_mib(16)];
    suite.add_on(Set::Full, small(), "every_service_is_a_process", placement);
    suite.add_on(Set::Full, small(), "a_download_through_nat_survives_either_driver", download);
    suite.add_on(Set::Full, small(), "only_a_forwarded_port_leads_inside", ports);
    suite.add(Set::Full, "linux_takes_the_same_rules", || {
        let site = Site::start(&System::router().memory_mib(128), &["--linux"])?;
        ensure!(site.lease.starts_with("192.168.1.1"), "the lease is {}", site.lease);
        expect(&site.inner, "", "flowing")?;
        site.finish()
    });
}

fn placement(system: &System) -> Result<()> {
    let run = system.run().guest(&["svcctl", "list"])?.exits(0)?;
    let text = run.text();
    let others: Vec<_> = text.lines().filter(|line| !line.contains(" process 1 up ")).collect();
    run.check(others == ["runner kernel 1 up kernel"], "a service is not a process that is up")?;
    run.check(text.contains("wan-nic ") && text.contains("lan-nic "), "a NIC has no driver")
}

fn download(system: &System) -> Result<()> {
    let site = Site::start(system, &[])?;
    ensure!(site.lease == "192.168.1.100/24", "the lease is {}", site.lease);
    for driver in ["wan-nic", "lan-nic"] {
        expect(&site.inner, "", "flowing")?;
        site.kill(driver)?;
    }
    expect(&site.inner, "", "flowing")?;
    site.finish()
}

fn ports(system: &System) -> Result<()> {
    let site = Site::start(system, &[])?;
    for has_restarted in [false, true] {
        if has_restarted {
            site.kill("net")?;
            expect(&site.inner, "again", "flowing")?;
        }
        expect(&site.outer, "http://198.51.100.1:8080/place 100", "inside")?;
        expect(&site.outer, "http://192.168.1.100/place 3", "nothing")?;
    }
    site.finish()
}

struct Site {
    outer: Running,
    router: Running,
    inner: Running,
    /// The inner guest's address.
    lease: String,
    _folder: TempDir,
}

impl Site {
    /// Starts the three machines, and a download that never ends.
    fn start(system: &System, options: &[&str]) -> Result<Self> {
        let folder = TempDir::new()?;
        let file = |name: &str| folder.path().join(name);
        let cable = |name| format!("--nic={name}=link:{}", file(name).display());
        let linux = |name: &str, nic, table| {
            let board =
                System::linux(Arch::X86_64).extended(&file(&format!("{name}.toml")), table)?;
            let run = board.run_long().args(["--smp=1", "--mem=256", &cable(nic)]);
            let run = run.copy(&guest::file(&format!("network/{name}.sh")), "/script");
            Running::until_ready(&run.args(["--", "sh", "-e", "/script"]))
        };
        let run = system.extended(&file("router.toml"), TABLES)?.run_long().args(options);
        // The drivers go by the order of the bus, which is not to follow that of the options.
        let run = run.args([cable("lan"), cable("wan")]);
        let is_linux = options.contains(&"--linux");
        std::fs::write(file("ready"), "ready\n")?;
        let run = run.copy(&file("ready"), "/ready");
        let router = match is_linux {
            true => Running::until_ready(&run.args(["--", "cat", "/ready", "-"])),
            false => {
                Running::until_ready_after(&run.args(["--", "svcctl", "shell"]), "show /ready\n")
            }
        }?;
        let outer = linux(
            "outer",
            "wan",
            "net.wan = { address = '198.51.100.2/24', gateway = '198.51.100.1' }",
        )?;
        let inner = linux("inner", "lan", "net.lan.dhcp = true")?;
        let lease = inner.line(PATIENCE).unwrap_or_default();
        Ok(Self { outer, router, inner, lease, _folder: folder })
    }

    /// Kills a service of the router's, and waits for its second instance.
    fn kill(&self, service: &str) -> Result<()> {
        self.router.say(&format!("kill {service}\nlist\n"))?;
        let mut lines = std::iter::from_fn(|| self.router.line(PATIENCE));
        let line = lines.find(|line| line.starts_with(&format!("{service} process ")));
        ensure!(
            line.as_ref().is_some_and(|line| line.contains(" process 2 up ")),
            "it is {line:?}"
        );
        lines.find(|line| line.starts_with("runner "));
        Ok(())
    }

    fn finish(self) -> Result<()> {
        [self.inner, self.outer, self.router]
            .into_iter()
            .try_for_each(|it| it.finish(|| Ok(())).map(drop))
    }
}

fn expect(guest: &Running, question: &str, answer: &str) -> Result<()> {
    guest.say(&format!("{question}\n"))?;
    let line = guest.line(PATIENCE);
    ensure!(line.as_deref() == Some(answer), "to `{question}` it says {line:?}, not `{answer}`");
    Ok(())
}
