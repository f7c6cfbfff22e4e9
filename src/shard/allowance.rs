//! How much output JetStream's deliveries may cause in a turn, before the clients get theirs.
//!
//! Long turns deliver the most, and short ones keep other messages from waiting. So turns are short
//! while the shard carries a little other traffic. Beside much of it they are long anyway.

use std::time::Duration;

use midge_shards::Instant;

const LONG: u64 = 128 * 1024;
/// Also what they get if the clients have just used up the credit again. Otherwise a flood between
/// two shards would starve every consumer.
pub const SHORT: u64 = 32 * 1024;
/// After one message, another is expected for this long.
const EXPECTED_FOR: Duration = Duration::from_millis(10);

pub struct Allowance {
    /// The shard's count of the bytes that it has delivered, after JetStream's last turn.
    delivered: u64,
    short_until: Instant,
}

impl Allowance {
    pub const NEW: Self = Self { delivered: 0, short_until: Instant::ZERO };

    pub fn begin(&mut self, delivered: u64, now: Instant) -> u64 {
        match delivered - self.delivered {
            0 => {}
            1..SHORT => self.short_until = now + EXPECTED_FOR,
            SHORT.. => self.short_until = Instant::ZERO,
        }
        if now < self.short_until { SHORT } else { LONG }
    }

    pub fn end(&mut self, delivered: u64) {
        self.delivered = delivered;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn turns_are_short_only_beside_light_traffic() {
        let (mut allowance, mut delivered) = (Allowance::NEW, 0);
        for (millisecond, others, expected) in [
            (1, 0, LONG),
            (2, 0, LONG),
            (3, 128, SHORT),
            (12, 0, SHORT),
            (13, 0, LONG),
            (14, 1, SHORT),
            (15, SHORT, LONG),
        ] {
            let now = Instant::ZERO + Duration::from_millis(millisecond);
            assert_eq!(allowance.begin(delivered + others, now), expected, "at {millisecond} ms");
            delivered += others + 1000;
            allowance.end(delivered);
        }
    }
}
