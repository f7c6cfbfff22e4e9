//! Finds two patterns in a list that may not stand together, without trying every pair.

use crate::subject::PatternTree;

/// The bytes that one search may compare, since a shard does nothing else meanwhile.
const WORK_MAX: usize = 16 << 20;
/// What a token that two patterns have in common counts for: a byte and a dot of each.
const STEP_WORK: usize = 4;

/// Too many patterns have a wildcard where many others have different tokens.
#[derive(Debug, PartialEq, Eq)]
pub struct TooMany;

/// The places of the earliest pair that `clashes`, which only patterns that overlap may do.
pub fn first_clash(
    patterns: &[String],
    clashes: impl Fn(&[u8], &[u8]) -> bool,
) -> Result<Option<(usize, usize)>, TooMany> {
    let (mut earlier, mut found, mut work) = (PatternTree::<usize>::default(), None, 0);
    for (place, one) in patterns.iter().map(String::as_bytes).enumerate() {
        for others in earlier.search(one) {
            work += STEP_WORK;
            for &other in others {
                let another = patterns[other].as_bytes();
                work += one.len() + another.len();
                if found.is_none_or(|found| (other, place) < found) && clashes(one, another) {
                    found = Some((other, place));
                }
            }
            if work > WORK_MAX {
                return found.map(Some).ok_or(TooMany);
            }
        }
        earlier.add(one, place);
    }
    Ok(found)
}

/// Whether `subject` is short enough to be held against each of `patterns`.
pub fn is_affordable(subject: &str, patterns: &[String]) -> bool {
    subject.len().saturating_mul(patterns.len()) <= WORK_MAX
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::subject::overlap::intersection;

    fn overlap(one: &[u8], another: &[u8]) -> bool {
        intersection(one, another).is_some()
    }

    #[test]
    fn it_finds_what_trying_every_pair_finds() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut pattern = || {
                let mut tokens: Vec<_> = (0..random.usize(1..4))
                    .map(|_| ["a", "ab", "b", "c", "a*", "*"][random.usize(..6)])
                    .collect();
                tokens.extend((random.u8(..5) == 0).then_some(">"));
                tokens.join(".")
            };
            let patterns: Vec<_> = (0..5).map(|_| pattern()).collect();
            let mut pairs = (0..5).flat_map(|one| (one + 1..5).map(move |other| (one, other)));
            let expected =
                pairs.find(|&(a, b)| overlap(patterns[a].as_bytes(), patterns[b].as_bytes()));
            assert_eq!(first_clash(&patterns, overlap), Ok(expected), "{patterns:?}");
        }
    }

    #[test]
    fn only_many_wildcards_beside_many_tokens_are_too_many() {
        let list = |count, make: fn(u32) -> String| (0..count).map(make).collect::<Vec<_>>();
        assert_eq!(first_clash(&list(50_000, |n| format!("orders.{n}.>")), overlap), Ok(None));
        assert_eq!(first_clash(&list(50_000, |n| format!("orders.*.{n}")), overlap), Ok(None));
        let crossed = |count| {
            [list(count, |n| format!("orders.{n}.x")), list(count, |n| format!("orders.*.{n}"))]
        };
        assert_eq!(first_clash(&crossed(2000).concat(), overlap), Ok(None));
        assert_eq!(first_clash(&crossed(2100).concat(), overlap), Err(TooMany));
    }
}
