//! Keeps secrets out of records. What one writer has redacted stays so under a later one that lacks the variable,
//! though the journal may hold the plain text.
//!
//! Nothing is stored about a secret. A redacted text is laid over the journal's, and where all around the marks is the
//! same, what stands under them is taken for the secret. In doubt, too much is redacted.

use serde_json::Value;

use super::export::JournalExport;
use super::plan::Plan;
use super::record::Record;
use crate::secrets::{self, MARK, Secrets};

/// What names a task or a commit, or is a word of the format. A variable that happens to hold such a word, as in
/// `DB_PASSWORD=postgres`, must not rename a task or damage its plan.
const UNREDACTED: [&str; 13] = [
    "/state",
    "/hash",
    "/base",
    "/commit",
    "/vouched",
    "/work/commit",
    "/work/withheld",
    "/wording",
    "/row/group",
    "/origin/source",
    "/packet/id",
    "/packet/after",
    "/packet/kind",
];

/// How sure it is that the journal's text is the one that was redacted.
#[derive(Clone, Copy, PartialEq)]
enum Likeness {
    /// The task has not moved since.
    Same,
    /// It is of the packet, which seldom changes.
    Likely,
    /// It may be a new text with the same frame, such as the output of a retry.
    Possible,
}

pub(super) fn redacted(record: Record, secrets: &Secrets) -> Record {
    let mut value = serde_json::json!(record);
    let mut exact = Vec::new();
    for place in UNREDACTED {
        // A source that is an object holds a file's name.
        if let Some(field) = value.pointer_mut(place).filter(|field| !field.is_object()) {
            exact.push((place, field.take()));
        }
    }

    secrets.redact_json(&mut value);
    for (place, exact) in exact {
        if let Some(field) = value.pointer_mut(place) {
            *field = exact;
        }
    }
    serde_json::from_value(value).unwrap_or(record)
}

impl JournalExport<'_> {
    /// As `merge_into`, for a plan that will be stored or shown. Gives the export's secrets, and those that the plan's
    /// marks have revealed.
    pub(super) fn merge_redacted(&self, plan: &mut Plan, claim_time: Option<u64>) -> Secrets {
        let instructions_before = plan.instructions.len();
        let mut marked = Vec::new();
        for (at, record) in plan.tasks.iter().enumerate() {
            let has_mark = serde_json::to_string(record).is_ok_and(|line| line.contains(MARK));
            // The cut may have gone through a mark.
            if has_mark || is_clipped(record) {
                marked.push((at, record.clone()));
            }
        }
        self.merge_claiming(plan, claim_time);
        self.drop_revealing_instructions(plan, instructions_before);

        let mut revealed = Vec::new();
        for (at, earlier) in marked {
            let record = &mut plan.tasks[at];
            if *record != earlier {
                *record = redacted(keep_marks(&earlier, record, &mut revealed), self.secrets);
            }
        }
        if revealed.is_empty() {
            return self.secrets.clone();
        }

        revealed.extend(self.secrets.values());
        let secrets = Secrets::of_values(revealed);
        for record in &mut plan.tasks {
            if record.journal == self.journal {
                *record = redacted(record.clone(), &secrets);
            }
        }
        let added = plan.instructions.split_off(instructions_before);
        plan.instruct(added.iter().map(|words| secrets.redact(words)));
        secrets
    }

    /// Of the instructions that were added after the first `before`, drops those that the plan had in redacted form.
    fn drop_revealing_instructions(&self, plan: &mut Plan, before: usize) {
        let mut added = plan.instructions.split_off(before);
        let is_accounted_for = |known: &String| {
            let mut own = self.state.instructions.iter();
            own.any(|words| self.secrets.redact(words) == *known)
        };
        for known in &plan.instructions {
            let reveals = |words: &String| secrets::under_marks(known, words).is_some();
            if let Some(at) = added.iter().position(reveals)
                && !is_accounted_for(known)
            {
                added.remove(at);
            }
        }
        plan.instructions.extend(added);
    }
}

