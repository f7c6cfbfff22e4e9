//! The `proxies` block.

use crate::options::draft::Draft;
use crate::options::error::Problem;
use crate::options::reader::{Field, Key, key, set};

const KEYS: &[Key<Vec<String>>] = &[key(&["trusted"], |keys, f| set(keys, f.array(trusted)?))];

const PROXY: &[Key<String>] = &[key(&["key", "public_key"], |public, f| {
    let text = f.expect_string()?;
    match nkeys::from_public_key(text) {
        Ok(_) if !text.starts_with(['S', 'P']) => set(public, text.into()),
        _ => Err(f.invalid("is not a valid public key")),
    }
})];

pub(super) fn read(draft: &mut Draft, field: &mut Field) -> Result<(), Problem> {
    field.block(KEYS, &mut draft.options.security.proxies.trusted)
}

fn trusted(field: &mut Field) -> Result<String, Problem> {
    let mut public = String::new();
    field.whole_block(PROXY, &mut public)?;
    if public.is_empty() { Err(field.invalid("must each have a key")) } else { Ok(public) }
}
