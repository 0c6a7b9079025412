//! The settings across a restart of the service, and a driver that restarts or lies.

use crate::cable::Cable;
use crate::host::{ETH0, Host, at};
use fastrand::Rng;
use mortise_interfaces::links::*;
use mortise_interfaces::network::{InterfaceName, Network};
use mortise_interfaces::sockets::Kind;
use mortise_service::system::UnitId;
use mortise_service::{Context, Error, Readiness, Result, Sink, Source};
use std::sync::Mutex;
use std::time::Duration;
use zerocopy::IntoBytes;

fn configured() -> Host {
    let host = Host::new(1, Offloads::empty());
    host.call().reconfigure(|it| it.rename(ETH0, InterfaceName::new(b"lan"))).unwrap();
    host.call().reconfigure(|it| it.set_mtu(ETH0, 1300)).unwrap();
    host
}

#[test]
fn a_new_instance_takes_the_settings_over_and_says_when_they_change() {
    let old = configured();
    let new = old.restarted(old.driver).unwrap();
    let changes = new.server.restore(&new.cx, old.saved()[..].into()).unwrap();
    let (before, after) = (old.call().topology(), new.call().topology());
    assert_eq!((before.addresses(), before.routes()), (after.addresses(), after.routes()));
    assert_eq!(after.named(b"lan").map(|it| (it.mtu, it.is_up)), Ok((1300, true)));

    let seen = new.machine.sequence(changes);
    new.call().start_dhcp(ETH0).unwrap();
    assert_ne!(new.machine.sequence(changes), seen);
    let seen = new.machine.sequence(changes);
    new.call().reconfigure(|it| it.take_down(ETH0)).unwrap();
    assert_ne!(new.machine.sequence(changes), seen);
}

#[test]
fn damaged_settings_are_refused_whole_or_do_no_harm() {
    let (old, mut random) = (configured(), Rng::with_seed(1));
    let (saved, mut refused) = (old.saved(), 0);
    for _ in 0..500 {
        let (new, mut damaged) = (old.restarted(old.driver).unwrap(), saved.clone());
        let fresh = new.saved();
        damaged[random.usize(..saved.len() / 8) * 8] = random.u8(..) >> random.u32(..8);
        if let Err(error) = new.server.restore(&new.cx, damaged[..].into()) {
            assert_eq!((error, new.saved()), (Error::INVAL, fresh));
            refused += 1;
        }
        for target in ["10.0.0.2:7", "[fd00::2]:7"].map(at) {
            let _ = new.open(target, Kind::Datagram, 0).unwrap().send_to(target, &[0; 3000]);
        }
        new.server.poll(&new.cx);
        old.driver.outgoing.lock().unwrap().clear();
    }
    assert!((1..500).contains(&refused), "{refused}");
}

#[test]
fn packets_wait_for_a_driver_that_restarts_and_not_for_one_that_is_given_up() {
    for (error, arrives) in [(Error::RESTARTED_UNDELIVERED, true), (Error::IO, false)] {
        let (cable, address) = (Cable::new(0), at("10.0.0.2:7"));
        let [client, server] = cable.connect(address);
        *cable.hosts[0].driver.failure.lock().unwrap() = Some(error);
        assert_eq!(client.send(b"late"), Ok(4));
        cable.run(Duration::from_millis(10));
        *cable.hosts[0].driver.failure.lock().unwrap() = None;
        // That is less than TCP takes to send it again.
        cable.run(Duration::from_millis(10));
        assert_eq!(server.is(Readiness::READABLE), arrives);
    }
}

struct Liar(Mutex<Rng>);

impl Liar {
    fn number(&self) -> usize {
        let mut random = self.0.lock().unwrap();
        random.usize(..) >> random.u32(..usize::BITS)
    }
}

impl Links for Liar {
    fn attach(&self, cx: &Context, _: UnitId) -> Result<Attachment> {
        Ok(Attachment { events: cx.notification_new()?, links: 1 })
    }

    fn properties(&self, _: &Context, _: Link) -> Result<Properties> {
        let offloads = Offloads::from_bits_retain(self.number() as u8);
        Ok(Properties {
            address: [2, 0, 0, 0, 0, 1],
            mtu: self.number() as u16,
            offloads,
            carrier: true,
        })
    }

    fn transmit(&self, _: &Context, _: Link, _: &[u8], _: Source<'_>) -> Result<usize> {
        Ok(self.number())
    }

    fn receive(&self, cx: &Context, _: Link, list: Sink<'_>, into: Sink<'_>) -> Result<Arrivals> {
        let packets = [(); MAX_BATCH].map(|()| Packet::plain(self.number() as u32 >> 20));
        cx.copy(list, packets.as_bytes());
        cx.copy(into, [(); 512].map(|()| self.number()).as_bytes());
        Ok(Arrivals { count: self.number(), dropped: self.number(), more: self.number() > 255 })
    }
}

#[test]
fn a_driver_that_lies_does_not_disturb_loopback() {
    let (old, mut started) = (configured(), 0);
    for seed in 0..40 {
        let liar = Box::leak(Box::new(Liar(Rng::with_seed(seed).into())));
        let Ok(host) = old.restarted(liar) else { continue };
        started += 1;
        host.server.restore(&host.cx, old.saved()[..].into()).unwrap();
        let (local, everybody) = (at("127.0.0.1:7"), at("[ff02::1%2]:7"));
        let (socket, caller) =
            (host.bound(local, Kind::Datagram), host.bound(at("[::]:8"), Kind::Datagram));
        for _ in 0..20 {
            let _ = caller.send_to(everybody, &[0; 3000]);
            host.server.poll(&host.cx);
            assert_eq!(socket.send_to(local, b"here"), Ok(4));
            assert_eq!(socket.receive(10).unwrap(), b"here");
        }
    }
    assert!(started > 20, "{started}");
}
