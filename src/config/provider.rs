//! A server that takes model calls, and what each call carries to be let in.

use std::collections::BTreeMap;

use reqwest::Url;
use serde::{Deserialize, Serialize};

use super::Api;
use crate::process::Env;

/// A header or a query parameter whose name holds one of these has a secret for its value.
const SECRET_WORDS: [&str; 9] = [
    "auth",
    "code",
    "cookie",
    "credential",
    "key",
    "password",
    "secret",
    "sig",
    "token",
];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Provider {
    pub name: String,
    pub api: Api,
    pub base_url: String,
    pub key_env: Option<String>,
    /// Values by name, in lower case. They win over fanout's own headers.
    pub headers: BTreeMap<String, String>,
    /// The same, with the name of the variable that holds each value.
    pub header_env: BTreeMap<String, String>,
    pub query: BTreeMap<String, String>,
}

impl Provider {
    pub fn new(name: &str, api: Api, base_url: &str) -> Self {
        Self {
            name: name.into(),
            api,
            base_url: base_url.into(),
            key_env: None,
            headers: BTreeMap::new(),
            header_env: BTreeMap::new(),
            query: BTreeMap::new(),
        }
    }

    /// The variables whose values it is sent.
    pub fn variables(&self) -> impl Iterator<Item = &String> {
        self.key_env.iter().chain(self.header_env.values())
    }

    /// Where calls go. The query stays last, and `query` wins over the one in `base_url`.
    pub fn url(&self) -> Option<Url> {
        let mut url = Url::parse(&self.base_url).ok()?;
        let endpoint = match self.api {
            Api::Anthropic => "messages",
            Api::OpenaiResponses => "responses",
            Api::OpenaiChat => "chat/completions",
        };
        url.set_path(&format!("{}/{endpoint}", url.path().trim_end_matches('/')));

        if !self.query.is_empty() {
            let mut pairs: Vec<_> = url.query_pairs().into_owned().collect();
            pairs.retain(|(name, _)| !self.query.contains_key(name));
            url.query_pairs_mut()
                .clear()
                .extend_pairs(pairs)
                .extend_pairs(&self.query);
        }
        Some(url)
    }

    /// The address for messages, without a password or a query.
    pub fn shown_url(&self) -> String {
        self.url()
            .map(|url| url.origin().ascii_serialization() + url.path())
            .unwrap_or_default()
    }

    /// All that it is sent and that no text may show.
    pub fn secrets(&self, env: &Env) -> Vec<String> {
        let variables = self.variables().filter_map(|name| env.get(name));
        let mut secrets: Vec<_> = variables.map(|value| value.trim().to_owned()).collect();
        let mut named = Vec::from_iter(self.headers.clone());
        if let Some(url) = self.url() {
            secrets.extend(url.password().map(String::from));
            named.extend(url.query_pairs().into_owned());
        }
        for (name, value) in named {
            let name = name.to_lowercase();
            if SECRET_WORDS.iter().any(|word| name.contains(word)) {
                secrets.push(value);
            }
        }

        // A server that quotes "Bearer TOKEN" back may leave out the scheme.
        let tokens = secrets.iter().filter_map(|value| value.rsplit_once(' '));
        let tokens: Vec<_> = tokens.map(|(_, token)| token.to_owned()).collect();
        secrets.extend(tokens);
        secrets
    }
}
