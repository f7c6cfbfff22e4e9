//! TLS over a non-blocking socket, and the certificate that both servers are given.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, ensure};
use rcgen::{CertifiedKey, KeyPair};
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{self, cipher_suite};
use rustls::{ClientConfig, ClientConnection, RootCertStore};

use super::Connection;
use super::connection::Stream;
use crate::interrupt::PATIENCE;

const HOST: &str = "localhost";
/// rustls asks for 4 KiB at a time, which would be a system call for every 30 messages.
const READ_BYTES: usize = 256 * 1024;

pub static CERTIFICATE: LazyLock<CertifiedKey<KeyPair>> = LazyLock::new(|| {
    rcgen::generate_simple_self_signed([HOST.into()]).expect("the parameters are fixed")
});

struct Tls {
    socket: BufReader<TcpStream>,
    session: ClientConnection,
}

impl Connection {
    /// Over TLS 1.3 with AES-128-GCM, which is what Go's client gets from nats-server.
    pub fn tls(address: SocketAddr) -> Result<Self> {
        let mut socket =
            TcpStream::connect_timeout(&address, PATIENCE).context("cannot connect")?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        // Nothing follows INFO until we speak, so the buffer cannot take too much.
        let info = io::BufRead::lines(BufReader::new(&socket)).next().context("no INFO")??;
        ensure!(info.contains(r#""tls_required":true"#), "the server does not require TLS");

        let mut session = ClientConnection::new(Arc::new(config()?), HOST.try_into()?)?;
        session.complete_io(&mut socket).context("the TLS handshake failed")?;
        session.set_buffer_limit(None);
        socket.set_nonblocking(true)?;
        let socket = BufReader::with_capacity(READ_BYTES, socket);
        Self::new(Box::new(Tls { socket, session })).log_in(&[])
    }
}

fn config() -> Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add(CERTIFICATE.cert.der().clone())?;
    let cipher_suites = vec![cipher_suite::TLS13_AES_128_GCM_SHA256];
    let provider = CryptoProvider { cipher_suites, ..aws_lc_rs::default_provider() };
    Ok(ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth())
}

impl Read for Tls {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            match self.session.reader().read(&mut buffer[filled..]) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    match self.session.read_tls(&mut self.socket) {
                        Err(error) if error.kind() == ErrorKind::WouldBlock && filled > 0 => break,
                        read => read?,
                    };
                    self.session.process_new_packets().map_err(io::Error::other)?;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(filled)
    }
}

impl Write for Tls {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush()?;
        self.session.writer().write_all(bytes)?;
        match self.flush() {
            Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
            _ => Ok(bytes.len()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        while self.session.wants_write() {
            self.session.write_tls(self.socket.get_mut())?;
        }
        Ok(())
    }
}

impl AsFd for Tls {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.get_ref().as_fd()
    }
}

impl Stream for Tls {
    fn holds_output(&self) -> bool {
        self.session.wants_write()
    }
}
