//! A `tls` block, wherever it stands, and the files that it names.

use std::path::PathBuf;
use std::time::Duration;

use midge_conf::{Data, Position, Sources};

use super::ocsp;
use crate::options::error::{Problem, Report};
use crate::options::reader::{Field, Key, key, lower_case_key, set, unless_zero};
use crate::options::{System, foreign};
use crate::transport::tls::{
    self, HandshakeFirst, KeyPair, Lookup, Material, Roots, TlsOptions, has_short_key, read_chain,
    read_key,
};

/// Many times the system's whole bundle of roots.
const FILE_BYTES_MAX: usize = 16 << 20;
const AUTO_FALLBACK: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Side {
    #[default]
    Accepting,
    /// Needs no certificate.
    Dialling,
    /// Dialling, as a leaf, which may start with the handshake.
    Spoke,
    /// Accepting and dialling, as routes and gateways do. A peer must show a certificate.
    Mutual,
}

const ACCEPTS: &[Side] = &[Side::Accepting, Side::Mutual];
const DIALS: &[Side] = &[Side::Dialling, Side::Spoke, Side::Mutual];

/// Reads a block for connections that we make, and its files.
pub fn read_dialling(field: &mut Field) -> Result<TlsOptions, Problem> {
    Block::read(field, Side::Dialling)?.load()
}

#[derive(Default)]
pub struct Block {
    pub pair: Pair,
    pub pairs: Vec<Pair>,
    pub authority: Option<File>,
    pub verify: bool,
    pub map_users: bool,
    pub checks_known_urls: bool,
    /// It is the client port's, which the flags complete.
    pub has_flags: bool,
    /// A flag asks for TLS, so it must have a certificate.
    pub is_demanded: bool,
    side: Side,
    position: Option<Position>,
    timeout: Option<Duration>,
    handshake_first: HandshakeFirst,
    /// All but what is in files.
    material: Material,
    insecure_suites: Option<Problem>,
    allows_insecure_suites: bool,
}

#[derive(Default)]
pub struct Pair {
    pub certificate: Option<File>,
    pub key: Option<File>,
}

pub struct File {
    /// The key or flag that names it.
    name: &'static str,
    path: PathBuf,
    position: Option<Position>,
}

