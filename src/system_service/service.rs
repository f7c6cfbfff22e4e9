//! The threads that answer requests in the system account, and gather figures for its events.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tracing::warn;

use super::Helm;
use super::responder::Responder;
use crate::auth::exchange::{self, Letter};
use crate::monitor::Observer;
use crate::system::{Desk, Job, Lane, Request};

/// In bytes a second. Any user can ask about its account, and nothing holds the server back for
/// a link that lags, so faster replies could cost a cluster its routes.
const ACCOUNT_REPLY_RATE: f64 = (16 << 20) as f64;
const COMPLAINT_PAUSE: Duration = Duration::from_secs(10);

/// The rest of the server.
pub struct Surroundings {
    pub observer: Observer,
    pub helm: Helm,
    pub publish: Box<dyn Fn(Letter) + Send + Sync>,
    pub tell_authority: Box<dyn Fn(exchange::Request) + Send + Sync>,
}

/// Serves until it is dropped, which must come before the shards stop.
pub struct Service {
    desk: Desk,
    threads: Vec<JoinHandle<()>>,
}

impl Service {
    pub fn start(desk: Desk, surroundings: Surroundings) -> io::Result<Self> {
        let responder = Arc::new(Responder::new(desk.clone(), surroundings));
        let mut service = Self { desk, threads: Vec::new() };
        for (lane, name) in Lane::ALL {
            let (desk, responder) = (service.desk.clone(), responder.clone());
            let serve = move || {
                midge_shards::cpus::give_way_to_shards();
                serve(&desk, lane, &responder);
            };
            service.threads.push(thread::Builder::new().name(name.into()).spawn(serve)?);
        }
        Ok(service)
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.desk.close();
        // A panic there has been reported already.
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

fn serve(desk: &Desk, lane: Lane, responder: &Arc<Responder>) {
    let mut next_complaint = Instant::now();
    while let Some(job) = desk.next_job(lane) {
        match job {
            Job::Canvass(canvass) => responder.canvass(&canvass),
            Job::Request(letter) => {
                let request = Request::parse(&letter.subject).expect("the desk has parsed it");
                let sent = responder.answer(request, &letter);
                if request.account().is_some() {
                    thread::sleep(Duration::from_secs_f64(sent as f64 / ACCOUNT_REPLY_RATE));
                }
            }
        }
        if next_complaint <= Instant::now()
            && let dropped @ 1.. = desk.take_dropped(lane)
        {
            warn!("System requests come faster than they are answered: dropped {dropped}");
            next_complaint = Instant::now() + COMPLAINT_PAUSE;
        }
    }
}
