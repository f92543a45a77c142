//! Paints rows and boxes in the theme's styles. Nothing is painted outside the area that is given, at any size.

use std::ops::Range;

use ratatui::buffer::{Buffer, Cell, CellWidth};
use ratatui::layout::{Margin, Position, Rect};
use ratatui::style::Style;
use ratatui::symbols::border;

use crate::tui::app::Hit;
use crate::tui::text::pager::{self, Lines, Pager};
use crate::tui::text::row::{Row, Run, cells, row};
use crate::tui::text::syntax::Highlights;
use crate::tui::theme::{StyleRole, Theme};

pub struct Canvas<'a> {
    pub buffer: &'a mut Buffer,
    pub theme: Theme,
    pub highlights: Highlights,
    pub hits: Vec<(Rect, Hit)>,
    pub caret: Option<Position>,
}

/// Takes rows off the top of an area.
pub fn take_top(area: &mut Rect, rows: usize) -> Rect {
    let height = rows.min(area.height.into()) as u16;
    let taken = Rect { height, ..*area };
    area.y += height;
    area.height -= height;
    taken
}

pub fn take_bottom(area: &mut Rect, rows: usize) -> Rect {
    let height = rows.min(area.height.into()) as u16;
    area.height -= height;
    Rect {
        y: area.bottom(),
        height,
        ..*area
    }
}

pub fn take_left(area: &mut Rect, columns: usize) -> Rect {
    let width = columns.min(area.width.into()) as u16;
    let taken = Rect { width, ..*area };
    area.x += width;
    area.width -= width;
    taken
}

pub fn take_right(area: &mut Rect, columns: usize) -> Rect {
    let width = columns.min(area.width.into()) as u16;
    area.width -= width;
    Rect {
        x: area.right(),
        width,
        ..*area
    }
}

/// Without so many columns on each side.
pub fn inset(mut area: Rect, columns: usize) -> Rect {
    take_left(&mut area, columns);
    take_right(&mut area, columns);
    area
}

/// How many screen rows these take, counted no further than `most`.
pub fn height_of(rows: &[Row], width: u16, most: usize) -> usize {
    rows.iter()
        .take(most)
        .map(|row| row.wrapped(width.max(1).into()).len())
        .sum::<usize>()
        .min(most)
}

/// Those of the area's first line, which must not be empty.
fn cells_of(buffer: &mut Buffer, area: Rect) -> &mut [Cell] {
    let start = buffer.index_of(area.x, area.y);
    &mut buffer.content[start..][..area.width.into()]
}

