//! Takes keys and tokens out of text: the values that the environment holds, and whatever has the shape of one.

use std::path::Path;

use serde_json::Value;

use crate::config::{Config, Flags};
use crate::plan::id::TaskKey;
use crate::plan::state::State;
use crate::plan::task::{Handoff, Phase};
use crate::process::Env;
use crate::text;

pub const MARK: &str = "[redacted]";
/// A shorter value is a stand-in for a server that wants no key, and would match ordinary words.
const MIN_VALUE_BYTES: usize = 8;
/// The last word of the name of a variable or setting that holds a secret.
const SECRET_NAMES: [&str; 7] = [
    "key",
    "apikey",
    "token",
    "secret",
    "password",
    "passwd",
    "credentials",
];
/// How the keys of well-known services start.
const PREFIXES: [&str; 22] = [
    "sk-",
    "sk_live_",
    "sk_test_",
    "rk_live_",
    "gsk_",
    "xai-",
    "ghp_",
    "gho_",
    "ghu_",
    "ghs_",
    "ghr_",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "xoxp-",
    "xapp-",
    "hf_",
    "npm_",
    "pypi-",
    "AIza",
    "AKIA",
    "ASIA",
];

/// The default knows no value, only shapes.
#[derive(Clone, Default)]
pub struct Secrets {
    /// Longest first, so that no part of one is left where another is its start.
    values: Vec<String>,
}

impl Secrets {
    /// The values of the config's key variables, and of any other whose name says that it is a secret.
    pub fn new(config: &Config, env: &Env) -> Self {
        let named = config.key_names();
        let variables = env
            .iter()
            .filter_map(|(name, value)| Some((name.to_str()?, value.to_str()?.trim())));
        let secret = |(name, value): &(&str, &str)| {
            named.iter().any(|key| key == name) || names_a_secret(name) && !value.starts_with('/')
        };
        let mut values: Vec<_> = variables
            .filter(secret)
            .map(|(_, value)| value.to_owned())
            .collect();
        values.retain(|value| value.len() >= MIN_VALUE_BYTES);
        Self::of_values(values)
    }

    /// For a reader in `checkout`. A broken config doesn't keep it from reading.
    pub fn of(checkout: &Path, env: &Env) -> Self {
        Self::new(
            &Config::load(checkout, env, &Flags::default()).unwrap_or_default(),
            env,
        )
    }

    pub fn of_values(values: impl IntoIterator<Item = String>) -> Self {
        let distinct: std::collections::BTreeSet<_> = values.into_iter().collect();
        let mut values: Vec<_> = distinct.into_iter().collect();
        values.sort_by_key(|value| std::cmp::Reverse(value.len()));
        Self { values }
    }

    pub fn values(&self) -> &[String] {
        &self.values
    }

    /// Redact before clipping: half a key has no shape.
    pub fn redact(&self, text: &str) -> String {
        without_tokens(&without_private_keys(&self.redact_values(text)))
    }

    /// Leaves what only looks like a secret, for text that must otherwise stay exact.
    pub fn redact_values(&self, text: &str) -> String {
        self.values
            .iter()
            .fold(text.to_owned(), |text, value| text.replace(value, MARK))
    }

    /// Redacts the texts of these tasks that views clip. A view made afterwards still needs `redact_json`.
    pub fn redact_tasks(&self, state: &mut State, keys: &[TaskKey]) {
        let redact = |words: &mut String| *words = self.redact(&text::plain(words));
        state
            .requests
            .iter_mut()
            .for_each(|request| redact(&mut request.text));
        for key in keys {
            let Some(task) = state.tasks.get_mut(key) else {
                continue;
            };
            let Handoff {
                owner, next_action, ..
            } = &mut task.handoff;
            task.report
                .iter_mut()
                .chain(owner)
                .chain(next_action)
                .for_each(redact);
            if let Phase::Failed { reason, .. } | Phase::Cancelled { reason } = &mut task.phase {
                redact(reason);
            }
        }
    }

    /// Redacts every string in a document.
    pub fn redact_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.redact(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.redact_json(item)),
            Value::Object(fields) => fields
                .values_mut()
                .for_each(|field| self.redact_json(field)),
            _ => {}
        }
    }
}

fn names_a_secret(name: &str) -> bool {
    let last = name.rsplit(['_', '-', '.']).next().unwrap_or(name);
    // A bare "key" is more often a map's.
    !name.eq_ignore_ascii_case("key")
        && SECRET_NAMES
            .iter()
            .any(|word| last.eq_ignore_ascii_case(word))
}

