use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::subject::overlap::contains;
use crate::subject::{Pattern, is_literal};

/// Few characters, and all of them awkward.
const TOPIC: &str = "[a/.*>$é]{1,6}";
const FILTER: &str = "(([a.*>$]{0,2}|[+])/){0,2}([a.*>$]{1,2}|[+#])";

/// The specification's rules, with no thought of subjects.
fn matches(filter: &str, topic: &str) -> bool {
    let mut levels = topic.split('/');
    for wanted in filter.split('/') {
        match (wanted, levels.next()) {
            ("#", _) => return !(filter.starts_with(['+', '#']) && topic.starts_with('$')),
            (_, Some(level)) if wanted == "+" || wanted == level => {}
            _ => return false,
        }
    }
    levels.next().is_none() && !(filter.starts_with('+') && topic.starts_with('$'))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_topic_comes_back_from_its_subject(topic in TOPIC) {
        let (mut subject, mut back) = Default::default();
        to_subject(topic.as_bytes(), &mut subject).unwrap();
        prop_assert!(is_literal(&subject));
        from_subject(&subject, &mut back).unwrap();
        prop_assert_eq!(back, topic.as_bytes());
    }

    #[test]
    fn no_name_becomes_protocol_text(name in "[a/.+# \r\n\t\0\u{7f}]{0,4}", is_shared: bool) {
        let is_safe = |bytes: &[u8]| bytes.iter().all(u8::is_ascii_graphic) && !bytes.is_empty();
        let mut out = Vec::new();
        prop_assert!(to_subject(name.as_bytes(), &mut out).is_err() || is_safe(&out));
        if from_subject(name.as_bytes(), &mut out).is_some() {
            prop_assert!(to_subject(&out, &mut Vec::new()).is_ok());
        }
        if let Ok(filter) = Filter::parse(&format!("{}{name}", if is_shared { SHARED } else { "" })) {
            prop_assert!(filter.patterns().all(|it| is_safe(it) && Pattern::parse(it).is_some()));
            prop_assert!(filter.queue.as_deref().is_none_or(is_safe));
        }
    }

    #[test]
    fn patterns_match_what_their_filter_does(text in FILTER, topic in "[a/*$]{1,4}") {
        let (filter, mut subject) = (Filter::parse(&text).unwrap(), Vec::new());
        to_subject(topic.as_bytes(), &mut subject).unwrap();
        let found = filter.patterns().filter(|it| contains(it, &subject) && !filter.hides(&subject));
        prop_assert_eq!(found.count(), usize::from(matches(&text, &topic)));
    }
}
