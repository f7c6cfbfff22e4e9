//! `key`, `prev_key` and `cipher`.

use midge_conf::Position;
use midge_storage::Cipher;

use crate::options::error::{Problem, Report};
use crate::options::jetstream::settings::Keys;
use crate::options::reader::{Field, set};
use crate::protocol::Secret;

/// An empty key is none, so a variable that is set to nothing switches it off.
#[derive(Default)]
pub(super) struct KeysDraft {
    key: Secret,
    key_position: Option<Position>,
    previous: Option<(Secret, Position)>,
    cipher: Option<(Cipher, Position)>,
}

impl KeysDraft {
    pub fn read_key(&mut self, field: &Field) -> Result<(), Problem> {
        self.key_position = Some(field.key_position.clone());
        set(&mut self.key, field.secret()?)
    }

    pub fn read_previous(&mut self, field: &Field) -> Result<(), Problem> {
        let previous = Some(field.secret()?).filter(|key| !key.is_empty());
        set(&mut self.previous, previous.map(|key| (key, field.key_position.clone())))
    }

    pub fn read_cipher(&mut self, field: &Field) -> Result<(), Problem> {
        let cipher = field.string_as(|name| match &*name.to_ascii_lowercase() {
            "chacha" | "chachapoly" => Ok(Cipher::ChaChaPoly),
            "aes" => Ok(Cipher::Aes),
            _ => Err("must be 'chachapoly' or 'aes'".into()),
        })?;
        set(&mut self.cipher, Some((cipher, field.key_position.clone())))
    }

    pub fn finish(self, report: &mut Report) -> Option<Keys> {
        let Self { key, key_position, previous, cipher } = self;
        if !key.is_empty() {
            let cipher = cipher.map(|(cipher, _)| cipher).unwrap_or_default();
            return Some(Keys { key, previous: previous.map(|(key, _)| key), cipher });
        }
        if let Some((_, position)) = previous {
            report.error(Problem::new(&position, "prev_key needs a key to take its place"));
        } else if let Some((_, position)) = cipher {
            let message = "cipher is set, but there is no key: the store is not encrypted";
            report.advise(Problem::new(&position, message));
        } else if let Some(position) = key_position {
            report.advise(Problem::new(&position, "the key is empty: the store is not encrypted"));
        }
        None
    }
}
