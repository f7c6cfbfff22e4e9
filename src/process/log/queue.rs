//! The way to the writer, bounded in lines and in bytes. A line that does not fit is dropped and
//! counted, since a shard must not wait for a disk or a terminal.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};

use super::line::{Line, Tag};
use super::writer::Sink;

const LINES_MAX: usize = 8192;
const BYTES_MAX: usize = 16 << 20;
/// How long a stuck sink, such as a pipe that nobody reads, may hold up those who do wait.
const PATIENCE: Duration = Duration::from_secs(5);

pub enum Command {
    Write(Line),
    Redirect(Box<Sink>),
    /// Answered once all before it is written.
    Flush(Sender<()>),
    /// Has the writer look at the count of dropped lines.
    Wake,
}

/// The end that is logged to.
pub struct Queue {
    sender: Sender<Command>,
    tally: Arc<Tally>,
}

/// The writer's end.
pub struct Backlog {
    receiver: Receiver<Command>,
    tally: Arc<Tally>,
}

#[derive(Default)]
struct Tally {
    bytes: AtomicUsize,
    dropped: AtomicUsize,
}

pub fn new() -> (Queue, Backlog) {
    let (sender, receiver) = bounded(LINES_MAX);
    let tally = Arc::<Tally>::default();
    (Queue { sender, tally: tally.clone() }, Backlog { receiver, tally })
}

impl Queue {
    pub fn push(&self, line: Line) {
        let size = line.text.capacity();
        let bytes = self.tally.bytes.fetch_add(size, SeqCst) + size;
        let queued = match line.tag {
            // The process is ending, and this line says why.
            Tag::Fatal => self.sender.send_timeout(Command::Write(line), PATIENCE).is_ok(),
            // A flood of traces leaves room for the warning that they were turned on to explain.
            Tag::Debug | Tag::Trace
                if bytes > BYTES_MAX / 4 * 3 || self.sender.len() >= LINES_MAX / 4 * 3 =>
            {
                false
            }
            _ => bytes <= BYTES_MAX && self.sender.try_send(Command::Write(line)).is_ok(),
        };
        if !queued {
            self.tally.bytes.fetch_sub(size, SeqCst);
            if self.tally.dropped.fetch_add(1, SeqCst) == 0 {
                // If the queue is full, the writer is awake anyway.
                let _ = self.sender.try_send(Command::Wake);
            }
        }
    }

    pub fn redirect(&self, sink: Sink) -> io::Result<()> {
        let sent = self.sender.send_timeout(Command::Redirect(sink.into()), PATIENCE);
        sent.map_err(|_| io::Error::new(io::ErrorKind::TimedOut, "the log is not being read"))
    }

    pub fn flush(&self) {
        let deadline = Instant::now() + PATIENCE;
        let (done, written) = bounded(1);
        if self.sender.send_deadline(Command::Flush(done), deadline).is_ok() {
            let _ = written.recv_deadline(deadline);
        }
    }
}

impl Backlog {
    /// Waits for a command. `None` once the queue is gone.
    pub fn take(&self) -> Option<Command> {
        let command = self.receiver.recv().ok()?;
        if let Command::Write(line) = &command {
            self.tally.bytes.fetch_sub(line.text.capacity(), SeqCst);
        }
        Some(command)
    }

    pub fn is_empty(&self) -> bool {
        self.receiver.is_empty()
    }

    /// The lines dropped since the last call.
    pub fn take_dropped(&self) -> usize {
        self.tally.dropped.swap(0, SeqCst)
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    fn line(tag: Tag, size: usize) -> Line {
        Line { time: Timestamp::UNIX_EPOCH, tag, text: "x".repeat(size) }
    }

    #[test]
    fn what_does_not_fit_is_dropped_and_counted() {
        for (tag, size, room) in [
            (Tag::Info, 1, LINES_MAX),
            (Tag::Trace, 1, LINES_MAX / 4 * 3),
            (Tag::Info, BYTES_MAX / 4, 4),
            (Tag::Debug, BYTES_MAX / 4, 3),
        ] {
            let (queue, backlog) = new();
            // The second round shows that the room comes back.
            for _ in 0..2 {
                (0..room + 2).for_each(|_| queue.push(line(tag, size)));
                assert_eq!(backlog.take_dropped(), 2, "{tag:?} of {size}");
                while !backlog.is_empty() {
                    backlog.take();
                }
            }
        }
    }

    #[test]
    fn graver_lines_outlast_a_flood() {
        let (queue, backlog) = new();
        (0..LINES_MAX).for_each(|_| queue.push(line(Tag::Trace, 1)));
        backlog.take_dropped();
        queue.push(line(Tag::Warning, 1));
        queue.push(line(Tag::Fatal, BYTES_MAX));
        assert_eq!(backlog.take_dropped(), 0);
    }
}
