//! The streams, subjects and consumers that MQTT uses, and the calls that name them.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::calls::{Call, Lane};

pub const MESSAGES_PREFIX: &str = "$MQTT.msgs.";
pub const RETAINED_PREFIX: &str = "$MQTT.rmsgs.";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Sessions,
    Messages,
    Retained,
}

impl Stream {
    pub const ALL: [Self; 3] = [Self::Sessions, Self::Messages, Self::Retained];

    pub fn name(self) -> &'static str {
        match self {
            Self::Sessions => "$MQTT_sess",
            Self::Messages => "$MQTT_msgs",
            Self::Retained => "$MQTT_rmsgs",
        }
    }
}

/// What depends on the JetStream domain.
pub struct Names {
    /// Up to and with the dot before the verb.
    api: String,
    /// With its dot, or empty. It keeps the sessions of linked domains apart.
    domain_token: String,
}

impl Names {
    /// `is_named` if the calls must name the domain to get there.
    pub fn new(domain: &str, is_named: bool) -> Self {
        let domain_token = if domain.is_empty() { String::new() } else { format!("{domain}.") };
        let api = format!("$JS.{}API.", if is_named { &domain_token } else { "" });
        Self { api, domain_token }
    }

    pub fn subjects(&self, stream: Stream) -> String {
        match stream {
            Stream::Sessions => self.record(">"),
            Stream::Messages => format!("{MESSAGES_PREFIX}>"),
            Stream::Retained => format!("{RETAINED_PREFIX}>"),
        }
    }

    pub fn record(&self, key: &str) -> String {
        format!("$MQTT.sess.{}{key}", self.domain_token)
    }

    /// Where a QoS 2 message waits for its PUBREL.
    pub fn staged(&self, session: &str, packet_id: impl std::fmt::Display) -> String {
        self.record(&format!("qos2.{session}.{packet_id}"))
    }

    /// Says that a session belongs to a shared subscription.
    pub fn member(&self, share: &str, session: &str) -> String {
        self.record(&format!("share.{share}.{session}"))
    }

    /// Where the connection that has a session listens for the next.
    pub fn holder(&self, key: &str) -> String {
        format!("$MQTT.JSA.holder.{}{key}", self.domain_token)
    }

    /// `verb` follows `STREAM.`.
    pub fn on_stream(&self, lane: Lane, verb: &str, stream: Stream, request: &Value) -> Call {
        Call::api(lane, format!("{}STREAM.{verb}.{}", self.api, stream.name()), request)
    }

    /// `verb` follows `CONSUMER.`.
    pub fn on_consumer(&self, verb: &str, consumer: &str, request: &Value) -> Call {
        let subject = format!("{}CONSUMER.{verb}.{}.{consumer}", self.api, Stream::Messages.name());
        Call::api(Lane::Changes, subject, request)
    }

    /// Unlike a direct get, it is never stale.
    pub fn get(&self, stream: Stream, request: &Value) -> Call {
        self.on_stream(Lane::Reads, "MSG.GET", stream, request)
    }

    pub fn get_last(&self, stream: Stream, pattern: &str) -> Call {
        self.get(stream, &json!({ "last_by_subj": pattern }))
    }

    pub fn get_batch(&self, stream: Stream, request: &Value) -> Call {
        Call::api(Lane::Batches, format!("{}DIRECT.GET.{}", self.api, stream.name()), request)
    }

    /// Of the sessions' stream.
    pub fn purge(&self, pattern: &str) -> Call {
        self.on_stream(Lane::Changes, "PURGE", Stream::Sessions, &json!({ "filter": pattern }))
    }
}

/// Where a consumer delivers.
pub fn deliveries(consumer: &str) -> String {
    format!("$MQTT.sub.{consumer}")
}

/// The user is part of it, so that a client id never opens another's session.
pub fn session_key(user: &str, client_id: &str) -> String {
    digest(&format!("{}:{user}{client_id}", user.len()))
}

/// The consumer of a shared subscription.
pub fn share(filter: &str) -> String {
    format!("share_{}", digest(filter))
}

/// Long enough that nobody can find a second text for it.
fn digest(text: &str) -> String {
    let hash = Sha256::digest(text);
    format!("{:032x}", u128::from_be_bytes(*hash.first_chunk().expect("it has 32 bytes")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_user_and_client_id_make_anothers_key() {
        assert_ne!(session_key("ab", "c"), session_key("a", "bc"));
        assert_ne!(session_key("", "1:ab"), session_key("a", "b"));
    }
}
