//! The requests that one connection has received and may still answer (`allow_responses`).
//!
//! Requesters choose how many there are, so grants are kept in two generations, and the older is
//! dropped whole: once all of it has expired, or when the younger is full.

use std::mem;

use midge_shards::Instant;

use ahash::HashMap;

use super::Permissions;

/// Room for well over 100,000 unanswered requests with the usual inbox names.
const GENERATION_BYTES_MAX: usize = 16 << 20;
/// What a grant costs besides its subject.
const GRANT_BYTES: usize = 64;

/// Takes one word until it is used.
#[derive(Debug, Default)]
pub struct ResponseGrants(Option<Box<Generations>>);

#[derive(Debug)]
struct Generations {
    young: Generation,
    old: Generation,
    /// No grant in `old` is later than this.
    young_since: Instant,
}

#[derive(Debug, Default)]
struct Generation {
    grants: HashMap<Box<[u8]>, Grant>,
    bytes: usize,
}

#[derive(Debug)]
struct Grant {
    issued: Instant,
    answers: u64,
}

impl ResponseGrants {
    /// A message with this `reply` is being delivered.
    pub fn note(&mut self, permissions: &Permissions, reply: &[u8], now: Instant) {
        let Some(rule) = permissions.spec.responses else { return };
        if reply.is_empty() || permissions.may_publish(reply) {
            return;
        }
        let Generations { young, old, young_since } = &mut **self.0.get_or_insert_with(|| {
            let (young, old) = Default::default();
            Box::new(Generations { young, old, young_since: now })
        });
        let old_has_expired = rule.expires.is_some_and(|expires| now - *young_since > expires);
        if old_has_expired || young.bytes >= GENERATION_BYTES_MAX {
            *old = mem::take(young);
            *young_since = now;
        }
        old.remove(reply);
        if young.grants.insert(reply.into(), Grant { issued: now, answers: 0 }).is_none() {
            young.bytes += reply.len() + GRANT_BYTES;
        }
    }

    /// Whether a grant allows what [`Permissions::may_publish`] does not. That uses it once.
    pub fn spend(&mut self, permissions: &Permissions, subject: &[u8], now: Instant) -> bool {
        let (Some(rule), Some(generations)) = (permissions.spec.responses, &mut self.0) else {
            return false;
        };
        for generation in [&mut generations.young, &mut generations.old] {
            let Some(grant) = generation.grants.get_mut(subject) else { continue };
            grant.answers += 1;
            let max = rule.max_messages.unwrap_or(u64::MAX);
            let in_time = rule.expires.is_none_or(|expires| now - grant.issued <= expires);
            let allowed = in_time && grant.answers <= max;
            if !in_time || grant.answers >= max {
                generation.remove(subject);
            }
            return allowed;
        }
        false
    }
}

impl Generation {
    fn remove(&mut self, reply: &[u8]) {
        if !self.grants.is_empty() && self.grants.remove(reply).is_some() {
            self.bytes -= reply.len() + GRANT_BYTES;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::time::Duration;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::access::spec::{PermissionsSpec, ResponseRule};

    fn responder(max_messages: Option<u64>, seconds: Option<u64>) -> Permissions {
        let rule = ResponseRule { max_messages, expires: seconds.map(Duration::from_secs) };
        Permissions::new(PermissionsSpec { responses: Some(rule), ..Default::default() })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn grants_agree_with_a_ledger_that_forgets_nothing(
            max in prop::option::of(1..4_u64),
            seconds in prop::option::of(1..9_u64),
            steps in prop::collection::vec((any::<bool>(), "[a-d]", 0..3_u64), 1..80),
        ) {
            let (permissions, start) = (responder(max, seconds), Instant::now());
            let (mut grants, mut ledger, mut clock) = (ResponseGrants::default(), BTreeMap::new(), 0);
            for (is_request, reply, pause) in steps {
                clock += pause;
                let now = start + Duration::from_secs(clock);
                if is_request {
                    grants.note(&permissions, reply.as_bytes(), now);
                    ledger.insert(reply, (clock, 0));
                    continue;
                }
                let expected = ledger.get_mut(&reply).is_some_and(|(issued, answers)| {
                    *answers += 1;
                    max.is_none_or(|max| *answers <= max)
                        && seconds.is_none_or(|seconds| clock - *issued <= seconds)
                });
                prop_assert_eq!(grants.spend(&permissions, reply.as_bytes(), now), expected);
            }
        }
    }

    #[test]
    fn a_flood_of_requests_pushes_out_the_oldest_grants() {
        let (permissions, now) = (responder(None, None), Instant::now());
        let reply = |number: usize| format!("{number:04000}").into_bytes();
        let per_generation = GENERATION_BYTES_MAX / (4000 + GRANT_BYTES);
        let mut grants = ResponseGrants::default();
        (0..3 * per_generation).for_each(|n| grants.note(&permissions, &reply(n), now));
        assert!(!grants.spend(&permissions, &reply(0), now));
        assert!(grants.spend(&permissions, &reply(2 * per_generation), now));
    }

    #[test]
    fn grants_end_with_the_permission_to_answer() {
        let (mut grants, now) = (ResponseGrants::default(), Instant::now());
        grants.note(&responder(None, None), b"inbox", now);
        assert!(!grants.spend(&Permissions::new(PermissionsSpec::default()), b"inbox", now));
    }
}
