//! Sends one request and reads its stream. Whatever happens, the caller learns what to charge.
//!
//! A key goes to the configured server alone, and is kept out of error messages.

use std::sync::LazyLock;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Client, Response, redirect};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::events::Events;
use super::failure::{self, Failure};
use super::message::{Draft, Message, Reply, Request, Stop};
use super::{anthropic, chat, responses};
use crate::config::{Api, Billing, Profile, Provider, Runner, price};
use crate::error::{Error, Result};
use crate::plan::id::digest;
use crate::plan::money::{Money, Tokens, Usage};
use crate::process::Env;

const DEFAULT_MAX_OUTPUT: u64 = 16_000;
/// The most that a provider adds to a prompt, such as its own instructions for tools, and to each message.
const HIDDEN_TOKENS: u64 = 1000;
const FRAMING_TOKENS: u64 = 64;
const BYTES_PER_TOKEN: u64 = 4;
const MAX_BODY_BYTES: usize = 4 << 20;

/// What the HTTPS client reads from the environment of its own process.
pub const HTTPS_VARIABLES: [&str; 8] = [
    "HTTPS_PROXY",
    "https_proxy",
    "ALL_PROXY",
    "all_proxy",
    "NO_PROXY",
    "no_proxy",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
];

/// A profile's model, ready to be called.
pub struct Model<'a> {
    pub(super) profile: &'a Profile,
    pub(super) provider: &'a Provider,
    pub(super) name: &'a str,
    key: Option<&'a str>,
    pub window: u64,
    pub max_output: u64,
}

/// One call, not yet sent.
pub struct Prepared<'a> {
    pub(super) model: &'a Model<'a>,
    pub(super) request: &'a Request<'a>,
    /// For each message, a digest of everything before it; then one of the whole request.
    prefixes: Vec<String>,
}

impl<'a> Model<'a> {
    pub fn new(profile: &'a Profile, keys: &'a Env) -> Result<Self> {
        let Runner::Model { provider, model } = &profile.runner else {
            return Err(Error::new(format!(
                "profile {} names no provider and model",
                profile.name
            )));
        };
        let key = provider.key_env.as_deref().map(|variable| {
            let key = keys
                .get(variable)
                .map(str::trim)
                .filter(|key| HeaderValue::from_str(key).is_ok());
            key.ok_or_else(|| {
                Error::new(format!(
                    "{variable} holds no API key, and provider {} needs one",
                    provider.name
                ))
                .hint(format!("Set {variable}, then try again."))
            })
        });
        let window = price::window(profile);
        let max_output = profile
            .max_output
            .unwrap_or(DEFAULT_MAX_OUTPUT.min(window / 4));
        Ok(Self {
            profile,
            provider,
            name: model,
            key: key.transpose()?,
            window,
            max_output,
        })
    }

