//! The labelled parts of a task: `**Touch:** …`, `- Depends on: …`, `### Acceptance criteria`, or a table's column.

use super::document::{Document, Kind, Line};
use super::inline::{bullet, is_ornament, without_bullet, words};
use super::score;
use super::status::{self, Mark, Status};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Key {
    Id,
    Title,
    Goal,
    Status,
    Score,
    Depends,
    Write,
    Read,
    Done,
    Verify,
    Operator,
    Rules,
    Debt,
    Closes,
    Updates,
    Profile,
    Preset,
    Size,
}

const NAMES: &[(Key, &str)] = &[
    (Key::Id, "id|task id|no|nr|num|number|ref|key|ticket"),
    (Key::Title, "task|title|name|task name|item|work item|todo"),
    (
        Key::Goal,
        "goal|description|objective|summary|what|details|task description",
    ),
    (Key::Status, "status|state"),
    (Key::Score, "score|points|pts|weight"),
    (
        Key::Depends,
        "depends|depends on|depend on|dependencies|dependency|deps|after|blocked by|prerequisites|prerequisite",
    ),
    (
        Key::Write,
        "touch|touches|write|writes|write scope|write scopes|scope|files|file|file s|paths|path|modified files",
    ),
    (
        Key::Write,
        "files to touch|files to change|files to modify|files to create|files to edit|files to create modify",
    ),
    (
        Key::Write,
        "files touched|files changed|files affected|affected files|target files|files likely touched",
    ),
    (
        Key::Read,
        "read|read first|read scope|references|context files",
    ),
    (
        Key::Done,
        "done|done when|done checks|done check|done criteria|definition of done|dod|acceptance",
    ),
    (
        Key::Done,
        "acceptance criteria|ac|success criteria|exit criteria|completion condition|completion criteria",
    ),
    (
        Key::Verify,
        "verify|verification|validation|validate|check|checks|test|tests|test command|verify with",
    ),
    (
        Key::Operator,
        "operator|operator checks|operator check|manual check|manual checks",
    ),
    (Key::Rules, "rules|constraints"),
    (
        Key::Debt,
        "debt|debt ids|debt id|tech debt|technical debt|related debt",
    ),
    (Key::Closes, "closes|closes debt|resolves"),
    (Key::Updates, "updates"),
    (Key::Profile, "profile"),
    (Key::Preset, "preset"),
    (Key::Size, "size"),
];

pub fn key(name: &str) -> Option<Key> {
    let name = words(name.split('(').next().filter(|name| name.len() <= 60)?);
    NAMES
        .iter()
        .find(|(_, names)| names.split('|').any(|known| known == name))
        .map(|(key, _)| *key)
}

pub struct Label<'a> {
    /// `None` for a label of the writer's own.
    pub key: Option<Key>,
    pub name: &'a str,
    pub value: &'a str,
}

/// The label that opens a line.
pub fn label(text: &str) -> Option<Label<'_>> {
    let text = without_bullet(text);
    let opening = &text[..text.len() - text.trim_start_matches(is_ornament).len()];
    let emphasis = opening.trim_matches(|c| !"*_".contains(c));
    let Some((name, value)) = text
        .split_once([':', '：'])
        .filter(|(name, _)| name.len() <= 60)
    else {
        let alone = !emphasis.is_empty() && text.ends_with(emphasis);
        if !alone {
            return None;
        }
        return key(text).map(|key| Label {
            key: Some(key),
            name: text,
            value: &text[text.len()..],
        });
    };

    let value = if name.ends_with(emphasis) {
        value
    } else {
        value
            .strip_prefix(emphasis)
            .or_else(|| value.strip_suffix(emphasis))
            .unwrap_or(value)
    };

    let key = if name.contains(['`', '[']) {
        None
    } else {
        key(name)
    };
    (key.is_some() || !emphasis.is_empty()).then(|| Label {
        key,
        name,
        value: value.trim_start(),
    })
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Item {
    Text(String),
    Code {
        language: String,
        lines: Vec<String>,
    },
}

/// What stands under a task's title.
#[derive(Debug, Clone, Default)]
pub struct Body {
    pub items: Vec<(Key, Item)>,
    /// The lines under no label, in one spelling whatever bullets and indents they had.
    pub details: Vec<String>,
    pub marks: Vec<Mark>,
    /// The status of every checkbox.
    pub boxes: Vec<Status>,
    /// The lines of the checkboxes that stand under no label.
    pub loose_boxes: Vec<usize>,
}

/// The field that the next lines may belong to.
#[derive(Clone, Copy)]
struct Open {
    key: Key,
    /// The indent of its label, if that is a list item: only what lies deeper belongs to it.
    bullet_indent: Option<usize>,
    is_heading: bool,
    /// Its label has a value on the same line.
    inline: bool,
    /// It has some value by now.
    filled: bool,
}

impl Open {
    fn takes(self, line: &Line, after_blank: bool, is_box: bool) -> bool {
        let is_item = bullet(line.text).is_some() || line.kind == Kind::Fence;
        match self.bullet_indent {
            _ if is_box && !matches!(self.key, Key::Done | Key::Verify | Key::Operator) => false,
            _ if matches!(self.key, Key::Status | Key::Score) && self.filled => false,
            _ if self.is_heading => true,
            Some(indent) => line.indent > indent || line.kind == Kind::Fence && !self.filled,
            None if line.kind == Kind::Fence => self.key == Key::Verify || !self.filled,
            None if self.inline && is_box => false,
            None => !after_blank || !self.filled || is_item && !self.inline,
        }
    }

