//! Keys and the actions they stand for. While text is typed, a printable key is always text, however it is bound.

mod table;

use std::collections::BTreeMap;
use std::fmt;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
pub use table::{Action, EDITING, Scope, TABLE};

use crate::error::{Error, Result};
use crate::text;

const NAMED: [(&str, KeyCode); 15] = [
    ("Enter", KeyCode::Enter),
    ("Esc", KeyCode::Esc),
    ("Tab", KeyCode::Tab),
    ("Space", KeyCode::Char(' ')),
    ("Backspace", KeyCode::Backspace),
    ("Delete", KeyCode::Delete),
    ("Insert", KeyCode::Insert),
    ("Up", KeyCode::Up),
    ("Down", KeyCode::Down),
    ("Left", KeyCode::Left),
    ("Right", KeyCode::Right),
    ("Home", KeyCode::Home),
    ("End", KeyCode::End),
    ("PageUp", KeyCode::PageUp),
    ("PageDown", KeyCode::PageDown),
];
const MODIFIERS: [(&str, KeyModifiers); 3] = [
    ("Ctrl", KeyModifiers::CONTROL),
    ("Alt", KeyModifiers::ALT),
    ("Shift", KeyModifiers::SHIFT),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Key(KeyCode, KeyModifiers);

impl From<KeyEvent> for Key {
    fn from(
        KeyEvent {
            code, modifiers, ..
        }: KeyEvent,
    ) -> Self {
        let shift = modifiers.contains(KeyModifiers::SHIFT);
        let rest = modifiers - KeyModifiers::SHIFT;
        match code {
            KeyCode::BackTab => Self(KeyCode::Tab, rest | KeyModifiers::SHIFT),
            KeyCode::Char(c) if rest.contains(KeyModifiers::CONTROL) => {
                Self(KeyCode::Char(c.to_ascii_lowercase()), rest)
            }
            KeyCode::Char(c) => Self(
                KeyCode::Char(if shift { c.to_ascii_uppercase() } else { c }),
                rest,
            ),
            _ => Self(code, modifiers),
        }
    }
}

/// Reads a key as the config writes it, such as `ctrl+y`, `G` or `pageup`.
pub fn parse(written: &str) -> Option<KeyEvent> {
    let mut rest = written.trim();
    let mut modifiers = KeyModifiers::NONE;
    while let Some((name, after)) = rest
        .split_once(['+', '-'])
        .filter(|(name, _)| !name.is_empty())
    {
        modifiers |= MODIFIERS
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(name.trim()))?
            .1;
        rest = after.trim();
    }

    let named = NAMED
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(rest))
        .map(|(_, code)| *code);
    let function = || {
        rest.strip_prefix(['f', 'F'])?
            .parse()
            .ok()
            .filter(|n| (1..=24).contains(n))
            .map(KeyCode::F)
    };

    let code = rest
        .parse()
        .ok()
        .map(KeyCode::Char)
        .or(named)
        .or_else(function)?;
    Some(KeyEvent::new(code, modifiers))
}

