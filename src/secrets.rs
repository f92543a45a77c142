//! Takes keys and tokens out of text: the values that the environment holds, and whatever has the shape of one.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock};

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
    values: Arc<RwLock<Vec<String>>>,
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
        let values = variables.filter(secret).map(|(_, value)| value.to_owned());
        let providers = config.providers.values();
        Self::of_values(values.chain(providers.flat_map(|provider| provider.secrets(env))))
    }

    /// For a reader in `checkout`. A broken config doesn't keep it from reading.
    pub fn of(checkout: &Path, env: &Env) -> Self {
        Self::new(
            &Config::load(checkout, env, &Flags::default()).unwrap_or_default(),
            env,
        )
    }

    pub fn of_values(values: impl IntoIterator<Item = String>) -> Self {
        let distinct: BTreeSet<_> = values.into_iter().collect();
        let mut values = Vec::from_iter(distinct);
        values.retain(|value| value.len() >= MIN_VALUE_BYTES);
        values.sort_by_key(|value| std::cmp::Reverse(value.len()));
        Self {
            values: Arc::new(RwLock::new(values)),
        }
    }

    /// For values that are found later. Every clone has them too.
    pub fn add(&self, more: Vec<String>) {
        let mut values = self.values.write().unwrap_or_else(PoisonError::into_inner);
        values.extend(more);
        values.sort_by_key(|value| std::cmp::Reverse(value.len()));
    }

    pub fn values(&self) -> Vec<String> {
        self.values
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    /// Redact before clipping: half a key has no shape.
    pub fn redact(&self, text: &str) -> String {
        without_secret_shapes(&self.redact_values(text))
    }

    /// Leaves what only looks like a secret, for text that must otherwise stay exact.
    pub fn redact_values(&self, text: &str) -> String {
        self.values
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .iter()
            .fold(text.to_owned(), |text, value| text.replace(value, MARK))
    }

    /// Redacts the texts of these tasks that views clip. A view made afterwards still needs `redact_json`.
    pub fn redact_tasks(&self, state: &mut State, keys: &[TaskKey]) {
        let redact = |words: &mut String| *words = self.redact(&text::plain(words));
        for request in &mut state.requests {
            redact(&mut request.text);
        }
        for key in keys {
            let Some(task) = state.tasks.get_mut(key) else {
                continue;
            };
            let Handoff {
                owner, next_action, ..
            } = &mut task.handoff;
            for words in [&mut task.report, owner, next_action].into_iter().flatten() {
                redact(words);
            }
            if let Phase::Failed { reason, .. } | Phase::Cancelled { reason } = &mut task.phase {
                redact(reason);
            }
        }
    }

    /// Redacts every string in a document.
    pub fn redact_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.redact(text),
            Value::Array(items) => {
                for item in items {
                    self.redact_json(item);
                }
            }
            Value::Object(fields) => {
                for field in fields.values_mut() {
                    self.redact_json(field);
                }
            }
            _ => {}
        }
    }
}

/// What `plain` has where `redacted` has its marks, if it has any and the two are the same but for that.
pub fn under_marks<'a>(redacted: &str, plain: &'a str) -> Option<Vec<&'a str>> {
    let (before_last_mark, last) = redacted.rsplit_once(MARK)?;
    let mut pieces = before_last_mark.split(MARK);
    let after_first = plain.strip_prefix(pieces.next()?)?;
    let mut rest = after_first.strip_suffix(last)?;

    let mut hidden = Vec::new();
    for piece in pieces {
        let shortest = rest.ceil_char_boundary(MIN_VALUE_BYTES);
        let end = shortest + rest[shortest..].find(piece)?;
        hidden.push(&rest[..end]);
        rest = &rest[end + piece.len()..];
    }
    hidden.push(rest);
    (rest.len() >= MIN_VALUE_BYTES).then_some(hidden)
}

/// Whether a variable or a setting is better kept from a command. It errs further towards yes than redaction does,
/// which would spoil text.
pub fn looks_secret(name: &str, value: &str) -> bool {
    const WORDS: [&str; 10] = [
        "key", "keys", "pass", "pat", "auth", "dsn", "jwt", "cookie", "webhook", "creds",
    ];
    const ENDINGS: [&str; 9] = [
        "apikey",
        "token",
        "secret",
        "secrets",
        "password",
        "passwd",
        "passphrase",
        "credential",
        "credentials",
    ];
    let name = name.to_ascii_lowercase();
    let says_so = |word: &str| WORDS.contains(&word) || ENDINGS.iter().any(|it| word.ends_with(it));
    let has_password = value.split("://").skip(1).any(|rest| {
        let login = rest
            .split(['/', ' '])
            .next()
            .and_then(|it| it.rsplit_once('@'));
        login.is_some_and(|(login, _)| login.contains(':'))
    });
    name.split(['_', '-', '.']).any(says_so)
        || name.ends_with("_pwd")
        || has_password
        || !value.starts_with('/') && without_secret_shapes(value) != value
}

