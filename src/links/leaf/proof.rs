//! What a dialler shows to be let in.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use nkeys::KeyPair;

use super::forms::Connect;
use crate::options::links::spec::Url;
use crate::protocol::Secret;

/// A user without a password is also offered as a token.
pub fn offer_login(url: &Url, connect: &mut Connect) {
    connect.user = url.user.expose().into();
    match &url.password {
        Some(password) => connect.pass = password.expose().into(),
        None => connect.auth_token = url.user.expose().into(),
    }
}

pub fn offer_key(seed: &Secret, nonce: &str, connect: &mut Connect) -> Result<(), &'static str> {
    let key = KeyPair::from_seed(seed.expose()).map_err(|_| "Remote nkey has malformed seed")?;
    connect.nkey = key.public_key();
    sign(&key, nonce, connect)
}

/// `file` is the text of a creds file: a JWT and then a seed, each between two lines of dashes.
pub fn offer_jwt(file: &Secret, nonce: &str, connect: &mut Connect) -> Result<(), &'static str> {
    let lines: Vec<_> = file.expose().lines().map(str::trim).filter(|it| !it.is_empty()).collect();
    let is_rule = |line: &str| line.starts_with("---") && line.ends_with("---");
    let mut blocks = lines.windows(3).filter_map(|lines| {
        let is_block = is_rule(lines[0]) && is_rule(lines[2]);
        (is_block && !is_rule(lines[1]) && !lines[1].contains(' ')).then_some(lines[1])
    });
    let (jwt, seed) = blocks.next().zip(blocks.next()).ok_or("Credentials file malformed")?;
    let key = KeyPair::from_seed(seed).map_err(|_| "Credentials file has malformed seed")?;
    connect.jwt = jwt.into();
    sign(&key, nonce, connect)
}

fn sign(key: &KeyPair, nonce: &str, connect: &mut Connect) -> Result<(), &'static str> {
    // The peer chooses these bytes, and must not get a claim signed.
    if nonce.starts_with('{') || nonce.contains('.') {
        return Err("The remote's nonce looks like a claim, and is not signed");
    }
    let signature = key.sign(nonce.as_bytes()).map_err(|_| "The key cannot sign")?;
    connect.sig = URL_SAFE_NO_PAD.encode(signature);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_creds_file_gives_its_jwt_and_a_signature() {
        let key = KeyPair::new_user();
        let file = |seed: &str| {
            Secret::from(format!(
                "-----BEGIN NATS USER JWT-----\r\na.b.c\r\n------END NATS USER JWT------\r\n\r\n\
                 *** IMPORTANT ***\n\n-----BEGIN USER NKEY SEED-----\n{seed}\n---END SEED---"
            ))
        };
        let mut connect = Connect::default();
        offer_jwt(&file(&key.seed().unwrap()), "nonce", &mut connect).unwrap();
        assert_eq!(connect.jwt, "a.b.c");
        key.verify(b"nonce", &URL_SAFE_NO_PAD.decode(&connect.sig).unwrap()).unwrap();

        let mut fault = |seed| offer_jwt(&file(seed), "nonce", &mut connect).unwrap_err();
        assert_eq!(fault("SUAB"), "Credentials file has malformed seed");
        assert_eq!(fault(""), "Credentials file malformed");
    }
}
