//! Auth callout: a service in the server's own accounts decides who is let in.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use midge_shards::Instant;
use nkeys::{KeyPair, XKey};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::Now;
use super::case::Case;
use super::charter::Charter;
use super::complaint::screened;
use super::outbox::Outbox;
use super::verdict::{Halt, Need, Rights, Terms, Verdict, Who, quoted, refuse};
use crate::access::jwt::{
    self, AccountClaims, AuthorizationRequest, AuthorizationResponse, UserClaims,
};
use crate::access::spec::{Callout, Proxies};
use crate::accounts::{AccountId, GLOBAL_NAME};
use crate::auth::exchange::{Door, Letter, Login, Peer, TlsFacts};
use crate::identity::NATS_VERSION;
use crate::protocol::{Credentials, Secret};

const SUBJECT: &str = "$SYS.REQ.USER.AUTH";
/// How every JWT starts, and no sealed message.
const JWT_START: &[u8] = b"eyJ";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Service {
    /// Where it listens.
    pub account: String,
    pub issuer: String,
    pub xkey: Option<String>,
}

/// A request to a service, and what came of it.
pub struct Referral {
    pub service: Service,
    /// Made up for this request. The response must name it, so none can be replayed.
    user_key: String,
    deadline: Instant,
    pub outcome: Option<Result<Arc<UserClaims>, String>>,
}

/// Judges a login under an `auth_callout` block. `local` is what the config's users make of it.
pub fn judge(
    callout: &Callout,
    proxies: &Proxies,
    local: Verdict,
    case: &mut Case,
    now: Now,
) -> Verdict {
    let Callout { issuer, account, auth_users, xkey, allowed_accounts } = callout;
    let is_service =
        matches!(&case.who, Who::User(name) | Who::Nkey(name) if auth_users.contains(name));
    let is_delegated = match &local {
        _ if is_service => false,
        // As in nats-server, `allowed_accounts` exempts no leaf.
        _ if allowed_accounts.is_empty() || case.login.door == Door::Leaf => true,
        Ok(terms) => terms.account == GLOBAL_NAME || allowed_accounts.contains(&terms.account),
        Err(Halt::Refuse(_)) => true,
        Err(Halt::Await(_)) => false,
    };
    let terms = if is_delegated {
        // Anyone can give a listed user's name, so that exempts nobody.
        case.needs_proxy |= proxies.are_for_shared_login;
        let service =
            Service { account: account.clone(), issuer: issuer.clone(), xkey: xkey.clone() };
        let issued = consult(service, case, now)?;
        if issued.issuer_account().is_some() {
            return refuse("Auth callout attempted to use issuer_account outside operator mode");
        }
        if issued.issuer != *issuer {
            return refuse(format_args!(
                "Wrong issuer for auth callout response, expected \"{issuer}\" got \"{}\"",
                issued.issuer
            ));
        }
        let rights = issued.admit_alone(case.address(), now.system())?;
        Terms { issuer_key: issued.audience.clone(), ..terms(case, &issued.audience, rights)? }
    } else {
        local?
    };
    Ok(if terms.account == *account { without_requests(terms) } else { terms })
}

/// The user that the service has issued for this login.
pub fn consult(service: Service, case: &Case, now: Now) -> Result<Arc<UserClaims>, Halt> {
    match case.referral.as_deref().filter(|referral| referral.service == service) {
        Some(Referral { outcome: Some(outcome), .. }) => outcome.clone().or_else(refuse),
        Some(Referral { deadline, .. }) if *deadline <= now.steady => refuse(format_args!(
            "Authorization callout response not received in time on account {}",
            quoted(&service.account)
        )),
        _ => Err(Halt::Await(Need::Callout(service))),
    }
}

/// The terms of an issued user, which goes by the name that the service gave it, if any.
pub fn terms(case: &mut Case, account: &str, rights: jwt::Rights) -> Verdict {
    let is_named = !rights.name.is_empty();
    if is_named {
        case.who = Who::User(rights.name.clone());
    }
    let is_device = !case.login.mqtt_id.is_empty();
    let pseudonym = if is_device && !is_named { pseudonym(&case.login) } else { Secret::default() };
    Ok(Terms { pseudonym, ..case.terms(account, rights)? })
}

