//! Accounts that a resolver loads one at a time, as their users first log in. Each has a stream, and
//! imports from one hub.

use std::fs;

use anyhow::Result;
use crc_fast::CrcAlgorithm::Crc16Xmodem;
use data_encoding::{BASE32_NOPAD, BASE64URL_NOPAD};
use rcgen::{KeyPair, PKCS_ED25519, SigningKey};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Cost, Meter};
use crate::client::Connection;
use crate::load::Trial;

struct Key {
    pair: KeyPair,
    public: String,
}

pub fn run(trial: &Trial, size: u64) -> Result<Vec<Cost>> {
    let (operator, system, hub) = (Key::new(b'O')?, Key::new(b'A')?, Key::new(b'A')?);
    let (user, jwts) = (Key::new(b'U')?, TempDir::new()?);
    let account = |key: &Key, mut claims: Value| {
        claims["limits"] = json!({
            "subs": -1, "data": -1, "payload": -1, "imports": -1, "exports": -1, "conn": -1,
            "wildcards": true, "mem_storage": -1, "streams": -1, "consumer": -1,
        });
        let path = jwts.path().join(format!("{}.jwt", key.public));
        fs::write(path, operator.issue("account", key, claims)?)?;
        key.issue("user", &user, json!({"bearer_token": true, "subs": -1, "payload": -1}))
    };
    account(&system, json!({}))?;
    account(&hub, json!({"exports": [{"type": "service", "subject": "ask.*"}]}))?;
    let tenant = |number| {
        let subject = format!("ask.{number}");
        let import = json!({"type": "service", "account": hub.public, "subject": subject});
        account(&Key::new(b'A')?, json!({"imports": [import]}))
    };
    let logins = (0..size).map(tenant).collect::<Result<Vec<_>>>()?;

    let bare = Meter::start(trial.cluster)?;
    trial.server.process.kill()?;
    let servers = [(trial.start_again)(&format!(
        "operator: {}\nsystem_account: {}\nresolver {{type: full, dir: '{}'}}",
        operator.issue("operator", &operator, json!({}))?,
        system.public,
        jwts.path().display(),
    ))?];
    let mut meter = Meter { servers: &servers, ..bare };
    meter.lap()?;
    for jwt in &logins {
        let mut tenant = Connection::with_credentials(servers[0].address, &[("jwt", jwt)])?;
        tenant.call("STREAM.CREATE.S", json!({"name": "S", "storage": "memory"}))?;
    }
    meter.charge("first login, and a stream", size)?;
    meter.weigh(size)?;
    Ok(meter.costs)
}

impl Key {
    /// `kind` is the letter that its public key starts with.
    fn new(kind: u8) -> Result<Self> {
        let pair = KeyPair::generate_for(&PKCS_ED25519)?;
        let mut bytes = [&[(kind - b'A') << 3], pair.public_key_raw()].concat();
        bytes.extend((crc_fast::checksum(Crc16Xmodem, &bytes) as u16).to_le_bytes());
        Ok(Self { pair, public: BASE32_NOPAD.encode(&bytes) })
    }

    fn issue(&self, kind: &str, subject: &Self, mut claims: Value) -> Result<String> {
        (claims["type"], claims["version"]) = (kind.into(), 2.into());
        let header = json!({"typ": "JWT", "alg": "ed25519-nkey"});
        let payload = json!({"iss": self.public, "sub": subject.public, "iat": 1, "nats": claims});
        let parts = [header, payload].map(|it| BASE64URL_NOPAD.encode(it.to_string().as_bytes()));
        let signed = parts.join(".");
        Ok(format!("{signed}.{}", BASE64URL_NOPAD.encode(&self.pair.sign(signed.as_bytes())?)))
    }
}