fn is_clipped(record: &Record) -> bool {
    record
        .reason
        .as_ref()
        .is_some_and(|reason| reason.ends_with('…'))
}

/// The record, with each text as `earlier` has it wherever that is its redacted form.
fn keep_marks(earlier: &Record, record: &Record, revealed: &mut Vec<String>) -> Record {
    let has_moved = record.journal != earlier.journal
        || record.since != earlier.since
        || record.state != earlier.state;
    let mut record = record.clone();
    // Texts that were cut at different places can't be laid over one another.
    if !has_moved && (is_clipped(earlier) || is_clipped(&record)) {
        record.reason.clone_from(&earlier.reason);
    }

    let earlier = serde_json::json!(earlier);
    let mut value = serde_json::json!(record);
    for (name, field) in value.as_object_mut().into_iter().flatten() {
        let likeness = match name.as_str() {
            // These change though the task does not move.
            "handoff" | "next" => Likeness::Possible,
            _ if !has_moved => Likeness::Same,
            "packet" => Likeness::Likely,
            _ => Likeness::Possible,
        };
        keep_marks_in(&earlier[name], field, likeness, revealed);
    }
    serde_json::from_value(value).unwrap_or(record)
}

fn keep_marks_in(
    earlier: &Value,
    value: &mut Value,
    likeness: Likeness,
    revealed: &mut Vec<String>,
) {
    match (earlier, value) {
        (Value::Object(_), Value::Object(fields)) => {
            for (name, field) in fields {
                keep_marks_in(&earlier[name], field, likeness, revealed);
            }
        }
        (Value::Array(earlier), Value::Array(items)) => {
            for (earlier, item) in earlier.iter().zip(items) {
                keep_marks_in(earlier, item, likeness, revealed);
            }
        }
        (Value::String(earlier), Value::String(text)) => {
            let Some(hidden) = secrets::under_marks(earlier, text) else {
                return;
            };
            if !hidden.iter().all(|part| may_be_secret(part, likeness)) {
                return;
            }
            if likeness != Likeness::Possible {
                let plain = hidden.into_iter().filter(|part| !part.contains(MARK));
                revealed.extend(plain.map(String::from));
            }
            text.clone_from(earlier);
        }
        _ => {}
    }
}

fn may_be_secret(part: &str, likeness: Likeness) -> bool {
    // A person mends a command that held a secret by naming the variable in its place.
    let is_variable = part.trim_start_matches('"').starts_with('$');
    match likeness {
        Likeness::Same => true,
        Likeness::Likely => !is_variable,
        Likeness::Possible => !is_variable && !part.contains('\n'),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failed(since: u64, reason: &str) -> Record {
        Record {
            since,
            reason: Some(reason.into()),
            ..Record::default()
        }
    }

    fn kept(earlier: &Record, record: &Record) -> (String, Vec<String>) {
        let mut revealed = Vec::new();
        let reason = keep_marks(earlier, record, &mut revealed).reason;
        (reason.unwrap(), revealed)
    }

    #[test]
    fn a_text_that_has_not_changed_keeps_its_marks_and_reveals_the_secret() {
        let (reason, revealed) = kept(&failed(1, "a [redacted] b"), &failed(1, "a two\nlines b"));
        assert_eq!(reason, "a [redacted] b");
        assert_eq!(revealed, ["two\nlines"]);
    }

    #[test]
    fn a_cut_through_a_mark_lets_no_part_of_the_secret_out() {
        let (reason, _) = kept(&failed(1, "a [reda…"), &failed(1, "a plain…"));
        assert_eq!(reason, "a [reda…");
    }

    #[test]
    fn a_later_text_is_written_unless_it_differs_only_where_the_secret_stood() {
        let earlier = failed(1, "said: [redacted]");
        let later = |reason| kept(&earlier, &failed(2, reason));
        assert_eq!(
            later("said: plain words"),
            ("said: [redacted]".into(), vec![])
        );
        for reason in [
            "it broke",
            "said: no",
            "said: one line\nand more",
            "said: $DEPLOY_TOKEN",
        ] {
            assert_eq!(later(reason).0, reason);
        }
    }
}
