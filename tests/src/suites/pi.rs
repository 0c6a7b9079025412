//! The Raspberry Pi 4's card: it boots, keeps what is written, and is sound to the host's tools.

use super::network::free_port;
use crate::{Set, Suite, disk::Disk, guest, running::Running, system::System, xtask::Xtask};
use anyhow::{Context, Result, ensure};
use mortise::{arch::Arch, setup, tool};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::{fs, path::Path, process::Command};
use tempfile::TempDir;

pub fn add(suite: &mut Suite) {
    suite.add(Set::Default, "a_card_boots_on_four_cores_and_keeps_its_files", persists);
    suite.add(Set::Default, "what_the_board_lacks_is_refused_before_a_build", refusals);
    suite.add(Set::Full, "debians_gpio_tools_run_from_the_card", packages);
    suite.add(Set::Full, "linux_drives_a_usb_network_adapter", usb);
    suite.add(Set::Full, "the_watchdog_and_reboot_reset_the_machine", resets);
}

fn boot(card: &Path) -> Xtask {
    Xtask::new("run").args(["--timeout", "300"]).path("--image", card)
}

fn persists() -> Result<()> {
    let (folder, gpio) = (TempDir::new()?, guest::compile("gpio", Arch::Aarch64)?);
    let card = folder.path().join("my card,1.img");
    let system = System::pi().extended(&folder.path().join("board.toml"), "[partitions.data]")?;
    let image = system.xtask("image").path("--out", &card).copy(&gpio, "/usr/bin/gpio");
    image.finish()?.exits(0)?;

    let first = "set -e; nproc; grep ext4 /proc/mounts | cut -d' ' -f1,2; gpio >&2; \
                 test -c /dev/watchdog; rm /usr/bin/gpio; echo kept > /root/note; cp /bin/busybox /data";
    boot(&card).shell(first)?.exits(0)?.prints("4\n/dev/mmcblk0p2 /\n/dev/mmcblk0p3 /data\n")?;
    let second = "cat /root/note; cmp /bin/busybox /data/busybox && ! test -e /usr/bin/gpio";
    boot(&card).shell(second)?.exits(0)?.prints("kept\n")?;
    check_partitions(&card, 3)
}

/// The first is FAT, and the others are ext4.
fn check_partitions(card: &Path, count: usize) -> Result<()> {
    let listing =
        tool::output(Command::new(setup::system_tool("sfdisk", "fdisk")?).arg("--dump").arg(card))?;
    let entries: Vec<_> = listing.lines().filter_map(|line| line.split_once(" : start=")).collect();
    ensure!(entries.len() == count, "sfdisk says:\n{listing}");
    for (index, (_, entry)) in entries.into_iter().enumerate() {
        let (start, rest) = entry.split_once(", size=").context("no size")?;
        let (size, _) = rest.split_once(',').context("no type")?;
        let part = Disk::new(16)?;
        let mut dd = Command::new("dd");
        dd.args(["bs=1M", "conv=sparse", "iflag=skip_bytes,count_bytes", "status=none"]);
        dd.args([format!("if={}", card.display()), format!("of={}", part.path.display())]);
        tool::run(dd.args([format!("skip={}b", start.trim()), format!("count={}b", size.trim())]))?;
        if index == 0 {
            let mut fsck = Command::new(setup::system_tool("fsck.fat", "dosfstools")?);
            let report = tool::output(fsck.arg("-n").arg(&part.path))?;
            ensure!(report.lines().count() == 2, "fsck.fat says:\n{report}");
        } else {
            part.check()?;
        }
    }
    Ok(())
}

fn refusals() -> Result<()> {
    for (option, complaint) in [("--smp=2", "four cores"), ("--nic=eth0=user", "no network driver")]
    {
        System::pi().run().args([option]).guest(&["true"])?.exits(125)?.logs(complaint)?;
    }
    let disk = Disk::new(16)?;
    let before = fs::read(&disk.path)?;
    boot(&disk.path).guest(&["true"])?.exits(125)?.logs("it is not a card")?;
    ensure!(fs::read(&disk.path)? == before, "the file has changed");
    Ok(())
}

fn packages() -> Result<()> {
    let run = System::pi().run().args(["--packages", "gpiod"]);
    let outcome = run.shell("gpiodetect && gpioset gpiochip0 17=1 && gpioget gpiochip0 17")?;
    outcome.exits(0)?.prints("gpiochip0 [pinctrl-bcm2711] (58 lines)\n1\n").map(drop)
}

fn usb() -> Result<()> {
    let port = free_port()?;
    let run = System::board(Arch::Aarch64, "rpi4".into())
        .run()
        .args(["--forward", &format!("{port}:80")]);
    let script = "httpd -h /bin; echo ready; cat; svcctl log usb | grep -c 'register .cdc_ether'
        ! svcctl log | grep WARNING";
    let lines = Running::until_ready(&run.args(["--", "sh", "-ec", script]))?.finish(|| {
        let (mut guest, mut answer) =
            (TcpStream::connect((Ipv4Addr::LOCALHOST, port))?, Vec::new());
        guest.write_all(b"GET /busybox HTTP/1.0\r\n\r\n")?;
        guest.read_to_end(&mut answer)?;
        ensure!(
            answer.ends_with(&fs::read(setup::busybox(Arch::Aarch64)?)?),
            "the file has changed on its way"
        );
        Ok(())
    })?;
    ensure!(lines == ["1"], "the adapter was found {lines:?} times");
    Ok(())
}

/// QEMU's watchdog does not count, but expires as soon as it is started.
fn resets() -> Result<()> {
    for script in ["reboot -f", "exec 3>/dev/watchdog; sleep 200"] {
        System::pi().run().shell(script)?.exits(125)?.logs("the system stopped before")?;
    }
    Ok(())
}
