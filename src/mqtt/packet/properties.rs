//! MQTT 5's properties. A list is checked once, and then read where it lies.

use super::fields::{Fields, put_bytes, put_variable};
use crate::mqtt::{Fault, Version};

pub const PAYLOAD_FORMAT: u8 = 0x01;
pub const MESSAGE_EXPIRY: u8 = 0x02;
pub const CONTENT_TYPE: u8 = 0x03;
pub const RESPONSE_TOPIC: u8 = 0x08;
pub const CORRELATION_DATA: u8 = 0x09;
pub const SUBSCRIPTION_ID: u8 = 0x0b;
pub const SESSION_EXPIRY: u8 = 0x11;
pub const ASSIGNED_CLIENT_ID: u8 = 0x12;
pub const AUTHENTICATION_METHOD: u8 = 0x15;
pub const AUTHENTICATION_DATA: u8 = 0x16;
pub const REQUEST_PROBLEMS: u8 = 0x17;
pub const WILL_DELAY: u8 = 0x18;
pub const REQUEST_RESPONSE_INFO: u8 = 0x19;
pub const SERVER_REFERENCE: u8 = 0x1c;
pub const REASON_STRING: u8 = 0x1f;
pub const RECEIVE_MAX: u8 = 0x21;
pub const ALIAS_MAX: u8 = 0x22;
pub const ALIAS: u8 = 0x23;
pub const QOS_MAX: u8 = 0x24;
pub const USER: u8 = 0x26;
pub const PACKET_SIZE_MAX: u8 = 0x27;

/// Those that a list may hold, besides user properties, as a bit for each.
#[derive(Clone, Copy)]
pub struct Allowed(u64);

impl Allowed {
    const MESSAGE: Self = Self::of(&[PAYLOAD_FORMAT, MESSAGE_EXPIRY, CONTENT_TYPE])
        .and(&[RESPONSE_TOPIC, CORRELATION_DATA]);
    pub const WILL: Self = Self::MESSAGE.and(&[WILL_DELAY]);
    pub const PUBLISH: Self = Self::MESSAGE.and(&[ALIAS, SUBSCRIPTION_ID]);
    pub const CONNECT: Self = Self::of(&[SESSION_EXPIRY, RECEIVE_MAX, PACKET_SIZE_MAX, ALIAS_MAX])
        .and(&[REQUEST_PROBLEMS, REQUEST_RESPONSE_INFO])
        .and(&[AUTHENTICATION_METHOD, AUTHENTICATION_DATA]);
    pub const ACK: Self = Self::of(&[REASON_STRING]);
    pub const SUBSCRIBE: Self = Self::of(&[SUBSCRIPTION_ID]);
    pub const UNSUBSCRIBE: Self = Self::of(&[]);
    pub const DISCONNECT: Self = Self::of(&[SESSION_EXPIRY, REASON_STRING, SERVER_REFERENCE]);

    const fn of(ids: &[u8]) -> Self {
        Self(1 << USER).and(ids)
    }

