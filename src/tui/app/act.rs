//! From a key to an action, and from an action to what it does.

use crossterm::event::{Event, KeyEvent, KeyEventKind, MouseEventKind};

use super::pending::Program;
use super::prompt::{Prompt, Purpose, Step};
use super::review::ReviewOf;
use super::{App, Effect, Focus, PageKind, Part, View, name_of, needs};
use crate::link::frame::{Command, Retry};
use crate::plan::view::TaskView;
use crate::text;
use crate::tui::keys::{Action, Scope};
use crate::tui::text::pager::Direction;
use crate::tui::view;

impl App {
    pub fn event(&mut self, event: Event) {
        match event {
            Event::Key(key) if key.kind != KeyEventKind::Release => {
                self.on_user_input();
                self.key(key);
            }
            Event::Paste(text) => {
                self.on_user_input();
                self.paste(&text);
            }
            Event::Mouse(mouse) if mouse.kind != MouseEventKind::Moved => {
                if !matches!(mouse.kind, MouseEventKind::Up(_)) {
                    self.on_user_input();
                }
                self.mouse(mouse);
            }
            _ => {}
        }
        self.catch_up();
    }

    /// A pane that follows its end again takes in what was held back.
    fn catch_up(&mut self) {
        for pane in self.panes.values_mut().filter(|pane| pane.pager.follows()) {
            pane.output.push("");
        }
    }

    fn on_user_input(&mut self) {
        self.notice = None;
        self.error = None;
        self.stop_clock();
    }

    /// Pasted text is never read as keys: it goes to the draft from wherever the focus is.
    fn paste(&mut self, text: &str) {
        match &mut self.prompt {
            Some(Prompt::Words { editor, .. }) => editor.insert(text),
            None if !self.card_only => {
                self.views.clear();
                self.set_focus(Focus::Composer);
                self.composer.editor.insert(text);
                self.composer.completion = None;
            }
            _ => {}
        }
    }

    fn key(&mut self, key: KeyEvent) {
        let action = self.settings.keys.action(key, self.scopes());
        self.quit_was_pressed &= action == Some(Action::Quit);
        match action {
            _ if self.prompt.is_some() => self.prompt_key(key, action),
            Some(action) => self.act(action),
            None if self.part() == Part::Composer && !self.card_only => {
                self.composer.editor.key(key);
                self.complete();
            }
            None => {}
        }
    }

    pub fn complete(&mut self) {
        if self.composer.complete(&self.settings.themes) {
            self.effects.push(Effect::LoadFiles);
        }
    }

    pub(super) fn act(&mut self, action: Action) {
        if self.give_up_on(action) {
            return;
        }
        match action.entry().scope {
            Scope::Anywhere => self.act_anywhere(action),
            Scope::Composer if self.card_only => {}
            Scope::Composer => self.act_in_composer(action),
            Scope::Card => self.error = self.act_on_card(action).err(),
            Scope::Browse => self.navigate(action),
            Scope::Review => self.act_in_review(action),
            Scope::Answer => {
                if let Some(need) = self.need()
                    && let Some(answer) = need.answers.iter().find(|it| it.action == action)
                {
                    self.take_step(self.minding_comments(need, answer.step.clone()));
                }
            }
            Scope::Task => match self.task().cloned() {
                Some(task) => self.act_on_task(action, &task),
                None if action == Action::Open => self.act(Action::First),
                None => {}
            },
        }
    }

    fn act_anywhere(&mut self, action: Action) {
        match action {
            Action::Start | Action::Decline => self.error = self.act_on_card(action).err(),
            Action::FocusNext
                if self.part() == Part::Composer && self.composer.completion.is_some() =>
            {
                self.composer.accept();
                self.complete();
            }
            Action::FocusNext | Action::FocusPrevious => {
                self.move_focus(Direction::down_if(action == Action::FocusNext))
            }
            Action::Inbox | Action::Pause | Action::Branches | Action::History
                if self.card_only => {}
            Action::Branches => self.offer_branches(),
            Action::History => {
                let is_history = |view: &mut View| matches!(view, View::Page(page) if page.kind == PageKind::History);
                if self.views.pop_if(is_history).is_none() {
                    self.effects.push(Effect::LoadHistory(None));
                }
            }
            Action::Inbox => {
                let was_open = self.part() == Part::Inbox;
                self.views.clear();
                self.inbox.select(0);
                if !was_open {
                    self.views.push(View::Inbox);
                }
            }
            Action::Pause => self.send(if self.would_resume() {
                Command::Resume
            } else {
                Command::Pause
            }),
            Action::Meter | Action::Help => {
                let (kind, title, rows) = match action {
                    Action::Meter => (
                        PageKind::Meter,
                        "Spend",
                        view::meter::breakdown(&self.board, &self.index),
                    ),
                    _ => (
                        PageKind::Help,
                        "Keys",
                        view::pages::help(&self.settings.keys),
                    ),
                };
                if self
                    .views
                    .pop_if(|view| matches!(view, View::Page(page) if page.kind == kind))
                    .is_none()
                {
                    self.open_page(kind, title.into(), rows);
                }
            }
            Action::Mouse => {
                self.settings.mouse ^= true;
                self.say(if self.settings.mouse {
                    "The mouse is on."
                } else {
                    "The mouse is left to the terminal."
                });
            }
            Action::Redraw => self.effects.push(Effect::Redraw),
            Action::Suspend => self.effects.push(Effect::Suspend),
            Action::Quit if self.card_only => self.effects.push(Effect::Quit { stop: false }),
            Action::Quit if std::mem::replace(&mut self.quit_was_pressed, true) => self.leave(),
            Action::Quit => self.say(format!(
                "Press {} again to leave.",
                self.settings.keys.name(Action::Quit)
            )),
            _ => self.navigate(action),
        }
    }

