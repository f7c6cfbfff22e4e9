//! The kinds of warning, and what to do about each.

pub struct Kind {
    pub name: &'static str,
    pub advice: &'static str,
}

pub const UNHEALTHY: Kind = Kind {
    name: "unhealthy",
    advice: "/healthz fails for as long as this lasts. The log has the cause.",
};
pub const PEER_OFFLINE: Kind = Kind {
    name: "peer_offline",
    advice: "Start it again before another server stops, or remove it from the cluster for good.",
};
pub const LINK_MISSING: Kind = Kind {
    name: "link_missing",
    advice: "Check that the other server runs and can be reached. The log says why dialling fails.",
};
pub const FREQUENT_ELECTIONS: Kind = Kind {
    name: "frequent_elections",
    advice: "Look for a lossy network, slow flushes, or a server that restarts or lacks CPU.",
};
pub const DESCRIPTORS_LOW: Kind = Kind {
    name: "descriptors_low",
    advice: "Raise the limit on open files, or find who leaks connections in /connz.",
};
pub const NEAR_MAX_PENDING: Kind = Kind {
    name: "near_max_pending",
    advice: "It is cut off at the limit. Make it read faster, or share its work in a queue group.",
};
pub const CONSUMER_STALLED: Kind = Kind {
    name: "consumer_stalled",
    advice: "Nothing new is delivered until an ack comes. Check that its workers run, and ack.",
};
pub const STREAM_WITHOUT_CONSUMERS: Kind = Kind {
    name: "stream_without_consumers",
    advice: "Add a consumer before publishing, or give the stream limits retention.",
};
pub const STREAM_HELD_BACK: Kind = Kind {
    name: "stream_held_back",
    advice: "Get that consumer going, or delete it if it is abandoned.",
};
pub const HOT_SHARD: Kind = Kind {
    name: "hot_shard",
    advice: "A connection or a stream runs on one core. Spread the busiest over several.",
};
pub const NO_INTEREST: Kind = Kind {
    name: "no_interest",
    advice: "Look for a misspelt subject, the wrong account, or a subscriber that is down.",
};
