//! The packets that a device sends, parsed where they landed, and those that it is sent.

mod connect;
mod fields;
pub mod properties;
#[cfg(test)]
mod tests;
pub mod write;

use std::fmt;

pub use self::connect::Connect;
use self::fields::Fields;
pub use self::fields::text;
pub use self::properties::Properties;
use self::properties::{Allowed, SESSION_EXPIRY, SUBSCRIPTION_ID};
use super::exchange::Subscription;
use super::{Fault, Qos, Reason, Version};
use crate::protocol::Quoted;

// A packet's first byte, with the flags that it must have.
pub const CONNECT: u8 = 0x10;
pub const CONNACK: u8 = 0x20;
pub const PUBLISH: u8 = 0x30;
pub const PUBACK: u8 = 0x40;
pub const PUBREC: u8 = 0x50;
pub const PUBREL: u8 = 0x62;
pub const PUBCOMP: u8 = 0x70;
pub const SUBSCRIBE: u8 = 0x82;
pub const SUBACK: u8 = 0x90;
pub const UNSUBSCRIBE: u8 = 0xa2;
pub const UNSUBACK: u8 = 0xb0;
pub const PINGREQ: u8 = 0xc0;
pub const PINGRESP: u8 = 0xd0;
pub const DISCONNECT: u8 = 0xe0;
pub const AUTH: u8 = 0xf0;

const RETAIN: u8 = 0x01;
const DUPLICATE: u8 = 0x08;

pub const TOO_LARGE: Fault = Fault::new(Reason::PACKET_TOO_LARGE, "a packet is too large");

/// One whole packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    pub first: u8,
    pub body: &'a [u8],
}

#[derive(Debug, PartialEq, Eq)]
pub enum Split<'a> {
    /// With what follows it.
    Whole(Frame<'a>, &'a [u8]),
    /// Nothing more can be said until the input is this long.
    Needs(usize),
}

/// Finds the end of the first packet, which may be `limit` bytes in all.
#[inline(always)]
pub fn split(input: &[u8], limit: usize) -> Result<Split<'_>, Fault> {
    let Some((&first, rest)) = input.split_first() else { return Ok(Split::Needs(1)) };
    let Some((body_len, length_len)) = fields::variable(rest)? else {
        return Ok(Split::Needs(input.len() + 1));
    };
    let length = 1 + length_len + body_len as usize;
    if length > limit {
        return Err(TOO_LARGE);
    }
    Ok(match input.split_at_checked(length) {
        Some((packet, rest)) => {
            Split::Whole(Frame { first, body: &packet[1 + length_len..] }, rest)
        }
        None => Split::Needs(length),
    })
}

/// Any that may follow CONNECT.
#[derive(Debug, PartialEq, Eq)]
pub enum Packet<'a> {
    Publish(Publish<'a>),
    /// PUBACK, PUBREC, PUBREL or PUBCOMP.
    Ack {
        kind: u8,
        packet_id: u16,
        reason: Reason,
    },
    Subscribe {
        packet_id: u16,
        subscriptions: Vec<(Subscription, SendRetained)>,
    },
    Unsubscribe {
        packet_id: u16,
        filters: Vec<&'a str>,
    },
    Ping,
    Disconnect {
        reason: Reason,
        session_expiry: Option<u32>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Publish<'a> {
    /// It is checked as it becomes a subject.
    pub topic: &'a [u8],
    pub qos: Qos,
    pub retain: bool,
    /// Zero at QoS 0.
    pub packet_id: u16,
    pub properties: Properties<'a>,
    pub payload: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendRetained {
    Always,
    IfNew,
    Never,
}

impl<'a> Frame<'a> {
    /// Whether it is a PUBLISH at QoS 0, and not retained.
    #[inline(always)]
    pub fn is_plain_publish(&self) -> bool {
        self.first == PUBLISH
    }

    pub fn parse(self, version: Version) -> Result<Packet<'a>, Fault> {
        let mut fields = Fields(self.body);
        let packet = match self.first {
            first if first & 0xf0 == PUBLISH => return self.publish(version).map(Packet::Publish),
            kind @ (PUBACK | PUBREC | PUBREL | PUBCOMP) => {
                let packet_id = fields.packet_id()?;
                let (reason, _) = outcome(&mut fields, version, Allowed::ACK)?;
                if !may_carry(kind, reason) {
                    return Err(Fault::malformed("an acknowledgement's reason code is unknown"));
                }
                Packet::Ack { kind, packet_id, reason }
            }
            SUBSCRIBE => subscribe(&mut fields, version)?,
            UNSUBSCRIBE => {
                let packet_id = fields.packet_id()?;
                Properties::read(&mut fields, version, Allowed::UNSUBSCRIBE)?;
                Packet::Unsubscribe { packet_id, filters: one_or_more(&mut fields, filter)? }
            }
            PINGREQ => Packet::Ping,
            DISCONNECT => {
                let (reason, properties) = outcome(&mut fields, version, Allowed::DISCONNECT)?;
                Packet::Disconnect { reason, session_expiry: properties.number(SESSION_EXPIRY) }
            }
            CONNECT => return Err(Fault::protocol("a second CONNECT")),
            AUTH => return Err(Fault::protocol("AUTH, with no authentication method")),
            CONNACK | SUBACK | UNSUBACK | PINGRESP => {
                return Err(Fault::protocol("a packet that only a server may send"));
            }
            _ => return Err(Fault::malformed("a packet's type or flags are reserved")),
        };
        fields.end().map(|()| packet)
    }

    #[inline(always)]
    pub fn publish(self, version: Version) -> Result<Publish<'a>, Fault> {
        let (mut fields, qos) = (Fields(self.body), Qos::try_from((self.first >> 1) & 3)?);
        let topic = fields.bytes()?;
        let packet_id = match qos {
            Qos::AtMostOnce if self.first & DUPLICATE != 0 => {
                return Err(Fault::malformed("a PUBLISH at QoS 0 is marked as a duplicate"));
            }
            Qos::AtMostOnce => 0,
            _ => fields.packet_id()?,
        };
        let properties = Properties::read(&mut fields, version, Allowed::PUBLISH)?;
        if !properties.is_empty() && properties.number(SUBSCRIPTION_ID).is_some() {
            return Err(Fault::protocol("a client's PUBLISH has a subscription identifier"));
        }
        let retain = self.first & RETAIN != 0;
        Ok(Publish { topic, qos, retain, packet_id, properties, payload: fields.0 })
    }
}

