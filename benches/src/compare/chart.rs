//! The README's chart, as SVG: run time against compile time, each over that of Cranelift alone.

use std::fmt;

const WIDTH: f64 = 720.0;
const HEIGHT: f64 = 400.0;
/// The edges of the plot, in pixels.
const LEFT: f64 = 70.0;
const RIGHT: f64 = 630.0;
const TOP: f64 = 50.0;
const BOTTOM: f64 = 340.0;
/// Compile time has a logarithmic axis, from 2 to the first of these to 2 to the second.
const DOUBLINGS: (i32, i32) = (-1, 6);
/// Run time has a linear one, in tenths.
const TENTHS: (i32, i32) = (5, 11);

#[derive(Default)]
pub(super) struct Chart(pub(super) Vec<Point>);

/// One way of compiling.
pub(super) struct Point {
    pub(super) label: String,
    pub(super) compile_time: f64,
    pub(super) run_time: f64,
    pub(super) is_peer: bool,
}

fn x(compile_time: f64) -> f64 {
    let (low, high) = (f64::from(DOUBLINGS.0), f64::from(DOUBLINGS.1));
    LEFT + (RIGHT - LEFT) * (compile_time.log2() - low) / (high - low)
}

fn y(run_time: f64) -> f64 {
    let (low, high) = (f64::from(TENTHS.0), f64::from(TENTHS.1));
    BOTTOM - (BOTTOM - TOP) * (10.0 * run_time - low) / (high - low)
}

fn text(f: &mut fmt::Formatter<'_>, at: (f64, f64), anchor: &str, words: &str) -> fmt::Result {
    writeln!(f, "<text x='{:.1}' y='{:.1}' text-anchor='{anchor}'>{words}</text>", at.0, at.1)
}

impl fmt::Display for Chart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{HEIGHT}' \
             viewBox='0 0 {WIDTH} {HEIGHT}' font-family='sans-serif' font-size='13' fill='#1f2328'>\n\
             <rect width='100%' height='100%' rx='6' fill='white'/>"
        )?;
        for factor in (DOUBLINGS.0..=DOUBLINGS.1).map(|power| 2_f64.powi(power)) {
            writeln!(f, "<path d='M{:.1} {TOP}V{BOTTOM}' stroke='#eaeef2'/>", x(factor))?;
            text(f, (x(factor), BOTTOM + 18.0), "middle", &format!("{factor}×"))?;
        }
        for share in (TENTHS.0..=TENTHS.1).map(|tenths| f64::from(tenths) / 10.0) {
            writeln!(f, "<path d='M{LEFT} {:.1}H{RIGHT}' stroke='#eaeef2'/>", y(share))?;
            text(f, (LEFT - 8.0, y(share) + 4.0), "end", &format!("{share:.1}×"))?;
        }
        text(
            f,
            (16.0, 28.0),
            "start",
            "Run time, over that with Cranelift alone (lower is better)",
        )?;
        let below = ((LEFT + RIGHT) / 2.0, BOTTOM + 44.0);
        text(f, below, "middle", "Compile time from text to object, all on one thread")?;
        for (index, point) in self.0.iter().enumerate() {
            let (x, y) = (x(point.compile_time), y(point.run_time));
            let colour = if point.is_peer { "#6e7781" } else { "#0969da" };
            writeln!(f, "<circle cx='{x:.1}' cy='{y:.1}' r='5' fill='{colour}'/>")?;
            // Neighbours in the list tend to be neighbours in the plot, so their labels alternate.
            let height = if index % 2 == 0 { -10.0 } else { 20.0 };
            text(f, (x, y + height), "middle", &point.label)?;
        }
        writeln!(f, "</svg>")
    }
}

#[test]
fn a_slower_compile_is_further_right_and_a_faster_program_lower() {
    let point = Point { label: "-O".into(), compile_time: 4.0, run_time: 0.8, is_peer: false };
    let svg = Chart(vec![point]).to_string();
    assert!(svg.contains("<circle cx='310.0' cy='195.0'") && svg.contains(">-O<"), "{svg}");
    assert!(x(4.0) > x(1.0) && y(0.8) > y(1.0));
}
