//! Scrolls, searches and selects in wrapped lines. The position names a line, not a screen row, so it outlasts
//! new text and any resize.

use std::borrow::Cow;
use std::iter::successors;
use std::ops::{Range, RangeInclusive};

use ratatui::layout::Rect;

use super::row::Row;

/// Lines with rising numbers, which need not be consecutive.
pub trait Lines {
    /// The first and the last, if there are any.
    fn ends(&self) -> Option<(usize, usize)>;
    fn row(&self, line: usize) -> Cow<'_, Row>;

    fn after(&self, line: usize) -> Option<usize> {
        (line < self.ends()?.1).then_some(line + 1)
    }

    fn before(&self, line: usize) -> Option<usize> {
        (line > self.ends()?.0).then(|| line - 1)
    }
}

impl Lines for Vec<Row> {
    fn ends(&self) -> Option<(usize, usize)> {
        Some((0, self.len().checked_sub(1)?))
    }

    fn row(&self, line: usize) -> Cow<'_, Row> {
        self.get(line).map(Cow::Borrowed).unwrap_or_default()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Up,
    Down,
}

impl Direction {
    pub fn down_if(down: bool) -> Self {
        if down { Self::Down } else { Self::Up }
    }
}

/// A line, and which of its wrapped parts.
type Place = (usize, usize);

#[derive(Debug, Clone, Default)]
pub struct Pager {
    /// `None` stays at the end as it grows.
    top: Option<Place>,
    pub cursor: Option<usize>,
    /// The other end of the selection.
    pub anchor: Option<usize>,
    pub query: String,
    /// Where it was last drawn, and the line on each of those rows.
    pub area: Rect,
    pub shown: Vec<usize>,
}

impl Pager {
    pub fn at_start() -> Self {
        Self {
            top: Some((0, 0)),
            ..Self::default()
        }
    }

    pub fn follows(&self) -> bool {
        self.top.is_none()
    }

    fn parts(&self, lines: &dyn Lines, line: usize) -> usize {
        lines.row(line).wrapped(self.area.width.max(1).into()).len()
    }

    /// The top of the screenful that ends with `last`.
    fn top_for(&self, lines: &dyn Lines, last: usize) -> Place {
        let mut room = usize::from(self.area.height.max(1));
        let mut top = (last, 0);
        for line in successors(Some(last), |line| lines.before(*line)) {
            let parts = self.parts(lines, line);
            top = (line, parts.saturating_sub(room));
            room = room.saturating_sub(parts);
            if room == 0 {
                break;
            }
        }
        top
    }

    /// The place on the first row, and whether the end is in sight.
    pub fn place(&self, lines: &dyn Lines) -> Option<(Place, bool)> {
        let (first, last) = lines.ends()?;
        let end = self.top_for(lines, last);
        let (line, part) = self.top.map_or(end, |top| top.max((first, 0)).min(end));
        Some((
            (line, part.min(self.parts(lines, line) - 1)),
            (line, part) == end,
        ))
    }

    pub fn scroll(&mut self, lines: &dyn Lines, rows: isize) {
        let Some(((mut line, mut part), _)) = self.place(lines) else {
            return;
        };
        for _ in 0..rows.unsigned_abs() {
            let next = if rows < 0 {
                if part > 0 {
                    Some((line, part - 1))
                } else {
                    lines
                        .before(line)
                        .map(|line| (line, self.parts(lines, line) - 1))
                }
            } else if part + 1 < self.parts(lines, line) {
                Some((line, part + 1))
            } else {
                lines.after(line).map(|line| (line, 0))
            };
            (line, part) = next.unwrap_or((line, part));
        }
        self.top = Some((line, part));
        if self.anchor.is_none() {
            self.cursor = None;
            if self.place(lines).is_some_and(|(_, at_end)| at_end) {
                self.top = None;
            }
        }
    }

    /// Keeps a text that is replaced, or grows, from moving under the reader.
    pub fn pin(&mut self, lines: &dyn Lines) {
        self.top = Some(
            self.top
                .or(self.place(lines).map(|(top, _)| top))
                .unwrap_or_default(),
        );
    }

