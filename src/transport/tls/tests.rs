//! The layer against rustls's own client, in memory.

use std::io::{ErrorKind, Read, Write};
use std::iter;
use std::sync::Arc;

use bytes::Bytes;
use midge_shards::{ChunkPool, Output};
use rustls::crypto::CipherSuiteCommon;
use rustls::{
    AlertDescription, ClientConfig, ClientConnection, Error, HandshakeKind, ServerConfig,
    SupportedCipherSuite, Tls12CipherSuite, Tls13CipherSuite,
};

use super::*;
use crate::transport::Secured;

const TLS12_AND_13: [bool; 2] = [false, true];

/// Self-signed, and trusting only itself.
fn material() -> Material {
    let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let chain = read_chain(made.cert.pem().as_bytes()).unwrap();
    let key = read_key(made.signing_key.serialize_pem().as_bytes()).unwrap();
    let roots = Some(Roots::new(chain.clone()).unwrap());
    Material { key_pairs: vec![KeyPair::new(chain, key).unwrap()], roots, ..Material::default() }
}

fn dialler(material: &Material, tls13: bool) -> Arc<ClientConfig> {
    let version = if tls13 { &rustls::version::TLS13 } else { &rustls::version::TLS12 };
    let builder = ClientConfig::builder_with_provider(algorithms::provider(&[], &[]).into());
    let builder = builder.with_protocol_versions(&[version]).unwrap();
    builder.with_root_certificates(material.roots().store()).with_no_client_auth().into()
}

struct Pair {
    client: ClientConnection,
    session: Box<Session>,
    facts: TlsFacts,
    /// What the server has decrypted.
    received: Vec<u8>,
}

impl Pair {
    fn new(tls13: bool) -> Self {
        let material = material();
        let config = dialler(&material, tls13);
        Self::shake(&TlsOptions::new(material, false).unwrap(), config, usize::MAX).unwrap()
    }

    /// The server's keys are good for only so many records.
    fn with_keys_for(confidentiality_limit: u64, tls13: bool) -> Self {
        let material = material();
        let mut provider = algorithms::provider(&[], &[]);
        let limited = |common: &_| CipherSuiteCommon { confidentiality_limit, ..*common };
        for suite in &mut provider.cipher_suites {
            *suite = match *suite {
                SupportedCipherSuite::Tls12(it) => {
                    let it = Tls12CipherSuite { common: limited(&it.common), ..*it };
                    SupportedCipherSuite::Tls12(Box::leak(Box::new(it)))
                }
                SupportedCipherSuite::Tls13(it) => {
                    let it = Tls13CipherSuite { common: limited(&it.common), ..*it };
                    SupportedCipherSuite::Tls13(Box::leak(Box::new(it)))
                }
            };
        }
        let mut server = TlsOptions::new(material.clone(), false).unwrap();
        let built = Arc::get_mut(&mut server.built).unwrap();
        built.server = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_cert_resolver(built.server.cert_resolver.clone())
            .into();
        Self::shake(&server, dialler(&material, tls13), usize::MAX).unwrap()
    }

    /// The client says `hello` as soon as it can. The server gets `piece` bytes at a time.
    fn shake(server: &TlsOptions, config: Arc<ClientConfig>, piece: usize) -> Result<Self, Error> {
        let mut client = ClientConnection::new(config, "localhost".try_into().unwrap()).unwrap();
        client.set_buffer_limit(None);
        client.writer().write_all(b"hello").unwrap();
        let mut handshake = Handshake::accept(server);
        loop {
            let flight = sent_by(&mut client);
            assert!(!flight.is_empty(), "both sides are waiting");
            let mut pieces = flight.chunks(piece);
            while let Some(input) = pieces.next() {
                let mut output = Vec::new();
                let progress = handshake.advance(input, &mut output);
                hear(&mut client, &output)?;
                match progress.expect("a failure comes with an alert") {
                    Progress::Pending(next) => handshake = next,
                    Progress::Done { session, facts, plaintext } => {
                        let mut pair = Self { client, session, facts, received: plaintext };
                        let rest = [pieces.flatten().copied().collect(), sent_by(&mut pair.client)];
                        pair.session.decrypt(&rest.concat(), &mut pair.received).unwrap();
                        assert_eq!(std::mem::take(&mut pair.received), b"hello");
                        return Ok(pair);
                    }
                }
            }
        }
    }

