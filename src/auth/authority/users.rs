//! The logins that the config file defines.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::case::Case;
use super::hashes::is_bcrypt;
use super::verdict::{Halt, Rights, Terms, Verdict, Who, refuse};
use crate::access::spec::{ConnectionType, Proof, Security, SharedLogin, User};
use crate::accounts::GLOBAL_NAME;
use crate::auth::exchange::Admission;
use crate::options::ClientPort;
use crate::protocol::Secret;
use crate::transport::tls::UserNames;

pub struct Users {
    by_name: BTreeMap<String, Member>,
    by_nkey: BTreeMap<String, Member>,
    shared: Option<SharedLogin>,
    shared_needs_proxy: bool,
    guest: Guest,
    mapping: Mapping,
    /// Those that a certificate may pick at this port, and their index.
    certified: (Vec<String>, UserNames),
}

/// The types of connection whose certificates pick one of these users.
pub struct Mapping {
    pub here: Option<ConnectionType>,
    /// At any port.
    pub anywhere: Vec<ConnectionType>,
}

struct Member {
    who: Who,
    password: Secret,
    account: String,
    rights: Option<Arc<Rights>>,
    connection_types: BTreeSet<ConnectionType>,
    needs_proxy: bool,
}

/// What becomes of a connection that offers no credentials.
#[derive(PartialEq, Eq)]
enum Guest {
    /// There are no logins at all. Credentials are not even looked at, and all get this account.
    Welcome(String),
    /// Only the system account has users, and everyone else gets `$G`.
    Anonymous,
    /// `no_auth_user`.
    Named(String),
    Refused,
}

impl Users {
    pub fn new(security: &Security, system: Option<&str>, mapping: Mapping) -> Self {
        let here = mapping.here;
        Self {
            shared: security.shared_login.clone(),
            shared_needs_proxy: security.proxies.are_for_shared_login,
            guest: Guest::of(security, system, here.is_some()),
            mapping,
            ..Self::only(&security.users, here)
        }
    }

    /// These, and no guest.
    pub fn only(users: &[User], here: Option<ConnectionType>) -> Self {
        let (mut by_name, mut by_nkey) = (BTreeMap::<_, Member>::new(), BTreeMap::new());
        for user in users {
            let (index, who, password) = match &user.proof {
                Proof::Password { user, password } => {
                    (&mut by_name, Who::User(user.clone()), password.clone())
                }
                Proof::Nkey(key) => (&mut by_nkey, Who::Nkey(key.clone()), Secret::default()),
            };
            let member = Member {
                who,
                password,
                account: user.account.clone(),
                rights: user.permissions.clone().map(Rights::new),
                connection_types: user.connection_types.clone(),
                needs_proxy: user.needs_proxy,
            };
            index.insert(member.who.name().to_owned(), member);
        }
        let mapping = Mapping { here, anywhere: Vec::from_iter(here) };
        let mapped = by_name.iter().filter(|(_, member)| member.may_come_as(here));
        let names: Vec<String> = mapped.map(|(name, _)| name.clone()).collect();
        let index = UserNames::new(names.iter().map(String::as_str));
        Self {
            by_name,
            by_nkey,
            shared: None,
            shared_needs_proxy: false,
            guest: Guest::Refused,
            mapping,
            certified: (names, index),
        }
    }

    /// Lets in no guest where `other` does not.
    pub fn no_laxer_than(self, other: &Self) -> Self {
        if other.guest == Guest::Refused { Self { guest: Guest::Refused, ..self } } else { self }
    }

    /// A port's own login and `no_auth_user`, if it has either, replace both of the server's.
    pub fn at(self, port: &ClientPort) -> Self {
        if port.shared_login.is_none() && port.no_auth_user.is_none() {
            return self;
        }
        Self { shared: port.shared_login.clone(), guest: Guest::Refused, ..self }.hosting(port)
    }

    /// Takes only the port's `no_auth_user`.
    pub fn hosting(self, port: &ClientPort) -> Self {
        Self { guest: port.no_auth_user.clone().map_or(self.guest, Guest::Named), ..self }
    }

    pub fn welcoming_into(mut self, account: Option<&str>) -> Self {
        if let (Guest::Welcome(into), Some(account)) = (&mut self.guest, account) {
            *into = account.into();
        }
        self
    }

    /// With no logins at all, it lets nobody in, and not everybody.
    pub fn unwelcoming(self) -> Self {
        match self.guest {
            Guest::Welcome(_) => Self { guest: Guest::Refused, ..self },
            _ => self,
        }
    }

    pub fn admission(&self) -> Admission {
        match self.guest {
            Guest::Welcome(_) => Admission::Open,
            Guest::Anonymous | Guest::Named(_) => Admission::Optional,
            Guest::Refused => Admission::Required,
        }
    }

    pub fn asks_for_credentials(&self) -> bool {
        matches!(self.guest, Guest::Anonymous | Guest::Refused)
    }

    pub fn has_nkeys(&self) -> bool {
        !self.by_nkey.is_empty()
    }

