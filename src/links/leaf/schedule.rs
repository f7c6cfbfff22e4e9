//! When and where one remote is dialled.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use midge_shards::Instant;

use crate::options::links::spec::{LEAF_PORT, Remote, Url};

/// More than any cluster has servers.
const LEARNED_MAX: usize = 256;
/// Refusals double the wait this many times.
const DOUBLINGS_MAX: u32 = 3;

/// Stays the same across reloads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RemoteId(pub u64);

/// One attempt to link to a remote.
#[derive(Debug)]
pub struct Purpose {
    pub(super) id: RemoteId,
    pub(super) remote: Arc<Remote>,
    pub(super) url: Url,
    /// The name that its certificate must have.
    pub(super) tls_name: String,
}

pub struct Schedule {
    pub remote: Arc<Remote>,
    /// The first is being dialled, or is next.
    targets: VecDeque<Target>,
    /// `None` while a dial or a link is under way.
    due: Option<Instant>,
    is_linked: bool,
    has_ever_linked: bool,
    /// Since the last link: dials that reached nobody, and handshakes that failed.
    misses: u32,
    refusals: u32,
    /// The first of either.
    failing_since: Option<Instant>,
}

struct Target {
    url: Url,
    /// An address is mostly certified under the name of the whole cluster. Each failed handshake
    /// has the other way tried.
    borrows_name: bool,
}

/// Whether a link that was made under `before` can stay.
pub fn keeps_link(before: &Remote, after: &Remote) -> bool {
    let terms = |it: &Remote| (it.is_hub, it.isolates, it.requests_isolation, it.tls.is_some());
    let way = |it: &Remote| (it.ws_compression, it.ws_no_masking, it.proxy.clone());
    terms(before) == terms(after)
        && way(before) == way(after)
        && (&before.deny_imports, &before.deny_exports)
            == (&after.deny_imports, &after.deny_exports)
}

impl Schedule {
    pub fn new(remote: &Remote, now: Instant, random: &mut fastrand::Rng) -> Self {
        let mut schedule = Self {
            remote: Arc::new(remote.clone()),
            targets: VecDeque::new(),
            due: Some(now),
            is_linked: false,
            has_ever_linked: false,
            misses: 0,
            refusals: 0,
            failing_since: None,
        };
        schedule.learn(&[], random);
        schedule
    }

    /// Whatever kept it waiting may have been mended.
    pub fn update(&mut self, remote: &Remote, now: Instant, random: &mut fastrand::Rng) {
        if *self.remote != *remote {
            self.remote = Arc::new(remote.clone());
            (self.due, self.refusals) = (self.due.map(|_| now), 0);
            if !remote.learns_urls {
                self.learn(&[], random);
            }
        }
    }

    pub fn is_busy(&self) -> bool {
        self.due.is_none()
    }

    pub fn deadline(&self) -> Instant {
        let is_wanted = !self.remote.is_disabled && !self.targets.is_empty();
        self.due.filter(|_| is_wanted).unwrap_or(Instant::NEVER)
    }

    /// Starts an attempt, if one is due.
    pub fn dial(&mut self, id: RemoteId, now: Instant) -> Option<Purpose> {
        let Target { url, borrows_name } =
            self.targets.front().filter(|_| self.deadline() <= now)?;
        let is_name = |url: &&Url| url.host.parse::<IpAddr>().is_err();
        let lenders = self.remote.urls.iter().filter(|_| *borrows_name);
        let tls_name = [url].into_iter().chain(lenders).find(is_name).unwrap_or(url).host.clone();
        self.due = None;
        Some(Purpose { id, remote: self.remote.clone(), url: url.clone(), tls_name })
    }

    /// Replaces the URLs that were learned before. Each gets a configured one's login and scheme.
    pub fn learn(&mut self, urls: &[String], random: &mut fastrand::Rng) {
        let configured = &self.remote.urls;
        let model = configured.iter().find(|url| !url.user.is_empty()).cloned().unwrap_or_default();
        let wants_tls = configured.iter().any(|url| url.wants_tls);
        let path = configured.first().and_then(|url| url.websocket_path.as_ref());
        let mut all = configured.clone();
        for text in urls.iter().take(if self.remote.learns_urls { LEARNED_MAX } else { 0 }) {
            if let Ok(Url { host, port, .. }) = Url::parse(text, LEAF_PORT)
                && !host.contains(|it: char| it.is_control() || it.is_whitespace())
                && !all.iter().any(|url| (&url.host, url.port) == (&host, port))
            {
                all.push(Url {
                    host,
                    port,
                    wants_tls,
                    websocket_path: path.cloned(),
                    ..model.clone()
                });
            }
        }
        // The one in use stays first until it fails, even if its server no longer names it.
        let current = self.targets.pop_front().filter(|it| self.is_busy() || all.contains(&it.url));
        all.retain(|url| current.as_ref().is_none_or(|current| current.url != *url));
        if self.remote.shuffles {
            random.shuffle(&mut all);
        }
        let others = all.into_iter().map(|url| Target { url, borrows_name: true });
        self.targets = current.into_iter().chain(others).collect();
    }

