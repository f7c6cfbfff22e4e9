//! The log: `tracing` events in, nats-server's lines out. Whoever logs only fills a queue, which a
//! thread of its own empties.

mod file;
mod line;
mod queue;
mod syslog;
mod writer;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{io, thread};

use tracing::level_filters::LevelFilter;
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber, span};

use crate::options::LogOptions;
use line::Line;
use queue::Queue;
use writer::Sink;

/// A handle on the log.
#[derive(Clone)]
pub struct Log(Arc<Shared>);

struct Shared {
    debug: AtomicBool,
    trace: AtomicBool,
    queue: Queue,
}

/// Options whose file is open, so that a reload can find a bad one before it changes anything.
pub struct Settings {
    sink: Sink,
    debug: bool,
    trace: bool,
}

impl Settings {
    pub fn open(options: &LogOptions) -> io::Result<Self> {
        Ok(Self { sink: Sink::open(options)?, debug: options.debug, trace: options.trace })
    }
}

impl Log {
    /// Starts the log, and makes it the whole process's subscriber.
    pub fn install(options: &LogOptions) -> io::Result<Self> {
        let log = Self::start(options)?;
        tracing::subscriber::set_global_default(log.clone()).map_err(io::Error::other)?;
        Ok(log)
    }

    fn start(options: &LogOptions) -> io::Result<Self> {
        let (queue, backlog) = queue::new();
        thread::Builder::new().name("log".into()).spawn(|| writer::run(backlog))?;
        let log = Self(Arc::new(Shared { debug: false.into(), trace: false.into(), queue }));
        log.apply(Settings::open(options)?)?;
        Ok(log)
    }

    /// Holds for all later lines. An error changes nothing.
    pub fn apply(&self, settings: Settings) -> io::Result<()> {
        self.0.queue.redirect(settings.sink)?;
        self.0.debug.store(settings.debug, Relaxed);
        self.0.trace.store(settings.trace, Relaxed);
        tracing::callsite::rebuild_interest_cache();
        Ok(())
    }

    /// Waits until all that was logged is written, or the sink has proved stuck.
    pub fn flush(&self) {
        self.0.queue.flush();
    }
}

impl Subscriber for Log {
    // `tracing` caches this answer and the level hint, so a disabled event costs a load or two.
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        if self.enabled(metadata) { Interest::always() } else { Interest::never() }
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(match (self.0.trace.load(Relaxed), self.0.debug.load(Relaxed)) {
            (true, _) => LevelFilter::TRACE,
            (false, true) => LevelFilter::DEBUG,
            (false, false) => LevelFilter::INFO,
        })
    }

    fn enabled(&self, metadata: &Metadata) -> bool {
        let switched_on = match *metadata.level() {
            Level::TRACE => self.0.trace.load(Relaxed),
            Level::DEBUG => self.0.debug.load(Relaxed),
            _ => true,
        };
        switched_on && !metadata.is_span() && metadata.target().starts_with("midge")
    }

    fn event(&self, event: &Event) {
        self.0.queue.push(Line::new(event));
    }

    // The format has no place for spans, so none is ever enabled.
    fn new_span(&self, _: &span::Attributes) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[cfg(test)]
mod tests {
    use std::{fs, process};

    use super::*;
    use crate::options::Options;

    fn say_everything() {
        tracing::error!(fatal = true, "f");
        tracing::error!(fatal = false, "e");
        tracing::warn!(cid = 7, "w");
        tracing::info!("i");
        tracing::debug!("d");
        tracing::trace!("t");
        tracing::error!(target: "glommio", "foreign");
    }

    // One test, since `tracing` shares its cache of enabled call sites among all threads.
    #[test]
    fn switches_and_file_can_be_replaced_while_running() {
        let directory = tempfile::tempdir().unwrap();
        let options = |name: &str, debug, trace| {
            let file = Some(directory.path().join(name));
            LogOptions { file, time: false, debug, trace, ..Options::default().log }
        };
        let log = Log::start(&options("first", false, false)).unwrap();
        tracing::subscriber::with_default(log.clone(), || {
            say_everything();
            log.apply(Settings::open(&options("second", false, true)).unwrap()).unwrap();
            assert!(tracing::enabled!(Level::TRACE) && !tracing::enabled!(Level::DEBUG));
            say_everything();
            log.apply(Settings::open(&options("first", true, false)).unwrap()).unwrap();
            assert!(Settings::open(&options("absent/third", true, true)).is_err());
            say_everything();
        });
        log.flush();

        let read = |name| {
            let text = fs::read_to_string(directory.path().join(name)).unwrap();
            text.replace(&format!("[{}] ", process::id()), "")
        };
        let always = "[FTL] f\n[ERR] e\n[WRN] w cid=7\n[INF] i\n";
        assert_eq!(read("first"), format!("{always}{always}[DBG] d\n"));
        assert_eq!(read("second"), format!("{always}[TRC] t\n"));
    }
}
