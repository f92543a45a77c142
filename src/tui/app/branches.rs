//! Going from one branch's thread to another's, and hearing when one that is out of sight needs a person.

use super::prompt::{Prompt, Purpose, Step};
use super::{App, Effect, Focus};
use crate::link::frame::{BranchView, Command, Summary};
use crate::plan::money::Usage;
use crate::text;
use crate::tui::text::row::{fit, width};

impl App {
    pub fn other_branches(&self) -> impl Iterator<Item = &BranchView> {
        let summary = &self.board.summary;
        let all = summary.branches.iter();
        all.filter(|branch| branch.name != summary.branch)
    }

    /// Enter alone goes to the branch that most wants a look.
    pub(super) fn offer_branches(&mut self) {
        let mut others: Vec<_> = self.other_branches().collect();
        // The engine lists only those with a thread or a plan.
        let first = self.first_branch.clone().map(|name| BranchView {
            name,
            ..BranchView::default()
        });
        if let Some(first) = &first
            && first.name != self.board.summary.branch
            && others.iter().all(|branch| branch.name != first.name)
        {
            others.insert(0, first);
        }
        others.sort_by_key(|branch| (branch.needs == 0, branch.running == 0 && !branch.thinking));
        let widest = others.iter().map(|branch| width(&branch.name)).max();
        let columns = widest.unwrap_or(0).min(40) + 2;
        let option = |branch: &&BranchView| {
            let label = fit(&text::visible(&branch.name), columns) + &describe(branch);
            let branch = branch.name.clone();
            (label, Step::Send(Command::SwitchThread { branch }))
        };
        let mut options: Vec<_> = others.iter().map(option).collect();
        let name = Prompt::words(
            "The branch's name; your checkout stays as it is",
            Purpose::Branch,
        );
        options.push((
            "Another branch, or a new one…".into(),
            Step::Ask(Box::new(name)),
        ));
        let title = format!(
            "From {}, go to the thread of",
            text::visible(&self.board.summary.branch)
        );
        self.prompt = Some(Prompt::menu(title, options));
    }

    /// What the engine says next is of another branch.
    pub(super) fn leave_thread(&mut self) {
        let branch = &self.board.summary.branch;
        // A detached HEAD is no branch to go back to.
        if self.first_branch.is_none() && !matches!(branch.as_str(), "" | "HEAD") {
            self.first_branch = Some(branch.clone());
        }
        self.thread = Default::default();
        self.views.clear();
        self.set_focus(Focus::Composer);
        self.rings = false;
    }

    pub(super) fn ring_for_other_branches(&mut self, new: &Summary) {
        for branch in new.branches.iter().filter(|it| it.name != new.branch) {
            let mut old = self.board.summary.branches.iter();
            let old = old.find(|old| old.name == branch.name);
            if self.rings && branch.needs > old.map_or(0, |old| old.needs) {
                let text = format!("{} needs you", branch.name);
                self.effects.push(Effect::Notify(text));
            }
        }
    }
}

fn describe(branch: &BranchView) -> String {
    let mut parts = Vec::new();
    match branch.needs {
        0 => {}
        1 => parts.push("! 1 needs you".into()),
        needs => parts.push(format!("! {needs} need you")),
    }
    if branch.running > 0 {
        parts.push(format!("● {} running", branch.running));
    }
    if branch.thinking {
        parts.push("● thinking".into());
    }
    if branch.usage != Usage::default() {
        parts.push(branch.usage.cost_text());
    }
    parts.join(" · ")
}
