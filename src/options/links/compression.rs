//! A link's `compression`: a switch, a mode, or a block with both a mode and thresholds.

use std::time::Duration;

use midge_conf::Data;

use crate::options::error::Problem;
use crate::options::links::spec::{Compression, Leaves, Level};
use crate::options::reader::{Field, Key, key, set};

/// One for each level.
const THRESHOLDS_MAX: usize = 4;

#[derive(Default)]
struct Block {
    mode: String,
    thresholds: Vec<Duration>,
}

const KEYS: &[Key<Block>] = &[
    key(&["mode"], |b, f| set(&mut b.mode, f.expect_string()?.into())),
    key(&["rtt_thresholds", "thresholds", "rtts", "rtt"], |b, f| {
        let is_negative = |it: &Field| it.expect_string().is_ok_and(|text| text.starts_with('-'));
        let read =
            |it: &mut Field| if is_negative(it) { Ok(Duration::ZERO) } else { it.duration() };
        set(&mut b.thresholds, f.array(read)?)
    }),
];

/// The mode for leaves, by default and when it is just switched on.
pub(super) fn automatic() -> Compression {
    Leaves::default().compression
}

/// `on` is what switching it on means. `None` leaves the default.
pub(super) fn read(field: &mut Field, on: Compression) -> Result<Option<Compression>, Problem> {
    let mut block = Block::default();
    match &field.value.data {
        Data::Bool(is_on) => block.mode = is_on.to_string(),
        Data::String(mode) => block.mode.clone_from(mode),
        Data::Map(_) => field.whole_block(KEYS, &mut block)?,
        _ => return Err(field.wrong_type("true, false, a mode or a block")),
    }
    let mode = match block.mode.to_ascii_lowercase().as_str() {
        "" => None,
        "on" | "enabled" | "true" => Some(on),
        "off" | "disabled" | "false" | "not supported" | "not_supported" => Some(Compression::Off),
        "accept" => Some(Compression::Accept),
        "s2_auto" | "auto" => Some(automatic()),
        "s2_fast" | "fast" => Some(Compression::Fixed(Level::Fast)),
        "s2_better" | "better" => Some(Compression::Fixed(Level::Better)),
        "s2_best" | "best" => Some(Compression::Fixed(Level::Best)),
        _ => {
            let complaint = "must be off, accept, s2_auto, s2_fast, s2_better or s2_best";
            return Err(field.invalid(complaint).for_start());
        }
    };
    match mode {
        _ if block.thresholds.is_empty() => Ok(mode),
        Some(Compression::Auto(_)) => match thresholds(block.thresholds) {
            Ok(thresholds) => Ok(Some(Compression::Auto(thresholds))),
            Err(complaint) => Err(field.invalid(complaint).for_start()),
        },
        _ => {
            field.advise("has rtt_thresholds, which have no effect unless its mode is s2_auto");
            Ok(mode)
        }
    }
}

fn thresholds(mut given: Vec<Duration>) -> Result<Vec<Duration>, &'static str> {
    while given.pop_if(|last| last.is_zero()).is_some() {}
    if !(1..=THRESHOLDS_MAX).contains(&given.len()) {
        Err("needs from one to four rtt_thresholds")
    } else if !given.iter().filter(|threshold| !threshold.is_zero()).is_sorted() {
        Err("needs its rtt_thresholds in ascending order")
    } else {
        Ok(given)
    }
}
