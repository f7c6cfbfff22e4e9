//! The upgrade and the frames of WebSocket: from a client, a device or a leaf, or from a hub and
//! its proxy.
//!
//! Steps: `b` bytes, in which `<accept>` is the proof for our key; `f` a frame's first byte and its
//! payload; `d` the same, deflated; `p` another client's message; `w` wait.

use std::io::Write;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::DeflateEncoder;
use midge_shards::Output;

use super::caller::Caller;
use super::script::{Script, period, replace};
use super::server::Server;
use crate::access::spec::Entrance;
use crate::options::Limits;
use crate::transport::websocket::{Flow, Framing, Role, Terms};

const ACCEPTING: &str = r#"
    server_name: n, max_payload: 4000, max_pending: 100000
    leafnodes {port: 7422}, mqtt {port: 1883}
    websocket {port: 80, no_tls: true, compression: true, headers {Via: midge}}
"#;
const GUARDED: &str = r#"
    authorization {user: a, password: a}
    websocket {
        port: 80, no_tls: true, same_origin: true, allowed_origins: ["http://h", "https://h:8"]
        user_cookie: u, pass_cookie: p, token_cookie: t
    }
"#;
const DIALLING: &str = r#"leafnodes {remotes: [{url: "ws://h/a", ws_compression: true}]}"#;
const TUNNELLING: &str = r#"
    leafnodes {remotes: [{url: "ws://h", ws_no_masking: true, proxy {url: "http://p:3128"}}]}
"#;
const MASK: [u8; 4] = [1, 2, 3, 4];

pub fn run(script: Script) {
    let config = script.pick(&[ACCEPTING, GUARDED, DIALLING, TUNNELLING, ""]);
    if config.is_empty() {
        return frames_alone(script);
    }
    let server = &mut Server::new(config, script.shape);
    let (mut client, dial) = (Caller::new(server, "a"), super::link::opening(server, b'L', b""));
    let is_masked = dial.is_none();
    let wire = match dial {
        Some(opening) => server.link(opening),
        None => server.connect(Entrance::WebSocket),
    };
    for (letter, bytes) in script.steps() {
        match letter {
            b'p' => _ = client.publish(server, bytes),
            b'w' => server.wait(period(bytes)),
            b'b' => wire.write(&replace(bytes, "<accept>", proof(&wire.take()).as_bytes())),
            _ => wire.write(&framed(letter, bytes, is_masked)),
        }
        client.read(server);
    }
    wire.finish();
    client.wire.finish();
    server.expect_empty();
}

/// The frames hold the same, however they are split.
fn frames_alone(script: Script) {
    let input = Vec::from_iter(script.steps().flat_map(|(letter, it)| framed(letter, it, true)));
    let [whole, split] = [usize::MAX, script.shape.piece_max.min(61)].map(|piece| {
        let role = Role::Server { requires_masks: false };
        let limits = Limits { max_pending: 100_000, ..Limits::default() };
        let terms = Terms { role, compresses: true, takes_text: true };
        let (mut framing, mut payload) = (Framing::new(terms, &limits, Output::default()), vec![]);
        let mut pieces = input.chunks(piece);
        while let Some(bytes) = if framing.is_behind() { Some(&[][..]) } else { pieces.next() } {
            if framing.unframe(bytes, &mut payload, piece.min(1 << 20) * 16).ok()? == Flow::Closed {
                break;
            }
        }
        Some(payload)
    });
    assert_eq!(whole, split);
}

fn framed(letter: u8, bytes: &[u8], is_masked: bool) -> Vec<u8> {
    let (first, payload) = match (letter, bytes) {
        (b'f', [first, payload @ ..]) => (*first, payload.to_vec()),
        (b'd', [first, payload @ ..]) => {
            let mut encoder = DeflateEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(payload).and_then(|()| encoder.flush()).unwrap();
            (*first, encoder.get_ref()[..encoder.get_ref().len() - 4].to_vec())
        }
        _ => return bytes.into(),
    };
    let mut frame = vec![first, u8::from(is_masked) << 7 | payload.len().min(126) as u8];
    if payload.len() >= 126 {
        frame.extend((payload.len() as u16).to_be_bytes());
    }
    let mask = if is_masked { MASK } else { [0; 4] };
    frame.extend(mask.iter().filter(|_| is_masked));
    frame.extend(payload.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask));
    frame
}

fn proof(request: &[u8]) -> String {
    let request = String::from_utf8_lossy(request);
    let key = request.lines().find_map(|line| line.strip_prefix("Sec-WebSocket-Key: "));
    let salted = format!("{}258EAFA5-E914-47DA-95CA-C5AB0DC85B11", key.unwrap_or_default());
    BASE64_STANDARD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, salted.as_bytes()))
}