    fn fill(self) -> Self {
        Self {
            filled: true,
            ..self
        }
    }

    /// Whether a plain line continues the sentence above, rather than being one more command or path.
    fn wraps(self) -> bool {
        matches!(self.key, Key::Goal | Key::Done | Key::Rules)
    }
}

impl Body {
    pub fn read(document: &Document, lines: &[Line]) -> Self {
        let mut body = Self::default();
        let mut open: Option<Open> = None;
        let mut after_blank = false;
        for (index, line) in lines.iter().enumerate() {
            let is_box = line.kind == Kind::Text && status::checkbox(document, line.text).is_some();
            let taken = open.filter(|open| open.takes(line, after_blank, is_box));
            match line.kind {
                Kind::Blank => {}
                Kind::Rule => open = None,
                Kind::Text | Kind::Heading(_) if score::is_tally(line) => open = None,
                Kind::Heading(_) => {
                    let key = key(line.text);
                    open = key.map(|key| Open {
                        key,
                        bullet_indent: None,
                        is_heading: true,
                        inline: false,
                        filled: false,
                    });
                    if key.is_none() {
                        body.details
                            .push(format!("\n{}:", line.text.trim_end_matches(':')));
                    }
                }
                Kind::Fence => {
                    open = taken.map(Open::fill);
                    body.add_code(open.map(|open| open.key), &lines[index..]);
                }
                Kind::Text => open = body.add_text(document, line, taken, after_blank),
                Kind::Code | Kind::FenceEnd | Kind::FrontMatter | Kind::Hidden => continue,
            }
            after_blank = line.kind == Kind::Blank;
        }
        body
    }

    /// Gives the field that is open after this line.
    fn add_text(
        &mut self,
        document: &Document,
        line: &Line,
        open: Option<Open>,
        after_blank: bool,
    ) -> Option<Open> {
        let is_item = bullet(line.text).is_some();
        if let Some((mark, rest)) = status::checkbox(document, line.text) {
            self.boxes.push(mark.status);
            if open.is_none() {
                self.loose_boxes.push(line.number);
            }
            let unnumbered = rest
                .strip_prefix('#')
                .map_or(rest, |rest| rest.trim_start_matches(char::is_numeric));
            self.add(
                document,
                open.map_or(Key::Done, |open| open.key),
                unnumbered.trim_start(),
            );
            return open.map(Open::fill);
        }

        // Under "Files:", an item such as "Test: tests/a.py" is one more file.
        let in_list = is_item
            && open.is_some_and(|open| !open.inline && matches!(open.key, Key::Write | Key::Done));
        let is_entry = |label: &Label| {
            in_list && (label.key.is_none() || words(label.name).starts_with("test"))
        };
        match (label(line.text).filter(|label| !is_entry(label)), open) {
            (
                Some(Label {
                    key: Some(key),
                    value,
                    ..
                }),
                _,
            ) if !matches!(key, Key::Id | Key::Title) => {
                let inline = !value.is_empty();
                if inline {
                    self.add(document, key, value);
                }
                let bullet_indent = is_item.then_some(line.indent);
                Some(Open {
                    key,
                    bullet_indent,
                    is_heading: false,
                    inline,
                    filled: inline,
                })
            }
            (None, Some(open)) => {
                match self.items.last_mut() {
                    Some((_, Item::Text(wrapped)))
                        if open.filled && !is_item && !after_blank && open.wraps() =>
                    {
                        *wrapped += &format!(" {}", line.text);
                    }
                    _ if open.key == Key::Goal && is_item => {
                        self.add(document, open.key, &respelled(line.text))
                    }
                    _ => self.add(document, open.key, without_bullet(line.text)),
                }
                Some(open.fill())
            }
            _ => {
                self.details.push(respelled(line.text));
                None
            }
        }
    }

    fn add_code(&mut self, key: Option<Key>, from_fence: &[Line]) {
        let language = without_bullet(from_fence[0].text)
            .trim_start_matches(['`', '~'])
            .trim()
            .to_lowercase();
        let code = from_fence[1..]
            .iter()
            .take_while(|line| line.kind == Kind::Code);
        let lines: Vec<String> = code.map(|line| line.text.to_owned()).collect();
        match key {
            Some(key @ (Key::Verify | Key::Operator | Key::Write)) => {
                self.items.push((key, Item::Code { language, lines }))
            }
            _ => self
                .details
                .push(format!("```{language}\n{}\n```", lines.join("\n"))),
        }
    }

    /// `value` is a slice of the document where `key` is the status.
    pub fn add(&mut self, document: &Document, key: Key, value: &str) {
        match key {
            Key::Status => self.marks.push(status::stated(document, value, "Done")),
            _ if value
                .chars()
                .all(|c| c.is_whitespace() || "-—–".contains(c)) => {}
            _ => self.items.push((key, Item::Text(value.to_owned()))),
        }
    }

    pub fn all(&self, key: Key) -> impl Iterator<Item = &Item> {
        self.items
            .iter()
            .filter(move |(own, _)| *own == key)
            .map(|(_, item)| item)
    }

    pub fn texts(&self, key: Key) -> impl Iterator<Item = &str> {
        self.all(key).filter_map(|item| {
            if let Item::Text(text) = item {
                Some(text.as_str())
            } else {
                None
            }
        })
    }

    pub fn has(&self, key: Key) -> bool {
        self.all(key).next().is_some()
    }
}

pub fn respelled(text: &str) -> String {
    let item = bullet(text).map(|(_, rest)| format!("- {rest}"));
    item.as_deref()
        .unwrap_or(text)
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}
