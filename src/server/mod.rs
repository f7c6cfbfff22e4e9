//! Starts and stops a whole server: its listeners, its shards and their helper threads.

mod acceptor;
mod addresses;
mod dialler;
mod entrances;
mod handshakes;
mod lame_duck;
mod links;
mod listen;
mod reload;
mod revocation;
mod room;
mod shards;
mod site;
mod store;
mod system;

use std::net::{SocketAddr, TcpListener};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, SystemTime};

use crossbeam_channel::{Receiver, Sender};
use midge_shards::{Threads, cpus};
use tracing::info;

use crate::auth::Authority;
use crate::auth::exchange::{Order, Policy};
use crate::client::{Errand, Seating};
use crate::identity::{Identity, host_and_port};
use crate::monitor::{Current, Monitor, Observer};
use crate::options::links::spec::Kind;
use crate::options::{Listen, Options};
use crate::shard::{Command, Mailbox, Word};
use crate::system_service::{Helm, Service};
use crate::transport::tls::ocsp::Ocsp;
use acceptor::{Acceptor, Cids};
pub(crate) use addresses::covered;
use addresses::{Bound, identity};
use dialler::Dialler;
use entrances::Entrances;
use handshakes::Handshakes;
pub(crate) use lame_duck::LameDuck;
use links::{Harbour, Listeners};
use revocation::Examiner;
use shards::{Wiring, command, survey};

/// See [`Server::stop_for_exit`]. It takes longer only if some other client is slow to read.
const EXIT_AWAITED_FOR: Duration = Duration::from_millis(100);

/// A running server. Dropping it stops it.
///
/// ```
/// let options = midge::Options::from_args(["-a", "127.0.0.1", "-p", "-1", "--shards", "1"])?;
/// let server = midge::Server::start(options)?;
/// let client = std::net::TcpStream::connect(server.client_address())?;
/// server.stop();
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Server {
    entrances: entrances::Bound,
    monitor_address: Option<SocketAddr>,
    link_addresses: Bound,
    mailboxes: Arc<[Mailbox]>,
    /// For monitoring and reloads. No shard ever takes this lock.
    current: Arc<Mutex<Current>>,
    max_connections: Arc<AtomicUsize>,
    authority: Option<Authority>,
    handshakes: Option<Handshakes>,
    shards: Option<Threads>,
    dialler: Option<Dialler>,
    /// Those for other servers.
    acceptors: Vec<Acceptor>,
    client_acceptors: Vec<Acceptor>,
    pub(crate) helm: Helm,
    /// Why it cannot go on, for the program to end it.
    pub(crate) fatal: (Sender<String>, Receiver<String>),
    monitor: Option<Monitor>,
    /// Set once the shards run.
    observer: Option<Observer>,
    system: Option<Service>,
}

/// Why a server could not start.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct StartError(String);

impl Server {
    /// Returns once clients can connect.
    pub fn start(options: Options) -> Result<Self, StartError> {
        let options = Arc::new(options);
        let plan = cpus::plan(options.shards.count, options.shards.cpus.as_deref())
            .map_err(|error| StartError(error.to_string()))?;
        let fatal = crossbeam_channel::bounded(1);
        let ocsp = revocation::follow(&Ocsp::default(), &options, &fatal.0).map_err(StartError)?;
        let entrances = Entrances::open(&options)?;
        let monitor =
            options.monitor.as_ref().map(|at| open("Can't listen to the monitor port", at));
        let (monitor_listener, monitor_address) = monitor.transpose()?.unzip();
        let link_listeners = Listeners::open(&options.links)?;
        let link_addresses = link_listeners.bound;

        let key = nkeys::KeyPair::new_server();
        let identity =
            Arc::new(identity(key.public_key(), &options, &entrances.bound, &link_addresses));
        info!("  Name:     {}", identity.name);
        info!("  ID:       {}", identity.id);
        let wiring = Wiring::new(plan)?;
        let mailboxes = wiring.mailboxes.clone();
        let policy = Arc::new(Policy::open(options.clone()));
        let current =
            Current { policy, identity: identity.clone(), loaded: SystemTime::now(), ocsp };
        // From here on, an early return stops whatever has started.
        let mut server = Self {
            entrances: entrances.bound,
            monitor_address,
            link_addresses,
            mailboxes: mailboxes.clone(),
            current: Arc::new(Mutex::new(current)),
            max_connections: Arc::new(options.limits.max_connections.into()),
            authority: None,
            handshakes: None,
            shards: None,
            dialler: None,
            acceptors: Vec::new(),
            client_acceptors: Vec::new(),
            helm: Helm::default(),
            fatal,
            monitor: None,
            observer: None,
            system: None,
        };
        let no_thread = |error| StartError(format!("cannot start a helper thread: {error}"));

        let system_desk = crate::system::Desk::default();
        let policy = server.start_authority(&options, &identity, key, system_desk.clone())?;
        let desk = server.authority.as_ref().expect("it has just started").desk();
        let examiner =
            Examiner::new(mailboxes.clone(), server.current.clone()).map_err(no_thread)?;
        let shakes = server
            .handshakes
            .insert(Handshakes::start(mailboxes.len(), &examiner).map_err(no_thread)?)
            .queue
            .clone();
        let line = server.dialler.insert(Dialler::start().map_err(no_thread)?).line();
        let cids = Cids::default();
        let harbour = Harbour::new(mailboxes.clone(), cids.clone(), &link_addresses);
        let (theirs, requests) = (harbour.clone(), system_desk.clone());
        let errands = move |errand| match errand {
            Errand::Authority(request) => desk.send(request),
            Errand::Handshake(shake) => shakes.send(shake).expect("its threads outlive the shards"),
            Errand::Dial(dial) => theirs.dial(dial, &line),
            Errand::System(letter) => requests.request(letter),
        };
        let mut allotments = match &options.jetstream {
            Some(settings) => store::open(&policy, settings, mailboxes.len())?,
            None => Vec::new(),
        };
        let file_meter = allotments.iter_mut().find_map(|it| it.share.file_meter());
        // An operator's accounts are loaded on demand, and their streams must not wait for a login.
        let owners = allotments.iter().flat_map(|it| it.share.accounts()).map(Into::into).collect();
        server.authority.as_ref().expect("it has just started").load(owners);
        server.shards = Some(wiring.start(&policy, &identity, allotments, errands)?);
        // So that every shard knows what the authority and the streams listen to before the first client does.
        survey(&mailboxes, None);
        let unlimited = options.jetstream.as_ref().filter(|settings| settings.max_file.is_none());
        if let Some((meter, settings)) = file_meter.zip(unlimited) {
            room::follow_disk(&meter, settings.store_dir.clone()).map_err(no_thread)?;
        }
        server.observer = Some(server.make_observer(system_desk.clone()));
        server.system = Some(server.start_system_service(system_desk).map_err(no_thread)?);

        if let (Some(listener), Some(address), Some(at)) =
            (monitor_listener, monitor_address, &options.monitor)
        {
            let scheme = if options.monitor_tls { "https" } else { "http" };
            info!("Starting {scheme} monitor on {}", host_and_port(&at.host, address.port()));
            server.monitor = Some(Monitor::start(listener, server.observer()).map_err(no_thread)?);
        }
        server.acceptors =
            link_listeners.accept(&harbour, &options.links, &identity).map_err(no_thread)?;
        let seating = Seating::new(mailboxes.len(), server.max_connections.clone());
        let acceptors = entrances.accept(&options, &mailboxes, seating, &cids);
        server.client_acceptors = acceptors.map_err(no_thread)?;
        Ok(server)
    }

