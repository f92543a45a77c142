//! What stubbing saves over a 60-step run that reads, searches and prints this project's own source.

use serde_json::json;

use crate::support::model_server::{Reply, Request};
use crate::support::scene::{CHAT, Scene, TASK};

const STEPS: usize = 60;

#[test]
#[ignore = "a benchmark"]
fn stubbing_at_least_halves_the_input_of_a_sixty_step_run() {
    let mut sources = Vec::new();
    for folder in ["plan", "config", "model", "agent", "process"] {
        let entries = std::fs::read_dir(format!("{}/src/{folder}", env!("CARGO_MANIFEST_DIR")))
            .unwrap()
            .flatten();
        let files = entries.filter_map(|entry| {
            Some((
                entry.file_name(),
                std::fs::read_to_string(entry.path()).ok()?,
            ))
        });
        sources.extend(files.map(|(name, text)| (format!("{folder}/{}", name.display()), text)));
    }
    sources.sort();
    let paths: Vec<_> = sources.iter().map(|(path, _)| path.clone()).collect();
    let scene = Scene::worker(CHAT, move |request| {
        let path = &paths[request.step / 4 * 2 + request.step % 2];
        match request.step {
            step if step == STEPS - 2 => Reply::write("src/a", "ok"),
            step if step == STEPS - 1 => Reply::text("Done"),
            step if step % 4 < 2 => Reply::call("read", json!({"path": path})),
            step if step % 4 == 2 => Reply::call("search", json!({"pattern": "fn ", "path": path})),
            _ => Reply::call("shell", json!({"command": format!("tail -n 30 {path}")})),
        }
    });
    scene.commit(
        &sources
            .iter()
            .map(|(path, text)| (path.as_str(), text.as_str()))
            .collect::<Vec<_>>(),
    );
    scene.run(TASK).expect(&["landed"]);

    // The run with nothing stubbed is the same requests, with each result as it was first sent.
    let requests = scene.server.requests();
    let size = |text: &str| json!(text).to_string().len();
    let whole: Vec<_> = requests[1..]
        .iter()
        .map(|request| size(request.results.last().unwrap()))
        .collect();
    let saved = |request: &Request| {
        request
            .results
            .iter()
            .zip(&whole)
            .map(|(sent, whole)| whole - size(sent))
            .sum::<usize>()
    };
    let stubbed: usize = requests
        .iter()
        .map(|request| request.body.to_string().len() / 4)
        .sum();
    let unstubbed = stubbed + requests.iter().map(saved).sum::<usize>() / 4;
    let misses = requests
        .windows(2)
        .filter(|pair| !pair[1].inputs.starts_with(&pair[0].inputs))
        .count();
    println!(
        "input tokens in {} calls: {stubbed} with {misses} stubbings, {unstubbed} with none",
        requests.len()
    );
    assert!(requests.len() == STEPS && 2 * stubbed <= unstubbed);
}
