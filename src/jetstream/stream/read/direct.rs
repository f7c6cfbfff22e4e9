//! Makes sense of a request under `$JS.API.DIRECT.GET`.

use super::request::{GetRequest, Lookup};
use crate::jetstream::api::{decode, needs_higher_level};
use crate::protocol::Message;

pub const DIRECT_PREFIX: &str = "$JS.API.DIRECT.GET.";
const EMPTY: &str = "408 Empty Request";
const MALFORMED: &str = "408 Malformed Request";
const BAD: &str = "408 Bad Request";
const LEVEL_TOO_LOW: &str = "412 Required Api Level";

pub enum Direct<'a> {
    One { lookup: Lookup<'a>, is_bare: bool },
    Many(Box<GetRequest>),
}

impl<'a> Direct<'a> {
    /// The error is the status to answer with.
    pub fn parse(message: &Message<'a>) -> Result<Self, &'static str> {
        if message.headers_len > 0 && needs_higher_level(message) {
            return Err(LEVEL_TOO_LOW);
        }
        let payload = &message.body[message.headers_len..];
        let request = match payload {
            [] => GetRequest::default(),
            _ => decode::<GetRequest>(payload, false).map_err(|_| MALFORMED)?,
        };
        let is_bare = request.no_hdr;
        // The name is the stream's, or its origin's.
        let rest = message.subject.get(DIRECT_PREFIX.len()..).unwrap_or_default();
        if let Some(subject) = memchr::memchr(b'.', rest).map(|dot| &rest[dot + 1..]) {
            let plain =
                GetRequest { no_hdr: is_bare, max_bytes: request.max_bytes, ..Default::default() };
            let lookup = Lookup::Last(subject.into());
            return if request == plain { Ok(Self::One { lookup, is_bare }) } else { Err(BAD) };
        }
        let is_multi = !request.multi_last.is_empty();
        if !is_multi && !request.names_a_message() {
            Err(EMPTY)
        } else if request.names_it_twice() || request.has_conflicting_batch() {
            Err(BAD)
        } else if is_multi || request.batch != 0 {
            Ok(Self::Many(Box::new(request)))
        } else {
            Ok(Self::One { lookup: request.into_lookup(), is_bare })
        }
    }
}