    pub(super) fn leave(&mut self) {
        let unsent = format!(
            "Your review has {} unsent",
            text::count(self.comments.len(), "comment")
        );
        if !self.is_busy() {
            if self.comments.is_empty() {
                return self.effects.push(Effect::Quit { stop: false });
            }
            let options = vec![
                ("Leave all the same".into(), Step::Quit { stop: false }),
                ("Stay".into(), Step::Nothing),
            ];
            self.prompt = Some(Prompt::menu(unsent, options));
            return;
        }
        let elsewhere: usize = self.other_branches().map(|branch| branch.running).sum();
        let mut title = match self.index.moving.len() + elsewhere {
            0 => "The coordinator is at work".into(),
            tasks => format!("Work is under way on {}", text::count(tasks, "task")),
        };
        if !self.comments.is_empty() {
            title += &format!(". {unsent}");
        }
        let mut options = Vec::new();
        if !self.hosts_engine {
            options.push(("Leave it running".into(), Step::Quit { stop: false }));
        }
        let stop = "Stop it, keeping all work, and leave";
        options.push((stop.into(), Step::Quit { stop: true }));
        options.push(("Stay".into(), Step::Nothing));
        self.prompt = Some(Prompt::menu(title, options));
    }

    fn act_in_composer(&mut self, action: Action) {
        match action {
            Action::Send if self.composer.accept() => self.complete(),
            Action::Send => self.submit(),
            Action::Newline => {
                self.composer.editor.insert("\n");
                self.complete();
            }
            Action::Interrupt if self.composer.completion.take().is_some() => {}
            Action::Interrupt if self.board.summary.thinking => self.send(Command::Interrupt),
            Action::Interrupt => self
                .thread
                .pager
                .go_to_end(&self.thread.rows, Direction::Down),
            Action::EditDraft => self
                .effects
                .push(Effect::EditDraft(self.composer.editor.text().into())),
            _ => self
                .composer
                .step(Direction::down_if(action == Action::Later)),
        }
    }

    fn act_on_task(&mut self, action: Action, view: &TaskView) {
        let key = view.key;
        let id = &view.id;
        let task = name_of(view);
        match action {
            Action::Open if self.go_to_listed_file() => {}
            Action::Open if self.part() == Part::Pane(key) => self.zoomed ^= true,
            Action::Open => {
                self.views.clear();
                self.selected = Some(key);
                self.focus = Focus::Panes;
                self.zoomed = true;
            }
            Action::Answer => match self
                .inbox
                .needs
                .iter()
                .position(|need| need.key == Some(key))
            {
                Some(at) => {
                    self.inbox.select(at);
                    self.views = vec![View::Inbox];
                }
                None => self.say(format!("{id} needs nothing from you.")),
            },
            Action::Review | Action::ReviewBatch => {
                let is_of_batch = action == Action::ReviewBatch;
                if self
                    .review()
                    .is_some_and(|open| open.of.is_of_batch == is_of_batch)
                {
                    self.views.pop();
                } else {
                    self.open_review(ReviewOf {
                        task: key,
                        is_of_batch,
                        is_since: false,
                    });
                }
            }
            Action::Steer => {
                self.prompt = Some(Prompt::words(
                    format!("Steer {id}"),
                    Purpose::Steer { task },
                ));
            }
            Action::Cancel => {
                let retry = self.settings.keys.name(Action::Retry);
                self.prompt = Some(Prompt::confirm(
                    format!("Cancel {id}?"),
                    &format!("Cancel it; its work is kept, and {retry} takes it up again"),
                    Command::Cancel { task },
                ));
            }
            Action::Retry => self.send(Command::Retry {
                task,
                how: Retry::Again,
            }),
            Action::RetryChecks => self.send(Command::Retry {
                task,
                how: Retry::Checks,
            }),
            Action::Escalate => self.send(Command::Retry {
                task,
                how: Retry::Escalate,
            }),
            Action::Amend => self.effects.push(Effect::LoadTaskToEdit(key)),
            Action::OpenEditor => self.open_worktree(task, Program::Editor),
            Action::OpenShell => self.open_worktree(task, Program::Shell),
            Action::Log => self.effects.push(Effect::LoadLog(key)),
            Action::Packet => self.effects.push(Effect::LoadPacket(key)),
            Action::Revert if view.commit.is_none() => {
                self.say(format!("{id} has no commit to revert."))
            }
            Action::Revert => {
                let title = format!("Revert the commit of {id} on {}?", view.branch);
                self.prompt = Some(Prompt::confirm(
                    title,
                    "Revert it, as a new checked commit",
                    Command::Revert { task },
                ));
            }
            Action::Discard => self.prompt = Some(needs::discard(view)),
            _ => {}
        }
    }
}
