//! With `MIDGE_LOG=1`, prints the faults, what clients say and hear, and the servers' debug logs.

use std::cell::Cell;
use std::fmt::Debug;

use midge_shards::Instant;
use tracing::field::Field;
use tracing::{Event, Level, Metadata, Subscriber, span};

const LINE_MAX: usize = 600;

thread_local! {
    static SPEAKER: Cell<(Option<usize>, Instant)> = const { Cell::new((None, Instant::ZERO)) };
}

struct Printer;

pub fn follow<T>(run: impl FnOnce() -> T) -> T {
    match std::env::var_os("MIDGE_LOG") {
        Some(_) => tracing::subscriber::with_default(Printer, run),
        None => run(),
    }
}

/// The lines that follow are this server's, or else the simulator's.
pub fn give_floor(server: Option<usize>, now: Instant) {
    SPEAKER.set((server, now));
}

impl Subscriber for Printer {
    fn enabled(&self, metadata: &Metadata) -> bool {
        *metadata.level() <= Level::DEBUG
    }

    fn event(&self, event: &Event) {
        let (server, now) = SPEAKER.get();
        let speaker = server.map_or("--".into(), |number| format!("s{number}"));
        let mut line = format!("{:9.4} {speaker}", (now - Instant::ZERO).as_secs_f64());
        event.record(&mut |_: &Field, value: &dyn Debug| line += &format!(" {value:?}"));
        println!("{:.LINE_MAX$}", line.replace("\r\n", " "));
    }

    fn new_span(&self, _: &span::Attributes) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}