impl Canvas<'_> {
    pub fn hit(&mut self, area: Rect, hit: Hit) {
        self.hits.push((area, hit));
    }

    pub fn clear(&mut self, area: Rect) {
        let style = self
            .theme
            .style(StyleRole::Background)
            .patch(self.theme.style(StyleRole::Text));
        let mut blank = Cell::EMPTY;
        blank.set_style(style);
        for line in area.rows().filter(|line| !line.is_empty()) {
            for cell in cells_of(self.buffer, line) {
                cell.reset();
                (cell.fg, cell.bg, cell.modifier) = (blank.fg, blank.bg, blank.modifier);
            }
            // A wide character just outside would cover the first column.
            if line.x > 0 && self.buffer[(line.x - 1, line.y)].cell_width() > 1 {
                self.buffer[(line.x - 1, line.y)].set_symbol(" ");
            }
        }
    }

    pub fn restyle(&mut self, area: Rect, role: StyleRole) {
        self.buffer.set_style(area, self.theme.style(role));
    }

    /// Makes what is painted there a backdrop.
    pub fn fade(&mut self, area: Rect) {
        let style = Style::reset()
            .patch(self.theme.style(StyleRole::Background))
            .patch(self.theme.style(StyleRole::Border));
        self.buffer.set_style(area, style);
        self.hits = vec![(area, Hit::Backdrop)];
        self.caret = None;
    }

    fn paint(&mut self, area: Rect, row: &Row, part: Range<usize>, query: &str) {
        if area.is_empty() {
            return;
        }
        let roles = row.code.as_ref().and_then(|code| self.highlights.of(code));
        let found = pager::matches(row.text(), query);
        let mut room = cells_of(self.buffer, area);
        let mut runs = row.runs();
        for (at, glyph, width) in cells(&row.text()[part.clone()]).filter(|(.., width)| *width > 0)
        {
            let Some([cell, covered @ ..]) = room.split_off_mut(..width) else {
                break;
            };
            let at = part.start + at;
            while runs.len() > 1 && runs[0].end <= at {
                runs = &runs[1..];
            }
            let Run { role, extra, .. } = runs[0];
            let role = roles
                .and_then(|roles| roles.iter().find(|(end, _)| at < *end))
                .map_or(role, |(_, role)| *role);
            let role = if found.iter().any(|found| found.contains(&at)) {
                StyleRole::Match
            } else {
                role
            };
            cell.set_symbol(glyph)
                .set_style(self.theme.style(role).patch(extra));
            for cell in covered {
                cell.set_symbol(" ");
            }
        }
    }

    /// Paints a row on the area's first line, cut with an ellipsis, and gives the cells that it took.
    pub fn line(&mut self, area: Rect, row: &Row) -> Rect {
        self.line_with(area, row, "")
    }

    pub fn line_with(&mut self, mut area: Rect, text: &Row, query: &str) -> Rect {
        let mut area = take_top(&mut area, 1);
        let taken = take_left(&mut area.clone(), text.width());
        if text.width() > area.width.into() {
            let mark = take_right(&mut area, 1);
            self.paint(mark, &row(StyleRole::Muted, "…"), 0.."…".len(), "");
        }
        self.paint(area, text, 0..text.text().len(), query);
        taken
    }

    /// Paints a row at the right end, and leaves the area what is left of it.
    pub fn right(&mut self, area: &mut Rect, row: &Row) -> Rect {
        let place = take_right(area, row.width());
        self.line(place, row)
    }

    /// One screen line of a row, with its lead and its ground.
    fn part(&mut self, line: Rect, text: &Row, (nth, part): (usize, Range<usize>), query: &str) {
        let mut rest = line;
        let margin = take_left(&mut rest, text.indent(line.width.into()));
        if let Some(lead) = &text.lead {
            self.paint(margin, lead, 0..lead.text().len(), "");
            for position in margin.positions() {
                if nth > 0 && !matches!(self.buffer[position].symbol(), "│" | "▌") {
                    self.buffer[position].set_symbol(" ");
                }
            }
        }
        if text.folded {
            self.line_with(rest, text, query);
        } else {
            self.paint(rest, text, part, query);
        }
        if let Some(role) = text.background {
            self.background(line, role);
        }
    }

    /// Lays a style under a line, round any search matches.
    fn background(&mut self, line: Rect, role: StyleRole) {
        let found = self.theme.style(StyleRole::Match).bg;
        for position in line.positions() {
            if found != Some(self.buffer[position].bg) {
                self.buffer[position].set_style(self.theme.style(role));
            }
        }
    }

    /// Paints a row wrapped, on at most `most` lines, which it takes off the top of the area.
    pub fn wrapped(&mut self, area: &mut Rect, text: &Row, most: usize) {
        let parts = text.wrapped(area.width.max(1).into());
        let most = most.min(area.height.into());
        let cut = parts.len() > most;
        for part in parts.into_iter().enumerate().take(most) {
            let mut line = take_top(area, 1);
            let is_last = part.0 + 1 == most;
            self.part(line, text, part, "");
            if cut && is_last {
                let mark = take_right(&mut line, 2);
                self.clear(mark);
                self.line(mark, &row(StyleRole::Muted, " …"));
            }
        }
    }

    /// Paints what the pager shows, with a mark on the right border if there is more. Gives whether the end is in sight.
    pub fn text(
        &mut self,
        area: Rect,
        pager: &mut Pager,
        lines: &dyn Lines,
        focused: bool,
    ) -> bool {
        pager.shown.clear();
        if area.is_empty() {
            return true;
        }
        pager.area = area;
        let Some(((first, mut skip), at_end)) = pager.place(lines) else {
            return true;
        };

        let mut rest = area;
        let mut next = Some(first);
        let selection = if focused { pager.selection() } else { None };
        while let Some(number) = next
            && !rest.is_empty()
        {
            let text = lines.row(number);
            let parts = text.wrapped(area.width.into()).into_iter().enumerate();
            for part in parts
                .skip(std::mem::take(&mut skip))
                .take(rest.height.into())
            {
                let line = take_top(&mut rest, 1);
                self.part(line, &text, part, &pager.query);
                if selection
                    .as_ref()
                    .is_some_and(|span| span.contains(&number))
                {
                    self.background(line, StyleRole::Selection);
                }
                pager.shown.push(number);
            }
            next = lines.after(number);
        }
        if let Some((start, end)) = lines.ends().filter(|(start, _)| first > *start || !at_end) {
            let last = if at_end {
                end
            } else {
                pager.shown.last().copied().unwrap_or(first)
            };
            self.scroll_mark(area, first - start..last + 1 - start, end + 1 - start);
        }
        at_end
    }

    /// Thickens the part of a box's right border that stands for what is shown.
    pub fn scroll_mark(&mut self, inner: Rect, shown: Range<usize>, total: usize) {
        let height = usize::from(inner.height);
        let length = (shown.len() * height)
            .div_ceil(total.max(1))
            .clamp(1, height.max(1));
        let start =
            shown.start * height.saturating_sub(length) / total.saturating_sub(shown.len()).max(1);
        for y in (inner.top()..inner.bottom()).skip(start).take(length) {
            let cell = self.buffer.cell_mut((inner.right() + 1, y));
            if let Some(cell) = cell.filter(|cell| matches!(cell.symbol(), "│" | "┃")) {
                cell.set_symbol("▐");
            }
        }
    }

    /// Draws a box, thick if it has the focus, and gives the room inside.
    pub fn frame(&mut self, area: Rect, title: &Row, aside: &Row, focused: bool) -> Rect {
        self.frame_in(area, title, aside, focused, StyleRole::Border)
    }

    pub fn frame_in(
        &mut self,
        area: Rect,
        title: &Row,
        aside: &Row,
        focused: bool,
        role: StyleRole,
    ) -> Rect {
        if area.height < 3 || area.width < 8 {
            return area;
        }

        if focused {
            self.outline(area, border::THICK, StyleRole::Focus);
        } else {
            self.outline(area, border::ROUNDED, role);
        }
        self.labels(Rect { height: 1, ..area }, title, aside);
        area.inner(Margin::new(2, 1))
    }

    /// ratatui's `Block` is slow to draw, as it visits every cell inside too.
    fn outline(&mut self, area: Rect, signs: border::Set, role: StyleRole) {
        let style = self.theme.style(role);
        for line in area.rows() {
            let (left, along, right) = if line.y == area.y {
                (signs.top_left, Some(signs.horizontal_top), signs.top_right)
            } else if line.bottom() == area.bottom() {
                (
                    signs.bottom_left,
                    Some(signs.horizontal_bottom),
                    signs.bottom_right,
                )
            } else {
                (signs.vertical_left, None, signs.vertical_right)
            };
            let [first, between @ .., last] = cells_of(self.buffer, line) else {
                return;
            };
            first.set_symbol(left).set_style(style);
            last.set_symbol(right).set_style(style);
            if let Some(sign) = along {
                for cell in between {
                    cell.set_symbol(sign).set_style(style);
                }
            }
        }
    }

    /// Writes on a box's bottom border.
    pub fn footer(&mut self, mut area: Rect, left: &Row, right: &Row) {
        if area.height >= 3 && area.width >= 8 {
            self.labels(take_bottom(&mut area, 1), left, right);
        }
    }

    /// The right label gives way where the left one would be left with little.
    fn labels(&mut self, border: Rect, left: &Row, right: &Row) {
        let mut room = inset(border, 1);
        if !right.text().is_empty()
            && right.width() + 2 + (left.width() + 2).min(14) <= room.width.into()
        {
            let place = take_right(&mut room, right.width() + 2);
            self.clear(place);
            self.line(inset(place, 1), right);
        }
        if !left.text().is_empty() {
            let place = take_left(&mut room, left.width() + 2);
            self.clear(place);
            self.line(inset(place, 1), left);
        }
    }
}
