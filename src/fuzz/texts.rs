//! The small readers of text that people, models and tools write. The first line names one.

use std::path::Path;

use crate::agent::skills;
use crate::forge::job_log;
use crate::git::{self, CHECK_TRAILER};
use crate::imports::survey;
use crate::plan::script;
use crate::process::network::{HostPattern, Target, proxy};
use crate::recipes::{Recipes, UserFile};
use crate::screening::values;
use crate::secrets::Secrets;
use crate::state_branch::pull_request::{Parts, template};
use crate::text::{self, prose};
use crate::workspace::excerpt;

pub fn run(input: &[u8]) -> bool {
    let Some((reader, bytes)) = super::headed(input) else {
        return false;
    };
    let text = &String::from_utf8_lossy(bytes);
    match reader {
        "script" => shell_script(text),
        "recipe" => recipe(text),
        "template" => pull_request_template(text),
        "trailer" => trailer(text),
        "log" => log(text),
        "report" => !prose::opening(prose::blocks(text), 200).is_empty(),
        "mentions" => mentions(text),
        "skill" => !skills::front_matter(text).is_empty(),
        "values" => !values::of(text).is_empty(),
        "paths" => !survey::climbs_in(bytes).is_empty(),
        "host" => text.trim().parse::<HostPattern>().is_ok(),
        "request" => proxy::parse(bytes).is_some_and(|request| can_be_allowed(&request.target)),
        _ => false,
    }
}

fn shell_script(check: &str) -> bool {
    script::hidden_status(check);
    let rewritten = script::with_failing_pipes(check);
    let mut rest = rewritten.chars();
    assert!(
        check.chars().all(|own| rest.any(|it| it == own)),
        "some of the check is lost"
    );
    !script::calls(check).is_empty()
}

fn recipe(source: &str) -> bool {
    let file = UserFile {
        name: "own".into(),
        path: "own.toml".into(),
        source: source.into(),
    };
    Recipes::with(&[file]).is_ok()
}

fn pull_request_template(source: &str) -> bool {
    let parts = Parts {
        summary: "The summary.".into(),
        issues: "Closes #1".into(),
        evidence: "The evidence.".into(),
    };
    parts.update(source);
    let body = template::fill(source, &parts);
    for part in [&parts.summary, &parts.issues, &parts.evidence] {
        assert!(body.contains(part), "{part} is lost");
    }
    true
}

fn trailer(value: &str) -> bool {
    git::unfold_trailers(value);
    let written = git::trailer(CHECK_TRAILER, value);
    assert!(
        written.lines().skip(1).all(|line| line.starts_with(' ')),
        "a value starts a trailer of its own"
    );
    true
}

fn log(output: &str) -> bool {
    let of_job = job_log::excerpt(output, &Secrets::default(), 200);
    assert!(of_job.len() <= 200 && !of_job.contains('\x1b'));
    !excerpt::failing_lines(output, &[Path::new("/pool/tree")]).is_empty()
}

fn mentions(message: &str) -> bool {
    let mentions = text::mentions(message);
    for reading in mentions.iter().flat_map(text::Mention::readings) {
        assert!(message.contains(reading));
    }
    !mentions.is_empty()
}

/// What a refusal shows must do as an entry of `allow_hosts`.
fn can_be_allowed(target: &Target) -> bool {
    assert!(
        target.to_string().parse::<HostPattern>().is_ok(),
        "{target}"
    );
    true
}
