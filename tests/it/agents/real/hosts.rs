//! An agent as a worker on another host.

use serde_json::json;

use super::{main_calls, own, shell, start, times, write};
use crate::agents::NEEDS_B;
use crate::support::model_server::Reply;

/// The host is this machine under another name, so it has the same login.
const HOST: &str = "[host.local]\nslots = 0\n[host.big]\nlaunch = ['env']\n\
                    pass_env = ['ANTHROPIC_API_KEY', 'OPENAI_API_KEY', 'GEMINI_API_KEY']\n";

pub fn on_a_host_it_has_its_tools_its_policy_and_its_conversation(agent: &str) {
    let (project, server) = start(agent, HOST, |request| match request.results.len() {
        0 => write(request, "stray.txt", "stray"),
        1 => own(
            request,
            "request_scope",
            json!({"paths": ["a.txt"], "reason": "To try it"}),
        ),
        2 => shell(request, "printenv FANOUT_HOST >a.txt; cat a.txt"),
        3 if request.mentions(NEEDS_B) => shell(request, "echo b >a.txt"),
        _ => Reply::text("Done."),
    });
    let report = project.run();
    project.assert_landed(&report);
    assert_eq!(project.base.checked_on(), ["letter big"]);
    assert!(
        report["usage"]["cost_usd"].as_f64().unwrap() > 0.0,
        "{report}"
    );

    let last = main_calls(&server).pop().unwrap();
    assert_eq!(
        (times(&last, "Write the letter"), times(&last, NEEDS_B)),
        (1, 1)
    );
    assert!(
        last.results[1].contains("already") && last.results[2].contains("big"),
        "{:?}",
        last.results
    );
    assert!(project.log().contains("Refused: stray.txt"));
}