    fn client_says(&mut self, plaintext: &[u8]) -> Vec<u8> {
        self.client.writer().write_all(plaintext).unwrap();
        sent_by(&mut self.client)
    }

    fn decrypt(&mut self, wire: &[u8]) -> Result<Flow, TlsError> {
        self.session.decrypt(wire, &mut self.received)
    }

    fn encrypt<'a>(&mut self, slices: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
        written(|wire, pool| self.session.encrypt(slices.into_iter(), wire, pool))
    }
}

fn written(write: impl FnOnce(&mut Output, &mut ChunkPool)) -> Vec<u8> {
    let (mut wire, mut pool) = (Output::default(), ChunkPool::default());
    write(&mut wire, &mut pool);
    wire.take_parcel(&mut pool).map_or(Vec::new(), |it| Vec::from_iter(it.slices()).concat())
}

fn sent_by(client: &mut ClientConnection) -> Vec<u8> {
    let mut wire = Vec::new();
    while client.wants_write() {
        client.write_tls(&mut wire).unwrap();
    }
    wire
}

fn hear(client: &mut ClientConnection, mut wire: &[u8]) -> Result<Vec<u8>, Error> {
    let mut plaintext = Vec::new();
    while !wire.is_empty() {
        assert_ne!(client.read_tls(&mut wire).unwrap(), 0, "bytes follow close_notify");
        client.process_new_packets()?;
        if let Err(error) = client.reader().read_to_end(&mut plaintext) {
            assert_eq!(error.kind(), ErrorKind::WouldBlock);
        }
    }
    Ok(plaintext)
}

fn count_records(mut wire: &[u8]) -> usize {
    let record = || {
        let length = u16::from_be_bytes([*wire.get(3)?, *wire.get(4)?]);
        wire.split_off(..5 + usize::from(length))
    };
    iter::from_fn(record).count()
}

#[test]
fn a_handshake_may_arrive_in_any_pieces() {
    let material = material();
    let server = TlsOptions::new(material.clone(), false).unwrap();
    for (tls13, version, cipher) in [
        (false, "1.2", "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"),
        (true, "1.3", "TLS_AES_128_GCM_SHA256"),
    ] {
        for piece in [1, 7, 500, usize::MAX] {
            let Pair { facts, .. } =
                Pair::shake(&server, dialler(&material, tls13), piece).unwrap();
            assert_eq!((facts.version, facts.cipher, facts.chain.len()), (version, cipher, 0));
        }
    }
}

#[test]
fn bytes_pass_both_ways_in_full_records_however_they_are_sliced() {
    let mut random = fastrand::Rng::with_seed(1);
    for mut pair in TLS12_AND_13.map(Pair::new) {
        for round in 0..100 {
            let size_max = 1 << random.u32(1..19);
            let mut bytes = vec![0; random.usize(..size_max)];
            random.fill(&mut bytes);
            let piece = random.usize(1..=size_max);

            // Writing while a record is half received must not disturb it.
            let inbound = pair.client_says(&bytes);
            let (early, late) = inbound.split_at(inbound.len() / 2);
            early.chunks(piece).for_each(|it| assert_eq!(pair.decrypt(it), Ok(Flow::Open)));
            let outbound = pair.encrypt(bytes.chunks(piece).chain([&[][..]]));
            late.chunks(piece).for_each(|it| assert_eq!(pair.decrypt(it), Ok(Flow::Open)));

            assert!(std::mem::take(&mut pair.received) == bytes, "round {round}");
            assert!(hear(&mut pair.client, &outbound).unwrap() == bytes, "round {round}");
            assert_eq!(count_records(&outbound), bytes.len().div_ceil(16 << 10));
            assert_eq!(pair.session.buffer_bytes(), 0);
        }
    }
}

