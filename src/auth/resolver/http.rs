//! The URL resolver's client.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use rustls::ClientConfig;

use crate::access::jwt::{KeyKind, SIZE_MAX};
use crate::access::spec::{FETCH_TIMEOUT, Operators, Resolver};
use crate::transport::http::{Call, Url};
use crate::transport::tls::client_config;

/// A JWT, and any space around it.
const ANSWER_BYTES_MAX: usize = SIZE_MAX + (64 << 10);

#[derive(Clone, Debug)]
pub struct AccountServer {
    url: Url,
    tls: Option<Arc<ClientConfig>>,
}

#[derive(Debug, thiserror::Error)]
#[error("could not fetch from {server}: {cause}")]
pub struct FetchError {
    server: String,
    cause: io::Error,
}

impl AccountServer {
    /// `None` unless the resolver is a URL. Fetches nothing yet.
    pub fn of(options: &Operators) -> Option<Self> {
        let Some(Resolver::Url { url }) = &options.resolver else { return None };
        let tls = || client_config(&options.resolver_tls.clone().unwrap_or_default());
        Some(Self { url: url.clone(), tls: url.is_https.then(tls) })
    }

    /// Asks for the URL itself, to learn at start whether anyone answers.
    pub fn probe(&self) -> Result<(), FetchError> {
        self.get("").map(drop)
    }

    /// The answer's text, which nothing has checked yet.
    pub fn fetch(&self, key: &str) -> Result<String, FetchError> {
        if !KeyKind::Account.matches(key) {
            return Err(self.failure(io::Error::other("not an account's public key")));
        }
        let body = self.get(key)?;
        Ok(String::from_utf8_lossy(body.trim_ascii()).into_owned())
    }

    fn failure(&self, cause: io::Error) -> FetchError {
        FetchError { server: self.url.to_string(), cause }
    }

    fn get(&self, key: &str) -> Result<Vec<u8>, FetchError> {
        let (url, tls, deadline) = (&self.url, self.tls.as_ref(), Instant::now() + FETCH_TIMEOUT);
        let call = Call { url, tls, deadline, bytes_max: ANSWER_BYTES_MAX };
        call.get(key).map_err(|cause| self.failure(cause))
    }
}
