//! Another cluster: where its servers are, and which of them to dial next.

use std::net::IpAddr;
use std::time::Duration;

use midge_shards::Instant;

use super::greeting::URLS_MAX;
use super::{Lead, Progress, Purpose};
use crate::auth::exchange::Peer;
use crate::options::links::spec::{Retries, Url};

const PAUSE: Duration = Duration::from_secs(1);
const PAUSE_MAX: Duration = Duration::from_secs(30);
/// Keeps a cluster's servers from dialling in step.
const JITTER_MILLIS: u64 = 100;

/// A round tries each URL once, in a random order, until one lets us in.
pub struct Remote {
    name: String,
    /// Empty for a cluster that was learned of.
    configured: Vec<Url>,
    learned: Vec<Url>,
    state: State,
    /// What is left of the round. The last is being tried.
    round: Vec<Purpose>,
    /// Those begun since it was last linked.
    rounds: u32,
    was_linked: bool,
    /// It has been named again since the round began, so it may be back.
    was_named: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Waiting(Instant),
    Dialling,
    Linked(Peer),
}

impl Remote {
    pub fn new(name: String, configured: Vec<Url>, now: Instant) -> Self {
        Self {
            name,
            configured,
            learned: Vec::new(),
            state: State::Waiting(now),
            round: Vec::new(),
            rounds: 0,
            was_linked: false,
            was_named: false,
        }
    }

    pub fn is_configured(&self) -> bool {
        !self.configured.is_empty()
    }

    pub fn is_dialling(&self) -> bool {
        self.state == State::Dialling
    }

    pub fn link(&self) -> Option<Peer> {
        if let State::Linked(link) = self.state { Some(link) } else { None }
    }

    pub fn due(&self) -> Instant {
        if let State::Waiting(until) = self.state { until } else { Instant::NEVER }
    }

    /// The number of the round, and whether the cluster was ever linked.
    pub fn attempt(&self) -> (u32, bool) {
        (self.rounds, self.was_linked)
    }

    pub fn urls(&self) -> impl Iterator<Item = &Url> {
        self.configured.iter().chain(&self.learned)
    }

    /// With no credentials.
    pub fn lead(&self) -> Lead {
        let plain = |url: &Url| Url { host: url.host.clone(), port: url.port, ..Url::default() };
        Lead { cluster: self.name.clone(), urls: self.urls().map(plain).collect() }
    }

    /// Adds what others say of it. The oldest URLs make room.
    pub fn learn(&mut self, urls: Vec<Url>) {
        for url in urls {
            if !self.urls().any(|known| (&known.host, known.port) == (&url.host, url.port)) {
                self.learned.push(url);
            }
        }
        self.learned.drain(..self.learned.len().saturating_sub(URLS_MAX));
        self.was_named = true;
    }

    /// One of its own servers has greeted us, whose list replaces what others have said.
    pub fn linked(&mut self, link: Peer, urls: Vec<Url>) {
        self.state = State::Linked(link);
        if !urls.is_empty() {
            self.learned.clear();
            self.learn(urls);
        }
        self.was_named = false;
    }

    /// Whether it was only learned of, and has had all its rounds.
    pub fn is_spent(&self, retries: Retries) -> bool {
        !self.is_configured()
            && !self.was_named
            && self.round.is_empty()
            && self.rounds > retries.count
    }

    pub fn dial(&mut self, random: &mut fastrand::Rng) -> Purpose {
        if self.round.is_empty() {
            self.round = self.urls().map(|url| self.purpose(url)).collect();
            random.shuffle(&mut self.round);
            (self.rounds, self.was_named) = (self.rounds.saturating_add(1), false);
        }
        self.state = State::Dialling;
        self.round.last().expect("no cluster is kept without a URL").clone()
    }

    /// Servers advertise addresses, while their certificates often have only the name by which the
    /// cluster is configured.
    fn purpose(&self, url: &Url) -> Purpose {
        let mut hosts = std::iter::once(url).chain(self.urls()).map(|url| &url.host);
        let tls_name = hosts.find(|host| host.parse::<IpAddr>().is_err()).unwrap_or(&url.host);
        Purpose {
            cluster: self.name.clone(),
            url: url.clone(),
            tls_name: tls_name.clone(),
            is_configured: self.is_configured(),
        }
    }

