//! The `mqtt` block.

use std::time::Duration;

use super::client_port::{ClientPort, ClientPortDraft, HasClientPort, Shared};
use super::draft::Draft;
use super::error::{Problem, Report};
use super::reader::{Key, key, name, set, unless_zero};
use super::{Options, limits};
use crate::protocol::duration;

const ACK_WAIT: Duration = Duration::from_secs(30);
const JS_API_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ACK_PENDING: u16 = 1024;

/// `P` is the port, which is a draft until the whole file has been read.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct MqttOptions<P = ClientPort> {
    pub port: P,
    /// Empty for the server's own.
    pub js_domain: String,
    pub stream_replicas: Option<usize>,
    /// These three are zero if they were not given.
    pub ack_wait: Duration,
    pub js_api_timeout: Duration,
    pub max_ack_pending: u16,
    pub consumer_memory_storage: bool,
    pub consumer_inactive_threshold: Option<Duration>,
    pub rejects_qos2_publish: bool,
    pub downgrades_qos2_subscribe: bool,
}

pub(super) type MqttDraft = MqttOptions<ClientPortDraft>;

impl MqttOptions {
    pub fn ack_wait(&self) -> Duration {
        unless_zero(self.ack_wait).unwrap_or(ACK_WAIT)
    }

    pub fn js_api_timeout(&self) -> Duration {
        unless_zero(self.js_api_timeout).unwrap_or(JS_API_TIMEOUT)
    }

    pub fn max_ack_pending(&self) -> u16 {
        unless_zero(self.max_ack_pending).unwrap_or(MAX_ACK_PENDING)
    }
}

pub(super) const KEYS: &[Key<Draft>] = &[key(&["mqtt"], |d, f| {
    d.mqtt.port.position = Some(f.key_position.clone());
    f.block_of(&[Shared::KEYS, BLOCK], &mut d.mqtt)
})];

const BLOCK: &[Key<MqttDraft>] = &[
    key(&["js_domain"], |m, f| set(&mut m.js_domain, f.string_as(domain)?)),
    key(&["stream_replicas"], |m, f| {
        set(&mut m.stream_replicas, limits::if_positive(f.expect_integer()?))
    }),
    key(&["consumer_replicas"], |_, f| {
        f.warn("is ignored, as in nats-server: a consumer has as many as its stream");
        Ok(())
    }),
    key(&["ack_wait", "ackwait"], |m, f| set(&mut m.ack_wait, f.duration_or_seconds()?)),
    key(&["js_api_timeout", "api_timeout"], |m, f| {
        set(&mut m.js_api_timeout, f.duration_or_seconds()?)
    }),
    key(&["max_ack_pending", "max_pending", "max_inflight"], |m, f| {
        set(&mut m.max_ack_pending, f.integer_in(0..=u16::MAX.into())?)
    }),
    key(&["consumer_memory_storage"], |m, f| set(&mut m.consumer_memory_storage, f.expect_bool()?)),
    key(&["consumer_inactive_threshold", "consumer_auto_cleanup"], |m, f| {
        set(&mut m.consumer_inactive_threshold, unless_zero(f.duration_or_seconds()?))
    }),
    key(&["reject_qos2_publish"], |m, f| set(&mut m.rejects_qos2_publish, f.expect_bool()?)),
    key(&["downgrade_qos2_subscribe"], |m, f| {
        set(&mut m.downgrades_qos2_subscribe, f.expect_bool()?)
    }),
];

/// It becomes a token of the API's subjects.
fn domain(text: &str) -> Result<String, String> {
    if text.contains(['.', '*', '>']) {
        return Err("cannot contain '.', '*' or '>'".into());
    }
    name(text).map(Option::unwrap_or_default)
}

impl HasClientPort for MqttDraft {
    fn port(&mut self) -> &mut ClientPortDraft {
        &mut self.port
    }
}

impl MqttDraft {
    pub(super) fn finish(self, options: &Options, report: &mut Report) -> Option<MqttOptions> {
        let position = self.port.position.clone();
        let port = self.port.finish("mqtt", &options.security, report)?;
        let links = &options.links;
        let is_clustered = links.cluster.is_some() || links.gateway.is_some();
        let mut refuse = |text: &str| report.bar_start(Problem::new(position.as_ref(), text));
        if is_clustered && options.server_name.is_none() {
            refuse("mqtt requires server name to be explicitly set");
        }
        let has_leaf_links = links.leaves.port.is_some() || !links.leaves.remotes.is_empty();
        if options.jetstream.is_none() && !is_clustered && !has_leaf_links {
            refuse("mqtt requires JetStream to be enabled if running in standalone mode");
        }
        Some(MqttOptions {
            port,
            js_domain: self.js_domain,
            stream_replicas: self.stream_replicas,
            ack_wait: self.ack_wait,
            js_api_timeout: self.js_api_timeout,
            max_ack_pending: self.max_ack_pending,
            consumer_memory_storage: self.consumer_memory_storage,
            consumer_inactive_threshold: self.consumer_inactive_threshold,
            rejects_qos2_publish: self.rejects_qos2_publish,
            downgrades_qos2_subscribe: self.downgrades_qos2_subscribe,
        })
    }
}

/// Whether a reload can go from one to the other.
pub(super) fn may_follow(old: Option<&MqttOptions>, new: Option<&MqttOptions>) -> bool {
    let fixed_part = |it: &MqttOptions| {
        let qos2 = (it.rejects_qos2_publish, it.downgrades_qos2_subscribe);
        (it.port.fixed_part(), it.js_domain.clone(), it.js_api_timeout, qos2)
    };
    old.map(fixed_part) == new.map(fixed_part)
}

/// For the log.
pub(super) fn changes(old: Option<&MqttOptions>, new: Option<&MqttOptions>) -> Vec<String> {
    let lines = |it: &MqttOptions| {
        let threshold = duration::format(it.consumer_inactive_threshold.unwrap_or_default());
        [
            format!("MQTT ack_wait = {}", duration::format(it.ack_wait())),
            format!("MQTT max_ack_pending = {}", it.max_ack_pending()),
            format!("MQTT stream_replicas = {}", it.stream_replicas.unwrap_or(0)),
            format!("MQTT consumer_memory_storage = {}", it.consumer_memory_storage),
            format!("MQTT consumer_inactive_threshold = {threshold}"),
        ]
    };
    let Some((old, new)) = old.map(lines).zip(new.map(lines)) else { return Vec::new() };
    new.into_iter().filter(|line| !old.contains(line)).collect()
}
