//! An explorer's items, the same way in the built-in loop and for an outside agent.

use serde_json::Value;

use crate::text;

/// The item that a tick means: by its text, by its number, or as the packet lists it ("2. docs/").
pub fn named<'a>(items: &'a [String], name: &Value) -> Option<&'a String> {
    let name = name
        .as_str()
        .map_or_else(|| name.to_string(), |name| name.trim().to_owned());
    let (number, rest) = name
        .split_once(". ")
        .unwrap_or((name.trim_end_matches('.'), &name));
    let like = |name: &str| {
        items
            .iter()
            .find(|item| item.trim().eq_ignore_ascii_case(name))
    };
    let by_number = || items.get(number.parse::<usize>().ok()?.checked_sub(1)?);
    items
        .iter()
        .find(|item| **item == name)
        .or_else(|| like(&name))
        .or_else(|| like(rest))
        .or_else(by_number)
}

/// The explorer's last words, and the items that it left open.
pub fn report(words: &str, open: &[&String]) -> String {
    match open {
        [] => words.trim().to_owned(),
        _ => format!("{}\nNot ticked: {}.", words.trim(), text::some_of(open, 20)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_item_is_named_by_its_text_or_number_and_a_file_name_is_no_number() {
        let items = ["src/".to_owned(), "Docs/".to_owned()];
        for name in [
            json!("Docs/"),
            json!(" docs/ "),
            json!(2),
            json!("2"),
            json!("2. docs/"),
            json!("2. the docs"),
        ] {
            assert_eq!(named(&items, &name), Some(&items[1]), "{name}");
        }
        for name in [json!("1.txt"), json!(0), json!(3), json!(""), Value::Null] {
            assert_eq!(named(&items, &name), None, "{name}");
        }
    }
}
