//! `doctor --checks`, once the checks have passed: whether they fail when a member's sources are broken.
//!
//! A broken tree is a commit under no ref, and is checked as a slice would be. The tip is checked again last. That
//! shows that the reds came from the breaking, and leaves the worktree and its caches with sound code.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::check::Tree;
use crate::check::sources::{BROKEN_TEXT, Breakable, Sources};
use crate::engine::jobs::check_unplanned_with;
use crate::error::{Error, Result};
use crate::git::{TreeEntry, fields, lossy};
use crate::link::finding::{Finding, ok, problem, warning};
use crate::plan::gate::CONFIG_FILE;
use crate::plan::id::Oid;
use crate::plan::script::hidden_status;
use crate::plan::slice::Fault;
use crate::recipes::kinds::{self, FileKinds};
use crate::screening::CheckScripts;
use crate::text;
use crate::workspace::{Purpose, Workspace};

pub const NAME: &str = "can fail";
const FILES_NAMED: usize = 3;
/// A check with one of these in its command may rightly read the tests and no source.
const LINT_WORDS: [&str; 8] = [
    "lint",
    "fmt",
    "format",
    "prettier",
    "ruff",
    "flake8",
    "shellcheck",
    "mypy",
];
const READS_ANOTHER_COPY: &str = "The tests run, but likely read another copy of the sources: your checkout, through an \
                                  editable install, a link or a search path, or a shared build folder. Let `setup` install \
                                  and build inside the worktree.";

struct Proof<'a> {
    workspace: &'a Workspace,
    /// For broken trees, on which some test runners never end.
    hurried: Workspace,
    tip: &'a Oid,
    checks: &'a [String],
    breakable: &'a Breakable<'a>,
}

/// `trial` is how long `setup` and the checks took on the tip.
pub async fn prove(workspace: &Workspace, tip: &Oid, trial: Duration) -> Result<Vec<Finding>> {
    let repo = &workspace.context.repo;
    let checks = &workspace.context.config.settings.verify;
    let recipes = &workspace.context.config.recipes;
    let entries = repo.tree_entries(tip).await?;
    let scripts = CheckScripts::find(repo, FileKinds::of(recipes), tip, checks).await?;
    let breakable = Breakable::of(&entries, recipes, &scripts);
    if breakable.members.is_empty() {
        return Ok(vec![warning(
            NAME,
            "not tried, as no source file was found to break",
            "Commit the project's sources, then run this again.",
        )]);
    }

    let mut hurried = workspace.clone();
    hurried.rules.limit = workspace
        .rules
        .limit
        .min(trial * 5 + Duration::from_secs(20));
    let proof = Proof {
        workspace,
        hurried,
        tip,
        checks,
        breakable: &breakable,
    };
    let findings = proof.run().await;
    if findings.is_err() {
        workspace.lease(Purpose::Check).start_over().await;
    }
    findings
}

