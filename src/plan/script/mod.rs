//! Reads a check as `sh` would: which commands it runs, and whose exit status it hides.
//!
//! Text that can't be read is left as it is, and nothing is said of it.

mod parse;
mod pipes;
mod status;
mod tokens;

use parse::{Form, Stage, Statement, parse};
pub use pipes::with_failing_pipes;
pub use status::hidden_status;

const SHELLS: [&str; 5] = ["sh", "bash", "dash", "zsh", "ksh"];
/// They run the command that follows their own options.
const WRAPPERS: [&str; 9] = [
    "env", "exec", "command", "time", "timeout", "nice", "nohup", "stdbuf", "xvfb-run",
];

/// One simple command of a script.
#[derive(Debug, PartialEq, Eq)]
pub struct Call {
    /// The program and its arguments, without the variables and wrappers before them. There is at least one.
    pub words: Vec<String>,
    /// Where earlier `cd` commands have led: empty, or with a closing slash.
    pub folder: String,
    /// Its output goes to a file or another command.
    pub is_read: bool,
}

/// In order, with those of a script that is given to `sh -c`.
pub fn calls(script: &str) -> Vec<Call> {
    let mut calls = Vec::new();
    add_calls(&parse(script).unwrap_or_default(), "", &mut calls);
    calls
}

fn add_calls(statements: &[Statement], folder: &str, calls: &mut Vec<Call>) {
    let mut folder = folder.to_owned();
    for pipeline in statements.iter().flat_map(|statement| &statement.pipelines) {
        for (at, stage) in pipeline.stages.iter().enumerate() {
            match &stage.form {
                Form::Command(_) => match (stage.words(), stage.inner_script()) {
                    (_, Some(inner)) => {
                        add_calls(&parse(inner).unwrap_or_default(), &folder, calls)
                    }
                    ([], _) => {}
                    ([cd, to], _) if cd == "cd" => folder = format!("{folder}{to}/"),
                    (words, _) => calls.push(Call {
                        words: words.to_vec(),
                        folder: folder.clone(),
                        is_read: stage.saves_output || !pipes::only_shown(pipeline, at),
                    }),
                },
                Form::Group(body) | Form::Loop(body) => add_calls(body, &folder, calls),
                Form::If {
                    conditions,
                    branches,
                } => {
                    for body in std::iter::once(conditions).chain(branches) {
                        add_calls(body, &folder, calls);
                    }
                }
                Form::Other => {}
            }
        }
    }
}

pub fn is_shell(program: &str) -> bool {
    SHELLS.contains(&file_name(program))
}

/// Whether one of the options is this letter, alone or among others, as `e` is in `-eu`.
pub fn has_option(words: &[String], letter: char) -> bool {
    words
        .iter()
        .any(|word| word.starts_with('-') && !word.starts_with("--") && word.contains(letter))
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn is_assignment(word: &str) -> bool {
    word.split_once('=').is_some_and(|(name, _)| {
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    })
}

impl Stage {
    /// From the program on. There are none in a compound command.
    fn words(&self) -> &[String] {
        let Form::Command(words) = &self.form else {
            return &[];
        };
        let mut is_wrapped = false;
        for (at, word) in words.iter().enumerate() {
            let is_option = word.starts_with(|c: char| c == '-' || c.is_ascii_digit());
            if WRAPPERS.contains(&file_name(word)) {
                is_wrapped = true;
            } else if !(is_assignment(word) || is_wrapped && is_option) {
                return &words[at..];
            }
        }
        &[]
    }

    /// Without its folder. It is empty where there is none.
    fn program(&self) -> &str {
        self.words().first().map_or("", |word| file_name(word))
    }

    /// What `sh -c` is given.
    fn inner_script(&self) -> Option<&str> {
        if !is_shell(self.program()) {
            return None;
        }
        let mut words = self.words().iter().skip(1);
        let is_option = |word: &&String| word.starts_with('-') || *word == "pipefail";
        let options: Vec<_> = words.clone().take_while(is_option).cloned().collect();
        if !has_option(&options, 'c') {
            return None;
        }
        words.nth(options.len()).map(String::as_str)
    }
}

/// The program that each command starts with. Only a plain first word counts: anything else takes a shell to understand.
pub fn first_programs<'a>(
    commands: impl IntoIterator<Item = &'a String>,
) -> impl Iterator<Item = &'a str> {
    const BUILTINS: [&str; 12] = [
        "cd", "if", "for", "while", "case", "export", "set", "exec", "exit", "command", "ulimit",
        "umask",
    ];
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    let words = commands.into_iter();
    let words = words.filter_map(|command| command.split_whitespace().next());
    words.filter(move |word| word.chars().all(is_plain) && !BUILTINS.contains(word))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn calls_are_found_behind_variables_wrappers_and_folders() {
        let script =
            "cd web && CI=1 timeout 60 sh 'my check.sh' | tail; (cd a; sh -ec './b | grep x') # c";
        let found: Vec<_> = calls(script)
            .into_iter()
            .map(|call| format!("{}: {} {}", call.folder, call.words.join(","), call.is_read))
            .collect();
        let expected = [
            "web/: sh,my check.sh false",
            "web/: tail false",
            "web/a/: ./b true",
            "web/a/: grep,x false",
        ];
        assert_eq!(found, expected);
    }

    proptest! {
        #![proptest_config(crate::plan::seeded(2000))]

        #[test]
        fn any_text_is_read_without_a_panic_and_stays_readable(
            script in r#"( |[a|&;(){}<>'"`$#!\\\n한]|2>&1| tail | if | then | fi | for | do | done | case | sh -c ){0,20}"#,
        ) {
            calls(&script);
            hidden_status(&script);
            let strict = with_failing_pipes(&script);
            prop_assert!(strict == script || parse(&strict).is_some(), "{strict}");
        }
    }
}
