//! Finds the shell commands under a label such as "Verify". What is no command stays a sentence.

use super::fields::Item;
use super::inline::{among, pieces, words};

const PROGRAMS: &str = "bash bazel bun bundle bunx cargo cmake composer ctest dart deno dotnet flutter go gradle grep just \
    make mix mvn mypy node npm npx php pnpm poetry pytest python python3 rake rg rspec ruff sh swift test tox tsc uv \
    yarn zig";
/// Words that may stand around a command without making a sentence of it.
const FILLER: &str =
    "run runs and then passes pass succeeds is are green must should still exits with 0 clean";
/// After these, a program's name is an English verb.
const ENGLISH: &str =
    "sure to that the a an it all each every through manually with in by passes pass";
/// A block with one of these is a script, whose lines mean nothing apart.
const STATEFUL: &str = "cd pushd export source . set unset for while until if case function trap";

fn starts_with_program(text: &str) -> bool {
    let mut words = text.split_whitespace();
    let first = words.next().unwrap_or_default();
    let second = words.next().unwrap_or_default();
    (among(PROGRAMS, first) || first.starts_with("./")) && !among(ENGLISH, second)
}

/// The item's commands, and the item itself as a sentence if it says more than they do.
pub fn in_item(item: &Item) -> (Vec<String>, Option<String>) {
    match item {
        Item::Text(text) => in_text(text),
        Item::Code { language, lines }
            if language.is_empty() || among("sh bash shell zsh console", language) =>
        {
            (in_block(lines), None)
        }
        Item::Code { language, lines } => (
            Vec::new(),
            Some(format!("```{language}\n{}\n```", lines.join("\n"))),
        ),
    }
}

fn in_text(text: &str) -> (Vec<String>, Option<String>) {
    let (code, prose): (Vec<_>, Vec<_>) =
        pieces(text).into_iter().partition(|(is_code, _)| *is_code);
    if code.is_empty() {
        return match words(text).as_str() {
            _ if starts_with_program(text) => (vec![text.to_owned()], None),
            "none" | "n a" => (Vec::new(), None),
            _ => (Vec::new(), Some(text.to_owned())),
        };
    }

    let only_code = prose.iter().all(|(_, piece)| {
        words(piece)
            .split_whitespace()
            .all(|word| among(FILLER, word))
    });
    let is_file = |span: &str| {
        !span.contains(' ') && !span.ends_with(".sh") && !super::paths::spelled_in(span).is_empty()
    };

    let spans = code
        .iter()
        .map(|(_, span)| span.trim_start_matches("$ "))
        .filter(|span| !span.is_empty());
    let runnable = spans.filter(|span| starts_with_program(span) || only_code && !is_file(span));
    let commands: Vec<_> = runnable.map(String::from).collect();
    let sentence = (!only_code || commands.len() < code.len()).then(|| text.to_owned());
    (commands, sentence)
}

/// Whether the command goes on in the next line.
fn is_unfinished(line: &str) -> bool {
    line.ends_with(['\\', '|', '&', '{', '('])
}

/// Whether the next lines may be a here-document's or a quotation's text.
fn opens_text(line: &str) -> bool {
    line.contains("<<") || line.matches(['"', '\'']).count() % 2 == 1
}

fn in_block(lines: &[String]) -> Vec<String> {
    let prompted = lines.iter().any(|line| line.starts_with("$ "));
    let mut kept = Vec::new();
    let mut continued = false;
    for line in lines {
        // Where there are prompts, the other lines are what the commands printed.
        let command = if prompted && !continued {
            line.strip_prefix("$ ")
        } else {
            Some(line.as_str())
        };
        continued = command.is_some_and(|command| command.ends_with('\\'));
        kept.extend(command);
    }

    let commands = kept
        .iter()
        .map(|line| line.trim())
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    let commands: Vec<_> = commands.collect();
    let joins = |line: &&str| {
        let first = line.split_whitespace().next().unwrap_or_default();
        among(STATEFUL, first) || first.contains('=') || opens_text(line) || is_unfinished(line)
    };
    if commands.len() < 2 || !commands.iter().any(joins) {
        return commands.into_iter().map(String::from).collect();
    }

    // `set -e` overlooks a failure on the left of `&&`, so such a line gets a test of its own.
    let plain = !kept.iter().any(|line| opens_text(line));
    let guard = |line: &&str| {
        let chained = plain && line.contains("&&") && !is_unfinished(line);
        let opens = ["then", "do"].iter().any(|word| line.ends_with(word));
        if chained && !opens {
            format!("{line}\ntest $? = 0")
        } else {
            (*line).to_owned()
        }
    };
    vec![format!(
        "set -e\n{}",
        kept.iter().map(guard).collect::<Vec<_>>().join("\n").trim()
    )]
}
