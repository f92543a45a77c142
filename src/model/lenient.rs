//! Reads what models and agents send into serde types, so that one odd field never loses the rest of a message.
//!
//! A type opts in with `#[apply(_ => #[serde(default, deserialize_with = "or_default")])]`. Each of its fields that is
//! missing, null or of another type then has its default. A count is always an `Option`, so it is never a false zero.

use std::ops::Deref;

use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// The one way to read such a type. It starts from parsed JSON, as a parser of text can't go on after a field fails.
pub fn read<'a, T: Deserialize<'a> + Default>(json: &'a Value) -> T {
    T::deserialize(json).unwrap_or_default()
}

pub fn or_default<'de, D, T>(field: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Ok(T::deserialize(field).unwrap_or_default())
}

/// The same for what is no field, such as a map's value. In an `Option` it tells an odd value from none.
#[derive(Debug, Default, Deserialize)]
#[serde(transparent, bound = "T: Deserialize<'de> + Default")]
pub struct OrDefault<T>(#[serde(deserialize_with = "or_default")] pub T);

/// A list in which an odd element has its default, and the others keep their places.
#[derive(Debug, Default)]
pub struct List<T>(pub Vec<T>);

impl<'de, T: Deserialize<'de> + Default> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(list: D) -> Result<Self, D::Error> {
        let elements = Vec::<OrDefault<T>>::deserialize(list)?;
        Ok(Self(
            elements.into_iter().map(|element| element.0).collect(),
        ))
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}
