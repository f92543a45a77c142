//! A page's blocks of code as steps, which a test must take in order and to the end.
//!
//! A test names each command by its first words, and what runs is the page's whole line. So a page can't gain a
//! command, a file or a sample of output without a test failing.

use std::collections::VecDeque;
use std::path::Path;

use pulldown_cmark::{CodeBlockKind, Event, HeadingLevel, Options, Parser, Tag, TagEnd};

use crate::support::project::{Project, Ran};
use crate::support::terminal::Terminal;

#[derive(Debug, PartialEq)]
enum Step {
    /// One line of an `sh` block.
    Command(String),
    /// A `text` block: what a command prints, or what the reader types.
    Text(String),
    /// Any other block. Its path is the last code in the prose before it.
    File { path: String, content: String },
}

pub struct Page {
    /// Each has its heading, which is empty for all that comes before the first.
    sections: Vec<(String, Vec<Step>)>,
    /// The code within its prose.
    spans: Vec<String>,
}

impl Page {
    pub fn read(path: &str) -> Self {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
        Self::parse(&std::fs::read_to_string(path).unwrap())
    }

    fn parse(source: &str) -> Self {
        let mut sections = vec![(String::new(), Vec::new())];
        let mut spans: Vec<String> = Vec::new();
        let mut text = String::new();
        let mut language = String::new();
        for event in Parser::new_ext(source, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::Start(Tag::CodeBlock(kind)) => {
                    text.clear();
                    language = match kind {
                        CodeBlockKind::Fenced(name) => name.into_string(),
                        CodeBlockKind::Indented => "sh".into(),
                    };
                }
                Event::Text(more) => text += &more,
                Event::Code(span) => spans.push(span.into_string()),
                Event::End(TagEnd::Heading(HeadingLevel::H2)) => {
                    sections.push((text.clone(), Vec::new()));
                }
                Event::End(TagEnd::CodeBlock) => {
                    let (_, steps) = sections.last_mut().unwrap();
                    match language.as_str() {
                        "sh" => steps.extend(text.lines().map(|line| Step::Command(line.into()))),
                        "text" => steps.push(Step::Text(text.clone())),
                        _ => steps.push(Step::File {
                            path: spans.last().cloned().unwrap_or_default(),
                            content: text.clone(),
                        }),
                    }
                }
                _ => {}
            }
        }
        Self { sections, spans }
    }

    pub fn headings_with_steps(&self) -> Vec<&str> {
        self.sections
            .iter()
            .filter(|(_, steps)| !steps.is_empty())
            .map(|(heading, _)| heading.as_str())
            .collect()
    }

    /// Code of several words within the prose, which no test would run.
    pub fn commands_in_prose(&self) -> Vec<&String> {
        let has_arguments = |span: &&String| span.contains(' ');
        self.spans.iter().filter(has_arguments).collect()
    }

    pub fn whole(self) -> Guide {
        Guide(self.sections.into_iter().flat_map(|it| it.1).collect())
    }

    #[track_caller]
    pub fn section(self, heading: &str) -> Guide {
        let found = self.sections.into_iter().find(|it| it.0 == heading);
        Guide(found.expect("the page has no such heading").1.into())
    }
}

/// The steps that are left. Dropping it with any left fails the test.
pub struct Guide(VecDeque<Step>);

impl Guide {
    /// Takes the next command without running it.
    #[track_caller]
    pub fn command(&mut self, start: &str) -> String {
        match self.0.pop_front() {
            Some(Step::Command(line)) if line.starts_with(start) => line,
            other => panic!("expected the command `{start}`, and the page has {other:?}"),
        }
    }

    #[track_caller]
    pub fn run(&mut self, project: &Project, start: &str) -> Ran {
        project.sh(&self.command(start))
    }

    #[track_caller]
    pub fn run_in_terminal(&mut self, project: &Project, start: &str) -> Terminal {
        let line = format!("exec {}", self.command(start));
        Terminal::start(&project.command("sh", &["-c", &line]), 130, 40)
    }

    /// Runs the next command, which exports `name`, and keeps the value for later ones.
    #[track_caller]
    pub fn export(&mut self, project: &mut Project, name: &str) {
        let line = self.command(&format!("export {name}="));
        let value = project.sh(&format!("{line}\nprintenv {name}")).ok().stdout;
        project.env.insert(name.into(), value.trim_end().into());
    }

    #[track_caller]
    pub fn save(&mut self, project: &Project, expected: &str) {
        match self.0.pop_front() {
            Some(Step::File { path, content }) if path == expected => {
                match path.strip_prefix("~/") {
                    Some(path) => project.write(project.home.join(path), content),
                    None => project.write(path, content),
                }
            }
            other => panic!("expected the file {expected}, and the page has {other:?}"),
        }
    }

    #[track_caller]
    pub fn text(&mut self) -> String {
        match self.0.pop_front() {
            Some(Step::Text(text)) => text,
            other => panic!("expected a block of text, and the page has {other:?}"),
        }
    }

    /// Asserts that each line of the next block was printed. `…` stands for what the page leaves out.
    #[track_caller]
    pub fn shows(&mut self, ran: &Ran) {
        for part in self.text().split(['\n', '…']) {
            assert!(ran.text().contains(part.trim()), "expected {part:?}\n{ran}");
        }
    }
}

impl Drop for Guide {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert!(self.0.is_empty(), "no test takes these steps: {:?}", self.0);
        }
    }
}

#[test]
#[should_panic(expected = "no test takes these steps: [Command(\"fanout stop\")]")]
fn a_command_that_a_page_gains_fails_its_test() {
    let mut guide = Page::parse("```sh\nfanout status\nfanout stop\n```").whole();
    guide.command("fanout status");
}

#[test]
fn a_command_in_a_sentence_or_in_a_new_section_is_noticed() {
    let page = Page::parse("Run `fanout stop` in `src`.\n\n## New\n\n    fanout pause\n");
    assert_eq!(page.commands_in_prose(), ["fanout stop"]);
    assert_eq!(page.headings_with_steps(), ["New"]);
}
