//! Certificates and OCSP responses, whose lengths and signatures are made after they were changed.
//!
//! Steps: `c` a certificate, from the peer's own to the root, `o` a response about the first two,
//! `n` a user's name, and `b` a certificate as it is.
//!
//! In their notation `(`, a tag, contents and `)` are a value. The tag `!` puts a signature after
//! its contents, and `<key>` is the one key that signs everything. `<name-hash>` and `<key-hash>`
//! are those by which a response names the issuer.

use std::sync::LazyLock;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::prelude::{BASE64_STANDARD, Engine};
use x509_parser::prelude::{FromDer, X509Certificate};

use super::script::Script;
use crate::transport::tls::ocsp;

const SEED: [u8; 32] = [1; 32];
const ED25519: &[u8] = b"\x30\x05\x06\x03\x2b\x65\x70";
const SELF_SIGNED: &[u8] = b"(\x30(!(\x30(\xa0(\x02\x02))(\x02\x01)(\x30(\x06\x2b\x65\x70))\
    (\x30(\x31(\x30(\x06\x55\x04\x03)(\x0cn))))(\x30(\x17200101000000Z)(\x17491231000000Z))\
    (\x30(\x31(\x30(\x06\x55\x04\x03)(\x0cn))))(\x30(\x30(\x06\x2b\x65\x70))(\x03\0<key>)))))";

static KEY: LazyLock<Ed25519KeyPair> =
    LazyLock::new(|| Ed25519KeyPair::from_seed_unchecked(&SEED).unwrap());

pub fn run(script: Script) {
    let all = |wanted| script.steps().filter(move |&(letter, _)| letter == wanted).map(|it| it.1);
    let made = all(b'c').map(|notation| der(notation, &[]));
    let chain = Vec::from_iter(all(b'b').map(Vec::from).chain(made));
    let leaf = chain.first().and_then(|leaf| X509Certificate::from_der(leaf).ok());
    let issuer = leaf.map(|(_, leaf)| leaf.issuer().as_raw().to_vec()).unwrap_or_default();
    let responses = Vec::from_iter(all(b'o').map(|notation| der(notation, &issuer)));
    let names = Vec::from_iter(all(b'n').filter_map(|name| str::from_utf8(name).ok()));
    ocsp::fuzz::examine(&chain, &responses, &names);
}

/// A certificate that signs itself, and its key.
pub fn pem_pair() -> (Vec<u8>, Vec<u8>) {
    let pem = |label: &str, der: &[u8]| {
        format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(der))
    };
    let key = value(0x30, &[b"\x02\x01\0", ED25519, &value(4, &value(4, &SEED))].concat());
    (pem("CERTIFICATE", &der(SELF_SIGNED, &[])).into(), pem("PRIVATE KEY", &key).into())
}

fn der(mut notation: &[u8], issuer: &[u8]) -> Vec<u8> {
    let hash = |bytes| digest(&SHA1_FOR_LEGACY_USE_ONLY, bytes).as_ref().to_vec();
    let key = KEY.public_key().as_ref();
    let marks = [("<key>", key.into()), ("<key-hash>", hash(key)), ("<name-hash>", hash(issuer))];
    // The values that have begun, each with its tag, around the one whose contents these are.
    let (mut open, mut contents) = (Vec::new(), Vec::new());
    loop {
        let mark = marks.iter().find(|(mark, _)| notation.starts_with(mark.as_bytes()));
        let length = match (notation, mark) {
            ([], _) => return contents,
            (_, Some((mark, bytes))) => {
                contents.extend(bytes);
                mark.len()
            }
            ([b'(', tag, ..], _) => {
                open.push((*tag, std::mem::take(&mut contents)));
                2
            }
            ([b')', ..], _) if !open.is_empty() => {
                let (tag, before) = open.pop().expect("it is not empty");
                let inner = if tag == b'!' { signed(&contents) } else { value(tag, &contents) };
                contents = [before, inner].concat();
                1
            }
            ([byte, ..], _) => {
                contents.push(*byte);
                1
            }
        };
        notation = &notation[length..];
    }
}

fn signed(contents: &[u8]) -> Vec<u8> {
    [contents, ED25519, &value(3, &[&[0], KEY.sign(contents).as_ref()].concat())].concat()
}

fn value(tag: u8, contents: &[u8]) -> Vec<u8> {
    let [.., high, low] = contents.len().to_be_bytes();
    match contents.len() {
        ..0x80 => [&[tag, low], contents].concat(),
        0x80..0x100 => [&[tag, 0x81, low], contents].concat(),
        _ => [&[tag, 0x82, high, low], contents].concat(),
    }
}