    pub fn prepare(&'a self, request: &'a Request<'a>) -> Prepared<'a> {
        let tools: Vec<_> = request
            .tools
            .iter()
            .map(|tool| (&tool.name, &tool.description, &tool.parameters))
            .collect();
        let mut prefixes = vec![digest(
            json!([self.origin(), request.system, tools]).to_string(),
        )];
        for (index, message) in request.messages.iter().enumerate() {
            prefixes.push(digest([&*prefixes[index], &content(message)].concat()));
        }
        Prepared {
            model: self,
            request,
            prefixes,
        }
    }

    fn origin(&self) -> String {
        format!(
            "{:?} {} {}",
            self.provider.api, self.provider.name, self.name
        )
    }

    fn usage(&self, tokens: Tokens, reported: Option<Money>) -> Usage {
        let usage = Usage::new(
            tokens,
            reported.or_else(|| price::cost(self.name, self.profile, tokens)),
        );
        if self.profile.billing == Billing::Subscription {
            usage.under_subscription()
        } else {
            usage
        }
    }

    fn failure(&self, status: Option<u16>, body: &str, retry_after: Option<Duration>) -> Failure {
        let body = self
            .key
            .filter(|key| key.len() >= 8)
            .map_or_else(|| body.into(), |key| body.replace(key, "[key]"));
        failure::classify(self.provider, status, &body, retry_after)
    }

    fn broken(&self, cause: &str) -> Failure {
        Failure::Limited {
            why: format!("the connection to {} broke ({cause})", self.provider.name),
            retry_after: None,
        }
    }
}

fn content(message: &Message) -> String {
    match message {
        Message::User(text) => (*text).to_owned(),
        Message::Reply(reply) => json!([reply.text, reply.calls]).to_string(),
        Message::Result { call, text, .. } => format!("{call} {text}"),
    }
}

impl Prepared<'_> {
    /// Each message, with the provider's own form of it where that may be sent back.
    pub(super) fn messages(&self) -> impl Iterator<Item = (&Message<'_>, Option<&Value>)> {
        // Claude's reasoning is signed together with all that came before, so it is void once a result is stubbed.
        // That of the older, budgeted models is not, and they need it back to go on thinking in a tool loop.
        let claude =
            self.model.provider.api == Api::Anthropic || self.model.name.contains("claude");
        let bound = claude && !anthropic::is_budgeted(self.model.name);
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

    /// The tokens that the provider has counted already, and the bytes and messages that it has not.
    fn size(&self) -> (u64, u64, u64) {
        let (mut bytes, mut count) = (0, 0);
        let messages: Vec<_> = self.messages().zip(&self.prefixes).collect();
        for ((message, raw), prefix) in messages.into_iter().rev() {
            count += 1;
            match message {
                Message::Reply(Reply {
                    context: Some(context),
                    prefix: then,
                    ..
                }) if then == prefix => {
                    return (*context, bytes, count);
                }
                _ => {
                    bytes +=
                        (content(message).len() + raw.map_or(0, |raw| raw.to_string().len())) as u64
                }
            }
        }
        let tools = self.request.tools.iter();
        let tools: usize = tools
            .map(|tool| {
                tool.name.len() + tool.description.len() + tool.parameters.to_string().len()
            })
            .sum();
        (0, bytes + (self.request.system.len() + tools) as u64, count)
    }

    /// The likely size of the prompt in tokens.
    pub fn context(&self) -> u64 {
        let (counted, bytes, _) = self.size();
        counted.saturating_add(bytes.div_ceil(BYTES_PER_TOKEN))
    }

    /// The most that the call can use: a token for each byte not yet counted, all at the dearest rate for input,
    /// and a reply of the greatest length.
    pub fn worst(&self) -> Usage {
        let (counted, bytes, messages) = self.size();
        let prompt = counted.saturating_add(bytes + messages * FRAMING_TOKENS + HIDDEN_TOKENS);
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
            .max_by_key(Usage::value)
            .unwrap_or_default()
    }

    /// Makes the call. `print` gets each new piece of text, and an empty one for any other sign of life.
    pub async fn send(
        &self,
        cancel: &CancellationToken,
        print: impl Fn(&str),
    ) -> (Result<Reply, Failure>, Usage) {
        let (mut draft, mut billed) = (Draft::default(), false);
        let streamed = cancel
            .run_until_cancelled(self.stream(&mut draft, &mut billed, print))
            .await;
        self.conclude(streamed.unwrap_or(Err(Failure::Cancelled)), draft, billed)
    }

    /// What `send` gives for a response with this body.
    #[cfg(any(test, feature = "fuzz"))]
    pub async fn replay(
        &self,
        whole: bool,
        body: impl Stream<Item = reqwest::Result<impl AsRef<[u8]>>> + Unpin,
    ) -> (Result<Reply, Failure>, Usage) {
        let (mut draft, mut billed) = (Draft::default(), true);
        let streamed = self
            .read(whole, body, &mut draft, &mut billed, |_| {})
            .await;
        self.conclude(streamed, draft, billed)
    }

    fn conclude(
        &self,
        streamed: Result<(), Failure>,
        mut draft: Draft,
        billed: bool,
    ) -> (Result<Reply, Failure>, Usage) {
        if let Err(Failure::Garbled(text)) = &streamed {
            draft.written = draft.written.max(text.len());
        }
        // Some gateways send zeros in place of counts. No call is that small, and no budget would ever hold such calls.
        let reported = draft.tokens.filter(|tokens| tokens.total() > 0);
        let worked = reported.is_some() || draft.written > 0;
        let usage = match reported {
            Some(tokens) if draft.counted => self.model.usage(tokens, draft.cost),
            _ if !billed && !worked => Usage::default(),
            _ => {
                let mut tokens = reported.unwrap_or(Tokens {
                    input: self.context(),
                    ..Tokens::default()
                });
                let written = (draft.written as u64)
                    .div_ceil(BYTES_PER_TOKEN)
                    .min(self.model.max_output);
                tokens.output = tokens.output.max(written);
                Usage {
                    estimated: true,
                    ..self
                        .model
                        .usage(tokens, draft.cost.filter(|cost| *cost > Money::ZERO))
                }
            }
        };
        let reply = streamed.map(|()| {
            let mut reply = draft.reply;
            reply.origin = self.model.origin();
            reply.prefix = self.prefixes[self.request.messages.len()].clone();
            reply.context = reported.filter(|_| draft.counted).map(Tokens::total);
            // Reasoning that leads to nothing, or was cut short, is refused when it is sent back.
            if reply.stop != Stop::Finished
                || reply.calls.is_empty() && reply.text.trim().is_empty()
            {
                reply.raw = None;
            }
            for (index, call) in reply
                .calls
                .iter_mut()
                .enumerate()
                .filter(|(_, call)| call.id.is_empty())
            {
                call.id = format!("call_{}_{index}", self.request.messages.len());
            }
            reply
        });
        (reply, usage)
    }

    /// `billed` says whether the provider may have begun work that it will charge for.
    async fn stream(
        &self,
        draft: &mut Draft,
        billed: &mut bool,
        print: impl Fn(&str),
    ) -> Result<(), Failure> {
        let response = self.post(billed).await?;
        let kind = response
            .headers()
            .get(CONTENT_TYPE)
            .and_then(|kind| kind.to_str().ok())
            .unwrap_or_default();
        let whole = kind.contains("json") || kind.contains("html");
        self.read(whole, response.bytes_stream(), draft, billed, print)
            .await
    }

    /// `whole` says that the body is one document, and no event stream.
    async fn read(
        &self,
        whole: bool,
        mut body: impl Stream<Item = reqwest::Result<impl AsRef<[u8]>>> + Unpin,
        draft: &mut Draft,
        billed: &mut bool,
        print: impl Fn(&str),
    ) -> Result<(), Failure> {
        let model = self.model;
        let feed = match model.provider.api {
            Api::Anthropic => anthropic::feed,
            Api::OpenaiResponses => responses::feed,
            Api::OpenaiChat => chat::feed,
        };
        let mut take = |draft: &mut Draft, data: &str| {
            let event: Value = serde_json::from_str(data)
                .map_err(|_| model.broken("it sent an event that is not JSON"))?;
            let shown = draft.reply.text.len();
            feed(draft, &event);
            print(&draft.reply.text[shown..]);
            let errors = [
                &event["error"],
                &event["response"]["error"],
                &event["choices"][0]["error"],
            ];
            let failed = event["type"] == "error" || event["type"] == "response.failed";
            let Some(error) = errors
                .into_iter()
                .find(|error| !error.is_null())
                .or(failed.then_some(&event))
            else {
                return Ok(());
            };
            *billed = false;
            Err(model.failure(None, &error.to_string(), None))
        };

        if whole {
            let body = read_body(body).await;
            if body.len() > MAX_BODY_BYTES {
                return Err(model.broken("its reply is larger than 4 MB, and not streamed"));
            } else if body.trim().is_empty() {
                // Gateways send blanks to keep the connection open while the model works.
                return Err(model.broken("the reply ended early"));
            } else if body.trim_start().starts_with('{') {
                take(draft, &body)?;
            }
            *billed = draft.closed;
            return draft
                .closed
                .then_some(())
                .ok_or_else(|| model.failure(Some(200), &body, None));
        }
        let (mut events, chat) = (Events::default(), model.provider.api == Api::OpenaiChat);
        let cause = 'stream: loop {
            let chunk = match body.next().await {
                Some(Ok(chunk)) => chunk,
                Some(Err(error)) => break root_cause(&error),
                None => break "the reply ended early".into(),
            };
            let mut rest = chunk.as_ref();
            while let Some(event) = events.next(&mut rest).transpose() {
                match event {
                    Ok(data) if chat && data.trim() == "[DONE]" => return Ok(()),
                    Ok(data) => take(draft, &data)?,
                    Err(cause) => break 'stream cause.into(),
                }
                // Chat's usage comes after its closing chunk.
                if draft.closed && !chat {
                    return Ok(());
                }
            }
        };
        if draft.closed {
            Ok(())
        } else {
            Err(model.broken(&cause))
        }
    }

