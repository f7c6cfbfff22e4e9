//! MQTT packets, built by hand so that they owe nothing to the server's codec.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V3,
    V5,
}

pub const PUBACK: u8 = 0x40;
pub const PUBREC: u8 = 0x50;
pub const PUBREL: u8 = 0x62;
pub const PUBCOMP: u8 = 0x70;

pub fn packet(first: u8, parts: &[&[u8]]) -> Vec<u8> {
    [&[first][..], &counted(&parts.concat())].concat()
}

pub fn string(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&u16::try_from(bytes.as_ref().len()).unwrap().to_be_bytes(), bytes.as_ref()].concat()
}

/// `bytes`, after their length as a variable byte integer.
fn counted(bytes: &[u8]) -> Vec<u8> {
    let (mut all, mut length) = (Vec::new(), bytes.len());
    while length > 127 {
        all.push(128 + (length % 128) as u8);
        length /= 128;
    }
    [&all[..], &[length as u8], bytes].concat()
}

/// Undoes [`counted`], and also returns what follows.
pub fn uncounted(bytes: &[u8]) -> (&[u8], &[u8]) {
    let digits = bytes.iter().position(|&byte| byte < 128).unwrap() + 1;
    let length = bytes[..digits].iter().rfold(0, |sum, &byte| sum * 128 + usize::from(byte % 128));
    bytes[digits..].split_at(length)
}

impl Version {
    /// A list of properties, which 3.1.1 leaves out.
    pub fn list(self, properties: &[u8]) -> Vec<u8> {
        if self == Self::V5 { counted(properties) } else { Vec::new() }
    }
}

/// MQTT 5's properties, each as its bytes.
pub mod property {
    use super::string;

    pub fn message_expiry(seconds: u32) -> Vec<u8> {
        [&[0x02], &seconds.to_be_bytes()[..]].concat()
    }

    pub fn content_type(text: &str) -> Vec<u8> {
        [vec![0x03], string(text)].concat()
    }

    pub fn response_topic(topic: &str) -> Vec<u8> {
        [vec![0x08], string(topic)].concat()
    }

    pub fn correlation(data: impl AsRef<[u8]>) -> Vec<u8> {
        [vec![0x09], string(data)].concat()
    }

    /// `id` is below 128.
    pub fn subscription_id(id: u8) -> Vec<u8> {
        vec![0x0b, id]
    }

    pub fn session_expiry(seconds: u32) -> Vec<u8> {
        [&[0x11], &seconds.to_be_bytes()[..]].concat()
    }

    pub fn will_delay(seconds: u32) -> Vec<u8> {
        [&[0x18], &seconds.to_be_bytes()[..]].concat()
    }

    pub fn receive_max(count: u8) -> Vec<u8> {
        vec![0x21, 0, count]
    }

    pub fn alias_max(count: u8) -> Vec<u8> {
        vec![0x22, 0, count]
    }

    pub fn alias(alias: u8) -> Vec<u8> {
        vec![0x23, 0, alias]
    }

    pub fn user(name: &str, value: &str) -> Vec<u8> {
        [vec![0x26], string(name), string(value)].concat()
    }

    pub fn packet_size_max(bytes: u32) -> Vec<u8> {
        [&[0x27], &bytes.to_be_bytes()[..]].concat()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Publish {
    pub topic: String,
    pub payload: Vec<u8>,
    pub qos: u8,
    pub id: u16,
    pub retain: bool,
    pub is_duplicate: bool,
    pub properties: Vec<u8>,
}

impl Publish {
    pub fn new(topic: &str, payload: impl AsRef<[u8]>) -> Self {
        Self { topic: topic.into(), payload: payload.as_ref().into(), ..Self::default() }
    }

    pub fn at(self, qos: u8, id: u16) -> Self {
        Self { qos, id, ..self }
    }

    pub fn retained(self) -> Self {
        Self { retain: true, ..self }
    }

    pub fn with(mut self, property: Vec<u8>) -> Self {
        self.properties.extend(property);
        self
    }

    pub fn packet(&self, version: Version) -> Vec<u8> {
        let first = 0x30 + 8 * u8::from(self.is_duplicate) + 2 * self.qos + u8::from(self.retain);
        let id = &self.id.to_be_bytes()[..if self.qos > 0 { 2 } else { 0 }];
        packet(first, &[&string(&self.topic), id, &version.list(&self.properties), &self.payload])
    }

    #[track_caller]
    pub fn parse(packet: &[u8], version: Version) -> Self {
        assert_eq!(packet[0] >> 4, 3, "expected a PUBLISH, got {packet:02x?}");
        let short = |bytes: &[u8]| u16::from_be_bytes([bytes[0], bytes[1]]);
        let (body, qos) = (uncounted(&packet[1..]).0, (packet[0] >> 1) & 3);
        let (topic, rest) = body[2..].split_at(short(body).into());
        let (id, rest) = if qos > 0 { (short(rest), &rest[2..]) } else { (0, rest) };
        let (properties, payload) =
            if version == Version::V5 { uncounted(rest) } else { (&[][..], rest) };
        Self {
            retain: packet[0] & 1 != 0,
            is_duplicate: packet[0] & 8 != 0,
            ..Self::new(str::from_utf8(topic).unwrap(), payload).at(qos, id).with(properties.into())
        }
    }
}

/// A CONNECT.
#[derive(Clone, Debug)]
pub struct Hello {
    pub version: Version,
    pub id: String,
    pub is_clean: bool,
    pub keep_alive: u16,
    pub properties: Vec<u8>,
    pub will: Option<Publish>,
    pub user: Option<String>,
    pub password: Option<String>,
}

impl Hello {
    /// For a clean session, which is never closed for its silence.
    pub fn new(version: Version, id: &str) -> Self {
        let (properties, will, user, password) = Default::default();
        let id = id.into();
        Self { version, id, is_clean: true, keep_alive: 0, properties, will, user, password }
    }

    pub fn login(self, user: &str, password: &str) -> Self {
        Self { user: Some(user.into()), password: Some(password.into()), ..self }
    }

    pub fn will(self, will: Publish) -> Self {
        Self { will: Some(will), ..self }
    }

    pub fn with(mut self, property: Vec<u8>) -> Self {
        self.properties.extend(property);
        self
    }

    pub fn packet(&self) -> Vec<u8> {
        let mut flags = 2 * u8::from(self.is_clean);
        let mut fields = string(&self.id);
        if let Some(will) = &self.will {
            flags |= 4 + 8 * will.qos + 32 * u8::from(will.retain);
            fields.extend(self.version.list(&will.properties));
            fields.extend([string(&will.topic), string(&will.payload)].concat());
        }
        for (flag, text) in [(128, &self.user), (64, &self.password)] {
            if let Some(text) = text {
                flags |= flag;
                fields.extend(string(text));
            }
        }
        let level = if self.version == Version::V5 { 5 } else { 4 };
        let (keep_alive, list) =
            (self.keep_alive.to_be_bytes(), self.version.list(&self.properties));
        packet(0x10, &[&string("MQTT"), &[level, flags], &keep_alive, &list, &fields])
    }
}
