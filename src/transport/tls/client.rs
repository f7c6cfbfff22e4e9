//! The dialling side.

use std::sync::{Arc, OnceLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};

use super::TlsOptions;
use super::algorithms::SIGNATURES;
use super::config::Built;
use super::trust::{check_tls12_signature, check_tls13_signature};

/// Trusts `ca_file`, or else reads the system's roots. Shows the first certificate, if asked.
pub fn client_config(options: &TlsOptions) -> Arc<ClientConfig> {
    build(&options.built)
}

impl Built {
    /// For links, which may be dialled thousands of times.
    pub fn client(&self) -> Arc<ClientConfig> {
        self.client.get_or_init(|| build(self)).clone()
    }

    /// For one handshake, whose peer's OCSP response goes in `staple`.
    pub fn client_keeping(
        &self,
        staple: Arc<OnceLock<Vec<u8>>>,
    ) -> Result<Arc<ClientConfig>, Error> {
        let mut config = (*self.client()).clone();
        let (roots, provider) = (self.roots().store().into(), config.crypto_provider().clone());
        let webpki = WebPkiServerVerifier::builder_with_provider(roots, provider);
        let webpki = (!self.material.insecure).then(|| webpki.build()).transpose();
        let webpki = webpki.map_err(|error| Error::General(error.to_string()))?;
        let verifier = ServerVerifier { webpki, staple: Some(staple) };
        config.dangerous().set_certificate_verifier(Arc::new(verifier));
        Ok(Arc::new(config))
    }
}

fn build(built: &Built) -> Arc<ClientConfig> {
    let material = &built.material;
    let builder = ClientConfig::builder_with_provider(built.server.crypto_provider().clone())
        .with_protocol_versions(material.versions())
        .expect("the accepting side was built from the same algorithms");
    let builder = match material.insecure {
        true => builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(ServerVerifier::default())),
        false => builder.with_root_certificates(material.roots().store()),
    };
    let mut config = match material.key_pairs.first() {
        Some(pair) => builder
            .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(pair.certified.clone()))),
        None => builder.with_no_client_auth(),
    };
    config.resumption = Resumption::disabled();
    Arc::new(config)
}

#[derive(Debug, Default)]
struct ServerVerifier {
    /// `None` with `insecure: true`.
    webpki: Option<Arc<WebPkiServerVerifier>>,
    staple: Option<Arc<OnceLock<Vec<u8>>>>,
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(staple) = &self.staple {
            staple.get_or_init(|| ocsp.into());
        }
        match &self.webpki {
            Some(webpki) => webpki.verify_server_cert(leaf, intermediates, name, ocsp, now),
            None => Ok(ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        check_tls12_signature(message, leaf, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        check_tls13_signature(message, leaf, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        SIGNATURES.supported_schemes()
    }
}