    pub fn has_plaintext_passwords(&self) -> bool {
        let shared = match &self.shared {
            Some(SharedLogin::Password { password, .. }) => Some(password),
            _ => None,
        };
        let mut passwords = self.by_name.values().map(|member| &member.password).chain(shared);
        let is_mapped = !self.mapping.anywhere.is_empty();
        passwords.any(|it| !(is_bcrypt(it) || it.is_empty() && is_mapped))
    }

    pub fn judge(&self, case: &mut Case) -> Verdict {
        let offered = &case.login.credentials;
        case.who = Who::claimed_by(offered);
        let offers_nothing = offered.user.is_empty()
            && offered.password.is_empty()
            && offered.token.is_empty()
            && (offered.nkey.is_empty() || !self.has_nkeys());

        if let Guest::Welcome(account) = &self.guest {
            return Ok(Terms::new(account, case.who.clone()));
        }
        if self.guest == Guest::Anonymous && offers_nothing {
            return Ok(Terms::new(GLOBAL_NAME, case.who.clone()));
        }
        if let Some(member) = self.named_guest().filter(|_| offers_nothing) {
            return member.enter(case);
        }
        if self.has_nkeys() && !offered.nkey.is_empty() {
            let Some(member) = self.by_nkey.get(&offered.nkey) else {
                return refuse("Unknown nkey");
            };
            let terms = member.enter(case)?;
            // Whoever names the `no_auth_user` gains nothing over one who does not.
            if !self.is_guest(member) {
                case.prove_key(member.who.name())?;
            }
            return Ok(terms);
        }
        let member = if self.by_name.is_empty() {
            None
        } else if self.mapping.here.is_some() {
            Some(self.certified(case)?)
        } else {
            self.by_name.get(&offered.user)
        };
        let Some(member) = member else { return self.judge_shared(case) };
        let terms = member.enter(case)?;
        if self.belongs_to_a_certificate(member) {
            return refuse("This user requires a certificate, at another port");
        }
        case.prove("password", &member.password, &case.login.credentials.password)?;
        Ok(terms)
    }

    fn is_guest(&self, member: &Member) -> bool {
        matches!(&self.guest, Guest::Named(name) if name == member.who.name())
    }

    /// With no password, its name alone would otherwise do at a port that maps no certificates.
    fn belongs_to_a_certificate(&self, member: &Member) -> bool {
        self.mapping.here.is_none()
            && member.password.is_empty()
            && self.mapping.anywhere.iter().any(|&kind| member.may_come_as(Some(kind)))
            && !self.is_guest(member)
    }

    /// With `verify_and_map` only a certificate picks a user by name, so a guest cannot be one.
    fn named_guest(&self) -> Option<&Member> {
        let Guest::Named(name) = &self.guest else { return None };
        self.by_nkey.get(name).or(self.by_name.get(name).filter(|_| self.mapping.here.is_none()))
    }

    fn certified(&self, case: &Case) -> Result<&Member, Halt> {
        let (names, index) = &self.certified;
        match index.find(case.certificate()?) {
            Some(found) => Ok(&self.by_name[&names[found]]),
            None => refuse("No user matches the certificate"),
        }
    }

    fn judge_shared(&self, case: &mut Case) -> Verdict {
        case.needs_proxy |= self.shared_needs_proxy;
        let offered = &case.login.credentials;
        case.who = match &self.shared {
            Some(SharedLogin::Token(token)) => {
                case.prove("token", token, &offered.token)?;
                Who::Token
            }
            Some(SharedLogin::Password { user, password }) if *user == offered.user => {
                case.prove("password", password, &offered.password)?;
                Who::User(user.clone())
            }
            _ if offered.user.is_empty() => return refuse("No user was named"),
            _ => return refuse("Unknown user"),
        };
        Ok(Terms::new(GLOBAL_NAME, case.who.clone()))
    }
}

impl Member {
    /// Whether there is a type, and it may connect as that.
    fn may_come_as(&self, kind: Option<ConnectionType>) -> bool {
        let types = &self.connection_types;
        kind.is_some_and(|kind| types.is_empty() || types.contains(&kind))
    }

    /// The terms that it gets if it proves to be this user.
    fn enter(&self, case: &mut Case) -> Verdict {
        case.who = self.who.clone();
        case.needs_proxy |= self.needs_proxy;
        if !case.is_one_of(&self.connection_types) {
            return refuse("Connection type not allowed");
        }
        let is_nkey = matches!(self.who, Who::Nkey(_));
        Ok(Terms {
            rights: self.rights.clone(),
            issuer_key: if is_nkey { self.account.clone() } else { String::new() },
            ..Terms::new(&self.account, self.who.clone())
        })
    }
}

impl Guest {
    fn of(security: &Security, system: Option<&str>, maps_certificates: bool) -> Self {
        let is_system = |account: &str| Some(account) == system;
        if let Some(name) = &security.no_auth_user {
            Self::Named(name.clone())
        } else if security.shared_login.is_some() || security.callout.is_some() {
            Self::Refused
        } else if security.users.is_empty() {
            Self::Welcome(GLOBAL_NAME.into())
        } else if !security.has_authorization_block
            && !maps_certificates
            && security.users.iter().all(|user| is_system(&user.account))
            && security.accounts.iter().all(|it| is_system(&it.name) || it.name == GLOBAL_NAME)
        {
            Self::Anonymous
        } else {
            Self::Refused
        }
    }
}
