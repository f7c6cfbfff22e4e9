//! A session's one consumer, which has the stream keep its messages and pushes them in order.
//!
//! The session's record, not the consumer, knows what the client has had. So whenever a delivery may
//! have been missed, the consumer is simply reset to its ack floor.

use std::time::Duration;

use midge_shards::Instant;
use serde_json::{Value, json};

use super::{Own, RETRY_AFTER, Step};
use crate::mqtt_store::answer::{Failure, NO_CONSUMER, Outcome, Pushed};
use crate::mqtt_store::calls::Call;
use crate::mqtt_store::host::{Context, MEMBERS, Port, Tap};
use crate::mqtt_store::names::{self, Stream};
use crate::mqtt_store::record::{Expiry, LEASE};
use crate::options::MqttOptions;

/// A consumer's configuration, as far as it varies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Terms {
    pub filters: Vec<String>,
    pub tuning: Tuning,
    is_in_memory: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuning {
    /// How long it lasts without a subscriber. `None` is for ever.
    pub keeping: Option<Duration>,
    ack_wait: Duration,
    max_ack_pending: u64,
}

impl Tuning {
    pub fn new(expiry: Expiry, is_connected: bool, options: &MqttOptions) -> Self {
        // The consumer of a client that is connected, but slow, has no subscriber either.
        let least = if is_connected { LEASE } else { Duration::ZERO };
        let configured = options.consumer_inactive_threshold.map(|it| it.max(least));
        Self {
            keeping: expiry.keeping(is_connected).into_iter().chain(configured).min(),
            ack_wait: options.ack_wait(),
            max_ack_pending: options.max_ack_pending().into(),
        }
    }
}

impl Terms {
    /// An update cannot change where a consumer is kept.
    pub fn new(filters: Vec<String>, tuning: Tuning, old: Option<&Self>, cx: &Context) -> Self {
        let is_in_memory = old.map_or(cx.at.options.consumer_memory_storage, |it| it.is_in_memory);
        Self { filters, tuning, is_in_memory }
    }

    pub fn read(config: &Value) -> Self {
        let filters = config["filter_subjects"].as_array().into_iter().flatten();
        let filters = filters.chain([&config["filter_subject"]]).filter_map(Value::as_str);
        let duration = |key: &str| config[key].as_u64().map(Duration::from_nanos);
        Self {
            filters: filters.filter(|it| !it.is_empty()).map(String::from).collect(),
            tuning: Tuning {
                keeping: duration("inactive_threshold").filter(|it| !it.is_zero()),
                ack_wait: duration("ack_wait").unwrap_or_default(),
                max_ack_pending: config["max_ack_pending"].as_u64().unwrap_or(0),
            },
            is_in_memory: config["mem_storage"] == true,
        }
    }

    /// Creates the consumer, or updates it.
    pub fn call(&self, name: &str, is_shared: bool, cx: &Context) -> Call {
        let nanos = |duration: Duration| i64::try_from(duration.as_nanos()).unwrap_or(i64::MAX);
        let config = json!({
            "durable_name": name,
            "deliver_subject": names::deliveries(name),
            "deliver_group": if is_shared { MEMBERS } else { "" },
            "deliver_policy": "new",
            "ack_policy": "explicit",
            "filter_subjects": self.filters,
            "ack_wait": nanos(self.tuning.ack_wait),
            "max_ack_pending": self.tuning.max_ack_pending,
            "inactive_threshold": self.tuning.keeping.map_or(0, nanos),
            "mem_storage": self.is_in_memory,
        });
        let request = json!({ "stream_name": Stream::Messages.name(), "config": config });
        cx.site.names.on_consumer("CREATE", name, &request)
    }
}

#[derive(Default)]
pub struct Feed {
    /// `None` if there is no consumer, or none that we know of.
    terms: Option<Terms>,
    /// It may be there or not, and on any terms.
    is_in_doubt: bool,
    must_reset: bool,
    asking: Option<Asking>,
    not_before: Instant,
    tap: Option<Tap>,
    /// The consumer sequence of the last delivery that was taken.
    last: u64,
}

enum Asking {
    Reset,
    Create(Terms),
    Delete,
}