    /// The request's path and body.
    pub fn body(&self) -> (&'static str, Value) {
        match self.model.provider.api {
            Api::Anthropic => ("messages", anthropic::body(self)),
            Api::OpenaiResponses => ("responses", responses::body(self)),
            Api::OpenaiChat => ("chat/completions", chat::body(self)),
        }
    }

    async fn post(&self, billed: &mut bool) -> Result<Response, Failure> {
        let (model, provider) = (self.model, self.model.provider);
        let (path, body) = self.body();
        let url = format!("{}/{path}", provider.base_url.trim_end_matches('/'));
        let mut post = client(&url).map_err(Failure::Fatal)?.post(&url).json(&body);
        if provider.api == Api::Anthropic {
            post = post.header("anthropic-version", "2023-06-01");
        }
        post = match model.key {
            Some(key) if provider.api == Api::Anthropic => post.header("x-api-key", key),
            Some(key) => post.bearer_auth(key),
            None => post,
        };
        *billed = true;
        let response = post.send().await.map_err(|error| {
            let (name, cause) = (&provider.name, root_cause(&error));
            *billed = !(error.is_connect() || error.is_builder() || error.is_redirect());
            if error.is_builder() || error.is_redirect() || cause.contains("certificate") {
                let error = Error::new(format!("could not call {name}: {cause}"));
                Failure::Fatal(error.hint(format!("Check `base_url` in [provider.{name}].")))
            } else if error.is_connect() {
                // Where nothing listens the address is probably wrong, so the tries are soon used up.
                let retry_after = cause
                    .contains("refused")
                    .then_some(Duration::from_millis(500));
                Failure::Limited {
                    why: format!("{name} can't be reached at {} ({cause})", provider.base_url),
                    retry_after,
                }
            } else {
                model.broken(&cause)
            }
        })?;
        if response.status().is_success() {
            return Ok(response);
        }
        *billed = false;
        let (status, retry_after) = (
            response.status().as_u16(),
            failure::retry_after(response.headers()),
        );
        Err(model.failure(
            Some(status),
            &read_body(response.bytes_stream()).await,
            retry_after,
        ))
    }
}

