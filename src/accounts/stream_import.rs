//! An imported stream as its importer sees it: what a subscription there asks of the exporter.

use super::AccountId;
use super::snapshot::Link;
use crate::subject::{Pattern, overlap, tokens};

#[derive(Debug, PartialEq, Eq)]
pub struct StreamImport {
    pub exporter: AccountId,
    local: Box<[u8]>,
    /// The exporter's pattern, token by token.
    remote: Box<[Token]>,
}

#[derive(Debug, PartialEq, Eq)]
enum Token {
    Literal(Box<[u8]>),
    /// A `*`, which is at this place in the importer's subject.
    Any(usize),
    /// The `>`, which starts there.
    Rest(usize),
}

impl StreamImport {
    /// Finds where each wildcard ends up by renaming a subject made of marks. The link's own way
    /// back will not do, as it is not always the inverse.
    pub(super) fn new(link: &Link) -> Self {
        let mark = |(place, token): (usize, &str)| match token {
            "*" | ">" => format!("{token} {place}"),
            _ => token.into(),
        };
        let marks: Vec<String> = link.remote.split('.').enumerate().map(mark).collect();
        let (mut renamed, mut random) = (Vec::new(), fastrand::Rng::with_seed(0));
        let is_renamed = link.to_local.apply(marks.join(".").as_bytes(), &mut random, &mut renamed);
        let remote = link.remote.split('.').zip(&marks).map(|(token, mark)| {
            match (token, tokens(&renamed).position(|token| token == mark.as_bytes())) {
                ("*", Some(place)) if is_renamed => Token::Any(place),
                (">", Some(place)) if is_renamed => Token::Rest(place),
                _ => Token::Literal(token.as_bytes().into()),
            }
        });
        Self {
            exporter: link.exporter,
            local: link.local.as_bytes().into(),
            remote: remote.collect(),
        }
    }

    /// The exporter's subjects that come to match `pattern` in the importer, if there are any.
    pub fn trace_back(&self, pattern: Pattern) -> Option<Vec<u8>> {
        let common = overlap::intersection(&self.local, pattern.as_bytes())?;
        let common: Vec<&[u8]> = tokens(&common).collect();
        let mut traced = Vec::new();
        for token in &self.remote {
            match *token {
                Token::Literal(ref text) => traced.push(&text[..]),
                Token::Any(place) => traced.push(common.get(place)?),
                Token::Rest(place) => traced.extend(common.get(place..)?),
            }
        }
        Some(traced.join(&b'.'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::accounts::Ledger;
    use crate::accounts::spec::{Import, Kind, LocalSubject};
    use crate::accounts::testing::{account, export, import};

    #[test]
    fn a_subscription_is_traced_back_through_its_import() {
        let renamed = |local: &str| LocalSubject::Renamed(local.into());
        let prefixed = || LocalSubject::Prefixed("in".into());
        for (remote, local, pattern, traced) in [
            ("a.>", LocalSubject::Same, "a.b", Some("a.b")),
            ("a.*", LocalSubject::Same, ">", Some("a.*")),
            ("a.*.c", LocalSubject::Same, "*.b.>", Some("a.b.c")),
            ("a.>", LocalSubject::Same, "b", None),
            ("a.>", prefixed(), "in.*.b.>", Some("a.b.>")),
            ("a.>", prefixed(), "a.b", None),
            ("a", renamed("b.c"), "b.*", Some("a")),
            ("a.*.>", renamed("b.c.*.>"), "b.c.x.y.*", Some("a.x.y.*")),
            ("a.*.*", renamed("b.$2.$1"), "b.x.*", Some("a.*.x")),
            ("*.*.*", renamed("$2.$3.$1"), "y.z.x", Some("x.y.z")),
        ] {
            let mut ledger = Ledger::new(None);
            let import = Import { local, ..import(Kind::Stream, "E", remote, "") };
            ledger.insert(account("E", &[export(Kind::Stream, ">")], &[]));
            let importer = ledger.insert(account("I", &[], &[import]));
            let (accounts, _) = ledger.snapshot(0);
            let [import] = &accounts.get(importer).unwrap().streams[..] else { panic!("{remote}") };
            let found = import.trace_back(Pattern::parse(pattern.as_bytes()).unwrap());
            assert_eq!(found.as_deref(), traced.map(str::as_bytes), "{remote} {pattern}");
        }
    }
}
