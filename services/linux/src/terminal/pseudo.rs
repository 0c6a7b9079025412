//! Pseudo-terminals: their numbers, their nodes in `devpts`, and the hang-up that ends them.
//!
//! They do not survive a restart of `tty`: their files then give `EIO`.

use super::{End, State, Terminal, jobs};
use crate::Server;
use crate::descriptor::{Fd, Object, OpenFlags};
use crate::io::wait::until_restarted;
use crate::task::Task;
use core::fmt::Write;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;
use linux_raw_sys::general::{B38400, CREAD, CS8};
use mortise_fallible::{Arc, HashMap};
use mortise_interfaces::files::DeviceNumber;
use mortise_interfaces::nodes::TERMINAL_MAJOR;
use mortise_interfaces::terminal::{Line, Modes, Settings};
use mortise_service::{Context, Error, Handle, Mutex, Result, Short};

/// How many masters can be open.
const MAX_TERMINALS: u32 = 1024;

/// Those whose master is open, by number.
pub type Table = HashMap<u32, Arc<Pseudo>>;

pub struct Pseudo {
    pub number: u32,
    /// The slave cannot be opened.
    pub locked: AtomicBool,
    /// The master has been closed.
    hung_up: AtomicBool,
    /// Its line is the master's, until that is closed.
    pub(super) state: Mutex<State>,
}

impl Pseudo {
    pub fn is_hung_up(&self) -> bool {
        self.hung_up.load(SeqCst)
    }
}

/// An open master.
pub struct Master {
    pub pseudo: Arc<Pseudo>,
    pub line: Line,
    shim: &'static Server,
    /// That of the thread that opened it.
    cx: Context,
}

impl Master {
    /// Takes the terminal away from its session and from `devpts`, before the handle is closed.
    pub fn hang_up(&self, cx: &Context) {
        let Self { pseudo, shim, .. } = self;
        if pseudo.hung_up.swap(true, SeqCst) {
            return;
        }
        pseudo.state.lock(cx).line = None;
        // There is no node if making it is what failed.
        let _ = shim.peers.fs.remove_terminal(cx, pseudo.number);
        shim.terminals.pseudo.lock(cx).remove(&pseudo.number);
        jobs::hang_up(shim, cx, &Terminal::Pseudo(pseudo.clone()));
    }
}

/// This acts only on a master that never became a file, and so only in the thread that opened it.
impl Drop for Master {
    fn drop(&mut self) {
        self.hang_up(&self.cx);
    }
}

/// Opens `/dev/ptmx`.
pub fn open_master(task: &Task) -> Result<Object> {
    let (cx, peers) = (&task.cx, &task.shim.peers);
    let modes = Modes { control: B38400 | CS8 | CREAD, ..Modes::default() };
    let settings = Settings { modes, ..Settings::default() };
    let line = until_restarted(task, || peers.tty.open_master(cx, settings))?;
    let master = register(task, State { settings, line: Some(line) })
        .map(|pseudo| Master { pseudo, line, shim: task.shim, cx: *cx })
        .and_then(|master| peers.fs.add_terminal(cx, master.pseudo.number).map(|()| master))
        .inspect_err(|_| _ = peers.tty.close(cx, line.handle))?;
    Object::other(task, End::Master(master))
}

/// Gives a new terminal the lowest free number.
fn register(task: &Task, state: State) -> Result<Arc<Pseudo>> {
    let mut table = task.shim.terminals.pseudo.lock(&task.cx);
    let number =
        (0..MAX_TERMINALS).find(|number| !table.contains_key(number)).ok_or(Error::NOSPC)?;
    let (locked, hung_up) = (true.into(), false.into());
    let pseudo = Arc::new(Pseudo { number, locked, hung_up, state: Mutex::new(state) })?;
    table.insert(number, pseudo.clone())?;
    Ok(pseudo)
}

/// The terminal with `number`, or `IO`.
pub fn find(task: &Task, number: u32) -> Result<Arc<Pseudo>> {
    task.shim.terminals.pseudo.lock(&task.cx).get(&number).cloned().ok_or(Error::IO)
}

/// Fails with `IO` for a slave's `node` that has been removed. It can still be reached through
/// `/proc`, and its number may be somebody else's by now.
pub fn check_node(task: &Task, device: DeviceNumber, node: Handle) -> Result<()> {
    let is_removed =
        device.major == TERMINAL_MAJOR && task.shim.peers.fs.describe(&task.cx, node)?.links == 0;
    if is_removed { Err(Error::IO) } else { Ok(()) }
}

pub fn open_slave(task: &Task, pseudo: &Arc<Pseudo>) -> Result<Object> {
    let state = pseudo.state.lock(&task.cx);
    let master = state.line.filter(|_| !pseudo.locked.load(SeqCst)).ok_or(Error::IO)?;
    let line = task.shim.peers.tty.open_slave(&task.cx, master.handle)?;
    drop(state);
    Object::other(task, End::Slave(pseudo.clone(), line))
}

/// Does as `TIOCGPTPEER`. The file needs its node, so it is opened by its usual name.
pub fn open_peer(task: &Task, pseudo: &Arc<Pseudo>, flags: OpenFlags) -> Result<Fd> {
    let mut path = Short::<24>::EMPTY;
    write!(path, "/dev/pts/{}", pseudo.number)?;
    let known = OpenFlags::all().difference(OpenFlags::PATH);
    let file = task.open(Fd::CWD, &path, flags & known, 0)?;
    match file.object().downcast() {
        Some(End::Slave(opened, _)) if Arc::ptr_eq(opened, pseudo) => {
            task.install(&file, flags.into())
        }
        _ => Err(Error::NODEV),
    }
}
