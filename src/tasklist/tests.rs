use proptest::prelude::*;

use super::*;

const SECTIONS: &str = include_str!("../../tests/tasklists/sections.md");
const PHASES: &str = include_str!("../../tests/tasklists/phases.md");
const TABLE: &str = include_str!("../../tests/tasklists/table.md");
const FILE: &str = include_str!("../../tests/tasklists/file.md");
const NUMBERED: &str = include_str!("../../tests/tasklists/numbered.md");
const ALL: [&str; 5] = [SECTIONS, PHASES, TABLE, FILE, NUMBERED];

fn read(bytes: impl AsRef<[u8]>) -> Result<TaskList> {
    TaskList::read("TASKS.md", &[("TASKS.md".into(), bytes.as_ref().to_vec())])
}

fn open(source: &str) -> Vec<Packet> {
    read(source)
        .unwrap()
        .select(&[], |_| false)
        .unwrap()
        .entries
        .into_iter()
        .map(|mut entry| {
            if let Some(mentions) = &entry.mentions {
                mentions.apply(&mut entry.packet, &Files::default());
            }
            entry.packet
        })
        .collect()
}

/// "ID [write] after [ids]" for each open task.
fn outline(source: &str) -> Vec<String> {
    open(source)
        .iter()
        .map(|task| {
            format!(
                "{} [{}] after [{}]",
                task.id,
                task.write.join(" "),
                task.after.join(" ")
            )
        })
        .collect()
}

fn tick_id(bytes: &[u8], id: &str) -> Option<Vec<u8>> {
    let entry = read(bytes)
        .unwrap()
        .entries
        .into_iter()
        .find(|entry| entry.packet.id == id)?;
    tick("TASKS.md", bytes, id, &entry.packet.hash())
}

/// The lines that ticking `id` changes, as they read afterwards.
fn ticked_lines(source: &str, id: &str) -> Vec<String> {
    let ticked = String::from_utf8(tick_id(source.as_bytes(), id).unwrap()).unwrap();
    ticked
        .lines()
        .zip(source.lines())
        .filter(|(new, old)| new != old)
        .map(|(new, _)| new.to_owned())
        .collect()
}

fn saved_forms(source: &str) -> Vec<Vec<u8>> {
    let wide = format!("\u{feff}{source}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let forms = [
        source.to_owned(),
        format!("\u{feff}{}", source.replace('\n', "\r\n")),
        source.replace('\n', "\r"),
        source.replace('\n', "  \n"),
        source.replace("\n    ", "\n\t\t").replace("\n  ", "\n\t"),
        source
            .replace("\n- ", "\n* ")
            .replace("  - ", "  + ")
            .replace("[x]", "[X]"),
        source.trim_end().to_owned(),
    ];
    forms
        .into_iter()
        .map(String::into_bytes)
        .chain([wide])
        .collect()
}

#[test]
fn a_section_gives_its_scope_checks_and_dependencies() {
    assert_eq!(
        outline(SECTIONS),
        [
            "2 [drivers/valve_{drip, mist}.c Makefile] after []",
            "3 [app/schedule.c tests/schedule_test.c] after [2]"
        ]
    );
    let tasks = open(SECTIONS);
    assert_eq!(
        tasks[0].goal,
        "Valve drivers\n\nEach valve opens and closes on command."
    );
    assert_eq!(
        tasks[0].done.0,
        ["No valve stays open after a reset", "Timers use ticks"]
    );
    assert_eq!(
        (&tasks[0].verify.0, &tasks[0].debt.0),
        (
            &vec!["make test".into(), "make lint".into()],
            &vec!["GD-2".into()]
        )
    );
    assert!(tasks[0].notes.contains(&"Scope: the wiring diagram".into()));
    assert_eq!(
        (tasks[1].verify.join(";").as_str(), tasks[1].done.len()),
        ("make schedule", 1)
    );
}

#[test]
fn phases_run_in_order_and_paths_are_found_in_prose() {
    assert_eq!(
        outline(PHASES),
        [
            "T002 [src/import/markup.ts] after []",
            "T003 [src/import/text.ts] after []",
            "T004 [app/(cook)/[id]/page.tsx] after [T002 T003]",
            "T005 [] after [T002 T003 T004]",
        ]
    );
    let form = &open(PHASES)[2];
    assert_eq!(
        form.goal,
        "Add the form to app/(cook)/[id]/page.tsx\n\n- Keep it to one field"
    );
    assert_eq!(
        (form.done[0].as_str(), form.verify[0].as_str()),
        ("An empty address is refused", "npm test -- form")
    );
}

