//! Manifests as a user meets them. The reader's own tests cover every kind of mistake.

use crate::{Set, Suite, system::System, xtask::Xtask};
use anyhow::Result;
use std::fs;
use tempfile::TempDir;

pub fn add(suite: &mut Suite) {
    suite.add_on(Set::Default, System::boards(), "check_describes_the_board", describes);
    suite.add(Set::Default, "a_mistake_is_refused_with_file_line_cause_and_fix", mistakes);
    suite.add(Set::Default, "a_file_saved_on_windows_boots", windows);
}

fn describes(system: &System) -> Result<()> {
    let run = system.xtask("check").finish()?.exits(0)?;
    let parts = ["Placement", " free\n", "Authority", "Trusted code", "mortise-kernel"];
    parts.into_iter().try_for_each(|part| run.check(run.text().contains(part), part))
}

fn mistakes() -> Result<()> {
    let folder = TempDir::new()?;
    let file = folder.path().join("wrong.toml");
    let echo = serde_json::to_string(&mortise::workspace().join("tests/services/echo"))?;
    let domain = |n| format!("services.echo{n} = {{ path = {echo}, placement = \"domain\" }}\n");
    let board = |rest: &str| format!("extends = \"qemu-aarch64\"\n{rest}");
    for (text, refusal) in [
        (board("[services.pipe]\nplace = \"domain\""), "3: unknown key `place`"),
        (board("[services.pip]"), "2: unknown service `pip`"),
        ("extends = \"wrong.toml\"".to_owned(), "1: `extends` loop"),
        (board("[services.proc]\ncalls = [\"fs\"]"), "3: call cycle: proc -> fs -> proc"),
        (board("[programs.a]\ncommand = [\"a\"]\nuser = \"b\""), "4: the root has no user `b`"),
        (board(&(0..2).map(domain).collect::<String>()), "3: too many domains"),
    ] {
        fs::write(&file, text)?;
        for subcommand in ["check", "run"] {
            let xtask = Xtask::new(subcommand).path("--board", &file).args(["--timeout", "1"]);
            let run = xtask.finish()?.exits(125)?.prints("")?;
            run.logs(&format!("{}:{refusal}", file.display()))?.logs("fix: ")?;
        }
    }
    Ok(())
}

fn windows() -> Result<()> {
    let folder = TempDir::with_prefix("my boards ")?;
    let file = folder.path().join("my board.toml");
    fs::write(folder.path().join("the base.toml"), "\u{feff}extends = \"qemu-x86_64\"\r\n")?;
    fs::write(&file, "\u{feff}extends = \"the base.toml\"\r\n[machine]\r\ncores = 3\r\n")?;
    let run = Xtask::new("run").path("--board", &file).args(["--timeout", "300"]);
    run.guest(&["nproc"])?.exits(0)?.prints("3\n").map(drop)
}
