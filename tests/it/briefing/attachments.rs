//! `@path`, lines, folders and images in a message, and their way into packets.

use serde_json::json;

use super::{PNG, coordinated, image_part, proposal_reading, said};
use crate::support::model_server::APIS;
use crate::support::project::FANOUT;
use crate::support::scene::CHAT;
use crate::support::terminal::{ENTER, Terminal};

#[test]
fn files_lines_and_folders_are_attached_however_the_sentence_goes_on() {
    let scene = coordinated(CHAT, vec![]).top("archive = ['docs/old.md']");
    scene.commit(&[
        ("src/a.rs", "one\ntwo\nthree\nfour\n"),
        ("docs/guide.md", "Read me\n```\n"),
        ("docs/old.md", "Stale\n"),
        ("my notes.txt", "\u{feff}With a space\r\n"),
        (".gitignore", "*.secret\n"),
    ]);
    scene.write("docs/key.secret", "Ignored\n");
    scene.write("docs/new.md", "Untracked\n");
    scene.write("wide.txt", b"\xff\xfeW\0i\0d\0e\0");

    let ran = scene
        .ask("See @src/a.rs:2-3, (@docs/) and @\"my notes.txt\". 看@wide.txt中")
        .ok();
    ran.says("Attached src/a.rs:2-3 (2 lines), docs/ (2 files), my notes.txt (1 line), wide.txt (1 line).");
    let request = &scene.server.requests()[0];
    let message = request.last().split_once("The user attached").unwrap().1;
    for part in [
        "@src/a.rs:2-3\n```\n2 two\n3 three\n```",
        "docs/guide.md\n````\n1 Read me\n2 ```\n````",
        "1 Untracked",
        "```\n1 With a space\n```",
        "1 Wide",
    ] {
        assert!(message.contains(part), "{part} is not in {message}");
    }
    assert!(
        !["four", "Stale", "Ignored"]
            .iter()
            .any(|text| message.contains(text))
    );
}

#[test]
fn a_word_that_is_no_file_stays_a_word() {
    let scene = coordinated(CHAT, vec![]).file("a.rs", "the content\n");
    let message = "Tell @alice (me@a.rs) to add @types/node, @app.route(\"/\"), @dataclass, `@a.rs`, `@gone.rs` and \
                   @/components/Button.tsx, at 5 @ noon @.";
    scene.ask(message).ok();
    assert!(scene.server.requests()[0].last().ends_with(message));
}

#[test]
fn what_can_not_be_attached_is_refused_before_any_call() {
    let scene = coordinated(CHAT, vec![]).file("src/main.rs", "one\n");
    scene.write("data.bin", b"\0\x01\x02");
    scene.write("huge.log", "a line of a log\n".repeat(100_000));
    scene.write("huge.png", [PNG, &vec![0; 4 << 20]].concat());
    scene.sh("mkfifo pipe.txt").ok();
    for (mention, cause) in [
        (
            "@src/mian.rs",
            "src/mian.rs does not exist. Its folder has main.rs",
        ),
        ("@gone.txt.", "gone.txt does not exist"),
        ("@gone/", "gone/ does not exist"),
        ("@src/main.rs:5-9", "src/main.rs has lines 1-1"),
        ("@data.bin", "data.bin is a binary file"),
        ("@huge.log", "as in @huge.log:1-200"),
        ("@huge.png", "larger than the 3.75 MB"),
        ("@pipe.txt", "pipe.txt is not a regular file"),
    ] {
        scene
            .fanout(&["ask", "Look at", mention])
            .exits(2)
            .says(cause);
    }
    assert!(scene.server.requests().is_empty());

    scene.ask("Look at @huge.log:99999-").ok();
    assert!(scene.server.requests()[0].mentions("100000 a line of a log"));
}

#[test]
fn a_refused_message_stays_in_the_composer_and_goes_once_it_is_mended() {
    let scene = coordinated(CHAT, vec![]);
    let terminal = Terminal::start(&scene.command(FANOUT, &[]), 120, 36);
    terminal.wait_for(" tokens");
    terminal.keys(&format!("Explain @late.txt please{ENTER}"));
    terminal.wait_for("late.txt does not exist");
    terminal.wait_for("Explain @late.txt please");

    scene.write("late.txt", "It came\n");
    terminal.keys(ENTER).wait_for("Attached late.txt (1 line).");
    scene
        .server
        .wait_for(1, |request| request.mentions("1 It came"));
}

#[test]
fn a_packet_names_an_attachment_and_its_worker_gets_what_the_user_saw() {
    for api in APIS {
        let read = json!(["@../shot.png", "notes.txt", "@lib.rs", "@edited.rs:2"]);
        let scene =
            coordinated(api, vec![proposal_reading(read)]).env("MY_TOKEN", "hunter2hunter2");
        scene.commit(&[("lib.rs", "committed\n"), ("edited.rs", "old\n")]);
        scene.write("edited.rs", "first\nsecond\n");
        scene.write("notes.txt", "untracked, with hunter2hunter2\n");
        scene.write("../shot.png", PNG);
        scene
            .ask("As in @../shot.png @notes.txt @lib.rs @edited.rs")
            .expect(&["landed"]);

        let worker = &scene.server.requests_to("worker")[0];
        for request in [&scene.server.requests_to("coordinator")[0], worker] {
            let body = request.body.to_string();
            assert!(
                body.contains(&image_part(api)) && !body.contains("hunter2"),
                "{body}"
            );
        }
        let packet = said(worker);
        for part in [
            "notes.txt:1-1\n```\nuntracked, with [redacted]\n```",
            "\nlib.rs:1-1\n```\ncommitted\n```",
            "edited.rs:2-2\n```\nsecond\n```",
        ] {
            assert!(packet.contains(part), "{part} is not in {packet}");
        }
        assert!(!packet.contains(scene.root.to_str().unwrap()));
    }
}

#[test]
fn a_worker_is_told_of_an_attachment_that_this_machine_lacks() {
    let scene = coordinated(
        CHAT,
        vec![proposal_reading(json!(["@attachment/1234-a.md"]))],
    );
    scene.ask("Do it").expect(&["landed"]);
    let worker = &scene.server.requests_to("worker")[0];
    assert!(worker.mentions("@attachment/1234-a.md was attached on another machine"));
}
