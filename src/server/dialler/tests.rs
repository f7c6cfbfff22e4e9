//! Real sockets on loopback, and made-up names.

use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering};

use socket2::{Domain, Socket, Type};

use super::*;

const LONG: Duration = Duration::from_secs(600);
const WAIT: Duration = Duration::from_secs(60);

static FLOOD_LOOKUPS: AtomicUsize = AtomicUsize::new(0);

fn perform(chore: &Chore) -> io::Result<Finding> {
    let Chore::LookUp(name) = chore else { return chore.perform() };
    let addresses = match name.as_str() {
        "one" => ["127.0.0.1:0"].as_slice(),
        "two" => &["127.0.0.1:0", "127.0.0.2:0"],
        "unknown" => return Err(io::Error::other("no such host")),
        _ => {
            FLOOD_LOOKUPS.fetch_add(name.starts_with("flood").into(), Ordering::Relaxed);
            loop {
                thread::park();
            }
        }
    };
    Ok(Finding::Addresses(addresses.iter().map(|it| it.parse().unwrap()).collect()))
}

type Outcome = Receiver<Result<Connected, String>>;

fn dial(dialler: &Dialler, host: &str, port: u16, adjust: impl FnOnce(&mut Call)) -> Outcome {
    let (sender, outcome) = crossbeam_channel::bounded(1);
    let then = Box::new(move |result| _ = sender.send(result));
    let (host, own_addresses) = (host.into(), Vec::new());
    let mut call = Call { host, port, timeout: LONG, credentials: None, own_addresses, then };
    adjust(&mut call);
    dialler.line().dial(call);
    outcome
}

fn reached(outcome: Outcome) -> Connected {
    outcome.recv_timeout(WAIT).unwrap().unwrap()
}

fn cause(outcome: Outcome) -> String {
    outcome.recv_timeout(WAIT).unwrap().err().unwrap()
}

fn listener() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// A second address with the same port. It refuses connections until it is told to listen.
fn twin(port: u16) -> (Socket, SocketAddr) {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    let address = SocketAddr::from(([127, 0, 0, 2], port));
    socket.bind(&address.into()).unwrap();
    (socket, address)
}

/// Its backlog is full, so it answers no SYN.
fn black_hole(port: u16) -> (Socket, TcpStream) {
    let (socket, address) = twin(port);
    socket.listen(0).unwrap();
    (socket, TcpStream::connect(address).unwrap())
}

#[test]
fn what_hangs_delays_neither_other_dials_nor_the_stop() {
    let (dialler, (_listener, address)) = (Dialler::start_with(perform, LONG).unwrap(), listener());
    let _hole = black_hole(address.port());
    let hung: Vec<_> = (["slow", "127.0.0.2"].iter().cycle().take(4 * chores::THREADS_MAX))
        .map(|host| dial(&dialler, host, address.port(), |_| {}))
        .collect();
    assert_eq!(reached(dial(&dialler, "one", address.port(), |_| {})).address, address);
    drop(dialler);
    assert!(hung.iter().all(|outcome| outcome.recv().is_err()));
}

#[test]
fn each_address_of_a_name_is_tried() {
    let (dialler, (_listener, address)) = (Dialler::start_with(perform, LONG).unwrap(), listener());
    let reach_the_live_one = || {
        let hurry = |call: &mut Call| call.timeout = Duration::from_millis(300);
        let outcomes: Vec<_> =
            (0..16).map(|_| dial(&dialler, "two", address.port(), hurry)).collect();
        outcomes.into_iter().for_each(|outcome| assert_eq!(reached(outcome).address, address));
    };
    let refuser = twin(address.port());
    reach_the_live_one();
    drop(refuser);
    let _hole = black_hole(address.port());
    reach_the_live_one();
}

#[test]
fn our_own_address_is_the_last_resort() {
    let (dialler, (_listener, own)) = (Dialler::start_with(perform, LONG).unwrap(), listener());
    let (socket, other) = twin(own.port());
    socket.listen(64).unwrap();
    let avoid = |call: &mut Call| call.own_addresses = vec![own];
    for _ in 0..16 {
        assert_eq!(reached(dial(&dialler, "two", own.port(), avoid)).address, other);
    }
    assert_eq!(reached(dial(&dialler, "one", own.port(), avoid)).address, own);
}

#[test]
fn the_creds_file_is_read_for_each_dial() {
    let (dialler, (_listener, address)) = (Dialler::start().unwrap(), listener());
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("leaf.creds");
    let with_file = |call: &mut Call| call.credentials = Some(path.clone());
    let attempt = || dial(&dialler, "127.0.0.1", address.port(), with_file);
    assert!(cause(attempt()).contains("leaf.creds\": No such file"));
    for text in ["old", "new"] {
        std::fs::write(&path, text).unwrap();
        assert_eq!(reached(attempt()).credentials.unwrap().expose(), text);
    }
}

#[test]
fn a_failure_names_its_cause() {
    let (dialler, (_listener, address)) = (Dialler::start_with(perform, LONG).unwrap(), listener());
    let port = address.port();
    let refuser = twin(port);
    assert!(cause(dial(&dialler, "127.0.0.2", port, |_| {})).contains("Connection refused"));
    drop(refuser);
    let _hole = black_hole(port);
    let hurry = |call: &mut Call| call.timeout = Duration::from_millis(10);
    let expected = format!("dial tcp 127.0.0.2:{port}: i/o timeout");
    assert_eq!(cause(dial(&dialler, "127.0.0.2", port, hurry)), expected);
    let expected = r#"lookup for host "unknown": no such host"#;
    assert_eq!(cause(dial(&dialler, "unknown", port, |_| {})), expected);
}

#[test]
fn lookups_that_hang_time_out_and_hold_a_bounded_number_of_threads() {
    let dialler = Dialler::start_with(perform, Duration::from_millis(200)).unwrap();
    let outcomes: Vec<_> = (0..2 * chores::THREADS_MAX)
        .map(|index| dial(&dialler, &format!("flood{index}"), 1, |_| {}))
        .collect();
    assert!(outcomes.into_iter().all(|outcome| cause(outcome).ends_with("timed out")));
    assert!(FLOOD_LOOKUPS.load(Ordering::Relaxed) <= chores::THREADS_MAX);
}
