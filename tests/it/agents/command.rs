//! A plain command as a worker.

use super::{NEEDS_B, Project};

fn project(script: &str) -> Project {
    let project = Project::new();
    project.configure(&format!("command = '''{script}'''"));
    project
}

#[test]
fn it_gets_the_packet_as_a_file_and_on_stdin_and_again_with_the_failure() {
    let script = format!(
        r#"cmp - "$FANOUT_PACKET" && grep -q 'Write the letter' "$FANOUT_PACKET" || exit 9
        if grep -q {NEEDS_B} "$FANOUT_PACKET"; then echo b; else echo a; fi >a.txt"#
    );
    let project = project(&script);
    let report = project.run();
    project.assert_landed(&report);
    assert!(
        report["usage"]["cost_usd"].is_null() && report["usage"]["incomplete"] == true,
        "{report}"
    );
}

#[test]
fn its_exit_status_fails_the_task_with_the_end_of_its_output() {
    let report = project("echo b >a.txt; echo no model >&2; exit 3").run();
    let reason = report["tasks"][0]["reason"].as_str().unwrap();
    assert!(
        report["tasks"][0]["state"] == "failed" && reason.contains("exit status 3: no model"),
        "{report}"
    );
}

#[test]
fn it_can_ask_and_is_given_its_question_with_the_answer() {
    let project = project(
        "cat; if grep -q 'The second' \"$FANOUT_PACKET\"; then grep -q 'Which letter' \"$FANOUT_PACKET\" && echo b >a.txt; else echo 'FANOUT_ASK: Which letter?'; fi",
    );
    let report = project.run();
    assert!(
        report["requests"][0]["text"]
            .as_str()
            .unwrap()
            .contains("Which letter?"),
        "{report}"
    );
    project.ok(&["steer", "letter", "The second"]);
    project.assert_landed(&project.resume());
}

#[test]
fn it_can_give_up_and_then_nothing_lands() {
    let project = project("echo b >a.txt; echo 'FANOUT_GIVE_UP: Too large'; echo 12 tokens");
    assert!(
        project.run()["tasks"][0]["reason"]
            .as_str()
            .unwrap()
            .contains("Too large")
    );
    assert!(!project.checkout().join("a.txt").exists());
}

#[test]
fn giving_up_counts_amid_long_output_and_with_no_reason_but_not_as_an_echo() {
    for said in [
        "seq 30000; echo 'FANOUT_GIVE_UP: Too large'; seq 30000",
        "printf FANOUT_GIVE_UP:",
    ] {
        let project = project(&format!("echo b >a.txt; {said}"));
        assert_eq!(project.run()["tasks"][0]["state"], "failed", "{said}");
    }
    let echoing = project("cat; echo 'FANOUT_GIVE_UP: and stop.'; echo b >a.txt");
    echoing.assert_landed(&echoing.run());
}

#[test]
fn the_same_question_again_is_a_question_and_lands_nothing() {
    let project = project("echo b >a.txt; echo 'FANOUT_ASK: Which letter?'");
    project.run();
    project.ok(&["steer", "letter", "Any"]);
    assert_eq!(project.resume()["tasks"][0]["state"], "needs_you");
    assert!(!project.checkout().join("a.txt").exists());
}

#[test]
fn its_tools_are_closed_to_every_other_process() {
    let project = project(r#"echo "$FANOUT_MCP"; echo started; sleep 600"#);
    project.detach();
    project.until("it has started", || project.log().contains("started"));
    let bridge = project
        .log()
        .lines()
        .find(|line| line.contains("__bridge"))
        .unwrap()
        .to_owned();
    let ping = r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#;
    let outsider = std::process::Command::new("/bin/sh")
        .args(["-c", &format!("echo '{ping}' | {bridge}")])
        .env_clear()
        .output()
        .unwrap();
    assert!(
        outsider.status.success() && outsider.stdout.is_empty(),
        "{outsider:?}"
    );

    let insider = self::project(&format!(
        r#"echo '{ping}' | sh -c "$FANOUT_MCP" | grep -q result && echo b >a.txt"#
    ));
    insider.assert_landed(&insider.run());
}
