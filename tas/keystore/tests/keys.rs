//! The key store on the host, with the real vault.

use mortise_keystore::{DELETE, GENERATE, KeyStore, PUBLIC_KEY, Peers, SIGN};
use mortise_service::{Identity, Remote, Service};
use mortise_ta::Parameter::{self, Absent, MemoryIn, MemoryOut};
use mortise_ta::services::Vault;
use mortise_ta::{Buffer, Client, Context, Failure, Result, TrustedApplication};
use mortise_vault::{Application, MemoryFlash};
use p256::ecdsa::signature::Verifier;
use p256::ecdsa::{Signature, VerifyingKey};

static APPLICATIONS: [Application; 1] = [Application::new([1; 16], 1, &Remote::new(0))];

struct Rig {
    cx: Context,
    store: KeyStore,
    client: Client,
}

impl Rig {
    fn with_key() -> Self {
        let mut cx = mortise_testkit::Machine::new().context(Identity::default());
        let flash: &MemoryFlash = Box::leak(Box::default());
        let peers =
            mortise_vault::Peers { flash, applications: &APPLICATIONS, device_key: [1; 32] };
        let vault = Box::leak(Box::from(mortise_vault::Server::start(&cx, peers).unwrap()));
        vault.seed(&cx, [2; 32]).unwrap();
        cx.caller.badge = 1;
        let mut rig = Self { cx, store: KeyStore::new(Peers { vault }), client: Client::default() };
        rig.invoke(GENERATE, Absent, Absent).unwrap();
        rig
    }

    /// Returns the size of what came back.
    fn invoke<'a>(&mut self, command: u32, b: Parameter<'a>, c: Parameter<'a>) -> Result<usize> {
        let mut parameters = [MemoryIn(b"key"), b, c, Absent];
        self.store.invoke(&self.cx, &mut self.client, command, &mut parameters)?;
        Ok(parameters
            .iter()
            .map(|it| if let MemoryOut(buffer) = it { buffer.size } else { 0 })
            .sum())
    }

    fn sign(&mut self, room: &mut [u8]) -> Result<usize> {
        self.invoke(SIGN, MemoryIn(b"message"), MemoryOut(Buffer::new(room)))
    }
}

#[test]
fn a_signature_verifies_with_the_public_key() {
    let (mut rig, mut public, mut signature) = (Rig::with_key(), [0; 91], [0; 72]);
    assert_eq!(rig.invoke(PUBLIC_KEY, MemoryOut(Buffer::new(&mut public)), Absent), Ok(91));
    let size = rig.sign(&mut signature).unwrap();
    let key = VerifyingKey::from_sec1_bytes(&public[26..]).unwrap();
    key.verify(b"message", &Signature::from_der(&signature[..size]).unwrap()).unwrap();
    assert_eq!(rig.sign(&mut [0; 8]), Err(Failure::SHORT_BUFFER));
}

#[test]
fn a_key_is_never_replaced_and_is_its_owners_until_deleted() {
    let mut rig = Rig::with_key();
    assert_eq!(rig.invoke(GENERATE, Absent, Absent), Err(Failure::ACCESS_CONFLICT));
    rig.client.login = 1;
    assert_eq!(rig.sign(&mut [0; 72]), Err(Failure::ITEM_NOT_FOUND));
    rig.client.login = 0;
    assert_eq!(rig.invoke(DELETE, Absent, Absent), Ok(0));
    assert_eq!(rig.sign(&mut [0; 72]), Err(Failure::ITEM_NOT_FOUND));
}
