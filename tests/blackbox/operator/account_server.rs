//! The URL resolver, against a mock on loopback.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use rustls::crypto::aws_lc_rs;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};

use super::*;
use crate::support::pki::Certificate;
use crate::support::{Launch, PATIENCE, eventually};

/// `ann:s3cret`.
const LOGIN: &str = "Authorization: Basic YW5uOnMzY3JldA==";

/// Serves each account under `/accounts/KEY`. It never answers for one whose JWT is empty.
struct Mock {
    address: SocketAddr,
    /// Has a message for each request that it is sitting on.
    stalled: Receiver<()>,
    stopped: Arc<AtomicBool>,
}

impl Mock {
    fn start(accounts: &[&Account], tls: Option<ServerConfig>) -> Self {
        let page =
            |account: &&Account| (format!("/accounts/{}", account.key.public), account.jwt.clone());
        let mut pages = BTreeMap::from_iter(accounts.iter().map(page));
        pages.insert("/accounts/".into(), "ok".into());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (stall, stalled) = mpsc::channel();
        let mock =
            Self { address: listener.local_addr().unwrap(), stalled, stopped: Arc::default() };
        let (stopped, tls) = (mock.stopped.clone(), tls.map(Arc::new));
        thread::spawn(move || {
            for socket in listener.incoming().take_while(|_| !stopped.load(Ordering::SeqCst)) {
                let (socket, pages, stall, tls) =
                    (socket.unwrap(), pages.clone(), stall.clone(), tls.clone());
                thread::spawn(move || match tls {
                    None => answer(socket, &pages, &stall),
                    Some(tls) => answer(
                        StreamOwned::new(ServerConnection::new(tls).unwrap(), socket),
                        &pages,
                        &stall,
                    ),
                });
            }
        });
        mock
    }

    fn config(&self, realm: &Realm, start: &str) -> String {
        format!(
            "operator: {}\n{PATIENT}\nresolver: URL(\"{start}@{}/accounts\")\n",
            realm.jwt, self.address
        )
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::SeqCst);
        _ = TcpStream::connect(self.address);
    }
}

