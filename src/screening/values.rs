//! Picks out of an included file's text the values that are worth looking for elsewhere.
//!
//! It reads lines such as `NAME=value` and `name: value`, JSON and simple XML, and in any other format takes the words
//! that look random. A value that ordinary code might hold by chance is left out.

use serde_json::Value as Json;

/// For a setting whose name says that it is a secret. A shorter one is looked for together with its name.
const MIN_SECRET_BYTES: usize = 6;
/// For any other setting, unless it looks random.
const MIN_PLAIN_BYTES: usize = 16;
const MIN_RANDOM_BYTES: usize = 8;
/// For a word that has no name at all.
const MIN_TOKEN_BYTES: usize = 20;
/// A longer value is looked for by its start.
const MAX_VALUE_BYTES: usize = 256;

const SECRET_ENDINGS: [&str; 13] = [
    "key",
    "token",
    "secret",
    "password",
    "passwd",
    "passphrase",
    "pass",
    "pwd",
    "pw",
    "pin",
    "credentials",
    "auth",
    "salt",
];
/// What stands in for a secret, or switches one on and off.
const STAND_INS: [&str; 18] = [
    "true",
    "false",
    "yes",
    "no",
    "on",
    "off",
    "null",
    "none",
    "0",
    "1",
    "secret",
    "password",
    "postgres",
    "changeme",
    "example",
    "default",
    "development",
    "localhost",
];
const LOCAL_HOSTS: [&str; 4] = ["localhost", "127.0.0.1", "0.0.0.0", "[::1]"];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Value {
    /// One line.
    pub text: String,
    /// Of its setting, where that is safe to show.
    pub name: Option<String>,
}

pub fn of(text: &str) -> Vec<Value> {
    let mut found = Found::default();
    match serde_json::from_str(text) {
        Ok(json @ (Json::Object(_) | Json::Array(_))) => found.json("", &json),
        _ => {
            for line in text.lines() {
                found.line(line.trim());
            }
        }
    }

    // A file that is one word is a key or a password.
    let whole = text.trim();
    if found.0.is_empty() && !whole.contains(char::is_whitespace) && name_and_value(whole).is_none()
    {
        let is_version = whole
            .chars()
            .all(|c| c.is_ascii_digit() || "v.".contains(c));
        if whole.len() >= MIN_SECRET_BYTES && !is_stand_in(whole) && !is_version {
            found.add("", whole);
        }
    }
    found.tokens("", text);
    found.0
}

#[derive(Default)]
struct Found(Vec<Value>);

impl Found {
    fn add(&mut self, name: &str, value: &str) {
        let value = &value[..value.floor_char_boundary(MAX_VALUE_BYTES)];
        if value.contains(char::is_control) {
            return;
        }
        let is_safe = !name.is_empty() && name.len() <= 64 && !looks_random(name);
        self.0.push(Value {
            text: value.to_owned(),
            name: is_safe.then(|| name.to_owned()),
        });
    }

    fn json(&mut self, name: &str, json: &Json) {
        match json {
            Json::String(value) => self.setting(name, value),
            Json::Array(items) => {
                for item in items {
                    self.json(name, item);
                }
            }
            Json::Object(fields) => {
                for (name, field) in fields {
                    self.json(name, field);
                }
            }
            _ => {}
        }
    }

    fn line(&mut self, line: &str) {
        // A setting that is commented out is as secret as it was.
        let line = line.trim_start_matches(['#', ' ']);
        if let Some((name, value)) = name_and_value(line) {
            self.setting(name, value);
            let is_short = (1..MIN_SECRET_BYTES).contains(&value.len()) && !is_stand_in(value);
            if is_short && names_a_secret(name) && line.len() >= MIN_RANDOM_BYTES {
                self.add(name, line);
            }
            return;
        }

        // As in .netrc.
        let words: Vec<_> = line.split_whitespace().collect();
        if words.len() == 2 || words.contains(&"login") {
            for pair in words.windows(2).filter(|pair| pair[0] == "password") {
                self.setting(pair[0], pair[1]);
            }
        }
        for word in words {
            self.password_in_address("", word);
        }
    }

    fn setting(&mut self, name: &str, value: &str) {
        let is_reference = value.starts_with("${") || value.starts_with("$(");
        let is_path = ["/", "./", "../", "~/"]
            .iter()
            .any(|start| value.starts_with(start));
        let is_telling = if is_reference || is_path {
            false
        } else if names_a_secret(name) {
            value.len() >= MIN_SECRET_BYTES && !is_stand_in(value)
        } else if is_local_address(value) {
            false
        } else {
            value.len() >= MIN_PLAIN_BYTES || looks_random(value)
        };

        if is_telling {
            self.add(name, value);
        }
        self.password_in_address(name, value);
        self.tokens(name, value);
    }

    fn password_in_address(&mut self, name: &str, address: &str) {
        if let Some((_, rest)) = address.split_once("://")
            && let Some((login, _)) = rest.rsplit_once('@')
            && let Some((_, password)) = login.split_once(':')
            && password.len() >= MIN_SECRET_BYTES
            && !is_stand_in(password)
            && !password.starts_with('$')
        {
            self.add(name, password);
        }
    }

