//! The README's chart: panels of horizontal bars, as SVG.

use std::fmt;

use super::jobs::Figure;

const WIDTH: usize = 760;
const ROW_HEIGHT: usize = 22;
/// Where bars start, and how long the longest is.
const BAR_START: usize = 270;
const BAR_LENGTH: f64 = 400.0;

#[derive(Default)]
pub(super) struct Chart(pub(super) Vec<Panel>);

/// Bars on one scale, in groups that are to be compared.
pub(super) struct Panel {
    pub(super) title: String,
    pub(super) groups: Vec<Vec<Bar>>,
}

pub(super) struct Bar {
    pub(super) label: String,
    pub(super) value: Figure,
    /// The value in words.
    pub(super) caption: String,
    pub(super) is_peer: bool,
}

impl fmt::Display for Chart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut body, mut top) = (String::new(), 6);
        for panel in &self.0 {
            let title = escape(&panel.title);
            body += &format!("<text x='16' y='{}' font-weight='bold'>{title}</text>\n", top + 22);
            top += 34;
            let values = panel.groups.iter().flatten().filter_map(|bar| bar.value.ok());
            let longest = values.fold(f64::MIN_POSITIVE, f64::max);
            for group in &panel.groups {
                for bar in group {
                    body += &bar.draw(top, longest);
                    top += ROW_HEIGHT;
                }
                top += 10;
            }
        }
        writeln!(
            f,
            "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{top}' \
             viewBox='0 0 {WIDTH} {top}' font-family='sans-serif' font-size='13' fill='#1f2328'>\n\
             <rect width='100%' height='100%' rx='6' fill='white'/>\n{body}</svg>"
        )
    }
}

impl Bar {
    fn draw(&self, top: usize, longest: f64) -> String {
        let length = self.value.map_or(0.0, |value| value / longest * BAR_LENGTH);
        let colour = if self.is_peer { "#afb8c1" } else { "#0969da" };
        let (label, caption, baseline) = (escape(&self.label), escape(&self.caption), top + 13);
        format!(
            "<text x='{}' y='{baseline}' text-anchor='end'>{label}</text>\
             <rect x='{BAR_START}' y='{top}' width='{length:.1}' height='17' fill='{colour}'/>\
             <text x='{:.1}' y='{baseline}'>{caption}</text>\n",
            BAR_START - 10,
            BAR_START as f64 + length + 6.0
        )
    }
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}
