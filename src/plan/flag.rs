//! Facts about saved work that need a person's word, whatever the task's scope and checks say.
//!
//! A flag holds all that the person is shown and no more, so two that are equal are the same question.

use serde::{Deserialize, Serialize};

use super::id::Oid;
use super::money::is_default;
use crate::text;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flag {
    pub path: String,
    pub concern: Concern,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Concern {
    /// It has the same contents as this included file.
    Copy {
        of: String,
    },
    /// It holds values of this included file. `names` are of those that have one there.
    Values {
        of: String,
        names: Vec<String>,
    },
    Large {
        megabytes: u64,
    },
    /// Files inside this submodule were changed, which no slice can hold.
    Submodule(SubmoduleEdit),
    /// It is a symbolic link that leads out of the repository.
    Link {
        target: String,
    },
    /// It is the script that this check runs, and the task's scope does not name it.
    CheckScript {
        check: String,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SubmoduleEdit {
    /// Its parent is the submodule as the worker found it.
    pub commit: Oid,
    /// The user has not checked the submodule out, so the commit is in the repository itself and not in the submodule's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub in_superproject: bool,
}

impl SubmoduleEdit {
    /// Under `refs/`. It outlasts the task.
    pub fn ref_name(&self) -> String {
        format!("fanout/edits/{}", self.commit.short())
    }

    /// Applies it to the submodule at `path`, from the top of the user's checkout.
    pub fn command(&self, path: &str) -> String {
        let path = text::shell_word(&text::visible(path));
        let name = text::shell_word(&text::visible(&self.ref_name()));
        if self.in_superproject {
            format!("git diff-tree -p --binary {name} | git apply --directory={path}")
        } else {
            format!("git -C {path} cherry-pick -n {name}")
        }
    }
}

impl Flag {
    pub fn submodule_edit(&self) -> Option<&SubmoduleEdit> {
        match &self.concern {
            Concern::Submodule(edit) => Some(edit),
            _ => None,
        }
    }

    /// It never holds a value itself.
    pub fn sentence(&self) -> String {
        let path = text::visible(&self.path);
        match &self.concern {
            Concern::Copy { of } => format!(
                "{path} is a copy of {}, which .worktreeinclude lists.",
                text::visible(of)
            ),
            Concern::Values { of, names } => {
                let mut which = text::some_of(names.iter().map(|name| text::visible(name)), 10);
                if !which.is_empty() {
                    which = format!(" ({which})");
                }
                format!(
                    "{path} holds values{which} of {}, which .worktreeinclude lists.",
                    text::visible(of)
                )
            }
            Concern::Large { megabytes } => format!("{path} is very large: {megabytes} MB."),
            Concern::Link { target } => format!(
                "{path} is a link to {}, which is {}, so no other clone could follow it.",
                text::visible(target),
                if target.starts_with('/') {
                    "an absolute path"
                } else {
                    "outside the repository"
                }
            ),
            Concern::CheckScript { check } => format!(
                "{path} is the script of the check `{}`, so this change would judge itself.",
                text::clip(&text::visible(check), 200)
            ),
            Concern::Submodule(edit) => format!(
                "It changed files inside the submodule {path}. `{}` brings that edit into your checkout.",
                edit.command(&self.path)
            ),
        }
    }
}
