//! Which colours the terminal can show, and the nearest ones for those that it can't.
//!
//! anstyle-lossy finds the nearest. For a faint tint or a pastel that is a grey, which fails the test that added and
//! removed lines, or good and bad news, keep their hue. Those colours alone are chosen here.

use anstyle::{Ansi256Color, RgbColor};
use anstyle_lossy::palette::VGA;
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

/// A colour whose channels lie further apart than this has a hue to keep, among 256 colours and among 16.
const FAINT_TINT: u8 = 22;
const CLEAR_TINT: u8 = 48;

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
        if self == Self::True {
            return;
        }
        // A frame has few colours, and the nearest one is found by a search.
        let mut known: Vec<(Color, Color)> = Vec::new();
        for cell in &mut buffer.content {
            for colour in [&mut cell.fg, &mut cell.bg] {
                match known.iter().find(|(wanted, _)| wanted == colour) {
                    Some((_, nearest)) => *colour = *nearest,
                    None => {
                        let nearest = self.fit(*colour);
                        known.push((*colour, nearest));
                        *colour = nearest;
                    }
                }
            }
        }
    }

    fn fit(self, colour: Color) -> Color {
        match (self, colour) {
            (Self::None, _) => Color::Reset,
            (Self::Indexed, Color::Rgb(r, g, b)) => nearest_indexed(RgbColor(r, g, b)),
            (Self::Sixteen, Color::Rgb(r, g, b)) => nearest_basic(RgbColor(r, g, b)),
            (Self::Sixteen, Color::Indexed(index @ 16..)) => {
                nearest_basic(anstyle_lossy::xterm_to_rgb(Ansi256Color(index), VGA))
            }
            _ => colour,
        }
    }
}

fn weakest_and_strongest(RgbColor(r, g, b): RgbColor) -> (u8, u8) {
    (r.min(g).min(b), r.max(g).max(b))
}

fn nearest_indexed(colour: RgbColor) -> Color {
    let nearest = anstyle_lossy::rgb_to_xterm(colour);
    let (low, high) = weakest_and_strongest(anstyle_lossy::xterm_to_rgb(nearest, VGA));
    let is_grey = low == high;
    let (low, high) = weakest_and_strongest(colour);
    if !is_grey || high - low < FAINT_TINT {
        return Color::Indexed(nearest.0);
    }

    // In the cube of 6 by 6 by 6 colours, the strongest channel goes one step above the others.
    let floor = (low.saturating_sub(35) / 40).min(4);
    let [r, g, b] = [colour.0, colour.1, colour.2].map(|value| floor + u8::from(value == high));
    Color::Indexed(16 + 36 * r + 6 * g + b)
}

/// By hue, since the terminal's own sixteen colours are unknown.
fn nearest_basic(colour: RgbColor) -> Color {
    let (low, high) = weakest_and_strongest(colour);
    if high - low < CLEAR_TINT {
        let grey = RgbColor(high, high, high);
        return Color::Indexed(Ansi256Color::from_ansi(anstyle_lossy::rgb_to_ansi(grey, VGA)).0);
    }
    let [r, g, b] =
        [colour.0, colour.1, colour.2].map(|value| u8::from(value > low.midpoint(high)));
    let bright = if high > 220 { 8 } else { 0 };
    Color::Indexed(r + 2 * g + 4 * b + bright)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tints_and_pastels_keep_their_hue_and_greys_stay_grey() {
        let fitted =
            |depth: Depth, colours: [u32; 3]| colours.map(|rgb| depth.fit(Color::from_u32(rgb)));
        // The dark theme's added and removed lines and its background, then its good, bad and muted text.
        let among_256 = fitted(Depth::Indexed, [0x18301f, 0x3a1d21, 0x16181d]);
        let among_16 = fitted(Depth::Sixteen, [0x86d08a, 0xff8585, 0x8b93a5]);
        assert_eq!(
            [among_256, among_16],
            [[22, 52, 234], [2, 9, 7]].map(|indices| indices.map(Color::Indexed))
        );
    }
}
