//! `search`, through `git grep`: tracked and untracked files, without ignored or archived ones.

use std::time::Duration;

use serde::Deserialize;
use serde_with::apply;

use super::arguments::required;
use super::{ToolResult, Tools};
use crate::agent::transcript::Transcript;
use crate::model::lenient::or_default;
use crate::process::{End, Launcher};
use crate::text;

const MAX_HIT_BYTES: usize = 240;
const MAX_SECONDS: u64 = 60;
/// Models write Perl's syntax, but git may be built without it. What is no regex at all is taken literally.
const SYNTAXES: [&str; 3] = ["--perl-regexp", "--extended-regexp", "--fixed-strings"];

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
pub(super) struct Search {
    pattern: Option<String>,
    path: String,
}

impl Tools<'_> {
    pub(super) async fn search(&self, arguments: Search, transcript: &Transcript) -> ToolResult {
        let pattern = required(arguments.pattern, "pattern")?;
        let within = if arguments.path.is_empty() {
            "."
        } else {
            &arguments.path
        };
        let mut launcher = self.assignment.launcher.clone();
        let (files, pathspec) = match self.named_file(within, transcript) {
            Some(file) => {
                launcher.cwd = file.parent().unwrap_or(&file).into();
                let name = file.file_name().unwrap_or_default().to_string_lossy();
                ("--no-index", name.into_owned())
            }
            None => ("--untracked", self.pathspec(within)?),
        };

        let mut failure = String::new();
        for syntax in SYNTAXES {
            let arguments = [files, syntax, "-e", &pattern, "--", &pathspec];
            match self.grep(&launcher, &arguments).await {
                Ok(hits) if hits.is_empty() => return Ok(format!("No match in {within}.")),
                Ok(hits) => return Ok(hits),
                Err(why) => failure = why,
            }
        }
        Err(failure)
    }

    fn pathspec(&self, within: &str) -> Result<String, String> {
        let place = self.worktree.find(within)?;
        if place.path.is_empty() {
            Ok(".".into())
        } else if place.full.exists() {
            Ok(format!(":(literal){}", place.path))
        } else if place.path.contains(['*', '?']) {
            Ok(format!("./{}", place.path))
        } else {
            Err(format!("{} does not exist.", place.path))
        }
    }

    async fn grep(&self, launcher: &Launcher, arguments: &[&str]) -> ToolResult {
        let options = [
            "--no-pager",
            "grep",
            "--line-number",
            "--no-column",
            "--no-color",
            "-I",
            "--null",
        ];
        let command = launcher
            .program("git")
            .args(options)
            .args(arguments)
            .limit(Duration::from_secs(MAX_SECONDS));

        let enough = self.host.cancel.child_token();
        let mut hits = String::new();
        let mut line = String::new();
        let collect = |piece: &str| {
            for part in piece.split_inclusive('\n') {
                if enough.is_cancelled() {
                    return;
                }
                if line.len() < 4096 {
                    line += part;
                }
                if !part.ends_with('\n') {
                    continue;
                }
                if let [path, number, content] = line.splitn(3, '\0').collect::<Vec<_>>()[..]
                    && !self.worktree.archived(path)
                {
                    hits += &format!(
                        "{path}:{number}: {}\n",
                        text::clip(content.trim(), MAX_HIT_BYTES)
                    );
                }
                line.clear();
                if hits.len() > self.room / 3 {
                    enough.cancel();
                }
            }
        };
        let finished = command
            .run(&enough, collect)
            .await
            .map_err(|error| error.full())?;

        match finished.end {
            _ if enough.is_cancelled() => {
                Ok(hits + "[There may be more. Narrow the pattern or the path.]")
            }
            End::Exited(0 | 1) => Ok(hits),
            End::TimedOut => {
                Ok(hits + "[The search took too long and was stopped. Narrow the path.]")
            }
            _ => Err(format!(
                "The search failed: {}",
                text::clip(&text::one_line(&finished.output), 300)
            )),
        }
    }
}
