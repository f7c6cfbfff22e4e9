//! The streams that last the whole run, and messages that show any change.

use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stream {
    /// With three replicas.
    Log3,
    /// With five, and compressed.
    Log5,
    /// Of `Log3`.
    Mirror,
    /// A bucket, whose gets go to its leader.
    Keys,
    /// A work queue, with the consumer [`WORKERS`].
    Jobs,
}

pub const WORKERS: &str = "workers";
const SUBJECTS: u64 = 4;
const KEY_HISTORY: u64 = 64;

/// Names a message. It decides the payload and the last token of the subject.
pub type Id = u64;

/// How many messages the logs keep: few enough to reach that early in the run.
#[derive(Clone, Copy, Debug)]
pub struct Retention(u64);

impl Retention {
    pub fn for_run_of(length: Duration) -> Self {
        Self((length.as_secs() * 4).clamp(300, 3000))
    }

    /// So many of its newest sequences are sure to be there.
    pub fn of(self, stream: Stream) -> u64 {
        if stream == Stream::Keys { KEY_HISTORY } else { self.0 }
    }
}

impl Stream {
    pub const ALL: [Self; 5] = [Self::Log3, Self::Log5, Self::Mirror, Self::Keys, Self::Jobs];

    pub fn name(self) -> &'static str {
        match self {
            Self::Log3 => "LOG3",
            Self::Log5 => "LOG5",
            Self::Mirror => "MIRROR",
            Self::Keys => "KV_keys",
            Self::Jobs => "JOBS",
        }
    }

    pub fn replicas(self) -> usize {
        if self == Self::Log5 { 5 } else { 3 }
    }

    /// The stream to which its messages were published.
    pub fn origin(self) -> Self {
        if self == Self::Mirror { Self::Log3 } else { self }
    }

    pub fn subject(self, id: Id) -> String {
        format!("{}.{}", self.prefix(), key_of(id))
    }

    pub fn config(self, retention: Retention) -> Value {
        let (subjects, kept) = ([format!("{}.*", self.prefix())], retention.of(self));
        let mut config = match self {
            Self::Log3 => json!({"subjects": subjects, "max_msgs": kept}),
            Self::Log5 => json!({"subjects": subjects, "max_msgs": kept, "compression": "s2"}),
            Self::Mirror => json!({"mirror": {"name": self.origin().name()}, "max_msgs": kept}),
            Self::Keys => json!({"subjects": subjects, "max_msgs_per_subject": kept}),
            Self::Jobs => json!({"subjects": subjects, "retention": "workqueue"}),
        };
        config["name"] = self.name().into();
        config["num_replicas"] = self.replicas().into();
        config["allow_direct"] = matches!(self, Self::Log3 | Self::Log5 | Self::Mirror).into();
        config
    }

    /// `None` unless this is exactly a message of ours.
    pub fn identify(self, subject: &str, body: &[u8]) -> Option<Id> {
        identify(body).filter(|&id| subject == self.subject(id))
    }

    fn prefix(self) -> &'static str {
        match self {
            Self::Log3 | Self::Mirror => "log3",
            Self::Log5 => "log5",
            Self::Keys => "$KV.keys",
            Self::Jobs => "jobs",
        }
    }
}

pub fn key_of(id: Id) -> u64 {
    id % SUBJECTS
}

/// The id, and noise that repeats, so that it can be compressed. A few span several runs of a block.
pub fn payload(id: Id) -> Vec<u8> {
    let mut random = Rng::with_seed(id);
    let mut noise = [0; 64];
    random.fill(&mut noise);
    let most = if random.u8(..50) == 0 { 600 } else { 30 };
    [&id.to_le_bytes()[..], &noise.repeat(random.usize(1..most))].concat()
}

pub fn identify(body: &[u8]) -> Option<Id> {
    Some(Id::from_le_bytes(*body.first_chunk()?)).filter(|&id| body == payload(id))
}

#[test]
fn any_change_to_a_message_shows() {
    let (subject, body) = (Stream::Log3.subject(7), payload(7));
    assert_eq!(Stream::Mirror.identify(&subject, &body), Some(7));
    assert_eq!(Stream::Log3.identify(&Stream::Log3.subject(8), &body), None);
    assert_eq!(identify(&body[..body.len() - 64]), None);
    for at in 0..body.len() {
        let mut flipped = body.clone();
        flipped[at] ^= 1 << (at % 8);
        assert_eq!(identify(&flipped), None, "at {at}");
    }
}
