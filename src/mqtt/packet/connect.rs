//! CONNECT: who a device is, and what it can take.

use super::fields::{Fields, text};
use super::properties::{AUTHENTICATION_DATA, AUTHENTICATION_METHOD, Allowed};
use super::{Properties, Publish};
use crate::mqtt::{Fault, Qos, Reason, Version};

const RESERVED: u8 = 0x01;
const CLEAN_START: u8 = 0x02;
const HAS_WILL: u8 = 0x04;
const WILL_QOS: u8 = 0x18;
const WILL_RETAIN: u8 = 0x20;
const HAS_PASSWORD: u8 = 0x40;
const HAS_USER: u8 = 0x80;

/// It has no `Debug`, as it holds a secret.
pub struct Connect<'a> {
    pub clean_start: bool,
    /// In seconds. Zero is for ever.
    pub keep_alive: u16,
    pub properties: Properties<'a>,
    pub client_id: &'a str,
    pub will: Option<Publish<'a>>,
    pub user: &'a str,
    pub password: &'a str,
}

impl<'a> Connect<'a> {
    /// Comes first, as it decides how any later fault is told. Also returns the rest of `body`.
    pub fn version(body: &'a [u8]) -> Result<(Version, &'a [u8]), Fault> {
        let mut fields = Fields(body);
        match (fields.bytes()?, fields.byte()?) {
            (b"MQTT", 4) => Ok((Version::V3, fields.0)),
            (b"MQTT", 5) => Ok((Version::V5, fields.0)),
            (b"MQTT", _) => Err(Fault::new(Reason::VERSION_UNSUPPORTED, "unknown MQTT version")),
            (b"MQIsdp", _) => Err(Fault::protocol("MQTT 3.1 is not supported: use 3.1.1 or 5")),
            _ => Err(Fault::protocol("the protocol's name is not MQTT")),
        }
    }

    pub fn parse(version: Version, rest: &'a [u8]) -> Result<Self, Fault> {
        let mut fields = Fields(rest);
        let flags = fields.byte()?;
        let has = |flag: u8| flags & flag != 0;
        if has(RESERVED) {
            return Err(Fault::malformed("CONNECT has its reserved flag set"));
        }
        if !has(HAS_WILL) && has(WILL_QOS | WILL_RETAIN) {
            return Err(Fault::malformed("CONNECT has a will's QoS or retain flag, and no will"));
        }
        if version == Version::V3 && has(HAS_PASSWORD) && !has(HAS_USER) {
            return Err(Fault::malformed("CONNECT has a password, and no user name"));
        }
        let keep_alive = fields.short()?;
        let properties = Properties::read(&mut fields, version, Allowed::CONNECT)?;
        let client_id = fields.bytes()?;
        let will = has(HAS_WILL).then(|| will(&mut fields, version, flags)).transpose()?;
        let user = has(HAS_USER).then(|| fields.bytes()).transpose()?;
        let password = if has(HAS_PASSWORD) { fields.bytes()? } else { &[] };
        fields.end()?;

        if properties.bytes(AUTHENTICATION_METHOD).is_some() {
            let reason = Reason::BAD_AUTHENTICATION_METHOD;
            return Err(Fault::new(reason, "enhanced authentication is not supported"));
        }
        if properties.bytes(AUTHENTICATION_DATA).is_some() {
            return Err(Fault::protocol("CONNECT has authentication data, and no method"));
        }
        // 3.1.1 has no code for what is malformed, and nats-server gives the field's own.
        let text = |bytes, reason| match (text(bytes), version) {
            (Err(fault), Version::V3) => Err(Fault { reason, ..fault }),
            (result, _) => result,
        };
        let client_id = text(client_id, Reason::CLIENT_ID_INVALID)?;
        let bad_id = |cause| Err(Fault::new(Reason::CLIENT_ID_INVALID, cause));
        if client_id.contains(char::is_control) {
            return bad_id("the client identifier holds a control character");
        }
        if client_id.is_empty() && version == Version::V3 && !has(CLEAN_START) {
            return bad_id("a session that is not clean needs a client identifier");
        }
        let bad_login = |cause| Fault::new(Reason::BAD_CREDENTIALS, cause);
        if version == Version::V3 && user.is_some_and(<[u8]>::is_empty) {
            return Err(bad_login("the user name is empty"));
        }
        let user = text(user.unwrap_or_default(), Reason::BAD_CREDENTIALS)?;
        let password = str::from_utf8(password).or(Err(bad_login("the password is not UTF-8")))?;
        let clean_start = has(CLEAN_START);
        Ok(Self { clean_start, keep_alive, properties, client_id, will, user, password })
    }
}

fn will<'a>(fields: &mut Fields<'a>, version: Version, flags: u8) -> Result<Publish<'a>, Fault> {
    let (qos, retain) = (Qos::try_from((flags & WILL_QOS) >> 3)?, flags & WILL_RETAIN != 0);
    let properties = Properties::read(fields, version, Allowed::WILL)?;
    let (topic, payload) = (fields.bytes()?, fields.bytes()?);
    Ok(Publish { topic, qos, retain, packet_id: 0, properties, payload })
}
