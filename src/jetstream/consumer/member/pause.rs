//! A consumer that delivers nothing until a time on the wall clock.

use std::time::Duration;

use midge_shards::Instant;
use midge_storage::Time;
use serde::Serialize;

use super::Consumer;
use crate::jetstream::api::{Moment, Nanos, is_default};
use crate::jetstream::config::ConsumerConfig;
use crate::jetstream::consumer::events::Event;
use crate::jetstream::consumer::roster::Member;
use crate::jetstream::context::World;
use crate::jetstream::stream::Facts;

/// The wall clock may be set forward meanwhile.
const SLEEP_MAX: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Serialize)]
pub struct PauseInfo {
    pub paused: bool,
    pause_until: Moment,
    #[serde(skip_serializing_if = "is_default")]
    pub pause_remaining: Nanos,
}

impl PauseInfo {
    pub fn new(until: Moment, time: Time) -> Self {
        let pause_remaining = Nanos(until.time().0.saturating_sub(time.0).max(0));
        Self { paused: pause_remaining.0 > 0, pause_until: until, pause_remaining }
    }

    pub fn of(config: &ConsumerConfig, time: Time) -> Self {
        Self::new(config.pause_until.unwrap_or_default(), time)
    }

    /// As an advisory has it.
    pub fn timeless(self) -> Self {
        Self { pause_remaining: Nanos(0), ..self }
    }
}

impl Consumer {
    /// Its pause has been set anew, or has run out.
    pub(super) fn follow_pause(&mut self, stream: &Facts, world: &mut World) {
        let pause = PauseInfo::of(self.config(), world.time);
        self.is_paused = pause.paused;
        self.announce(Event::Paused(pause.pause_until), stream, world);
    }

    /// Resumes if it is time. Returns when to look again.
    #[inline]
    pub(super) fn tend_pause(&mut self, stream: &Facts, world: &mut World) -> Instant {
        if self.is_paused {
            match PauseInfo::of(self.config(), world.time).pause_remaining.positive() {
                Some(remaining) => return world.now + remaining.min(SLEEP_MAX),
                None => self.follow_pause(stream, world),
            }
        }
        Instant::NEVER
    }
}
