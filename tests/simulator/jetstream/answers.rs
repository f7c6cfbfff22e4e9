//! Enters what the server says in the ledger, unless it goes against what is there.

use std::hash::Hash;

use midge_shards::Instant;
use serde_json::Value;

use super::Outcome;
use super::clients::{Clients, Delivery, Purpose, Request};
use super::connection::{Connection, Frame};
use super::ledger::{Deletion, Kind};

const CONSUMER_NOT_FOUND: u64 = 10014;
const SEQUENCE_NOT_FOUND: u64 = 10043;
const STREAM_NOT_FOUND: u64 = 10059;
const WRONG_LAST_SEQUENCE: u64 = 10071;

impl Clients {
    pub fn hear(&mut self, frame: &Frame, connection: &Connection, now: Instant) -> Outcome {
        frame.hash(&mut self.transcript);
        if let Some(&request) = self.ended.get(&frame.number) {
            let is_delivery =
                matches!(request.purpose, Purpose::Pull(_)) && frame.status().is_none();
            return if is_delivery { self.take_delivery(&request, frame, now) } else { Ok(()) };
        }
        ensure!(self.open.contains_key(&frame.number), WrongAnswer, "nobody awaits {frame:?}");
        let request = self.open.remove(&frame.number).expect("it is open");
        let may_lack_leader = self.is_clustered() && request.may_fail;
        if let Some(status) = frame.status() {
            let is_expected = match (request.purpose, status) {
                (Purpose::Pull(_), "404" | "408") => true,
                (Purpose::Pull(_), "409" | "503") | (Purpose::Ack(_), "503") => may_lack_leader,
                (Purpose::Configure | Purpose::Delete | Purpose::Remove(_), "503") => {
                    self.has_outpost && request.may_fail
                }
                (Purpose::Publish(number), "503") if may_lack_leader => {
                    self.streams[request.stream].messages[number].chances -= 1;
                    true
                }
                _ => false,
            };
            let is_stopping = request.may_fail && frame.is_shutdown();
            let is_expected = is_expected || is_stopping || self.races_deletion(&request);
            ensure!(is_expected, WrongAnswer, "{request:?} got {frame:?}");
        }
        match request.purpose {
            Purpose::Pull(_) | Purpose::Listen if frame.status().is_none() => {
                self.take_delivery(&request, frame, now)?;
                let purpose = match request.purpose {
                    Purpose::Pull(left) => Purpose::Pull(left - 1),
                    other => other,
                };
                if purpose == Purpose::Pull(0) {
                    connection.unsubscribe(frame.number);
                } else {
                    self.open.insert(frame.number, Request { purpose, ..request });
                }
            }
            Purpose::Pull(_) | Purpose::Listen => connection.unsubscribe(frame.number),
            _ if frame.status().is_some() => {}
            _ => match frame.json() {
                answer if answer["error"].is_null() => self.take_success(&request, &answer, now)?,
                answer => self.take_error(&request, &answer["error"], now)?,
            },
        }
        let is_for_leader = matches!(request.purpose, Purpose::Pull(_) | Purpose::Ack(_));
        if may_lack_leader && is_for_leader && !self.open.contains_key(&frame.number) {
            self.ended.insert(frame.number, request);
        }
        Ok(())
    }

    fn take_delivery(&mut self, request: &Request, frame: &Frame, now: Instant) -> Outcome {
        let (stream, (count, seq)) = (&mut self.streams[request.stream], frame.attempt());
        let (number, id) =
            (stream.recognize(frame)?, request.consumer.expect("it is a consumer's"));
        stream.learn_place(number, seq, now)?;
        let consumer = &mut stream.consumers[id];
        ensure!(consumer.wants(&stream.messages[number]), WrongAnswer, "{request:?} got {seq}");
        // Otherwise the delivery may have been on its way.
        let is_done = consumer.ack_confirmed_at(seq).is_some_and(|time| time < request.sent);
        ensure!(!is_done, Redelivered, "{request:?} got {seq}");
        consumer.delivered.insert(seq);
        self.sights.extend((count > 1).then_some("a redelivery"));
        let reply = frame.reply.clone();
        self.in_hand.push(Delivery { stream: request.stream, consumer: id, seq, reply });
        Ok(())
    }

    fn take_success(&mut self, request: &Request, answer: &Value, now: Instant) -> Outcome {
        let stream = &mut self.streams[request.stream];
        match request.purpose {
            Purpose::Configure => {
                let life = self.life(request.stream, request.consumer);
                life.confirmed = Some((life.revision, answer["config"].clone()));
                life.created = life.created.min(now);
            }
            Purpose::Delete => {
                self.life(request.stream, request.consumer).deletion = Deletion::Confirmed;
            }
            Purpose::Publish(number) => {
                stream.learn_place(number, answer["seq"].as_u64().expect("it is an ack"), now)?;
                self.sights.extend((answer["duplicate"] == true).then_some("a duplicate"));
            }
            Purpose::Remove(number) => {
                let removal = &mut stream.removals[number];
                (removal.ended, removal.is_confirmed) = (now, true);
                self.sights.extend(removal.is_erasure.then_some("an erasure"));
            }
            Purpose::Ack(seq) => {
                let consumer = &mut stream.consumers[request.consumer.expect("it is a consumer's")];
                consumer.acks.entry(seq).and_modify(|confirmed| *confirmed = now.min(*confirmed));
                self.sights.insert("a confirmed ack");
            }
            Purpose::Pull(_) | Purpose::Listen | Purpose::Echo => {}
        }
        Ok(())
    }

    /// One for a fault leaves the outcome unknown. Any other is a refusal.
    fn take_error(&mut self, request: &Request, error: &Value, now: Instant) -> Outcome {
        let (code, text) = (error["err_code"].as_u64(), error["description"].as_str().unwrap());
        let is_gone = matches!(code, Some(STREAM_NOT_FOUND | CONSUMER_NOT_FOUND));
        ensure!(!is_gone || self.races_deletion(request), Lost, "{request:?} got {error}");
        let stream = &mut self.streams[request.stream];
        let is_refusal = is_gone
            || match request.purpose {
                Purpose::Publish(number) => {
                    code == Some(WRONG_LAST_SEQUENCE) && stream.messages[number].expects.is_some()
                        || text == "maximum messages exceeded" && stream.kind == Kind::DiscardNew
                }
                Purpose::Remove(_) => {
                    code == Some(SEQUENCE_NOT_FOUND) || text == "no message found"
                }
                _ => false,
            };
        ensure!(is_refusal || request.may_fail, WrongAnswer, "{request:?} got {error}");
        self.sights.insert(match is_refusal {
            true => "a refusal",
            false if text.contains("No space") => "a full disk",
            false => "a failed write",
        });
        match request.purpose {
            Purpose::Publish(number) if is_refusal => stream.messages[number].chances -= 1,
            Purpose::Remove(number) => stream.removals[number].ended = now,
            Purpose::Delete if is_gone => {
                self.life(request.stream, request.consumer).deletion = Deletion::Presumed;
            }
            _ => {}
        }
        Ok(())
    }
}
