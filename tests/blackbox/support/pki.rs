//! Certificates made at test time, the odd ones too.

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair,
    PublicKeyData, SigningKey,
};
use sha2::{Digest, Sha256};
use x509_parser::asn1_rs::{Any, FromDer};

const SEQUENCE: u8 = 0x30;

pub struct Certificate {
    /// Its own DER, then that of each issuer short of the root.
    pub chain: Vec<Vec<u8>>,
    pub key: KeyPair,
    params: CertificateParams,
    is_root: bool,
}

pub fn make_authority(params: &mut CertificateParams) {
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
}

fn params(name: &str, adjust: impl FnOnce(&mut CertificateParams)) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    adjust(&mut params);
    params
}

impl Certificate {
    pub fn authority(name: &str) -> Self {
        Self::self_signed(name, make_authority)
    }

    pub fn self_signed(name: &str, adjust: impl FnOnce(&mut CertificateParams)) -> Self {
        let (params, key) = (params(name, adjust), KeyPair::generate().unwrap());
        let chain = vec![params.self_signed(&key).unwrap().der().to_vec()];
        Self { chain, key, params, is_root: true }
    }

    pub fn issue(&self, name: &str, adjust: impl FnOnce(&mut CertificateParams)) -> Self {
        self.issue_for(KeyPair::generate().unwrap(), name, adjust)
    }

    pub fn issue_for(
        &self,
        key: KeyPair,
        name: &str,
        adjust: impl FnOnce(&mut CertificateParams),
    ) -> Self {
        let params = params(name, adjust);
        let own = params.signed_by(&key, &Issuer::from_params(&self.params, &self.key)).unwrap();
        let mut chain = vec![own.der().to_vec()];
        chain.extend(self.chain.iter().filter(|_| !self.is_root).cloned());
        Self { chain, key, params, is_root: false }
    }

    pub fn client(&self, name: &str) -> Self {
        self.issue(name, |_| {})
    }

    /// For `host` and the loopback address.
    pub fn server(&self, host: &str) -> Self {
        self.issue(host, |params| params.subject_alt_names = hosts(host))
    }

    /// A client's certificate in X.509 v1: no version, and no extensions.
    pub fn v1(&self, name: &str, adjust: impl FnOnce(&mut CertificateParams)) -> Self {
        self.rewrite(self.issue(name, adjust), |fields| *fields = fields[1..7].to_vec())
    }

    /// `subject` is as openssl takes it, in the certificate's order: `/DC=com/OU=a/CN=b`.
    pub fn named(&self, subject: &str, adjust: impl FnOnce(&mut CertificateParams)) -> Self {
        let parts = subject.split('/').skip(1).flat_map(|part| {
            let (kind, value) = part.split_once('=').unwrap();
            let (id, string): (&[u8], u8) = match kind {
                "CN" => (b"\x55\x04\x03", 0x0c),
                "C" => (b"\x55\x04\x06", 0x13),
                "O" => (b"\x55\x04\x0a", 0x0c),
                "OU" => (b"\x55\x04\x0b", 0x0c),
                "DC" => (b"\x09\x92\x26\x89\x93\xf2\x2c\x64\x01\x19", 0x16),
                "emailAddress" => (b"\x2a\x86\x48\x86\xf7\x0d\x01\x09\x01", 0x16),
                _ => panic!("{kind}"),
            };
            der(0x31, &der(SEQUENCE, &[der(6, id), der(string, value.as_bytes())].concat()))
        });
        let subject = der(SEQUENCE, &parts.collect::<Vec<_>>());
        self.rewrite(self.issue("", adjust), |fields| fields[5] = subject)
    }

    /// Changes the signed fields of a certificate that this one issued, and signs it again.
    fn rewrite(&self, mut issued: Self, change: impl FnOnce(&mut Vec<Vec<u8>>)) -> Self {
        let outer = members(&issued.chain[0]);
        let mut fields = members(&outer[0]);
        change(&mut fields);
        let signed = der(SEQUENCE, &fields.concat());
        let signature = der(3, &[vec![0], self.key.sign(&signed).unwrap()].concat());
        issued.chain[0] = der(SEQUENCE, &[signed, outer[1].clone(), signature].concat());
        issued
    }

    pub fn pem(&self) -> String {
        let block = |der| {
            let text = BASE64_STANDARD.encode(der);
            format!("-----BEGIN CERTIFICATE-----\n{text}\n-----END CERTIFICATE-----\n")
        };
        self.chain.iter().map(block).collect()
    }

    /// For `pinned_certs`.
    pub fn pin(&self) -> String {
        let hash = Sha256::digest(self.key.subject_public_key_info());
        hash.iter().map(|byte| format!("{byte:02X}")).collect()
    }
}

pub fn hosts(host: &str) -> Vec<rcgen::SanType> {
    CertificateParams::new([host.into(), "127.0.0.1".into()]).unwrap().subject_alt_names
}

pub fn der(tag: u8, contents: &[u8]) -> Vec<u8> {
    let head = match u16::try_from(contents.len()).unwrap().to_be_bytes() {
        [0, low @ ..0x80] => vec![tag, low],
        [0, low] => vec![tag, 0x81, low],
        [high, low] => vec![tag, 0x82, high, low],
    };
    [&head, contents].concat()
}

pub fn members(sequence: &[u8]) -> Vec<Vec<u8>> {
    let mut rest = Any::from_der(sequence).unwrap().1.data;
    let member = || {
        let length = rest.len() - Any::from_der(rest).ok()?.0.len();
        rest.split_off(..length).map(<[u8]>::to_vec)
    };
    std::iter::from_fn(member).collect()
}
