//! What a program has done to a socket, so that it can be done again in a new instance of the service.

use super::Species;
use linux_raw_sys::net::{
    AF_UNIX, IP_ADD_MEMBERSHIP, IP_DROP_MEMBERSHIP, IPV6_ADD_MEMBERSHIP, IPV6_DROP_MEMBERSHIP,
    SOL_IP, SOL_IPV6,
};
use mortise_fallible::Vec;
use mortise_interfaces::processes::Pid;
use mortise_interfaces::sockets::{NodeKey, Socket};
use mortise_service::{Context, Error, Identity, Result, Short};

/// No service reads more of an option's value.
const VALUE_BYTES: usize = 32;
/// Room for every option, and for more groups than a socket can join.
const MAX_STEPS: usize = 256;

/// A call that has succeeded.
pub enum Step {
    Set {
        level: u32,
        name: u32,
        value: Short<VALUE_BYTES>,
    },
    Bind {
        address: Vec<u8>,
        node: Option<NodeKey>,
    },
    Listen {
        backlog: u32,
    },
    /// Names the peer of a socket that has no connection.
    Aim {
        address: Vec<u8>,
    },
}

impl Step {
    /// The level and the group, if it joins or leaves one.
    fn group(&self) -> Option<(u32, &[u8])> {
        let Self::Set { level, name, value } = self else { return None };
        matches!(
            (*level, *name),
            (SOL_IP, IP_ADD_MEMBERSHIP | IP_DROP_MEMBERSHIP)
                | (SOL_IPV6, IPV6_ADD_MEMBERSHIP | IPV6_DROP_MEMBERSHIP)
        )
        .then_some((*level, value))
    }

    /// Whether it leaves nothing of the effect of `earlier`.
    fn supersedes(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            _ if self.group().is_some() => self.group() == earlier.group(),
            (Self::Set { level, name, .. }, Self::Set { level: old_level, name: old_name, .. }) => {
                (level, name) == (old_level, old_name)
            }
            _ => core::mem::discriminant(self) == core::mem::discriminant(earlier),
        }
    }
}

pub struct Recipe {
    protocol: u32,
    /// Who made the socket. For a Unix socket that listens, who its peers are told about.
    pub owner: Identity,
    steps: Vec<Step>,
}

impl Recipe {
    pub fn new(owner: Identity, protocol: u32) -> Self {
        Self { protocol, owner, steps: Vec::new() }
    }

    pub fn is_bound(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Bind { .. }))
    }

    pub fn add(&mut self, step: Step) -> Result<()> {
        self.steps.retain(|earlier| !step.supersedes(earlier));
        if self.steps.len() == MAX_STEPS {
            return Err(Error::NOBUFS);
        }
        Ok(self.steps.push(step)?)
    }

    /// Makes the socket again, in the instance of `generation`. If another is up, it fails with
    /// `RESTARTED_UNDELIVERED`.
    pub fn follow(&self, cx: &Context, species: Species, generation: u32) -> Result<Socket> {
        let (Species { service, family, kind, .. }, mut cx) = (species, *cx);
        cx.caller.identity = self.owner;
        if u32::from(family) != AF_UNIX {
            // Each step was allowed once. Its maker may have ended since, or shed its privileges.
            cx.caller.identity.client = Pid::INIT.0;
        }
        let (cx, socket) = (&cx, service.socket(&cx, family, kind, self.protocol)?);
        let repeat = |step: &Step| match step {
            Step::Set { level, name, value } => {
                match service.set_option(cx, socket.handle, *level, *name, value) {
                    // The step that joined a group is gone once another has left it.
                    Err(Error::ADDRNOTAVAIL) if step.group().is_some() => Ok(()),
                    outcome => outcome,
                }
            }
            Step::Bind { address, node } => service.bind(cx, socket.handle, address, *node),
            Step::Listen { backlog } => service.listen(cx, socket.handle, *backlog),
            Step::Aim { address } => service.connect(cx, socket.handle, address, None),
        };
        let outcome = match socket.token.generation() == generation {
            true => self.steps.iter().try_for_each(repeat),
            false => Err(Error::RESTARTED_UNDELIVERED),
        };
        outcome.map(|()| socket).inspect_err(|_| _ = service.release(cx, socket.handle))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use linux_raw_sys::net::{SO_ACCEPTCONN, SO_PASSCRED, SOL_SOCKET};
    use mortise_interfaces::sockets::{Kind, Sockets};
    use mortise_service::Service;
    use mortise_testkit::Machine;
    use zerocopy::IntoBytes;

    extern crate std;

    fn set(level: u32, name: u32, value: u32) -> Step {
        Step::Set { level, name, value: Short::new(value.as_bytes()) }
    }

    #[test]
    fn an_option_is_kept_once_and_a_membership_once_for_each_group() {
        let mut recipe = Recipe::new(Identity::default(), 0);
        for round in 0..1000 {
            recipe.add(set(SOL_SOCKET, SO_PASSCRED, round)).unwrap();
            recipe.add(set(SOL_IP, IP_ADD_MEMBERSHIP, round % 2)).unwrap();
            recipe.add(set(SOL_IP, IP_DROP_MEMBERSHIP, 0)).unwrap();
        }
        assert_eq!(recipe.steps.len(), 3);
        let joined =
            (2..1000).try_for_each(|group| recipe.add(set(SOL_IP, IP_ADD_MEMBERSHIP, group)));
        assert_eq!(joined, Err(Error::NOBUFS));
    }

    #[test]
    fn a_listener_is_made_again_or_not_at_all() {
        let machine = Machine::new();
        let cx = &machine.context(Identity::default());
        let pipe = mortise_pipe::Server::start(cx, mortise_pipe::Peers {}).unwrap();
        let service: &dyn Sockets = std::boxed::Box::leak(pipe.into());
        let species = Species { stack: None, service, family: AF_UNIX as u16, kind: Kind::Stream };
        let mut recipe = Recipe::new(Identity::default(), 0);
        let address = Vec::from_slice(b"\x01\0\0web").unwrap();
        let bind = Step::Bind { address, node: None };
        for step in [set(SOL_SOCKET, SO_PASSCRED, 1), bind, Step::Listen { backlog: 5 }] {
            recipe.add(step).unwrap();
        }
        assert_eq!(recipe.follow(cx, species, 2), Err(Error::RESTARTED_UNDELIVERED));
        let socket = recipe.follow(cx, species, 1).unwrap();
        for name in [SO_PASSCRED, SO_ACCEPTCONN] {
            let mut value = 0u32;
            service
                .option(cx, socket.handle, SOL_SOCKET, name, value.as_mut_bytes().into())
                .unwrap();
            assert_eq!(value, 1);
        }
        assert_eq!(recipe.follow(cx, species, 1), Err(Error::ADDRINUSE));
        assert_eq!(machine.tokens_in_use(), 1);
    }
}