/// A digest of all that a device has offered, since only the service knows which part it checked.
fn pseudonym(login: &Login) -> Secret {
    let Credentials { user, password, token, jwt, .. } = &login.credentials;
    let texts = [user.as_str(), password.expose(), token.expose(), jwt.expose()].map(str::as_bytes);
    let certificate = login.tls.as_ref().and_then(|tls| tls.chain.first());
    let mut hash = Sha256::new();
    for part in texts.into_iter().chain(certificate.map(Vec::as_slice)) {
        hash.update((part.len() as u64).to_be_bytes());
        hash.update(part);
    }
    STANDARD.encode(hash.finalize()).into()
}

/// Only the server may ask the service, or a user of its account could have it sign anything.
pub fn without_requests(terms: Terms) -> Terms {
    let mut spec = terms.rights.as_ref().map(|rights| rights.spec.clone()).unwrap_or_default();
    spec.publish.deny.push(SUBJECT.into());
    Terms { rights: Some(Rights::new(spec)), ..terms }
}

/// The server's keys, and the requests that await a response: one for a connection at most.
pub struct Callouts {
    key: KeyPair,
    xkey: XKey,
    pending: HashMap<String, (AccountId, Peer)>,
}

impl Callouts {
    pub fn new(key: KeyPair) -> Self {
        Self { key, xkey: XKey::new(), pending: HashMap::new() }
    }

    pub fn public_xkey(&self) -> String {
        self.xkey.public_key()
    }

    /// Sends the request, unless it is on its way already. Returns when to give up.
    pub fn refer(
        &mut self,
        case: &mut Case,
        (service, account): (Service, AccountId),
        timeout: Duration,
        outbox: &mut Outbox,
        now: Now,
    ) -> Instant {
        let sent = case.referral.take().filter(|referral| referral.service == service);
        let referral = sent.unwrap_or_else(|| {
            let user_key = KeyPair::new_user().public_key();
            let request = AuthorizationRequest {
                subject: &service.issuer,
                expires: now.system().checked_add(timeout).unwrap_or(now.system()),
                fields: self.describe(case, &service, &user_key, outbox),
            };
            let sealed = self.seal(request.encode(&self.key, now.system()), &service);
            let outcome = sealed.map(|(headers, payload)| {
                outbox.post(Letter {
                    reply: (outbox.inbox_prefix() + &user_key).into(),
                    headers_len: headers.len(),
                    ..Letter::plain(account, SUBJECT, [headers.as_bytes(), &payload].concat())
                });
            });
            let deadline = if outcome.is_ok() { now.steady + timeout } else { now.steady };
            Box::new(Referral { service, user_key, deadline, outcome: outcome.err().map(Err) })
        });
        self.pending.insert(referral.user_key.clone(), (account, case.login.peer));
        case.referral.insert(referral).deadline
    }

    pub fn forget(&mut self, case: &Case) {
        if let Some(referral) = &case.referral {
            self.pending.remove(&referral.user_key);
        }
    }

    /// Who waits for a response in this account, with this last token.
    pub fn addressee(&self, account: AccountId, token: &str) -> Option<Peer> {
        self.pending.get(token).filter(|(asked, _)| *asked == account).map(|(_, peer)| *peer)
    }

    /// The first response decides.
    pub fn receive(&self, case: &mut Case, payload: &[u8], charter: &Charter, now: Now) {
        let Some(referral) = case.referral.as_ref().filter(|it| it.outcome.is_none()) else {
            return;
        };
        let home = charter.claims(&referral.service.account);
        let outcome = self.read(referral, case, payload, home, now).map(Arc::new);
        case.referral.as_mut().expect("seen above").outcome = Some(outcome);
    }

