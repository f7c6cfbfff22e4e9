//! The median of some rounds, and their spread.

use serde::Serialize;

#[derive(Serialize)]
pub struct Summary {
    pub median: f64,
    pub min: f64,
    pub max: f64,
    /// In the order that they ran.
    pub rounds: Vec<f64>,
}

impl FromIterator<f64> for Summary {
    fn from_iter<I: IntoIterator<Item = f64>>(rounds: I) -> Self {
        let rounds = Vec::from_iter(rounds);
        let mut sorted = rounds.clone();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len().checked_sub(1).expect("at least one round");
        let median = f64::midpoint(sorted[last / 2], sorted[last.div_ceil(2)]);
        Self { median, min: sorted[0], max: sorted[last], rounds }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_ignores_an_outlier_and_the_spread_shows_it() {
        for (rounds, expected) in [
            (&[7.0][..], [7.0, 7.0, 7.0]),
            (&[3.0, 900.0, 1.0, 2.0, 4.0], [1.0, 3.0, 900.0]),
            (&[4.0, 1.0, 2.0, 90.0], [1.0, 3.0, 90.0]),
            (&[f64::INFINITY, 1.0, 2.0], [1.0, 2.0, f64::INFINITY]),
        ] {
            let summary: Summary = rounds.iter().copied().collect();
            assert_eq!([summary.min, summary.median, summary.max], expected);
            assert_eq!(summary.rounds, rounds);
        }
    }
}
