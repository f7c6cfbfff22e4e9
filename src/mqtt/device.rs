//! What the server remembers of a connection that has sent an MQTT CONNECT.

use std::time::Duration;

use indexmap::IndexSet;

use super::exchange::{Request, Subscription};
use super::ledger::{self, Ledger};
use super::packet::properties::{self, Value, put};
use super::packet::write::Head;
use super::packet::{Connect, Properties, Publish, write};
use super::topic::{self, Filter};
use super::{Fault, Qos, Reason, Version};

/// Topic aliases in each direction.
const ALIASES_MAX: u16 = 64;

pub struct Device {
    pub version: Version,
    pub phase: Phase,
    pub client_id: String,
    pub is_assigned: bool,
    pub clean_start: bool,
    /// In seconds.
    pub session_expiry: u32,
    pub receive_max: u16,
    pub packet_size_max: usize,
    /// How long it may be silent.
    pub patience: Option<Duration>,
    pub will: Option<Box<Testament>>,
    pub ledger: Ledger,
    pub awaited: Option<Box<Awaited>>,
    aliases: Option<Box<Aliases>>,
    aliases_taken_max: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    LoggingIn,
    /// The store has been asked for its session.
    Opening,
    /// It has had its CONNACK.
    Connected,
}

/// A will, kept as it came, since its lifetime and its sender's rights count from the end.
pub struct Testament {
    pub subject: Vec<u8>,
    pub reply: Vec<u8>,
    /// In seconds.
    pub delay: u32,
    qos: Qos,
    retain: bool,
    properties: Box<[u8]>,
    payload: Box<[u8]>,
}

/// A SUBSCRIBE or an UNSUBSCRIBE that the store has yet to confirm.
pub struct Awaited {
    /// SUBACK or UNSUBACK.
    pub kind: u8,
    pub packet_id: u16,
    pub reasons: Vec<Reason>,
    /// For each subscription in the request: its place in `reasons`, its filter, and any terms that
    /// it has replaced.
    pub changes: Vec<(usize, String, Option<Terms>)>,
    /// Kept back until the publishes before it are stored, as it may be owed one that is retained.
    pub request: Option<Request>,
}

/// How a subscription's messages are delivered. The router keeps it, so a delivery looks nothing up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    pub identifier: u32,
    /// The store delivers its messages that are above QoS 0.
    pub is_stored: bool,
    pub no_local: bool,
    pub retain_as_published: bool,
    pub starts_with_wildcard: bool,
}

#[derive(Default)]
struct Aliases {
    /// The subjects that the device has named, from alias 1.
    given: Vec<Vec<u8>>,
    /// The first topics that it was sent. Later ones get no alias.
    taken: IndexSet<Box<[u8]>, ahash::RandomState>,
}

impl Terms {
    pub fn new(subscription: &Subscription, filter: &Filter) -> Self {
        Self {
            identifier: subscription.identifier,
            is_stored: subscription.qos != Qos::AtMostOnce,
            no_local: subscription.no_local,
            retain_as_published: subscription.retain_as_published,
            starts_with_wildcard: filter.starts_with_wildcard(),
        }
    }
}

impl Device {
    /// All that it takes to refuse a CONNECT.
    pub fn new(version: Version) -> Self {
        Self {
            version,
            phase: Phase::LoggingIn,
            client_id: String::new(),
            is_assigned: false,
            clean_start: true,
            session_expiry: 0,
            receive_max: u16::MAX,
            packet_size_max: usize::MAX,
            patience: None,
            will: None,
            ledger: Ledger::default(),
            awaited: None,
            aliases: None,
            aliases_taken_max: 0,
        }
    }

    /// `spare_id` is for a device that gives none.
    pub fn adopt(&mut self, connect: &Connect, spare_id: String) -> Result<(), Fault> {
        let number = |id| connect.properties.number(id);
        self.is_assigned = connect.client_id.is_empty();
        self.client_id = if self.is_assigned { spare_id } else { connect.client_id.into() };
        self.clean_start = connect.clean_start;
        self.session_expiry = match self.version {
            Version::V3 if !connect.clean_start => u32::MAX,
            _ => number(properties::SESSION_EXPIRY).unwrap_or(0),
        };
        self.receive_max = number(properties::RECEIVE_MAX).map_or(u16::MAX, |it| it as u16);
        self.packet_size_max =
            number(properties::PACKET_SIZE_MAX).map_or(usize::MAX, |it| it as usize);
        self.aliases_taken_max = ALIASES_MAX.min(number(properties::ALIAS_MAX).unwrap_or(0) as u16);
        self.patience = (connect.keep_alive > 0)
            .then(|| Duration::from_millis(1500) * u32::from(connect.keep_alive));
        self.will = connect.will.as_ref().map(Testament::new).transpose()?.map(Box::new);
        Ok(())
    }

    /// Whether its input must wait for the store.
    pub fn is_waiting(&self) -> bool {
        self.phase == Phase::Opening || self.awaited.is_some() || self.ledger.is_full()
    }

