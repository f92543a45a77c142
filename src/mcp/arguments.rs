//! Checks a call's arguments against its tool's schema, in words from which a model can mend the call.

use serde_json::{Map, Value, json};

use crate::text;

/// "{id, view?}".
pub fn shape(schema: &Value) -> String {
    let names = schema["properties"]
        .as_object()
        .into_iter()
        .flat_map(Map::keys);
    let marked = names.map(|name| {
        if required(schema).any(|field| field == name) {
            name.clone()
        } else {
            format!("{name}?")
        }
    });
    format!("{{{}}}", marked.collect::<Vec<_>>().join(", "))
}

fn required(schema: &Value) -> impl Iterator<Item = &str> {
    schema["required"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
}

pub fn shown(word: &str) -> String {
    text::visible(&text::clip(word, 60))
}

/// Holds a value to its schema, and names the place that is wrong. It puts up with what models often send and can
/// mean only one thing: null for a value left out, one string for a list, and JSON inside a string.
pub fn conform(value: &mut Value, schema: &Value, place: &str) -> Result<(), String> {
    let kind = schema["type"].as_str().unwrap_or_default();
    let fits = |value: &Value| match kind {
        "string" => value.is_string(),
        "boolean" => value.is_boolean(),
        "integer" => value.is_u64(),
        "number" => value.as_f64().is_some_and(|number| number >= 0.0),
        "array" => value.is_array(),
        _ => value.is_object(),
    };
    if kind != "string"
        && let Some(text) = value.as_str()
    {
        let one = || (schema["items"]["type"] == "string").then(|| json!([text]));
        *value = serde_json::from_str(text)
            .ok()
            .filter(fits)
            .or_else(one)
            .unwrap_or_else(|| text.into());
    }
    if !fits(value) {
        let wanted = match kind {
            "string" => "a string".into(),
            "boolean" => "true or false".into(),
            "integer" => "a whole number".into(),
            "number" => "a number of 0 or more".into(),
            "array" => format!(
                "a list of {}s",
                schema["items"]["type"].as_str().unwrap_or("value")
            ),
            _ => "an object such as {\"id\":\"a\",\"goal\":\"…\",\"write\":[\"src/a.rs\"]}"
                .to_owned(),
        };
        return Err(format!("`{place}` must be {wanted}"));
    }
    if let Some(choices) = schema["enum"]
        .as_array()
        .filter(|choices| !choices.contains(value))
    {
        return Err(format!(
            "`{place}` must be one of {}",
            text::some_of(choices.iter().filter_map(Value::as_str), 10)
        ));
    }

    match value {
        Value::Array(items) => {
            for (at, item) in items.iter_mut().enumerate() {
                conform(item, &schema["items"], &format!("{place}[{at}]"))?;
            }
            Ok(())
        }
        Value::Object(fields) => {
            let inside = |name: &str| {
                if place.is_empty() {
                    name.to_owned()
                } else {
                    format!("{place}.{name}")
                }
            };
            fields.retain(|_, field| !field.is_null());
            for (name, field) in fields.iter_mut() {
                let Some(own) = schema["properties"].get(name) else {
                    let known = schema["properties"]
                        .as_object()
                        .into_iter()
                        .flat_map(Map::keys)
                        .map(String::as_str);
                    let nearest = text::nearest(name, known)
                        .map(|nearest| format!("; the nearest is `{nearest}`"));
                    return Err(format!(
                        "`{}` is no argument{}",
                        inside(&shown(name)),
                        nearest.unwrap_or_default()
                    ));
                };
                conform(field, own, &inside(name))?;
            }
            match required(schema).find(|name| !fields.contains_key(*name)) {
                Some(name) => Err(format!("`{}` is missing", inside(name))),
                None => Ok(()),
            }
        }
        _ => Ok(()),
    }
}
