//! A profile's model, and a call to it before it is sent: what it holds, how large it is and the most that it can cost.

use reqwest::header::HeaderMap;
use serde::Serialize;
use serde_json::{Value, json};

use super::http::HttpSettings;
use super::image::Image;
use super::message::{Message, Request};
use super::{anthropic, chat, headers, responses};
use crate::config::{Api, Billing, Profile, Provider, Runner, price};
use crate::error::{Error, Result};
use crate::plan::id::digest;
use crate::plan::money::{Money, Tokens, Usage};
use crate::process::Env;
use crate::secrets::Secrets;

const DEFAULT_MAX_OUTPUT: u64 = 16_000;
/// The price table doesn't say how long a model's replies can be. One that allows less than this refuses the call.
const LONGEST_OUTPUT: u64 = 128_000;
/// The most that a provider adds to a prompt, such as its own instructions for tools, and to each message.
const HIDDEN_TOKENS: u64 = 1000;
const FRAMING_TOKENS: u64 = 64;
pub(super) const BYTES_PER_TOKEN: u64 = 4;

/// A profile's model, ready to be called.
pub struct Model<'a> {
    pub(super) profile: &'a Profile,
    pub(super) provider: &'a Provider,
    pub(super) name: &'a str,
    pub(super) headers: HeaderMap,
    pub(super) secrets: Secrets,
    pub(super) http: HttpSettings,
    pub window: u64,
    pub max_output: u64,
}

