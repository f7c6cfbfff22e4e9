//! Draws the chart.

use std::fmt::{self, Display, Formatter};

use super::scale::Scale;
use super::{Bar, Chart, Ratio};
use crate::report::rounded;

/// Blue and orange stay apart under colour blindness.
pub const WIN: &str = "#5b9bd5";
pub const LOSS: &str = "#ee8a3c";
const INK: &str = "#1f2328";
const FAINT_INK: &str = "#59636e";
const GRID: &str = "#dde1e6";

const MARGIN: f64 = 16.0;
/// Room for the heading and the axis's labels.
const TOP: f64 = 76.0;
const ROW: f64 = 20.0;
const PLOT_WIDTH: f64 = 440.0;
const FIGURE_WIDTH: f64 = 56.0;
/// SVG cannot measure text, so this is generous for a font of 12 px.
const CHARACTER_WIDTH: f64 = 6.6;

const HEADING: &str = "How many times better midge did than the peer";
const KEY: &str = "Log scale. Bars are medians; whiskers span the rounds. Left of 1, midge loses.";

impl Display for Chart {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let labels = self.bars.iter().map(|bar| text_width(&bar.label));
        let left = 2.0 * MARGIN + labels.fold(0.0, f64::max);
        let captions = self.captions.iter().map(|it| text_width(it) + 2.0 * MARGIN);
        let width = captions.fold(left + PLOT_WIDTH + FIGURE_WIDTH + MARGIN, f64::max);
        let bottom = TOP + ROW * self.bars.len() as f64;
        let height = bottom + ROW * self.captions.len() as f64 + 1.5 * MARGIN;
        let ratios = self.bars.iter().flat_map(|bar| bar.ratio.drawable()).flatten();
        let scale = Scale::covering(ratios, left, PLOT_WIDTH);

        writeln!(
            f,
            "<svg xmlns='http://www.w3.org/2000/svg' role='img' width='{width:.0}' \
             height='{height:.0}' viewBox='0 0 {width:.0} {height:.0}' font-size='12' \
             font-family='Helvetica, Arial, sans-serif'>\n<title>{HEADING}</title>"
        )?;
        // An image cannot know the colour of its page, so it brings its own.
        writeln!(f, "<rect width='100%' height='100%' rx='6' fill='#fff'/>")?;
        let bold = "font-size='15' font-weight='bold'";
        writeln!(f, "<text x='{MARGIN}' y='26' {bold} fill='{INK}'>{HEADING}</text>")?;
        text(f, (MARGIN, 44.0), "start", FAINT_INK, KEY)?;
        for &tick in &scale.ticks {
            let x = scale.x(tick);
            stroke(f, GRID, &format!("M{x:.1} {TOP}V{bottom}"))?;
            text(f, (x, TOP - 6.0), "middle", FAINT_INK, &tick.to_string())?;
        }
        for (index, bar) in self.bars.iter().enumerate() {
            bar.draw(f, &scale, left, TOP + ROW * (index as f64 + 0.5))?;
        }
        stroke(f, INK, &format!("M{:.1} {TOP}V{bottom}", scale.x(1.0)))?;
        for (index, caption) in self.captions.iter().enumerate() {
            let y = bottom + ROW * (index + 1) as f64 + 4.0;
            text(f, (MARGIN, y), "start", FAINT_INK, caption)?;
        }
        writeln!(f, "</svg>")
    }
}

impl Bar {
    /// `y` is the middle of its row.
    fn draw(&self, f: &mut Formatter, scale: &Scale, left: f64, y: f64) -> fmt::Result {
        text(f, (left - MARGIN, y + 4.0), "end", INK, &self.label)?;
        let [median, min, max] = self.ratio.drawable();
        if let Some(median) = median {
            let ((x, width), top) = (scale.bar(median), y - 7.0);
            let fill = if median < 1.0 { LOSS } else { WIN };
            writeln!(
                f,
                "<rect x='{x:.1}' y='{top}' width='{width:.1}' height='14' fill='{fill}'/>"
            )?;
        }
        if let Some((min, max)) = min.zip(max).filter(|(min, max)| min < max) {
            let (from, to, top) = (scale.x(min), scale.x(max), y - 3.0);
            stroke(f, INK, &format!("M{from:.1} {top}v6m0 -3H{to:.1}m0 -3v6"))?;
        }
        let figure = rounded(self.ratio.median.unwrap_or(f64::NAN));
        text(f, (left + PLOT_WIDTH + FIGURE_WIDTH, y + 4.0), "end", INK, &figure)
    }
}

impl Ratio {
    /// The median, lowest and highest, where a logarithmic axis has a place for them.
    fn drawable(self) -> [Option<f64>; 3] {
        [self.median, self.min, self.max].map(|it| it.filter(|&ratio| ratio > 0.0))
    }
}

fn text_width(text: &str) -> f64 {
    CHARACTER_WIDTH * text.chars().count() as f64
}

fn text(
    f: &mut Formatter,
    (x, y): (f64, f64),
    anchor: &str,
    fill: &str,
    text: &str,
) -> fmt::Result {
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    writeln!(f, "<text x='{x:.1}' y='{y:.1}' text-anchor='{anchor}' fill='{fill}'>{text}</text>")
}

fn stroke(f: &mut Formatter, colour: &str, path: &str) -> fmt::Result {
    writeln!(f, "<path d='{path}' fill='none' stroke='{colour}'/>")
}
