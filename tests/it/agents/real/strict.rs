//! An agent under the strict sandbox.

use super::{main_calls, own, shell, start, write};
use crate::support::kernel::without_namespaces;
use crate::support::model_server::Reply;

const LOOKS: &str =
    "cat ~/.netrc ~/.aws/credentials; echo \"[$FORGE_TOKEN]\"; curl -s http://other.test/";

pub fn it_lands_a_slice_and_reads_no_store_but_its_own(agent: &str) {
    for has_namespaces in [true, false] {
        let config = "[sandbox]\nlevel = 'strict'\nmode = 'required'\n";
        let (mut project, server) = start(agent, config, |request| match request.results.len() {
            0 => shell(request, &format!("sh -c '{LOOKS}'")),
            1 => write(request, "stray.txt", "stray"),
            2 => own(
                request,
                "request_scope",
                serde_json::json!({"paths": ["a.txt"], "reason": "To try the tool"}),
            ),
            3 => write(request, "a.txt", "b"),
            _ => Reply::text("Done."),
        });
        project.set("FORGE_TOKEN", "made-up");
        project.write_home(".netrc", "made-up");
        project.write_home(".aws/credentials", "made-up");
        let report = if has_namespaces {
            project.run()
        } else {
            let args = ["run", "../plan.toml", "--yes", "--json"];
            without_namespaces(&project.base, &args).wait().json()
        };
        project.assert_landed(&report);
        assert!(
            report["warnings"]
                .to_string()
                .contains("did without other.test, which"),
            "{report}"
        );

        let results = main_calls(&server).pop().unwrap().results;
        let looked = &results[0];
        assert!(
            !looked.contains("made-up") && looked.contains("[]"),
            "{looked}"
        );
        assert!(
            looked.contains("The sandbox refused a connection to other.test"),
            "{looked}"
        );
        assert!(results[2].contains("already"), "{results:?}");
        let log = project.log();
        assert!(
            log.contains("strict sandbox") && log.contains("Refused: stray.txt"),
            "{log}"
        );
    }
}
