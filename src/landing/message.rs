//! A commit's message. No line that fanout writes is longer than commit linters allow.

use super::body;
use super::subjects::{self, fit};
use crate::config::{SubjectFields, render_subject};
use crate::error::{Error, Result};
use crate::git::{
    CHECK_TRAILER, HOST_TRAILER, MESSAGE_WIDTH, PACKET_TRAILER, RED_TRAILER, REVERTS, TASK_TRAILER,
    WORKER_TRAILER, trailer, unfold_trailers,
};
use crate::plan::hosts::HostName;
use crate::plan::id::Oid;
use crate::plan::task::Task;
use crate::secrets::Secrets;
use crate::text::{self, prose};
use crate::workspace::Workspace;

const RECENT_SUBJECTS: &str = "--max-count=50";
/// A goal's first line that is longer gives only its first sentence.
const USUAL_SUBJECT: usize = 72;

/// One wording of a message.
#[derive(PartialEq)]
pub(super) struct Form {
    pub whole: String,
    /// Without the body that fanout wrote.
    pub short: String,
}

pub struct Message {
    title: String,
    /// A person's words, which stand in place of the template's.
    given: Option<String>,
    reverts: Option<Oid>,
    body: String,
    trailers: String,
}

impl Message {
    pub fn of_slice(task: &Task, checks: &[String], host: &HostName, secrets: &Secrets) -> Self {
        let is_waived = |check: &String| task.waived.contains(check);
        let (red, green): (Vec<_>, Vec<_>) = checks.iter().cloned().partition(is_waived);
        let trailers = [
            trailer(TASK_TRAILER, task.id()),
            trailer(PACKET_TRAILER, &task.spec.hash),
            trailer(WORKER_TRAILER, task.profile()),
            check_trailers(&green),
            red.iter()
                .map(|check| trailer(RED_TRAILER, check))
                .collect(),
            match host.remote() {
                Some(host) if !checks.is_empty() => trailer(HOST_TRAILER, host),
                _ => String::new(),
            },
        ];
        let mut title = task.spec.packet.subject();
        if task.spec.packet.title.is_none() && title.chars().count() > USUAL_SUBJECT {
            title = prose::first_sentence(&title).to_owned();
        }
        let has_own_body = |words: &String| words.trim().contains('\n');
        let body = if task.subject.as_ref().is_some_and(has_own_body) {
            String::new()
        } else {
            body::of(task, &title, secrets)
        };
        Self {
            title,
            body,
            given: task.subject.clone(),
            reverts: task.spec.reverts.clone(),
            trailers: trailers.concat(),
        }
    }

    /// For a commit that is no task's slice.
    pub fn plain(title: String, checks: &[String]) -> Self {
        Self {
            title,
            given: None,
            reverts: None,
            body: String::new(),
            trailers: check_trailers(checks),
        }
    }

    /// The message as the config or a person has it.
    pub(super) async fn first_form(&self, workspace: &Workspace) -> Result<Form> {
        Ok(match &self.given {
            Some(words) => self.form(words),
            None => self.form(&templated(workspace, &self.title).await?),
        })
    }

    /// What to try if a hook refuses that. A person's words have no other form.
    pub(super) async fn other_forms(
        &self,
        workspace: &Workspace,
        parent: &Oid,
        tree: &Oid,
    ) -> Result<Vec<Form>> {
        if self.given.is_some() {
            return Ok(Vec::new());
        }
        let repo = &workspace.context.repo;
        let recent = repo
            .git(["rev-list", "--no-merges", "--no-commit-header"])
            .args(["--format=%s", RECENT_SUBJECTS, parent.as_str(), "--"]);
        let (recent, changes) = tokio::try_join!(recent.text(), repo.changes(parent, tree))?;
        let paths: Vec<_> = changes.iter().map(|change| change.path.as_str()).collect();
        let subjects = subjects::forms(&subjects::Evidence {
            title: &self.title,
            branch: &workspace.branch().await,
            paths: &paths,
            recent: &recent,
        });

        // What a template adds below the subject, such as a sign-off, goes with each of them.
        let first = templated(workspace, &self.title).await?;
        let body = first.split_once('\n').map_or("", |(_, body)| body);
        let lowered = templated(workspace, &subjects::in_mid_sentence(&self.title)).await?;
        let mut forms = vec![self.form(&first)];
        let others = subjects.iter().map(|subject| format!("{subject}\n{body}"));
        let has_template = workspace.context.config.commit_subject.is_some();
        for words in has_template.then_some(lowered).into_iter().chain(others) {
            let form = self.form(&words);
            if !forms.contains(&form) {
                forms.push(form);
            }
        }
        Ok(forms.split_off(1))
    }

    fn form(&self, words: &str) -> Form {
        Form {
            whole: self.with_words(words, &self.body),
            short: self.with_words(words, ""),
        }
    }

    /// `words` are a subject, and perhaps lines that go below `own_body`.
    fn with_words(&self, words: &str, own_body: &str) -> String {
        let words = text::plain(words.trim());
        let (subject, body) = words.split_once('\n').unwrap_or((&words, ""));
        let mut message = fit(&text::one_line(subject), MESSAGE_WIDTH) + "\n\n";
        if let Some(slice) = &self.reverts {
            message += &format!("{REVERTS}{slice}.\n\n");
        }
        if !own_body.is_empty() {
            message += &format!("{own_body}\n\n");
        }
        let body = body.trim();
        if let Some(last) = body.lines().next_back() {
            // git reads trailers in the last paragraph alone.
            let is_trailer = last
                .split_once(": ")
                .is_some_and(|(key, _)| !key.contains(' '));
            message += body;
            message += if is_trailer { "\n" } else { "\n\n" };
        }
        message + &self.trailers
    }

    /// Without its trailers a slice would land twice, so they come back if a hook took them out.
    pub(super) fn as_edited(&self, edited: &str) -> Result<String> {
        let edited = edited.trim();
        if edited.is_empty() {
            return Err(Error::new("a hook left the commit message empty"));
        }
        let kept = unfold_trailers(edited);
        let is_kept = |trailer| kept.lines().skip(1).any(|line| line == trailer);
        if unfold_trailers(&self.trailers).lines().all(is_kept) {
            Ok(format!("{edited}\n"))
        } else {
            Ok(format!("{edited}\n\n{}", self.trailers))
        }
    }
}

async fn templated(workspace: &Workspace, title: &str) -> Result<String> {
    let Some(template) = &workspace.context.config.commit_subject else {
        return Ok(title.to_owned());
    };
    let fields = SubjectFields {
        title,
        id: &workspace.owner.id,
        branch: &workspace.branch().await,
    };
    render_subject(template, fields).map_err(|why| Error::new(why).hint("Mend it in the config."))
}

fn check_trailers(checks: &[String]) -> String {
    checks
        .iter()
        .map(|check| trailer(CHECK_TRAILER, check))
        .collect()
}
