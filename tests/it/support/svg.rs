//! A terminal's screen as a picture. Lines and bars are drawn, not set in a font, so that they join in any viewer.

use std::fmt::Write;

use vt100::{Cell, Color, Screen};

const CELL: (f32, f32) = (8.4, 18.0);
const MARGIN: f32 = 12.0;
const BASIC: [&str; 16] = [
    "#000000", "#cd3131", "#0f9d58", "#b5a300", "#2472c8", "#bc3fbc", "#11a8cd", "#e5e5e5",
    "#767676", "#f14c4c", "#23d18b", "#d7c800", "#3b8eea", "#d670d6", "#29b8db", "#ffffff",
];

fn colour(colour: Color, default: &str) -> String {
    let level = |step: u8| if step == 0 { 0 } else { 55 + 40 * step };
    let [r, g, b] = match colour {
        Color::Default => return default.into(),
        Color::Idx(index @ 0..16) => return BASIC[usize::from(index)].into(),
        Color::Idx(index @ 232..) => [8 + 10 * (index - 232); 3],
        Color::Idx(index) => [36, 6, 1].map(|step| level((index - 16) / step % 6)),
        Color::Rgb(r, g, b) => [r, g, b],
    };
    format!("#{r:02x}{g:02x}{b:02x}")
}

/// A path from the cell's centre, and its stroke's width.
fn stroke(glyph: &str) -> Option<(&'static str, f32)> {
    Some(match glyph {
        "─" => ("m-4.2 0h8.4", 1.0),
        "╌" => ("m-3.2 0h2.2m2 0h2.2", 1.0),
        "│" => ("m0-9v18", 1.0),
        "╭" => ("m0 9v-5q0-4 4.2-4", 1.0),
        "╮" => ("m0 9v-5q0-4-4.2-4", 1.0),
        "╰" => ("m0-9v5q0 4 4.2 4", 1.0),
        "╯" => ("m0-9v5q0 4-4.2 4", 1.0),
        "━" => ("m-4.2 0h8.4", 2.4),
        "┃" => ("m0-9v18", 2.4),
        "┏" => ("m0 9v-9h4.2", 2.4),
        "┓" => ("m0 9v-9h-4.2", 2.4),
        "┗" => ("m0-9v9h4.2", 2.4),
        "┛" => ("m0-9v9h-4.2", 2.4),
        "▌" => ("m-2.1-9v18", 4.2),
        "▐" => ("m2.1-9v18", 4.2),
        _ => return None,
    })
}

/// `text` and `ground` are the terminal's own colours.
pub fn of(screen: &Screen, text: &str, ground: &str) -> String {
    let rows = screen.size().0.get();
    let cols = screen.size().1.get();
    let look = |cell: &Cell| {
        let mut fg = colour(cell.fgcolor(), text);
        let mut bg = colour(cell.bgcolor(), ground);
        if cell.inverse() {
            std::mem::swap(&mut fg, &mut bg);
        }
        let marks = [
            (cell.bold(), " font-weight=\"bold\""),
            (cell.italic(), " font-style=\"italic\""),
            (cell.dim(), " opacity=\".6\""),
        ];
        (
            fg,
            bg,
            marks.map(|(on, mark)| if on { mark } else { "" }).concat(),
        )
    };
    let mut grounds = String::new();
    let mut words = String::new();
    let mut paths = std::collections::BTreeMap::<String, String>::new();
    for row in 0..rows {
        let cells: Vec<_> = (0..cols)
            .filter_map(|col| Some((col, screen.cell(row, col)?)))
            .collect();
        let place = |col: u16| {
            (
                MARGIN + f32::from(col) * CELL.0,
                MARGIN + f32::from(row) * CELL.1,
            )
        };
        for run in cells
            .chunk_by(|a, b| look(a.1).1 == look(b.1).1)
            .filter(|run| look(run[0].1).1 != ground)
        {
            let ((x, y), width, fill) =
                (place(run[0].0), run.len() as f32 * CELL.0, look(run[0].1).1);
            writeln!(
                grounds,
                r#"<rect x="{x:.1}" y="{y}" width="{width:.1}" height="18" fill="{fill}"/>"#
            )
            .unwrap();
        }
        let is_letter = |cell: &Cell| cell.contents().len() == 1 && cell.contents() != " ";
        for run in cells.chunk_by(|a, b| is_letter(a.1) && is_letter(b.1) && look(a.1) == look(b.1))
        {
            let ((x, y), (fill, _, marks)) = (place(run[0].0), look(run[0].1));
            let word: String = run.iter().map(|(_, cell)| cell.contents()).collect();
            if let Some((path, width)) = stroke(&word) {
                let all = paths
                    .entry(format!(r#"stroke="{fill}" stroke-width="{width}"{marks}"#))
                    .or_default();
                write!(all, "M{:.1} {}{path}", x + CELL.0 / 2.0, y + CELL.1 / 2.0).unwrap();
            } else if !word.trim().is_empty() {
                let word = word
                    .replace('&', "&amp;")
                    .replace('<', "&lt;")
                    .replace('>', "&gt;");
                writeln!(
                    words,
                    r#"<text x="{x:.1}" y="{}" fill="{fill}"{marks}>{word}</text>"#,
                    y + 13.5
                )
                .unwrap();
            }
        }
    }
    let paths: String = paths
        .iter()
        .map(|(look, path)| format!("<path fill=\"none\" {look} d=\"{path}\"/>\n"))
        .collect();
    let width = f32::from(cols) * CELL.0 + 2.0 * MARGIN;
    let height = f32::from(rows) * CELL.1 + 2.0 * MARGIN;
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {width:.0} {height}\" font-size=\"13.95\" \
         font-family=\"Menlo, 'DejaVu Sans Mono', 'Liberation Mono', 'Courier New', monospace\">\n\
         <rect width=\"100%\" height=\"100%\" rx=\"8\" fill=\"{ground}\"/>\n{grounds}{paths}{words}</svg>\n"
    )
}
