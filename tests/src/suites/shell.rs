//! An interactive shell: pipelines, job control and full-screen programs.
//!
//! What is typed is echoed, so each step waits for text that only the guest can have computed.

use crate::{Set, Suite, system::System, terminal::Terminal};
use anyhow::{Context, Result};
use mortise::arch::Arch;

pub fn add(suite: &mut Suite) {
    let name = "a_person_can_work_at_the_terminal";
    suite.add_on(Set::Default, System::boards(), name, session);
    suite.add_on(Set::Full, Arch::ALL.map(System::linux), name, session);

    let name = "an_image_boots_with_the_printed_command";
    suite.add_on(Set::Default, Arch::ALL.map(System::fast), name, image);
    suite.add_on(Set::Full, Arch::ALL.map(System::isolated), name, image);
    suite.add_on(Set::Full, Arch::ALL.map(System::linux), name, image);
}

fn session(system: &System) -> Result<()> {
    let terminal = Terminal::run(&system.run())?;
    for step in [pipeline, interrupt, suspend, vi, top] {
        step(&terminal)?;
    }
    terminal.enter("exit 3")?;
    terminal.exits(3).map(drop)
}

fn pipeline(terminal: &Terminal) -> Result<()> {
    terminal.enter("seq 100 | grep 7 | wc -l | sed 's/^/sevens:/'")?;
    terminal.expect_then_prompt("sevens:19").map(drop)
}

fn interrupt(terminal: &Terminal) -> Result<()> {
    terminal.enter("sh -c 'echo spinning:$((1 + 1)); exec awk \"BEGIN { for (;;); }\"'")?;
    terminal.expect("spinning:2")?;
    terminal.press("C-c")?;
    terminal.expect_prompt()?;
    terminal.enter("echo interrupted:$?")?;
    terminal.expect_then_prompt("interrupted:130").map(drop)
}

fn suspend(terminal: &Terminal) -> Result<()> {
    terminal.enter("awk '{ print \"double:\" 2 * $1; fflush() }'")?;
    terminal.enter("4")?;
    terminal.expect("double:8")?;
    terminal.press("C-z")?;
    terminal.expect_then_prompt("Stopped")?;
    terminal.enter("fg")?;
    terminal.enter("21")?;
    terminal.expect("double:42")?;
    terminal.press("C-d")?;
    terminal.expect_prompt().map(drop)
}

fn vi(terminal: &Terminal) -> Result<()> {
    terminal.enter("vi /tmp/note")?;
    terminal.expect("- /tmp/note")?;
    terminal.type_text("itenon")?;
    terminal.expect("I /tmp/note")?;
    terminal.expect("tenon")?;
    terminal.press("Escape")?;
    terminal.expect("- /tmp/note")?;
    terminal.enter(":wq")?;
    terminal.expect_prompt()?;
    terminal.enter("tr a-z A-Z < /tmp/note")?;
    terminal.expect_then_prompt("TENON").map(drop)
}

fn top(terminal: &Terminal) -> Result<()> {
    terminal.enter("sleep $((1000 + 234)) & top")?;
    terminal.expect("Load average:")?;
    // Sorted by pid, the newest processes fit on the screen however many the kernel has.
    terminal.type_text("n")?;
    terminal.expect("sleep 1234")?;
    terminal.type_text("q")?;
    terminal.expect_prompt().map(drop)
}

fn image(system: &System) -> Result<()> {
    let folder = tempfile::TempDir::with_prefix("an image, ")?;
    let file = folder.path().join("it's.img");
    let made = system.xtask("image").path("--out", &file).finish()?.exits(0)?;
    let text = made.text();
    let qemu = text.lines().find(|line| line.contains("qemu-system"));
    let qemu = qemu.with_context(|| format!("no QEMU command in {text:?}"))?;
    pipeline(&Terminal::boot(&format!("exec timeout --foreground 300 {qemu}"))?)
}
