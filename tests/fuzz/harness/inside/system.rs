//! Answers a request in the system account, on the caller's thread.

use std::sync::Arc;

use super::responder::Responder;
use super::{Helm, Surroundings};
use crate::auth::exchange::Letter;
use crate::monitor::Observer;
use crate::system::{Desk, Request};

pub fn answer(observer: Observer, letter: &Letter) -> Vec<Letter> {
    let (publisher, replies) = crossbeam_channel::unbounded();
    let surroundings = Surroundings {
        observer,
        helm: Helm::default(),
        publish: Box::new(move |reply| publisher.send(reply).expect("they are taken below")),
        tell_authority: Box::new(drop),
    };
    if let Some(request) = Request::parse(&letter.subject) {
        Arc::new(Responder::new(Desk::default(), surroundings)).answer(request, letter);
    }
    replies.try_iter().collect()
}
