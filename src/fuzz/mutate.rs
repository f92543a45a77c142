//! Changes to lines of JSON that leave them JSON. Changes to single bytes seldom get past the syntax.

use fastrand::Rng;
use serde_json::{Value, json};

/// `None` where the line that it chose holds no JSON.
pub fn lines(input: &[u8], rng: &mut Rng) -> Option<String> {
    let mut lines: Vec<String> = str::from_utf8(input)
        .ok()?
        .split('\n')
        .map(String::from)
        .collect();
    let (at, other) = (rng.usize(..lines.len()), rng.usize(..lines.len()));
    let (head, mut value) = parse(&lines[at])?;
    match rng.u8(..12) {
        0 => drop(lines.remove(at)),
        1 => lines.insert(other, lines[at].clone()),
        2 => lines.swap(at, other),
        _ => {
            let mut donor = parse(&lines[other]).map_or_else(|| value.clone(), |(_, donor)| donor);
            change(pick(&mut value, rng), pick(&mut donor, rng).take(), rng);
            lines[at] = format!("{head}{value}");
        }
    }
    Some(lines.join("\n"))
}

fn parse(line: &str) -> Option<(&str, Value)> {
    let (head, json) = line.split_at(line.find('{')?);
    Some((head, serde_json::from_str(json).ok()?))
}

fn pick<'a>(value: &'a mut Value, rng: &mut Rng) -> &'a mut Value {
    let children = value
        .as_object()
        .map(|fields| fields.len())
        .or(value.as_array().map(Vec::len))
        .unwrap_or(0);
    if children == 0 || rng.u8(..6) == 0 {
        return value;
    }
    let at = rng.usize(..children);
    match value {
        Value::Object(fields) => pick(fields.values_mut().nth(at).unwrap(), rng),
        items => pick(&mut items[at], rng),
    }
}

fn change(value: &mut Value, donated: Value, rng: &mut Rng) {
    let numbers = [
        json!(rng.u8(..6)),
        json!(rng.u8(..6)),
        json!(u64::MAX),
        json!(i64::MAX),
        json!(-1),
        json!(1e308),
    ];
    let words = ["", " ", "a", "한\u{1b}[2J\n", "/", "../x", "{", "{\"a\":1}"];
    match (rng.u8(..8), value) {
        (0, value) => *value = donated,
        (1, value) => {
            *value = rng
                .choice([Value::Null, json!([]), json!({}), json!(1), json!("a")])
                .unwrap()
        }
        (2..5, Value::Array(items)) => items.insert(rng.usize(..=items.len()), donated),
        (2..5, Value::Object(fields)) => {
            fields.extend(donated.as_object().cloned().unwrap_or_default())
        }
        (_, Value::Array(items)) => items.retain(|_| rng.u8(..4) > 0),
        (_, Value::Object(fields)) => fields.retain(|_, _| rng.u8(..4) > 0),
        (_, Value::Bool(truth)) => *truth = !*truth,
        (2, Value::String(text)) => *text = text.repeat(rng.usize(2..40)),
        (_, Value::String(text)) => *text = rng.choice(words).unwrap().into(),
        (_, value) => *value = rng.choice(numbers).unwrap(),
    }
}
