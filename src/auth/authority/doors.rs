//! Whose credentials count at each of the server's ports.

use std::time::Duration;

use super::case::Case;
use super::users::{Mapping, Users};
use super::verdict::{Terms, Verdict, Who, refuse};
use crate::accounts::GLOBAL_NAME;
use crate::auth::exchange::Door;
use crate::auth::spec::{ConnectionType, LeafLogins};
use crate::links::spec::{Kind, Port};
use crate::options::{Options, TlsOptions};
use crate::transport::tls::{map_user, names_a_host};

const TIMEOUT_DEFAULT: Duration = Duration::from_secs(2);
/// What the default allows on top of a TLS handshake.
const TIMEOUT_AFTER_TLS: Duration = Duration::from_secs(1);

/// The config file's users, as each port sees them.
pub struct Doors {
    pub clients: Users,
    /// Absent without a port for them.
    pub leaves: Option<Users>,
}

impl Doors {
    pub fn new(options: &Options, system: Option<&str>) -> Self {
        let security = &options.security;
        let maps = |door| tls(options, &door).is_some_and(|tls| tls.map_users);
        let of_clients = maps(Door::Client).then_some(ConnectionType::Standard);
        let of_leaves = maps(Door::Leaf).then_some(ConnectionType::Leafnode);
        let elsewhere = of_leaves.filter(|_| matches!(security.leaves, LeafLogins::AsClients(_)));
        let clients = Users::new(security, system, Mapping { here: of_clients, elsewhere });
        let leaves = port(options, &Door::Leaf).map(|_| match &security.leaves {
            LeafLogins::AsClients(account) => {
                let mapping = Mapping { here: of_leaves, elsewhere: of_clients };
                let users = Users::new(security, system, mapping);
                users.no_laxer_than(&clients).welcoming_into(account.as_deref())
            }
            // As in nats-server, one password for all leaves stands beside any trusted certificate.
            LeafLogins::Single(user) => {
                Users::only(std::slice::from_ref(user), of_leaves.filter(|_| !user.has_password()))
            }
            LeafLogins::Listed(users) => Users::only(users, of_leaves),
        });
        Self { clients, leaves }
    }

    pub fn have_plaintext_passwords(&self) -> bool {
        self.leaves.iter().chain([&self.clients]).any(Users::has_plaintext_passwords)
    }
}

fn port<'a>(options: &'a Options, door: &Door) -> Option<&'a Port> {
    options.links.port(match door {
        Door::Client | Door::Remote(_) => return None,
        Door::Leaf => Kind::Leaf,
        Door::Route => Kind::Route,
        Door::Gateway => Kind::Gateway,
    })
}

pub fn tls<'a>(options: &'a Options, door: &Door) -> Option<&'a TlsOptions> {
    match door {
        Door::Client => options.tls.as_ref(),
        _ => port(options, door)?.tls.as_ref(),
    }
}

/// How long a login may take.
pub fn timeout(options: &Options, door: &Door) -> Duration {
    let after_tls = |tls: &TlsOptions| tls.timeout.saturating_add(TIMEOUT_AFTER_TLS);
    let configured = port(options, door).map(|port| port.auth_timeout).or(options.security.timeout);
    configured.unwrap_or(options.tls.as_ref().map_or(TIMEOUT_DEFAULT, after_tls))
}

/// A route or a gateway answers to its own block alone: no user, guest or callout stands in.
pub fn judge_server(options: &Options, case: &mut Case) -> Verdict {
    let (links, door) = (&options.links, &case.login.door);
    let (port, login, urls) = match (door, &links.cluster, &links.gateway) {
        (Door::Route, Some(it), _) => (&it.port, &it.login, Vec::from_iter(&it.routes)),
        (Door::Gateway, _, Some(it)) => {
            (&it.port, &it.login, it.remotes.iter().flat_map(|remote| &remote.urls).collect())
        }
        _ => return refuse("This server accepts no such link"),
    };
    let offered = &case.login.credentials;
    let maps = port.tls.as_ref().is_some_and(|tls| tls.map_users);
    if maps || port.checks_known_urls {
        let certificate = case.certificate()?;
        let hosts = urls.iter().map(|url| url.host.as_str());
        case.who = match login {
            _ if port.checks_known_urls && names_a_host(certificate, hosts) => Who::Nobody,
            Some((user, _)) if maps && map_user(certificate, &[user]).is_some() => {
                Who::User(user.clone())
            }
            _ => return refuse("The certificate names no known host or user"),
        };
    } else if let Some((user, password)) = login {
        if *user != offered.user {
            return refuse("Unknown user");
        }
        case.prove("password", password, &offered.password)?;
    }
    Ok(Terms::new(GLOBAL_NAME, case.who.clone()))
}
