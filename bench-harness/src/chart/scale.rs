//! Where a ratio lies on a logarithmic axis.

pub struct Scale {
    /// In rising order, with 1 among them. The first and last are the ends of the axis.
    pub ticks: Vec<f64>,
    left: f64,
    width: f64,
}

impl Scale {
    /// Covers all the `ratios`, which must be positive and finite, and some way either side of 1.
    pub fn covering(ratios: impl Iterator<Item = f64>, left: f64, width: f64) -> Self {
        let (low, high) = ratios.fold((0.5, 2.0), |(low, high), it| (it.min(low), it.max(high)));
        let decades = low.log10().floor() as i32..=high.log10().ceil() as i32;
        // On a long axis the labels between powers of ten would collide.
        let steps: &[f64] = if high / low > 1e4 { &[1.0] } else { &[1.0, 2.0, 5.0] };
        let tick = |step: f64, decade: i32| match decade {
            0.. => step * 10_f64.powi(decade),
            // Dividing gives the number that prints shortest.
            _ => step / 10_f64.powi(-decade),
        };
        let all: Vec<_> =
            decades.flat_map(|at| steps.iter().map(move |&it| tick(it, at))).collect();
        let first = all.iter().rposition(|&it| it <= low).unwrap_or(0);
        let last = all.iter().position(|&it| it >= high).unwrap_or(all.len() - 1);
        Self { ticks: all[first..=last].to_vec(), left, width }
    }

    pub fn x(&self, ratio: f64) -> f64 {
        let (low, high) = (self.ticks[0], self.ticks[self.ticks.len() - 1]);
        self.left + self.width * (ratio / low).ln() / (high / low).ln()
    }

    /// The left edge and the width of a bar from 1 to `ratio`.
    pub fn bar(&self, ratio: f64) -> (f64, f64) {
        let (one, end) = (self.x(1.0), self.x(ratio));
        (one.min(end), (end - one).abs())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scale(ratios: &[f64]) -> Scale {
        Scale::covering(ratios.iter().copied(), 100.0, 300.0)
    }

    #[test]
    fn the_axis_ends_at_the_round_numbers_beyond_the_ratios() {
        assert_eq!(scale(&[]).ticks, [0.5, 1.0, 2.0]);
        assert_eq!(scale(&[0.3, 11.0]).ticks, [0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 20.0]);
        assert_eq!(scale(&[0.02, 900.0]).ticks, [0.01, 0.1, 1.0, 10.0, 100.0, 1000.0]);
    }

    #[test]
    fn equal_factors_take_equal_room_and_a_loss_points_left() {
        let scale = scale(&[0.1, 100.0]);
        assert_eq!([0.1, 1.0, 10.0, 100.0].map(|it| scale.x(it).round()), [100., 200., 300., 400.]);
        let bar = |ratio| <[f64; 2]>::from(scale.bar(ratio)).map(f64::round);
        assert_eq!([10.0, 1.0, 0.1].map(bar), [[200.0, 100.0], [200.0, 0.0], [100.0, 100.0]]);
    }
}
