//! The `mqtt` block.

use super::client_port::{ClientPort, ClientPortDraft, HasClientPort, Shared};
use super::draft::Draft;
use super::error::Report;
use super::reader::{Key, key};
use crate::auth::spec::Security;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct MqttOptions {
    pub port: ClientPort,
}

#[derive(Default)]
pub(super) struct MqttDraft {
    port: ClientPortDraft,
}

pub(super) const KEYS: &[Key<Draft>] = &[key(&["mqtt"], |d, f| {
    d.mqtt.port.position = Some(f.key_position.clone());
    f.block_of(&[Shared::KEYS], &mut d.mqtt)
})];

impl HasClientPort for MqttDraft {
    fn port(&mut self) -> &mut ClientPortDraft {
        &mut self.port
    }
}

impl MqttDraft {
    pub fn finish(self, security: &Security, report: &mut Report) -> Option<MqttOptions> {
        Some(MqttOptions { port: self.port.finish("mqtt", security, report)? })
    }
}

/// Whether a reload can go from one to the other.
pub(super) fn may_follow(old: Option<&MqttOptions>, new: Option<&MqttOptions>) -> bool {
    old.map(|it| it.port.fixed_part()) == new.map(|it| it.port.fixed_part())
}