impl Key {
    fn is_printable(self) -> bool {
        matches!(self, Self(KeyCode::Char(_), KeyModifiers::NONE))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, held) in MODIFIERS {
            if self.1.contains(held) {
                write!(f, "{name}+")?;
            }
        }
        match (NAMED.iter().find(|(_, code)| *code == self.0), self.0) {
            (Some((name, _)), _) => f.write_str(name),
            (_, KeyCode::Char(c)) if self.1.contains(KeyModifiers::CONTROL) => {
                write!(f, "{}", c.to_ascii_uppercase())
            }
            (_, code) => write!(f, "{code}"),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Keymap(Vec<(Key, Action)>);

impl Default for Keymap {
    fn default() -> Self {
        let keys = TABLE.iter().flat_map(|entry| {
            entry
                .keys
                .split(' ')
                .filter_map(parse)
                .map(|key| (key, entry.action))
        });
        Self(keys.map(|(key, action)| (key.into(), action)).collect())
    }
}

impl Keymap {
    /// The user's keys replace an action's own, and are taken from other actions of the same scope.
    pub fn new(own: &BTreeMap<String, Vec<String>>) -> Result<Self> {
        let mut bound: Vec<(Key, Action)> = Vec::new();
        for (name, keys) in own {
            let entry = TABLE
                .iter()
                .find(|entry| entry.name == name)
                .ok_or_else(|| {
                    let nearest = text::nearest(name, TABLE.iter().map(|entry| entry.name))
                        .unwrap_or_default();
                    Error::refused(format!("[keys] has no action `{}`", text::visible(name))).hint(
                        format!("Did you mean `{nearest}`? The help lists every action's name."),
                    )
                })?;
            for written in keys {
                let refuse = |why: String| {
                    Error::refused(format!("[keys] {name}: `{}` {why}", text::visible(written)))
                };
                let hint = "Write a key such as \"x\", \"ctrl+y\", \"alt+enter\" or \"f5\".";
                let key =
                    Key::from(parse(written).ok_or_else(|| refuse("is no key".into()).hint(hint))?);
                let typed =
                    key.is_printable() || key.1.is_empty() && !matches!(key.0, KeyCode::F(_));
                if typed && matches!(entry.action, Action::Start | Action::Decline) {
                    return Err(refuse("could be typed by accident".into())
                        .hint("Use a key with Ctrl or Alt."));
                }
                if key.is_printable() && entry.scope == Scope::Composer {
                    return Err(refuse("is text in the composer".into())
                        .hint("Use a key with Ctrl or Alt."));
                }
                if let Some((_, other)) = bound
                    .iter()
                    .find(|other| clash(**other, (key, entry.action)))
                {
                    return Err(refuse(format!("is bound to `{}` too", other.entry().name))
                        .hint("Change one of them."));
                }
                bound.push((key, entry.action));
            }
        }

        let mut defaults = Self::default().0;
        defaults.retain(|default| {
            !own.contains_key(default.1.entry().name)
                && !bound.iter().any(|own| clash(*own, *default))
        });
        Ok(Self([bound, defaults].concat()))
    }

    /// `scopes` has the nearest first.
    pub fn action(&self, key: KeyEvent, scopes: &[Scope]) -> Option<Action> {
        let key = Key::from(key);
        let within = |scope: &Scope| {
            self.0
                .iter()
                .find(|(bound, action)| *bound == key && action.entry().scope == *scope)
        };
        let typing = key.is_printable() && scopes.contains(&Scope::Composer);
        if typing {
            return None;
        }
        let (_, action) = scopes.iter().chain([&Scope::Anywhere]).find_map(within)?;
        Some(*action)
    }

    /// The keys that reach `action` from these scopes.
    pub fn keys(&self, action: Action, scopes: &[Scope]) -> impl Iterator<Item = Key> {
        let own = self
            .0
            .iter()
            .filter(move |(_, bound)| *bound == action)
            .map(|(key, _)| *key);
        own.filter(move |key| {
            scopes.is_empty() || self.action(KeyEvent::new(key.0, key.1), scopes) == Some(action)
        })
    }

    /// The action's first key, or its name if it has none.
    pub fn name(&self, action: Action) -> String {
        self.keys(action, &[])
            .next()
            .map_or_else(|| action.entry().name.into(), |key| key.to_string())
    }
}

fn clash((key, action): (Key, Action), (other_key, other): (Key, Action)) -> bool {
    let scopes = [action.entry().scope, other.entry().scope];
    key == other_key
        && action != other
        && (scopes[0] == scopes[1] || scopes.contains(&Scope::Anywhere))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keymap(own: &[(&str, &str)]) -> Result<Keymap> {
        Keymap::new(
            &own.iter()
                .map(|(name, key)| (name.to_string(), vec![key.to_string()]))
                .collect(),
        )
    }

    #[test]
    fn every_default_key_is_read_and_has_one_meaning() {
        let keys = Keymap::default().0;
        assert_eq!(
            keys.len(),
            TABLE.iter().flat_map(|entry| entry.keys.split(' ')).count()
        );
        assert!(
            keys.iter()
                .all(|one| keys.iter().all(|other| !clash(*one, *other)))
        );
    }

    #[test]
    fn a_rebound_key_replaces_the_old_one_and_wins_over_a_default() {
        let keys = keymap(&[("start", "Ctrl-P"), ("steer", "shift+s")]).unwrap();
        let action = |key| keys.action(parse(key).unwrap(), &[Scope::Task]);
        assert_eq!(
            ["ctrl+p", "ctrl+y", "S", "s"].map(action),
            [Some(Action::Start), None, Some(Action::Steer), None]
        );
    }

    #[test]
    fn a_bad_binding_is_refused_with_its_cause() {
        for (own, said) in [
            (&[("stear", "x")][..], "Did you mean `steer`?"),
            (&[("steer", "hyper+x")], "is no key"),
            (&[("start", "y")], "could be typed by accident"),
            (&[("start", "enter")], "could be typed by accident"),
            (&[("send", "s")], "is text in the composer"),
            (&[("steer", "w"), ("retry", "w")], "is bound to `retry` too"),
        ] {
            assert!(keymap(own).unwrap_err().full().contains(said), "{own:?}");
        }
    }
}