#[test]
fn keys_change_when_the_peer_asks() {
    let mut pair = Pair::new(true);
    for _ in 0..3 {
        pair.client.refresh_traffic_keys().unwrap();
        let wire = pair.client_says(b"a");
        assert_eq!(pair.decrypt(&wire), Ok(Flow::Open));
        let wire = pair.encrypt([&[7; 16 << 10][..]]);
        assert_eq!(count_records(&wire), 2);
        assert_eq!(hear(&mut pair.client, &wire).unwrap(), [7; 16 << 10]);
    }
    assert_eq!(pair.received, b"aaa");
}

#[test]
fn spent_keys_are_replaced_even_as_the_peer_asks_for_new_ones() {
    let (mut pair, mut random) = (Pair::with_keys_for(8, true), fastrand::Rng::with_seed(3));
    let mut updates = 0;
    for round in 0..200 {
        if round >= 50 && random.u8(..8) == 0 {
            pair.client.refresh_traffic_keys().unwrap();
        }
        let wire = pair.client_says(b"a");
        assert_eq!(pair.decrypt(&wire), Ok(Flow::Open));
        let wire = pair.encrypt([&[round; 16 << 10][..]]);
        assert_eq!(hear(&mut pair.client, &wire).unwrap(), [round; 16 << 10]);
        updates += count_records(&wire) - 1;
        assert!(updates >= usize::from(round) / 8, "{updates} updates by round {round}");
    }
    assert_eq!(pair.received, [b'a'; 200]);
}

#[test]
fn spent_keys_end_a_tls12_session_cleanly() {
    let mut pair = Pair::with_keys_for(8, false);
    let wire = Vec::from_iter((0..20).flat_map(|byte| pair.encrypt([&[byte][..]])));
    // The handshake's last record was the first under these keys.
    assert_eq!(hear(&mut pair.client, &wire).unwrap(), [0, 1, 2, 3, 4, 5, 6]);
    assert!(pair.client.process_new_packets().unwrap().peer_has_closed());
    assert_eq!(pair.decrypt(b"x"), Err(TlsError::Failed));
}

#[test]
fn a_backlog_is_encrypted_in_parts_and_falls_as_the_socket_takes_it() {
    const MIB: usize = 1 << 20;
    let Pair { mut client, session, .. } = Pair::new(true);
    let (mut plain, pool) = (Output::default(), &mut ChunkPool::default());
    let payload = Bytes::from(vec![7; MIB]);
    (0..12).for_each(|_| plain.append_shared(pool, &payload));

    let (mut secured, mut heard) = (Secured::new(session, Output::default()), 0);
    while let Some(parcel) = secured.take_parcel(&mut plain, pool, false) {
        let mut wire = Vec::from_iter(parcel.slices()).concat();
        wire.truncate(300_000);
        heard += hear(&mut client, &wire).unwrap().len();
        secured.settle(&mut plain, pool, parcel, wire.len());
        // But for a record that is cut short, and the overhead of those behind it.
        assert!(plain.pending().abs_diff(12 * MIB - heard) <= 16 << 10, "{heard} bytes were heard");
    }
    assert_eq!((heard, plain.pending()), (12 * MIB, 0));
}

#[test]
fn a_damaged_record_ends_the_session_with_an_alert() {
    for mut pair in TLS12_AND_13.map(Pair::new) {
        let mut wire = [pair.client_says(b"good"), pair.client_says(b"bad")].concat();
        *wire.last_mut().unwrap() ^= 1;
        assert_eq!(pair.decrypt(&wire), Err(Error::DecryptError.into()));
        assert_eq!(pair.received, b"good");
        assert_eq!(pair.decrypt(&wire), Err(TlsError::Failed));

        assert!(pair.session.wants_write());
        let wire = pair.encrypt([&b"too late"[..]]);
        assert_eq!(count_records(&wire), 1);
        let alert = Error::AlertReceived(AlertDescription::BadRecordMac);
        assert_eq!(hear(&mut pair.client, &wire), Err(alert));
        assert_eq!(written(|wire, pool| pair.session.close(wire, pool)), b"");
    }
}

