//! Sends one request and reads its stream. Whatever happens, the caller learns what to charge, and a count that the
//! provider left out is estimated and marked so.
//!
//! Keys go to the configured server alone, and are kept out of error messages.

use std::time::Duration;

use futures_util::{Stream, StreamExt};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Body, Response};
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::client::{BYTES_PER_TOKEN, Model, Prepared};
use super::draft::{Draft, Reader};
use super::ending::Ending;
use super::events::Events;
use super::failure::{self, Advice, Failure, Patience};
use super::http::{must_be_sent_again, root_cause};
use super::message::{Reply, Stop};
use super::{anthropic, chat, responses};
use crate::config::Api;
use crate::error::{Context, Error};
use crate::plan::money::{Money, Tokens, Usage};
use crate::process::stack;

const MAX_BODY_BYTES: usize = 4 << 20;
const UNTRUSTED: &str = if cfg!(target_os = "macos") {
    "If a proxy or a private authority signs for it, add that authority's certificate to the keychain, and trust it."
} else {
    "If a proxy or a private authority signs for it, set SSL_CERT_FILE to a file with that authority's certificate."
};

/// A request that is being written takes up to twice its conversation's memory. One thread sends them all, and two
/// writers keep it busy.
static ENCODING: Semaphore = Semaphore::const_new(2);

