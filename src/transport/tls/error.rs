//! Why a connection's TLS failed.

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum TlsError {
    #[error("first record does not look like a TLS handshake")]
    NotTls,
    #[error("timeout")]
    TimedOut,
    #[error("certificate not pinned")]
    NotPinned,
    #[error("connection throttling is active")]
    Throttled,
    #[error("a handshake message is too large")]
    TooLarge,
    #[error("the peer closed the connection during the handshake")]
    Abandoned,
    #[error("{0:?} is neither a host name nor an address")]
    BadName(String),
    #[error("the OCSP staple of our certificate has lapsed, or is not good")]
    NoStaple,
    #[error("{0}")]
    Revocation(String),
    #[error("the session has failed")]
    Failed,
    #[error(transparent)]
    Protocol(#[from] rustls::Error),
}
