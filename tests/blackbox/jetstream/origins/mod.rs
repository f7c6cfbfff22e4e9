//! Mirrors and sources.

mod copies;
mod durable;
mod faults;
mod links;
mod stand_in;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::Api;
use crate::support::poll;

impl Api {
    /// Waits for the stream's info to satisfy `holds`, and returns it.
    #[track_caller]
    fn expect_stream(&mut self, stream: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let mut last = Value::Null;
        poll(&format!("a change in {stream}"), || {
            let info = self.call(&format!("STREAM.INFO.{stream}"), Value::Null);
            let errors = [&info["error"], &info["mirror"]["error"], &info["sources"][0]["error"]];
            let gist = json!([info["state"], errors]);
            if std::mem::replace(&mut last, gist) != last {
                eprintln!("{stream} has {last}");
            }
            holds(&info).then_some(info)
        })
    }

    /// Waits for the stream to get that far, and no further.
    #[track_caller]
    fn expect_last(&mut self, stream: &str, seq: u64) -> Value {
        let info = self.expect_stream(stream, |it| it["state"]["last_seq"].as_u64() >= Some(seq));
        assert_eq!(info["state"]["last_seq"], seq, "{info}");
        info
    }

    #[track_caller]
    fn expect_empty(&mut self, stream: &str) {
        self.expect_stream(stream, |info| info["state"]["messages"] == 0);
    }

    #[track_caller]
    fn expect_consumers(&mut self, stream: &str, count: usize) {
        self.expect_stream(stream, |info| info["state"]["consumer_count"] == count);
    }

    /// Publishes on each of the subjects, with the subject as the payload.
    #[track_caller]
    fn send_names(&mut self, subjects: &str) {
        for subject in subjects.split(' ') {
            let ack = self.publish(subject, &[], subject);
            assert!(ack.get("error").is_none(), "{ack}");
        }
    }

    /// Publishes these numbers, padded to `size`, a hundred at a time.
    #[track_caller]
    fn count(&mut self, subject: &str, numbers: impl Iterator<Item = u64>, size: usize) {
        for numbers in Vec::from_iter(numbers).chunks(100) {
            for digits in numbers.iter().map(u64::to_string) {
                self.send(subject, &[], "0".repeat(size.saturating_sub(digits.len())) + &digits);
            }
            for _ in numbers {
                let ack = self.json();
                assert!(ack.get("error").is_none(), "{ack}");
            }
        }
    }

    /// All of a stream's messages, as `STREAM.MSG.GET` gives them.
    #[track_caller]
    fn stored(&mut self, stream: &str) -> Vec<Value> {
        let mut messages = Vec::<Value>::new();
        loop {
            let seq = messages.last().map_or(1, |last| last["seq"].as_u64().unwrap() + 1);
            let request = json!({"seq": seq, "next_by_subj": ">"});
            match self.call(&format!("STREAM.MSG.GET.{stream}"), request) {
                mut answer if answer["error"].is_null() => messages.push(answer["message"].take()),
                refusal => {
                    super::assert_error(&refusal, 10037);
                    return messages;
                }
            }
        }
    }

    /// For each message its sequence, its subject, and its headers without `Nats-`.
    #[track_caller]
    fn gists(&mut self, stream: &str) -> Vec<String> {
        let gist = |message: Value| {
            let headers = decoded(&message["hdrs"]).replace("Nats-", "");
            let headers = headers.split("\r\n").skip(1).filter(|line| !line.is_empty());
            let place = format!("{} {}", message["seq"], message["subject"].as_str().unwrap());
            [&*place].into_iter().chain(headers).collect::<Vec<_>>().join(", ")
        };
        self.stored(stream).into_iter().map(gist).collect()
    }

    /// The payloads that [`Api::count`] made, in the stream's order.
    #[track_caller]
    fn numbers(&mut self, stream: &str) -> Vec<u64> {
        self.stored(stream).iter().map(|it| decoded(&it["data"]).parse().unwrap()).collect()
    }

    #[track_caller]
    fn change(&mut self, stream: &str, changes: Value) {
        let mut config = self.ok(&format!("STREAM.INFO.{stream}"), Value::Null)["config"].take();
        config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        self.ok(&format!("STREAM.UPDATE.{stream}"), config);
    }
}

fn decoded(field: &Value) -> String {
    String::from_utf8(BASE64_STANDARD.decode(field.as_str().unwrap_or_default()).unwrap()).unwrap()
}
