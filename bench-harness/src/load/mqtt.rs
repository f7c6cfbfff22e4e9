//! MQTT devices: a flow at QoS 0, and a crowd that comes back to its sessions.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::footprint::SETTLE;
use super::{Latencies, Load, Trial, nanoseconds_each};
use crate::client::mqtt::{Device, acknowledgement, publish};
use crate::interrupt;
use crate::metric::{Metric, Sample};
use crate::server::Server;

const BATCHES_IN_FLIGHT: u64 = 4;
/// Sessions are made, and their messages published, so many at a time.
const GROUP: usize = 100;

pub struct Flow {
    publisher: Device,
    subscriber: Device,
    /// A batch of packets, each of which ends in its number. They come back as they went.
    batch: Vec<u8>,
    packet_len: usize,
    incoming: Vec<u8>,
    batches_sent: u64,
    batches_received: u64,
}

impl Flow {
    pub fn new(trial: &Trial, payload_bytes: usize, window_bytes: usize) -> Result<Self> {
        let address = trial.server.link_address()?;
        let connect = |id| -> Result<Device> {
            let mut device = Device::dial(address, id, true)?;
            device.expect_welcome(false)?;
            Ok(device)
        };
        let (publisher, mut subscriber) = (connect("publisher")?, connect("subscriber")?);
        subscriber.ask_for("bench", 0)?;
        subscriber.expect_grant(0)?;
        let packet = publish("bench", None, &vec![b'x'; payload_bytes]);
        let batch = packet.repeat(window_bytes / BATCHES_IN_FLIGHT as usize / packet.len());
        Ok(Self {
            publisher,
            subscriber,
            incoming: batch.clone(),
            batch,
            packet_len: packet.len(),
            batches_sent: 0,
            batches_received: 0,
        })
    }

    fn batch_len(&self) -> u64 {
        (self.batch.len() / self.packet_len) as u64
    }

    fn number(&mut self, batch: u64) {
        let numbers = batch * self.batch_len()..;
        for (packet, number) in self.batch.chunks_exact_mut(self.packet_len).zip(numbers) {
            packet[self.packet_len - 8..].copy_from_slice(&number.to_le_bytes());
        }
    }
}

impl Load for Flow {
    fn run(&mut self, deadline: Instant, _: &mut Latencies) -> Result<u64> {
        let first = self.batches_sent;
        loop {
            while self.batches_sent - self.batches_received < BATCHES_IN_FLIGHT
                && Instant::now() < deadline
            {
                self.number(self.batches_sent);
                self.publisher.send(&self.batch)?;
                self.batches_sent += 1;
            }
            if self.batches_received == self.batches_sent {
                return Ok((self.batches_sent - first) * self.batch_len());
            }
            self.subscriber.receive(&mut self.incoming)?;
            self.number(self.batches_received);
            ensure!(self.incoming == self.batch, "batch {} has changed", self.batches_received);
            self.batches_received += 1;
        }
    }

    fn audit(&mut self, _: &Server) -> Result<()> {
        self.publisher.settle()?;
        self.subscriber.settle()
    }
}

/// Unless a stream says otherwise, newer releases of nats-server allow it few consumers.
fn allow_consumers(trial: &Trial) -> Result<()> {
    let mut api = trial.connect()?;
    let mut config = api.call("STREAM.INFO.$MQTT_msgs", Value::Null)?["config"].take();
    config["max_consumers"] = 1_000_000.into();
    api.call("STREAM.UPDATE.$MQTT_msgs", config).map(drop)
}

/// Each session has a subscription at QoS 1, and gets one message while it is away. The time is from
/// the first dial until each has had its CONNACK and that message.
pub fn reconnect(trial: &Trial, count: usize) -> Result<Sample> {
    let (server, address) = (trial.server, trial.server.link_address()?);
    let names: Vec<_> = (0..count).map(|number| format!("device{number}")).collect();
    let dial = |names: &[String]| -> Result<Vec<_>> {
        names.iter().map(|name| Device::dial(address, name, false)).collect()
    };
    let mut publisher = Device::dial(address, "publisher", true)?;
    publisher.expect_welcome(false)?;
    allow_consumers(trial)?;
    for group in names.chunks(GROUP) {
        let mut devices = dial(group)?;
        for (device, name) in devices.iter_mut().zip(group) {
            device.expect_welcome(false)?;
            device.ask_for(name, 1)?;
        }
        devices.iter_mut().try_for_each(|device| device.expect_grant(1))?;
        devices.into_iter().try_for_each(Device::leave)?;
    }
    server.expect_counter("connections", 1)?;
    interrupt::sleep(SETTLE)?;
    for group in names.chunks(GROUP) {
        for (name, id) in group.iter().zip(1..) {
            publisher.send(&publish(name, Some(id), name.as_bytes()))?;
        }
        (1..=group.len() as u16).try_for_each(|id| publisher.expect(&acknowledgement(id)))?;
    }
    interrupt::sleep(SETTLE)?;

    let (start, cpu_before) = (Instant::now(), server.process.cpu_time()?);
    let mut devices = dial(&names)?;
    for (device, name) in devices.iter_mut().zip(&names) {
        device.expect_welcome(true).with_context(|| name.clone())?;
        // Either server starts a connection's packet ids at 1.
        device.expect(&publish(name, Some(1), name.as_bytes())).with_context(|| name.clone())?;
        device.send(&acknowledgement(1))?;
    }
    let (elapsed, cpu) = (start.elapsed(), server.process.cpu_time()? - cpu_before);
    devices.iter_mut().try_for_each(Device::settle)?;
    Ok(Sample::from([
        (Metric::Reconnect, elapsed.as_nanos() as f64),
        (Metric::ReconnectCpu, nanoseconds_each(cpu, count as u64)),
        (Metric::Memory, server.process.resident_bytes()?),
    ]))
}
