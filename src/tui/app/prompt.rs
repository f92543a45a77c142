//! A question at the foot of the screen: words to type, or options to pick from. What it will do is fixed when it
//! opens, so an answer never reaches a task or request other than the one that was shown.

use crossterm::event::{KeyCode, KeyEvent};

use super::{App, Effect};
use crate::error::Error;
use crate::link::frame::{Approval, Command};
use crate::plan::id::BatchId;
use crate::plan::money::{Money, amount};
use crate::tui::keys::Action;
use crate::tui::text::diff::Quote;
use crate::tui::text::editor::Editor;
use crate::tui::text::pager::Direction;

#[derive(Debug, Clone)]
pub enum Prompt {
    Words {
        title: String,
        editor: Editor,
        purpose: Purpose,
    },
    Menu {
        title: String,
        options: Vec<(String, Step)>,
        at: usize,
    },
}

#[derive(Debug, Clone)]
pub enum Purpose {
    Search,
    Steer {
        task: String,
    },
    Comment(Quote),
    /// The name of the branch whose thread to go to.
    Branch,
    Answer(Approval),
    Amount(Approval),
    Token(Box<Command>),
    SendBack {
        request: String,
    },
    Budget {
        request: String,
    },
}

/// What picking an option does.
#[derive(Debug, Clone)]
pub enum Step {
    Send(Command),
    Ask(Box<Prompt>),
    ShowCard(BatchId),
    Quit { stop: bool },
    Nothing,
}

impl Prompt {
    pub fn words(title: impl Into<String>, purpose: Purpose) -> Self {
        Self::Words {
            title: title.into(),
            editor: Editor::default(),
            purpose,
        }
    }

    pub fn menu(title: impl Into<String>, options: Vec<(String, Step)>) -> Self {
        Self::Menu {
            title: title.into(),
            options,
            at: 0,
        }
    }

    /// Enter alone does nothing, as what is confirmed is hard to take back.
    pub fn confirm(title: String, yes: &str, command: Command) -> Self {
        let options = vec![
            (yes.into(), Step::Send(command)),
            ("Keep it".into(), Step::Nothing),
        ];
        Self::Menu {
            title,
            options,
            at: 1,
        }
    }
}

impl App {
    pub(super) fn take_step(&mut self, step: Step) {
        match step {
            Step::Send(command @ Command::Amend { .. }) => self.amend(command),
            // Its card must not come up behind the inbox.
            Step::Send(command @ Command::Mend { .. }) => {
                self.views.clear();
                self.send(command);
            }
            Step::Send(command) => self.send(command),
            Step::Ask(prompt) => self.prompt = Some(*prompt),
            Step::ShowCard(batch) => self.show_card(batch),
            Step::Quit { stop } => self.effects.push(Effect::Quit { stop }),
            Step::Nothing => {}
        }
    }

    pub(super) fn pick(&mut self, option: usize) {
        if let Some(Prompt::Menu { options, .. }) = &self.prompt
            && let Some((_, step)) = options.get(option).cloned()
        {
            self.prompt = None;
            self.take_step(step);
        }
    }

    pub(super) fn prompt_key(&mut self, key: KeyEvent, action: Option<Action>) {
        match (&mut self.prompt, action) {
            (Some(Prompt::Menu { options, .. }), Some(Action::Quit))
                if matches!(options[0].1, Step::Quit { .. }) =>
            {
                self.pick(0);
            }
            (_, Some(Action::Interrupt | Action::Quit)) => self.prompt = None,
            (
                _,
                Some(
                    action @ (Action::Start
                    | Action::Decline
                    | Action::Pause
                    | Action::Redraw
                    | Action::Suspend),
                ),
            ) => {
                self.act(action);
            }
            (Some(Prompt::Menu { options, at, .. }), _) => match (action, key.code) {
                (Some(Action::Send), _) => {
                    let at = *at;
                    self.pick(at);
                }
                (Some(Action::Earlier), _) | (_, KeyCode::Char('k')) => *at = at.saturating_sub(1),
                (Some(Action::Later), _) | (_, KeyCode::Char('j')) => {
                    *at = (*at + 1).min(options.len() - 1)
                }
                (_, KeyCode::Char(digit @ '1'..='9')) => self.pick(digit as usize - '1' as usize),
                _ => {}
            },
            (
                Some(Prompt::Words {
                    editor, purpose, ..
                }),
                _,
            ) => match action {
                Some(Action::Send) if editor.text().trim().is_empty() => {}
                Some(Action::Send) => {
                    let words = editor.text().to_owned();
                    let purpose = purpose.clone();
                    self.finish(&words, purpose);
                }
                Some(Action::Newline) => editor.insert("\n"),
                Some(Action::Earlier | Action::Later) => {
                    editor.step(Direction::down_if(action == Some(Action::Later)));
                }
                _ => editor.key(key),
            },
            (None, _) => {}
        }
    }

    fn finish(&mut self, typed: &str, purpose: Purpose) {
        let words = typed.trim().to_owned();
        let amount = amount(typed);
        if amount.is_none() && matches!(purpose, Purpose::Amount(_) | Purpose::Budget { .. }) {
            self.error = Some(
                Error::refused(format!("`{words}` is no amount"))
                    .hint("Write a number, such as 2.50."),
            );
            return;
        }

        // In the history, words outlast a refusal.
        if matches!(
            purpose,
            Purpose::Steer { .. }
                | Purpose::Comment(_)
                | Purpose::Answer(_)
                | Purpose::SendBack { .. }
        ) {
            self.remember(words.clone());
        }
        self.prompt = None;
        let command = match purpose {
            Purpose::Search => return self.search(typed.into()),
            Purpose::Steer { task } => Command::Steer { task, text: words },
            Purpose::Comment(quote) => return self.add_comment(quote, words),
            Purpose::Branch => Command::SwitchThread { branch: words },
            Purpose::Answer(approval) => {
                if approval.choice.as_deref() == Some("redo") {
                    self.sent_back_from_review();
                }
                Command::Approve(Approval {
                    words: Some(words),
                    ..approval
                })
            }
            Purpose::Amount(approval) => Command::Approve(Approval { amount, ..approval }),
            Purpose::Token(command) => {
                self.set_review_awaits_reply(&command, true);
                Command::WithToken {
                    token: words,
                    command,
                }
            }
            Purpose::SendBack { request } => Command::Reject {
                request,
                words: Some(words),
            },
            Purpose::Budget { request } => Command::Amend {
                request,
                plan: None,
                budget: amount.and_then(Money::from_usd),
            },
        };
        self.take_step(Step::Send(command));
    }
}
