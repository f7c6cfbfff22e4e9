//! A callout's reason for a refusal goes to the log and into an event, and may repeat a secret.
//!
//! Cutting the secret out would miss one that is escaped, shortened or overlaps another, so a
//! reason is shown whole or not at all.

use std::collections::HashSet;

use crate::protocol::{Credentials, Secret};

const WITHHELD: &str = "[REDACTED]";
/// How many bytes in a row give a password or a token away.
const RUN: usize = 4;
/// The same for long base64, which shares shorter runs with any text by chance.
const RUN_ENCODED: usize = 8;
/// What starts an escape in a quoted string, a URL and HTML.
const ESCAPES: [char; 3] = ['\\', '%', '&'];

/// `presented` is the JWT that the service was shown, which may be the default sentinel.
pub fn screened(complaint: &str, offered: &Credentials, presented: Option<&Secret>) -> String {
    // A seed may have been sent by mistake.
    let seed = Some(&*offered.nkey).filter(|key| key.starts_with('S'));
    let mut chosen = [&offered.password, &offered.token].into_iter().map(Secret::expose);
    let encoded = [&offered.jwt, &offered.signature].into_iter().chain(presented);
    let mut encoded = encoded.map(Secret::expose).chain(seed);
    let is_telling = chosen.any(|it| shares_run(complaint, it, RUN) || may_escape(complaint, it))
        || encoded.any(|it| shares_run(complaint, it, RUN_ENCODED));
    if is_telling { WITHHELD.into() } else { complaint.replace(char::is_control, " ") }
}

/// A secret that is shorter than `run` must be there whole.
fn shares_run(text: &str, secret: &str, run: usize) -> bool {
    let run = run.min(secret.len());
    run > 0 && {
        let runs: HashSet<&[u8]> = secret.as_bytes().windows(run).collect();
        text.as_bytes().windows(run).any(|window| runs.contains(window))
    }
}

/// Escapes can leave no run of a secret as it was.
fn may_escape(text: &str, secret: &str) -> bool {
    text.contains(ESCAPES) && !secret.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(complaint: &str, password: &str, token: &str) -> String {
        let [password, token] = [password, token].map(|text| text.to_owned().into());
        let sentinel = "eyJ0eXAiOiJKV1Qi".to_owned().into();
        screened(complaint, &Credentials { password, token, ..Default::default() }, Some(&sentinel))
    }

    #[test]
    fn a_complaint_with_any_part_of_a_secret_is_withheld() {
        for (complaint, password, token) in [
            (r#"bad "hunter\"swordfish""#, r#"hunter"swordfish"#, ""),
            ("bad hunter2swordfish", "hunter2swordfish", "2"),
            ("bad hunt...", "", "hunter2"),
            ("bad xy", "xy", ""),
            (r#"bad a\"b\"c"#, r#"a"b"c"#, ""),
            (r"bad \u043f\u0430", "па", ""),
            ("bad a%2Fb", "", "a/b"),
            ("bad a&lt;b", "a<b", ""),
            ("bad eyJ0eXAiO...", "", ""),
        ] {
            assert_eq!(shown(complaint, password, token), WITHHELD, "{complaint}");
        }
    }

    #[test]
    fn any_other_is_shown_on_one_line() {
        assert_eq!(shown("not\ntoday", "", ""), "not today");
        assert_eq!(shown("shun 100% of eyJ0", "hunter2", "xy"), "shun 100% of eyJ0");
    }
}