    pub fn linked(&mut self) {
        (self.is_linked, self.has_ever_linked, self.misses, self.refusals) = (true, true, 0, 0);
        self.failing_since = None;
    }

    /// From when its account's leaders should be elsewhere, unless a link is made first.
    pub fn strands_at(&self) -> Option<Instant> {
        let delay = self.remote.migrates_after.filter(|_| !self.remote.is_disabled)?;
        Some(self.failing_since? + delay)
    }

    /// Nobody answered. Returns the number of the attempt, and whether there has ever been a link.
    pub fn missed(&mut self, pause: Pause) -> (u32, bool) {
        self.misses = self.misses.saturating_add(1);
        self.failing_since.get_or_insert(pause.now);
        self.move_on(pause, Duration::ZERO);
        (self.misses, self.has_ever_linked)
    }

    /// The connection has closed. A peer that turns us away is troubled less and less often.
    pub fn ended(&mut self, mut pause: Pause, penalty: Duration) {
        if !std::mem::take(&mut self.is_linked) {
            let rounds = self.refusals / self.targets.len().max(1) as u32;
            pause.interval = pause.interval.saturating_mul(1 << rounds.min(DOUBLINGS_MAX));
            self.refusals = self.refusals.saturating_add(1);
            self.failing_since.get_or_insert(pause.now);
            if let Some(target) = self.targets.front_mut() {
                target.borrows_name ^= true;
            }
        }
        self.move_on(pause, penalty);
    }

    fn move_on(&mut self, Pause { now, interval, random }: Pause, penalty: Duration) {
        self.targets.rotate_left(self.targets.len().min(1));
        // So that the leaves of a hub that has failed do not all return at once.
        let jitter = interval.mul_f64(random.f64() / 2.0);
        self.due = Some(now + interval.max(penalty) + jitter);
    }
}

/// What the next attempt's time is made from.
pub struct Pause<'a> {
    pub now: Instant,
    pub interval: Duration,
    pub random: &'a mut fastrand::Rng,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::Options;

    const SECOND: Duration = Duration::from_secs(1);

    struct Trial {
        schedule: Schedule,
        now: Instant,
        random: fastrand::Rng,
    }

    impl Trial {
        fn of(settings: &str) -> Self {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, format!("leafnodes {{remotes: [{{{settings}}}]}}")).unwrap();
            let options = Options::from_args(["-c".as_ref(), file.path().as_os_str()]).unwrap();
            let (now, mut random) = (Instant::ZERO, fastrand::Rng::with_seed(1));
            let schedule = Schedule::new(&options.links.leaves.remotes[0], now, &mut random);
            Self { schedule, now, random }
        }

        /// The wait, in seconds, and the attempt after it.
        fn dial(&mut self) -> (f64, Purpose) {
            let wait = self.schedule.deadline() - self.now;
            assert!(wait.is_zero() || self.schedule.dial(RemoteId(1), self.now).is_none());
            self.now = self.now + wait;
            (wait.as_secs_f64(), self.schedule.dial(RemoteId(1), self.now).unwrap())
        }

        fn end(&mut self, penalty: Duration) {
            let pause = Pause { now: self.now, interval: SECOND, random: &mut self.random };
            self.schedule.ended(pause, penalty);
        }
    }

    #[test]
    fn refusals_double_the_wait_until_a_link_is_made() {
        let mut trial = Trial::of("url: \"nats://a\"");
        assert_eq!(trial.dial().0, 0.0);
        for (is_linked, penalty, least, most) in [
            (false, 0, 1.0, 1.5),
            (false, 0, 2.0, 3.0),
            (false, 0, 4.0, 6.0),
            (false, 0, 8.0, 12.0),
            (false, 0, 8.0, 12.0),
            (true, 0, 1.0, 1.5),
            (true, 30, 30.0, 30.5),
        ] {
            assert_eq!(trial.schedule.deadline(), Instant::NEVER);
            if is_linked {
                trial.schedule.linked();
            }
            trial.end(penalty * SECOND);
            let (wait, _) = trial.dial();
            assert!(least < wait && wait < most, "{wait} is not from {least} to {most}");
        }
    }

    #[test]
    fn a_learned_address_is_tried_under_the_configured_name_and_then_its_own() {
        let mut trial = Trial::of("url: \"tls://me:pw@hub\"");
        trial.dial();
        let urls = ["hub:7422", "10.0.0.2:1", "bad host:1"].map(String::from);
        trial.schedule.learn(&urls, &mut trial.random);
        for (host, name) in [("10.0.0.2", "hub"), ("hub", "hub"), ("10.0.0.2", "10.0.0.2")] {
            trial.end(Duration::ZERO);
            let (_, Purpose { url, tls_name, .. }) = trial.dial();
            assert_eq!((&*url.host, &*tls_name), (host, name));
            assert!(url.wants_tls && url.user.expose() == "me");
        }
    }

    #[test]
    fn a_remote_can_ignore_what_it_learns() {
        let mut trial = Trial::of("url: \"nats://hub\", ignore_discovered_servers: true");
        trial.dial();
        trial.schedule.learn(&["other:1".into()], &mut trial.random);
        trial.end(Duration::ZERO);
        assert_eq!(trial.dial().1.url.host, "hub");
    }
}