    /// `home` is the service's account, in operator mode.
    fn read(
        &self,
        Referral { service, user_key, .. }: &Referral,
        case: &Case,
        payload: &[u8],
        home: Option<&AccountClaims>,
        now: Now,
    ) -> Result<UserClaims, String> {
        let violation = |what: &str| format!("Auth callout violation: {what}");
        if payload.is_empty() {
            return Err(violation("\"no reason supplied\""));
        }
        let sealer = service.xkey.as_deref().filter(|_| !payload.starts_with(JWT_START));
        let open = |sealer| self.xkey.open(payload, &XKey::from_public_key(sealer)?);
        let opened = sealer.map(open).transpose();
        let opened = opened.map_err(|_| "Error decrypting auth callout response")?;
        let text = String::from_utf8_lossy(opened.as_deref().unwrap_or(payload));
        let response = AuthorizationResponse::decode(&text, now.system())
            .map_err(|error| format!("Auth callout response not valid: {error}"))?;
        if response.subject != *user_key {
            return Err(violation("auth callout response is not for expected user"));
        }
        if response.audience != self.key.public_key() {
            return Err(violation("auth callout response is not for server"));
        }
        // Only the service can seal, which proves as much as its signature.
        if sealer.is_none() && home.is_some_and(|home| !home.has_signer(&response.issuer)) {
            return Err("Auth callout signing key is unknown".into());
        }
        let jwt = response.verdict().map_err(|error| {
            let presented = case.presented.as_ref().map(|user| &user.text);
            let error = screened(error, &case.login.credentials, presented);
            format!("Auth callout service returned an error: {error}")
        })?;
        let user =
            UserClaims::decode(jwt).map_err(|it| format!("Error validating user JWT: {it}"))?;
        if user.subject != *user_key {
            return Err(violation("the user's JWT is not for expected user"));
        }
        Ok(user)
    }

    /// Returns the headers and the payload.
    fn seal(&self, request: String, service: &Service) -> Result<(String, Vec<u8>), String> {
        let Some(recipient) = &service.xkey else { return Ok((String::new(), request.into())) };
        let sealed = XKey::from_public_key(recipient)
            .and_then(|recipient| self.xkey.seal(request.as_bytes(), &recipient))
            .map_err(|error| format!("Error encrypting auth request claim: {error}"))?;
        Ok((format!("NATS/1.0\r\nNats-Server-Xkey: {}\r\n\r\n", self.public_xkey()), sealed))
    }

    fn describe(&self, case: &Case, service: &Service, user_key: &str, outbox: &Outbox) -> Value {
        let (login, identity, presented) = (&case.login, &outbox.identity, &case.presented);
        let offered = &login.credentials;
        // A certificate or `no_auth_user` may have named it, or a sentinel stood in for a name.
        let (user, who) = match (&case.who, Who::claimed_by(offered)) {
            (Who::User(name), _) => (name, case.who.clone()),
            (Who::Jwt(_), claimed @ (Who::User(_) | Who::Nkey(_))) => (&offered.user, claimed),
            _ => (&offered.user, case.who.clone()),
        };
        let mut options = without_blanks(json!({
            // Outside operator mode nats-server passes none on either.
            "jwt": presented.as_ref().map(|user| user.text.expose()),
            "nkey": offered.nkey,
            "sig": offered.signature.expose(),
            "auth_token": offered.token.expose(),
            "user": user,
            "pass": offered.password.expose(),
            "name": login.name,
            "lang": login.lang,
            "version": login.version,
        }));
        options["protocol"] = login.protocol.into();
        without_blanks(json!({
            "server_id": without_blanks(json!({
                "name": identity.name,
                "host": identity.host,
                "id": identity.id,
                "version": NATS_VERSION,
                "cluster": outbox.cluster(),
                "tags": outbox.options.tags,
                "xkey": service.xkey.as_ref().map(|_| self.public_xkey()),
            })),
            "user_nkey": user_key,
            "client_info": without_blanks(json!({
                "host": case.address(),
                "id": login.cid,
                "user": who.name(),
                "name": login.name,
                "name_tag": presented.as_ref().map(|user| &user.name),
                "tags": presented.as_ref().map(|user| user.tags()),
                "kind": case.kind().0,
                "type": case.kind().1,
                "mqtt_id": login.mqtt_id,
                "nonce": login.nonce.as_ref().filter(|_| !offered.signature.is_empty()),
            })),
            "connect_opts": options,
            "client_tls": login.tls.as_ref().map(describe_tls),
        }))
    }
}

fn describe_tls(tls: &TlsFacts) -> Value {
    let chain: Vec<String> = tls.chain.iter().map(|der| pem(der)).collect();
    let chains = (!chain.is_empty()).then_some([chain]);
    without_blanks(json!({"version": tls.version, "cipher": tls.cipher, "verified_chains": chains}))
}

fn pem(der: &[u8]) -> String {
    let lines: String = der.chunks(48).map(|chunk| STANDARD.encode(chunk) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}

fn without_blanks(mut object: Value) -> Value {
    let is_blank = |field: &Value| field.is_null() || *field == "" || *field == json!([]);
    object.as_object_mut().expect("an object").retain(|_, field| !is_blank(field));
    object
}