#[test]
fn a_blocked_row_and_its_dependants_are_left_out_and_named() {
    assert_eq!(
        outline(TABLE),
        [
            "TAX-2 [tax/ invoice/total*.go] after []",
            "PDF-1 [pdf/fonts] after []"
        ]
    );
    let tasks = open(TABLE);
    assert_eq!(
        [
            &tasks[0].verify[0],
            &tasks[0].closes[0],
            &tasks[1].verify[0]
        ],
        ["go test ./... | tee log", "BD-1", "go vet ./pdf"]
    );
    assert_eq!(
        read(TABLE)
            .unwrap()
            .select(&[], |_| false)
            .unwrap()
            .left_out,
        [
            "TASKS.md:10: task `PDF-2` is blocked",
            "TASKS.md:11: task `PDF-3` depends on `PDF-2`, which is left out"
        ]
    );
}

#[test]
fn checkboxes_with_no_ids_keep_their_own_scopes() {
    let list =
        "# Tasks\n\n- [ ] Write notes\n  - Files: `a.md`\n- [ ] Mend clock\n  - Files: `b.sh`\n";
    assert_eq!(
        outline(list),
        ["write-notes [a.md] after []", "mend-clock [b.sh] after []"]
    );
    assert_eq!(
        outline("# Write notes\n\nFiles: `a.md`\n\n- [ ] They are short\n"),
        ["write-notes [a.md] after []"]
    );
}

#[test]
fn a_tally_below_the_last_task_is_no_part_of_it() {
    let list = |done: u8| format!("## T1 Parse\n\n## T2 Print\n\nProgress: {done}/2\n");
    assert_eq!(open(&list(0)), open(&list(1)));
    assert!(ticked_lines(&list(0), "T1").contains(&"Progress: 1/2".to_owned()));
}

#[test]
fn a_folder_holds_one_task_a_file() {
    let first = "---\nid: MAP-3\nstatus: todo\n---\n# Fetch tiles\n";
    let files = [
        ("t/12.md", FILE),
        ("t/3.md", first),
        ("t/README.md", "One file a task."),
    ];
    let list = TaskList::read("t", &files.map(|(name, text)| (name.into(), text.into()))).unwrap();
    let task = &list.entries[0].packet;
    assert_eq!(
        task.goal,
        "Cache the tiles\n\nTiles are fetched again on every pan."
    );
    assert_eq!(
        [&task.after[0], &task.write[0], &task.done[0]],
        ["MAP-3", "src/tiles/", "A second pan makes no request"]
    );
    assert_eq!(task.verify.0, ["test -d src/tiles", "cargo test tiles"]);
    assert_eq!(
        (list.entries[1].packet.goal.as_str(), &list.warnings[..]),
        ("Fetch tiles", &["no task in t/README.md".to_owned()][..])
    );
    assert!(read(FILE).unwrap().warnings[0].contains("doesn't wait for \"MAP-3\""));
}

#[test]
fn numbered_groups_give_their_leaves_and_other_checkboxes_get_ids_from_their_words() {
    let tasks = outline(NUMBERED);
    assert_eq!(
        tasks[..4],
        [
            "1.2 [store.py] after []",
            "2.1 [] after [1.2]",
            "2.2 [] after []",
            "support-utf-8-names [] after []"
        ]
    );
    assert!(tasks[4].starts_with("task-"));
}

#[test]
fn only_takes_any_spelling_of_an_id_and_refuses_to_skip_a_dependency() {
    let only = |source, id: &str| read(source).unwrap().select(&[id.into()], |_| false);
    assert_eq!(only(SECTIONS, "Task-2").unwrap().entries[0].packet.id, "2");
    assert_eq!(only(PHASES, "t5").unwrap().entries[0].packet.after.len(), 0);
    assert_eq!(only(TABLE, "PDF-2").unwrap().entries.len(), 1);
    assert!(
        only(SECTIONS, "3")
            .unwrap_err()
            .full()
            .contains("Add 2 to --only")
    );
    assert!(
        only(SECTIONS, "7")
            .unwrap_err()
            .full()
            .contains("Its ids are 1, 2, 3")
    );
}

