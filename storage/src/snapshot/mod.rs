//! Snapshots of replicas, part by part.

use crate::log::Part;
use crate::store::{Applier, Stream};
use crate::{Observer, StreamKey};

/// Applies a part that has been written. False if it has to be applied again, before anything else.
pub(crate) fn absorb(
    _stream: &mut Stream,
    _key: StreamKey,
    _part: &Part,
    _applier: &mut Applier<impl Observer>,
) -> bool {
    todo!()
}
