//! What JetStream announces in an account, under `$JS.EVENT`.

use serde::Serialize;

use super::Moment;
use crate::accounts::AccountId;
use crate::jetstream::Want;
use crate::jetstream::context::World;
use crate::protocol::Message;

/// As long as nats-server's, which are NUIDs.
const ID_LEN: usize = 22;

#[derive(Serialize)]
struct Advisory<'a, T> {
    #[serde(rename = "type")]
    kind: &'a str,
    id: String,
    timestamp: Moment,
    #[serde(flatten)]
    fields: T,
    #[serde(skip_serializing_if = "str::is_empty")]
    domain: &'a str,
}

/// Does nothing if nobody listens.
pub fn advise(
    world: &mut World,
    account: AccountId,
    subject: &str,
    kind: &str,
    fields: impl Serialize,
) {
    let subject = subject.as_bytes();
    if world.host.has_interest(account, subject, Want::Any) {
        let id = (0..ID_LEN).map(|_| world.random.alphanumeric()).collect();
        let advisory =
            Advisory { kind, id, timestamp: world.time.into(), fields, domain: world.domain };
        let body = &serde_json::to_vec(&advisory).expect("it is plain data");
        world.host.announce(account, &Message { subject, body, ..Message::default() });
    }
}