#[test]
fn a_stated_dependency_on_a_later_phase_wins_over_the_phases_order() {
    let list = "## Phase 1\n- [ ] T1 a (after T2)\n## Phase 2\n- [ ] T2 b\n";
    assert_eq!(outline(list), ["T1 [] after [T2]", "T2 [] after []"]);
}

#[test]
fn a_verify_block_with_shell_state_is_one_script_that_stops_at_a_failure() {
    let task = &open("## T1: a\nVerify:\n```\ncd web && npm ci\nnpm test\n```\n")[0];
    assert_eq!(
        task.verify.0,
        ["set -e\ncd web && npm ci\ntest $? = 0\nnpm test"]
    );
    assert_eq!(
        open("## T1: a\nVerify:\n```console\n$ make\nok\n```\n")[0]
            .verify
            .0,
        ["make"]
    );
}

#[test]
fn what_cannot_be_read_is_refused_with_its_line() {
    for (source, expected) in [
        (
            "",
            "TASKS.md:1: nothing here reads as a task. A task is a checkbox",
        ),
        (
            "# Ideas\n\n- faster\n- smaller\n",
            "TASKS.md:3: nothing here reads as a task",
        ),
        ("```\n- [ ] T1 a\n```\n", "nothing here reads as a task"),
        (
            "- [ ] T1 a\n```\n- [ ] T2 b\n",
            "TASKS.md:2: this code block is never closed",
        ),
        (
            "- [ ] T1 a\n<!--\n- [ ] T2 b\n",
            "TASKS.md:2: this comment is never closed",
        ),
        (
            "- [ ] T1 a\n- [ ] T1 b\n",
            "TASKS.md:2: the id `T1` is also at TASKS.md:1",
        ),
        (
            "- [ ] T1 a\n- [ ] T2 b (depends on T9)\n",
            "TASKS.md:2: task `T2` depends on `T9`, which is not in the list",
        ),
        (&"- [ ] a\n".repeat(10_001), "more than 10000 tasks"),
    ] {
        let error = read(source).unwrap_err();
        assert!(
            error.is_refused() && error.full().contains(expected),
            "{}",
            error.full()
        );
    }
    assert!(
        read(b"- [ ] a\n\xe9")
            .unwrap_err()
            .message
            .contains("TASKS.md:2: is not UTF-8")
    );
}

#[test]
fn saved_forms_give_the_same_tasks() {
    for source in ALL {
        for form in saved_forms(source).iter() {
            assert_eq!(read(form), read(source));
        }
    }
}

#[test]
fn a_json_list_reads_the_same_however_it_is_saved_and_a_tick_keeps_that_form() {
    let stories = include_str!("../../tests/tasklists/prd.json");
    let ticked = stories.replacen("false", "true", 1);
    for (form, expected) in saved_forms(stories).iter().zip(saved_forms(&ticked)) {
        assert_eq!(read(form), read(stories));
        assert_eq!(tick_id(form, "US-002"), Some(expected));
    }
}

#[test]
fn a_hash_stays_that_of_the_words_that_are_spelled_like_paths() {
    let list = "- [ ] T1 Read process.env 在src/a.py中\n";
    assert_eq!(
        read(list).unwrap().entries[0].packet.write.0,
        ["process.env"]
    );
    assert_eq!(open(list)[0].write.0, ["src/a.py"]);
}

#[test]
fn a_tick_is_written_in_the_lists_own_way_and_moves_its_score() {
    assert_eq!(ticked_lines(SECTIONS, "3"), ["## Task 3: Schedule ✅"]);
    assert_eq!(ticked_lines(FILE, "MAP-12"), ["status: Done"]);
    assert_eq!(
        ticked_lines(PHASES, "T005"),
        [
            "Progress: 2 / 6 (33%)",
            "- [x] T005 [US1] Try it with Node.js 24"
        ]
    );
    for (id, score, row) in [
        ("TAX-2", "4", "| **Done** |"),
        ("PDF-1", "3.5", "| ✅ done |"),
        ("PDF-3", "2.5", "| Done|"),
    ] {
        let lines = ticked_lines(TABLE, id);
        assert!(
            lines.len() == 2
                && lines[0] == format!("**Score:** {score} / 9")
                && lines[1].contains(row),
            "{lines:?}"
        );
    }
    assert_eq!(tick_id(TABLE.as_bytes(), "TAX-1"), None);
}

