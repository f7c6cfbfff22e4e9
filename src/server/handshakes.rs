//! The threads that do TLS handshakes' arithmetic for all the shards.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use crossbeam_channel::{Receiver, Sender};
use midge_shards::{Instant, cpus};

use super::revocation::Examiner;
use crate::transport::Shake;

const THREADS_MAX: usize = 4;

/// Its threads end once every [`Handshakes::queue`] has been dropped too.
pub struct Handshakes {
    /// Bounded by the connections, which have one step away at a time.
    pub queue: Sender<Shake>,
    waiting: Receiver<Shake>,
    threads: Vec<JoinHandle<()>>,
}

impl Handshakes {
    pub fn start(shard_count: usize, examiner: &Arc<Examiner>) -> io::Result<Self> {
        let (queue, shakes) = crossbeam_channel::unbounded::<Shake>();
        let start = |_| {
            let (shakes, examiner) = (shakes.clone(), examiner.clone());
            thread::Builder::new().name("handshakes".into()).spawn(move || {
                cpus::give_way_to_shards();
                for shake in shakes.iter().filter(|shake| shake.deadline > Instant::now()) {
                    examiner.take(shake);
                }
            })
        };
        let threads = (0..shard_count.min(THREADS_MAX)).map(start).collect::<io::Result<_>>()?;
        Ok(Self { queue, waiting: shakes, threads })
    }

    /// For monitoring, to read its length. Unlike the other end, it keeps no thread alive.
    pub fn waiting(&self) -> Receiver<Shake> {
        self.waiting.clone()
    }

    pub fn stop(self) {
        drop(self.queue);
        self.threads
            .into_iter()
            .for_each(|thread| thread.join().expect("a handshake does not panic"));
    }
}
