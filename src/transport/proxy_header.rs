//! The PROXY protocol, by which a load balancer says whose connection it passes on.

use std::net::{IpAddr, SocketAddr};

const TEXT_START: &[u8] = b"PROXY ";
const TEXT_LEN_MAX: usize = 107;
const BINARY_START: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";

#[derive(Debug, PartialEq, Eq)]
pub enum ProxyHeader {
    Incomplete,
    /// The input starts with something else.
    Absent,
    /// There is no source on a connection of the balancer's own, such as a health check.
    Whole {
        source: Option<SocketAddr>,
        length: usize,
    },
}

impl ProxyHeader {
    /// Of version 1 or 2. Neither can be longer than 64 KiB and 16 bytes.
    pub fn parse(input: &[u8]) -> Result<Self, &'static str> {
        if input.starts_with(TEXT_START) {
            Self::parse_text(input)
        } else if let Some(rest) = input.strip_prefix(BINARY_START) {
            Self::parse_binary(rest)
        } else if TEXT_START.starts_with(input) || BINARY_START.starts_with(input) {
            Ok(Self::Incomplete)
        } else {
            Ok(Self::Absent)
        }
    }

    fn parse_text(input: &[u8]) -> Result<Self, &'static str> {
        let Some(end) = memchr::memmem::find(&input[..input.len().min(TEXT_LEN_MAX)], b"\r\n")
        else {
            let is_short = input.len() < TEXT_LEN_MAX;
            return if is_short { Ok(Self::Incomplete) } else { Err("the line is too long") };
        };
        let line = String::from_utf8_lossy(&input[TEXT_START.len()..end]);
        let source = match Vec::from_iter(line.split_ascii_whitespace())[..] {
            ["UNKNOWN", ..] => None,
            [family @ ("TCP4" | "TCP6"), source, destination, source_port, destination_port] => {
                let address = |host: &str, port: &str| {
                    let host = host.parse().ok();
                    let host = host.filter(|it: &IpAddr| it.is_ipv4() == (family == "TCP4"));
                    host.zip(port.parse().ok()).map(SocketAddr::from).ok_or("an address is invalid")
                };
                address(destination, destination_port)?;
                Some(address(source, source_port)?)
            }
            _ => return Err("the line is not that of a TCP connection"),
        };
        Ok(Self::Whole { source, length: end + 2 })
    }

    fn parse_binary(input: &[u8]) -> Result<Self, &'static str> {
        let Some((&[command, family, high, low], rest)) = input.split_first_chunk() else {
            return Ok(Self::Incomplete);
        };
        let host_len = match (command, family) {
            // LOCAL, or a stream of no particular family.
            (0x20, _) | (0x21, 0x01) => 0,
            (0x21, 0x11) => 4,
            (0x21, 0x21) => 16,
            (0x21, _) => return Err("only TCP over IPv4 and IPv6 is supported"),
            _ => return Err("the version or the command is unknown"),
        };
        let Some(body) = rest.get(..u16::from_be_bytes([high, low]).into()) else {
            return Ok(Self::Incomplete);
        };
        let length = BINARY_START.len() + 4 + body.len();
        if host_len == 0 {
            return Ok(Self::Whole { source: None, length });
        }
        // Both hosts, both ports, and then extensions that we have no use for.
        let Some(&[high, low, _, _]) = body.get(2 * host_len..).and_then(<[u8]>::first_chunk)
        else {
            return Err("the addresses are cut short");
        };
        let host = match body.first_chunk::<16>().filter(|_| host_len == 16) {
            Some(&host) => IpAddr::from(host),
            None => IpAddr::from([body[0], body[1], body[2], body[3]]),
        };
        Ok(Self::Whole { source: Some((host, u16::from_be_bytes([high, low])).into()), length })
    }
}
