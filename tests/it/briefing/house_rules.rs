//! What a worker is told beside its packet: the repository's rules, its skills, and what earlier tasks did.

use super::said;
use crate::support::model_server::Reply;
use crate::support::scene::{CHAT, Scene, TASK, read, steps, task, writes_its_file};

#[test]
fn a_worker_gets_the_root_rules_with_their_imports_and_the_nested_ones_over_its_scope() {
    let scene = Scene::worker(CHAT, writes_its_file);
    scene.write("../outside.md", "From outside\n");
    scene.commit(&[
        ("AGENTS.md", "\u{feff}Root rule\r\nSee @docs/style.md, `@docs/code.md`, @../outside.md and @nobody.\r\n"),
        ("CLAUDE.md", "Shadowed\n"),
        ("docs/style.md", "Imported rule. @../AGENTS.md @more.md\n"),
        ("docs/more.md", "Imported twice over\n"),
        ("docs/code.md", "Only quoted\n"),
        ("src/AGENTS.md", "Above the scope\n"),
        ("src/web/deep/CLAUDE.md", "Within the scope\n"),
        ("src/db/AGENTS.md", "Beside the scope\n"),
    ]);
    scene.run(&task("a", "src/web")).expect(&["landed"]);

    let request = &scene.server.requests()[0];
    let text = said(request);
    let order = [
        "Root rule",
        "Imported rule",
        "Imported twice over",
        "# Task a",
        "Above the scope",
        "Within the scope",
    ];
    assert!(
        order.map(|part| text.find(part).expect(part)).is_sorted(),
        "{text}"
    );
    assert_eq!(text.matches("Root rule").count(), 1);
    for absent in [
        "Shadowed",
        "Only quoted",
        "From outside",
        "Beside the scope",
    ] {
        assert!(!text.contains(absent), "{absent} is in {text}");
    }
    assert!(!request.prefix().contains("Root rule"));
}

#[test]
fn the_rules_come_first_and_alike_for_every_task_with_a_mark_for_the_cache() {
    let scene = Scene::worker("anthropic", writes_its_file)
        .file("AGENTS.md", "\n")
        .file("CLAUDE.md", "Root rule\n");
    scene
        .run(&(task("a", "x") + &task("b", "y")))
        .expect(&["landed", "landed"]);
    for request in scene.server.requests() {
        let first = &request.body["messages"][0]["content"][0];
        assert_eq!(
            first["text"],
            "The repository's CLAUDE.md:\n<rules>\nRoot rule\n</rules>"
        );
        assert_eq!(first["cache_control"]["type"], "ephemeral");
        assert!(request.body.to_string().matches("cache_control").count() <= 4);
    }
}

#[test]
fn rules_are_cut_to_a_small_window_with_a_way_to_read_on() {
    let scene = Scene::worker(CHAT, writes_its_file).settings("context = 8000");
    scene.commit(&[("AGENTS.md", &"A rule of some length.\n".repeat(5000))]);
    scene.run(TASK).expect(&["landed"]);
    let text = said(&scene.server.requests()[0]);
    assert!(
        text.len() < 5000 && text.contains("The rest: AGENTS.md:"),
        "{text}"
    );
}

#[test]
fn skills_are_listed_by_name_and_read_on_demand() {
    let replies = [
        read(".claude/skills/release/SKILL.md"),
        read("@skill/mine/SKILL.md"),
        read("@skill/../config.toml"),
        Reply::write("src/a", "ok"),
    ];
    let scene = Scene::worker(CHAT, steps(replies)).user_file(
        "skills/mine/SKILL.md",
        "---\nname: mine\ndescription: \"Use when: tidying\"\n---\nMy steps\n",
    );
    scene.commit(&[
        (
            ".claude/skills/release/SKILL.md",
            "\u{feff}---\r\nname: release\r\ndescription: >-\r\n  Cuts a release:\r\n  tags and notes\r\n---\r\nRelease steps\r\n",
        ),
        (".agents/skills/bare/SKILL.md", "No front matter\n"),
        (".agents/skills/deploy/SKILL.md", "---\ndescription: Deploys\ndisable-model-invocation: true\n---\n"),
    ]);
    scene.run(TASK).expect(&["landed"]);

    let request = scene.server.requests().pop().unwrap();
    let text = said(&request);
    let list = "\n- bare (.agents/skills/bare/SKILL.md)\n- mine (@skill/mine/SKILL.md): Use when: tidying\n\
                - release (.claude/skills/release/SKILL.md): Cuts a release: tags and notes\n";
    assert!(
        text.contains(list) && !text.contains("steps") && !text.contains("Deploys"),
        "{text}"
    );
    let results = &request.results;
    assert!(results[0].contains("Release steps") && results[1].contains("My steps"));
    assert!(results[2].starts_with("Error:"), "{}", results[2]);
}

#[test]
fn a_worker_gets_the_reports_and_files_of_the_tasks_it_comes_after() {
    let scene = Scene::worker(CHAT, |request| match request.last() {
        "Wrote x/a." => Reply::text("The parser is now `parse_all`."),
        last if last.starts_with("# Question") => Reply::text("The caller is at main.rs:4."),
        _ => writes_its_file(request),
    });
    let look = "[[task]]\nid = 'look'\nkind = 'explore'\ngoal = 'Find the caller'\n";
    let plan = task("a", "x") + look + &task("b", "y") + "after = ['a', 'look']\n";
    scene.run(&plan).expect(&["landed", "answered", "landed"]);
    let text = said(
        &scene
            .server
            .wait_for(1, |request| request.mentions("# Task b")),
    );
    for part in [
        "This comes after task a: Write a\nIt changed: x/a\n",
        "```\nThe parser is now `parse_all`.\n```",
        "The caller is at main.rs:4.",
    ] {
        assert!(text.contains(part), "{part} is not in {text}");
    }
}

#[test]
fn an_outside_worker_gets_the_rules_too() {
    let command = "[roles]\nworker = 'own'\n[profile.own]\ncommand = 'cp $FANOUT_PACKET $NOTES/packet; mkdir src; echo ok > src/a'\n";
    let scene = Scene::worker(CHAT, writes_its_file).file("AGENTS.md", "Root rule\n");
    scene.user_config(command);
    scene.run(TASK).expect(&["landed"]);
    assert!(scene.noted("packet").contains(&"Root rule".into()));
}