impl Prepared<'_> {
    /// Makes the call. `print` gets each new piece of text, and an empty one for any other sign of life.
    pub async fn send(
        &self,
        cancel: &CancellationToken,
        print: impl Fn(&str),
    ) -> (Result<Reply, Failure>, Usage) {
        let mut receiver = Receiver::new(self.model, print);
        let exchange = async {
            let response = self.post(&mut receiver.draft).await?;
            if is_document(&response) {
                receiver.read_document(response.bytes_stream()).await
            } else {
                receiver.read_events(response.bytes_stream()).await
            }
        };
        let ended = cancel.run_until_cancelled(exchange).await;
        self.conclude(ended.unwrap_or(Err(Failure::Cancelled)), receiver)
    }

    /// What `send` gives for a response with this body, which comes in chunks of `size` bytes.
    #[cfg(any(test, feature = "fuzz"))]
    pub async fn replay(
        &self,
        body: &[u8],
        size: usize,
        print: impl Fn(&str),
    ) -> (Result<Reply, Failure>, Usage) {
        let mut receiver = Receiver::new(self.model, print);
        receiver.draft.billed = true;
        let chunks = futures_util::stream::iter(body.chunks(size).map(Ok));
        let ended = if body.starts_with(b"{") {
            receiver.read_document(chunks).await
        } else {
            receiver.read_events(chunks).await
        };
        self.conclude(ended, receiver)
    }

    async fn post(&self, draft: &mut Draft) -> Result<Response, Failure> {
        let model = self.model;
        let name = &model.provider.name;
        let Some(url) = model.provider.url() else {
            let error = Error::new(format!("the address of {name} is no http or https address"));
            let hint = "Mend its `base_url`, or the variable that sets it.";
            return Err(Failure::Closed(error.hint(hint)));
        };
        let client = model.http.client().map_err(Failure::Closed)?;
        let post = |body: Body| {
            stack::expect_long_wait();
            let post = client.post(url.clone());
            let post = post.header(CONTENT_TYPE, "application/json");
            post.headers(model.headers.clone()).body(body).send()
        };

        // The client would hold a plain body until the response begins, in case it must send it again. That is rare,
        // and the body is as large as the conversation.
        let sent_once = Body::wrap(self.encoded().await?);
        draft.billed = true;
        let mut answer = post(sent_once).await;
        if must_be_sent_again(&answer) {
            answer = post(self.encoded().await?).await;
        }
        let response = match answer {
            Ok(response) if response.status().is_success() => return Ok(response),
            Ok(response) => response,
            Err(error) => {
                draft.billed = !(error.is_connect() || error.is_builder() || error.is_redirect());
                return Err(model.unanswered(&error));
            }
        };

        draft.billed = false;
        let status = response.status().as_u16();
        let advice = Advice::of(response.headers());
        let body = read_body(response.bytes_stream()).await;
        Err(model.failure(Some(status), &body, advice))
    }

    async fn encoded(&self) -> Result<Body, Failure> {
        let _turn = ENCODING.acquire().await;
        let mut json = serde_json::to_vec(&self.body())
            .context("write the request")
            .map_err(Failure::Fatal)?;
        // Growing has left up to half of it unused.
        json.shrink_to_fit();
        Ok(json.into())
    }

    fn conclude(
        &self,
        ended: Result<(), Failure>,
        receiver: Receiver<impl Fn(&str)>,
    ) -> (Result<Reply, Failure>, Usage) {
        let Receiver {
            mut draft,
            mut reader,
            ..
        } = receiver;
        if let Err(failure) = ended {
            if let Failure::Garbled(text) = &failure {
                draft.written = draft.written.max(text.len());
            }
            return (Err(failure), self.usage(&draft));
        }
        reader.finish(&mut draft);
        let usage = self.usage(&draft);

        let mut reply = draft.reply;
        reply.stop = match draft.ending.judge(&reply, &self.model.provider.name) {
            Ok(stop) => stop,
            Err(failure) => return (Err(failure), usage),
        };
        if reply.stop == Stop::Refused {
            reply.calls.clear();
        }
        let place = self.request.messages.len();
        reply.origin = self.model.origin();
        reply.prefix = self.prefixes[place].clone();
        reply.context = draft.counts.whole().map(Tokens::total);
        // Reasoning that was cut short is refused when it is sent back.
        if reply.stop != Stop::Finished {
            reply.raw = None;
        }
        for (index, call) in reply.calls.iter_mut().enumerate() {
            if call.id.is_empty() {
                call.id = format!("call_{place}_{index}");
            }
        }
        (Ok(reply), usage)
    }

    fn usage(&self, draft: &Draft) -> Usage {
        let counts = &draft.counts;
        if let Some(tokens) = counts.whole() {
            return self.model.usage(tokens, draft.cost);
        }
        // A reply can come whole in its closing event, with no piece before it.
        let arguments = draft.reply.calls.iter().map(|call| call.arguments.len());
        let kept = draft.reply.text.len() + arguments.sum::<usize>();
        let written = draft.written.max(kept) as u64;
        if !draft.billed && counts.is_blank() && written == 0 {
            return Usage::default();
        }

        let mut tokens = counts.reported();
        if counts.input.is_none() || counts.is_blank() {
            tokens.input = self.context().saturating_sub(tokens.prompt());
        }
        if !counts.output_is_final || counts.is_blank() {
            let guess = written.div_ceil(BYTES_PER_TOKEN);
            tokens.output = tokens.output.max(guess.min(self.model.max_output));
        }
        let cost = draft.cost.filter(|cost| *cost > Money::ZERO);
        Usage {
            estimated: true,
            ..self.model.usage(tokens, cost)
        }
    }
}

/// Takes a response's body into a draft.
struct Receiver<'a, P> {
    model: &'a Model<'a>,
    reader: Box<dyn Reader>,
    draft: Draft,
    print: P,
}

impl<'a, P: Fn(&str)> Receiver<'a, P> {
    fn new(model: &'a Model<'a>, print: P) -> Self {
        let reader: Box<dyn Reader> = match model.provider.api {
            Api::Anthropic => Box::<anthropic::reply::Blocks>::default(),
            Api::OpenaiResponses => Box::<responses::reply::Items>::default(),
            Api::OpenaiChat => Box::<chat::reply::Chunks>::default(),
        };
        Self {
            model,
            reader,
            draft: Draft::default(),
            print,
        }
    }