    /// The CONNACK that lets it in, and tells it the server's limits.
    pub fn welcome(&self, session_present: bool, packet_size_max: usize, qos_max: Qos) -> Vec<u8> {
        let mut list = Vec::new();
        let packet_size_max = u32::try_from(packet_size_max).unwrap_or(u32::MAX).max(1);
        put(&mut list, properties::RECEIVE_MAX, Value::Number(ledger::ENTRIES_MAX.into()));
        put(&mut list, properties::ALIAS_MAX, Value::Number(ALIASES_MAX.into()));
        put(&mut list, properties::PACKET_SIZE_MAX, Value::Number(packet_size_max));
        if qos_max < Qos::ExactlyOnce {
            put(&mut list, properties::QOS_MAX, Value::Number(qos_max as u32));
        }
        if self.is_assigned {
            put(&mut list, properties::ASSIGNED_CLIENT_ID, Value::Bytes(self.client_id.as_bytes()));
        }
        write::connack(self.version, session_present, Reason::SUCCESS, &list).unwrap_or_default()
    }

    /// The last packet that it is sent, if its version has one for the occasion.
    pub fn farewell(&self, reason: Reason, explanation: &str) -> Option<Vec<u8>> {
        let packet = |list: &[u8]| match self.phase {
            Phase::Connected => write::disconnect(self.version, reason, list),
            _ => write::connack(self.version, false, reason, list),
        };
        let mut list = Vec::new();
        if !explanation.is_empty() {
            put(&mut list, properties::REASON_STRING, Value::Bytes(explanation.as_bytes()));
        }
        packet(&list).filter(|it| it.len() <= self.packet_size_max).or_else(|| packet(&[]))
    }

    /// Replaces what `subject` holds with that of a PUBLISH, which may set or use an alias.
    pub fn resolve(&mut self, publish: &Publish, subject: &mut Vec<u8>) -> Result<(), Fault> {
        let Some(alias) = publish.properties.number(properties::ALIAS) else {
            return topic::to_subject(publish.topic, subject);
        };
        if !(1..=ALIASES_MAX.into()).contains(&alias) {
            return Err(Fault::new(Reason::ALIAS_INVALID, "a topic alias is out of range"));
        }
        let given = &mut self.aliases.get_or_insert_default().given;
        given.resize_with(given.len().max(alias as usize), Vec::new);
        let known = &mut given[alias as usize - 1];
        if !publish.topic.is_empty() {
            topic::to_subject(publish.topic, known)?;
        } else if known.is_empty() {
            return Err(Fault::protocol("a topic alias has not been set"));
        }
        subject.clone_from(known);
        Ok(())
    }

    /// Replaces what `out` holds with the start of a PUBLISH, unless that is too large for it.
    #[inline(always)]
    pub fn write_head(&mut self, head: &Head, out: &mut Vec<u8>) -> Option<()> {
        if self.aliases_taken_max > 0 && self.write_aliased(head, out).is_some() {
            return Some(());
        }
        head.write(self.packet_size_max, out)
    }

    /// For when a packet that may have set one was not sent. Each is then set anew.
    pub fn forget_aliases(&mut self) {
        self.aliases.iter_mut().for_each(|aliases| aliases.taken.clear());
    }

    fn write_aliased(&mut self, head: &Head, out: &mut Vec<u8>) -> Option<()> {
        let taken = &mut self.aliases.get_or_insert_default().taken;
        let known = taken.get_index_of(head.topic);
        let place = known.or(Some(taken.len()).filter(|&it| it < self.aliases_taken_max.into()))?;
        let [high, low] = (place as u16 + 1).to_be_bytes();
        let mut list = smallvec::SmallVec::<[u8; 128]>::from_slice(head.properties?);
        list.extend([properties::ALIAS, high, low]);
        let topic = if known.is_some() { &[] } else { head.topic };
        Head { topic, properties: Some(&list), ..*head }.write(self.packet_size_max, out)?;
        if known.is_none() {
            taken.insert(head.topic.into());
        }
        Some(())
    }
}

impl Testament {
    fn new(will: &Publish) -> Result<Self, Fault> {
        let (mut subject, mut reply) = (Vec::new(), Vec::new());
        topic::to_subject(will.topic, &mut subject)?;
        topic::to_reply(will.properties, &mut reply)?;
        Ok(Self {
            subject,
            reply,
            delay: will.properties.number(properties::WILL_DELAY).unwrap_or(0),
            qos: will.qos,
            retain: will.retain,
            properties: will.properties.0.into(),
            payload: will.payload.into(),
        })
    }

    /// All of it but its topic.
    pub fn publish(&self) -> Publish<'_> {
        let Self { qos, retain, ref properties, ref payload, .. } = *self;
        let properties = Properties(properties);
        Publish { topic: &[], qos, retain, packet_id: 0, properties, payload }
    }
}
