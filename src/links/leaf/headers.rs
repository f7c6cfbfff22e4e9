//! The header that tells a service who is asking, on its way to a hub.

use std::collections::BTreeMap;

use crate::protocol::headers::{self, REQUEST_INFO};
use crate::protocol::{ClientInfo, Message};

/// The request, with its asker's account under the name that a hub has for it. `None` if it needs
/// no change.
pub fn translated<'a>(
    request: &Message<'a>,
    aliases: &BTreeMap<String, String>,
    room: &'a mut Vec<u8>,
) -> Option<Message<'a>> {
    if aliases.is_empty() {
        return None;
    }
    let (_, value) = headers::fields(request).find(|(name, _)| *name == REQUEST_INFO.as_bytes())?;
    let mut asker: ClientInfo = serde_json::from_slice(value).ok()?;
    asker.acc = aliases.get(&asker.acc)?.clone();
    Some(headers::with(request, REQUEST_INFO, &serde_json::to_vec(&asker).ok()?, room))
}
