//! A TLS client whose every choice a test can make.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    CipherSuite, ClientConfig, ClientConnection, NamedGroup, RootCertStore, StreamOwned,
    SupportedProtocolVersion,
};
use serde_json::{Value, json};
use socket2::SockRef;

use super::connection::Stream;
use super::pki::Certificate;
use super::{Connection, KIB, PATIENCE, Server};

pub type TlsStream = StreamOwned<ClientConnection, TcpStream>;

impl Stream for TlsStream {
    fn socket(&self) -> &TcpStream {
        &self.sock
    }
}

#[derive(Clone)]
pub struct Dialler {
    roots: RootCertStore,
    identity: Option<Arc<CertifiedKey>>,
    provider: CryptoProvider,
    versions: Vec<&'static SupportedProtocolVersion>,
    host: &'static str,
    first: bool,
}

impl Dialler {
    pub fn trusting(authority: &Certificate) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add(authority.chain[0].clone().into()).unwrap();
        let (provider, versions) = (aws_lc_rs::default_provider(), rustls::ALL_VERSIONS.into());
        Self { roots, identity: None, provider, versions, host: "localhost", first: false }
    }

    /// The key is not checked against the certificate.
    pub fn showing(mut self, certificate: &Certificate) -> Self {
        let key = PrivateKeyDer::Pkcs8(certificate.key.serialize_der().into());
        let key = self.provider.key_provider.load_private_key(key).unwrap();
        let chain = certificate.chain.iter().map(|der| der.clone().into()).collect();
        self.identity = Some(CertifiedKey::new(chain, key).into());
        self
    }

    pub fn version(self, version: &'static SupportedProtocolVersion) -> Self {
        Self { versions: vec![version], ..self }
    }

    pub fn suite(mut self, suite: CipherSuite) -> Self {
        self.provider.cipher_suites.retain(|known| known.suite() == suite);
        self
    }

    pub fn curve(mut self, curve: NamedGroup) -> Self {
        self.provider.kx_groups.retain(|known| known.name() == curve);
        self
    }

    pub fn host(self, host: &'static str) -> Self {
        Self { host, ..self }
    }

    /// Shakes hands before INFO.
    pub fn first(self) -> Self {
        Self { first: true, ..self }
    }

    pub fn session(&self) -> ClientConnection {
        let builder = ClientConfig::builder_with_provider(self.provider.clone().into())
            .with_protocol_versions(&self.versions)
            .unwrap()
            .with_root_certificates(self.roots.clone());
        let config = match self.identity.clone() {
            Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
            None => builder.with_no_client_auth(),
        };
        ClientConnection::new(config.into(), self.host.try_into().unwrap()).unwrap()
    }

    /// Shakes hands on a socket.
    pub fn secure(&self, mut socket: TcpStream) -> io::Result<TlsStream> {
        let mut session = self.session();
        session.complete_io(&mut socket)?;
        Ok(StreamOwned::new(session, socket))
    }

    /// The stream after the handshake, and the server's INFO.
    pub fn open(&self, server: &Server) -> io::Result<(TlsStream, Value)> {
        let mut socket = socket(server.address);
        if self.first {
            let mut stream = self.secure(socket)?;
            let info = read_info(&mut stream)?;
            Ok((stream, info))
        } else {
            let info = read_info(&mut socket)?;
            Ok((self.secure(socket)?, info))
        }
    }

    /// A connection that has sent no CONNECT.
    #[track_caller]
    pub fn dial(&self, server: &Server) -> Connection {
        let (stream, info) = self.open(server).expect("the handshake succeeds");
        Connection::through(Box::new(stream), info)
    }

    #[track_caller]
    pub fn client(&self, server: &Server) -> Connection {
        self.dial(server).connect(json!({}))
    }

    /// Whether a PING is answered. In TLS 1.3 a client hears of a refusal only after its handshake.
    #[track_caller]
    pub fn gets_in(&self, server: &Server) -> bool {
        let answer = self.open(server).and_then(|(mut stream, _)| {
            stream.write_all(b"CONNECT {\"verbose\":false}\r\nPING\r\n")?;
            read_line(&mut stream)
        });
        if let Err(error) = &answer {
            assert_ne!(error.kind(), io::ErrorKind::WouldBlock, "the server says nothing");
        }
        answer.is_ok_and(|line| line == "PONG\r\n")
    }

    /// The certificate that the server shows.
    #[track_caller]
    pub fn sees(&self, server: &Server) -> Vec<u8> {
        self.open(server).unwrap().0.conn.peer_certificates().unwrap()[0].to_vec()
    }
}

/// It holds little, so that what is left unread piles up in the server.
#[track_caller]
pub fn socket(address: SocketAddr) -> TcpStream {
    let socket = TcpStream::connect(address).unwrap();
    SockRef::from(&socket).set_recv_buffer_size(128 * KIB).unwrap();
    socket.set_nodelay(true).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.set_write_timeout(Some(PATIENCE)).unwrap();
    socket
}

fn read_line(stream: &mut impl Read) -> io::Result<String> {
    let mut line = String::new();
    BufReader::with_capacity(1, stream).read_line(&mut line)?;
    Ok(line)
}

pub fn read_info(stream: &mut impl Read) -> io::Result<Value> {
    let line = read_line(stream)?;
    let json = line.strip_prefix("INFO ").ok_or_else(|| io::Error::other(line.clone()))?;
    Ok(serde_json::from_str(json)?)
}
