//! A key store. It makes ECDSA keys on P-256, keeps them sealed, and signs with them. No command
//! returns a private key.
//!
//! The first parameter of every command is the key's name. Clients that log in differently have
//! different names.

#![no_std]
#![forbid(unsafe_code)]

use mortise_service::Error;
use mortise_ta::Parameter::{Absent, MemoryIn, MemoryOut};
use mortise_ta::services::Vault;
use mortise_ta::{Buffer, Client, Context, Failure, Host, Parameters, Result, TrustedApplication};
use p256::ecdsa::signature::Signer;
use p256::ecdsa::{Signature, SigningKey};
use p256::elliptic_curve::zeroize::Zeroizing;
use sha2::{Digest, Sha256};

/// Makes a key, or fails with `ACCESS_CONFLICT` if the name has one.
pub const GENERATE: u32 = 0;
/// Returns the public key in the second parameter, as a DER `SubjectPublicKeyInfo`.
pub const PUBLIC_KEY: u32 = 1;
/// Signs the SHA-256 of the second parameter, and returns the DER signature in the third.
pub const SIGN: u32 = 2;
/// Destroys a key.
pub const DELETE: u32 = 3;

/// All of a `SubjectPublicKeyInfo` for P-256 that comes before the uncompressed point.
const KEY_INFO: &[u8; 26] = b"\x30\x59\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\
    \x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\x03\x42\x00";
const POINT_BYTES: usize = 65;

/// The services that it calls.
pub struct Peers {
    /// Keeps the keys.
    pub vault: &'static dyn Vault,
}

/// The application.
pub struct KeyStore(Peers);

/// The application, as a service.
pub type Server = Host<KeyStore>;

/// One key's place in the vault.
struct Entry<'a> {
    cx: &'a Context,
    vault: &'a dyn Vault,
    name: [u8; 32],
}

impl Entry<'_> {
    fn load(&self) -> Result<SigningKey, Error> {
        let mut secret = Zeroizing::new([0; 32]);
        self.vault.read(self.cx, &self.name, secret.as_mut_slice().into())?;
        SigningKey::from_slice(&*secret).map_err(|_| Error::BADMSG)
    }

    fn generate(&self) -> Result<(), Error> {
        match self.load() {
            Err(Error::NOENT) => {}
            found => return found.and(Err(Error::EXIST)),
        }
        loop {
            // One number in 2^32 is beyond the group's order.
            let secret = Zeroizing::new(self.vault.random(self.cx)?);
            if SigningKey::from_slice(&*secret).is_ok() {
                return self.vault.write(self.cx, &self.name, secret.as_slice().into());
            }
        }
    }

    fn show(&self, public: &mut Buffer<'_>) -> Result<()> {
        let mut encoded = [0; KEY_INFO.len() + POINT_BYTES];
        let (info, point) = encoded.split_at_mut(KEY_INFO.len());
        info.copy_from_slice(KEY_INFO);
        point.copy_from_slice(self.load()?.verifying_key().to_encoded_point(false).as_bytes());
        public.set(&encoded)
    }
}

impl TrustedApplication for KeyStore {
    type Peers = Peers;
    type Session = Client;

    fn new(peers: Peers) -> Self {
        Self(peers)
    }

    fn open(&mut self, _: &Context, client: Client, _: &mut Parameters<'_>) -> Result<Client> {
        Ok(client)
    }

    fn invoke(
        &mut self,
        cx: &Context,
        client: &mut Client,
        command: u32,
        parameters: &mut Parameters<'_>,
    ) -> Result<()> {
        let [MemoryIn(name), rest @ ..] = parameters else { return Err(Failure::BAD_PARAMETERS) };
        let owner =
            Sha256::new_with_prefix(client.login.to_le_bytes()).chain_update(client.identity.0);
        let name = owner.chain_update(name).finalize().into();
        let entry = Entry { cx, vault: self.0.vault, name };
        match (command, rest) {
            (GENERATE, [Absent, Absent, Absent]) => Ok(entry.generate()?),
            (PUBLIC_KEY, [MemoryOut(public), Absent, Absent]) => entry.show(public),
            (SIGN, [MemoryIn(message), MemoryOut(signature), Absent]) => {
                let signed: Signature = entry.load()?.sign(message);
                signature.set(signed.to_der().as_bytes())
            }
            (DELETE, [Absent, Absent, Absent]) => Ok(entry.vault.remove(cx, &entry.name)?),
            (GENERATE..=DELETE, _) => Err(Failure::BAD_PARAMETERS),
            _ => Err(Failure::NOT_SUPPORTED),
        }
    }
}
