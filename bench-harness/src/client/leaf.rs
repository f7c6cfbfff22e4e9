//! Stands in for a leaf server, as thousands of real ones would not fit beside their hub.
//!
//! It speaks S2 with stored chunks, which is what a default leaf link on a LAN carries.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use crate::interrupt;

/// A hub that is busy with thousands of others may take this long to answer.
const PATIENCE: Duration = Duration::from_secs(300);
const COMPRESSION: &str = "s2_uncompressed";
const STREAM_MARKER: &[u8] = b"\xff\x06\0\0S2sTwO";
const STORED: u8 = 1;

/// Each step waits for the hub's last word, so that many leaves can take them side by side.
pub struct Leaf {
    stream: BufReader<TcpStream>,
    /// Unframed, and not yet handled.
    input: Vec<u8>,
}

impl Leaf {
    pub fn dial(hub: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect_timeout(&hub, PATIENCE).context("cannot connect")?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Self { stream: BufReader::with_capacity(1024, stream), input: Vec::new() })
    }

    pub fn start_compression(&mut self) -> Result<()> {
        let mut info = String::new();
        self.stream.read_line(&mut info)?;
        ensure!(info.starts_with("INFO "), "the hub opened with {info:?}");
        let info = format!("INFO {}\r\n", json!({ "compression": COMPRESSION, "client_id": 1 }));
        Ok(self.stream.get_mut().write_all(info.as_bytes())?)
    }

    pub fn connect(&mut self, name: &str) -> Result<()> {
        self.await_line("INFO ")?;
        self.stream.get_mut().write_all(STREAM_MARKER)?;
        let connect = json!({
            "server_id": name, "name": name, "cluster": name, "version": "2.14.10", "protocol": 3,
            "headers": true, "compress_mode": COMPRESSION, "remote_account": "$G",
        });
        self.send(&format!("CONNECT {connect}\r\n"))
    }

    /// The hub has taken them when it answers with a PONG.
    pub fn subscribe(&mut self, subjects: impl Iterator<Item = String>) -> Result<()> {
        self.await_line("INFO ")?;
        let lines: String = subjects.map(|subject| format!("LS+ {subject}\r\n")).collect();
        self.send(&(lines + "PING\r\n"))
    }

    /// Passes over the hub's interest, and answers its pings.
    pub fn await_line(&mut self, start: &str) -> Result<()> {
        loop {
            interrupt::check()?;
            let Some(end) = memchr::memchr(b'\n', &self.input) else {
                self.read_chunk().with_context(|| format!("while waiting for {start:?}"))?;
                continue;
            };
            let line = String::from_utf8(self.input.drain(..=end).collect())?;
            match line.split_whitespace().next() {
                _ if line.starts_with(start) => return Ok(()),
                Some("PING") => self.send("PONG\r\n")?,
                Some("LS+" | "LS-" | "INFO") => {}
                _ => bail!("the hub sent {line:?} in place of {start:?}"),
            }
        }
    }

    fn read_chunk(&mut self) -> Result<()> {
        let mut head = [0; 4];
        self.stream.read_exact(&mut head)?;
        let mut chunk = vec![0; u32::from_le_bytes(head) as usize >> 8];
        self.stream.read_exact(&mut chunk)?;
        match (head[0], chunk.split_first_chunk()) {
            (STORED, Some((sum, data))) if *sum == checksum(data) => self.input.extend(data),
            _ if [&head[..], &chunk].concat() == STREAM_MARKER => {}
            (kind, _) => bail!("the hub sent a bad chunk, of type {kind}"),
        }
        Ok(())
    }

    fn send(&mut self, lines: &str) -> Result<()> {
        let head = ((lines.len() as u32 + 4) << 8 | u32::from(STORED)).to_le_bytes();
        let chunk = [&head[..], &checksum(lines.as_bytes()), lines.as_bytes()].concat();
        Ok(self.stream.get_mut().write_all(&chunk)?)
    }
}

fn checksum(data: &[u8]) -> [u8; 4] {
    crc_fast::crc32_iscsi(data).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}
