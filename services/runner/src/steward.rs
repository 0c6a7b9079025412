//! Keeps the settings of the network, and gives them to each new instance of `net`.

use crate::{NAME, Server};
use mortise_fallible::Vec;
use mortise_interfaces::network::MAX_SAVED_BYTES;
use mortise_service::{Context, Error, Instant, Result, Token};

pub struct Steward {
    server: &'static Server,
    saved: Vec<u8>,
    /// It changes when there is something new to save, and dies with the instance.
    changes: Token,
}

impl Steward {
    pub fn new(server: &'static Server, cx: &Context) -> Result<Self> {
        Ok(Self { server, saved: Vec::new(), changes: introduce(server, cx, &[])? })
    }

    pub fn run(mut self, cx: &Context) -> Result<()> {
        let programs = self.server.peers.programs;
        loop {
            if let Some(seen) = programs.sequence(self.changes) {
                // The old settings are better than none, and no later instance may have answered.
                if let (Ok(fresh), Some(_)) = (self.fetch(cx), programs.sequence(self.changes)) {
                    self.saved = fresh;
                }
                programs.wait(&[(self.changes, seen)], Instant::NEVER)?;
            } else if cx.await_peer(self.server.peers.net).is_err() {
                return Ok(());
            } else {
                match introduce(self.server, cx, &self.saved) {
                    Ok(changes) => self.changes = changes,
                    Err(error) if error.is_restart() => {}
                    Err(error) => {
                        cx.log(NAME, format_args!("cannot restore the network: {error}"));
                        if core::mem::take(&mut self.saved).is_empty() {
                            return Ok(());
                        }
                    }
                }
            }
        }
    }

    fn fetch(&self, cx: &Context) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        loop {
            match self.server.peers.net.save(cx, (&mut bytes[..]).into())? {
                whole if whole > MAX_SAVED_BYTES => return Err(Error::IO),
                whole if whole > bytes.len() => bytes.resize_with(whole, || 0)?,
                whole => {
                    bytes.truncate(whole);
                    return Ok(bytes);
                }
            }
        }
    }
}

fn introduce(server: &Server, cx: &Context, saved: &[u8]) -> Result<Token> {
    server.peers.net.seed(cx, server.random(cx))?;
    server.peers.net.restore(cx, saved.into())
}
