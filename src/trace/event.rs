//! A trace's event, in nats-server's form.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Not;

use jiff::Timestamp;
use serde::{Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};

use crate::protocol::{Message, headers};
use crate::system::ServerInfo;

/// With the bound on steps, this keeps an event within the usual `max_payload`, however it is escaped.
const HEADERS_BYTES_MAX: usize = 32 * 1024;

/// Why a message did not reach someone, or was not traced further.
pub mod reasons {
    pub const NO_ECHO: &str = "Not delivered because of no echo";
    pub const SUBSCRIBER_DENIED: &str = "Not delivered because subscription denies this subject";
    pub const LEAF_DENIED: &str = "Not delivered because publish denied for this subject";
    pub const CLOSED: &str = "Not delivered because client is closed";
    pub const SLOW: &str = "Not delivered because fast producer not stalled and consumer is slow";
    pub const WITHHELD: &str = "Not delivered because remote does not support message tracing";
    pub const UNTRACED: &str = "Message delivered but remote does not support message tracing so \
                                no trace event generated from there";
    pub const IMPORTED: &str = "Not traced further because the remote is in an importing account";
}

#[derive(Serialize)]
pub struct Event<'a> {
    pub server: ServerInfo<'a>,
    pub request: Request,
    #[serde(skip_serializing_if = "is_zero")]
    pub hops: u32,
    pub events: Vec<Box<RawValue>>,
    /// Our own: the steps that there was no room for.
    #[serde(skip_serializing_if = "is_zero")]
    pub omitted: u64,
}

#[derive(Serialize)]
pub struct Request {
    header: BTreeMap<String, Vec<String>>,
    msgsize: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Client = 0,
    Route = 1,
    Gateway = 2,
    Leaf = 4,
}

/// A connection that a message came by, or went to.
#[derive(Serialize)]
pub struct Party {
    pub kind: Kind,
    pub cid: u64,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "in")]
pub struct Ingress {
    ts: String,
    #[serde(flatten)]
    from: Party,
    acc: String,
    subj: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub error: String,
}

#[derive(Serialize)]
#[serde(tag = "type")]
pub enum Step<'a> {
    #[serde(rename = "sm")]
    Mapping { to: Cow<'a, str> },
    #[serde(rename = "se")]
    StreamExport { acc: &'a str, to: Cow<'a, str> },
    #[serde(rename = "si")]
    ServiceImport { acc: &'a str, from: Cow<'a, str>, to: Cow<'a, str> },
    #[serde(rename = "js")]
    Stream {
        stream: &'a str,
        #[serde(skip_serializing_if = "str::is_empty")]
        subject: &'a str,
        #[serde(skip_serializing_if = "Not::not")]
        nointerest: bool,
        #[serde(skip_serializing_if = "str::is_empty")]
        error: &'a str,
    },
    #[serde(rename = "eg")]
    Egress {
        #[serde(flatten)]
        to: Party,
        #[serde(skip_serializing_if = "str::is_empty")]
        hop: &'a str,
        /// Unless it is the account that the message came in by.
        #[serde(skip_serializing_if = "str::is_empty")]
        acc: &'a str,
        #[serde(skip_serializing_if = "str::is_empty")]
        sub: Cow<'a, str>,
        #[serde(skip_serializing_if = "str::is_empty")]
        queue: Cow<'a, str>,
        #[serde(skip_serializing_if = "str::is_empty")]
        error: &'a str,
    },
}

impl Request {
    pub fn of(message: &Message) -> Self {
        let mut header = BTreeMap::<_, Vec<_>>::new();
        let mut room = HEADERS_BYTES_MAX;
        // The hop comes last, and is what joins the servers' events.
        let is_hop = |(name, _): &(&[u8], &[u8])| *name == super::HOP.as_bytes();
        let fields =
            || headers::fields(message).filter(|(name, it)| !name.is_empty() && !it.is_empty());
        for (name, value) in fields().filter(is_hop).chain(fields().filter(|it| !is_hop(it))) {
            if let Some(left) = room.checked_sub(name.len() + value.len()) {
                room = left;
                let [name, value] = [name, value].map(|it| String::from_utf8_lossy(it).into());
                header.entry(name).or_default().push(value);
            }
        }
        Self { header, msgsize: message.body.len() }
    }
}

impl Serialize for Kind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u8(*self as u8)
    }
}

impl Ingress {
    pub fn new(from: Party, account: &str, subject: &[u8], time: Timestamp) -> Self {
        let subj = String::from_utf8_lossy(subject).into();
        Self { ts: time.to_string(), from, acc: account.into(), subj, error: String::new() }
    }

    pub fn into_step(self) -> Box<RawValue> {
        to_raw_value(&self).expect("it is plain data")
    }
}

impl Step<'_> {
    pub(super) fn at(&self, time: Timestamp) -> Box<RawValue> {
        #[derive(Serialize)]
        struct Timed<'a> {
            #[serde(flatten)]
            step: &'a Step<'a>,
            ts: String,
        }
        to_raw_value(&Timed { step: self, ts: time.to_string() }).expect("it is plain data")
    }
}

fn is_zero<T: Default + PartialEq>(number: &T) -> bool {
    *number == T::default()
}