fn without_private_keys(text: &str) -> String {
    const EDGE: &str = "PRIVATE KEY-----";
    let (mut out, mut rest) = (String::new(), text);
    while let Some((before, body)) = rest.split_once(EDGE) {
        out.extend([before, EDGE]);
        rest = body;
        if before
            .rsplit('\n')
            .next()
            .is_some_and(|line| line.contains("-----BEGIN "))
        {
            out += MARK;
            rest = body.find("-----END ").map_or("", |end| &body[end..]);
        }
    }
    out + rest
}

fn is_word_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_".contains(c)
}

fn without_tokens(text: &str) -> String {
    let (mut out, mut rest, mut previous) = (String::with_capacity(text.len()), text, "");
    // Whatever lies before this offset from the end has been searched for the end of a value, in vain.
    let mut searched = usize::MAX;
    while let Some(start) = rest.find(is_word_char) {
        let (gap, from) = rest.split_at(start);
        out += gap;
        let word = &from[..from.find(|c| !is_word_char(c)).unwrap_or(from.len())];
        let until = |ends: fn(char) -> bool| &from[..from.find(ends).unwrap_or(from.len())];
        let joint = gap.trim_matches([' ', '"', '\'']);
        let labelled = matches!(joint, "=" | ":") && names_a_secret(previous)
            || gap == " " && (previous.eq_ignore_ascii_case("bearer") || previous == "Basic");
        let in_address = gap == ":"
            && out
                .strip_suffix(':')
                .and_then(|it| it.strip_suffix(previous))
                .is_some_and(|it| it.ends_with("://"));
        let mut length = has_key_shape(word).then_some(word.len());
        if length.is_none()
            && from.len() < searched
            && (labelled || in_address || word.starts_with("eyJ"))
        {
            let value = match in_address {
                true => until(|c| c.is_whitespace() || "@/".contains(c)),
                false => until(|c| !is_word_char(c) && !"./+=~".contains(c)),
            };
            let secret = match in_address {
                true => from[value.len()..].starts_with('@'),
                false if labelled => value.len() >= 12 && is_mixed(value),
                false => value.len() >= 30 && value.matches('.').count() >= 2,
            };
            length = secret.then_some(value.len());
            searched = from.len() - value.len() + 1;
        }
        out += if length.is_some() { MARK } else { word };
        (rest, previous) = (&from[length.unwrap_or(word.len())..], word);
    }
    out + rest
}

/// Names made of words are left alone, so `sk-learn-upgrade-notes` stays.
fn has_key_shape(word: &str) -> bool {
    let word = word.trim_start_matches('-');
    let random = |body: &str| {
        body.len() >= 16 && (is_mixed(body) || body.split(['-', '_']).any(|it| it.len() >= 16))
    };
    PREFIXES
        .iter()
        .any(|prefix| word.strip_prefix(prefix).is_some_and(random))
}

fn is_mixed(word: &str) -> bool {
    word.contains(|c: char| c.is_ascii_digit()) && word.contains(|c: char| c.is_ascii_alphabetic())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_shapes_are_redacted() {
        let tail = "a1B2c3D4e5F6g7H8i9J0";
        for (text, left) in [
            (format!("key sk-ant-api03-{tail}."), "key [redacted]."),
            (format!("\"ghp_{tail}\""), "\"[redacted]\""),
            (
                format!("Authorization: Bearer {tail}.x/y== ok"),
                "Authorization: Bearer [redacted] ok",
            ),
            (
                format!("DB_PASSWORD={tail} run --api-key='{tail}'"),
                "DB_PASSWORD=[redacted] run --api-key='[redacted]'",
            ),
            (format!("eyJ{tail}.{tail}.{tail} ok"), "[redacted] ok"),
            (
                "https://me:hunter2!@host/x".into(),
                "https://me:[redacted]@host/x",
            ),
            (
                format!(
                    "-----BEGIN RSA PRIVATE KEY-----\n{tail}\n-----END RSA PRIVATE KEY-----\nok"
                ),
                "-----BEGIN RSA PRIVATE KEY-----[redacted]-----END RSA PRIVATE KEY-----\nok",
            ),
        ] {
            assert_eq!(Secrets::default().redact(&text), left);
        }
    }

    #[test]
    fn ordinary_text_stays() {
        let text = "task-0123456789abcdef0123 sk-learn-upgrade-notes-final token = next_token(); key: 1234567890abcdef \
                    http://localhost:8080/a@b 한국어 Bearer tokens";
        assert_eq!(Secrets::default().redact(text), text);
    }

    #[test]
    fn values_from_the_environment_are_redacted_whatever_their_shape() {
        let env = [
            ("OPENAI_API_KEY", "plain words"),
            ("MY_TOKEN", "plain words too"),
            ("SHORT_KEY", "x"),
            ("USER", "somebody"),
        ];
        let secrets = Secrets::new(&Config::default(), &env.into_iter().collect());
        assert_eq!(
            secrets.redact("x: plain words too, plain words, somebody"),
            "x: [redacted], [redacted], somebody"
        );
    }
}
