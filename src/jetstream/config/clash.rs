//! Finds two patterns in a list that may not stand together, without trying every pair.

/// The bytes that one search may compare, since a shard does nothing else meanwhile.
const WORK_MAX: usize = 16 << 20;

/// Too many patterns have the same tokens before their first wildcard.
#[derive(Debug, PartialEq, Eq)]
pub struct TooMany;

/// The places of the earliest pair that `clashes`, which only patterns that overlap may do.
pub fn first_clash(
    patterns: &[String],
    clashes: impl Fn(&[u8], &[u8]) -> bool,
) -> Result<Option<(usize, usize)>, TooMany> {
    // Patterns overlap only if the stem of one starts the other's. Once they are sorted, the stems
    // that start the current one form a stack.
    let mut stems: Vec<_> = patterns.iter().map(|pattern| stem(pattern)).zip(0..).collect();
    stems.sort_unstable();
    let (mut above, mut found, mut work) = (Vec::<(&str, usize)>::new(), None, 0);
    for (stem, place) in stems {
        while above.pop_if(|(earlier, _)| !stem.starts_with(*earlier)).is_some() {}
        for &(_, other) in &above {
            let (one, another) = (patterns[place].as_bytes(), patterns[other].as_bytes());
            work += 1 + one.len() + another.len();
            if work > WORK_MAX {
                return found.map(Some).ok_or(TooMany);
            }
            let pair = (place.min(other), place.max(other));
            if found.is_none_or(|found| pair < found) && clashes(one, another) {
                found = Some(pair);
            }
        }
        above.push((stem, place));
    }
    Ok(found)
}

/// Whether `subject` is short enough to be held against each of `patterns`.
pub fn is_affordable(subject: &str, patterns: &[String]) -> bool {
    subject.len().saturating_mul(patterns.len()) <= WORK_MAX
}

/// What comes before anything that could be a wildcard.
fn stem(pattern: &str) -> &str {
    &pattern[..pattern.find(['*', '>']).unwrap_or(pattern.len())]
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
    fn only_many_patterns_with_one_stem_are_too_many() {
        let list = |make: fn(u32) -> String| (0..50_000).map(make).collect::<Vec<_>>();
        assert_eq!(first_clash(&list(|n| format!("orders.{n}.>")), overlap), Ok(None));
        assert_eq!(first_clash(&list(|n| format!("orders.*.{n}")), overlap), Err(TooMany));
    }
}
