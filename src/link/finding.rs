//! One thing that `doctor` has looked at, here or in the engine.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    /// Work can start, with a limit.
    Warning,
    Problem,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Finding {
    pub name: String,
    pub status: Level,
    pub text: String,
    pub mend: Option<String>,
}

pub fn ok(name: &str, text: impl Into<String>) -> Finding {
    Finding {
        name: name.into(),
        status: Level::Ok,
        text: text.into(),
        mend: None,
    }
}

pub fn warning(name: &str, text: impl Into<String>, mend: impl Into<String>) -> Finding {
    Finding {
        status: Level::Warning,
        mend: Some(mend.into()),
        ..ok(name, text)
    }
}

pub fn problem(name: &str, error: Error) -> Finding {
    Finding {
        status: Level::Problem,
        mend: error.hint,
        ..ok(name, error.message)
    }
}

pub fn judged(name: &str, result: Result<String>) -> Finding {
    result.map_or_else(|error| problem(name, error), |text| ok(name, text))
}
