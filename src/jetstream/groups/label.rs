//! What a replica is a replica of. Storage keeps it, so it must be readable for ever: the kind
//! (1 byte), the group (8, little-endian) and, for a consumer, its stream's group (8).

use midge_raft::GroupId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label {
    /// The metadata's is drawn at its founding, so those of two clusters never mix.
    pub group: GroupId,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Metadata,
    Stream,
    Consumer { stream: GroupId },
}

impl Label {
    pub fn encode(self) -> Vec<u8> {
        let (kind, stream) = match self.kind {
            Kind::Metadata => (b'M', None),
            Kind::Stream => (b'S', None),
            Kind::Consumer { stream } => (b'C', Some(stream)),
        };
        let groups = [self.group].into_iter().chain(stream);
        [kind].into_iter().chain(groups.flat_map(|group| group.0.to_le_bytes())).collect()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (kind, groups) = bytes.split_first()?;
        let id = |bytes: &[u8; 8]| GroupId(u64::from_le_bytes(*bytes));
        let (group, kind) = match (kind, groups.as_chunks()) {
            (b'M', ([group], [])) => (group, Kind::Metadata),
            (b'S', ([group], [])) => (group, Kind::Stream),
            (b'C', ([group, stream], [])) => (group, Kind::Consumer { stream: id(stream) }),
            _ => return None,
        };
        Some(Self { group: id(group), kind })
    }

    /// As operators see it.
    pub fn name(self) -> String {
        match self.kind {
            Kind::Metadata => "_meta_".into(),
            Kind::Stream => format!("S-{}", self.group),
            Kind::Consumer { .. } => format!("C-{}", self.group),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_keep_their_stored_form() {
        for (kind, bytes) in [
            (Kind::Metadata, &b"M\x01\0\0\0\0\0\0\0"[..]),
            (Kind::Stream, b"S\x01\0\0\0\0\0\0\0"),
            (Kind::Consumer { stream: GroupId(2) }, b"C\x01\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0"),
        ] {
            let label = Label { group: GroupId(1), kind };
            assert_eq!(label.encode(), bytes);
            assert_eq!(Label::decode(bytes), Some(label));
            assert_eq!(Label::decode(&bytes[..bytes.len() - 1]), None);
        }
    }
}
