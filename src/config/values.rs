//! Values that check themselves as they are read, so that an error names the line they stand on.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};

use crate::plan::money::{Money, Price};
use crate::plan::packet::List;
use crate::plan::scope::Scope;
use crate::plan::settings::{CheckRule, Shared};
use crate::process::network::HostPattern;
use crate::text;

/// Any TOML number, with an error in a person's words.
#[derive(Debug, Clone, Copy)]
pub struct Number(f64);

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct AnyNumber;
        impl Visitor<'_> for AnyNumber {
            type Value = Number;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a number, without quotes")
            }

            fn visit_i64<E: de::Error>(self, n: i64) -> Result<Number, E> {
                Ok(Number(n as f64))
            }

            fn visit_f64<E: de::Error>(self, n: f64) -> Result<Number, E> {
                Ok(Number(n))
            }
        }
        deserializer.deserialize_any(AnyNumber)
    }
}

/// Declares a value that is read as `$raw`, shown in the schema as `$shown`, and checked by `$check`.
macro_rules! checked {
    ($name:ident($inner:ty), $raw:ty, $shown:literal, $check:expr) => {
        #[derive(Debug, Clone, JsonSchema)]
        #[schemars(inline)]
        pub struct $name(#[schemars(with = $shown)] pub $inner);

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let check: fn($raw) -> Result<$inner, String> = $check;
                check(<$raw>::deserialize(deserializer)?)
                    .map(Self)
                    .map_err(de::Error::custom)
            }
        }
    };
}

fn whole(Number(n): Number, least: u64, most: u64) -> Result<u64, String> {
    if n.fract() == 0.0 && (least as f64..=most as f64).contains(&n) {
        Ok(n as u64)
    } else if most == LARGEST {
        Err(format!(
            "{n} is not a whole number of {least} or more, below 10^15"
        ))
    } else {
        Err(format!("{n} is not a whole number from {least} to {most}"))
    }
}

const LARGEST: u64 = 999_999_999_999_999;
pub const MOST_AT_ONCE: usize = 256;

checked!(Count(u64), Number, "u64", |n| whole(n, 0, LARGEST));
checked!(Positive(u64), Number, "u64", |n| whole(n, 1, LARGEST));
checked!(Seconds(u64), Number, "u64", |n| whole(n, 0, 86_400));
checked!(Days(u64), Number, "u64", |n| whole(n, 0, 36_500));
checked!(AtOnce(usize), Number, "u64", |n| {
    whole(n, 1, MOST_AT_ONCE as u64).map(|n| n as usize)
});
checked!(Slots(usize), Number, "u64", |n| {
    whole(n, 0, MOST_AT_ONCE as u64).map(|n| n as usize)
});
checked!(Retries(u32), Number, "u64", |n| {
    whole(n, 0, 100).map(|n| n as u32)
});
checked!(FixRounds(u32), Number, "u64", |n| {
    whole(n, 0, 3)
        .map(|n| n as u32)
        .map_err(|why| format!("fix_rounds is at most 3: {why}"))
});
checked!(Usd(Money), Number, "f64", |Number(n)| {
    Money::from_usd(n).ok_or_else(|| format!("{n} is not an amount of dollars of 0 or more"))
});
checked!(Minutes(Duration), Number, "f64", |Number(n)| {
    let within_a_year = n > 0.0 && n <= 525_600.0;
    if !within_a_year {
        return Err(format!(
            "{n} is not a number of minutes above 0 and up to a year"
        ));
    }
    Ok(Duration::from_secs_f64(n * 60.0))
});
checked!(Paths(Scope), List, "List", |entries| {
    Scope::parse(entries.iter())
});
checked!(SomePaths(Scope), List, "List", |entries| {
    if entries.is_empty() {
        return Err("`paths` is empty, so the check would never run".into());
    }
    Scope::parse(entries.iter())
});
checked!(Hosts(Vec<String>), List, "List", |list| {
    for host in list.iter() {
        let parsed = host.parse::<HostPattern>();
        parsed.map_err(|problem| format!("{host:?} {problem}"))?;
    }
    Ok(list.0)
});
checked!(Variables(Vec<String>), List, "List", |list| {
    let is_name = |name: &&String| !name.is_empty() && !name.contains(['=', '$', '*', ' ']);
    match list.iter().find(|name| !is_name(name)) {
        // It may be a value.
        Some(_) => Err("an entry is not a variable's name, such as DATABASE_URL".into()),
        None => Ok(list.0),
    }
});
checked!(Script(String), String, "String", script);
checked!(Subject(String), String, "String", super::subject::check);
checked!(Scripts(Vec<String>), List, "List", |list| {
    list.0.into_iter().map(script).collect()
});
checked!(Argv(Vec<String>), List, "List", |list| {
    script(list.first().cloned().unwrap_or_default()).map(|_| list.0)
});
// These become arguments of other programs, where a leading dash would make an option of them.
checked!(Word(String), String, "String", |word| {
    let fit = !word.trim().is_empty() && !word.starts_with('-') && !word.contains(char::is_control);
    if fit {
        Ok(word)
    } else {
        Err(format!(
            "`{}` is empty, starts with '-' or spans lines",
            text::visible(&word)
        ))
    }
});
checked!(BaseUrl(String), String, "String", |url| {
    let example = "base_url is not an http or https address such as \"http://127.0.0.1:8080/v1\"";
    if !is_web_address(&url) {
        return Err(example.into());
    }
    Ok(url.trim().trim_end_matches('/').to_owned())
});
// The value is not repeated in the error: the usual mistake is to write the key itself here.
checked!(Variable(String), String, "String", |name| {
    if !is_variable(&name) {
        return Err("key_env is the name of a variable, such as \"LOCAL_KEY\", not the key".into());
    }
    Ok(name)
});
checked!(HeaderVariable(String), String, "String", |name| {
    if !is_variable(&name) {
        return Err(
            "header_env takes the name of a variable, such as \"GATEWAY_KEY\", not its value"
                .into(),
        );
    }
    Ok(name)
});
checked!(PassedVariable(String), String, "String", |name| {
    if !is_variable(&name) {
        return Err(
            "pass_env takes the names of variables, such as \"DATABASE_URL\", not their values"
                .into(),
        );
    }
    Ok(name)
});
checked!(HeaderValue(String), String, "String", |value| {
    if value.trim().contains(char::is_control) {
        return Err("a header's value can't span lines or hold a control character".into());
    }
    Ok(value.trim().to_owned())
});
checked!(Sha256(String), String, "String", |hex| {
    let fit = hex.len() == 64 && hex.chars().all(|c| c.is_ascii_hexdigit());
    if !fit {
        return Err("a SHA-256 is 64 hexadecimal digits, as `sha256sum` prints".into());
    }
    Ok(hex.to_lowercase())
});

