//! Starts and stops a whole server: its listeners, its shards and their helper threads.

mod acceptor;
mod listen;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use midge_shards::mesh::mesh;
use midge_shards::{Bell, Launch, Threads, cpus};
use tracing::info;

use crate::auth::exchange::Policy;
use crate::identity::Identity;
use crate::monitor::{Current, Monitor, ShardReport, Site};
use crate::options::{Listen, Options};
use crate::shard::{self, Command, Driver, Mailbox};
use acceptor::Acceptor;

/// How long monitoring waits for the shards before it calls the server unhealthy.
const SURVEY_PATIENCE: Duration = Duration::from_secs(5);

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
    client_address: SocketAddr,
    monitor_address: Option<SocketAddr>,
    mailboxes: Arc<[Mailbox]>,
    shards: Option<Threads>,
    acceptor: Option<Acceptor>,
    monitor: Option<Monitor>,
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
        let (listener, client_address) = open("Error listening on port", &options.listen)?;
        let monitor =
            options.monitor.as_ref().map(|at| open("Can't listen to the monitor port", at));
        let (monitor_listener, monitor_address) = monitor.transpose()?.unzip();

        let identity = Arc::new(identity(&options, client_address.port()));
        info!("  Name:     {}", identity.name);
        info!("  ID:       {}", identity.id);
        let (shards, mailboxes) = start_shards(&plan, &options, &identity)?;
        // From here on, an early return stops whatever has started.
        let mut server = Self {
            client_address,
            monitor_address,
            mailboxes: mailboxes.clone(),
            shards: Some(shards),
            acceptor: None,
            monitor: None,
        };
        let no_thread = |error| StartError(format!("cannot start a helper thread: {error}"));

        if let (Some(listener), Some(address), Some(at)) =
            (monitor_listener, monitor_address, &options.monitor)
        {
            let scheme = if options.monitor_tls { "https" } else { "http" };
            info!("Starting {scheme} monitor on {}", host_and_port(&at.host, address.port()));
            let mailboxes = mailboxes.clone();
            let survey =
                Box::new(move || survey(&mailboxes, Some(Instant::now() + SURVEY_PATIENCE)));
            let policy = Arc::new(Policy::open(options.clone()));
            let current = Current { policy, identity, loaded: SystemTime::now() };
            let site = Site { current: Box::new(move || current.clone()), survey };
            server.monitor = Some(Monitor::start(listener, site).map_err(no_thread)?);
        }
        let acceptor = Acceptor::start(listener, mailboxes, options.limits.max_connections);
        server.acceptor = Some(acceptor.map_err(no_thread)?);
        let address = host_and_port(&options.listen.host, client_address.port());
        info!("Listening for client connections on {address}");
        Ok(server)
    }

    /// Where it listens for clients.
    pub fn client_address(&self) -> SocketAddr {
        self.client_address
    }

    /// Where it serves monitoring, if it does.
    pub fn monitor_address(&self) -> Option<SocketAddr> {
        self.monitor_address
    }

    /// Delivers what has been published, gives clients `write_deadline` to read it, and returns
    /// when every thread has ended.
    pub fn stop(self) {}
}

impl Drop for Server {
    fn drop(&mut self) {
        self.acceptor.take().into_iter().for_each(Acceptor::stop);
        self.monitor = None;
        // No shard may close its subscribers while another could still accept a publish for them.
        self.mailboxes.iter().for_each(|shard| shard.send(Command::StopInput));
        survey(&self.mailboxes, None);
        self.mailboxes.iter().for_each(|shard| shard.send(Command::Stop));
        self.shards.take().into_iter().for_each(Threads::join);
    }
}

fn open(failure: &str, at: &Listen) -> Result<(TcpListener, SocketAddr), StartError> {
    let opened = listen::listen(at).and_then(|listener| Ok((listener.local_addr()?, listener)));
    let (address, listener) = opened.map_err(|error| {
        StartError(format!("{failure}: {}, {error}", host_and_port(&at.host, at.port)))
    })?;
    Ok((listener, address))
}

fn host_and_port(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

fn identity(options: &Options, port: u16) -> Identity {
    let id = nkeys::KeyPair::new_server().public_key();
    let advertised = options.client_advertise.as_ref().unwrap_or(&options.listen);
    Identity {
        name: options.server_name.clone().unwrap_or_else(|| id.clone()),
        id,
        host: advertised.host.clone(),
        port: if advertised.port == 0 { port } else { advertised.port },
    }
}

fn start_shards(
    plan: &[usize],
    options: &Arc<Options>,
    identity: &Arc<Identity>,
) -> Result<(Threads, Arc<[Mailbox]>), StartError> {
    let bells: Arc<[Bell]> = (plan.iter().map(|_| Bell::new()).collect::<Result<_, _>>())
        .map_err(|error| StartError(format!("cannot start {} shards: {error}", plan.len())))?;
    let ports = mesh(plan.len(), shard::sizing(plan.len(), &options.limits));
    let (mut mailboxes, mut launches) = (Vec::new(), Vec::new());
    for ((port, bell), &cpu) in ports.into_iter().zip(bells.iter()).zip(plan) {
        let (mailbox, commands) = Mailbox::new(bell.clone());
        let cpu = options.shards.pin.then_some(cpu);
        let (options, identity, bells) = (options.clone(), identity.clone(), bells.clone());
        let driver = Driver { port, commands, bells, cpu, options, identity };
        launches.push(Launch {
            cpu,
            bell: bell.clone(),
            main: async |core| driver.run(core).await,
        });
        mailboxes.push(mailbox);
    }
    let threads = Threads::start(launches).map_err(StartError)?;
    match options.shards.pin {
        true => info!("  Shards:   {}, pinned to CPUs {plan:?}", plan.len()),
        false => info!("  Shards:   {}, not pinned", plan.len()),
    }
    Ok((threads, mailboxes.into()))
}

/// Has every shard finish a turn that starts after this call, and report.
fn survey(shards: &[Mailbox], deadline: Option<Instant>) -> Option<Vec<ShardReport>> {
    let (asker, answers) = crossbeam_channel::bounded(shards.len());
    shards.iter().for_each(|shard| shard.send(Command::Report(asker.clone())));
    let answer = |_| match deadline {
        Some(deadline) => answers.recv_deadline(deadline).ok(),
        None => answers.recv().ok(),
    };
    let mut reports: Vec<_> = shards.iter().map(answer).collect::<Option<_>>()?;
    reports.sort_by_key(|report| report.id);
    Some(reports)
}
