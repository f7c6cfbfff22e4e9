//! Joins the system account's service to the rest of the server.

use std::io;

use super::Server;
use crate::shard::Word;
use crate::system::Desk;
use crate::system_service::{Service, Surroundings};

impl Server {
    pub(super) fn start_system_service(&self, desk: Desk) -> io::Result<Service> {
        let authority = self.authority.as_ref().expect("it has started").desk();
        let first_shard = self.mailboxes[0].clone();
        let surroundings = Surroundings {
            observer: self.observer(),
            helm: self.helm.clone(),
            publish: Box::new(move |letter| first_shard.tell(Word::Reply(letter))),
            tell_authority: Box::new(move |request| authority.send(request)),
        };
        Service::start(desk, surroundings)
    }
}