    fn start_authority(
        &mut self,
        options: &Arc<Options>,
        identity: &Arc<Identity>,
        key: nkeys::KeyPair,
        system: crate::system::Desk,
    ) -> Result<Arc<Policy>, StartError> {
        let (mailboxes, current) = (self.mailboxes.clone(), self.current.clone());
        let orders = Box::new(move |shard: midge_shards::ShardId, order| {
            if let (0, Order::Policy(policy)) = (shard.index(), &order) {
                lock(&current).policy = policy.clone();
            }
            mailboxes[shard.index()].tell(Word::Order(order));
        });
        let shards = self.mailboxes.len();
        let started =
            Authority::start(options.clone(), identity.clone(), key, orders, system, shards);
        let (authority, policy) = started.map_err(StartError)?;
        self.authority = Some(authority);
        lock(&self.current).policy = policy.clone();
        Ok(policy)
    }

    pub(crate) fn route_address(&self) -> Option<SocketAddr> {
        self.link_addresses[Kind::Route as usize]
    }

    pub(crate) fn websocket_address(&self) -> Option<SocketAddr> {
        self.entrances.websocket
    }

    /// Where it listens for clients.
    pub fn client_address(&self) -> SocketAddr {
        self.entrances.client
    }

    /// Where it serves monitoring, if it does.
    pub fn monitor_address(&self) -> Option<SocketAddr> {
        self.monitor_address
    }

    /// Delivers what has been published, gives clients `write_deadline` to read it, and returns
    /// when every thread has ended, but for one that is stuck in a name lookup.
    pub fn stop(self) {}

    /// The same, for a process that then exits, which is what closes idle local connections.
    /// Launchers wait for the exit, and count on their own client not having reconnected before it.
    pub(crate) fn stop_for_exit(mut self) {
        self.stop_serving(true);
    }

    fn stop_serving(&mut self, is_exiting: bool) {
        self.client_acceptors.clear();
        self.acceptors.clear();
        self.dialler = None;
        self.monitor = None;
        self.system = None;
        self.observer = None;
        if let Some(shards) = self.shards.take() {
            command(&self.mailboxes, Command::Resign);
            self.authority.iter().for_each(Authority::resign);
            let (keeper, kept) = crossbeam_channel::unbounded();
            for shard in self.mailboxes.iter().filter(|_| is_exiting) {
                shard.send(Command::HandIdleSocketsTo(keeper.clone()));
            }
            // No shard may close its subscribers while another could still take a publish for them.
            self.mailboxes.iter().for_each(|shard| shard.tell(Word::StopInput));
            survey(&self.mailboxes, None);
            command(&self.mailboxes, Command::StopJetStream);
            if is_exiting {
                // If no thread is to be had, they are closed at once.
                let _ = thread::Builder::new().name("keeper".into()).spawn(move || {
                    thread::sleep(EXIT_AWAITED_FOR);
                    drop(kept);
                });
            }
            self.mailboxes.iter().for_each(|shard| shard.tell(Word::Stop));
            shards.join();
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop_serving(false);
        self.handshakes.take().into_iter().for_each(Handshakes::stop);
        let ocsp = std::mem::take(&mut lock(&self.current).ocsp);
        ocsp.save();
    }
}

fn lock(current: &Mutex<Current>) -> MutexGuard<'_, Current> {
    current.lock().expect("nothing that holds it can panic")
}

pub(crate) fn entropy<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("every kernel with io_uring has getrandom");
    bytes
}

fn open(failure: &str, at: &Listen) -> Result<(TcpListener, SocketAddr), StartError> {
    let opened = listen::listen(at).and_then(|listener| Ok((listener.local_addr()?, listener)));
    let (address, listener) = opened.map_err(|error| {
        StartError(format!("{failure}: {}, {error}", host_and_port(&at.host, at.port)))
    })?;
    Ok((listener, address))
}