#[test]
fn a_tick_follows_a_renumbered_task_and_spares_a_reworded_one() {
    let hash = open("1. [ ] Parse a.rs\n")[0].hash();
    let ticked = tick(
        "TASKS.md",
        b"1. [ ] Plan b.rs\n2. [ ] Parse a.rs\n",
        "1",
        &hash,
    )
    .unwrap();
    assert_eq!(ticked, b"1. [ ] Plan b.rs\n2. [x] Parse a.rs\n");
    assert_eq!(
        tick("TASKS.md", b"1. [ ] Parse and print a.rs\n", "1", &hash),
        None
    );
}

#[test]
fn a_tick_in_the_middle_of_a_heading_counts_where_it_is_announced() {
    let list = "## Task 1: Seams ✅ DONE, then replaced\n## Task 2: Caps — ✅ behoben\n## Task 3: Draw a ✅ sign\n";
    assert_eq!(outline(list), ["3 [] after []"]);
}

#[test]
fn a_line_pasted_with_its_colours_is_refused_rather_than_missed() {
    let error = read("- [ ] T1 Parse\n\x1b[32m- [ ] T2 Print\x1b[0m\n").unwrap_err();
    assert!(
        error
            .message
            .starts_with("TASKS.md:2: this line opens with a terminal code"),
        "{error}"
    );
}

#[test]
fn an_index_row_and_its_section_are_one_task() {
    let list = "| ID | Title | Status |\n|-|-|-|\n| T-1 | Log in | `todo` |\n\n### T-1 — Log in\n- **Status:** todo\n";
    assert_eq!(outline(list), ["T-1 [] after []"]);
    assert_eq!(
        ticked_lines(list, "T-1"),
        ["| T-1 | Log in | `done` |", "- **Status:** done"]
    );
}

#[test]
fn a_numbered_heading_is_a_task_if_its_neighbour_is() {
    assert_eq!(
        outline("## 1. Parse\nFiles: a.rs\n## 2. Print\nSomehow.\n"),
        ["1 [a.rs] after []", "2 [] after []"]
    );
}

#[test]
fn a_debt_row_is_quoted_and_closed_in_its_logs_own_way() {
    assert_eq!(
        debt::quote(TABLE.as_bytes(), "BD-1").unwrap(),
        "ID: BD-1; Description: Totals are rounded twice; Status: Open"
    );
    assert_eq!(debt::quote(TABLE.as_bytes(), "BD-10"), None);
    for (log, closed) in [
        (
            "| ID | What | State |\n|-|-|-|\n| D-1 | Slow | open |\n",
            "| ID | What | State |\n|-|-|-|\n| D-1 | Slow | closed |\n",
        ),
        (
            "| ID | What |\r\n|-|-|\r\n| D-1 | Slow |\r\n",
            "| ID | What |\r\n|-|-|\r\n| ~~D-1~~ | ~~Slow~~ |\r\n",
        ),
        (
            "- [ ] D-10: a\n- [ ] D-1: b\n",
            "- [ ] D-10: a\n- [x] D-1: b\n",
        ),
        ("## D-1: Slow\n\nVery.\n", "## ~~D-1: Slow~~\n\nVery.\n"),
    ] {
        assert_eq!(
            String::from_utf8(debt::close(log.as_bytes(), "D-1").unwrap()).unwrap(),
            closed
        );
        assert_eq!(
            debt::close(closed.as_bytes(), "D-1").unwrap(),
            closed.as_bytes()
        );
    }
}

#[test]
fn closing_a_debt_row_keeps_its_id_whatever_its_column_is_called() {
    let closed = debt::close(b"| Status | What |\n|---|---|\n| D1 | Slow |\n", "D1").unwrap();
    assert!(
        closed.ends_with(b"| ~~D1~~ | ~~Slow~~ |\n"),
        "{}",
        String::from_utf8_lossy(&closed)
    );
}