    const fn and(self, ids: &[u8]) -> Self {
        match ids {
            [] => self,
            [id, rest @ ..] => Self(self.0 | 1 << *id).and(rest),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    Number(u32),
    Bytes(&'a [u8]),
    Pair(&'a str, &'a str),
}

/// The bytes of a list that has been checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Properties<'a>(pub &'a [u8]);

impl<'a> Properties<'a> {
    /// 3.1.1 has none.
    #[inline]
    pub fn read(
        fields: &mut Fields<'a>,
        version: Version,
        allowed: Allowed,
    ) -> Result<Self, Fault> {
        let length = if version == Version::V5 { fields.variable()? } else { 0 };
        let list = Self(fields.take(length as usize)?);
        if !list.is_empty() {
            list.check(allowed)?;
        }
        Ok(list)
    }

    fn check(self, Allowed(allowed): Allowed) -> Result<(), Fault> {
        let (mut fields, mut seen) = (Fields(self.0), 0_u64);
        while !fields.is_empty() {
            let (id, value) = next(&mut fields)?;
            let bit = 1 << id;
            if allowed & bit == 0 {
                return Err(Fault::malformed("a property does not belong in its packet"));
            }
            if seen & bit != 0 && id != USER {
                return Err(Fault::protocol("a property is given twice"));
            }
            seen |= bit;
            match (id, value) {
                (PAYLOAD_FORMAT | REQUEST_PROBLEMS | REQUEST_RESPONSE_INFO, Value::Number(2..))
                | (RECEIVE_MAX | PACKET_SIZE_MAX | SUBSCRIPTION_ID, Value::Number(0)) => {
                    return Err(Fault::protocol("a property's value is out of range"));
                }
                _ => {}
            }
        }
        Ok(())
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(self) -> impl Iterator<Item = (u8, Value<'a>)> {
        let mut fields = Fields(self.0);
        std::iter::from_fn(move || next(&mut fields).ok())
    }

    pub fn number(self, wanted: u8) -> Option<u32> {
        self.iter().find_map(|property| match property {
            (id, Value::Number(number)) if id == wanted => Some(number),
            _ => None,
        })
    }

    pub fn bytes(self, wanted: u8) -> Option<&'a [u8]> {
        self.iter().find_map(|property| match property {
            (id, Value::Bytes(bytes)) if id == wanted => Some(bytes),
            _ => None,
        })
    }
}

enum Type {
    Byte,
    Short,
    Long,
    Variable,
    Text,
    Binary,
    Pair,
}

fn type_of(id: u8) -> Option<Type> {
    Some(match id {
        PAYLOAD_FORMAT | REQUEST_PROBLEMS | REQUEST_RESPONSE_INFO | QOS_MAX => Type::Byte,
        RECEIVE_MAX | ALIAS_MAX | ALIAS => Type::Short,
        MESSAGE_EXPIRY | SESSION_EXPIRY | WILL_DELAY | PACKET_SIZE_MAX => Type::Long,
        SUBSCRIPTION_ID => Type::Variable,
        CONTENT_TYPE | RESPONSE_TOPIC | ASSIGNED_CLIENT_ID => Type::Text,
        AUTHENTICATION_METHOD | SERVER_REFERENCE | REASON_STRING => Type::Text,
        CORRELATION_DATA | AUTHENTICATION_DATA => Type::Binary,
        USER => Type::Pair,
        _ => return None,
    })
}

fn next<'a>(fields: &mut Fields<'a>) -> Result<(u8, Value<'a>), Fault> {
    let id = fields.byte()?;
    let value = match type_of(id).ok_or(Fault::malformed("a property is unknown"))? {
        Type::Byte => Value::Number(fields.byte()?.into()),
        Type::Short => Value::Number(fields.short()?.into()),
        Type::Long => Value::Number(fields.long()?),
        Type::Variable => Value::Number(fields.variable()?),
        Type::Text => Value::Bytes(fields.text()?.as_bytes()),
        Type::Binary => Value::Bytes(fields.bytes()?),
        Type::Pair => Value::Pair(fields.text()?, fields.text()?),
    };
    Ok((id, value))
}

/// Adds one to a list, unless the protocol cannot carry its value.
pub fn put(list: &mut Vec<u8>, id: u8, value: Value) {
    let fits = |bytes: &[u8]| bytes.len() <= u16::MAX.into();
    let is_text = |bytes: &[u8]| fits(bytes) && super::fields::text(bytes).is_ok();
    list.push(id);
    match (type_of(id), value) {
        (Some(Type::Byte), Value::Number(number)) => list.push(number as u8),
        (Some(Type::Short), Value::Number(number)) => list.extend((number as u16).to_be_bytes()),
        (Some(Type::Long), Value::Number(number)) => list.extend(number.to_be_bytes()),
        (Some(Type::Variable), Value::Number(number)) => put_variable(list, number as usize),
        (Some(Type::Text), Value::Bytes(bytes)) if is_text(bytes) => put_bytes(list, bytes),
        (Some(Type::Binary), Value::Bytes(bytes)) if fits(bytes) => put_bytes(list, bytes),
        (Some(Type::Pair), Value::Pair(name, value))
            if is_text(name.as_bytes()) && is_text(value.as_bytes()) =>
        {
            put_bytes(list, name.as_bytes());
            put_bytes(list, value.as_bytes());
        }
        _ => _ = list.pop(),
    }
}
