//! Options in the making, and the rules that can apply only when the file and the flags are in.

use midge_conf::Position;

use super::address::Address;
use super::error::{Problem, Report};
use super::jetstream::{JetStreamDraft, account, cluster};
use super::links::LinksDraft;
use super::mqtt::MqttDraft;
use super::operators::OperatorsDraft;
use super::tls::TlsDraft;
use super::websocket::WebSocketDraft;
use super::{DEFAULT_HOST, DEFAULT_PORT, LameDuckPeriods, Listen, Options, security};

#[derive(Default)]
pub(super) struct Draft {
    /// Holds each setting that depends on no other.
    pub options: Options,
    pub listen: Address,
    pub monitor: Address,
    pub tls: TlsDraft,
    pub security: security::Pending,
    pub operators: OperatorsDraft,
    pub jetstream: JetStreamDraft,
    pub links: LinksDraft,
    pub websocket: WebSocketDraft,
    pub mqtt: MqttDraft,
    /// The refusal of `prof_port`. It waits, since `--profile 0` overrides the file.
    pub profiler: Option<Problem>,
    /// Where to report a clash between `max_payload` and `max_pending`.
    pub sizes_position: Option<Position>,
    /// Where to report a clash between the two lame duck periods.
    pub lame_duck_position: Option<Position>,
}

impl Draft {
    pub fn finish(mut self, report: &mut Report) -> Options {
        self.security.settle(&mut self.options.security, report);
        std::mem::take(&mut self.operators).settle(&mut self.options.security, report);
        self.check(report);
        let (will_extend, askers) = (self.jetstream.will_extend, self.jetstream.accounts.clone());
        self.options.jetstream = self.jetstream.finish(&self.options, report);
        self.options.links = self.links.finish(&self.options, report);
        cluster::settle(&mut self.options, will_extend, report);
        account::check_room(&askers, &self.options, report);
        self.options.websocket = self.websocket.finish(&self.options.security, report);
        self.options.mqtt = self.mqtt.finish(&self.options, report);
        super::websocket::advise(&self.options, report);
        self.options.tls = self.tls.finish(self.options.allow_non_tls, report);
        self.options.monitor_tls = self.tls.claim_monitor(&mut self.monitor, report);
        let host = self.listen.host.unwrap_or_else(|| DEFAULT_HOST.into());
        let monitor_host = self.monitor.host.unwrap_or_else(|| host.clone());
        Options {
            listen: Listen { host, port: self.listen.port.unwrap_or(DEFAULT_PORT) },
            monitor: self.monitor.port.map(|port| Listen { host: monitor_host, port }),
            ..self.options
        }
    }

    fn check(&self, report: &mut Report) {
        self.profiler.iter().for_each(|refusal| report.error(refusal.clone()));
        self.security.check(&self.options.security, report);

        let (payload, pending) = (self.options.limits.max_payload, self.options.limits.max_pending);
        if payload > pending {
            report.bar_start(Problem::new(
                self.sizes_position.as_ref(),
                format!("max_payload ({payload}) cannot be higher than max_pending ({pending})"),
            ));
        }

        let LameDuckPeriods { grace, duration } = self.options.lame_duck;
        if grace >= duration {
            report.bar_start(Problem::new(
                self.lame_duck_position.as_ref(),
                format!(
                    "lame_duck_grace_period ({grace:?}) should be strictly lower than \
                     lame_duck_duration ({duration:?})"
                ),
            ));
        }
    }
}
