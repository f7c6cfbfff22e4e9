//! Undoes nats-server's encryption.
//!
//! Each stream, consumer and block has a random key, in a file beside it. That is sealed under one
//! that comes from the configured key, the account and the asset's name. Nothing names the cipher.

use std::path::Path;

use aes_gcm::AesGcm;
use aes_gcm::aead::consts::U16;
use aes_gcm::aead::{Aead, KeyInit};
use aes_gcm::aes::Aes256;
use aws_lc_rs::hmac;
use chacha20::XChaCha20;
use chacha20::cipher::{KeyIvInit, StreamCipher};
use chacha20poly1305::XChaCha20Poly1305;
use ctr::Ctr128BE;

use super::{Result, source};
use crate::options::jetstream::settings::Settings;

/// A change of key can leave some files under the old one.
pub struct Keys<'a>(Vec<&'a str>);

pub struct AssetKey {
    cipher: Cipher,
    key: [u8; 32],
    /// That of the key's file, which a block uses too.
    nonce: Vec<u8>,
}

#[derive(Clone, Copy)]
enum Cipher {
    ChaCha,
    Aes,
}

impl<'a> Keys<'a> {
    pub fn of(settings: &'a Settings) -> Self {
        let keys = settings.keys.iter().flat_map(|it| [Some(&it.key), it.previous.as_ref()]);
        Self(keys.flatten().map(|secret| secret.expose()).collect())
    }

    /// `None` if there is no such file, so that its asset is in the clear.
    pub fn open(&self, file: &Path, account: &str, asset: &str) -> Result<Option<AssetKey>> {
        let Some(sealed) = source::read(file)? else { return Ok(None) };
        for secret in &self.0 {
            let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
            let outer = hmac::sign(&key, [account, asset].concat().as_bytes());
            for cipher in [Cipher::ChaCha, Cipher::Aes] {
                if let Some(Ok(key)) = cipher.open(outer.as_ref(), &sealed).map(TryInto::try_into) {
                    let nonce = sealed[..cipher.nonce_len()].into();
                    return Ok(Some(AssetKey { cipher, key, nonce }));
                }
            }
        }
        Err(match self.0[..] {
            [] => "it is encrypted: use -c to name a configuration that has its key".into(),
            _ => format!("neither `key` nor `prev_key` opens {}", file.display()).into(),
        })
    }
}

impl AssetKey {
    /// Any file but a block.
    pub fn open(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        self.cipher.open(&self.key, sealed)
    }

    /// Only its records' checksums vouch for it.
    pub fn decrypt_block(&self, block: &mut [u8]) {
        fn apply<C: KeyIvInit + StreamCipher>(key: &AssetKey, block: &mut [u8]) {
            let cipher = C::new_from_slices(&key.key, &key.nonce);
            cipher.expect("the lengths are its own").apply_keystream(block);
        }
        match self.cipher {
            Cipher::ChaCha => apply::<XChaCha20>(self, block),
            Cipher::Aes => apply::<Ctr128BE<Aes256>>(self, block),
        }
    }
}

impl Cipher {
    fn nonce_len(self) -> usize {
        match self {
            Self::ChaCha => 24,
            Self::Aes => 16,
        }
    }

    /// `sealed` starts with its nonce.
    fn open(self, key: &[u8], sealed: &[u8]) -> Option<Vec<u8>> {
        fn open<C: KeyInit + Aead>(key: &[u8], nonce: &[u8], text: &[u8]) -> Option<Vec<u8>> {
            C::new_from_slice(key).ok()?.decrypt(nonce.into(), text).ok()
        }
        let (nonce, text) = sealed.split_at_checked(self.nonce_len())?;
        match self {
            Self::ChaCha => open::<XChaCha20Poly1305>(key, nonce, text),
            Self::Aes => open::<AesGcm<Aes256, U16>>(key, nonce, text),
        }
    }
}
