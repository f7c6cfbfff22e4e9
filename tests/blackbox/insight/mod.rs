//! `/metrics`, `/warnz` and the live page.

mod metrics;
mod page;
mod warnings;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::{Connection, Server, get};

const JETSTREAM: &str = "jetstream { store_dir: store }\n";

/// The value of each series, by its name and labels as they are written.
struct Metrics(BTreeMap<String, f64>);

impl Metrics {
    #[track_caller]
    fn of(server: &Server, query: &str) -> Self {
        let response = get(server.monitor_address(), &format!("/metrics?{query}"));
        assert_eq!(response.status, 200, "{response:?}");
        let mut all = BTreeMap::new();
        for line in response.body.split_terminator('\n').filter(|line| !line.starts_with('#')) {
            let (series, value) = line.rsplit_once(' ').expect(line);
            assert_eq!(all.insert(series.into(), value.parse().expect(line)), None, "{line}");
        }
        Self(all)
    }

    #[track_caller]
    fn get(&self, series: &str) -> f64 {
        *self.0.get(series).unwrap_or_else(|| panic!("no {series} in {:#?}", self.0))
    }

    fn family(&self, name: &str) -> Vec<(&str, f64)> {
        let all = self.0.iter().map(|(series, value)| (&**series, *value));
        all.filter(|(series, _)| series.split('{').next() == Some(name)).collect()
    }

    /// `prefix` and `labels` go around each name.
    #[track_caller]
    fn expect(&self, prefix: &str, labels: &str, expected: &[(&str, u32)]) {
        for &(name, value) in expected {
            let series = format!("{prefix}{name}{labels}");
            assert_eq!(self.get(&series), f64::from(value), "{series}");
        }
    }
}

/// Makes one request at a time.
struct Caller(Connection);

impl Caller {
    #[track_caller]
    fn over(mut connection: Connection) -> Self {
        connection.send("SUB answers 1\r\n").sync();
        Self(connection)
    }

    #[track_caller]
    fn send(&mut self, subject: &str, body: &str) -> &mut Connection {
        self.0.send(format!("PUB {subject} answers {}\r\n{body}\r\n", body.len()))
    }

    /// For one that must succeed.
    #[track_caller]
    fn ask(&mut self, subject: &str, body: Value) -> Value {
        let answer = self.send(subject, &body.to_string()).message();
        let answer: Value = serde_json::from_slice(&answer.payload).expect(subject);
        assert!(answer.get("error").is_none(), "{subject}: {answer}");
        answer
    }

    /// Its subject is its name.
    #[track_caller]
    fn add_stream(&mut self, name: &str, mut config: Value) {
        config["name"] = name.into();
        self.ask(&format!("$JS.API.STREAM.CREATE.{name}"), config);
    }

    #[track_caller]
    fn add_consumer(&mut self, stream: &str, name: &str, max_ack_pending: u32) {
        let config = json!({
            "durable_name": name, "ack_policy": "explicit", "max_ack_pending": max_ack_pending,
            "ack_wait": 3_600_000_000_000_u64,
        });
        let request = json!({"stream_name": stream, "config": config});
        self.ask(&format!("$JS.API.CONSUMER.CREATE.{stream}.{name}"), request);
    }

    #[track_caller]
    fn store(&mut self, stream: &str, count: usize) {
        for _ in 0..count {
            self.ask(stream, json!(0));
        }
    }

    /// Returns the subject for its ack.
    #[track_caller]
    fn pull(&mut self, stream: &str, consumer: &str) -> String {
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer}");
        self.send(&subject, "1").message().reply.expect("a message")
    }

    #[track_caller]
    fn ack(&mut self, subject: &str) {
        self.send(subject, "+ACK").message();
    }
}