/// What the feed should be.
pub struct Wish<'a> {
    pub filters: &'a [String],
    pub tuning: Tuning,
}

pub enum News {
    None,
    /// There is no consumer, so the next will start afresh.
    Vanished,
    /// JetStream will not take these filters.
    Refused(Failure),
}

impl Feed {
    /// Has it look at the consumer, and take all that is unacknowledged again.
    pub fn doubt(&mut self) {
        (self.is_in_doubt, self.must_reset) = (true, true);
    }

    pub fn may_exist(&self) -> bool {
        self.terms.is_some() || self.is_in_doubt || self.asking.is_some()
    }

    pub fn is_asking(&self) -> bool {
        self.asking.is_some()
    }

    /// Whether the consumer is known to be as wished.
    pub fn is_settled(&self, wish: &Wish) -> bool {
        self.asking.is_none() && !self.is_in_doubt && self.meets(wish)
    }

    fn meets(&self, wish: &Wish) -> bool {
        match &self.terms {
            Some(terms) => terms.filters == wish.filters && terms.tuning == wish.tuning,
            None => wish.filters.is_empty(),
        }
    }

    /// Returns when to come again.
    pub fn advance(&mut self, wish: &Wish, listens: bool, own: &Own, cx: &mut Context) -> Instant {
        let name = || own.consumer(&own.session);
        if !listens || wish.filters.is_empty() {
            self.stop_listening(cx);
        } else if self.tap.is_none() {
            self.tap = Some(cx.listen(Port::Feed, &names::deliveries(&name())));
        }
        let resets = self.is_in_doubt || self.must_reset && self.tap.is_some();
        if self.asking.is_some() || !resets && self.meets(wish) {
            return Instant::NEVER;
        } else if cx.at.now < self.not_before {
            return self.not_before;
        }
        let (asking, call) = if resets {
            (self.must_reset, self.last) = (false, 0);
            (Asking::Reset, cx.site.names.on_consumer("RESET", &name(), &Value::Null))
        } else if wish.filters.is_empty() {
            (Asking::Delete, cx.site.names.on_consumer("DELETE", &name(), &Value::Null))
        } else {
            let terms = Terms::new(wish.filters.into(), wish.tuning, self.terms.as_ref(), cx);
            let call = terms.call(&name(), false, cx);
            (Asking::Create(terms), call)
        };
        self.asking = Some(asking);
        cx.ask(Step::Feed, call);
        Instant::NEVER
    }

    /// The consumer stops once nobody listens. What is on its way is lost.
    pub fn stop_listening(&mut self, cx: &mut Context) {
        self.must_reset |= self.tap.is_some() && self.may_exist();
        cx.hang_up(&mut self.tap);
    }

    pub fn handle_outcome(&mut self, outcome: Outcome, now: Instant) -> Result<News, Failure> {
        let Some(asking) = self.asking.take() else { return Ok(News::None) };
        match (asking, outcome) {
            (Asking::Reset, Ok(answer)) => {
                (self.terms, self.is_in_doubt) = (Some(Terms::read(&answer.config)), false);
            }
            (Asking::Create(terms), Ok(_)) => self.terms = Some(terms),
            (Asking::Create(terms), Err(failure)) if !failure.is_passing() => {
                match &mut self.terms {
                    // It serves as it is.
                    Some(old) if old.filters == terms.filters => *old = terms,
                    _ => return Ok(News::Refused(failure)),
                }
            }
            (_, Err(failure)) if !failure.is(NO_CONSUMER) => {
                self.doubt();
                self.not_before = now + RETRY_AFTER;
                return Err(failure);
            }
            _ => {
                (self.terms, self.is_in_doubt, self.must_reset) = (None, false, false);
                self.last = 0;
                return Ok(News::Vanished);
            }
        }
        Ok(News::None)
    }

    /// Whether a delivery follows on from those before it. One that goes back does: a reset and a
    /// new leader both repeat, and skip nothing.
    pub fn admits(&mut self, pushed: &Pushed) -> bool {
        let follows = pushed.consumer_seq <= self.last + 1;
        if follows {
            self.last = pushed.consumer_seq;
        } else if !matches!(self.asking, Some(Asking::Reset)) {
            self.must_reset = true;
        }
        follows
    }
}
