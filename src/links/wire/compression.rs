//! Whether a link is compressed, and how hard.

use std::time::Duration;

use crate::options::links::spec::{Compression, Level};
use crate::protocol::Quoted;
use crate::transport::s2::Effort;

const LEVELS: [Level; 4] = [Level::Uncompressed, Level::Fast, Level::Better, Level::Best];

/// All that a compressed link keeps.
pub struct Codec {
    mode: Compression,
    pub level: Level,
}

impl Codec {
    pub fn new(mode: Compression, round_trip: Duration) -> Self {
        Self { level: mode.level(round_trip), mode }
    }

    pub fn follow(&mut self, round_trip: Duration) {
        self.level = self.mode.level(round_trip);
    }
}

impl Compression {
    /// As INFO spells it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::Accept => "accept",
            Self::Fixed(level) => level.name(),
            Self::Auto(_) => "s2_auto",
        }
    }

    /// The mode that we write in, if the link is to be compressed.
    pub(super) fn agree_with(&self, theirs: &str) -> Result<Option<Self>, String> {
        let their_level =
            match theirs {
                _ if !self.is_used_with(theirs) => return Ok(None),
                "accept" => None,
                "s2_auto" => Some(Level::Fast),
                _ => Some(LEVELS.into_iter().find(|level| level.name() == theirs).ok_or_else(
                    || format!("unsupported compression mode {}", Quoted::from(theirs.as_bytes())),
                )?),
            };
        Ok(if *self == Self::Accept { their_level.map(Self::Fixed) } else { Some(self.clone()) })
    }

    fn level(&self, round_trip: Duration) -> Level {
        match self {
            Self::Off | Self::Accept => Level::Uncompressed,
            Self::Fixed(level) => *level,
            Self::Auto(longest) => {
                let fitting = longest.iter().position(|&it| !it.is_zero() && round_trip <= it);
                // Past the end of a list that stops short of the best level, its last one stays.
                let beyond = if longest.len() < 3 { longest.len().saturating_sub(1) } else { 3 };
                LEVELS[fitting.unwrap_or(beyond).min(3)]
            }
        }
    }
}

impl Level {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Uncompressed => "s2_uncompressed",
            Self::Fast => "s2_fast",
            Self::Better => "s2_better",
            Self::Best => "s2_best",
        }
    }

    pub(super) fn effort(self) -> Effort {
        match self {
            Self::Uncompressed => Effort::None,
            Self::Fast => Effort::Fast,
            Self::Better => Effort::Better,
            Self::Best => Effort::Best,
        }
    }

    /// What a link may pack in one turn, so that the shard's other connections get theirs.
    pub(super) fn bytes_per_turn(self) -> usize {
        match self {
            Self::Uncompressed => usize::MAX,
            Self::Fast => 512 * 1024,
            Self::Better => 128 * 1024,
            // A whole block: with half of one it packs worse than the fast level.
            Self::Best => 64 * 1024,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn auto(millis: &[u64]) -> Compression {
        Compression::Auto(millis.iter().copied().map(Duration::from_millis).collect())
    }

    #[test]
    fn each_side_writes_at_its_own_level_or_else_at_its_peers() {
        let best = Compression::Fixed(Level::Best);
        for (ours, theirs, agreed) in [
            (Compression::Off, "s2_fast", None),
            (best.clone(), "off", None),
            (best.clone(), "", None),
            (Compression::Accept, "accept", None),
            (Compression::Accept, "s2_better", Some("s2_better")),
            (Compression::Accept, "s2_auto", Some("s2_fast")),
            (best.clone(), "s2_fast", Some("s2_best")),
            (auto(&[10]), "accept", Some("s2_auto")),
        ] {
            assert_eq!(ours.agree_with(theirs).unwrap().map(|mode| mode.name()), agreed);
        }
        assert_eq!(best.agree_with("zip").unwrap_err(), r#"unsupported compression mode "zip""#);
    }

    #[test]
    fn auto_follows_the_round_trip() {
        for (longest, millis, level) in [
            (&[10, 50, 100][..], 0, Level::Uncompressed),
            (&[10, 50, 100], 10, Level::Uncompressed),
            (&[10, 50, 100], 11, Level::Fast),
            (&[10, 50, 100], 100, Level::Better),
            (&[10, 50, 100], 101, Level::Best),
            (&[0, 0, 100], 0, Level::Better),
            (&[10, 50], 900, Level::Fast),
        ] {
            assert_eq!(auto(longest).level(Duration::from_millis(millis)), level);
        }
    }
}
