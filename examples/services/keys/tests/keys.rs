//! Two clients of the service.

use mortise_key_interface::{Keys, SLOTS};
use mortise_keys::{Peers, Server};
use mortise_service::{Error, Identity, Service};
use mortise_testkit::Machine;

#[test]
fn a_client_can_neither_use_nor_replace_the_key_of_another() {
    let machine = Machine::new();
    let [mut alice, mut bob] = [(); 2].map(|()| machine.context(Identity::default()));
    (alice.caller.badge, bob.caller.badge) = (1, 2);
    let keys = Server::start(&alice, Peers {}).unwrap();

    // The second case of RFC 4231. HMAC pads a short key with zeros.
    let (mut key, message) = ([0; 32], b"what do ya want for nothing?");
    key[..4].copy_from_slice(b"Jefe");
    keys.store(&alice, 0, key).unwrap();
    let signature = keys.sign(&alice, 0, message).unwrap();
    assert_eq!(signature[..8], 0x5bdc_c146_bf60_754e_u64.to_be_bytes());

    assert_eq!(keys.sign(&bob, 0, message), Err(Error::NOENT));
    (0..SLOTS).for_each(|slot| keys.store(&bob, slot, [slot; 32]).unwrap());
    assert_eq!(keys.store(&bob, SLOTS, key), Err(Error::INVAL));
    assert_ne!(keys.sign(&bob, 0, message), Ok(signature));
    assert_eq!(keys.store(&alice, 0, [1; 32]), Err(Error::EXIST));
    assert_eq!(keys.store(&alice, 1, key), Ok(()));
    assert_eq!(keys.sign(&alice, 0, message), Ok(signature));
}
