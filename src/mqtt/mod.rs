//! MQTT 3.1.1 and 5: packets, and how topics and properties become subjects and headers.
//!
//! A connection that speaks it is a client like any other, and is called a device. What a shard does
//! with one is in `client::devices`, and what outlives it in `mqtt_store`.

mod device;
pub mod exchange;
pub mod headers;
pub mod ledger;
pub mod packet;
mod reason;
pub mod topic;

use serde::{Deserialize, Serialize};

pub use device::{Awaited, Device, Phase, Terms, Testament};
pub use reason::{Fault, Reason};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    /// 3.1.1.
    V3,
    V5,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "u8", try_from = "u8")]
#[expect(clippy::enum_variant_names, reason = "the specification's names")]
pub enum Qos {
    #[default]
    AtMostOnce,
    AtLeastOnce,
    ExactlyOnce,
}

impl From<Qos> for u8 {
    fn from(qos: Qos) -> Self {
        qos as u8
    }
}

impl TryFrom<u8> for Qos {
    type Error = Fault;

    #[inline]
    fn try_from(number: u8) -> Result<Self, Fault> {
        match number {
            0 => Ok(Self::AtMostOnce),
            1 => Ok(Self::AtLeastOnce),
            2 => Ok(Self::ExactlyOnce),
            _ => Err(Fault::malformed("QoS must be 0, 1 or 2")),
        }
    }
}
