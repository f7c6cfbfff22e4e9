//! How any thread asks for a reload. Only the program can make one: it has the log and the files.

use std::sync::{Arc, OnceLock};

use crossbeam_channel::{Receiver, Sender};

const WAITING_MAX: usize = 64;

/// Hears how a reload went.
pub type Outcome = Box<dyn FnOnce(Result<(), String>) + Send>;

#[derive(Clone, Default)]
pub struct Helm(Arc<OnceLock<Sender<Outcome>>>);

impl Helm {
    /// Never blocks. `then` runs on the program's main thread, or at once if there is to be no reload.
    pub fn reload(&self, then: impl FnOnce(Result<(), String>) + Send + 'static) {
        let Some(requests) = self.0.get() else {
            return then(Err("this server is starting, or is embedded in another program".into()));
        };
        if let Err(error) = requests.try_send(Box::new(then)) {
            let why =
                if error.is_full() { "too many reloads wait" } else { "the server is stopping" };
            error.into_inner()(Err(why.into()));
        }
    }

    /// For the one who carries them out.
    pub fn take(&self) -> Receiver<Outcome> {
        let (sender, requests) = crossbeam_channel::bounded(WAITING_MAX);
        assert!(self.0.set(sender).is_ok(), "the helm is taken once");
        requests
    }
}
