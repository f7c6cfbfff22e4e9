//! What a subject under `$SYS.REQ` asks of this server. The authority has those about JWTs and counts.

pub const REQUEST_PREFIX: &[u8] = b"$SYS.REQ.";
/// Stands for every server, or every account.
const ALL: &str = "PING";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request<'a> {
    Server(Page),
    Account(&'a str, AccountPage),
    /// The figures of every account.
    Accounts,
    Order(Order),
}

/// What can be asked of one server, or of all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Page {
    Idz,
    Statsz,
    Varz,
    Subsz,
    Connz,
    Routez,
    Gatewayz,
    Leafz,
    Accountz,
    Jsz,
    Healthz,
    Ipqueuesz,
    Raftz,
    Profilez,
    Expvarz,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccountPage {
    Subsz,
    Connz,
    Leafz,
    Jsz,
    Info,
    Statz,
}

/// What only one server at a time can be told to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Reload,
    Kick,
    /// Asks one client to move to another server.
    LameDuck,
}

const PAGES: [(&str, Page); 15] = [
    ("IDZ", Page::Idz),
    ("STATSZ", Page::Statsz),
    ("VARZ", Page::Varz),
    ("SUBSZ", Page::Subsz),
    ("CONNZ", Page::Connz),
    ("ROUTEZ", Page::Routez),
    ("GATEWAYZ", Page::Gatewayz),
    ("LEAFZ", Page::Leafz),
    ("ACCOUNTZ", Page::Accountz),
    ("JSZ", Page::Jsz),
    ("HEALTHZ", Page::Healthz),
    ("IPQUEUESZ", Page::Ipqueuesz),
    ("RAFTZ", Page::Raftz),
    ("PROFILEZ", Page::Profilez),
    ("EXPVARZ", Page::Expvarz),
];
const ACCOUNT_PAGES: [(&str, AccountPage); 6] = [
    ("SUBSZ", AccountPage::Subsz),
    ("CONNZ", AccountPage::Connz),
    ("LEAFZ", AccountPage::Leafz),
    ("JSZ", AccountPage::Jsz),
    ("INFO", AccountPage::Info),
    ("STATZ", AccountPage::Statz),
];
const ORDERS: [(&str, Order); 3] =
    [("RELOAD", Order::Reload), ("KICK", Order::Kick), ("LDM", Order::LameDuck)];

/// What the server with this id listens to. Each is spelled out, so that an unknown request finds
/// no responders. None overlap, so that a request comes once.
pub fn subjects(id: &str) -> Vec<String> {
    let server = |id, name| format!("$SYS.REQ.SERVER.{id}.{name}");
    let mut subjects = vec![format!("$SYS.REQ.SERVER.{ALL}")];
    subjects.extend(PAGES.iter().flat_map(|&(name, _)| [server(id, name), server(ALL, name)]));
    subjects.extend(ORDERS.map(|(name, _)| server(id, name)));
    subjects.extend(ACCOUNT_PAGES.map(|(name, _)| format!("$SYS.REQ.ACCOUNT.*.{name}")));
    subjects
}

/// What a request that any account may send is called in the system account.
pub fn about_own_account(subject: &[u8], account: &str) -> Option<String> {
    let page = match subject.strip_prefix(REQUEST_PREFIX)? {
        b"SERVER.PING.CONNZ" | b"ACCOUNT.PING.CONNZ" => "CONNZ",
        b"ACCOUNT.PING.STATZ" => "STATZ",
        _ => return None,
    };
    // Any other name would ask for something else.
    let is_token = !account.contains(|it: char| it == '.' || it.is_whitespace());
    (is_token && account != ALL).then(|| format!("$SYS.REQ.ACCOUNT.{account}.{page}"))
}

impl<'a> Request<'a> {
    /// For a message on one of [`subjects`], so the server's id is taken on trust.
    pub fn parse(subject: &'a [u8]) -> Option<Self> {
        let mut tokens = str::from_utf8(subject.strip_prefix(REQUEST_PREFIX)?).ok()?.splitn(3, '.');
        match (tokens.next()?, tokens.next()?, tokens.next()) {
            ("SERVER", ALL, None) => Some(Self::Server(Page::Statsz)),
            ("SERVER", _, Some(name)) => {
                find(&PAGES, name).map(Self::Server).or(find(&ORDERS, name).map(Self::Order))
            }
            ("ACCOUNT", ALL, Some("STATZ")) => Some(Self::Accounts),
            ("ACCOUNT", account, Some(name)) => {
                Some(Self::Account(account, find(&ACCOUNT_PAGES, name)?))
            }
            _ => None,
        }
    }

    /// Whether it takes little time, however much the server holds.
    pub fn is_prompt(self) -> bool {
        matches!(self, Self::Server(Page::Idz | Page::Statsz | Page::Healthz) | Self::Order(_))
    }

    /// The one account that it is about, which may also be who asks.
    pub fn account(self) -> Option<&'a str> {
        if let Self::Account(name, _) = self { Some(name) } else { None }
    }
}

fn find<T: Copy>(table: &[(&str, T)], name: &str) -> Option<T> {
    table.iter().find(|(known, _)| *known == name).map(|&(_, found)| found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_that_is_listened_to_is_understood_and_the_authoritys_subjects_are_not() {
        for subject in subjects("ID") {
            assert!(Request::parse(subject.as_bytes()).is_some(), "{subject}");
        }
        for rest in ["ACCOUNT.A.CONNS", "ACCOUNT.A.CLAIMS.LOOKUP", "CLAIMS.LIST", "SERVER", ""] {
            assert_eq!(Request::parse(format!("$SYS.REQ.{rest}").as_bytes()), None, "{rest}");
        }
    }

    #[test]
    fn no_name_lets_an_account_ask_about_another() {
        let asked = |account| about_own_account(b"$SYS.REQ.ACCOUNT.PING.STATZ", account);
        let own = asked("A").unwrap();
        assert_eq!(Request::parse(own.as_bytes()), Some(Request::Account("A", AccountPage::Statz)));
        assert_eq!(["PING", "B.CLAIMS", "B STATZ"].map(asked), [None, None, None]);
    }
}