    /// The link has closed, or with no `progress` was never made.
    pub fn ended(
        &mut self,
        progress: Option<Progress>,
        retries: Retries,
        now: Instant,
        random: &mut fastrand::Rng,
    ) {
        let jitter = Duration::from_millis(random.u64(..JITTER_MILLIS));
        let pause = match (progress, self.round.pop()) {
            (Some(Progress::Accepted), _) => {
                self.round.clear();
                (self.rounds, self.was_linked) = (0, true);
                PAUSE / 10 + jitter
            }
            // The certificate may have the address after all.
            (Some(Progress::Securing), Some(tried)) if tried.tls_name != tried.url.host => {
                self.round.push(Purpose { tls_name: tried.url.host.clone(), ..tried });
                Duration::ZERO
            }
            _ if !self.round.is_empty() => jitter,
            _ if retries.backs_off => {
                let factor = 2_u32.saturating_pow(self.rounds.saturating_sub(1));
                PAUSE.saturating_mul(factor).min(PAUSE_MAX) + jitter
            }
            _ => PAUSE + jitter,
        };
        self.state = State::Waiting(now + pause);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Instant = Instant::ZERO;

    fn urls(texts: &[&str]) -> Vec<Url> {
        texts.iter().map(|text| Url::parse(text, 0).unwrap()).collect()
    }

    /// Dials, fails, and returns what was tried with the pause that follows.
    fn fail(remote: &mut Remote, at: Option<Progress>, retries: Retries) -> (Purpose, Duration) {
        let random = &mut fastrand::Rng::with_seed(1);
        let tried = remote.dial(random);
        remote.ended(at, retries, NOW, random);
        (tried, remote.due() - NOW)
    }

    #[test]
    fn every_url_is_tried_before_a_pause() {
        let mut remote = Remote::new("B".into(), urls(&["a:1", "a:2"]), NOW);
        remote.learn(urls(&["a:2", "a:3"]));
        let round = [None, Some(Progress::AwaitingInfo), Some(Progress::Introduced)]
            .map(|progress| fail(&mut remote, progress, Retries::default()));
        assert_eq!(round.each_ref().map(|(_, pause)| pause.as_secs()), [0, 0, 1]);
        let mut ports = round.map(|(tried, _)| tried.url.port);
        ports.sort();
        assert_eq!(ports, [1, 2, 3]);
    }

    #[test]
    fn back_off_doubles_up_to_a_limit_until_a_link_is_accepted() {
        let retries = Retries { count: 0, backs_off: true };
        let mut remote = Remote::new("B".into(), urls(&["a:1"]), NOW);
        let mut pause = |progress| fail(&mut remote, Some(progress), retries).1.as_secs();
        assert_eq!([Progress::Introduced; 7].map(&mut pause), [1, 2, 4, 8, 16, 30, 30]);
        assert_eq!([Progress::Accepted, Progress::Introduced].map(pause), [0, 1]);
        assert!(!remote.is_spent(retries));
    }

    #[test]
    fn a_learned_cluster_is_spent_after_its_retries_unless_it_is_named_again() {
        let retries = Retries { count: 2, backs_off: false };
        let mut remote = Remote::new("B".into(), Vec::new(), NOW);
        remote.learn(urls(&["a:1"]));
        for is_spent in [false, false, true] {
            fail(&mut remote, None, retries);
            assert_eq!(remote.is_spent(retries), is_spent);
        }
        remote.learn(urls(&["a:1"]));
        assert!(!remote.is_spent(retries));
    }

    #[test]
    fn an_address_is_verified_by_the_clusters_name_and_then_by_itself() {
        let mut remote = Remote::new("B".into(), urls(&["b.example:1"]), NOW);
        remote.learn(urls(&["127.0.0.1:2"]));
        let round =
            [(); 3].map(|()| fail(&mut remote, Some(Progress::Securing), Retries::default()));
        let of_address = round.iter().map(|(tried, _)| tried).filter(|it| it.url.port == 2);
        assert!(of_address.map(|it| &it.tls_name).eq(["b.example", "127.0.0.1"]));
    }

    #[test]
    fn hearsay_is_bounded_and_never_displaces_the_configuration() {
        let mut remote = Remote::new("B".into(), urls(&["ann:secret@a:1"]), NOW);
        (2..1000).for_each(|port| remote.learn(urls(&[&format!("a:{port}")])));
        let lead = remote.lead();
        assert_eq!(lead.urls.len(), 1 + URLS_MAX);
        assert_eq!([lead.urls[0].clone(), lead.urls[URLS_MAX].clone()], *urls(&["a:1", "a:999"]));
    }
}
