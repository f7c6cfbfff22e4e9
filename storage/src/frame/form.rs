//! The forms that a record may be stored in: compressed, then encrypted, or as it is.
//!
//! Bit 0 of the form says that the record is an S2 block. Bits 1 and 2 name a cipher, and the record
//! is then the id of its write's key (16 bytes), the ciphertext and the tag (16). The nonce is the
//! record's offset, and the file's salt and the form are authenticated with it.

use std::borrow::Cow;

use aws_lc_rs::aead::{Aad, LessSafeKey, Nonce};

use super::{Framing, OVERHEAD, Record};
use crate::disk::Buffer;
use crate::keys::{Cipher, Keyring, WriteId};

const PACKED: u8 = 1;
const TAG: usize = 16;
/// No longer record is compressed, so none may claim to inflate to more.
const INFLATED_MAX: usize = 128 << 20;

/// Encrypts the records of one file or one commit, under a key that no other has.
pub(crate) struct Sealer {
    cipher: Cipher,
    id: WriteId,
    key: LessSafeKey,
    /// The offset of the last record.
    last: Option<u64>,
}

impl Sealer {
    /// `None` if the store is not encrypted.
    #[inline]
    pub fn new(keys: &Keyring) -> Option<Self> {
        keys.next_write().map(|(cipher, id, key)| Self { cipher, id, key, last: None })
    }

    /// As [`Framing::append`].
    pub fn append(&mut self, framing: Framing, buffer: &mut Buffer, parts: &[&[u8]]) -> u64 {
        self.append_as(0, framing, buffer, parts)
    }

    fn append_as(&mut self, form: u8, framing: Framing, out: &mut Buffer, parts: &[&[u8]]) -> u64 {
        let form = form | (self.cipher as u8) << 1;
        framing.append_as(form, out, |out| {
            let offset = framing.base + (out.len() - OVERHEAD) as u64;
            assert!(self.last.replace(offset) < Some(offset), "a nonce would be used twice");
            out.extend(&self.id);
            let start = out.len();
            parts.iter().for_each(|part| out.extend(part));
            let (nonce, bound) = (nonce(offset), bound(framing.salt, form));
            let tag = self.key.seal_in_place_separate_tag(nonce, bound, &mut out[start..]);
            out.extend(tag.expect("no record is too long for a cipher").as_ref());
        })
    }
}

/// Puts the records of one file in their form.
#[derive(Default)]
pub(crate) struct Encoder {
    packer: Option<minlz::Encoder>,
    sealer: Option<Sealer>,
}

impl Encoder {
    pub fn new(keys: &Keyring, is_packed: bool) -> Self {
        Self { packer: is_packed.then(minlz::Encoder::new), sealer: Sealer::new(keys) }
    }

    /// As [`Framing::append`]. A record is compressed only if it is of one part, and shrinks.
    pub fn append(&mut self, framing: Framing, buffer: &mut Buffer, parts: &[&[u8]]) -> u64 {
        let packed = match (&mut self.packer, parts) {
            (Some(packer), [record]) if record.len() <= INFLATED_MAX => {
                Some(packer.encode(record)).filter(|packed| packed.len() < record.len())
            }
            _ => None,
        };
        let (form, parts) = match &packed {
            Some(packed) => (PACKED, &[&packed[..]][..]),
            None => (0, parts),
        };
        match &mut self.sealer {
            Some(sealer) => sealer.append_as(form, framing, buffer, parts),
            None => {
                framing.append_as(form, buffer, |out| parts.iter().for_each(|it| out.extend(it)))
            }
        }
    }
}

/// Takes the records of one file out of their forms.
pub(crate) struct Decoder<'a> {
    keys: &'a Keyring,
    salt: u64,
    /// That of the last record, which the next is likely to share.
    known: Option<((Cipher, WriteId), LessSafeKey)>,
}

impl<'a> Decoder<'a> {
    pub fn new(keys: &'a Keyring, framing: Framing) -> Self {
        Self { keys, salt: framing.salt, known: None }
    }