fn names_a_secret(name: &str) -> bool {
    let last = name.rsplit(['_', '-', '.']).next().unwrap_or(name);
    // A bare "key" is more often a map's.
    !name.eq_ignore_ascii_case("key")
        && SECRET_NAMES
            .iter()
            .any(|word| last.eq_ignore_ascii_case(word))
}

fn without_secret_shapes(text: &str) -> String {
    without_tokens(&without_private_keys(text))
}

fn without_private_keys(text: &str) -> String {
    const EDGE: &str = "PRIVATE KEY-----";
    let mut out = String::new();
    let mut rest = text;
    while let Some((before, body)) = rest.split_once(EDGE) {
        out.extend([before, EDGE]);
        rest = body;
        let line = before.rsplit('\n').next().unwrap_or_default();
        if line.contains("-----BEGIN ") {
            out += MARK;
            rest = body.find("-----END ").map_or("", |end| &body[end..]);
        }
    }
    out + rest
}

fn is_word_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_".contains(c)
}

/// Why a word may start a secret though it has no well-known prefix.
#[derive(Clone, Copy)]
enum Clue {
    /// It follows `scheme://user:`.
    Password,
    /// It follows a word such as `token=` or `Bearer`.
    Label,
    /// It starts as a JSON web token does.
    WebToken,
}

impl Clue {
    /// `before` is all that precedes the word, and ends with the `previous` word and the `gap` after that.
    fn find(before: &str, previous: &str, gap: &str, word: &str) -> Option<Self> {
        let before_user = before
            .strip_suffix(':')
            .and_then(|before| before.strip_suffix(previous));
        let is_assigned = matches!(gap.trim_matches([' ', '"', '\'']), "=" | ":");
        let is_scheme = previous.eq_ignore_ascii_case("bearer") || previous == "Basic";

        if gap == ":" && before_user.is_some_and(|before| before.ends_with("://")) {
            Some(Self::Password)
        } else if is_assigned && names_a_secret(previous) || gap == " " && is_scheme {
            Some(Self::Label)
        } else if word.starts_with("eyJ") {
            Some(Self::WebToken)
        } else {
            None
        }
    }

    /// The value that the text starts with.
    fn value(self, text: &str) -> &str {
        let ends = |c: char| match self {
            Self::Password => c.is_whitespace() || "@/".contains(c),
            Self::Label | Self::WebToken => !is_word_char(c) && !"./+=~".contains(c),
        };
        &text[..text.find(ends).unwrap_or(text.len())]
    }

    fn is_borne_out(self, value: &str, after: &str) -> bool {
        match self {
            Self::Password => after.starts_with('@'),
            Self::Label => value.len() >= 12 && is_mixed(value),
            Self::WebToken => value.len() >= 30 && value.matches('.').count() >= 2,
        }
    }
}

fn without_tokens(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    let mut rest = text;
    let mut previous = "";
    // Whatever lies before this offset from the end has been searched for the end of a value, in vain.
    let mut searched = usize::MAX;
    while let Some(start) = rest.find(is_word_char) {
        let (gap, from) = rest.split_at(start);
        out += gap;
        let word = &from[..from.find(|c| !is_word_char(c)).unwrap_or(from.len())];

        let mut secret = None;
        if has_key_shape(word) {
            secret = Some(word);
        } else if from.len() < searched
            && let Some(clue) = Clue::find(&out, previous, gap, word)
        {
            let value = clue.value(from);
            let after = &from[value.len()..];
            if clue.is_borne_out(value, after) {
                secret = Some(value);
            }
            searched = after.len() + 1;
        }

        out += if secret.is_some() { MARK } else { word };
        rest = &from[secret.unwrap_or(word).len()..];
        previous = word;
    }
    out + rest
}

/// Names made of words are left alone, so `sk-learn-upgrade-notes` stays.
fn has_key_shape(word: &str) -> bool {
    let word = word.trim_start_matches('-');
    let random = |body: &str| {
        body.len() >= 16 && (is_mixed(body) || body.split(['-', '_']).any(|part| part.len() >= 16))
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
    fn a_redacted_text_shows_where_its_secrets_are_in_the_plain_one() {
        let hidden = under_marks("a [redacted] [redacted].", "a one two-3 한국어 key.");
        assert_eq!(hidden, Some(vec!["one two-3", "한국어 key"]));
        for plain in ["a short.", "b plain words.", "a plain words", "a ."] {
            assert_eq!(under_marks("a [redacted].", plain), None, "{plain}");
        }
        assert_eq!(under_marks("[redacted] [redacted]", "a b"), None);
        assert_eq!(under_marks("no mark at all", "no mark at all"), None);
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
