//! The README's chart. It has no background, and its colours show on both white and black.

const TITLE: &str = "Summerhouse’s events a second, as a multiple of tuned Flink’s";
const SERIES: [(&str, &str); 2] = [("Embedded store", "#2f81f7"), ("Cassandra", "#c97a12")];
const INK: &str = "#737d88";

// In pixels.
const WIDTH: f64 = 640.0;
const LEFT: f64 = 130.0;
const LONGEST_BAR: f64 = 460.0;
const TOP: f64 = 62.0;
const ROW: f64 = 40.0;
const BAR: f64 = 14.0;

/// An SVG with a pair of bars for each job: its multiples with the embedded store and with Cassandra.
pub(crate) fn draw(jobs: &[(&str, [f64; 2])]) -> String {
    let most = jobs.iter().flat_map(|(_, multiples)| *multiples).fold(1.0, f64::max);
    let length = |multiple: f64| (multiple / most * LONGEST_BAR).round();
    let (flink, bottom) = (LEFT + length(1.0), TOP + ROW * jobs.len() as f64);

    let mut shapes = vec![text(WIDTH / 2.0, 14.0, "middle", TITLE)];
    for ((name, colour), x) in SERIES.into_iter().zip([LEFT, LEFT + 150.0]) {
        shapes.extend([bar(x, 38.0, BAR, colour), text(x + BAR + 6.0, 38.0, "start", name)]);
    }
    for (row, (job, multiples)) in jobs.iter().enumerate() {
        let middle = TOP + ROW * (row as f64 + 0.5);
        shapes.push(text(LEFT - 8.0, middle, "end", job));
        for ((multiple, (_, colour)), side) in multiples.iter().zip(SERIES).zip([-1.0, 1.0]) {
            let (y, end) = (middle + side * (BAR / 2.0 + 1.0), LEFT + length(*multiple));
            // A figure that the line would cross goes after it.
            let figure = if (flink - 48.0..flink).contains(&end) { flink } else { end };
            shapes.push(bar(LEFT, y, end - LEFT, colour));
            shapes.push(text(figure + 5.0, y, "start", &format!("{multiple:.2}×")));
        }
    }
    shapes.push(format!(r#"<path d="M{flink} {TOP}V{bottom}" stroke="{INK}" stroke-width="2" stroke-dasharray="4"/>"#));
    shapes.push(text(flink, bottom + 12.0, "middle", "Flink, 1×"));

    let (height, shapes) = (bottom + 26.0, shapes.join("\n"));
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {height}" role="img"
 font-family="sans-serif" font-size="13" fill="{INK}">
<title>{TITLE}</title>
{shapes}
</svg>
"#
    )
}

fn text(x: f64, middle: f64, anchor: &str, words: &str) -> String {
    format!(r#"<text x="{x}" y="{middle}" dy=".35em" text-anchor="{anchor}">{words}</text>"#)
}

fn bar(x: f64, middle: f64, length: f64, colour: &str) -> String {
    format!(r#"<rect x="{x}" y="{}" width="{length}" height="{BAR}" fill="{colour}"/>"#, middle - BAR / 2.0)
}
