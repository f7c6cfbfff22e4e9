//! Whose credentials count at each of the server's ports.

use std::collections::BTreeMap;
use std::time::Duration;

use super::case::Case;
use super::users::{Mapping, Users};
use super::verdict::{Terms, Verdict, Who, refuse};
use crate::access::spec::Entrance;
use crate::access::spec::{ConnectionType, LeafLogins};
use crate::accounts::GLOBAL_NAME;
use crate::auth::exchange::{Door, Login};
use crate::options::links::spec::{Kind, Port};
use crate::options::{ClientPort, Options, TlsOptions};
use crate::transport::tls::{map_user, names_a_host};

const TIMEOUT_DEFAULT: Duration = Duration::from_secs(2);
/// What the default allows on top of a TLS handshake.
const TIMEOUT_AFTER_TLS: Duration = Duration::from_secs(1);

/// The config file's users, as each type of connection sees them. One with no port has none.
pub struct Doors(BTreeMap<ConnectionType, Users>);

impl Doors {
    pub fn new(options: &Options, system: Option<&str>) -> Self {
        use ConnectionType::{Leafnode, LeafnodeWs, Mqtt, MqttWs, Standard, Websocket};
        let security = &options.security;
        let [web, mqtt] = [Entrance::WebSocket, Entrance::Mqtt].map(|it| options.client_port(it));
        let leaf = port(options, &Door::Leaf);
        // Over WebSocket it is still a leaf's or a device's own block that says whether to map.
        let blocks = [
            Some((Standard, &options.tls)),
            web.map(|port| (Websocket, &port.tls)),
            mqtt.map(|port| (Mqtt, &port.tls)),
            web.and(mqtt).map(|port| (MqttWs, &port.tls)),
            leaf.map(|port| (Leafnode, &port.tls)),
            web.and(leaf).map(|port| (LeafnodeWs, &port.tls)),
        ];
        let blocks = blocks.iter().flatten();
        let mapped = blocks.clone().filter(|(_, tls)| tls.as_ref().is_some_and(|it| it.map_users));
        let mapped: Vec<_> = mapped.map(|(kind, _)| *kind).collect();
        let shares_users = |kind: &ConnectionType| {
            !matches!(kind, Leafnode | LeafnodeWs)
                || matches!(security.leaves, LeafLogins::AsClients(_))
        };
        let anywhere: Vec<_> = mapped.iter().copied().filter(shares_users).collect();

        let mut doors = BTreeMap::new();
        for &(kind, tls) in blocks {
            let here = mapped.contains(&kind).then_some(kind);
            let all = || Users::new(security, system, Mapping { here, anywhere: anywhere.clone() });
            let users = match (kind, own_port(options, kind), &security.leaves) {
                (Leafnode | LeafnodeWs, _, LeafLogins::AsClients(account)) => {
                    let users = all().no_laxer_than(&doors[&Standard]);
                    let users = users.welcoming_into(account.as_deref());
                    web.into_iter().filter(|_| kind == LeafnodeWs).fold(users, Users::hosting)
                }
                // As in nats-server, one password for all leaves stands beside any trusted certificate.
                (Leafnode | LeafnodeWs, _, LeafLogins::Single(user)) => {
                    Users::only(std::slice::from_ref(user), here.filter(|_| !user.has_password()))
                }
                (Leafnode | LeafnodeWs, _, LeafLogins::Listed(users)) => Users::only(users, here),
                (_, Some(port), _) => all().no_laxer_than(&doors[&Standard]).at(port),
                (_, None, _) => all(),
            };
            // Where a certificate is all that its own port asks, WebSocket is no way round that.
            let is_bypass = matches!(kind, LeafnodeWs | MqttWs) && options.websocket_skips(tls);
            doors.insert(kind, if is_bypass { users.unwelcoming() } else { users });
        }
        Self(doors)
    }

    pub fn get(&self, kind: ConnectionType) -> Option<&Users> {
        self.0.get(&kind)
    }

    pub fn clients(&self) -> &Users {
        &self.0[&ConnectionType::Standard]
    }

    pub fn have_plaintext_passwords(&self) -> bool {
        self.0.values().any(Users::has_plaintext_passwords)
    }
}

/// The block that may give such a client a login of its own.
fn own_port(options: &Options, kind: ConnectionType) -> Option<&ClientPort> {
    options.client_port(match kind {
        ConnectionType::Websocket => Entrance::WebSocket,
        ConnectionType::Mqtt | ConnectionType::MqttWs => Entrance::Mqtt,
        _ => return None,
    })
}

fn port<'a>(options: &'a Options, door: &Door) -> Option<&'a Port> {
    options.links.port(match door {
        Door::Client | Door::Remote(_) => return None,
        Door::Leaf => Kind::Leaf,
        Door::Route => Kind::Route,
        Door::Gateway => Kind::Gateway,
    })
}

/// That of the port by which it came.
pub fn tls<'a>(options: &'a Options, login: &Login) -> Option<&'a TlsOptions> {
    match (&login.door, login.kind) {
        (Door::Client, kind) | (Door::Leaf, kind @ ConnectionType::LeafnodeWs) => {
            options.tls_at(kind.entrance())
        }
        (door, _) => port(options, door)?.tls.as_ref(),
    }
}

/// How long a login may take.
pub fn timeout(options: &Options, door: &Door, kind: ConnectionType) -> Duration {
    let after_tls = |tls: &TlsOptions| tls.timeout.saturating_add(TIMEOUT_AFTER_TLS);
    let own = own_port(options, kind).and_then(|port| port.auth_timeout);
    let configured =
        port(options, door).map(|port| port.auth_timeout).or(own).or(options.security.timeout);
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