/// One call, not yet sent.
pub struct Prepared<'a> {
    pub(super) model: &'a Model<'a>,
    pub(super) request: &'a Request<'a>,
    /// For each message, a digest of everything before it; then one of the whole request.
    pub(super) prefixes: Vec<String>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Body<'a> {
    Anthropic(anthropic::request::Body<'a>),
    Responses(responses::request::Body<'a>),
    Chat(chat::request::Body<'a>),
}

/// The size of a prompt.
#[derive(Default)]
struct Size {
    /// The tokens of its start, which the provider has counted already.
    counted: u64,
    /// The rest.
    bytes: u64,
    messages: u64,
    images: u64,
}

impl<'a> Model<'a> {
    /// `env` is the batch's, and gives the key, the proxy and the certificates.
    pub fn new(profile: &'a Profile, env: &'a Env) -> Result<Self> {
        let Runner::Model { provider, model } = &profile.runner else {
            return Err(Error::new(format!(
                "profile {} names no provider and model",
                profile.name
            )));
        };
        let window = price::window(profile);
        let max_output = profile
            .max_output
            .unwrap_or(DEFAULT_MAX_OUTPUT.min(window / 4));
        Ok(Self {
            profile,
            provider,
            name: model,
            headers: headers::of(provider, env)?,
            secrets: Secrets::of_values(provider.secrets(env)),
            http: HttpSettings::new(&provider.base_url, env),
            window,
            max_output,
        })
    }

    pub fn prepare(&'a self, request: &'a Request<'a>) -> Prepared<'a> {
        let tools: Vec<_> = request
            .tools
            .iter()
            .map(|tool| json!([tool.name, tool.description, tool.parameters]))
            .collect();
        let start = json!([self.origin(), request.system, tools]);
        let mut prefixes = vec![digest(start.to_string())];
        for (index, message) in request.messages.iter().enumerate() {
            prefixes.push(digest([&*prefixes[index], &content(message)].concat()));
        }
        Prepared {
            model: self,
            request,
            prefixes,
        }
    }

    /// A higher output limit for a reply that was cut off after a prompt of `context` tokens, if there is room for one
    /// and the user has set none.
    pub fn more_output(&self, context: u64) -> Option<u64> {
        let room = (self.window / 10 * 9).saturating_sub(context);
        let more = self.max_output.saturating_mul(2).min(room);
        let more = more.min(LONGEST_OUTPUT);
        let is_worth_a_call = more > self.max_output.saturating_add(self.max_output / 8);
        (self.profile.max_output.is_none() && is_worth_a_call).then_some(more)
    }

    pub(super) fn origin(&self) -> String {
        format!(
            "{:?} {} {}",
            self.provider.api, self.provider.name, self.name
        )
    }

    pub(super) fn usage(&self, tokens: Tokens, reported: Option<Money>) -> Usage {
        let usage = if reported.is_some() {
            Usage::new(tokens, reported)
        } else {
            let cost = price::cost(self.name, self.profile, tokens);
            price::usage(self.profile, tokens, cost)
        };
        if self.profile.billing == Billing::Subscription {
            usage.under_subscription()
        } else {
            usage
        }
    }
}

fn content(message: &Message) -> String {
    match message {
        Message::User(text) => (*text).to_owned(),
        Message::Image(image) => digest(image.data.as_bytes()),
        Message::Reply(reply) => json!([reply.text, reply.calls]).to_string(),
        Message::Result { call, text, .. } => format!("{call} {text}"),
    }
}

impl Prepared<'_> {
    pub fn body(&self) -> impl Serialize {
        match self.model.provider.api {
            Api::Anthropic => Body::Anthropic(anthropic::request::body(self)),
            Api::OpenaiResponses => Body::Responses(responses::request::body(self)),
            Api::OpenaiChat => Body::Chat(chat::request::body(self)),
        }
    }

    /// Each message, with the provider's own form of it where that may be sent back.
    pub(super) fn messages(&self) -> impl Iterator<Item = (&Message<'_>, Option<&Value>)> {
        // Claude's reasoning is signed together with all that came before, so it is void once a result is stubbed.
        // That of the older, budgeted models is not, and they need it back to go on thinking in a tool loop.
        let claude =
            self.model.provider.api == Api::Anthropic || self.model.name.contains("claude");
        let bound = claude && !anthropic::request::is_budgeted(self.model.name);
        let origin = self.model.origin();
        self.request
            .messages
            .iter()
            .zip(&self.prefixes)
            .map(move |(message, prefix)| match message {
                Message::Reply(reply)
                    if reply.origin == origin && (!bound || reply.prefix == *prefix) =>
                {
                    (message, reply.raw.as_ref())
                }
                _ => (message, None),
            })
    }

    /// The same for every call of a conversation, so that the provider sends them to one cache.
    pub(super) fn cache_key(&self) -> &str {
        &self.prefixes.get(1).unwrap_or(&self.prefixes[0])[..32]
    }

    fn size(&self) -> Size {
        let mut size = Size::default();
        let messages: Vec<_> = self.messages().zip(&self.prefixes).collect();
        for ((message, raw), prefix) in messages.into_iter().rev() {
            size.messages += 1;
            if let Message::Reply(reply) = message
                && let Some(context) = reply.context
                && reply.prefix == *prefix
            {
                size.counted = context;
                return size;
            }
            size.images += u64::from(matches!(message, Message::Image(_)));
            size.bytes += content(message).len() as u64;
            size.bytes += raw.map_or(0, |raw| raw.to_string().len()) as u64;
        }

        size.bytes += self.request.system.len() as u64;
        for tool in self.request.tools {
            let schema = tool.parameters.to_string();
            size.bytes += (tool.name.len() + tool.description.len() + schema.len()) as u64;
        }
        size
    }

    /// The likely size of the prompt in tokens.
    pub fn context(&self) -> u64 {
        let size = self.size();
        size.counted
            .saturating_add(size.bytes.div_ceil(BYTES_PER_TOKEN))
            .saturating_add(size.images * Image::USUAL_TOKENS)
    }

    /// The most that the call can use: a token for each byte not yet counted, all at the dearest rate for input,
    /// and a reply of the greatest length.
    pub fn worst(&self) -> Usage {
        let size = self.size();
        let prompt = size
            .counted
            .saturating_add(size.bytes + size.messages * FRAMING_TOKENS + HIDDEN_TOKENS)
            .saturating_add(size.images * Image::MOST_TOKENS);
        let reply = Tokens {
            output: self.model.max_output,
            ..Tokens::default()
        };
        let cases = [
            Tokens {
                cache_read: prompt,
                ..reply
            },
            Tokens {
                cache_write: prompt,
                ..reply
            },
            Tokens {
                input: prompt,
                ..reply
            },
        ];
        cases
            .map(|tokens| self.model.usage(tokens, None))
            .into_iter()
            .max_by_key(|usage| (usage.budgeted(), usage.list_cost))
            .unwrap_or_default()
    }
}
