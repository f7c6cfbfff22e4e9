//! An MQTT 3.1.1 client that blocks, and compares what comes with the bytes that it expects.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::interrupt;

/// Thousands of others may be served first.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Device(TcpStream);

impl Device {
    /// Sends CONNECT, and does not wait for the answer.
    pub fn dial(address: SocketAddr, id: &str, is_clean: bool) -> Result<Self> {
        let socket = TcpStream::connect_timeout(&address, PATIENCE).context("cannot connect")?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        let mut device = Self(socket);
        let flags = 2 * u8::from(is_clean);
        device.send(&packet(0x10, &[&string("MQTT"), &[4, flags, 0, 0], &string(id)]))?;
        Ok(device)
    }

    pub fn expect_welcome(&mut self, has_session: bool) -> Result<()> {
        self.expect(&[0x20, 2, has_session.into(), 0]).context("CONNACK")
    }

    pub fn ask_for(&mut self, filter: &str, qos: u8) -> Result<()> {
        self.send(&packet(0x82, &[&[0, 1], &string(filter), &[qos]]))
    }

    pub fn expect_grant(&mut self, qos: u8) -> Result<()> {
        self.expect(&[0x90, 3, 0, 1, qos]).context("SUBACK")
    }

    /// Checks that nothing more has been sent.
    pub fn settle(&mut self) -> Result<()> {
        self.send(&[0xc0, 0])?;
        self.expect(&[0xd0, 0]).context("PINGRESP")
    }

    /// The server closes first, so that our port is free again at once.
    pub fn leave(mut self) -> Result<()> {
        self.send(&[0xe0, 0])?;
        ensure!(self.0.read(&mut [0])? == 0, "the server answered a DISCONNECT");
        Ok(())
    }

    pub fn send(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.write_all(bytes).context("cannot write to the server")
    }

    pub fn receive(&mut self, room: &mut [u8]) -> Result<()> {
        interrupt::check()?;
        self.0.read_exact(room).context("cannot read from the server")
    }

    pub fn expect(&mut self, expected: &[u8]) -> Result<()> {
        let mut found = vec![0; expected.len()];
        self.receive(&mut found)?;
        ensure!(found == expected, "the server sent {found:02x?}, not {expected:02x?}");
        Ok(())
    }
}

/// At QoS 1 if it has a packet id.
pub fn publish(topic: &str, id: Option<u16>, payload: &[u8]) -> Vec<u8> {
    match id {
        Some(id) => packet(0x32, &[&string(topic), &id.to_be_bytes(), payload]),
        None => packet(0x30, &[&string(topic), payload]),
    }
}

pub fn acknowledgement(id: u16) -> Vec<u8> {
    packet(0x40, &[&id.to_be_bytes()])
}

fn packet(first: u8, parts: &[&[u8]]) -> Vec<u8> {
    let (mut bytes, body) = (vec![first], parts.concat());
    let mut length = body.len();
    while length > 127 {
        bytes.push(128 + (length % 128) as u8);
        length /= 128;
    }
    bytes.push(length as u8);
    [bytes, body].concat()
}

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}
