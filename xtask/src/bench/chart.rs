//! The speeds as an SVG chart: a bar a row, either way from parity, on a logarithmic scale.

use super::results::Results;

const WIDTH: f64 = 760.0;
const ROW_HEIGHT: f64 = 16.0;
const TOP: f64 = 56.0;
const NAMES_END: f64 = 220.0;
const PARITY: f64 = 480.0;
const PER_DOUBLING: f64 = 72.0;
/// A bar stops at eight times, or an eighth.
const DOUBLINGS: i32 = 3;

fn position(speed: f64) -> f64 {
    PARITY + PER_DOUBLING * speed.log2().clamp(-f64::from(DOUBLINGS), f64::from(DOUBLINGS))
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    format!("<text x=\"{x:.0}\" y=\"{y:.0}\" text-anchor=\"{anchor}\">{words}</text>\n")
}

pub fn svg(results: &Results) -> String {
    let (mut bars, mut y) = (String::new(), TOP);
    for group in results.rows.chunk_by(|a, b| a.group == b.group) {
        for row in group.iter().filter(|row| row.speed.is_some() || row.linux.is_some()) {
            let baseline = y + ROW_HEIGHT - 5.0;
            bars += &text(NAMES_END, baseline, "end", &row.name);
            bars += &row.speed.map_or_else(
                || text(PARITY + 4.0, baseline, "start", "no figure"),
                |speed| bar(speed, y, baseline),
            );
            y += ROW_HEIGHT;
        }
        y += ROW_HEIGHT / 2.0;
    }
    let grid = (-DOUBLINGS..=DOUBLINGS).map(|power| {
        let speed = 2f64.powi(power);
        let (x, colour) = (position(speed), if power == 0 { "#333" } else { "#ddd" });
        text(x, TOP - 8.0, "middle", &speed.to_string())
            + &format!("<path d=\"M{x} {}V{y}\" stroke=\"{colour}\"/>\n", TOP - 4.0)
    });
    let title = format!("{}: speed against Linux, by emulated instructions", results.board);
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{y}\" \
         font-family=\"sans-serif\" font-size=\"11\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n\
         <g font-size=\"14\">{}</g>\n{}{bars}</svg>\n",
        text(WIDTH / 2.0, 22.0, "middle", &title),
        grid.collect::<String>(),
    )
}

fn bar(speed: f64, top: f64, baseline: f64) -> String {
    let end = position(speed);
    let (colour, label, anchor) =
        if speed < 1.0 { ("#d9822b", end - 4.0, "end") } else { ("#2b6cb0", end + 4.0, "start") };
    let (middle, thickness) = (top + ROW_HEIGHT / 2.0, ROW_HEIGHT - 4.0);
    format!(
        "<path d=\"M{PARITY} {middle}H{end:.1}\" stroke=\"{colour}\" stroke-width=\"{thickness}\"/>\n{}",
        text(label, baseline, anchor, &format!("{speed:.2}")),
    )
}
