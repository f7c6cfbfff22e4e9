//! What clients do. Each action suits what they have been told, and races with all the others.

use fastrand::Rng;
use midge_shards::Instant;
use serde_json::json;

use super::clients::{Clients, Delivery, Purpose, Request};
use super::connection::Connection;
use super::ledger::{Consumer, Deletion, Kind, Life, Message, Removal, Stream};

const KEYS: usize = 3;
const STREAMS_MAX: usize = 3;
const CONSUMERS_MAX: usize = 2;
const KINDS: [Kind; 6] = [
    Kind::DiscardOld,
    Kind::DiscardNew,
    Kind::Aging,
    Kind::KeyValue,
    Kind::WorkQueue,
    Kind::Interest,
];

/// One client's move.
pub struct Move<'a> {
    pub clients: &'a mut Clients,
    pub connection: &'a Connection,
    pub random: &'a mut Rng,
    pub now: Instant,
}

impl Move<'_> {
    /// `None` if the action that it drew is not possible now.
    pub fn make(&mut self) -> Option<()> {
        let lives = self.clients.streams.iter().map(|stream| &stream.life);
        let in_use: Vec<_> = lives.filter(|life| is_in_use(life)).map(|life| life.id).collect();
        if in_use.len() < STREAMS_MAX && self.random.usize(..in_use.len() * 10 + 1) == 0 {
            return self.add_stream();
        }
        let id = self.random.choice(in_use)?;
        let stream = &self.clients.streams[id];
        if !stream.life.must_exist() {
            return self.change(id, None);
        }
        let lives = stream.consumers.iter().map(|consumer| &consumer.life);
        let in_use: Vec<_> = lives.filter(|life| is_in_use(life)).map(|life| life.id).collect();
        if in_use.len() < CONSUMERS_MAX && self.random.usize(..in_use.len() * 15 + 3) == 0 {
            return self.add_consumer(id);
        }
        let consumer = self.random.choice(in_use);
        match self.random.u8(..100) {
            0..4 => self.change(id, None),
            4..10 => self.change(id, Some(consumer?)),
            10..14 => self.purge(id),
            14..19 => self.delete_message(id),
            19..24 => self.publish_again(id),
            24..42 => self.consume(id, consumer?),
            42..72 => (0..self.random.u8(1..5)).map_while(|_| self.answer_delivery()).last(),
            _ => (0..self.random.u8(1..6)).map(|_| self.publish(id)).last(),
        }
    }

    fn open(&mut self, stream: usize, consumer: Option<usize>, purpose: Purpose) -> usize {
        self.clients.open(stream, consumer, purpose, self.now)
    }

    fn is_open(&self, stream: usize, is_it: impl Fn(&Request) -> bool) -> bool {
        self.clients.open.values().any(|request| request.stream == stream && is_it(request))
    }

    fn add_stream(&mut self) -> Option<()> {
        let lives = self.clients.streams.iter().map(|stream| &stream.life);
        let is_spoken_of = |id| self.is_open(id, |request| request.purpose != Purpose::Listen);
        let life = next_life("S", lives.clone(), is_spoken_of);
        if lives.into_iter().any(|other| other.name == life.name) {
            self.clients.sights.insert("a name used again");
        }
        let id = life.id;
        self.clients.streams.push(Stream::new(life, self.random.choice(KINDS)?));
        self.change(id, None)
    }

    fn add_consumer(&mut self, id: usize) -> Option<()> {
        let stream = &self.clients.streams[id];
        let (key, is_queue) = (some_key(self.random), stream.kind == Kind::WorkQueue);
        let overlaps = |other: &Consumer| {
            other.life.deletion != Deletion::Confirmed
                && (key.is_none() || other.key.is_none() || other.key == key)
        };
        if is_queue && stream.consumers.iter().any(overlaps) {
            return None;
        }
        let lives = stream.consumers.iter().map(|consumer| &consumer.life);
        let life = next_life("C", lives, |consumer| {
            self.is_open(id, |it| it.consumer == Some(consumer) && it.purpose != Purpose::Listen)
        });
        let (is_push, acks_all) = (self.random.bool(), !is_queue && self.random.u8(..4) == 0);
        let (number, delivered, acks) = (life.id, Default::default(), Default::default());
        let consumer = Consumer { life, key, is_push, acks_all, delivered, acks };
        self.clients.streams[id].consumers.push(consumer);
        self.change(id, Some(number))
    }

    /// Creates, updates or deletes, one at a time. A create or delete is repeated until it works.
    fn change(&mut self, id: usize, consumer: Option<usize>) -> Option<()> {
        let is_change =
            |request: &Request| matches!(request.purpose, Purpose::Configure | Purpose::Delete);
        if self.is_open(id, |request| request.consumer == consumer && is_change(request)) {
            return None;
        }
        let life = self.clients.life(id, consumer);
        if life.must_exist() && self.random.u8(..5) < 2 {
            life.deletion = Deletion::Asked;
        }
        let (is_update, is_delete) = (life.must_exist(), life.deletion == Deletion::Asked);
        life.revision += usize::from(is_update);

        let stream = &mut self.clients.streams[id];
        // Scaling may change the leaders, which only a time of faults allows for.
        let may_scale = is_update && consumer.is_none() && self.clients.are_faults_about;
        if stream.replicas.is_none() || may_scale {
            stream.replicas = self.random.choice(self.clients.replica_counts).copied();
        }
        let limit = if stream.kind == Kind::KeyValue { 1..4 } else { 3..40 };
        stream.limits.resize(stream.life.revision + 1, self.random.u64(limit));
        let name = &stream.life.name;
        let (verb, request) = match consumer.map(|consumer| &stream.consumers[consumer]) {
            None if is_delete => (format!("STREAM.DELETE.{name}"), json!({})),
            None if is_update => (format!("STREAM.UPDATE.{name}"), stream.config()),
            None => (format!("STREAM.CREATE.{name}"), stream.config()),
            Some(it) if is_delete => {
                (format!("CONSUMER.DELETE.{name}.{}", it.life.name), json!({}))
            }
            Some(it) => (
                format!("CONSUMER.CREATE.{name}.{}", it.life.name),
                json!({"stream_name": name, "config": stream.consumer_config(it)}),
            ),
        };
        let number =
            self.open(id, consumer, if is_delete { Purpose::Delete } else { Purpose::Configure });
        self.connection.call(number, &verb, &request.to_string());
        Some(())
    }

    fn publish(&mut self, id: usize) {
        let (stream, random) = (&mut self.clients.streams[id], &mut *self.random);
        let (number, key) = (stream.messages.len(), random.usize(..KEYS));
        let length = if random.u8(..25) == 0 { random.usize(..9000) } else { random.usize(..400) };
        let filler = format!("{:08x}", random.u32(..)).repeat(length / 8);
        let last_on_key = stream.by_seq.iter().rfind(|(_, it)| stream.messages[**it].key == key);
        let is_key_value = stream.kind == Kind::KeyValue;
        stream.messages.push(Message {
            key,
            payload: format!("{number} of stream {id} {filler}"),
            has_id: random.bool(),
            is_rollup: is_key_value && random.u8(..10) == 0,
            expects: (is_key_value && random.bool()).then(|| last_on_key.map_or(0, |it| *it.0)),
            sent: self.now,
            chances: 0,
            stored: None,
        });
        self.send(id, number);
    }

    /// As a client does that has had an error, or no answer yet.
    fn publish_again(&mut self, id: usize) -> Option<()> {
        let stream = Some(&self.clients.streams[id]).filter(|it| it.kind != Kind::Aging)?;
        let with_ids = stream.messages.iter().enumerate().filter(|(_, message)| message.has_id);
        let in_doubt = with_ids.clone().rfind(|(_, it)| it.stored.is_none() && it.chances > 0);
        let (number, _) = in_doubt.or(self.random.choice(with_ids.collect::<Vec<_>>()))?;
        self.send(id, number);
        Some(())
    }

    fn send(&mut self, id: usize, number: usize) {
        let reply = self.connection.inbox(self.open(id, None, Purpose::Publish(number)));
        let stream = &mut self.clients.streams[id];
        stream.messages[number].chances += 1;
        let message = &stream.messages[number];
        let headers = [
            message.has_id.then(|| format!("Nats-Msg-Id: {number}\r\n")),
            message.is_rollup.then(|| "Nats-Rollup: sub\r\n".into()),
            message.expects.map(|seq| format!("Nats-Expected-Last-Subject-Sequence: {seq}\r\n")),
        ];
        let headers: String = headers.into_iter().flatten().collect();
        self.connection.publish(
            &stream.subject(Some(message.key)),
            &reply,
            &headers,
            &message.payload,
        );
    }

    fn purge(&mut self, id: usize) -> Option<()> {
        let (stream, key) = (&self.clients.streams[id], some_key(self.random));
        let (below, keep) = match self.random.u8(..3) {
            0 => (None, 0),
            1 => (None, self.random.usize(1..4)),
            _ => (Some(*self.random.choice(stream.by_seq.keys())?), 0),
        };
        let filter = key.map(|_| stream.subject(key)).unwrap_or_default();
        let request = json!({"filter": filter, "seq": below.unwrap_or(0), "keep": keep});
        let removal = Removal { key, keep, ..self.removal(0..below.unwrap_or(u64::MAX)) };
        self.remove(id, removal, "PURGE", &request.to_string());
        Some(())
    }

    fn delete_message(&mut self, id: usize) -> Option<()> {
        let seq = *self.random.choice(self.clients.streams[id].by_seq.keys().rev().take(12))?;
        let removal = Removal { is_erasure: self.random.bool(), ..self.removal(seq..seq + 1) };
        let request = json!({"seq": seq, "no_erase": !removal.is_erasure});
        self.remove(id, removal, "MSG.DELETE", &request.to_string());
        Some(())
    }

    fn removal(&self, seqs: std::ops::Range<u64>) -> Removal {
        let (sent, ended) = (self.now, Instant::NEVER);
        Removal { key: None, seqs, keep: 0, is_erasure: false, sent, ended, is_confirmed: false }
    }

    fn remove(&mut self, id: usize, removal: Removal, verb: &str, request: &str) {
        let number = self.open(id, None, Purpose::Remove(self.clients.streams[id].removals.len()));
        let stream = &mut self.clients.streams[id];
        stream.removals.push(removal);
        self.connection.call(number, &format!("STREAM.{verb}.{}", stream.life.name), request);
    }

    fn consume(&mut self, id: usize, consumer: usize) -> Option<()> {
        let Consumer { life, is_push, .. } = &self.clients.streams[id].consumers[consumer];
        if !life.must_exist() {
            return self.change(id, Some(consumer));
        }
        if self.is_open(id, |it| it.consumer == Some(consumer) && it.purpose == Purpose::Listen) {
            return None;
        }
        let batch = self.random.usize(1..8);
        let purpose = if *is_push { Purpose::Listen } else { Purpose::Pull(batch) };
        let number = self.open(id, Some(consumer), purpose);
        let stream = &self.clients.streams[id];
        let consumer = &stream.consumers[consumer];
        if consumer.is_push {
            self.connection.subscribe(number, &stream.deliver_subject(consumer));
        } else {
            let request = match self.random.bool() {
                true => json!({"batch": batch, "no_wait": true}),
                false => json!({"batch": batch, "expires": self.random.u64(1..300) * 1_000_000}),
            };
            self.connection.pull(number, &stream.life.name, &consumer.life.name, &request);
        }
        Some(())
    }

    fn answer_delivery(&mut self) -> Option<()> {
        let place = self.random.choice(0..self.clients.in_hand.len())?;
        let Delivery { stream: id, consumer, seq, reply } = self.clients.in_hand.swap_remove(place);
        let stream = &mut self.clients.streams[id];
        // Its name may be another's by now.
        if !stream.life.must_exist() || !stream.consumers[consumer].life.must_exist() {
            return None;
        }
        let payload = self.random.choice(["", "+ACK", "+ACK", "+ACK", "+TERM", "-NAK"])?;
        if payload != "-NAK" {
            stream.consumers[consumer].acks.entry(seq).or_insert(Instant::NEVER);
        }
        let wants_confirmation = payload != "-NAK" && self.random.u8(..3) > 0;
        let purpose = if wants_confirmation { Purpose::Ack(seq) } else { Purpose::Echo };
        let inbox = self.connection.inbox(self.open(id, Some(consumer), purpose));
        if wants_confirmation {
            self.connection.publish(&reply, &inbox, "", payload);
        } else {
            self.connection.publish(&reply, "", "", payload);
            self.connection.publish(&inbox, "", "", "");
        }
        Some(())
    }
}

fn is_in_use(life: &Life) -> bool {
    matches!(life.deletion, Deletion::NotAsked | Deletion::Asked)
}

fn some_key(random: &mut Rng) -> Option<usize> {
    random.bool().then(|| random.usize(..KEYS))
}

/// It takes the first name that is known to be free, and that no open request could still mean.
fn next_life<'a>(
    prefix: &str,
    others: impl ExactSizeIterator<Item = &'a Life> + Clone,
    is_spoken_of: impl Fn(usize) -> bool,
) -> Life {
    let is_done = |life: &Life| life.deletion == Deletion::Confirmed && !is_spoken_of(life.id);
    let is_free = |name: &String| others.clone().all(|life| life.name != *name || is_done(life));
    let name = (0..=others.len()).map(|number| format!("{prefix}{number}")).find(is_free);
    Life::new(others.len(), name.expect("there are more names than holders"))
}
