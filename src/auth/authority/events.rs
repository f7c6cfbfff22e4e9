//! Tells an account of a login that failed. The system account hears of it from the shard.

use serde_json::{Value, json};

use super::Now;
use super::case::Case;
use crate::protocol::ClientInfo;
use crate::system::{DISCONNECT_EVENT, Traffic};

pub const AUTH_ERROR_SUBJECT: &[u8] = b"$SYS.ACCOUNT.CLIENT.AUTH.ERR";

pub fn auth_error(case: &Case, account: &str, reason: &str, now: Now) -> Value {
    let login = &case.login;
    let client = ClientInfo {
        start: case.start.to_string(),
        stop: now.wall.to_string(),
        host: case.address().to_string(),
        id: login.cid,
        acc: account.into(),
        user: case.who.name().into(),
        name: login.name.clone(),
        lang: login.lang.clone(),
        ver: login.version.clone(),
        kind: case.kind().0.into(),
        client_type: case.kind().1.into(),
        ..ClientInfo::default()
    };
    json!({
        "type": DISCONNECT_EVENT,
        "id": std::iter::repeat_with(fastrand::alphanumeric).take(22).collect::<String>(),
        "timestamp": now.wall.to_string(),
        "client": client,
        "sent": Traffic::default(),
        "received": Traffic::default(),
        "reason": reason,
    })
}