/// In lower case.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HeaderName(pub String);

impl<'de> Deserialize<'de> for HeaderName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        reqwest::header::HeaderName::try_from(String::deserialize(deserializer)?)
            .map(|name| Self(name.to_string()))
            .map_err(|_| de::Error::custom("a header's name is one word, such as \"x-team\""))
    }
}

impl Argv {
    /// As a person would type it.
    pub fn shown(&self) -> String {
        let words: Vec<_> = self.0.iter().map(|word| text::shell_word(word)).collect();
        words.join(" ")
    }
}

pub fn is_web_address(url: &str) -> bool {
    reqwest::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
}

fn is_variable(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn script(command: String) -> Result<String, String> {
    if command.trim().is_empty() || command.contains('\0') {
        return Err("a command can't be empty or hold a NUL character".into());
    }
    Ok(command)
}

/// US dollars per million tokens.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    expecting = "a table such as { input = 1.0, output = 5.0 }"
)]
pub struct Rates {
    input: Usd,
    output: Usd,
    /// Default: the input price.
    cache_read: Option<Usd>,
    /// Default: the input price.
    cache_write: Option<Usd>,
}

impl Rates {
    pub fn price(&self) -> Price {
        let or_input = |rate: &Option<Usd>| rate.as_ref().unwrap_or(&self.input).0;
        let cache_read = or_input(&self.cache_read);
        let cache_write = or_input(&self.cache_write);
        Price {
            input: self.input.0,
            output: self.output.0,
            cache_read,
            cache_write,
        }
    }
}

/// A list for which one item may stand.
#[derive(Debug, Clone)]
pub struct Many<T>(pub Vec<T>);

