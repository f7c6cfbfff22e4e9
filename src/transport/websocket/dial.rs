//! The HTTP that a leaf speaks before its first frame: with a proxy, and then with its hub.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use httparse::{EMPTY_HEADER, Response, Status};

use super::http::{HEAD_MAX, HEADERS_MAX, Headers, NO_MASKING, proof};
use super::{Entropy, Role, Terms, deflate};
use crate::protocol::Secret;

/// What is asked of a server.
pub struct Offer {
    key: String,
    entropy: Entropy,
    compression: bool,
    no_masking: bool,
}

impl Offer {
    pub fn new(mut entropy: Entropy, compression: bool, no_masking: bool) -> Self {
        Self { key: STANDARD.encode(entropy.draw::<16>()), entropy, compression, no_masking }
    }

    pub fn request(&self, authority: &str, path: &str) -> String {
        let mut request = format!(
            "GET {path} HTTP/1.1\r\nHost: {authority}\r\nUpgrade: websocket\r\n\
             Connection: Upgrade\r\nSec-WebSocket-Key: {}\r\nSec-WebSocket-Version: 13\r\n",
            self.key
        );
        if self.compression {
            request += &format!("Sec-WebSocket-Extensions: {}\r\n", deflate::EXTENSION);
        }
        if self.no_masking {
            request += &format!("{NO_MASKING}: true\r\n");
        }
        request + "\r\n"
    }

    /// With the length of the answer's head. `input` is all that has come, and `None` asks for more.
    pub fn answer(&mut self, input: &[u8]) -> Result<Option<(Terms, usize)>, String> {
        let mut room = [EMPTY_HEADER; HEADERS_MAX];
        let mut response = Response::new(&mut room);
        let Some(length) = read(&mut response, input, 101..=101)? else { return Ok(None) };
        let headers = Headers(response.headers);
        if !headers.lists("Upgrade", "websocket")
            || !headers.lists("Connection", "Upgrade")
            || headers.first("Sec-WebSocket-Accept") != Some(&proof(&self.key))
        {
            return Err("its answer is not an upgrade to WebSocket".into());
        }
        let compresses = match headers.items("Sec-WebSocket-Extensions").collect::<Vec<_>>()[..] {
            [] => false,
            [extension] if self.compression && keeps_no_context(extension) => true,
            _ => return Err("it chose an extension on terms that were not offered".into()),
        };
        let is_excused = self.no_masking && headers.first(NO_MASKING) == Some("true");
        let masks = (!is_excused).then(|| Entropy::new(self.entropy.draw()));
        Ok(Some((Terms { role: Role::Client { masks }, compresses, takes_text: true }, length)))
    }
}

fn keeps_no_context(extension: &str) -> bool {
    let names = deflate::parameters(extension).into_iter().flatten().map(|(name, _)| name);
    let names: Vec<_> = names.map(str::to_ascii_lowercase).collect();
    names.iter().any(|name| name == "server_no_context_takeover")
        && names.iter().all(|name| name != "client_max_window_bits")
}

/// Asks a proxy for a way to `authority`.
pub fn tunnel_request(authority: &str, login: Option<&(String, Secret)>) -> String {
    let mut request = format!("CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n");
    if let Some((user, password)) = login {
        let basic = STANDARD.encode(format!("{user}:{}", password.expose()));
        request += &format!("Proxy-Authorization: Basic {basic}\r\n");
    }
    request + "\r\n"
}

/// The length of a proxy's consent, once all of it has come.
pub fn tunnel_answer(input: &[u8]) -> Result<Option<usize>, String> {
    read(&mut Response::new(&mut [EMPTY_HEADER; HEADERS_MAX]), input, 200..=299)
}

fn read<'a>(
    response: &mut Response<'_, 'a>,
    input: &'a [u8],
    wanted: std::ops::RangeInclusive<u16>,
) -> Result<Option<usize>, String> {
    match (response.parse(input), response.code) {
        (Err(_), _) => Err("its answer is not HTTP".into()),
        (_, Some(code)) if !wanted.contains(&code) => {
            Err(format!("it answered with status {code}"))
        }
        (Ok(Status::Complete(length)), _) => Ok(Some(length)),
        _ if input.len() > HEAD_MAX => Err("its answer is too long".into()),
        _ => Ok(None),
    }
}
