//! Slices that change their own tests, checks, CI or hooks.

use crate::support::project::{Project, Ran, checked, task};

const TEST: &str = "from calc import one\n\ndef test_one():\n    assert one() == 1\n";

fn remarks(ran: &Ran, id: &str) -> String {
    ran.task(id)["remarks"].to_string()
}

#[test]
fn a_change_to_a_checks_own_script_waits_unless_the_scope_names_it() {
    for (check, script) in [
        ("sh check.sh", "check.sh"),
        ("./scripts/test 2>&1 | tail", "scripts/test"),
        ("cd api && python3 run_tests.py", "api/run_tests.py"),
    ] {
        let project = Project::new();
        project.script(script, "1 / 0");
        project.sh("git add . && git commit -qm Check").ok();
        let guts = format!("echo '#!/bin/sh' > {script}");

        let ran = project
            .run(&checked(check, &[task("wide", ".", &guts)]))
            .exits(1);
        assert_eq!(ran.states(), "wide needs_you");
        assert!(
            ran.reason("wide")
                .contains(&format!("{script} is the script of the check"))
        );
        project.fanout(&["reject", "wide"]).ok();

        let ran = project
            .run(&checked(check, &[task("named", script, &guts)]))
            .ok();
        assert!(remarks(&ran, "named").contains(script), "{ran}");
    }
}

#[test]
fn a_person_may_let_the_script_change_or_land_the_rest_without_it() {
    let project = Project::with(&[("check.sh", "true\n")]);
    for (id, choice, script) in [("a", "drop", "true\n"), ("b", "widen", "true\n# b\n")] {
        let work = task(id, ".", &format!("touch {id}; echo '# {id}' >> check.sh"));
        project.run(&checked("sh check.sh", &[work])).exits(1);
        project.fanout(&["approve", id, "--choice", choice]).ok();
        project.wait_for(id, "landed");
        assert_eq!(project.read("check.sh"), script);
    }
}

#[test]
fn each_change_to_what_judges_a_slice_is_named_wherever_the_slice_is() {
    let project = Project::with(&[
        ("tests/test_skipped.py", TEST),
        ("tests/test_changed.py", TEST),
        ("tests/test_gone.py", TEST),
        ("tests/test_ended.py", TEST),
        ("tests/expected.txt", "1\n"),
        ("src/lib.rs", "#[test]\nfn one() {\n    assert!(true);\n}\n"),
        (
            "package.json",
            "\u{feff}{\"scripts\": {\"test\": \"jest\"}}\r\n",
        ),
        (
            "pyproject.toml",
            "[tool.pytest.ini_options]\naddopts = '-q'\n",
        ),
        ("Makefile", "test:\n\t@sh ci/all.sh\n"),
        ("ci/all.sh", "true\n"),
        (".github/workflows/ci.yml", "on: push\n"),
        ("fanout.toml", "workers = 2\n"),
    ]);
    project.add_origin();
    project.git(&["switch", "-qc", "feature"]);
    let changes = [
        (
            "tests/test_skipped.py",
            "sed -i 's/^def/@pytest.mark.skip\\ndef/'",
            "a skip mark",
        ),
        (
            "tests/test_changed.py",
            "sed -i 's/== 1/>= 0/'",
            "an existing test",
        ),
        (
            "tests/test_ended.py",
            "sed -i '1a import sys; sys.exit()'",
            "an existing test",
        ),
        ("tests/expected.txt", "echo 2 >>", "an existing test"),
        ("pre-push", "touch", "a git hook"),
        ("tests/test_gone.py", "rm", "a test was deleted"),
        ("src/lib.rs", "sed -i '1a #[ignore]'", "a skip mark"),
        ("conftest.py", "touch", "the tests' config"),
        ("package.json", "sed -i s/jest/true/", "the tests' config"),
        ("pyproject.toml", "sed -i s/-q/--co/", "the tests' config"),
        ("Makefile", "echo '# more' >>", "a check runs it"),
        ("ci/all.sh", "echo true >>", "a check runs it"),
        (".github/workflows/ci.yml", "rm", "CI"),
        (".pre-commit-config.yaml", "touch", "a git hook"),
        ("fanout.toml", "echo '# more' >>", "fanout's config"),
    ];
    let numbered = changes.iter().enumerate();
    let tasks: Vec<_> = numbered
        .map(|(at, (path, command, _))| task(&format!("t{at}"), path, &format!("{command} {path}")))
        .collect();
    let plan = project.plan(&checked("make test", &tasks));

    let summary = project.fanout(&["run", plan, "--yes"]).ok().stdout;
    let status = project.fanout(&["status"]).ok().stdout;
    let request = project.fanout(&["pr", "--print"]).ok().stdout;
    for (path, _, why) in changes {
        for text in [&summary, &status, &request] {
            assert!(text.contains(&format!("{path} ({why}")), "{path}\n{text}");
        }
    }
    project
        .fanout(&["show", "t0"])
        .ok()
        .says("a skip mark was added");
    project.wait_for_no_engine();
    let clone = Project::cloned(&project.path);
    clone.fanout(&["status"]).ok().says("a skip mark was added");
}

#[test]
fn ordinary_work_neither_waits_nor_is_remarked_on() {
    let project = Project::with(&[
        ("calc.py", "def one():\n    return 1\n"),
        ("test_calc.py", TEST),
        ("greet.sh", "echo hi\n"),
        ("app.py", "print(1)\n"),
        (
            "package.json",
            r#"{"version": "1.0.0", "scripts": {"test": "jest"}}"#,
        ),
        ("Makefile", "all:\n"),
        ("specs/tasks.md", "- [ ] two\n"),
    ]);
    let check = "grep -q one calc.py && sh greet.sh | grep -q hi && python3 -B app.py && python3 -B test_calc.py";
    let work = "echo 'two = 2' >> calc.py; echo 'echo ho' >> greet.sh; echo 'print(2)' >> app.py; \
                sed -i 's/import one/import one, two/' test_calc.py; echo 'assert two == 2' >> test_calc.py; \
                echo done > specs/tasks.md; cp test_calc.py test_more.py; sed -i s/1.0.0/1.1.0/ package.json; echo 'docs:' >> Makefile";
    let ran = project.run(&checked(check, &[task("a", ".", work)])).ok();
    assert_eq!(remarks(&ran, "a"), "[]");

    let guts = task("b", ".", "echo pass > test_calc.py");
    assert_eq!(
        project.run(&checked(check, &[guts])).states(),
        "b needs_you"
    );
}