    fn tokens(&mut self, name: &str, text: &str) {
        for word in text.split(|c: char| !c.is_ascii_alphanumeric() && !"+/_-".contains(c)) {
            if word.len() >= MIN_TOKEN_BYTES && looks_random(word) {
                self.add(name, word);
            }
        }
    }
}

/// The name and the value, if the line sets one to a literal.
fn name_and_value(line: &str) -> Option<(&str, &str)> {
    if let Some((name, rest)) = line.strip_prefix('<').and_then(|tag| tag.split_once('>')) {
        return Some((name, rest.split_once("</")?.0));
    }

    // The name in `//registry/:_authToken=…`, as .npmrc has it, comes after a colon.
    let line = match line.split_once("/:") {
        Some((registry, rest)) if registry.starts_with("//") => rest,
        _ => line,
    };
    let (left, right) = line.split_once(['=', ':'])?;
    let name = left.split_whitespace().next_back()?;
    let name = name.trim_matches(['"', '\'', '$']);
    let is_name = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    if !name.chars().all(is_name) || right.starts_with("//") {
        return None;
    }

    let value = right.trim_start_matches('>').trim();
    if let Some(quote) = value.chars().next().filter(|c| "\"'`".contains(*c)) {
        let rest = &value[1..];
        return Some((
            name,
            rest.rsplit_once(quote).map_or(rest, |(quoted, _)| quoted),
        ));
    }
    let value = value.split(" #").next()?.trim_end();
    let is_code =
        right.starts_with(' ') && value.ends_with([')', '(', '{', '}', '[', ']', ';', ',']);
    if is_code {
        return None;
    }
    Some((name, value))
}

fn names_a_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.contains("secret") && !name.ends_with("name")
        || SECRET_ENDINGS.iter().any(|end| name.ends_with(end))
}

fn is_stand_in(value: &str) -> bool {
    STAND_INS
        .iter()
        .any(|stand_in| value.eq_ignore_ascii_case(stand_in))
}

/// A password in it is taken by itself.
fn is_local_address(value: &str) -> bool {
    let rest = value.split_once("://").map_or(value, |(_, rest)| rest);
    let host = rest.rsplit('@').next().unwrap_or(rest);
    LOCAL_HOSTS.iter().any(|local| host.starts_with(local))
}

/// It has a long run of letters and digits together, which `us-east-1` and `1.22.3` don't.
fn looks_random(text: &str) -> bool {
    text.split(|c: char| "-_./:, ".contains(c)).any(|run| {
        run.len() >= MIN_RANDOM_BYTES
            && run.contains(|c: char| c.is_ascii_digit())
            && run.contains(|c: char| c.is_ascii_alphabetic())
    })
}

#[cfg(test)]
mod tests {
    fn texts(file: &str) -> Vec<String> {
        let mut texts: Vec<_> = super::of(file)
            .into_iter()
            .map(|value| value.text)
            .collect();
        texts.sort();
        texts.dedup();
        texts
    }

    #[test]
    fn secrets_are_found_in_the_usual_formats() {
        let line = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC";
        let pem = format!("-----BEGIN PRIVATE KEY-----\n{line}\n-----END PRIVATE KEY-----\n");
        for (file, value) in [
            ("export DB_PASSWORD='two words' # old\r\n", "two words"),
            ("A=1\n# API_KEY=hunter2\n", "hunter2"),
            ("A=1\nPIN=12345\n", "PIN=12345"),
            ("URL=postgres://me:tr0ub4dor@localhost/db\n", "tr0ub4dor"),
            ("HOST=billing.corp.example\n", "billing.corp.example"),
            ("db:\n  password: open sesame\n", "open sesame"),
            (r#"{"a":1,"db":{"apiKey":"opensesame"}}"#, "opensesame"),
            ("//registry.example/:_authToken=opensesame\n", "opensesame"),
            ("machine a login b password opensesame\n", "opensesame"),
            ("<a>\n<password>opensesame</password>\n</a>", "opensesame"),
            ("opensesame\n", "opensesame"),
            (&pem, line),
        ] {
            assert_eq!(texts(file), [value], "{file}");
        }
    }

    #[test]
    fn ordinary_values_are_left_out() {
        let file = "DEBUG=true\nHOST=localhost\nPORT=5432\nNODE_ENV=development\nREGION=us-east-1\n\
                    URL=http://localhost:3000/api\nDB_PASSWORD=postgres\nAPI_KEY=\nTOKEN=${OTHER_TOKEN}\n\
                    SSL_KEY=/etc/ssl/private/site.key\nUSE_AUTH=false\ntoken = read_token(path)\n";
        assert_eq!(texts(file), [""; 0]);
        assert_eq!(texts("3.12.11\n"), [""; 0]);
    }

    #[test]
    fn a_name_that_may_itself_be_a_secret_is_not_shown() {
        let values = super::of("A1b2C3d4E5f6:some-long-plain-words\nB=1\n");
        assert!(!values.is_empty() && values.iter().all(|value| value.name.is_none()));
    }
}
