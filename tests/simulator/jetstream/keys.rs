//! The keys that a server starts with. A share of the stores are encrypted, from the first or from a
//! later start on, and those change their key and cipher now and then.

use std::path::Path;

use fastrand::Rng;
use midge_storage::disk::Simulated;
use midge_storage::frame::{FileHeader, FileKind, Former};
use midge_storage::{Cipher, Encryption, Key};

/// Each cipher has a key of its own, so the store's files say which is needed.
pub fn encryption(disk: &Simulated, seed: u64) -> Option<Encryption> {
    let mut random = Rng::with_seed(seed);
    let header = |path: &Path| {
        let (bytes, kinds) = (
            disk.bytes(path),
            [FileKind::Store, FileKind::Checkpoint, FileKind::Journal, FileKind::Block],
        );
        kinds.into_iter().find_map(|kind| FileHeader::decode(&bytes, kind).ok())
    };
    let files = disk.files();
    let mark =
        files.iter().find(|path| path.ends_with("midge.store")).and_then(|path| header(path));
    // Damage may have taken the mark.
    let stamp = match mark {
        Some(mark) => mark.stamp,
        None => files.iter().find_map(|path| header(path)?.stamp),
    };
    let other = |cipher| if cipher == Cipher::Aes { Cipher::ChaChaPoly } else { Cipher::Aes };
    let is_settled = mark.is_some_and(|mark| mark.former == Former::default());
    // That takes room, which a full disk lacks.
    let may_change = disk.capacity().is_none();
    let cipher = match stamp {
        Some(stamp) if is_settled && may_change && random.u8(..4) == 0 => other(stamp.cipher),
        Some(stamp) => stamp.cipher,
        None if may_change && random.u8(..if files.is_empty() { 4 } else { 16 }) == 0 => {
            random.choice([Cipher::ChaChaPoly, Cipher::Aes])?
        }
        None => return None,
    };
    let key = |cipher: Cipher| Key::new(cipher.to_string().as_bytes());
    let (previous, entropy) = (Some(key(other(cipher))), random.u128(..).to_le_bytes());
    Some(Encryption { key: key(cipher), previous, cipher, entropy })
}
