//! The packets that a device is sent.

use super::fields::{VARIABLE_MAX, put_bytes, put_variable, variable_len};
use super::{CONNACK, DISCONNECT, DUPLICATE, PUBLISH, RETAIN, SUBACK, UNSUBACK};
use crate::mqtt::{Qos, Reason, Version};

/// All of a PUBLISH but its payload.
pub struct Head<'a> {
    /// No longer than 65,535 bytes.
    pub topic: &'a [u8],
    pub flags: Flags,
    /// `None` in 3.1.1.
    pub properties: Option<&'a [u8]>,
    pub payload_len: usize,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Flags {
    pub qos: Qos,
    pub packet_id: u16,
    pub is_duplicate: bool,
    pub retain: bool,
}

impl Head<'_> {
    /// Replaces what `out` holds, unless the whole packet would be longer than `limit`.
    #[inline(always)]
    pub fn write(&self, limit: usize, out: &mut Vec<u8>) -> Option<()> {
        let Flags { qos, packet_id, is_duplicate, retain } = self.flags;
        let has_id = qos != Qos::AtMostOnce;
        let properties_len = self.properties.map_or(0, |it| variable_len(it.len()) + it.len());
        let length =
            2 + self.topic.len() + 2 * usize::from(has_id) + properties_len + self.payload_len;
        if length > VARIABLE_MAX || 1 + variable_len(length) + length > limit {
            return None;
        }
        let flag = |is_set: bool, flag: u8| if is_set { flag } else { 0 };
        let flags = flag(is_duplicate && has_id, DUPLICATE) | flag(retain, RETAIN);
        out.clear();
        out.push(PUBLISH | ((qos as u8) << 1) | flags);
        put_variable(out, length);
        put_bytes(out, self.topic);
        if has_id {
            out.extend(packet_id.to_be_bytes());
        }
        if let Some(properties) = self.properties {
            put_variable(out, properties.len());
            out.extend_from_slice(properties);
        }
        Some(())
    }
}

/// `None` if 3.1.1 has no code for the reason.
pub fn connack(
    version: Version,
    session_present: bool,
    reason: Reason,
    properties: &[u8],
) -> Option<Vec<u8>> {
    let present = u8::from(session_present);
    Some(match version {
        Version::V3 => packet(CONNACK, &[&[present, reason.return_code()?]]),
        Version::V5 => packet(CONNACK, &[&[present, reason.for_connack().0], &list(properties)]),
    })
}

/// In 3.1.1 a server sends none.
pub fn disconnect(version: Version, reason: Reason, properties: &[u8]) -> Option<Vec<u8>> {
    let reason = reason.for_disconnect();
    (version == Version::V5).then(|| packet(DISCONNECT, &[&[reason.0], &list(properties)]))
}

/// PUBACK, PUBREC, PUBREL or PUBCOMP, and its length.
pub fn ack(version: Version, kind: u8, packet_id: u16, reason: Reason) -> ([u8; 5], usize) {
    let [high, low] = packet_id.to_be_bytes();
    let length = if version == Version::V5 && reason != Reason::SUCCESS { 3 } else { 2 };
    ([kind, length, high, low, reason.for_answer().0], 2 + usize::from(length))
}

/// SUBACK or UNSUBACK.
pub fn confirmation(version: Version, kind: u8, packet_id: u16, reasons: &[Reason]) -> Vec<u8> {
    debug_assert!(matches!(kind, SUBACK | UNSUBACK));
    let reasons = reasons.iter().map(|reason| reason.for_answer().0);
    let codes: Vec<u8> = match version {
        Version::V3 if kind == UNSUBACK => Vec::new(),
        Version::V3 => reasons.map(|code| code.min(Reason::UNSPECIFIED.0)).collect(),
        Version::V5 => list(&[]).into_iter().chain(reasons).collect(),
    };
    packet(kind, &[&packet_id.to_be_bytes(), &codes])
}

fn list(properties: &[u8]) -> Vec<u8> {
    let mut list = Vec::new();
    put_variable(&mut list, properties.len());
    list.extend_from_slice(properties);
    list
}

fn packet(first: u8, parts: &[&[u8]]) -> Vec<u8> {
    let mut packet = vec![first];
    put_variable(&mut packet, parts.iter().map(|part| part.len()).sum());
    parts.iter().for_each(|part| packet.extend_from_slice(part));
    packet
}
