//! NKeys, and JWTs that the Go library signs with them.
//!
//! ```ignore
//! let (account, user) = (Key::account(), Key::user());
//! let jwt = account.issue("user", &user, json!({"name": "ann", "nats": {"subs": 1}}));
//! let connection = server.dial();
//! let options = user.login(&jwt, &connection);
//! ```

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use nkeys::KeyPair;
use serde_json::{Value, json};

use super::{Connection, tool};

#[derive(Clone)]
pub struct Key {
    pub public: String,
    pair: KeyPair,
}

impl From<KeyPair> for Key {
    fn from(pair: KeyPair) -> Self {
        // Built now, and not while a login waits for a JWT.
        tool("mint");
        Self { public: pair.public_key(), pair }
    }
}

impl Key {
    pub fn operator() -> Self {
        KeyPair::new_operator().into()
    }

    pub fn account() -> Self {
        KeyPair::new_account().into()
    }

    pub fn user() -> Self {
        KeyPair::new_user().into()
    }

    pub fn seed(&self) -> String {
        self.pair.seed().unwrap()
    }

    /// A JWT about `subject`. See [`Key::mint`].
    #[track_caller]
    pub fn issue(&self, kind: &str, subject: &Key, mut claims: Value) -> String {
        claims["sub"] = subject.public.as_str().into();
        self.mint(kind, claims)
    }

    /// Signs `claims`, laid over the library's defaults. `tests/mint/main.go` lists the kinds.
    #[track_caller]
    pub fn mint(&self, kind: &str, claims: Value) -> String {
        let mut command = Command::new(tool("mint"));
        command.args([kind, &self.seed()]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(claims.to_string().as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// CONNECT's options for presenting `jwt`, with this key's signature of the nonce.
    pub fn login(&self, jwt: &str, connection: &Connection) -> Value {
        let nonce = connection.info["nonce"].as_str().expect("INFO has a nonce");
        let signature = URL_SAFE_NO_PAD.encode(self.pair.sign(nonce.as_bytes()).unwrap());
        json!({"jwt": jwt, "sig": signature})
    }
}

/// The Unix time this many seconds from now.
pub fn in_seconds(seconds: i64) -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64 + seconds
}
