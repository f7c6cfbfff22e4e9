//! The protocol trace of `-V`, in nats-server's form.

use serde_json::Value;
use tracing::trace;

use super::Connection;
use crate::options::LogOptions;
use crate::protocol::Quoted;
use crate::protocol::link::Op;

/// A field whose name holds one of these is not shown. A user may be a token, by mistake.
const SECRETS: [&str; 6] = ["pass", "token", "user", "sig", "jwt", "seed"];

pub fn outbound(connection: &Connection, line: &[u8]) {
    trace!("{connection} - ->> [{}]", text(line));
}

pub fn outbound_json(connection: &Connection, verb: &str, json: &[u8]) {
    trace!("{connection} - ->> [{verb} {}]", without_secrets(json));
}

/// `raw` is the operation as it came.
pub fn inbound(connection: &Connection, op: &Op, raw: &[u8], options: &LogOptions) {
    let line = match op {
        Op::Info(json) => format!("INFO {}", without_secrets(json)),
        Op::Connect(json) => format!("CONNECT {}", without_secrets(json)),
        _ => text(raw.split(|&byte| byte == b'\n').next().unwrap_or_default()),
    };
    trace!("{connection} - <<- [{line}]");
    if let Op::Message(frame) = op
        && let Some(shown) =
            frame.message.traced(options.trace_headers_only, options.max_traced_msg_len)
    {
        trace!("{connection} - <<- MSG_PAYLOAD: [{}]", Quoted::from(&shown[..]));
    }
}

fn text(line: &[u8]) -> String {
    String::from_utf8_lossy(line.trim_ascii_end()).replace(char::is_control, "?")
}

fn without_secrets(json: &[u8]) -> String {
    let Ok(Value::Object(mut fields)) = serde_json::from_slice(json) else {
        return "[MALFORMED]".into();
    };
    for (name, value) in &mut fields {
        let name = name.to_lowercase();
        // A peer's URL could have credentials in it.
        if SECRETS.iter().any(|secret| name.contains(secret)) || value.to_string().contains('@') {
            *value = "[REDACTED]".into();
        }
    }
    Value::Object(fields).to_string()
}