#[test]
fn a_tick_that_would_reword_a_task_is_not_made() {
    let list = |title: &str| format!("| ID | What | Status |\n|---|---|---|\n| D1 | {title}\n");
    assert!(tick_id(list("Add").as_bytes(), "D1").is_some());
    assert_eq!(tick_id(list("+").as_bytes(), "D1"), None);
}

#[test]
fn a_title_of_very_many_checkboxes_is_one_task() {
    assert_eq!(
        outline(&format!("## {}T1 Do it", "[ ] ".repeat(30_000))),
        ["T1 [] after []"]
    );
}

#[test]
fn a_debt_log_past_the_limit_is_not_read() {
    let mut log = b"- [ ] D1 Slow\n".to_vec();
    assert!(debt::quote(&log, "D1").is_some());
    log.resize(crate::plan::file::MAX_BYTES as usize + 1, b' ');
    assert!(debt::quote(&log, "D1").is_none());
}

#[test]
fn a_score_below_the_last_task_moves_unless_it_reads_as_that_tasks_text() {
    let list = |first: &str, score: &str| {
        format!("## T1: One\nStatus: {first}\n\n## T2: Two\nStatus: Todo\n\n{score}\n")
    };
    let wordy = "Progress: 0 / 2 of what we set out to do";
    for (before, after) in [
        (
            "Progress: 0 / 2 tasks done (0%)",
            "Progress: 1 / 2 tasks done (50%)",
        ),
        (wordy, wordy),
    ] {
        assert_eq!(
            tick_id(list("Todo", before).as_bytes(), "T1").unwrap(),
            list("Done", after).as_bytes()
        );
    }
}

/// Lines of every shape, and fragments of them, in any order.
fn any_list() -> impl Strategy<Value = String> {
    let known: Vec<&str> = ALL.iter().flat_map(|source| source.lines()).collect();
    let noise = r"(- |## |\| |\*\*|\[ \]|\[|\]|\(|\)|`|~~|✅|🔲|é|T1|2\.|Task |Status:|Touch:|Depends:|done|–| |/|:|---){1,8}";
    prop::collection::vec(
        prop_oneof![3 => prop::sample::select(known).prop_map(String::from), 1 => noise],
        1..14,
    )
    .prop_map(|lines| lines.join("\n"))
}

proptest! {
    #![proptest_config(crate::plan::seeded(400))]

    #[test]
    fn ticking_changes_only_the_tick(list in 0..ALL.len(), form in 0..8usize, picks in prop::collection::vec(0..8usize, 1..4)) {
        let mut bytes = saved_forms(ALL[list]).swap_remove(form);
        for pick in picks {
            let before = read(&bytes).unwrap().entries;
            let at = pick % before.len();
            let Some(ticked) = tick_id(&bytes, &before[at].packet.id) else { continue };
            let after = read(&ticked).unwrap().entries;
            prop_assert_eq!((&after[at].status, after[at].packet.hash()), (&Status::Done, before[at].packet.hash()));
            prop_assert_eq!((&after[..at], &after[at + 1..]), (&before[..at], &before[at + 1..]));
            let lines = |bytes: &[u8]| bytes.split_inclusive(|byte| b"\r\n".contains(byte)).map(<[u8]>::to_vec).collect::<Vec<_>>();
            let old = lines(&bytes);
            let new = lines(&ticked);
            let changed = old.iter().zip(&new).filter(|(old, new)| old != new).count();
            let has_score = [PHASES, TABLE].contains(&ALL[list]);
            prop_assert_eq!((old.len(), changed), (new.len(), 1 + usize::from(has_score)));
            bytes = ticked;
        }
    }

    #[test]
    fn in_any_text_a_tick_finishes_its_task_and_no_other(source in any_list()) {
        debt::close(source.as_bytes(), "T1");
        let Ok(before) = read(&source) else { return Ok(()) };
        for (at, entry) in before.entries.iter().enumerate().filter(|(_, entry)| entry.status != Status::Done) {
            let after = read(tick_id(source.as_bytes(), &entry.packet.id).unwrap()).unwrap();
            let mut expected: Vec<_> = before.entries.iter().map(|entry| (&entry.packet.id, &entry.status)).collect();
            expected[at].1 = &Status::Done;
            prop_assert_eq!(after.entries.iter().map(|entry| (&entry.packet.id, &entry.status)).collect::<Vec<_>>(), expected);
        }
    }
}