const KEYS: &[Key<Block>] = &[
    key(&["cert_file"], |b, f| set(&mut b.pair.certificate, File::named_by(f)?)),
    key(&["key_file"], |b, f| set(&mut b.pair.key, File::named_by(f)?)),
    key(&["certs", "certificates"], |b, f| set(&mut b.pairs, f.items(Pair::read))),
    key(&["ca_file"], |b, f| set(&mut b.authority, File::named_by(f)?)),
    key(&["verify"], |b, f| set(&mut b.verify, switch_for(ACCEPTS, b.side, f)?)),
    key(&["verify_and_map"], |b, f| set(&mut b.map_users, switch_for(ACCEPTS, b.side, f)?)),
    key(&["insecure"], |b, f| set(&mut b.material.insecure, switch_for(DIALS, b.side, f)?)),
    key(&["pinned_certs"], |b, f| {
        applies_to(ACCEPTS, b.side, f);
        set(&mut b.material.pins, f.items(|pin| pin.string_as(sha256)))
    }),
    key(&["cipher_suites"], |b, f| {
        b.material.suites = algorithms(f, tls::suite, &mut b.insecure_suites)?;
        Ok(())
    }),
    key(&["allow_insecure_cipher_suites"], |b, f| {
        set(&mut b.allows_insecure_suites, f.expect_bool()?)
    }),
    key(&["curve_preferences"], |b, f| {
        set(&mut b.material.curves, algorithms(f, tls::curve, &mut None)?)
    }),
    key(&["min_version"], |b, f| match f.expect_string()? {
        version @ ("1.2" | "1.3") => set(&mut b.material.tls13_only, version == "1.3"),
        _ => Err(f.invalid(r#"must be "1.2" or "1.3""#)),
    }),
    key(&["timeout"], |b, f| set(&mut b.timeout, unless_zero(f.seconds()?))),
    key(&["handshake_first", "first", "immediate"], |b, f| {
        let first = handshake_first(f)?;
        match b.side {
            _ if first == HandshakeFirst::No => {}
            Side::Accepting => b.handshake_first = first,
            Side::Spoke => b.handshake_first = HandshakeFirst::Always,
            Side::Dialling | Side::Mutual => f.advise("has an effect only for clients and leaves"),
        }
        Ok(())
    }),
    key(&["connection_rate_limit"], |b, f| {
        applies_to(ACCEPTS, b.side, f);
        set(&mut b.material.rate_limit, unless_zero(f.expect_integer()?.max(0) as u64))
    }),
    key(&["verify_cert_and_check_known_urls"], |b, f| match (f.expect_bool()?, b.side) {
        (true, Side::Accepting | Side::Spoke) => Err(f.invalid("is only for routes and gateways")),
        _ => set(&mut b.checks_known_urls, switch_for(ACCEPTS, b.side, f)?),
    }),
    key(&["ocsp_peer"], |b, f| match (ocsp::read_peer(f)?, b.side) {
        (Some(_), Side::Dialling | Side::Mutual) => {
            f.advise("has an effect only for clients and leaves");
            Ok(())
        }
        (rules, _) => set(&mut b.material.ocsp_peer, rules),
    }),
    key(&["cert_match_skip_invalid"], |_, f| {
        if matches!(f.value.data, Data::Bool(false)) { Ok(()) } else { Err(unsupported(f)) }
    }),
    key(&["cert_store", "cert_match", "cert_match_by", "ca_certs_match"], |_, f| {
        Err(unsupported(f))
    }),
];

impl Block {
    pub fn read(field: &mut Field, side: Side) -> Result<Self, Problem> {
        let position = Some(field.key_position.clone());
        let mut block = Self { side, position, ..Self::default() };
        field.block(KEYS, &mut block)?;
        if let Some(problem) = block.insecure_suites.take()
            && !block.allows_insecure_suites
        {
            return Err(problem);
        }
        Ok(block)
    }

    /// Gives it a timeout, unless it has its own.
    pub fn or_timeout(self, timeout: Duration) -> Self {
        Self { timeout: self.timeout.or(Some(timeout)), ..self }
    }

    fn has_pair(&self) -> bool {
        self.pair.certificate.is_some() || self.pair.key.is_some()
    }

    /// For a port's block. As in nats-server, one without a certificate lets nobody in by TLS.
    pub fn advise_if_bare(&self, report: &mut Report) {
        if !self.has_pair() && self.pairs.is_empty() {
            let message = "tls has no cert_file and key_file, so every handshake will fail";
            report.advise(Problem::new(self.position.as_ref(), message));
        }
    }

    pub fn load(&self) -> Result<TlsOptions, Problem> {
        let problem =
            |message: &str| Problem::new(self.position.as_ref(), format!("tls {message}"));
        let missing = |key, flag| match self.has_flags {
            true => problem(&format!("needs {key}, or {flag}")),
            false => problem(&format!("needs {key}")),
        };
        let pairs = match &self.pairs[..] {
            [] if self.has_pair() || self.is_demanded => std::slice::from_ref(&self.pair),
            _ if self.has_pair() => {
                return Err(problem("cannot combine cert_file or key_file with certs"));
            }
            pairs => pairs,
        };
        let key_pairs = pairs.iter().map(|pair| match pair {
            Pair { certificate: Some(certificate), key: Some(key) } => {
                let chain = certificate.read(read_chain)?;
                let key = key.read(read_key).map_err(|problem| match has_short_key(&chain) {
                    true => certificate.invalid("has an RSA key of under 2048 bits").for_start(),
                    false => problem,
                })?;
                KeyPair::new(chain, key).map_err(|complaint| certificate.invalid(complaint))
            }
            Pair { certificate: None, .. } => Err(missing("cert_file", "--tlscert")),
            Pair { key: None, .. } => Err(missing("key_file", "--tlskey")),
        });
        let roots = self.authority.as_ref().map(|it| it.read(|pem| Roots::new(read_chain(pem)?)));
        let material = Material {
            key_pairs: key_pairs.collect::<Result<_, _>>()?,
            roots: roots.transpose()?,
            ..self.material.clone()
        };
        let verify = self.verify || self.map_users || self.side == Side::Mutual;
        if material.ocsp_peer.is_some() && self.side == Side::Accepting && !verify {
            return Err(problem("ocsp_peer needs verify, or peers show no certificate"));
        }
        let mut options = TlsOptions::new(material, verify)
            .map_err(|error| problem(&format!("cannot be set up: {error}")))?;
        options.timeout = self.timeout.unwrap_or(TlsOptions::DEFAULT_TIMEOUT);
        options.handshake_first = self.handshake_first;
        options.map_users = self.map_users;
        Ok(options)
    }
}

impl Pair {
    fn read(field: &mut Field) -> Result<Self, Problem> {
        const KEYS: &[Key<Pair>] = &[
            lower_case_key(&["cert_file"], |p, f| set(&mut p.certificate, File::named_by(f)?)),
            lower_case_key(&["key_file"], |p, f| set(&mut p.key, File::named_by(f)?)),
        ];
        let mut pair = Self::default();
        field.block(KEYS, &mut pair)?;
        Ok(pair)
    }
}

impl File {
    pub fn from_flag(name: &'static str, path: PathBuf) -> Self {
        Self { name, path, position: None }
    }

    fn named_by(field: &Field) -> Result<Option<Self>, Problem> {
        // It would be quoted as the name of a missing file.
        if field.expect_string()?.contains("-----BEGIN") {
            return Err(field.invalid("must be the name of a file, not its contents"));
        }
        let position = Some(field.value.position.clone());
        Ok(field.path()?.map(|path| Self { name: field.name, path, position }))
    }

    fn read<T>(&self, decode: impl Fn(&[u8]) -> Result<T, &'static str>) -> Result<T, Problem> {
        let bytes = (System.file(&self.path, FILE_BYTES_MAX + 1))
            .map_err(|error| self.invalid(&format!("cannot be read: {error}")))?;
        if bytes.len() > FILE_BYTES_MAX {
            return Err(self.invalid("is too large"));
        }
        decode(&bytes).map_err(|complaint| self.invalid(complaint))
    }

    fn invalid(&self, complaint: &str) -> Problem {
        Problem::new(self.position.as_ref(), format!("{} {:?} {complaint}", self.name, self.path))
    }
}

fn unsupported(field: &Field) -> Problem {
    foreign::refused(
        field,
        "it is for Windows' certificate store; give cert_file and key_file instead",
    )
}

/// nats-server takes every key in every block, so one that is out of place is no error.
fn applies_to(wanted: &[Side], side: Side, field: &mut Field) -> bool {
    let applies = wanted.contains(&side);
    if !applies {
        field.advise(match side {
            Side::Accepting => "has no effect on connections that the server accepts",
            _ => "has no effect on connections that the server makes",
        });
    }
    applies
}

fn switch_for(wanted: &[Side], side: Side, field: &mut Field) -> Result<bool, Problem> {
    Ok(field.expect_bool()? && applies_to(wanted, side, field))
}

/// Those of the list that are built, of which there must be one.
fn algorithms<T>(
    field: &mut Field,
    look_up: fn(&str) -> Lookup<T>,
    insecure: &mut Option<Problem>,
) -> Result<Vec<T>, Problem> {
    let mut lacking = Vec::new();
    let found = field.items(|item| {
        let name = item.expect_string()?;
        match look_up(name) {
            Lookup::Built(algorithm) => return Ok(Some(algorithm)),
            Lookup::Unknown => return Err(item.invalid(format!("has an unknown name, {name:?}"))),
            Lookup::Lacking => {}
            Lookup::Insecure => {
                let complaint = format!("needs allow_insecure_cipher_suites for {name}");
                insecure.get_or_insert(item.invalid(complaint));
            }
        }
        lacking.push(name.to_owned());
        Ok(None)
    });
    let (built, lacking): (Vec<_>, _) = (found.into_iter().flatten().collect(), lacking.join(", "));
    match (built.is_empty(), lacking.is_empty()) {
        (true, true) => return Err(field.invalid("must name at least one that --help_tls lists")),
        (true, false) => {
            return Err(field.invalid(format!("has none that is supported: {lacking}")));
        }
        (false, false) => field.advise(format!("goes without what is not supported: {lacking}")),
        (false, true) => {}
    }
    Ok(built)
}

fn sha256(text: &str) -> Result<[u8; 32], String> {
    let digits: Option<Vec<_>> = text.chars().map(|digit| digit.to_digit(16)).collect();
    let digits = digits.filter(|digits| digits.len() == 64);
    let digits = digits.ok_or("must be SHA-256 hashes of public keys, in 64 hex digits each")?;
    Ok(std::array::from_fn(|index| (digits[2 * index] << 4 | digits[2 * index + 1]) as u8))
}

fn handshake_first(field: &Field) -> Result<HandshakeFirst, Problem> {
    const FORM: &str = r#"true, false, "auto" or a duration"#;
    let word = match &field.value.data {
        Data::Bool(on) => on.to_string(),
        Data::String(word) => word.to_ascii_lowercase(),
        _ => return Err(field.wrong_type(FORM)),
    };
    Ok(match word.as_str() {
        "false" | "off" => HandshakeFirst::No,
        "true" | "on" => HandshakeFirst::Always,
        "auto" | "auto_fallback" => HandshakeFirst::Fallback(AUTO_FALLBACK),
        _ => unless_zero(field.duration().map_err(|_| field.invalid(format!("must be {FORM}")))?)
            .map_or(HandshakeFirst::Always, HandshakeFirst::Fallback),
    })
}
