//! A responder on loopback. Each certificate has a path there, with a script for its answers.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use rcgen::{CertificateParams, CustomExtension, SigningKey};
use x509_parser::asn1_rs::{Any, FromDer};

use super::CA;
use crate::support::pki::{Certificate, der, hosts, members};

const SEQUENCE: u8 = 0x30;

/// Makes the response to a request, or has none.
type Script = Arc<dyn Fn(&[u8]) -> Option<Vec<u8>> + Send + Sync>;

pub struct Responder {
    address: SocketAddr,
    scripts: Arc<Mutex<BTreeMap<String, Script>>>,
}

#[derive(Clone)]
pub struct Answer {
    pub status: Status,
    /// In seconds from the request.
    pub window: (i64, Option<i64>),
    /// `None` is the CA. Another is enclosed.
    pub signer: Option<Arc<Certificate>>,
    /// It is about the next serial number.
    pub is_astray: bool,
}

#[derive(Clone, Copy)]
pub enum Status {
    Good,
    Revoked,
    Unknown,
}

pub const GOOD: Answer =
    Answer { status: Status::Good, window: (-60, Some(3600)), signer: None, is_astray: false };
pub const REVOKED: Answer =
    Answer { status: Status::Revoked, window: (-60, Some(3600)), signer: None, is_astray: false };

impl Responder {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let responder = Self { address: listener.local_addr().unwrap(), scripts: Arc::default() };
        let scripts = responder.scripts.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let scripts = scripts.clone();
                thread::spawn(move || serve(stream, &scripts));
            }
        });
        responder
    }

    pub fn url(&self, name: &str) -> String {
        format!("http://{}/{name}", self.address)
    }

    /// Makes a certificate name this responder, and fit it for either end of a connection.
    pub fn name_in(&self, name: &str, params: &mut CertificateParams) {
        let access =
            [der(6, b"\x2b\x06\x01\x05\x05\x07\x30\x01"), der(0x86, self.url(name).as_bytes())];
        let accesses = der(SEQUENCE, &der(SEQUENCE, &access.concat()));
        let extension = CustomExtension::from_oid_content(&[1, 3, 6, 1, 5, 5, 7, 1, 1], accesses);
        params.custom_extensions.push(extension);
        params.subject_alt_names = hosts("localhost");
    }

    /// From the CA.
    pub fn issue(&self, name: &str, answer: Answer) -> Certificate {
        self.answer(name, answer);
        CA.issue(name, |params| self.name_in(name, params))
    }

    pub fn answer(&self, name: &str, answer: Answer) {
        self.script(name, move |request| Some(answer.response_to(request)));
    }

    pub fn fail(&self, name: &str) {
        self.script(name, |_| None);
    }

    pub fn script(
        &self,
        name: &str,
        script: impl Fn(&[u8]) -> Option<Vec<u8>> + Send + Sync + 'static,
    ) {
        self.scripts.lock().unwrap().insert(name.into(), Arc::new(script));
    }
}

fn serve(stream: TcpStream, scripts: &Mutex<BTreeMap<String, Script>>) -> Option<()> {
    let mut reader = BufReader::new(&stream);
    let head: Vec<_> =
        (&mut reader).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
    let path = head.first()?.split(' ').nth(1)?.strip_prefix('/')?;
    let (name, request) = match path.split_once('/') {
        Some((name, encoded)) => {
            let encoded: Vec<u8> = percent_encoding::percent_decode_str(encoded).collect();
            (name, BASE64_STANDARD.decode(encoded).unwrap())
        }
        None => {
            let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: "))?;
            let mut body = vec![0; length.parse().unwrap()];
            reader.read_exact(&mut body).ok()?;
            (path, body)
        }
    };
    let script = scripts.lock().unwrap()[name].clone();
    // So both ways of asking are tried.
    let is_refused = name.starts_with("get") && head[0].starts_with("POST");
    let (status, body) = match script(&request).filter(|_| !is_refused) {
        Some(body) => ("200 OK", body),
        None => ("503 Unavailable", Vec::new()),
    };
    let head =
        format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len());
    (&stream).write_all(&[head.as_bytes(), &body].concat()).ok()
}

impl Answer {
    pub fn response_to(&self, request: &[u8]) -> Vec<u8> {
        let mut id = (0..4).fold(request, |outer, _| Any::from_der(outer).unwrap().1.data).to_vec();
        *id.last_mut().unwrap() ^= u8::from(self.is_astray);
        let time = |seconds: i64| {
            let time = Timestamp::from_second(Timestamp::now().as_second() + seconds).unwrap();
            der(0x18, (time.to_string().replace(['-', ':', 'T'], "")).as_bytes())
        };
        let status = match self.status {
            Status::Good => der(0x80, &[]),
            Status::Revoked => der(0xa1, &time(-600)),
            Status::Unknown => der(0x82, &[]),
        };
        let end = self.window.1.map(|end| der(0xa0, &time(end))).unwrap_or_default();
        let single = der(SEQUENCE, &[id, status, time(self.window.0), end].concat());
        let by_key = der(0xa2, &der(4, &[0; 20]));
        let data = der(SEQUENCE, &[by_key, time(0), der(SEQUENCE, &single)].concat());

        let signature = self.signer.as_deref().unwrap_or(&CA).key.sign(&data).unwrap();
        let enclosed = self.signer.as_ref().map(|it| der(0xa0, &der(SEQUENCE, &it.chain[0])));
        // All keys here are of one kind.
        let algorithm = members(&CA.chain[0]).swap_remove(1);
        let signature = der(3, &[vec![0], signature].concat());
        let basic =
            der(SEQUENCE, &[data, algorithm, signature, enclosed.unwrap_or_default()].concat());
        let typed = [der(6, b"\x2b\x06\x01\x05\x05\x07\x30\x01\x01"), der(4, &basic)].concat();
        der(SEQUENCE, &[der(0x0a, &[0]), der(0xa0, &der(SEQUENCE, &typed))].concat())
    }
}

/// What openssl's responder says of a good certificate of the CA's. It works on files here, since
/// its own listener cannot be kept to loopback.
pub fn by_openssl(certificate: &[u8], request: &[u8]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let parsed = x509_parser::parse_x509_certificate(certificate).unwrap().1;
    let serial = parsed.raw_serial().iter().skip_while(|&&byte| byte == 0);
    let serial = String::from_iter(serial.map(|byte| format!("{byte:02X}")));
    let index = format!("V\t491231235959Z\t\t{serial}\tunknown\t/CN=any\n");
    let (authority, key) = (CA.pem(), CA.key.serialize_pem());
    for (name, contents) in [
        ("index", index.as_bytes()),
        ("ca", authority.as_bytes()),
        ("key", key.as_bytes()),
        ("in", request),
    ] {
        fs::write(folder.path().join(name), contents).unwrap();
    }
    let args = "ocsp -index index -CA ca -rsigner ca -rkey key -reqin in -respout out -ndays 1";
    let output =
        Command::new("openssl").args(args.split(' ')).current_dir(&folder).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    fs::read(folder.path().join("out")).unwrap()
}
