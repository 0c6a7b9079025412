//! A pseudo-terminal: a terminal whose far end is a program, its master. All of it is under one
//! lock, and the callers of either side do all the work.

use crate::discipline::Flow;
use crate::tty::{Device, Tty, answer};
use linux_raw_sys::general::{
    IXON, TCIFLUSH, TCIOFLUSH, TCOFLUSH, TIOCPKT_DATA, TIOCPKT_DOSTOP, TIOCPKT_NOSTOP,
    TIOCPKT_START, TIOCPKT_STOP, VSTART, VSTOP,
};
use linux_raw_sys::ioctl::{FIONREAD, TCFLSH, TCSBRK, TIOCGPKT, TIOCOUTQ, TIOCPKT};
use mortise_fallible::{Arc, Vec};
use mortise_interfaces::terminal::Settings;
use mortise_service::{Context, Error, Mutex, Readiness, Result, Sink, Source, Token};

/// How much output the master can have waiting. Flushing the terminal no longer affects it.
const SCREEN_BYTES: usize = 4096;
/// The most that is taken from the master at once.
const BATCH_BYTES: usize = 256;

pub struct Pseudo {
    tty: Tty,
    /// What the master has yet to read.
    screen: Vec<u8>,
    master_open: bool,
    /// How often the slave is open, if it ever was.
    slaves: Option<usize>,
    /// In packet mode, the changes that the master has yet to read of.
    packet: Option<u8>,
    /// What [`Pseudo::flow_status`] last was.
    flow_status: [u8; 2],
    pub master_token: Token,
}

impl Pseudo {
    /// A terminal whose master is open. It lasts until both sides have been closed.
    pub fn open(cx: &Context, settings: Settings) -> Result<Arc<Mutex<Self>>> {
        let mut screen = Vec::new();
        screen.reserve(SCREEN_BYTES)?;
        let mut tty = Tty::new(cx)?;
        let master_token = cx.token_new().inspect_err(|_| {
            cx.token_free(tty.token);
            cx.token_free(tty.events_token);
        })?;
        tty.adopt(settings);
        let (slaves, packet, flow_status) = (None, None, [0; 2]);
        let pseudo =
            Self { tty, screen, master_open: true, slaves, packet, flow_status, master_token };
        pseudo.publish(cx);
        let tokens = pseudo.tokens();
        let shared = Arc::new(Mutex::new(pseudo));
        Ok(shared.inspect_err(|_| tokens.into_iter().for_each(|token| cx.token_free(token)))?)
    }

    fn tokens(&self) -> [Token; 3] {
        [self.master_token, self.tty.token, self.tty.events_token]
    }

    pub fn open_slave(&mut self, cx: &Context) {
        *self.slaves.get_or_insert(0) += 1;
        self.publish(cx);
    }

    pub fn close_slave(&mut self, cx: &Context) {
        self.slaves = self.slaves.map(|count| count - 1);
        self.part(cx);
    }

    pub fn close_master(&mut self, cx: &Context) {
        self.master_open = false;
        self.part(cx);
    }

    fn part(&self, cx: &Context) {
        if self.master_open || self.slaves.is_some_and(|count| count > 0) {
            self.publish(cx);
        } else {
            self.tokens().into_iter().for_each(|token| cx.token_free(token));
        }
    }

    /// The master's read.
    pub fn read_screen(&mut self, cx: &Context, mut into: Sink<'_>) -> Result<usize> {
        if into.is_empty() {
            return Ok(0);
        }
        if let Some(status @ 1..) = self.packet {
            cx.copy_all(into, &[status][..])?;
            self.packet = Some(0);
            return self.settle(cx).map(|()| 1);
        }
        if self.screen.is_empty() {
            return Err(if self.slaves == Some(0) { Error::IO } else { Error::AGAIN });
        }
        let header: &[u8] = if self.packet.is_some() { &[TIOCPKT_DATA as u8] } else { &[] };
        cx.copy_all(into.reborrow(), header)?;
        let rest = into.skip(header.len());
        let count = match (rest.len(), cx.copy(rest, &self.screen[..])) {
            (1.., 0) => return Err(Error::FAULT),
            (_, count) => count,
        };
        self.screen.drain(..count);
        self.settle(cx).map(|()| header.len() + count)
    }

