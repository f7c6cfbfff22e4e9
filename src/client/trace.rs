//! The protocol trace of `-V`, in nats-server's form.

use tracing::trace;

use super::Client;
use crate::options::LogOptions;
use crate::protocol::{Message, Op, Quoted};

pub fn outbound(client: &Client, line: &[u8]) {
    trace!("{client} - ->> [{}]", String::from_utf8_lossy(line).trim_end());
}

pub fn inbound(client: &Client, op: &Op, options: &LogOptions) {
    let text = String::from_utf8_lossy;
    let line = match *op {
        Op::Publish(message) => return publish(client, &message, options),
        Op::Subscribe { subject, queue: None, sid } => {
            format!("SUB {} {}", text(subject), text(sid))
        }
        Op::Subscribe { subject, queue: Some(queue), sid } => {
            format!("SUB {} {} {}", text(subject), text(queue), text(sid))
        }
        Op::Unsubscribe { sid, max: 0 } => format!("UNSUB {}", text(sid)),
        Op::Unsubscribe { sid, max } => format!("UNSUB {} {max}", text(sid)),
        Op::Ping => "PING".into(),
        Op::Pong => "PONG".into(),
        // CONNECT is traced once it has been parsed, as its raw text holds secrets.
        Op::Connect(_) | Op::Info(_) | Op::Ok | Op::Err(_) => return,
    };
    trace!("{client} - <<- [{line}]");
}

pub fn connect(client: &Client) {
    let json = serde_json::to_string(&client.connect).expect("its fields are all valid JSON");
    trace!("{client} - <<- [CONNECT {json}]");
}

fn publish(client: &Client, message: &Message, options: &LogOptions) {
    let Message { subject, reply, body, headers_len, .. } = *message;
    let mut words = vec![if headers_len == 0 { "PUB" } else { "HPUB" }.into()];
    let names = [subject, reply].into_iter().filter(|name| !name.is_empty());
    words.extend(names.map(|name| String::from_utf8_lossy(name).into_owned()));
    words.extend((headers_len > 0).then(|| headers_len.to_string()));
    trace!("{client} - <<- [{} {}]", words.join(" "), body.len());
    payload(client, message, options);
}

pub fn payload(client: &Client, message: &Message, options: &LogOptions) {
    if let Some(shown) = message.traced(options.trace_headers_only, options.max_traced_msg_len) {
        trace!("{client} - <<- MSG_PAYLOAD: [{}]", Quoted::from(&shown[..]));
    }
}
