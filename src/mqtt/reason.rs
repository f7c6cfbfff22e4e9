//! How things turn out, in MQTT 5's codes, and what 3.1.1 can say of that.

use crate::protocol::ClientError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reason(pub u8);

impl Reason {
    pub const SUCCESS: Self = Self(0x00);
    pub const NO_SUBSCRIPTION: Self = Self(0x11);
    pub const UNSPECIFIED: Self = Self(0x80);
    pub const MALFORMED: Self = Self(0x81);
    pub const PROTOCOL_ERROR: Self = Self(0x82);
    pub const VERSION_UNSUPPORTED: Self = Self(0x84);
    pub const CLIENT_ID_INVALID: Self = Self(0x85);
    pub const BAD_CREDENTIALS: Self = Self(0x86);
    pub const NOT_AUTHORIZED: Self = Self(0x87);
    pub const SERVER_UNAVAILABLE: Self = Self(0x88);
    pub const SERVER_BUSY: Self = Self(0x89);
    pub const SHUTTING_DOWN: Self = Self(0x8b);
    pub const BAD_AUTHENTICATION_METHOD: Self = Self(0x8c);
    pub const KEEP_ALIVE_TIMEOUT: Self = Self(0x8d);
    pub const SESSION_TAKEN_OVER: Self = Self(0x8e);
    pub const FILTER_INVALID: Self = Self(0x8f);
    pub const TOPIC_INVALID: Self = Self(0x90);
    pub const PACKET_ID_IN_USE: Self = Self(0x91);
    pub const PACKET_ID_NOT_FOUND: Self = Self(0x92);
    pub const ALIAS_INVALID: Self = Self(0x94);
    pub const PACKET_TOO_LARGE: Self = Self(0x95);
    pub const QUOTA_EXCEEDED: Self = Self(0x97);
    pub const ADMINISTRATIVE_ACTION: Self = Self(0x98);
    pub const QOS_UNSUPPORTED: Self = Self(0x9b);
    pub const CONNECT_TIME_OVER: Self = Self(0xa0);

    pub fn is_failure(self) -> bool {
        self.0 >= Self::UNSPECIFIED.0
    }

    /// The nearest that a CONNACK may carry.
    pub fn for_connack(self) -> Self {
        match self {
            Self::SHUTTING_DOWN | Self::SESSION_TAKEN_OVER | Self::ADMINISTRATIVE_ACTION => {
                Self::SERVER_UNAVAILABLE
            }
            Self::CONNECT_TIME_OVER => Self::NOT_AUTHORIZED,
            other => other,
        }
    }

    /// The nearest that a DISCONNECT may carry.
    pub fn for_disconnect(self) -> Self {
        match self {
            Self::SERVER_UNAVAILABLE => Self::SERVER_BUSY,
            Self::CLIENT_ID_INVALID | Self::PACKET_ID_IN_USE => Self::UNSPECIFIED,
            other => other,
        }
    }

    /// The nearest that the answer to a PUBLISH or a SUBSCRIBE may carry.
    pub fn for_answer(self) -> Self {
        match self {
            Self::SERVER_UNAVAILABLE | Self::SERVER_BUSY => Self::UNSPECIFIED,
            other => other,
        }
    }

    /// The code in a 3.1.1 CONNACK. A CONNECT that breaks the protocol gets none.
    pub fn return_code(self) -> Option<u8> {
        match self.for_connack() {
            Self::SUCCESS => Some(0),
            Self::VERSION_UNSUPPORTED => Some(1),
            Self::CLIENT_ID_INVALID => Some(2),
            Self::BAD_CREDENTIALS => Some(4),
            Self::NOT_AUTHORIZED => Some(5),
            // nats-server's own, for a will at a QoS that it has been told to refuse.
            Self::QOS_UNSUPPORTED => Some(0x10),
            Self::MALFORMED | Self::PROTOCOL_ERROR => None,
            Self::TOPIC_INVALID | Self::PACKET_TOO_LARGE => None,
            _ => Some(3),
        }
    }
}

/// What a device did wrong. The cause goes to the log and to the device, and quotes no input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct Fault {
    pub reason: Reason,
    pub cause: &'static str,
}

impl Fault {
    pub const fn new(reason: Reason, cause: &'static str) -> Self {
        Self { reason, cause }
    }

    pub const fn malformed(cause: &'static str) -> Self {
        Self::new(Reason::MALFORMED, cause)
    }

    pub const fn protocol(cause: &'static str) -> Self {
        Self::new(Reason::PROTOCOL_ERROR, cause)
    }
}

impl From<Fault> for ClientError {
    fn from(Fault { reason: Reason(code), cause }: Fault) -> Self {
        Self::Mqtt { code, cause }
    }
}