    async fn read_document(
        &mut self,
        body: impl Stream<Item = reqwest::Result<impl AsRef<[u8]>>> + Unpin,
    ) -> Result<(), Failure> {
        let model = self.model;
        let body = read_body(body).await;
        if body.len() > MAX_BODY_BYTES {
            return Err(model.broken("its reply is larger than 4 MB, and not streamed"));
        }
        // Gateways send blanks to keep the connection open while the model works.
        if body.trim().is_empty() {
            return Err(model.broken("the reply ended early"));
        }

        if body.trim_start().starts_with('{') {
            self.take(&body)?;
        }
        if !self.draft.closed {
            self.draft.billed = false;
            return Err(model.failure(Some(200), &body, Advice::default()));
        }
        Ok(())
    }

    async fn read_events(
        &mut self,
        mut body: impl Stream<Item = reqwest::Result<impl AsRef<[u8]>>> + Unpin,
    ) -> Result<(), Failure> {
        let chat = self.model.provider.api == Api::OpenaiChat;
        let mut events = Events::default();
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
                    Ok(data) => self.take(&data)?,
                    Err(cause) => break 'stream cause.into(),
                }
                // Chat's usage comes after its closing chunk.
                if self.draft.closed && !chat {
                    return Ok(());
                }
            }
        };

        if self.draft.closed {
            Ok(())
        } else {
            Err(self.model.broken(&cause))
        }
    }

    fn take(&mut self, data: &str) -> Result<(), Failure> {
        let Ok(event) = serde_json::from_str::<Value>(data) else {
            return Err(self.model.broken("it sent an event that is not JSON"));
        };
        if !event.is_object() {
            (self.print)("");
            return Ok(());
        }

        let shown = self.draft.reply.text.len();
        self.reader.take(&event, &mut self.draft);
        (self.print)(&self.draft.reply.text[shown..]);

        // OpenRouter follows a cut with an error that says the same.
        if self.draft.ending != Ending::Cut
            && let Some(error) = failure::in_event(&event)
        {
            self.draft.billed = false;
            return Err(self.model.failure(None, &error, Advice::default()));
        }
        Ok(())
    }
}

impl Model<'_> {
    fn failure(&self, status: Option<u16>, body: &str, advice: Advice) -> Failure {
        let body = self.secrets.redact_values(body);
        failure::classify(self.provider, status, &body, advice)
    }

    fn broken(&self, cause: &str) -> Failure {
        Failure::Limited {
            why: format!("the connection to {} broke ({cause})", self.provider.name),
            retry_after: None,
            patience: Patience::USUAL,
        }
    }

    /// Why a request got no response.
    fn unanswered(&self, error: &reqwest::Error) -> Failure {
        let name = &self.provider.name;
        let cause = self.secrets.redact_values(&root_cause(error));
        let check_address = format!("Check `base_url` in [provider.{name}].");
        let failed = Error::new(format!("could not call {name}: {cause}"));
        if cause.contains("not valid for name") || cause.contains("NotValidForName") {
            return Failure::Closed(failed.hint(check_address));
        } else if cause.contains("certificate") {
            return Failure::Closed(failed.hint(UNTRUSTED));
        } else if cause.contains("proxy auth") {
            let hint =
                "Give the proxy's address a user and password: http://USER:PASSWORD@HOST:PORT.";
            return Failure::Closed(failed.hint(hint));
        } else if error.is_builder() || error.is_redirect() {
            return Failure::Fatal(failed.hint(check_address));
        } else if !error.is_connect() {
            return self.broken(&cause);
        }

        // Where nothing listens the address is probably wrong, so the tries are soon used up.
        let refused = cause.contains("refused");
        let url = self.provider.shown_url();
        let way = if self.http.has_proxy() {
            ", with HTTPS_PROXY or ALL_PROXY set"
        } else {
            ""
        };
        Failure::Limited {
            why: format!("{name} can't be reached at {url}{way} ({cause})"),
            retry_after: refused.then_some(Duration::from_millis(500)),
            patience: Patience::USUAL,
        }
    }
}

/// Whether the body is one document, and no event stream.
fn is_document(response: &Response) -> bool {
    let kind = response.headers().get(CONTENT_TYPE);
    let kind = kind.and_then(|kind| kind.to_str().ok()).unwrap_or_default();
    kind.contains("json") || kind.contains("html")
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