    /// `None` unless this store could have written it, in this place.
    #[inline]
    pub fn decode<'r>(&mut self, record: Record<'r>) -> Option<Record<'r>> {
        self.decode_within(record, INFLATED_MAX)
    }

    /// The same, for a record that is known to inflate to no more than `length`.
    #[inline]
    pub fn decode_within<'r>(&mut self, record: Record<'r>, length: usize) -> Option<Record<'r>> {
        let mut bytes = match record.form >> 1 {
            0 => self.keys.admits_plain().then_some(record.bytes)?,
            cipher => Cow::Owned(self.open(Cipher::numbered(cipher)?, &record)?),
        };
        if record.form & PACKED != 0 {
            bytes = Cow::Owned(inflate(&bytes, length.min(INFLATED_MAX))?);
        }
        Some(Record { offset: record.offset, end: record.end, form: 0, bytes })
    }

    fn open(&mut self, cipher: Cipher, record: &Record) -> Option<Vec<u8>> {
        let (id, rest) = record.bytes.split_first_chunk()?;
        let (sealed, tag) = rest.split_last_chunk::<TAG>()?;
        let (mut plain, salt) = (vec![0; sealed.len()], self.salt);
        let mut opens = |key: &LessSafeKey| {
            let (nonce, bound) = (nonce(record.offset), bound(salt, record.form));
            key.open_separate_gather(nonce, bound, sealed, tag, &mut plain).is_ok()
        };
        match &self.known {
            Some((known, key)) if *known == (cipher, *id) => opens(key).then_some(())?,
            _ => {
                let key = self.keys.keys().map(|key| key.for_write(cipher, id)).find(opens)?;
                self.known = Some(((cipher, *id), key));
            }
        }
        Some(plain)
    }
}

fn inflate(packed: &[u8], length_max: usize) -> Option<Vec<u8>> {
    let (length, _) = minlz::decode_len(packed).ok().filter(|(length, _)| *length <= length_max)?;
    let mut bytes = vec![0; length];
    minlz::decode_into(&mut bytes, packed).is_ok().then_some(bytes)
}

fn nonce(offset: u64) -> Nonce {
    let mut bytes = [0; 12];
    bytes[..8].copy_from_slice(&offset.to_le_bytes());
    Nonce::assume_unique_for_key(bytes)
}

fn bound(salt: u64, form: u8) -> Aad<[u8; 9]> {
    let mut bytes = [form; 9];
    bytes[..8].copy_from_slice(&salt.to_le_bytes());
    Aad::from(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Encryption, Key};

    const FRAMING: Framing = Framing { salt: 7, base: 0 };
    const TEXT: &[u8] = &[b'x'; 1000];

    fn keyring(secret: &str, cipher: Cipher) -> Keyring {
        let key = Key::new(secret.as_bytes());
        let encryption = Encryption { key, previous: None, cipher, entropy: [1; 16] };
        Keyring::for_store(None, Some(encryption)).unwrap().converted()
    }

    fn stored(keys: &Keyring, is_packed: bool) -> Record<'static> {
        let mut buffer = Buffer::default();
        Encoder::new(keys, is_packed).append(FRAMING, &mut buffer, &[TEXT]);
        let Record { offset, end, form, bytes } = FRAMING.record_at(&buffer, 0).unwrap();
        Record { offset, end, form, bytes: bytes.into_owned().into() }
    }

    #[test]
    fn a_sealed_record_opens_only_unaltered_in_its_place_and_under_its_key() {
        for cipher in [Cipher::ChaChaPoly, Cipher::Aes] {
            let keys = keyring("secret", cipher);
            let record = stored(&keys, true);
            let decode = |record| Decoder::new(&keys, FRAMING).decode(record);
            assert_eq!(decode(record.clone()).unwrap().bytes, TEXT);
            for at in 0..record.bytes.len() {
                let (mut flipped, mut cut) = (record.clone(), record.clone());
                flipped.bytes.to_mut()[at] ^= 1;
                cut.bytes.to_mut().truncate(at);
                assert_eq!((decode(flipped), decode(cut)), (None, None));
            }
            for form in (0..=u8::MAX).filter(|form| *form != record.form) {
                assert_eq!(decode(Record { form, ..record.clone() }), None);
            }
            assert_eq!(decode(Record { offset: 8, ..record.clone() }), None);
            assert_eq!(decode(stored(&keyring("other", cipher), true)), None);
            assert_eq!(decode(stored(&Keyring::default(), false)), None);
            assert_eq!(Decoder::new(&keys, Framing { salt: 8, base: 0 }).decode(record), None);
        }
    }

    #[test]
    fn a_record_is_not_inflated_beyond_its_known_length_whatever_it_holds() {
        let keys = Keyring::default();
        let (record, mut decoder) = (stored(&keys, true), Decoder::new(&keys, FRAMING));
        assert_eq!(decoder.decode_within(record.clone(), TEXT.len()).unwrap().bytes, TEXT);
        assert_eq!(decoder.decode_within(record.clone(), TEXT.len() - 1), None);
        let vast = Record { bytes: Cow::Borrowed(b"\xff\xff\xff\xff\x0f\0x"), ..record.clone() };
        assert_eq!(decoder.decode(vast), None);
        for (at, byte) in (0..record.bytes.len()).flat_map(|at| (0..=255).map(move |it| (at, it))) {
            let mut garbled = record.clone();
            garbled.bytes.to_mut()[at] = byte;
            let decoded = decoder.decode_within(garbled, TEXT.len());
            assert!(decoded.is_none_or(|record| record.bytes.len() <= TEXT.len()));
        }
    }
}