    /// The master's write.
    pub fn type_in(&mut self, cx: &Context, from: Source<'_>) -> Result<usize> {
        let (mut batch, mut total) = ([0; BATCH_BYTES], 0);
        while total < from.len() {
            let room = self.tty.discipline.input.room().min(BATCH_BYTES);
            let wanted = room.min(from.len() - total);
            let count = cx.copy(&mut batch[..wanted], from.skip(total));
            if count == 0 && total == 0 {
                return Err(if room == 0 { Error::AGAIN } else { Error::FAULT });
            }
            batch[..count].iter().try_for_each(|&byte| self.tty.receive(cx, byte))?;
            total += count;
            if count == 0 || count < wanted {
                break;
            }
        }
        self.settle(cx).map(|()| total)
    }

    /// The master's `ioctl`. What it writes is typed at once, so it has no output to wait for.
    pub fn control_master(
        &mut self,
        cx: &Context,
        request: u32,
        value: u32,
        output: Sink<'_>,
    ) -> Result<()> {
        match (request, value) {
            (FIONREAD, _) => return answer(cx, output, self.screen.len()),
            (TIOCOUTQ, _) => return answer(cx, output, 0),
            (TIOCGPKT, _) => return answer(cx, output, self.packet.is_some().into()),
            (TCSBRK, _) | (TCFLSH, TCOFLUSH) => {}
            (TCFLSH, TCIFLUSH | TCIOFLUSH) => self.screen.clear(),
            (TCFLSH, _) => return Err(Error::INVAL),
            (TIOCPKT, 0) => self.packet = None,
            (TIOCPKT, _) if self.packet.is_none() => {
                self.note_changes();
                self.packet = Some(0);
            }
            (TIOCPKT, _) => {}
            _ => return Err(Error::NOTTY),
        }
        self.settle(cx)
    }

    /// Whether output is stopped, and whether the usual keys stop it, as a packet says so.
    fn flow_status(&self) -> [u8; 2] {
        let (flow, modes) = (self.tty.discipline.flow, self.tty.discipline.modes());
        let keys = [VSTOP, VSTART].map(|index| modes.characters[index as usize] ^ 0x40);
        let stopped = if flow == Flow::Running { TIOCPKT_START } else { TIOCPKT_STOP };
        let usual = modes.input & IXON != 0 && keys == *b"SQ";
        [stopped as u8, if usual { TIOCPKT_DOSTOP } else { TIOCPKT_NOSTOP } as u8]
    }

    /// Brings the pending packet up to date. A change replaces its opposite.
    fn note_changes(&mut self) {
        let (now, flushed) =
            (self.flow_status(), core::mem::take(&mut self.tty.discipline.flushed));
        let before = core::mem::replace(&mut self.flow_status, now);
        let Some(packet) = &mut self.packet else { return };
        *packet |= flushed;
        for (before, now) in before.into_iter().zip(now).filter(|(before, now)| before != now) {
            *packet = *packet & !before | now;
        }
    }

    fn publish(&self, cx: &Context) {
        let hung_up = Readiness::READABLE | Readiness::WRITABLE | Readiness::HANG_UP;
        let slave =
            if self.master_open { self.tty.readiness() } else { hung_up | Readiness::ERROR };
        cx.publish(self.tty.token, slave);
        let has_status = matches!(self.packet, Some(1..));
        let mut master = Readiness::empty();
        master.set(Readiness::READABLE, has_status || !self.screen.is_empty());
        master.set(Readiness::URGENT, has_status);
        master.set(Readiness::WRITABLE, self.tty.discipline.input.room() > 0);
        master.set(Readiness::HANG_UP, self.slaves == Some(0));
        cx.publish(self.master_token, master);
    }
}

/// Appends what fits, and returns how much.
fn show(screen: &mut Vec<u8>, bytes: &[u8]) -> Result<usize> {
    let count = bytes.len().min(SCREEN_BYTES - screen.len());
    screen.extend_from_slice(&bytes[..count])?;
    Ok(count)
}

impl Device for Pseudo {
    fn tty(&mut self) -> &mut Tty {
        &mut self.tty
    }

    fn settle(&mut self, cx: &Context) -> Result<()> {
        let discipline = &mut self.tty.discipline;
        if discipline.flow == Flow::Running {
            let count = show(&mut self.screen, discipline.output.queued())?;
            discipline.output.discard(count);
        }
        self.note_changes();
        self.publish(cx);
        Ok(())
    }

    /// As on Linux, a slave does not wait for its master to read.
    fn drain(&mut self, _: &Context) -> Result<()> {
        Ok(())
    }

    fn send(&mut self, _: &Context, bytes: &[u8]) -> Result<usize> {
        show(&mut self.screen, bytes)
    }

    fn check_carrier(&self) -> Result<()> {
        if self.master_open { Ok(()) } else { Err(Error::IO) }
    }
}
