//! What a subject under `$JS.API` asks for.

use crate::jetstream::API_PREFIX;

/// Whether a subject asks for a [`Verb`]. Pulls and direct gets do not: they have subscribers.
#[inline]
pub fn is_call(subject: &[u8]) -> bool {
    subject.strip_prefix(API_PREFIX).is_some_and(|rest| {
        !rest.starts_with(b"CONSUMER.MSG.")
            && !rest.starts_with(b"DIRECT.")
            && Verb::parse(&String::from_utf8_lossy(subject)).is_some()
    })
}

/// Whether a call is one that a standalone server does not even refuse, but takes for a message.
pub fn is_for_cluster(subject: &[u8]) -> bool {
    let rest = subject.strip_prefix(API_PREFIX).unwrap_or_default();
    [&b"META."[..], b"SERVER.", b"ACCOUNT.STREAM."].iter().any(|start| rest.starts_with(start))
}

/// Whether a call has advisories of its own that say who made it.
pub fn names_its_client(subject: &[u8]) -> bool {
    let rest = subject.strip_prefix(API_PREFIX).unwrap_or_default();
    rest.starts_with(b"STREAM.SNAPSHOT.") || rest.starts_with(b"STREAM.RESTORE.")
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verb {
    AccountInfo,
    /// Deletes the streams of the account with this name. Only the system account may ask.
    AccountPurge(String),
    StreamNames,
    StreamList,
    StreamCreate,
    StreamRestore,
    StreamUpdate,
    StreamDelete,
    /// For a stream that exists, to answer by itself.
    Stream(StreamVerb),
    Operation(Operation),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StreamVerb {
    Info,
    Purge,
    MessageGet,
    MessageDelete,
    Snapshot,
    StepDown,
    Consumer(ConsumerVerb),
}

/// What the leader of a cluster's metadata does for an operator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Operation {
    StepDown,
    RemoveServer,
    RemovePeer,
    /// Each with the name of the stream's account.
    Move(String),
    CancelMove(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ConsumerVerb {
    /// With what the subject says. The old form for durables is `CONSUMER.DURABLE.CREATE`.
    Create {
        name: Option<String>,
        filter: Option<String>,
        is_old_durable: bool,
    },
    Names,
    List,
    Info(String),
    Delete(String),
    Pause(String),
    Reset(String),
    Unpin(String),
    StepDown(String),
}

impl Verb {
    /// Also returns the stream that the subject names, or nothing.
    pub(super) fn parse(subject: &str) -> Option<(Self, &str)> {
        if subject.split('.').any(str::is_empty) {
            return None;
        }
        // The fifth can only be a consumer's filter, which keeps its dots, or an old durable's name.
        let tokens: Vec<_> = subject.get(API_PREFIX.len()..)?.splitn(5, '.').collect();
        match tokens[..] {
            [.., last] if last.contains('.') && tokens[1] != "CREATE" => None,
            ["INFO"] => Some((Self::AccountInfo, "")),
            ["ACCOUNT", "PURGE", account] => Some((Self::AccountPurge(account.into()), "")),
            ["META", "LEADER", "STEPDOWN"] => Some((Self::Operation(Operation::StepDown), "")),
            ["SERVER", "REMOVE"] => Some((Self::Operation(Operation::RemoveServer), "")),
            ["ACCOUNT", "STREAM", "MOVE", account, stream] => {
                Some((Self::Operation(Operation::Move(account.into())), stream))
            }
            ["ACCOUNT", "STREAM", "CANCEL_MOVE", account, stream] => {
                Some((Self::Operation(Operation::CancelMove(account.into())), stream))
            }
            ["STREAM", ref rest @ ..] => Self::of_stream(rest),
            ["CONSUMER", ref rest @ ..] => Self::of_consumer(rest),
            _ => None,
        }
    }

    fn of_stream<'a>(tokens: &[&'a str]) -> Option<(Self, &'a str)> {
        Some(match *tokens {
            ["NAMES"] => (Self::StreamNames, ""),
            ["LIST"] => (Self::StreamList, ""),
            ["CREATE", stream] => (Self::StreamCreate, stream),
            ["UPDATE", stream] => (Self::StreamUpdate, stream),
            ["DELETE", stream] => (Self::StreamDelete, stream),
            ["INFO", stream] => (Self::Stream(StreamVerb::Info), stream),
            ["PURGE", stream] => (Self::Stream(StreamVerb::Purge), stream),
            ["MSG", "GET", stream] => (Self::Stream(StreamVerb::MessageGet), stream),
            ["MSG", "DELETE", stream] => (Self::Stream(StreamVerb::MessageDelete), stream),
            ["SNAPSHOT", stream] => (Self::Stream(StreamVerb::Snapshot), stream),
            ["RESTORE", stream] => (Self::StreamRestore, stream),
            ["PEER", "REMOVE", stream] => (Self::Operation(Operation::RemovePeer), stream),
            ["LEADER", "STEPDOWN", stream] => (Self::Stream(StreamVerb::StepDown), stream),
            _ => return None,
        })
    }

    fn of_consumer<'a>(tokens: &[&'a str]) -> Option<(Self, &'a str)> {
        let ask = |verb| Self::Stream(StreamVerb::Consumer(verb));
        let create = |name: Option<&str>, filter: Option<&str>, is_old_durable| {
            let (name, filter) = (name.map(Into::into), filter.map(Into::into));
            ask(ConsumerVerb::Create { name, filter, is_old_durable })
        };
        Some(match *tokens {
            ["CREATE", stream] => (create(None, None, false), stream),
            ["CREATE", stream, name] => (create(Some(name), None, false), stream),
            ["CREATE", stream, name, filter] => (create(Some(name), Some(filter), false), stream),
            ["DURABLE", "CREATE", stream, name] => (create(Some(name), None, true), stream),
            ["NAMES", stream] => (ask(ConsumerVerb::Names), stream),
            ["LIST", stream] => (ask(ConsumerVerb::List), stream),
            ["INFO", stream, name] => (ask(ConsumerVerb::Info(name.into())), stream),
            ["DELETE", stream, name] => (ask(ConsumerVerb::Delete(name.into())), stream),
            ["PAUSE", stream, name] => (ask(ConsumerVerb::Pause(name.into())), stream),
            ["RESET", stream, name] => (ask(ConsumerVerb::Reset(name.into())), stream),
            ["UNPIN", stream, name] => (ask(ConsumerVerb::Unpin(name.into())), stream),
            ["LEADER", "STEPDOWN", stream, name] => {
                (ask(ConsumerVerb::StepDown(name.into())), stream)
            }
            _ => return None,
        })
    }

    pub fn needs_cluster(&self) -> bool {
        matches!(
            self,
            Self::Operation(_)
                | Self::Stream(
                    StreamVerb::StepDown | StreamVerb::Consumer(ConsumerVerb::StepDown(_))
                )
        )
    }

    /// What stands before `_response` in its answer's `type`.
    pub(super) fn response(&self) -> &'static str {
        match self {
            Self::AccountInfo => "account_info",
            Self::AccountPurge(_) => "account_purge",
            Self::StreamNames => "stream_names",
            Self::StreamList => "stream_list",
            Self::StreamCreate => "stream_create",
            Self::StreamUpdate => "stream_update",
            Self::StreamDelete => "stream_delete",
            Self::Stream(StreamVerb::Info) => "stream_info",
            Self::Stream(StreamVerb::Purge) => "stream_purge",
            Self::Stream(StreamVerb::MessageGet) => "stream_msg_get",
            Self::Stream(StreamVerb::MessageDelete) => "stream_msg_delete",
            Self::Stream(StreamVerb::StepDown) => "stream_leader_stepdown",
            Self::Stream(StreamVerb::Consumer(verb)) => match verb {
                ConsumerVerb::Create { .. } => "consumer_create",
                ConsumerVerb::Names => "consumer_names",
                ConsumerVerb::List => "consumer_list",
                ConsumerVerb::Info(_) => "consumer_info",
                ConsumerVerb::Delete(_) => "consumer_delete",
                ConsumerVerb::Pause(_) => "consumer_pause",
                ConsumerVerb::Reset(_) => "consumer_reset",
                ConsumerVerb::Unpin(_) => "consumer_unpin",
                ConsumerVerb::StepDown(_) => "consumer_leader_stepdown",
            },
            Self::Operation(operation) => match operation {
                Operation::StepDown => "meta_leader_stepdown",
                Operation::RemoveServer => "meta_server_remove",
                Operation::RemovePeer => "stream_remove_peer",
                Operation::Move(_) | Operation::CancelMove(_) => "stream_update",
            },
            Self::Stream(StreamVerb::Snapshot) => "stream_snapshot",
            Self::StreamRestore => "stream_restore",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_verbs_are_calls() {
        for (rest, is_one) in [
            ("INFO", true),
            ("STREAM.MSG.GET.S", true),
            ("CONSUMER.DURABLE.CREATE.S.c", true),
            ("CONSUMER.CREATE.S.c.a.*.>", true),
            ("CONSUMER.MSG.NEXT.S.c", false),
            ("DIRECT.GET.S", false),
            ("CONSUMER.DURABLE.CREATE.S.c.d", false),
            ("CONSUMER.CREATE.S.c.a..b", false),
            ("STREAM.CREATE.S.a.b.c", false),
            ("STREAM.INFO.S.T", false),
            ("STREAM.INFO.", false),
            ("STREAM", false),
            ("", false),
        ] {
            assert_eq!(is_call(format!("$JS.API.{rest}").as_bytes()), is_one, "{rest}");
        }
        assert!(!is_call(b"$JS.ACK.INFO"));
    }

    #[test]
    fn a_filter_keeps_its_dots() {
        let (name, filter) = (Some("c".into()), Some("a.*.>".into()));
        let create = ConsumerVerb::Create { name, filter, is_old_durable: false };
        let verb = Verb::Stream(StreamVerb::Consumer(create));
        assert_eq!(Verb::parse("$JS.API.CONSUMER.CREATE.S.c.a.*.>"), Some((verb, "S")));
    }
}
