//! Markdown as rows. Any prefix of a document renders, so a reply can be shown while it streams.

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use ratatui::style::{Modifier, Style};

use super::row::{Row, row, rows};
use super::syntax;
use crate::tui::theme::StyleRole;

#[derive(Default)]
struct Writer {
    rows: Vec<Row>,
    line: Row,
    /// What each open quote or list item puts before its next line.
    leads: Vec<String>,
    /// The next number of each open list.
    lists: Vec<Option<u64>>,
    modifiers: Vec<Modifier>,
    heading: bool,
    links: Vec<String>,
    /// The language and text of an open code block.
    code: Option<(String, String)>,
    table: Vec<Vec<Row>>,
}

pub fn parse(source: &str) -> Parser<'_> {
    #[cfg(test)]
    crate::tui::tests::cost::count_bytes(source.len());
    let options =
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    Parser::new_ext(source, options)
}

pub fn render(source: &str) -> Vec<Row> {
    let mut writer = Writer::default();
    for event in parse(source) {
        writer.take(event);
    }
    writer.flush();
    writer.rows
}

impl Writer {
    fn take(&mut self, event: Event) {
        match event {
            Event::Start(tag) => self.start(tag),
            Event::End(tag) => self.end(tag),
            Event::Text(text) => match &mut self.code {
                Some((_, code)) => *code += &text,
                None if self.heading => self.write(StyleRole::Accent, &text),
                None => self.write(StyleRole::Text, &text),
            },
            Event::Code(text) => self.write(StyleRole::Code, &text),
            Event::InlineHtml(text) => self.write(StyleRole::Text, &text),
            Event::Html(text) => {
                for line in rows(StyleRole::Text, &text) {
                    self.emit(line, "");
                }
            }
            Event::SoftBreak | Event::HardBreak => self.flush(),
            Event::TaskListMarker(done) => {
                self.write(StyleRole::Muted, if done { "[x] " } else { "[ ] " })
            }
            Event::Rule => {
                self.gap();
                self.emit(row(StyleRole::Border, "─".repeat(12)), "");
            }
            _ => {}
        }
    }

    fn start(&mut self, tag: Tag) {
        match tag {
            Tag::Paragraph | Tag::HtmlBlock | Tag::Table(_) => self.gap(),
            Tag::Heading { .. } => {
                self.gap();
                self.heading = true;
            }
            Tag::BlockQuote(_) => {
                self.gap();
                self.leads.push("│ ".into());
            }
            Tag::CodeBlock(kind) => {
                self.gap();
                let info = if let CodeBlockKind::Fenced(info) = &kind {
                    info.as_ref()
                } else {
                    ""
                };
                self.code = Some((
                    info.split([' ', ',']).next().unwrap_or_default().into(),
                    String::new(),
                ));
            }
            Tag::List(first) => {
                self.gap();
                self.lists.push(first);
            }
            Tag::Item => {
                let number = self
                    .lists
                    .last_mut()
                    .and_then(Option::as_mut)
                    .map(|n| std::mem::replace(n, *n + 1));
                self.leads
                    .push(number.map_or("• ".into(), |n| format!("{n}. ")));
            }
            Tag::TableHead | Tag::TableRow => self.table.push(Vec::new()),
            Tag::Emphasis => self.modifiers.push(Modifier::ITALIC),
            Tag::Strong => self.modifiers.push(Modifier::BOLD),
            Tag::Strikethrough => self.modifiers.push(Modifier::CROSSED_OUT),
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                self.links.push(dest_url.to_string())
            }
            _ => {}
        }
    }

    fn end(&mut self, tag: TagEnd) {
        match tag {
            TagEnd::Paragraph | TagEnd::Heading(_) => {
                self.flush();
                self.heading = false;
            }
            TagEnd::BlockQuote(_) | TagEnd::Item => {
                self.flush();
                self.leads.pop();
            }
            TagEnd::List(_) => {
                self.lists.pop();
            }
            TagEnd::CodeBlock => {
                let (language, code) = self.code.take().unwrap_or_default();
                let mut lines: Vec<_> = rows(StyleRole::Text, &code).collect();
                syntax::mark(&mut lines, &language);
                for line in lines {
                    self.emit(line, "│ ");
                }
            }
            TagEnd::TableCell => {
                let cell = std::mem::take(&mut self.line);
                if let Some(cells) = self.table.last_mut() {
                    cells.push(cell);
                }
            }
            TagEnd::Table => self.lay_out_table(),
            TagEnd::Emphasis | TagEnd::Strong | TagEnd::Strikethrough => {
                self.modifiers.pop();
            }
            TagEnd::Link | TagEnd::Image => {
                if let Some(address) = self
                    .links
                    .pop()
                    .filter(|address| !self.line.text().ends_with(address))
                {
                    self.write(StyleRole::Muted, &format!(" ({address})"));
                }
            }
            _ => {}
        }
    }

    fn lay_out_table(&mut self) {
        let table = std::mem::take(&mut self.table);
        let widest = |column| {
            table
                .iter()
                .filter_map(|cells| cells.get(column))
                .map(Row::width)
                .max()
                .unwrap_or(0)
        };

        let widths: Vec<usize> = (0..table.first().map_or(0, Vec::len)).map(widest).collect();
        for (at, cells) in table.iter().enumerate() {
            let mut line = Row::default();
            for (column, (cell, width)) in cells.iter().zip(&widths).enumerate() {
                line = if at == 0 {
                    line.and(StyleRole::Strong, cell.text())
                } else {
                    line.join(cell)
                };
                if column + 1 < widths.len() {
                    line = line.and(
                        StyleRole::Border,
                        format!("{} │ ", " ".repeat(width - cell.width())),
                    );
                }
            }
            self.emit(line, "");
        }
    }

    fn write(&mut self, role: StyleRole, text: &str) {
        self.line.push(
            role,
            Style::new().add_modifier(self.modifiers.iter().copied().collect()),
            text,
        );
    }

    fn flush(&mut self) {
        if !self.line.text().is_empty() {
            let line = std::mem::take(&mut self.line);
            self.emit(line, "");
        }
    }

    /// Parts blocks with an empty line, except within a list.
    fn gap(&mut self) {
        self.flush();
        if self.lists.is_empty() && self.rows.last().is_some_and(|last| !last.text().is_empty()) {
            self.emit(Row::default(), "");
        }
    }

    fn emit(&mut self, line: Row, gutter: &str) {
        self.rows.push(
            line.with_lead(
                row(StyleRole::Muted, self.leads.concat()).and(StyleRole::Border, gutter),
            ),
        );
        for lead in self.leads.iter_mut().filter(|lead| !lead.starts_with('│')) {
            *lead = " ".repeat(lead.chars().count());
        }
    }
}
