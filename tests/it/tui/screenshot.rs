//! The manual's pictures, taken from the demo's real screen: two stills, and the README's animation.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use crate::support::project::{FANOUT, Project};
use crate::support::svg;
use crate::support::terminal::{CTRL_C, CTRL_Y, Terminal, text_of};

const TEXT: &str = "#d5d9e2";
const GROUND: &str = "#16181d";
const FRAME_TIME: Duration = Duration::from_millis(800);

fn start_demo(cols: u16, rows: u16) -> (Project, Terminal) {
    let mut project = Project::no_repository();
    project.env.extend(
        [("COLORTERM", "truecolor"), ("COLORFGBG", "15;0")]
            .map(|(name, value)| (name.into(), value.into())),
    );
    let terminal = Terminal::start(&project.command(FANOUT, &["demo"]), cols, rows);
    (project, terminal)
}

fn leave(mut terminal: Terminal) {
    terminal
        .keys(CTRL_C)
        .keys(CTRL_C)
        .keys(CTRL_C)
        .wait_for("git log");
    terminal.exit();
}

fn save(name: &str, picture: String) {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs");
    std::fs::write(docs.join(name), picture).unwrap();
}

#[test]
#[ignore = "rewrites docs/card.svg and docs/screenshot.svg; run `just screenshot`"]
fn stills() {
    let (_project, terminal) = start_demo(148, 36);
    let card = terminal.wait_until("the clock", |screen, _| {
        text_of(screen).contains("Starts in 26s")
    });
    save("card.svg", svg::of(&card, TEXT, GROUND));
    terminal.keys(CTRL_Y);
    let is_busy = |text: String| text.contains("✓ 1 landed") && text.contains("attempt 2");
    let busy = terminal.wait_until("a slice and a fix round", |screen, _| {
        is_busy(text_of(screen))
    });
    save("screenshot.svg", svg::of(&busy, TEXT, GROUND));
    terminal.wait_for("✓ 4 landed");
    leave(terminal);
}

#[test]
#[ignore = "rewrites docs/demo.svg; run `just screenshot`"]
fn animation() {
    let (_project, terminal) = start_demo(124, 32);
    terminal.wait_for("Accept durations");
    let mut frames = film_until(&terminal, "Starts in 26s");
    terminal.keys(CTRL_Y);
    frames.extend(film_until(&terminal, "recording."));
    // The end stays long enough to be read.
    let last = frames.last().unwrap().clone();
    frames.extend(vec![last; 6]);
    save("demo.svg", animate(&frames));
    leave(terminal);
}

/// A still for each `FRAME_TIME`, up to the first that shows `text`.
fn film_until(terminal: &Terminal, text: &str) -> Vec<String> {
    let mut frames = Vec::new();
    loop {
        let screen = terminal.wait_until("a whole frame", |_, _| true);
        frames.push(svg::of(&screen, TEXT, GROUND));
        if text_of(&screen).contains(text) {
            return frames;
        }
        assert!(frames.len() < 100, "no {text:?}:\n{}", text_of(&screen));
        std::thread::sleep(FRAME_TIME);
    }
}

/// One picture that loops through these stills. To keep it small, each shape is written once, in a group with all those
/// that show in the same frames. A viewer that can't animate shows the last frame.
fn animate(frames: &[String]) -> String {
    let mut shown_in = BTreeMap::<Shape, BTreeSet<usize>>::new();
    for (index, frame) in frames.iter().enumerate() {
        // A still has two lines of opening, and then an element on each line.
        for element in frame.lines().skip(2).filter(|line| *line != "</svg>") {
            for shape in shapes_in(element) {
                shown_in.entry(shape).or_default().insert(index);
            }
        }
    }
    let mut groups = BTreeMap::<_, Vec<Shape>>::new();
    for (shape, indices) in shown_in {
        // Backgrounds sort first, so that they lie beneath.
        let is_foreground = !shape.body.starts_with("<rect");
        groups
            .entry((is_foreground, indices))
            .or_default()
            .push(shape);
    }

    let mut lines: Vec<_> = frames[0].lines().take(2).map(String::from).collect();
    for ((_, indices), shapes) in groups {
        let shapes = markup(&shapes);
        let display = |index| match indices.contains(&index) {
            true => "inline",
            false => "none",
        };
        let (times, values): (Vec<_>, Vec<_>) = (0..frames.len())
            .filter(|&index| index == 0 || display(index) != display(index - 1))
            .map(|index| (index as f32 / frames.len() as f32, display(index)))
            .map(|(time, value)| (format!("{time:.3}"), value))
            .unzip();
        lines.push(format!(
            r#"<g display="{}"><animate attributeName="display" calcMode="discrete" dur="{:.1}s" repeatCount="indefinite" keyTimes="{}" values="{}"/>{shapes}</g>"#,
            display(frames.len() - 1),
            FRAME_TIME.as_secs_f32() * frames.len() as f32,
            times.join(";"),
            values.join(";"),
        ));
    }
    lines.join("\n") + "\n</svg>\n"
}

/// A background, a word or one cell's line. Shapes of one look can share their opening and closing.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Shape {
    opening: String,
    body: String,
    closing: &'static str,
}

fn shapes_in(element: &str) -> Vec<Shape> {
    if element.starts_with("<path") {
        let (opening, strokes) = element.trim_end_matches("\"/>").split_once('M').unwrap();
        let stroke = |stroke| Shape {
            opening: opening.into(),
            body: format!("M{stroke}"),
            closing: "\"/>",
        };
        strokes.split('M').map(stroke).collect()
    } else {
        let (tag, content) = element.split_once('>').unwrap();
        let (place, look) = tag.split_once(" fill=").unwrap();
        let (look, slash) = look.strip_suffix('/').map_or((look, ""), |it| (it, "/"));
        vec![Shape {
            opening: format!("<g fill={look}>"),
            body: format!("{place}{slash}>{content}"),
            closing: "</g>",
        }]
    }
}

fn markup(shapes: &[Shape]) -> String {
    let mut markup = String::new();
    for alike in shapes.chunk_by(|a, b| a.opening == b.opening) {
        markup += &alike[0].opening;
        markup.extend(alike.iter().map(|shape| shape.body.as_str()));
        markup += alike[0].closing;
    }
    markup
}
