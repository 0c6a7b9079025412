//! What interfaces do as a router's.

use super::{LOOPBACK, MAX_ENTRIES, Topology};
use mortise_interfaces::routing::{Pool, Rule};
use mortise_service::{Error, Result};

impl Topology {
    /// Gives a link a rule, unless it has that one.
    pub fn add_rule(&mut self, interface: u32, rule: Rule) -> Result<()> {
        if self.interface(interface)?.device.index == LOOPBACK {
            return Err(Error::INVAL);
        }
        if let Rule::Mode(mode) = rule {
            return self.interface_mut(interface).map(|interface| interface.mode = mode);
        }
        let is_replaced = |old: Rule| match (old, rule) {
            (Rule::Lend(_), Rule::Lend(_)) => true,
            (Rule::Redirect(a, b, _), Rule::Redirect(c, d, _)) => (a, b) == (c, d),
            _ => old == rule,
        };
        self.rules.retain(|&(index, old)| index != interface || !is_replaced(old));
        if self.rules.len() == MAX_ENTRIES {
            return Err(Error::NOBUFS);
        }
        Ok(self.rules.push((interface, rule))?)
    }

    /// The rules of one interface, but for its mode.
    pub(crate) fn rules_of(&self, interface: u32) -> impl Iterator<Item = Rule> {
        self.rules.iter().filter(move |(index, _)| *index == interface).map(|&(_, rule)| rule)
    }

    /// What the DHCP server of an interface lends, if it has one.
    pub(crate) fn pool(&self, interface: u32) -> Option<Pool> {
        self.rules_of(interface).find_map(|rule| match rule {
            Rule::Lend(pool) => Some(pool),
            _ => None,
        })
    }
}
