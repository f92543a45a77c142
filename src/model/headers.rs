//! The headers of a call: the key as its API wants it, then the provider's own, which win. No error holds a value.

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use crate::config::{Api, Provider, detect};
use crate::error::{Error, Result};
use crate::process::Env;
use crate::text;

pub(super) fn of(provider: &Provider, env: &Env) -> Result<HeaderMap> {
    let mut headers = Vec::new();
    if provider.api == Api::Anthropic {
        headers.push(("anthropic-version", "2023-06-01".to_owned()));
    }
    if let Some(variable) = &provider.key_env {
        let key = read(variable, "API key", provider, env)?;
        if provider.api == Api::Anthropic && variable != detect::BEARER_TOKEN {
            headers.push(("x-api-key", key));
        } else {
            headers.push(("authorization", format!("Bearer {key}")));
        }
    }
    for (name, value) in &provider.headers {
        headers.push((name, value.clone()));
    }
    for (name, variable) in &provider.header_env {
        let wanted = format!("value for the header {name}");
        headers.push((name, read(variable, &wanted, provider, env)?));
    }

    let mut map = HeaderMap::new();
    for (name, value) in headers {
        // Those of the config were checked as it was read.
        let (Ok(name), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::try_from(value))
        else {
            let shown = text::visible(&text::clip(name, 40));
            let problem = format!(
                "provider {} can't be sent the header `{shown}`",
                provider.name
            );
            return Err(Error::new(problem)
                .hint("Mend the variable that sets it: one `Name: value` a line."));
        };
        value.set_sensitive(true);
        map.insert(name, value);
    }
    Ok(map)
}

fn read(variable: &str, wanted: &str, provider: &Provider, env: &Env) -> Result<String> {
    match env.get(variable).map(str::trim) {
        Some(value) if HeaderValue::from_str(value).is_ok() => Ok(value.to_owned()),
        _ => Err(Error::new(format!(
            "{variable} holds no {wanted}, and provider {} needs one",
            provider.name
        ))
        .hint(format!("Set {variable}, then try again."))),
    }
}
