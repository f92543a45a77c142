//! Arguments as models write them. One that is missing or of the wrong type is refused by its name.

use serde::Deserialize;
use serde_json::Value;
use serde_with::apply;

use crate::model::lenient::or_default;
use crate::plan::packet::List;

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
pub struct Ask {
    pub question: Option<String>,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
pub struct GiveUp {
    pub reason: Option<String>,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
pub struct RequestScope {
    pub paths: List,
    pub reason: String,
}

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
pub struct Tick {
    /// Its text or its number.
    pub item: Value,
    pub finding: String,
}

/// A whole number, which a model may put in quotes.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "WrittenNumber")]
pub struct Number(pub usize);

#[derive(Deserialize)]
#[serde(untagged)]
enum WrittenNumber {
    Bare(usize),
    Quoted(String),
}

impl TryFrom<WrittenNumber> for Number {
    type Error = std::num::ParseIntError;

    fn try_from(written: WrittenNumber) -> Result<Self, Self::Error> {
        match written {
            WrittenNumber::Bare(number) => Ok(Self(number)),
            WrittenNumber::Quoted(text) => text.trim().parse().map(Self),
        }
    }
}

pub fn required(argument: Option<String>, name: &str) -> Result<String, String> {
    argument.ok_or_else(|| format!("`{name}` is required, as a string."))
}

/// The same, for an argument that is of no use when it is blank.
pub fn required_words(argument: Option<String>, name: &str) -> Result<String, String> {
    required(argument.filter(|words| !words.trim().is_empty()), name)
}

/// True or false, which a model may put in quotes.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(from = "Value")]
pub struct Switch(pub bool);

impl From<Value> for Switch {
    fn from(written: Value) -> Self {
        let is_word = |word: &str| word.trim().eq_ignore_ascii_case("true");
        Self(written == true || written.as_str().is_some_and(is_word))
    }
}
