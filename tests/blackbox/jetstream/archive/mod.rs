//! Backups and stores, on their way between midge and nats-server.
//!
//! nats-server's are made here, by the real one.

mod backups;
mod crossing;
mod import;
mod manual;
mod refusals;
mod sample;

use serde_json::{Value, json};

use super::{Api, ENABLED};
use crate::support::replicated::replicas;
use crate::support::{Finished, Kind, Launch, Message, Process, Server, isolated, tool};

const CHUNKS: &str = "chunks";

#[derive(Clone)]
struct Backup {
    /// The answer to the snapshot, which is the request for a restore.
    request: Value,
    archive: Vec<u8>,
}

fn midge() -> Server {
    Launch::of(Kind::Midge(2)).config(ENABLED).monitored().start()
}

#[track_caller]
fn nats(server: &Server, args: &[&str]) -> Finished {
    let mut nats = isolated(tool("nats"), &server.path(""));
    Process::spawn(nats.args(["--server", &server.url(), "--timeout=60s"]).args(args)).wait()
}

impl Api {
    /// Its chunks come to a subscription of their own.
    #[track_caller]
    fn start_backup(&mut self, stream: &str, mut options: Value) -> Value {
        let subject = format!("{}.{CHUNKS}", self.inbox);
        options["deliver_subject"] = subject.clone().into();
        let answer = self.ok(&format!("STREAM.SNAPSHOT.{stream}"), options);
        self.connection.send(format!("SUB {subject} {CHUNKS}\r\n"));
        json!({"config": answer["config"], "state": answer["state"]})
    }

    /// Acknowledges each chunk. Also returns the status that ends them.
    #[track_caller]
    fn receive(&mut self, mut archive: Vec<u8>) -> (Vec<u8>, String) {
        loop {
            let Message { reply, headers, payload, .. } = self.connection.message();
            if payload.is_empty() {
                self.connection.send(format!("UNSUB {CHUNKS}\r\n"));
                return (archive, headers.trim_start_matches("NATS/1.0").trim().into());
            }
            archive.extend(payload);
            if let Some(reply) = reply {
                self.connection.publish(&reply, "");
            }
        }
    }

    #[track_caller]
    fn back_up(&mut self, stream: &str, options: Value) -> Backup {
        let request = self.start_backup(stream, options);
        let (archive, status) = self.receive(Vec::new());
        assert!(matches!(&*status, "" | "204"), "{status}");
        Backup { request, archive }
    }

    /// Returns where to send the archive, or the refusal.
    #[track_caller]
    fn start_restore(&mut self, backup: &Backup) -> Result<String, Value> {
        let mut request = backup.request.clone();
        if self.is_disguised {
            request["config"]["num_replicas"] = replicas().into();
        }
        let name = request["config"]["name"].as_str().unwrap();
        let answer = self.call(&format!("STREAM.RESTORE.{name}"), request.clone());
        let subject = answer["deliver_subject"].as_str().filter(|it| !it.is_empty());
        subject.map(String::from).ok_or(answer)
    }

    #[track_caller]
    fn upload(&mut self, subject: &str, bytes: &[u8]) -> Result<(), Value> {
        bytes.chunks(16 << 10).try_for_each(|chunk| {
            let answer = self.send(subject, &[], chunk).answer();
            assert!(!answer.is_no_responders());
            serde_json::from_slice(&answer.payload).map_or(Ok(()), Err)
        })
    }

    /// Returns the stream's info, or the first refusal.
    #[track_caller]
    fn restore(&mut self, backup: &Backup) -> Value {
        let outcome = self.start_restore(backup).and_then(|subject| {
            self.upload(&subject, &backup.archive)?;
            Ok(self.send(&subject, &[], "").json())
        });
        outcome.unwrap_or_else(|refusal| refusal)
    }

    #[track_caller]
    fn restore_whole(&mut self, backup: &Backup) -> Value {
        let answer = self.restore(backup);
        assert!(answer.get("error").is_none(), "{answer}");
        answer
    }

    #[track_caller]
    fn stream_names(&mut self) -> Vec<String> {
        let names = self.ok("STREAM.NAMES", Value::Null)["streams"].take();
        serde_json::from_value::<Option<_>>(names).unwrap().unwrap_or_default()
    }
}
