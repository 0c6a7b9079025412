//! `vault`: sealed storage and random numbers for trusted applications.
//!
//! It alone has the device key. Nothing is cached: each request reads and authenticates the whole
//! store, which `banks` keeps on flash and `objects` divides up.
//!
//! Locks: the store's, then the generator's.

#![no_std]
#![forbid(unsafe_code)]

mod banks;
mod memory;
mod objects;

pub use memory::MemoryFlash;
pub use mortise_ta::wire::Application;

use banks::Banks;
use hkdf::Hkdf;
use mortise_fallible::Vec;
use mortise_service::{Context, Error, Mutex, Result, Service, Sink, Source};
use mortise_ta::services::{Flash, MAX_NAME_BYTES, STORE_BYTES, Vault};
use objects::Name;
use sha2::Sha256;

/// What it calls, and what the image builder gives it.
pub struct Peers {
    /// Where the store is.
    pub flash: &'static dyn Flash,
    /// Who may own objects.
    pub applications: &'static [Application],
    /// The secret from which the store's key is derived.
    pub device_key: [u8; 32],
}

/// The service.
pub struct Server {
    applications: &'static [Application],
    device_key: [u8; 32],
    banks: Mutex<Banks>,
    /// The generator's state, once it is seeded.
    generator: Mutex<Option<[u8; 32]>>,
}

fn derive(secret: &[u8; 32], salt: &[u8], purpose: &str) -> [u8; 32] {
    let mut key = [0; 32];
    let expanded = Hkdf::<Sha256>::new(Some(salt), secret).expand(purpose.as_bytes(), &mut key);
    expanded.expect("one hash is not too long");
    key
}

impl Service for Server {
    type Interface = dyn Vault;
    type Peers = Peers;

    fn start(_: &Context, Peers { flash, applications, device_key }: Peers) -> Result<Self> {
        let banks = Mutex::new(Banks::new(flash, derive(&device_key, &[], "mortise store")));
        Ok(Self { applications, device_key, banks, generator: Mutex::default() })
    }
}

impl Server {
    fn caller(&self, cx: &Context) -> Option<&Application> {
        self.applications.iter().find(|application| application.badge == cx.caller.badge)
    }

    fn name<'a>(&self, cx: &Context, name: &'a [u8]) -> Result<Name<'a>> {
        let owner = self.caller(cx).ok_or(Error::PERM)?.uuid;
        (name.len() <= MAX_NAME_BYTES).then_some(Name { owner, name }).ok_or(Error::INVAL)
    }

    fn change(&self, cx: &Context, edit: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
        let banks = self.banks.lock(cx);
        let mut store = banks.load(cx)?;
        edit(&mut store.contents)?;
        banks.save(cx, store, self.random(cx)?)
    }
}

impl Vault for Server {
    fn read(&self, cx: &Context, name: &[u8], into: Sink<'_>) -> Result<usize> {
        let (name, store) = (self.name(cx, name)?, self.banks.lock(cx).load(cx)?);
        let contents = objects::get(&store.contents, name).ok_or(Error::NOENT)?;
        cx.copy(into, contents);
        Ok(contents.len())
    }

    fn write(&self, cx: &Context, name: &[u8], contents: Source<'_>) -> Result<()> {
        let name = self.name(cx, name)?;
        self.change(cx, |store| {
            objects::remove(store, name);
            cx.copy_all(objects::append(store, name, contents.len(), STORE_BYTES)?, contents)
        })
    }

    fn remove(&self, cx: &Context, name: &[u8]) -> Result<()> {
        let name = self.name(cx, name)?;
        self.change(cx, |store| objects::remove(store, name).ok_or(Error::NOENT))
    }

    fn random(&self, cx: &Context) -> Result<[u8; 32]> {
        let mut generator = self.generator.lock(cx);
        let state = generator.ok_or(Error::NODEV)?;
        // Moving on keeps earlier output from whoever learns the state later.
        *generator = Some(derive(&state, &[], "next"));
        Ok(derive(&state, &[], "output"))
    }

    fn seed(&self, cx: &Context, seed: [u8; 32]) -> Result<()> {
        if self.caller(cx).is_some() {
            return Err(Error::PERM);
        }
        let mut generator = self.generator.lock(cx);
        *generator = Some(derive(&generator.unwrap_or(self.device_key), &seed, "mortise seed"));
        Ok(())
    }
}
