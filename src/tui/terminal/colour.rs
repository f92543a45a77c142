//! Which colours the terminal can show, and the nearest ones for those that it can't.

use ratatui::buffer::Buffer;
use ratatui::style::Color;

use crate::process::Env;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    None,
    Sixteen,
    Indexed,
    True,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shade {
    Dark,
    Light,
}

const CUBE: [u8; 6] = [0, 95, 135, 175, 215, 255];

impl Depth {
    pub fn of(env: &Env) -> Self {
        let term = env.get("TERM").unwrap_or_default();
        if env.get("NO_COLOR").is_some() || term == "dumb" {
            Self::None
        } else if matches!(env.get("COLORTERM"), Some("truecolor" | "24bit"))
            || term.ends_with("-direct")
        {
            Self::True
        } else if ["256", "kitty", "alacritty", "ghostty", "wezterm", "foot"]
            .iter()
            .any(|mark| term.contains(mark))
        {
            Self::Indexed
        } else {
            Self::Sixteen
        }
    }

    pub fn reduce(self, buffer: &mut Buffer) {
        if self < Self::True {
            buffer
                .content
                .iter_mut()
                .for_each(|cell| (cell.fg, cell.bg) = (self.fit(cell.fg), self.fit(cell.bg)));
        }
    }

    fn fit(self, colour: Color) -> Color {
        match (self, colour) {
            (Self::None, _) => Color::Reset,
            (Self::Indexed, Color::Rgb(r, g, b)) => nearest_indexed([r, g, b]),
            (Self::Sixteen, Color::Rgb(r, g, b)) => nearest_basic([r, g, b]),
            (Self::Sixteen, Color::Indexed(index @ 232..)) => {
                nearest_basic([8 + 10 * (index - 232); 3])
            }
            (Self::Sixteen, Color::Indexed(index @ 16..)) => {
                nearest_basic([36, 6, 1].map(|step| CUBE[usize::from((index - 16) / step % 6)]))
            }
            _ => colour,
        }
    }
}

fn nearest_indexed(rgb: [u8; 3]) -> Color {
    let (low, high) = (
        rgb[0].min(rgb[1]).min(rgb[2]),
        rgb[0].max(rgb[1]).max(rgb[2]),
    );
    if high - low < 22 && (4..247).contains(&high) {
        return Color::Indexed(232 + (low.midpoint(high).saturating_sub(3) / 10).min(23));
    }
    // The strongest channel stays above the weakest, so that a faint tint keeps its hue.
    let level = |value: u8| {
        (0..6)
            .min_by_key(|at| CUBE[usize::from(*at)].abs_diff(value))
            .unwrap_or(0)
    };
    let mut steps: [u8; 3] = rgb.map(level);
    if high - low >= 20 && level(high) == level(low) {
        let floor = level(low).min(4);
        steps = rgb.map(|value| floor + u8::from(value == high));
    }
    Color::Indexed(16 + 36 * steps[0] + 6 * steps[1] + steps[2])
}

/// By hue, since the terminal's own sixteen colours are unknown.
fn nearest_basic(rgb: [u8; 3]) -> Color {
    let (low, high) = (
        rgb[0].min(rgb[1]).min(rgb[2]),
        rgb[0].max(rgb[1]).max(rgb[2]),
    );
    if high - low < 48 {
        return [Color::Black, Color::DarkGray, Color::Gray, Color::White][usize::from(high / 64)];
    }
    let [r, g, b] = rgb.map(|value| u8::from(value > low.midpoint(high)));
    Color::Indexed(r + 2 * g + 4 * b + if high > 220 { 8 } else { 0 })
}

/// From 0 for black to 1 for white.
pub fn luminance(rgb: [u8; 3]) -> f64 {
    let [r, g, b] = rgb.map(|value| ((f64::from(value) / 255.0 + 0.055) / 1.055).powf(2.4));
    0.2126 * r + 0.7152 * g + 0.0722 * b
}

impl Shade {
    /// What `COLORFGBG` says, for a terminal that has not answered yet or never will.
    pub fn hinted(env: &Env) -> Option<Self> {
        let background: u8 = env.get("COLORFGBG")?.rsplit(';').next()?.parse().ok()?;
        Some(if matches!(background, 7 | 9..=15) {
            Self::Light
        } else {
            Self::Dark
        })
    }

    /// Reads the answer to the background query, such as `11;rgb:ffff/ffff/ffff`.
    pub fn reported(answer: &str) -> Option<Self> {
        let channel = |hex: &str| u8::from_str_radix(hex.repeat(2).get(..2)?, 16).ok();
        let channels: Option<Vec<_>> = answer
            .split_once(':')?
            .1
            .split('/')
            .take(3)
            .map(channel)
            .collect();
        Some(if luminance(channels?.try_into().ok()?) > 0.18 {
            Self::Light
        } else {
            Self::Dark
        })
    }
}