#[test]
fn each_side_closes_by_itself() {
    for mut pair in TLS12_AND_13.map(Pair::new) {
        let last = pair.client_says(b"bye");
        pair.client.send_close_notify();
        let wire = [last, sent_by(&mut pair.client), vec![0; 200_000]].concat();
        assert_eq!(pair.decrypt(&wire), Ok(Flow::Closed));
        assert_eq!(pair.received, b"bye");

        let mut wire = pair.encrypt([&b"wait"[..]]);
        for _ in 0..2 {
            wire.extend(written(|wire, pool| pair.session.close(wire, pool)));
        }
        wire.extend(pair.encrypt([&b"too late"[..]]));
        assert_eq!(count_records(&wire), 2);
        assert_eq!(hear(&mut pair.client, &wire).unwrap(), b"wait");
        assert!(pair.client.process_new_packets().unwrap().peer_has_closed());
    }
}

#[test]
fn a_handshake_in_tiny_records_cannot_hold_much() {
    let mut handshake = Handshake::accept(&TlsOptions::new(material(), false).unwrap());
    // A hello of 65,000 bytes, at one byte a record.
    let hello = [1, 0, 0xfd, 0xe8].into_iter().chain(iter::repeat_n(0, 64_000));
    let wire: Vec<u8> = hello.flat_map(|byte| [22, 3, 1, 0, 1, byte]).collect();
    for input in wire.chunks(4096).take(24) {
        match handshake.advance(input, &mut Vec::new()) {
            Ok(Progress::Pending(next)) => handshake = next,
            ended => return assert_eq!(ended.err(), Some(TlsError::TooLarge)),
        }
    }
    panic!("it holds 96 KiB");
}

#[test]
fn no_damaged_hello_gets_through_or_panics() {
    let (material, mut random) = (material(), fastrand::Rng::with_seed(2));
    let server = TlsOptions::new(material.clone(), true).unwrap();
    for config in TLS12_AND_13.map(|tls13| dialler(&material, tls13)) {
        let host = "localhost".try_into().unwrap();
        let hello = sent_by(&mut ClientConnection::new(config, host).unwrap());
        for _ in 0..300 {
            let mut input = hello.repeat(random.usize(1..3));
            input[random.usize(..hello.len().min(200))] = random.u8(..);
            let progress = Handshake::accept(&server).advance(&input, &mut Vec::new());
            assert!(!matches!(progress, Ok(Progress::Done { .. })));
        }
    }
}

#[test]
fn no_session_is_resumed() {
    let material = material();
    let server = TlsOptions::new(material.clone(), false).unwrap();
    for config in TLS12_AND_13.map(|tls13| dialler(&material, tls13)) {
        for _ in 0..2 {
            let pair = Pair::shake(&server, config.clone(), usize::MAX).unwrap();
            assert_eq!(pair.client.handshake_kind(), Some(HandshakeKind::Full));
        }
    }
}

#[test]
fn dialling_verifies_the_server_and_shows_its_own_certificate() {
    let (ours, theirs) = (material(), material());
    let server = Material { roots: ours.roots.clone(), ..theirs.clone() };
    let server = TlsOptions::new(server, true).unwrap();
    let dial = |material| {
        let config = client_config(&TlsOptions::new(material, false).unwrap());
        Pair::shake(&server, config, usize::MAX).map(|pair| pair.facts.chain.len())
    };
    assert_eq!(dial(Material { roots: theirs.roots.clone(), ..ours.clone() }), Ok(1));
    assert!(matches!(dial(ours.clone()), Err(Error::InvalidCertificate(_))));
    assert_eq!(dial(Material { insecure: true, ..ours }), Ok(1));
    let required = Error::AlertReceived(AlertDescription::CertificateRequired);
    assert_eq!(dial(Material { key_pairs: Vec::new(), ..theirs }), Err(required));
}
