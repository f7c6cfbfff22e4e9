//! Reply subjects behind the prefix by which an answer finds its way back across a gateway.

pub const MAPPING_MARK: &[u8; 5] = b"_GR_.";
/// With the digests of a cluster and a server.
pub const MAPPING_LEN: usize = "_GR_.cccccc.ssssss.".len();

/// Whether servers made this subject to bring a reply back across a gateway.
#[inline(always)]
pub fn is_mapped(subject: &[u8]) -> bool {
    subject.first_chunk() == Some(MAPPING_MARK)
}

/// The subject without its prefix, if it has one.
#[inline]
pub fn bare(subject: &[u8]) -> &[u8] {
    if is_mapped(subject) && subject.len() > MAPPING_LEN {
        &subject[MAPPING_LEN..]
    } else {
        subject
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_prefix_before_a_subject_is_removed() {
        assert_eq!(bare(b"_GR_.NUmM6c.abcdef.in.box"), b"in.box");
        for subject in ["_GR_.NUmM6c.abcdef.", "_GR_.x", "_GRX.NUmM6c.abcdef.inbox", ""] {
            assert_eq!(bare(subject.as_bytes()), subject.as_bytes());
        }
    }
}
