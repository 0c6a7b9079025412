//! What a root is made of: `--packages`, `--rootfs`, and the manifest's `[root]` and `[programs]`.

use crate::{Set, Suite, disk::Disk, system::System, xtask::Xtask};
use anyhow::Result;
use mortise::{arch::Arch, tool};
use std::{fs, process::Command};
use tempfile::TempDir;

type Test = fn(&System) -> Result<()>;

pub fn add(suite: &mut Suite) {
    let tests: [(&str, Set, Test); 4] = [
        ("a_packages_tool_wins_and_busybox_supplies_the_rest", Set::Default, packages),
        ("programs_start_as_their_users_and_restart", Set::Default, programs),
        ("a_folder_an_archive_or_an_image_is_a_root_whose_changes_are_dropped", Set::Full, rootfs),
        ("a_root_may_be_larger_than_memory", Set::Full, large),
    ];
    for (name, set, test) in tests {
        suite.add_on(set, [System::fast(Arch::X86_64)], name, test);
        let others = System::boards().skip(1).chain(Arch::ALL.map(System::linux));
        suite.add_on(Set::Full, others, name, test);
    }
    suite.add(Set::Default, "an_unknown_package_fails_before_boot", unknown);
}

fn packages(system: &System) -> Result<()> {
    let script = "awk -W version 2>&1 | head -c 5; bash -c 'cat <(echo through a pipe)'";
    let run = system.run().args(["--packages", "bash"]).shell(script)?;
    run.exits(0)?.prints("mawk through a pipe\n").map(drop)
}

fn unknown() -> Result<()> {
    let run = Xtask::new("run").args(["--packages", "bash,no-such-package"]).guest(&["echo"])?;
    run.exits(125)?.prints("")?.logs("unknown package `no-such-package`").map(drop)
}

fn programs(system: &System) -> Result<()> {
    let folder = TempDir::new()?;
    fs::create_dir_all(folder.path().join("files/etc"))?;
    fs::write(folder.path().join("files/etc/motd"), "overlaid\n")?;
    let tables = r#"
        [root]
        overlay = "files"
        users = ["web"]
        read_only = true
        [programs.once]
        command = ["sh", "-c", "echo to the $0; id -un >>/tmp/once; exit 1", "log"]
        [programs.until-it-works]
        command = ["sh", "-c", "echo >>/tmp/tries; [ $(wc -l </tmp/tries) = 2 ]"]
        restart = "on-failure"
        [programs.again]
        command = ["sh", "-c", "id -un >>/tmp/again"]
        user = "web"
        restart = "always"
    "#;
    let script = "until [ -s /tmp/again ] && [ $(wc -l </tmp/again) -ge 5 ]; do sleep 0.1; done
        cat /etc/motd /tmp/once; uniq /tmp/again; wc -l </tmp/tries; touch /new";
    let system = system.extended(&folder.path().join("board.toml"), tables)?;
    let run = system.run().shell(script)?.exits(1)?.prints("overlaid\nroot\nweb\n2\n")?;
    run.logs("to the log")?.logs("once ended with status 1")?.logs("Read-only").map(drop)
}

fn rootfs(system: &System) -> Result<()> {
    let folder = TempDir::new()?;
    let (tree, archive) = (folder.path().join("tree"), folder.path().join("tree.tar.gz"));
    fs::create_dir_all(tree.join("srv"))?;
    fs::write(tree.join("srv/file"), "first\n")?;
    let mut tar = Command::new("tar");
    tool::run(tar.args(["--owner=+7", "-czf"]).arg(&archive).arg("-C").arg(&tree).arg("."))?;
    let image = Disk::with(32, &["-t", "ext4", "-d", &tree.to_string_lossy()])?;
    let own = tool::output(Command::new("id").arg("-u"))?;

    let shows = |root, expected: &str| {
        let script = "cat /srv/file; stat -c %u /srv/file; echo changed >/srv/file";
        system.run().path("--rootfs", root).shell(script)?.exits(0)?.prints(expected).map(drop)
    };
    for (root, owner) in
        [(&tree, "0\n"), (&archive, "7\n"), (&image.path, &own), (&image.path, &own)]
    {
        shows(root, &format!("first\n{owner}"))?;
    }
    fs::write(tree.join("srv/file"), "other\n")?;
    shows(&tree, "other\n0\n")
}

fn large(system: &System) -> Result<()> {
    const BYTES: usize = 300 << 20;
    let tree = TempDir::new()?;
    fs::write(tree.path().join("large"), vec![b'x'; BYTES])?;
    let run = system.run().args(["--mem", "192"]).path("--rootfs", tree.path());
    let run = run.shell("cat /large | wc -c; tail -c 2 /large")?;
    run.exits(0)?.prints(format!("{BYTES}\nxx")).map(drop)
}