fn may_carry(kind: u8, Reason(code): Reason) -> bool {
    match kind {
        PUBACK | PUBREC => {
            matches!(code, 0 | 0x10 | 0x80 | 0x83 | 0x87 | 0x90 | 0x91 | 0x97 | 0x99)
        }
        _ => matches!(code, 0 | 0x92),
    }
}

/// A reason code and properties, either of which MQTT 5 lets a packet end before.
fn outcome<'a>(
    fields: &mut Fields<'a>,
    version: Version,
    allowed: Allowed,
) -> Result<(Reason, Properties<'a>), Fault> {
    if version == Version::V3 || fields.is_empty() {
        return Ok((Reason::SUCCESS, Properties::default()));
    }
    let reason = Reason(fields.byte()?);
    match fields.is_empty() {
        true => Ok((reason, Properties::default())),
        false => Ok((reason, Properties::read(fields, version, allowed)?)),
    }
}

fn subscribe<'a>(fields: &mut Fields<'a>, version: Version) -> Result<Packet<'a>, Fault> {
    let packet_id = fields.packet_id()?;
    let properties = Properties::read(fields, version, Allowed::SUBSCRIBE)?;
    let identifier = properties.number(SUBSCRIPTION_ID).unwrap_or(0);
    let reserved = if version == Version::V5 { 0xc0 } else { 0xfc };
    let subscriptions = one_or_more(fields, |fields| {
        let (filter, options) = (filter(fields)?.to_owned(), fields.byte()?);
        if options & reserved != 0 {
            return Err(Fault::malformed("a subscription's reserved options are set"));
        }
        let qos = Qos::try_from(options & 3).map_err(|fault| Fault::protocol(fault.cause))?;
        let send_retained = match options >> 4 {
            0 => SendRetained::Always,
            1 => SendRetained::IfNew,
            2 => SendRetained::Never,
            _ => return Err(Fault::protocol("retain handling must be 0, 1 or 2")),
        };
        let (no_local, retain_as_published) = (options & 4 != 0, options & 8 != 0);
        if no_local && filter.starts_with(super::topic::SHARED) {
            return Err(Fault::protocol("a shared subscription cannot be No Local"));
        }
        Ok((Subscription { filter, qos, no_local, retain_as_published, identifier }, send_retained))
    })?;
    Ok(Packet::Subscribe { packet_id, subscriptions })
}

fn filter<'a>(fields: &mut Fields<'a>) -> Result<&'a str, Fault> {
    let filter = Some(fields.text()?).filter(|filter| !filter.is_empty());
    filter.ok_or(Fault::malformed("a topic filter is empty"))
}

fn one_or_more<'a, T>(
    fields: &mut Fields<'a>,
    read: impl Fn(&mut Fields<'a>) -> Result<T, Fault>,
) -> Result<Vec<T>, Fault> {
    if fields.is_empty() {
        return Err(Fault::protocol("a packet names no topic filter"));
    }
    std::iter::from_fn(|| (!fields.is_empty()).then(|| read(fields))).collect()
}

/// What a trace calls the packet that starts with `first`.
pub fn name(first: u8) -> &'static str {
    #[rustfmt::skip]
    const NAMES: [&str; 16] = [
        "", "CONNECT", "CONNACK", "PUBLISH", "PUBACK", "PUBREC", "PUBREL", "PUBCOMP", "SUBSCRIBE",
        "SUBACK", "UNSUBSCRIBE", "UNSUBACK", "PINGREQ", "PINGRESP", "DISCONNECT", "AUTH",
    ];
    NAMES[usize::from(first >> 4)]
}

/// For a trace.
impl fmt::Display for Packet<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quoted = |text: &str| Quoted::from(text.as_bytes());
        match self {
            Self::Publish(Publish { topic, qos, retain, packet_id, payload, .. }) => {
                let (topic, qos, size) = (Quoted::from(*topic), *qos as u8, payload.len());
                write!(out, "PUBLISH {topic} QoS={qos} retain={retain} size={size} pi={packet_id}")
            }
            Self::Ack { kind, packet_id, .. } => write!(out, "{} pi={packet_id}", name(*kind)),
            Self::Subscribe { packet_id, subscriptions } => {
                write!(out, "SUBSCRIBE pi={packet_id}")?;
                let mut all =
                    subscriptions.iter().map(|(it, _)| (quoted(&it.filter), it.qos as u8));
                all.try_for_each(|(filter, qos)| write!(out, " {filter} QoS={qos}"))
            }
            Self::Unsubscribe { packet_id, filters } => {
                write!(out, "UNSUBSCRIBE pi={packet_id}")?;
                filters.iter().try_for_each(|filter| write!(out, " {}", quoted(filter)))
            }
            Self::Ping => out.write_str("PINGREQ"),
            Self::Disconnect { reason, .. } => write!(out, "DISCONNECT rc={}", reason.0),
        }
    }
}