    /// Scrolls as little as it can to show these lines, or their start.
    pub fn reveal(&mut self, lines: &dyn Lines, span: RangeInclusive<usize>) {
        let Some((top, _)) = self.place(lines) else {
            return;
        };
        self.top = Some(
            top.max(self.top_for(lines, *span.end()))
                .min((*span.start(), 0)),
        );
    }

    pub fn point(&mut self, lines: &dyn Lines, line: usize) {
        self.cursor = Some(line);
        self.reveal(lines, line..=line);
    }

    /// Puts the cursor on a line, and that line at the top.
    pub fn jump(&mut self, line: usize) {
        self.cursor = Some(line);
        self.top = Some((line, 0));
    }

    /// Moves the cursor by a line. It appears at the edge that it moves away from.
    pub fn step(&mut self, lines: &dyn Lines, direction: Direction) {
        let down = direction == Direction::Down;
        let next = match self.cursor {
            Some(line) if down => lines.after(line),
            Some(line) => lines.before(line),
            None if down && self.follows() => None,
            None if down => self.shown.first().copied(),
            None => self.shown.last().copied(),
        };
        match next {
            Some(line) => self.point(lines, line),
            None if down && self.anchor.is_none() => self.scroll(lines, 1),
            None => {}
        }
    }

    pub fn go_to_end(&mut self, lines: &dyn Lines, direction: Direction) {
        match lines.ends() {
            Some((first, _)) if direction == Direction::Up => self.point(lines, first),
            Some((_, last)) if self.anchor.is_some() => self.point(lines, last),
            _ => {
                self.top = None;
                self.cursor = None;
            }
        }
    }

    /// Goes to the next line that holds the query, round the end if need be. False if none does.
    pub fn find(&mut self, lines: &dyn Lines, direction: Direction) -> bool {
        let down = direction == Direction::Down;
        if self.query.is_empty() {
            return false;
        }
        let Some((first, last)) = lines.ends() else {
            return false;
        };

        let next = |line: usize| {
            if down {
                lines.after(line).unwrap_or(first)
            } else {
                lines.before(line).unwrap_or(last)
            }
        };

        let edge = if down {
            self.shown.first()
        } else {
            self.shown.last()
        };
        let start = self
            .cursor
            .map(next)
            .or(edge.copied())
            .unwrap_or(first)
            .clamp(first, last);
        let mut round = successors(Some(start), |line| {
            Some(next(*line)).filter(|line| *line != start)
        });

        let found = round.find(|line| !matches(lines.row(*line).text(), &self.query).is_empty());
        if let Some(line) = found {
            self.point(lines, line);
        }
        found.is_some()
    }

    pub fn selection(&self) -> Option<RangeInclusive<usize>> {
        let cursor = self.cursor?;
        let anchor = self.anchor.or(self.cursor)?;
        Some(cursor.min(anchor)..=cursor.max(anchor))
    }

    /// The selected lines, or else those on screen.
    pub fn copy(&mut self, lines: &dyn Lines) -> Vec<String> {
        let span = self
            .selection()
            .or_else(|| Some(*self.shown.first()?..=*self.shown.last()?));
        self.anchor = None;
        let Some(span) = span else { return Vec::new() };
        let chosen = successors(Some(*span.start()), |line| {
            lines.after(*line).filter(|line| span.contains(line))
        });
        chosen
            .map(|line| lines.row(line).text().to_owned())
            .collect()
    }

    /// Drops the selection and the search. False if there was neither.
    pub fn clear(&mut self) -> bool {
        let had = self.anchor.take().is_some() || !self.query.is_empty();
        self.query.clear();
        had
    }
}

/// Where `text` holds `query`, in any case unless the query has a capital.
pub fn matches(text: &str, query: &str) -> Vec<Range<usize>> {
    if query.is_empty() {
        return Vec::new();
    }
    let small = |c: char| {
        c.to_lowercase()
            .next()
            .filter(|small| small.len_utf8() == c.len_utf8())
            .unwrap_or(c)
    };
    let text = if query.chars().any(char::is_uppercase) {
        text.to_owned()
    } else {
        text.chars().map(small).collect()
    };
    text.match_indices(query)
        .map(|(at, found)| at..at + found.len())
        .collect()
}