impl<T: JsonSchema> JsonSchema for Many<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("Many{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let one = generator.subschema_for::<T>();
        json_schema!({"anyOf": [one, {"type": "array", "items": one}]})
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Many<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Items<T>(Vec<T>);
        impl<'de, T: Deserialize<'de>> Visitor<'de> for Items<T> {
            type Value = Vec<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a list")
            }

            fn visit_str<E: de::Error>(self, one: &str) -> Result<Vec<T>, E> {
                Ok(vec![T::deserialize(de::value::StrDeserializer::new(one))?])
            }

            fn visit_map<A: MapAccess<'de>>(self, one: A) -> Result<Vec<T>, A::Error> {
                Ok(vec![T::deserialize(
                    de::value::MapAccessDeserializer::new(one),
                )?])
            }

            fn visit_seq<A: SeqAccess<'de>>(mut self, mut many: A) -> Result<Vec<T>, A::Error> {
                while let Some(item) = many.next_element()? {
                    self.0.push(item);
                }
                Ok(self.0)
            }
        }
        deserializer.deserialize_any(Items(Vec::new())).map(Self)
    }
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Regenerated {
    path: Paths,
    regenerate: Option<Script>,
}

/// A path, or a path with the command that makes it anew.
#[derive(Debug, Clone, JsonSchema)]
#[serde(untagged)]
pub enum SharedEntry {
    Path(#[schemars(with = "String")] Scope),
    Table(Regenerated),
}

impl SharedEntry {
    pub fn shared(&self) -> Shared {
        match self {
            Self::Path(paths) => Shared {
                paths: paths.clone(),
                regenerate: None,
            },
            Self::Table(Regenerated { path, regenerate }) => Shared {
                paths: path.0.clone(),
                regenerate: regenerate.clone().map(|script| script.0),
            },
        }
    }
}

// Not derived: an untagged enum would hide which key is wrong.
impl<'de> Deserialize<'de> for SharedEntry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct PathOrTable;
        impl<'de> Visitor<'de> for PathOrTable {
            type Value = SharedEntry;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a path, or a table with `path` and `regenerate`")
            }

            fn visit_str<E: de::Error>(self, path: &str) -> Result<SharedEntry, E> {
                Scope::parse([path])
                    .map(SharedEntry::Path)
                    .map_err(E::custom)
            }

            fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<SharedEntry, A::Error> {
                Regenerated::deserialize(de::value::MapAccessDeserializer::new(table))
                    .map(SharedEntry::Table)
            }
        }
        deserializer.deserialize_any(PathOrTable)
    }
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckTable {
    run: Script,
    /// It runs only for slices that change one of these.
    paths: Option<SomePaths>,
    /// It never runs beside another check with this lock.
    lock: Option<Word>,
}

/// A command, or a command with when it runs.
#[derive(Debug, Clone, JsonSchema)]
#[serde(untagged)]
pub enum CheckEntry {
    Command(Script),
    Table(CheckTable),
}

impl Many<CheckEntry> {
    /// One for each command. One that is listed twice runs for the paths of both.
    pub fn rules(&self) -> Vec<CheckRule> {
        let mut rules = Vec::<CheckRule>::new();
        for entry in &self.0 {
            let rule = entry.rule();
            let Some(earlier) = rules.iter_mut().find(|earlier| earlier.run == rule.run) else {
                rules.push(rule);
                continue;
            };
            let both = earlier.paths.take().zip(rule.paths);
            earlier.paths = both.map(|(first, second)| first.with(&second));
            earlier.lock = earlier.lock.take().or(rule.lock);
        }
        rules
    }

    pub fn commands(&self) -> Vec<String> {
        self.0.iter().map(|entry| entry.rule().run).collect()
    }
}

impl CheckEntry {
    fn rule(&self) -> CheckRule {
        match self.clone() {
            Self::Command(run) => CheckRule {
                run: run.0,
                paths: None,
                lock: None,
            },
            Self::Table(table) => CheckRule {
                run: table.run.0,
                paths: table.paths.map(|paths| paths.0),
                lock: table.lock.map(|lock| lock.0),
            },
        }
    }
}

// Not derived, for the same reason.
impl<'de> Deserialize<'de> for CheckEntry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct CommandOrTable;
        impl<'de> Visitor<'de> for CommandOrTable {
            type Value = CheckEntry;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a command, or a table with `run`, and `paths` or `lock`")
            }

            fn visit_str<E: de::Error>(self, command: &str) -> Result<CheckEntry, E> {
                Script::deserialize(de::value::StrDeserializer::new(command))
                    .map(CheckEntry::Command)
            }

            fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<CheckEntry, A::Error> {
                CheckTable::deserialize(de::value::MapAccessDeserializer::new(table))
                    .map(CheckEntry::Table)
            }
        }
        deserializer.deserialize_any(CommandOrTable)
    }
}
