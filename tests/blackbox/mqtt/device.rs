//! A connection that speaks MQTT, a packet at a time.

use std::io::{BufReader, ErrorKind, Read, Write};
use std::net::SocketAddr;

use super::packets::{Hello, Publish, Version, packet, string, uncounted};
use crate::support::{Server, tls};

pub trait Duplex: Read + Write + Send {}

impl<T: Read + Write + Send> Duplex for T {}

pub struct Device {
    stream: BufReader<Box<dyn Duplex>>,
    pub version: Version,
    /// The body of its CONNACK: whether a session was present, the code, and any properties.
    pub welcome: Vec<u8>,
}

impl Server {
    #[track_caller]
    pub fn mqtt_address(&self) -> SocketAddr {
        let line = self.expect_log("Listening for MQTT clients on ");
        line.rsplit_once("://").unwrap().1.parse().unwrap()
    }

    /// One that has been let in.
    #[track_caller]
    pub fn device(&self, hello: &Hello) -> Device {
        Device::dial(self.mqtt_address(), hello.version).connect(hello)
    }

    /// The code in the CONNACK.
    #[track_caller]
    pub fn verdict_on(&self, hello: &Hello) -> u8 {
        Device::dial(self.mqtt_address(), hello.version).send(hello.packet()).connack()
    }
}

impl Device {
    /// One that has sent nothing.
    #[track_caller]
    pub fn dial(address: SocketAddr, version: Version) -> Self {
        Self::through(tls::socket(address), version)
    }

    pub fn through(stream: impl Duplex + 'static, version: Version) -> Self {
        Self { stream: BufReader::new(Box::new(stream)), version, welcome: Vec::new() }
    }

    #[track_caller]
    pub fn connect(mut self, hello: &Hello) -> Self {
        assert_eq!(self.send(hello.packet()).connack(), 0, "the CONNACK's code");
        self
    }

    /// Reads a CONNACK, and returns its code.
    #[track_caller]
    pub fn connack(&mut self) -> u8 {
        self.welcome = self.body_of(0x20);
        self.welcome[1]
    }

    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let stream = self.stream.get_mut();
        stream.write_all(bytes.as_ref()).and_then(|()| stream.flush()).unwrap();
        self
    }

    /// The next whole packet, or `None` if the connection has ended.
    #[track_caller]
    pub fn try_packet(&mut self) -> Option<Vec<u8>> {
        let mut packet = self.read(2)?;
        while packet[packet.len() - 1] >= 128 {
            packet.extend(self.read(1)?);
        }
        let length = packet[1..].iter().rfold(0, |sum, &byte| sum * 128 + usize::from(byte % 128));
        packet.extend(self.read(length)?);
        Some(packet)
    }

    #[track_caller]
    fn read(&mut self, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        match self.stream.read_exact(&mut bytes) {
            Ok(()) => Some(bytes),
            Err(error) if error.kind() == ErrorKind::WouldBlock => panic!("the server is silent"),
            Err(_) => None,
        }
    }

    #[track_caller]
    pub fn packet(&mut self) -> Vec<u8> {
        self.try_packet().expect("the connection is open")
    }

    /// Reads a packet that must start with `first`.
    #[track_caller]
    pub fn body_of(&mut self, first: u8) -> Vec<u8> {
        let packet = self.packet();
        assert_eq!(packet[0], first, "in {packet:02x?}");
        uncounted(&packet[1..]).0.into()
    }

    #[track_caller]
    pub fn expect(&mut self, expected: impl AsRef<[u8]>) -> &mut Self {
        assert_eq!(self.packet(), expected.as_ref());
        self
    }

    /// Pings. The answer must be the next packet.
    #[track_caller]
    pub fn sync(&mut self) -> &mut Self {
        self.send([0xc0, 0]).expect([0xd0, 0])
    }

    /// Returns the SUBACK's code. The low bits of `options` are the QoS.
    #[track_caller]
    pub fn subscribe(&mut self, filter: &str, options: u8) -> u8 {
        self.subscribe_with(filter, options, &[])
    }

    #[track_caller]
    pub fn subscribe_with(&mut self, filter: &str, options: u8, properties: &[u8]) -> u8 {
        let list = self.version.list(properties);
        self.send(packet(0x82, &[&[0xff, 1], &list, &string(filter), &[options]]));
        let mut body = self.body_of(0x90);
        let code = body.pop().unwrap();
        assert_eq!(body, [&[0xff, 1][..], &self.version.list(&[])].concat());
        code
    }

    /// Returns the UNSUBACK's code, which 3.1.1 has none of.
    #[track_caller]
    pub fn unsubscribe(&mut self, filter: &str) -> Option<u8> {
        let list = self.version.list(&[]);
        let body = self.send(packet(0xa2, &[&[0xff, 2], &list, &string(filter)])).body_of(0xb0);
        assert_eq!(body[..2], [0xff, 2]);
        body.get(3).copied()
    }

    #[track_caller]
    pub fn publish(&mut self, publish: &Publish) -> &mut Self {
        self.send(publish.packet(self.version))
    }

    /// Publishes at QoS 0.
    #[track_caller]
    pub fn say(&mut self, topic: &str, payload: impl AsRef<[u8]>) -> &mut Self {
        self.publish(&Publish::new(topic, payload))
    }

    #[track_caller]
    pub fn message(&mut self) -> Publish {
        Publish::parse(&self.packet(), self.version)
    }

    /// Pings, and returns all that comes before the answer.
    #[track_caller]
    pub fn messages(&mut self) -> Vec<Publish> {
        let version = self.send([0xc0, 0]).version;
        let packets = std::iter::repeat_with(|| self.packet()).take_while(|it| *it != [0xd0, 0]);
        packets.map(|packet| Publish::parse(&packet, version)).collect()
    }

    /// The topics of [`Device::messages`].
    #[track_caller]
    pub fn topics(&mut self) -> Vec<String> {
        self.messages().into_iter().map(|message| message.topic).collect()
    }

    /// Sends a PUBACK, PUBREC, PUBREL or PUBCOMP.
    #[track_caller]
    pub fn ack(&mut self, kind: u8, id: u16) -> &mut Self {
        self.send(packet(kind, &[&id.to_be_bytes()]))
    }

    #[track_caller]
    pub fn expect_ack(&mut self, kind: u8, id: u16) -> &mut Self {
        self.expect(packet(kind, &[&id.to_be_bytes()]))
    }

    /// Leaves in good order, and waits for the server to have noticed.
    #[track_caller]
    pub fn disconnect(&mut self) {
        self.send([0xe0, 0]).expect_close();
    }

    #[track_caller]
    pub fn expect_close(&mut self) {
        assert_eq!(self.try_packet(), None);
    }

    /// The connection ends, and in MQTT 5 a DISCONNECT gives `reason` first.
    #[track_caller]
    pub fn expect_dismissal(&mut self, reason: u8) {
        if self.version == Version::V5 {
            let body = self.body_of(0xe0);
            assert_eq!(body[0], reason, "{}", body.escape_ascii());
        }
        self.expect_close();
    }
}