fn answer(
    mut stream: impl Read + Write,
    pages: &BTreeMap<String, String>,
    stall: &Sender<()>,
) -> io::Result<()> {
    let lines = BufReader::new(&mut stream).lines().map_while(Result::ok);
    let request = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let path = request.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
    let (status, body) = match pages.get(path) {
        _ if !request.iter().any(|line| line == LOGIN) => ("401 Unauthorized", ""),
        None => ("404 Not Found", ""),
        Some(page) if page.is_empty() => {
            _ = stall.send(());
            return io::copy(&mut stream, &mut io::sink()).map(drop);
        }
        Some(page) => ("200 OK", page.as_str()),
    };
    write!(
        stream,
        "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )?;
    stream.flush()
}

#[test]
fn accounts_are_fetched_and_then_checked() {
    let realm = Realm::new();
    let [good, absent] = [(); 2].map(|()| realm.account(json!({})));
    let foreign = Realm::new().account(json!({}));
    let misfiled = Account { key: Key::account(), jwt: good.jwt.clone() };
    let mock = Mock::start(&[&realm.system, &good, &foreign, &misfiled], None);
    on_each(BOTH, &mock.config(&realm, "http://ann:s3cret"), |server| {
        let get_in =
            [&good, &absent, &foreign, &misfiled].map(|it| it.user(json!({})).gets_in(server));
        assert_eq!(get_in, [true, false, false, false]);
        assert!(!good.user(json!({"issuer_account": misfiled.key.public})).gets_in(server));
    });
}

#[test]
fn a_silent_account_server_fails_the_login_that_needs_it_and_nothing_else() {
    let realm = Realm::new();
    let (good, silent) =
        (realm.account(json!({})), Account { key: Key::account(), jwt: String::new() });
    let mock = Mock::start(&[&realm.system, &good, &silent], None);
    let config = mock.config(&realm, "http://ann:s3cret");
    on_each([Kind::NatsServer, Kind::Midge(1)], &config, |server| {
        let mut client = good.client(server);
        thread::scope(|scope| {
            let login = scope.spawn(|| silent.user(json!({})).gets_in(server));
            mock.stalled.recv_timeout(PATIENCE).unwrap();
            client.send("SUB a 1\r\n").publish("a", "").expect("MSG a 1 0\r\n\r\n");
            assert!(!login.join().unwrap());
        });
    });
}

#[test]
fn stalled_fetches_do_not_delay_a_login_to_another_account() {
    let realm = Realm::new();
    let silent = [(); 12].map(|()| Account { key: Key::account(), jwt: String::new() });
    // One login starts all the fetches at once, so none has to outlast the checking of others.
    let imports = silent
        .each_ref()
        .map(|it| json!({"account": it.key.public, "subject": it.key.public, "type": "stream"}));
    let (importer, good) = (realm.account(json!({"imports": imports})), realm.account(json!({})));
    let [staller, user] = [&importer, &good].map(|account| account.user(json!({})));
    let accounts = Vec::from_iter(silent.iter().chain([&realm.system, &importer, &good]));
    // No setting makes a fetch last, so a round in which one ends proves nothing either way. A
    // server that queues them has no other kind of round.
    eventually("a login while all the fetches are stalled", || {
        let mock = Mock::start(&accounts, None);
        let server = Launch::of(MIDGE).config(&mock.config(&realm, "http://ann:s3cret")).start();
        let has_given_up = || server.log().contains("Account fetch failed");
        let mut waiting = server.dial();
        let login = staller.key.login(&staller.jwt, &waiting);
        waiting.send(format!("CONNECT {login}\r\n"));
        let mut stalled = 0;
        eventually("the fetches to start", || {
            stalled += mock.stalled.try_iter().count();
            stalled == silent.len() || has_given_up()
        });
        user.gets_in(&server) && !has_given_up()
    });
}

#[test]
fn no_log_shows_the_urls_password() {
    let realm = Realm::new();
    let (mock, absent) = (Mock::start(&[&realm.system], None), realm.account(json!({})));
    let launch = |kind, start| Launch::of(kind).config(&mock.config(&realm, start)).args(["-DV"]);
    for kind in BOTH {
        let output = launch(kind, "http://ann:wrong-s3cret").run().expect_failure(&["401"]).output;
        assert!(!output.contains("s3cret"), "{output}");
    }
    let server = launch(MIDGE, "http://ann:s3cret").start();
    assert!(!absent.user(json!({})).gets_in(&server));
    server.expect_log("404");
    assert!(!server.log().contains("s3cret"));
}

#[test]
fn resolver_tls_names_the_roots_and_the_servers_certificate() {
    let realm = Realm::new();
    let account = realm.account(json!({}));
    let [authority, other] = ["ours", "other"].map(Certificate::authority);
    let (theirs, ours) = (authority.server("accounts.test"), authority.client("server"));
    let mut roots = RootCertStore::empty();
    roots.add(authority.chain[0].clone().into()).unwrap();
    let key = PrivatePkcs8KeyDer::from(theirs.key.serialize_der());
    let provider = Arc::new(aws_lc_rs::default_provider());
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    let tls = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier.build().unwrap())
        .with_single_cert(vec![theirs.chain[0].clone().into()], key.into());
    let mock = Mock::start(&[&realm.system, &account], Some(tls.unwrap()));
    let launch = |kind, roots: &Certificate, settings: &str| {
        let config = mock.config(&realm, "https://ann:s3cret") + settings;
        let launch = Launch::of(kind).config(&config).file("ca.pem", roots.pem());
        launch.file("cert.pem", ours.pem()).file("key.pem", ours.key.serialize_pem())
    };
    let whole = "resolver_tls { ca_file: ca.pem, cert_file: cert.pem, key_file: key.pem }";
    for kind in BOTH {
        assert!(account.user(json!({})).gets_in(&launch(kind, &authority, whole).start()));
        launch(kind, &other, whole).run().expect_failure(&["could not fetch", "certificate"]);
        launch(kind, &authority, "").run().expect_failure(&["could not fetch", "certificate"]);
        launch(kind, &authority, "resolver_tls { ca_file: ca.pem }")
            .run()
            .expect_failure(&["could not fetch"]);
    }

    let mut server = launch(MIDGE, &authority, whole).start();
    std::fs::write(server.path("ca.pem"), other.pem()).unwrap();
    server.process.signal(libc::SIGHUP);
    server.expect_log("Reloaded server configuration");
    assert!(!account.user(json!({})).gets_in(&server));
}
