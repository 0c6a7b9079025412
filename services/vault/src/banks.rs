//! The store on flash: sealed whole with XChaCha20-Poly1305, in one of two banks.
//!
//! A save writes the other bank and marks it, then unmarks and erases the old one. So a marked bank
//! is always whole, and one that does not authenticate has been tampered with; an unmarked one that
//! does not is only what a loss of power left.

use chacha20poly1305::{AeadInPlace, KeyInit, XChaCha20Poly1305};
use mortise_fallible::Vec;
use mortise_service::{Context, Error, Result};
use mortise_ta::services::{Flash, STORE_BYTES};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

const MARKED: [u8; 4] = *b"MSS1";
const ERASED: [u8; 4] = [0xff; 4];
const RETIRED: [u8; 4] = [0; 4];

const HEADER_OFFSET: u32 = MARKED.len() as u32;
const TEXT_OFFSET: u32 = HEADER_OFFSET + size_of::<Header>() as u32;

/// What follows the mark.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    facts: Facts,
    nonce: [u8; 24],
    tag: [u8; 16],
}

/// Authenticated, and not encrypted.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Facts {
    /// One more at each save.
    sequence: U64,
    /// The text has up to three zeros more, which fill its last word.
    bytes: U32,
}

/// The store, as it was loaded.
#[derive(Default)]
pub struct Store {
    pub contents: Vec<u8>,
    sequence: u64,
    bank: Option<u8>,
}

pub struct Banks {
    flash: &'static dyn Flash,
    cipher: XChaCha20Poly1305,
}

impl Banks {
    pub fn new(flash: &'static dyn Flash, key: [u8; 32]) -> Self {
        Self { flash, cipher: XChaCha20Poly1305::new(&key.into()) }
    }

    /// The latest store, or an empty one on blank flash.
    pub fn load(&self, cx: &Context) -> Result<Store> {
        let mut latest = Store::default();
        for bank in [0, 1] {
            let mut mark = [0; 4];
            self.flash.read(cx, bank, 0, mark.as_mut_slice().into())?;
            match (mark, self.unseal(cx, bank)?) {
                (MARKED | ERASED | RETIRED, Some(store)) if store.sequence > latest.sequence => {
                    latest = store;
                }
                (MARKED, Some(_)) | (ERASED | RETIRED, _) => {}
                _ => {
                    cx.log("vault", format_args!("the store does not authenticate; refusing it"));
                    return Err(Error::BADMSG);
                }
            }
        }
        Ok(latest)
    }

    fn unseal(&self, cx: &Context, bank: u8) -> Result<Option<Store>> {
        let (mut header, mut contents) = (Header::new_zeroed(), Vec::new());
        self.flash.read(cx, bank, HEADER_OFFSET, header.as_mut_bytes().into())?;
        let Header { facts, nonce, tag } = header;
        let bytes = facts.bytes.get() as usize;
        if bytes > STORE_BYTES {
            return Ok(None);
        }
        contents.resize_with(bytes.next_multiple_of(4), || 0)?;
        self.flash.read(cx, bank, TEXT_OFFSET, (&mut *contents).into())?;
        let (nonce, tag) = (&nonce.into(), &tag.into());
        let opened =
            self.cipher.decrypt_in_place_detached(nonce, facts.as_bytes(), &mut contents, tag);
        contents.truncate(bytes);
        Ok(opened.ok().map(|()| Store {
            contents,
            sequence: facts.sequence.get(),
            bank: Some(bank),
        }))
    }

    /// Makes `store`, which was the latest when it was loaded, the latest again.
    pub fn save(&self, cx: &Context, store: Store, random: [u8; 32]) -> Result<()> {
        let Store { contents: mut text, sequence, bank: old } = store;
        let facts = Facts { sequence: (sequence + 1).into(), bytes: (text.len() as u32).into() };
        let nonce: [u8; 24] = core::array::from_fn(|index| random[index]);
        text.resize_with(text.len().next_multiple_of(4), || 0)?;
        let tag = self.cipher.encrypt_in_place_detached(&nonce.into(), facts.as_bytes(), &mut text);
        let header = Header { facts, nonce, tag: tag.map_err(|_| Error::TOOBIG)?.into() };

        let new = u8::from(old == Some(0));
        self.clear(cx, new)?;
        for (offset, part) in
            [(HEADER_OFFSET, header.as_bytes()), (TEXT_OFFSET, &text), (0, &MARKED)]
        {
            self.flash.program(cx, new, offset, part.into())?;
        }
        old.map_or(Ok(()), |old| self.clear(cx, old))
    }

    fn clear(&self, cx: &Context, bank: u8) -> Result<()> {
        self.flash.program(cx, bank, 0, RETIRED.as_slice().into())?;
        self.flash.erase(cx, bank)
    }
}
