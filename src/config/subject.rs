//! `[commit] subject`: the template of a commit's subject.

use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, UndefinedBehavior};
use serde::Serialize;

const MAX_BYTES: usize = 1_000;

#[derive(Debug, Clone, Copy, Serialize)]
pub struct SubjectFields<'a> {
    pub title: &'a str,
    /// The task's.
    pub id: &'a str,
    pub branch: &'a str,
}

/// The error is a sentence for the user.
pub fn render_subject(template: &str, fields: SubjectFields) -> Result<String, String> {
    let mut jinja = Environment::new();
    jinja.set_undefined_behavior(UndefinedBehavior::Strict);
    jinja.set_auto_escape_callback(|_| AutoEscape::None);
    match jinja.render_named_str("subject", template, Serde(&fields)) {
        Ok(subject) if subject.trim().is_empty() => Err("`commit.subject` gives no text".into()),
        Ok(subject) => Ok(subject.trim().to_owned()),
        Err(why) => Err(format!(
            "`commit.subject` is no template of `title`, `id` and `branch`, \
             such as \"feat: {{{{ title }}}}\": {why}"
        )),
    }
}

/// A repository's file is read before it is trusted, so its template must not take long.
pub(super) fn check(template: String) -> Result<String, String> {
    let mut statements = template.split("{%").skip(1);
    let has_loop = statements.any(|rest| {
        let rest = rest.trim_start_matches(['-', '+']).trim_start();
        !["if", "elif", "else", "endif"]
            .iter()
            .any(|word| rest.starts_with(word))
    });
    if has_loop || template.len() > MAX_BYTES {
        return Err(
            "`commit.subject` may have up to 1,000 bytes, and no statement but `if`".into(),
        );
    }
    let sample = SubjectFields {
        title: "Add a parser",
        id: "parser",
        branch: "feature/ABC-1-parser",
    };
    render_subject(&template, sample).map(|_| template)
}
