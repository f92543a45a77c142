//! JSON whose values stay slices of their file, so that an error has a line and a tick changes no other byte.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::error::{Error, Result};
use crate::text;

pub struct Source<'a> {
    file: &'a str,
    text: &'a str,
    /// The offset of each line's end.
    line_ends: Vec<usize>,
}

#[derive(Clone, Copy)]
pub struct Value<'a> {
    source: &'a Source<'a>,
    /// As it is written.
    pub raw: &'a str,
}

pub struct Object<'a> {
    pub value: Value<'a>,
    /// In the file's order.
    pub fields: Vec<(String, Value<'a>)>,
}

impl<'a> Source<'a> {
    pub fn new(file: &'a str, text: &'a str) -> Self {
        let ends_line =
            |(at, end): &(usize, &str)| *end == "\n" || !text[at + 1..].starts_with('\n');
        let line_ends = text.match_indices(['\n', '\r']).filter(ends_line);
        Self {
            file,
            text,
            line_ends: line_ends.map(|(at, _)| at).collect(),
        }
    }

    pub fn root(&'a self) -> Result<Value<'a>> {
        let parsed: serde_json::Result<&RawValue> = serde_json::from_str(self.text);
        let root = parsed.map_err(|cause| {
            Error::refused(format!("this is not valid JSON: {cause}"))
                .hint("Mend it. JSON allows no comments, and no comma before a closing bracket.")
                .at(format!("{}:{}", self.file, cause.line().max(1)))
        })?;
        Ok(self.value(root))
    }

    fn value(&'a self, raw: &'a RawValue) -> Value<'a> {
        Value {
            source: self,
            raw: raw.get(),
        }
    }
}

impl<'a> Value<'a> {
    pub fn line(self) -> usize {
        let offset = self.raw.as_ptr().addr() - self.source.text.as_ptr().addr();
        self.source.line_ends.partition_point(|end| *end < offset) + 1
    }

    pub fn place(self) -> String {
        format!("{}:{}", self.source.file, self.line())
    }

    pub fn is_null(self) -> bool {
        self.raw == "null"
    }

    fn is_not(self, wanted: &str) -> Error {
        let shown = text::visible(&text::clip(&text::one_line(self.raw), 60));
        Error::refused(format!("{wanted} belongs here, and not {shown}"))
            .hint("Mend the value.")
            .at(self.place())
    }

    pub fn object(self) -> Result<Object<'a>> {
        let fields: BTreeMap<String, &RawValue> =
            serde_json::from_str(self.raw).map_err(|_| self.is_not("an object"))?;
        let field = |(key, raw)| (key, self.source.value(raw));
        let mut fields: Vec<_> = fields.into_iter().map(field).collect();
        fields.sort_by_key(|(_, value)| value.raw.as_ptr());
        Ok(Object {
            value: self,
            fields,
        })
    }

    /// One value stands for a list of one. Nulls are left out.
    pub fn items(self) -> Vec<Self> {
        let items: serde_json::Result<Vec<&RawValue>> = serde_json::from_str(self.raw);
        let mut items = match items {
            Ok(items) => items
                .into_iter()
                .map(|raw| self.source.value(raw))
                .collect(),
            Err(_) => vec![self],
        };
        items.retain(|item| !item.is_null());
        items
    }

    /// A string, or a number or boolean as it is written: 1.10 is not 1.1.
    pub fn text(self) -> Result<String> {
        match self.raw {
            raw if raw.starts_with('"') => serde_json::from_str::<String>(raw)
                .map(|text| text.replace("\r\n", "\n").trim().to_owned())
                .map_err(|_| self.is_not("text with no broken \\u escape")),
            raw if raw.starts_with(['{', '[']) => Err(self.is_not("text or a number")),
            raw => Ok(raw.to_owned()),
        }
    }
}

impl<'a> Object<'a> {
    /// The fields that `names` has, in small letters and with spaces between. `test_strategy` is `testStrategy`.
    pub fn all(&self, names: &str) -> Vec<Value<'a>> {
        let is_named = |key: &str, name: &str| {
            let letters = key.chars().filter(|c| !"_- ".contains(*c));
            letters.map(|c| c.to_ascii_lowercase()).eq(name.chars())
        };
        let named = |name| {
            self.fields
                .iter()
                .filter(move |(key, _)| is_named(key, name))
        };
        let found = names.split(' ').flat_map(named);
        found.map(|(_, value)| *value).collect()
    }

    pub fn get(&self, names: &str) -> Option<Value<'a>> {
        self.all(names).into_iter().find(|value| !value.is_null())
    }

    pub fn items(&self, names: &str) -> Vec<Value<'a>> {
        self.all(names).into_iter().flat_map(Value::items).collect()
    }

    /// Those that are not empty.
    pub fn texts(&self, names: &str) -> Result<Vec<String>> {
        let texts = self.items(names).into_iter().map(Value::text);
        let mut texts = texts.collect::<Result<Vec<_>>>()?;
        texts.retain(|text| !text.is_empty());
        Ok(texts)
    }

    pub fn text(&self, names: &str) -> Result<Option<String>> {
        Ok(self.texts(names)?.into_iter().next())
    }
}
