//! The settings that outlive an instance: interfaces, addresses, routes, rules and leases.
//!
//! They are lists of words, each after its length, which the service's client keeps.

use super::{Address, LOOPBACK, MAX_ENTRIES, Route, Topology};
use crate::Call;
use crate::dhcp::SavedClient;
use crate::link::Hardware;
use crate::router::Loan;
use mortise_fallible::Vec;
use mortise_interfaces::network::InterfaceName;
use mortise_interfaces::routing::{Mode, Rule};
use mortise_service::{Error, Result, Wire};

#[derive(Wire)]
struct SavedInterface {
    hardware: Hardware,
    name: InterfaceName,
    mtu: usize,
    is_up: bool,
    mode: Mode,
}

fn put_list<T: Wire>(words: &mut Vec<u64>, list: &[T]) -> Result<()> {
    words.push(list.len() as u64)?;
    let start = words.len();
    words.resize_with(start + list.len() * T::WORDS, || 0)?;
    list.iter().zip(words[start..].chunks_mut(T::WORDS)).for_each(|(item, place)| item.put(place));
    Ok(())
}

fn take_list<T: Wire>(words: &mut &[u64]) -> Result<Vec<T>> {
    let count = words.split_off_first().filter(|&&count| count <= MAX_ENTRIES as u64);
    let items = count.and_then(|&count| words.split_off(..count as usize * T::WORDS));
    let mut list = Vec::new();
    for item in items.ok_or(Error::INVAL)?.chunks(T::WORDS) {
        list.push(T::take(item).ok_or(Error::INVAL)?)?;
    }
    Ok(list)
}

impl Call<'_> {
    pub(crate) fn save(&self) -> Result<Vec<u64>> {
        let (topology, mut words) = (self.topology(), Vec::new());
        let interfaces = topology.interfaces.iter();
        let interfaces = interfaces.map(|it| SavedInterface {
            hardware: it.device.hardware,
            name: it.name,
            mtu: it.mtu,
            is_up: it.is_up,
            mode: it.mode,
        });
        put_list(&mut words, &Vec::collect(interfaces)?)?;
        put_list(&mut words, &topology.addresses)?;
        put_list(&mut words, &topology.routes)?;
        put_list(&mut words, &self.save_dhcp()?)?;
        put_list(&mut words, &topology.rules)?;
        put_list(&mut words, &self.net.loans.lock(self.cx).0)?;
        Ok(words)
    }

    /// What belongs to a link that has gone is left out, and the others close ranks.
    pub(crate) fn restore(&self, mut words: &[u64]) -> Result<()> {
        let interfaces = take_list::<SavedInterface>(&mut words)?;
        let mut addresses = take_list::<Address>(&mut words)?;
        let mut routes = take_list::<Route>(&mut words)?;
        let mut clients = take_list::<SavedClient>(&mut words)?;
        let mut rules = take_list::<(u32, Rule)>(&mut words)?;
        let mut loans = take_list::<Loan>(&mut words)?;
        let heirs = self.topology().heirs(&interfaces)?;
        let renumber = |index: &mut u32| {
            *index = heirs.get(index.wrapping_sub(LOOPBACK) as usize).map_or(0, |&heir| heir);
        };
        addresses.iter_mut().for_each(|address| renumber(&mut address.interface));
        routes.iter_mut().for_each(|route| renumber(&mut route.interface));
        clients.iter_mut().for_each(|client| renumber(&mut client.interface));
        rules.iter_mut().for_each(|(interface, _)| renumber(interface));
        loans.iter_mut().for_each(|loan| renumber(&mut loan.interface));
        self.reconfigure(|topology| {
            for (&heir, saved) in heirs.iter().zip(&interfaces) {
                let Ok(interface) = topology.interface_mut(heir) else { continue };
                (interface.name, interface.is_up, interface.mode) =
                    (saved.name, saved.is_up, saved.mode);
                interface.mtu = saved.mtu.max(super::MIN_MTU).min(interface.device.max_mtu);
            }
            addresses.retain(|address| topology.interface(address.interface).is_ok());
            routes.retain(|route| topology.interface(route.interface).is_ok());
            (topology.addresses, topology.routes, topology.rules) = (addresses, routes, rules);
            Ok(())
        })?;
        self.net.loans.lock(self.cx).0 = loans;
        self.restore_dhcp(&clients)
    }
}

impl Topology {
    /// The index that each of `saved` has now, or zero. Links are known by their Ethernet addresses.
    fn heirs(&self, saved: &[SavedInterface]) -> Result<Vec<u32>> {
        let mut heirs = Vec::new();
        for old in saved {
            let mut devices = self.interfaces.iter().map(|interface| &interface.device);
            let heir = devices.find(|it| it.hardware == old.hardware && !heirs.contains(&it.index));
            heirs.push(heir.map_or(0, |device| device.index))?;
        }
        Ok(heirs)
    }
}
