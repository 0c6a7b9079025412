//! The real service, on a model of the kernel.

use mortise_service::{Context, Error, Identity, Service};
use mortise_testkit::Machine;
use tally::{Peers, Server, Tally};

fn as_user(machine: &'static Machine, user: u32) -> Context {
    machine.context(Identity { user, ..Identity::default() })
}

#[test]
fn an_overflow_leaves_the_total_as_it_was() {
    let cx = as_user(Machine::new(), 0);
    let tally = Server::start(&cx, Peers {}).unwrap();
    assert_eq!(tally.add(&cx, 2), Ok(2));
    assert_eq!(tally.add(&cx, u64::MAX), Err(Error::OVERFLOW));
    assert_eq!(tally.add(&cx, 3), Ok(5));
}

#[test]
fn only_root_resets() {
    let machine = Machine::new();
    let (root, guest) = (as_user(machine, 0), as_user(machine, 1000));
    let tally = Server::start(&root, Peers {}).unwrap();
    assert_eq!(tally.add(&guest, 7), Ok(7));
    assert_eq!(tally.reset(&guest), Err(Error::PERM));
    assert_eq!(tally.reset(&root), Ok(()));
    assert_eq!(tally.add(&guest, 1), Ok(1));
}