/// Stops once it is past the limit.
async fn read_body(
    mut chunks: impl Stream<Item = reqwest::Result<impl AsRef<[u8]>>> + Unpin,
) -> String {
    let mut body = Vec::new();
    while body.len() <= MAX_BODY_BYTES
        && let Some(Ok(chunk)) = chunks.next().await
    {
        body.extend_from_slice(chunk.as_ref());
    }
    String::from_utf8_lossy(&body).into_owned()
}

fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source())
        .last()
        .unwrap_or(error)
        .to_string()
}

/// Connections are shared by all workers. Plain HTTP has a client of its own, which needs no certificates and uses
/// no proxy, as such a server is nearby.
fn client(url: &str) -> Result<&'static Client> {
    fn build(secure: bool) -> Result<Client> {
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds with a C compiler alone"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let same_server = redirect::Policy::custom(|attempt| match attempt.previous() {
            [first, ..] if first.origin() != attempt.url().origin() => {
                attempt.error("it redirects to another server")
            }
            hops if hops.len() > 3 => attempt.error("it redirects too often"),
            _ => attempt.follow(),
        });
        // Keepalive probes end a connection that died while the machine slept, and spare one that is only slow.
        let probe = Duration::from_secs(15);
        let builder = Client::builder()
            .user_agent(concat!("fanout/", env!("CARGO_PKG_VERSION")))
            .redirect(same_server)
            .connect_timeout(Duration::from_secs(20))
            .tcp_keepalive(probe)
            .tcp_keepalive_interval(probe)
            .tcp_keepalive_retries(3);
        if secure { builder } else { builder.tls_certs_only([]).no_proxy() }.build().map_err(|error| {
            Error::new(format!("could not set up HTTP: {}", root_cause(&error)))
                .hint("Install the system's CA certificates, or set SSL_CERT_FILE, then run `fanout stop`.")
        })
    }
    static SECURE: LazyLock<Result<Client>> = LazyLock::new(|| build(true));
    static PLAIN: LazyLock<Result<Client>> = LazyLock::new(|| build(false));
    if url.starts_with("http://") {
        &PLAIN
    } else {
        &SECURE
    }
    .as_ref()
    .map_err(Error::clone)
}
