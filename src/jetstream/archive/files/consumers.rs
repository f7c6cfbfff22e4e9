//! `obs/NAME/meta.inf` and `o.dat`: a consumer's configuration and its state.

use crate::jetstream::api::{Moment, decode_beside};
use crate::jetstream::archive::Item;
use crate::jetstream::archive::cursor::Cursor;
use crate::jetstream::archive::flaw::{Flaw, require};
use crate::jetstream::consumer::portable::{Pair, Portable, Progress, Sent};

const MAGIC_AND_VERSION: [u8; 2] = [22, 2];
const SECOND: i64 = 1_000_000_000;

/// `state` is empty if the consumer has never written one.
pub fn consumer(name: &str, config: &[u8], state: &[u8]) -> Result<Item<'static>, Flaw> {
    let refusal = |why: String| Flaw::Consumer(name.into(), why);
    let (config, created): (_, Moment) = decode_beside(config, true, "Created")
        .map_err(|error| refusal(error.description.into()))?;
    let progress = match state {
        [] => Progress::default(),
        _ => progress(Cursor(state)).map_err(|flaw| refusal(format!("in its state, {flaw}")))?,
    };
    let created = Some(created).filter(|time| *time != Moment::default());
    Ok(Item::Consumer(Portable::new(name, config, progress, created).into()))
}

/// Sequences in its lists count from the ack floor, and wrap if they are below it.
fn progress(mut input: Cursor) -> Result<Progress, Flaw> {
    require(input.array()? == MAGIC_AND_VERSION, "the version is unknown")?;
    let mut pair = || -> Result<_, Flaw> {
        Ok(Pair { consumer_seq: input.number()?, stream_seq: input.number()? })
    };
    let (ack_floor, delivered) = (pair()?, pair()?);
    let mut progress = Progress { delivered, ack_floor, ..Progress::default() };
    let pending = input.number()?;
    let written_at = if pending > 0 { input.signed()? } else { 0 };
    for _ in 0..pending {
        let seq = ack_floor.stream_seq.wrapping_add(input.number()?);
        let sequence = ack_floor.consumer_seq.wrapping_add(input.number()?);
        let timestamp = written_at.saturating_sub(input.signed()?).saturating_mul(SECOND);
        progress.pending.insert(seq, Sent { sequence, timestamp });
    }
    for _ in 0..input.number()? {
        let seq = ack_floor.stream_seq.wrapping_add(input.number()?);
        progress.redelivered.insert(seq, input.number()?);
    }
    Ok(progress)
}