impl Proof<'_> {
    async fn run(&self) -> Result<Vec<Finding>> {
        let members = &self.breakable.members;
        let mut reds = Vec::new();
        for member in members {
            reds.push(self.first_red(&member.files, self.checks).await?);
        }
        let covered: Vec<_> = (members.iter().zip(&reds))
            .filter(|(_, red)| red.is_some())
            .map(|(member, _)| member)
            .collect();

        let mut findings = Vec::new();
        for (member, red) in members.iter().zip(&reds) {
            findings.push(match red {
                Some(red) => ok(NAME, format!("{red} fails with {}", broken(member))),
                None => self.uncovered(member, &covered).await?,
            });
        }
        if !self.breakable.passed_over.is_empty() {
            let folders = text::some_of(&self.breakable.passed_over, 10);
            findings.push(ok(
                NAME,
                format!("taken for examples, docs or the like, and no members: {folders}"),
            ));
        }
        if !covered.is_empty() {
            let seen_red: BTreeSet<_> = reds.iter().flatten().collect();
            for check in self.checks {
                if !seen_red.contains(&quoted(check)) {
                    findings.extend(self.never_red(check).await?);
                }
            }
        }

        match Self::red_on(self.workspace, self.tip, self.checks).await? {
            None => Ok(findings),
            Some(red) => Err(Error::new(format!(
                "{red} passed on {}, but fails there after a run on broken sources",
                self.tip.short()
            ))
            .hint(
                "It is flaky, or it keeps output of an earlier tree, as in a folder outside the worktree. \
                 Clear that, and let it build inside the worktree.",
            )),
        }
    }

    /// What fails once these files are broken: a check in backticks, or `setup`.
    async fn first_red(&self, files: &[&TreeEntry], checks: &[String]) -> Result<Option<String>> {
        if files.is_empty() {
            return Ok(None);
        }
        let repo = &self.workspace.context.repo;
        let tree = repo.overwritten(self.tip, files, BROKEN_TEXT).await?;
        let commit = repo
            .scratch_commit(&tree, self.tip, "Sources broken on purpose")
            .await?;
        Self::red_on(&self.hurried, &commit, checks).await
    }

    async fn red_on(
        workspace: &Workspace,
        commit: &Oid,
        checks: &[String],
    ) -> Result<Option<String>> {
        // A red on broken sources needs no confirming.
        let checked = check_unplanned_with(workspace, commit, checks, Tree::Warm).await;
        workspace.stop_if_cancelled()?;
        match checked.fault {
            None => Ok(None),
            Some(Fault::Red { command, .. }) => Ok(Some(quoted(&command))),
            Some(Fault::Broken(why)) if workspace.rules.setup.is_empty() => Err(Error::new(why)),
            Some(_) => Ok(Some("`setup`".into())),
        }
    }

    async fn uncovered(&self, member: &Sources<'_>, covered: &[&Sources<'_>]) -> Result<Finding> {
        let stay_green = format!(
            "the checks stay green with {}: {}",
            broken(member),
            text::some_of(self.checks, 5)
        );
        // A few scripts at a workspace's top, or beside a member in another language, are seldom meant to be tested.
        let is_at_top = member.folder.is_empty() && !member.are_set_apart && !covered.is_empty();
        let shares_folder = covered.iter().any(|other| other.folder == member.folder);
        if !member.has_tests && (is_at_top || shares_folder) {
            let mend = "If broken code there must not land, add a check for it to `verify`.";
            return Ok(warning(NAME, stay_green, mend));
        }

        let mut tests = self.breakable.tests.clone();
        tests.retain(|test| test.path.starts_with(member.folder));
        let runs_tests = self.first_red(&tests, self.checks).await?.is_some();
        let cause = match self.known_cause(self.checks).await? {
            Some(cause) => cause,
            None if runs_tests => READS_ANOTHER_COPY.into(),
            None => "Likely no check runs tests of these files, or one reads another copy of the project. \
                     Add a check that reads them by a relative path to `verify` in fanout.toml."
                .into(),
        };
        let error = Error::new(format!(
            "{stay_green}\nSo broken code would land as checked."
        ));
        Ok(problem(NAME, error.hint(cause)))
    }

    /// Another check may have failed first each time, or a linter may stand in for tests that read the checkout.
    async fn never_red(&self, check: &String) -> Result<Option<Finding>> {
        let alone = std::slice::from_ref(check);
        let members = self.breakable.members.iter();
        let sources: Vec<_> = members.flat_map(|member| &member.files).copied().collect();
        if self.first_red(&sources, alone).await?.is_some() {
            return Ok(None);
        }

        let stays_green = format!("{} stays green with all sources broken", quoted(check));
        let is_lint = LINT_WORDS.iter().any(|word| check.contains(word));
        let runs_tests = !is_lint
            && self
                .first_red(&self.breakable.tests, alone)
                .await?
                .is_some();
        Ok(Some(match self.known_cause(alone).await? {
            cause if runs_tests => {
                let error = Error::new(format!("{stays_green}, though it runs the tests"));
                problem(NAME, error.hint(cause.unwrap_or(READS_ANOTHER_COPY.into())))
            }
            Some(cause) => warning(NAME, stays_green, cause),
            None => ok(NAME, format!("{stays_green}, so it judges something else")),
        }))
    }

    /// A cause that can be read off the checks or the project's files, with the next step.
    async fn known_cause(&self, checks: &[String]) -> Result<Option<String>> {
        for check in checks {
            if let Some(hidden) = hidden_status(check) {
                return Ok(Some(format!(
                    "{} {}",
                    hidden.sentence(check),
                    hidden.mend()
                )));
            }
        }

        let repo = &self.workspace.context.repo;
        let checkout = repo.checkout.display().to_string();
        let mut holders: Vec<_> = (checks.iter().chain(&self.workspace.rules.setup))
            .filter(|command| command.contains(&checkout))
            .map(|command| quoted(command))
            .collect();
        if holders.is_empty() {
            let search = repo.git(["grep", "--no-color", "-l", "-z", "-F", "-e", &checkout]);
            let found = search.args([self.tip.as_str(), "--"]).matches().await?;
            for name in fields(&found).map(lossy) {
                if let Some((_, path)) = name.split_once(':')
                    && path != CONFIG_FILE
                    && !kinds::is_prose(path)
                {
                    holders.push(path.to_owned());
                }
            }
        }
        if holders.is_empty() {
            return Ok(None);
        }
        Ok(Some(format!(
            "Your checkout's absolute path is in {}, so its files are likely read and not the worktree's. \
             Make the path relative.",
            text::some_of(holders, FILES_NAMED)
        )))
    }
}

/// "the sources of web/ broken (web/a.js, web/b.js)".
fn broken(member: &Sources) -> String {
    let files = text::some_of(member.files.iter().map(|file| &file.path), FILES_NAMED);
    match member.folder {
        "" => format!("the sources broken ({files})"),
        folder => format!("the sources of {} broken ({files})", text::visible(folder)),
    }
}

fn quoted(command: &str) -> String {
    format!("`{}`", text::visible(command))
}
