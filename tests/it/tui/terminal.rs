//! The terminal itself: floods, pastes, sizes, colours, and being given back.

use rustix::process::Signal;
use vt100::{Color, Screen};

use super::{open, run};
use crate::support::project::{FANOUT, Project, adds, checked, latch, task, wait_until};
use crate::support::terminal::{CTRL_C, CTRL_Y, ENTER, ESC, TAB, Terminal, text_of};

fn cells(screen: &Screen) -> impl Iterator<Item = &vt100::Cell> {
    let (rows, cols) = screen.size();
    (0..rows.get())
        .flat_map(move |row| (0..cols.get()).filter_map(move |col| screen.cell(row, col)))
}

/// The colour of the word "fanout" in the corner.
fn accent(screen: &Screen) -> Color {
    screen.cell(0, 1).unwrap().fgcolor()
}

#[test]
fn keys_echo_while_eight_scripts_flood_their_panes_and_git_hangs() {
    let project = Project::new();
    let git = project.sh("command -v git").stdout;
    let slow_git = format!(
        "case \"$*\" in *--cached\\ --others*) {};; esac\nexec {} \"$@\"",
        latch("git"),
        git.trim()
    );
    project.script(project.root.join("bin/git"), &slow_git);
    project.user_config("workers = 8");
    let flood = "until [ -e $NOTES/git.released ]; do yes flood $FANOUT_TASK | head -c 100000; sleep 0.1; done";
    let terminal = run(
        &project,
        &(0..8)
            .map(|n| task(&format!("t{n}"), &format!("{n}.txt"), flood))
            .collect::<String>(),
    );
    terminal.resize(120, 40);
    (0..8).for_each(|n| drop(terminal.wait_for(&format!("flood t{n}"))));
    terminal.keys("@");
    project.wait_at("git");
    assert!(
        terminal
            .keys("READ")
            .wait_for("┃ @READ")
            .contains("8 running")
    );
    project.release("git");
    terminal.wait_for("› @README.md");
}

#[test]
fn nothing_is_written_unless_the_screen_changes() {
    let project = Project::new();
    let terminal = open(&project);
    terminal.keys("a").wait_for("┃ a");
    let before = terminal.bytes();
    terminal
        .keys(&"\x1b[20~".repeat(400))
        .keys("b")
        .wait_for("┃ ab");
    assert!(
        terminal.bytes() - before < 80,
        "{} bytes for one letter",
        terminal.bytes() - before
    );
}

#[test]
fn a_paste_is_one_draft_that_outlasts_every_size_and_the_editor() {
    let mut project = Project::new();
    project.script(
        project.root.join("bin/edit"),
        "cp $1 $NOTES/draft; echo shorter > $1",
    );
    project.env.insert("EDITOR".into(), "edit".into());
    let terminal = open(&project);
    terminal
        .paste(
            &(1..=200)
                .map(|n| format!("line {n}\r\n"))
                .collect::<String>(),
        )
        .wait_for("200 lines");
    for (cols, rows) in [(200, 50), (20, 5), (1, 1), (80, 24)] {
        terminal.resize(cols, rows);
        terminal.wait_until("the draft's box", |screen, _| {
            cols == 1
                || text_of(screen).contains(&format!("┗{}┛", "━".repeat(usize::from(cols) - 2)))
        });
    }
    terminal.keys("\x07").wait_for("┃ shorter");
    assert_eq!(
        project.noted("draft"),
        (1..=200).map(|n| format!("line {n}")).collect::<Vec<_>>()
    );
}

#[test]
fn the_real_cursor_sits_at_the_caret_in_wide_text() {
    let project = Project::new();
    let terminal = open(&project);
    terminal.keys("한국어\u{202f}👩‍👩‍👧!\x1b[D\x1b[D\x1b[D\x1b[D");
    let screen = terminal.wait_until("the caret on 어", |screen, _| {
        let (row, col) = screen.cursor_position();
        screen
            .cell(row, col)
            .is_some_and(|cell| cell.contents() == "어")
            && !screen.hide_cursor()
    });
    assert_eq!(
        screen
            .cell(screen.cursor_position().0, 119)
            .unwrap()
            .contents(),
        "┃"
    );
}

#[test]
fn terminal_codes_in_output_change_only_their_pane() {
    let project = Project::new();
    let noise = r"printf '\033[2J\033[1;1Hmoved \033]0;title\007\033]52;c;eA==\007\033[?1049l\033c\007\377\376 end\n'";
    let terminal = run(
        &project,
        &task(
            "a",
            "a.txt",
            &format!("{}; {noise}; {}", latch("quiet"), latch("loud")),
        ),
    );
    project.wait_at("quiet");
    let (before, bells) = (terminal.wait_for("working"), terminal.requests().bells);
    project.release("quiet");
    // This emulator leaves a replacement character blank; the copy below has both.
    let after = terminal.wait_for("│ moved    end");
    let thread = |screen: &str| {
        screen
            .lines()
            .skip(1)
            .take(33)
            .map(|line| line.chars().take(48).collect())
            .collect::<Vec<String>>()
    };
    assert_eq!(thread(&after), thread(&before));
    let asked = terminal.requests();
    assert!(
        asked
            .titles
            .iter()
            .all(|title| title.ends_with(" · repo · fanout")),
        "{asked:?}"
    );
    assert_eq!((asked.copies.len(), asked.bells), (0, bells));

    terminal
        .keys(TAB)
        .keys(ENTER)
        .keys("/moved\ry")
        .wait_for("Copied 1 line");
    assert_eq!(terminal.requests().copies, ["bW92ZWQg77+977+9IGVuZA=="]);
}

#[test]
fn the_terminal_is_given_back_on_leaving_and_on_a_signal() {
    let project = Project::new();
    for signal in [
        None,
        Some(Signal::TERM),
        Some(Signal::HUP),
        Some(Signal::INT),
    ] {
        let mut terminal = open(&project);
        if let Some(signal) = signal {
            terminal.signal(signal);
        } else {
            terminal.keys(CTRL_C).keys(CTRL_C);
        }
        assert_eq!(terminal.exit(), 0);
        terminal.wait_restored();
    }
}

#[test]
fn suspending_gives_the_shell_its_terminal_until_fg() {
    let project = Project::new();
    let terminal = Terminal::start(&project.command("sh", &["-i"]), 80, 24);
    terminal.keys("fanout\r").wait_for(" tokens");
    terminal.keys("draft\x1a").wait_for("Stopped");
    terminal.wait_restored();
    terminal.keys("fg\r").wait_for("┃ draft");
    terminal.keys("s").wait_for("┃ drafts");
    terminal.keys(CTRL_C).keys(CTRL_C).wait_gone("drafts");
}

#[test]
fn auto_follows_the_background_whenever_the_answer_comes_and_loses_no_key() {
    let mut project = Project::new();
    project.env.insert("COLORTERM".into(), "truecolor".into());
    let terminal = open(&project);
    assert_eq!(terminal.requests().background_queries, 1);
    terminal
        .keys("be\x1b]11;rgb:ffff/ffff/ffff\x1b\\fore")
        .wait_for("┃ before ");
    terminal.wait_until("the light theme", |screen, _| {
        accent(screen) == Color::Rgb(0x15, 0x58, 0xc0)
    });
    terminal.keys("\x1b]11;rgb:10/10/10\x07");
    terminal.wait_until("the dark theme", |screen, _| {
        accent(screen) == Color::Rgb(0x79, 0xb0, 0xff)
    });
}

#[test]
fn no_more_colours_are_used_than_the_terminal_has_and_states_need_none() {
    let mut project = Project::new();
    project.user_config("theme = 'light'");
    project
        .run(&(task("good", "a", "touch a") + "verify = 'true'\n" + &task("bad", "b", "false")))
        .exits(1);
    for (name, value, most) in [
        ("TERM", "xterm-256color", Some(255)),
        ("TERM", "xterm", Some(15)),
        ("NO_COLOR", "1", None),
    ] {
        project.env.insert(name.into(), value.into());
        let screen =
            open(&project).wait_until("the plan", |screen, _| text_of(screen).contains("✓ good"));
        let allowed = |colour| {
            colour == Color::Default || matches!(colour, Color::Idx(index) if Some(index) <= most)
        };
        assert!(
            cells(&screen).all(|cell| allowed(cell.fgcolor()) && allowed(cell.bgcolor())),
            "{value}"
        );
        assert!(
            ["✗ bad", "failed", "landed"]
                .iter()
                .all(|word| text_of(&screen).contains(word))
        );
    }
}

#[test]
fn a_theme_keys_and_the_mouse_change_when_their_files_are_saved() {
    let project = Project::new();
    let theme = project.home.join(".config/fanout/themes/mine.toml");
    project.user_config("theme = 'mine'");
    project.write(&theme, "inherits = 'dark'\n[palette]\nblue = '201'");
    let terminal = Terminal::start(&project.command(FANOUT, &[]), 160, 30);
    let has_mouse =
        |screen: &Screen| screen.mouse_protocol_mode() != vt100::MouseProtocolMode::None;
    terminal.wait_for(" tokens");
    terminal.wait_until("the theme", |screen, _| {
        accent(screen) == Color::Idx(201) && has_mouse(screen)
    });
    project.write(&theme, "inherits = 'dark'\n[palette]\nblue = 'bleu'");
    terminal.wait_for("mine.toml:3: `bleu` is no colour");
    project.write(&theme, "inherits = 'dark'\n[palette]\nblue = '202'");
    terminal.wait_until("the saved theme", |screen, _| {
        accent(screen) == Color::Idx(202)
    });

    project.user_config("mouse = false\n[keys]\nmeter = 'f5'");
    terminal.wait_for("F5 spend");
    terminal.wait_until("no mouse", |screen, _| !has_mouse(screen));
    terminal.keys("\x1b[15~").wait_for("Budgets");
}

#[test]
fn a_config_folder_that_is_made_or_replaced_while_it_runs_takes_effect() {
    let project = Project::new();
    let terminal = open(&project);
    for colour in [201, 202] {
        project.sh("rm -rf ~/.config").ok();
        let theme = format!("inherits = 'dark'\n[palette]\nblue = '{colour}'");
        project.write(project.home.join(".config/fanout/themes/mine.toml"), theme);
        project.user_config("theme = 'mine'");
        terminal.wait_until("the theme", |screen, _| {
            accent(screen) == Color::Idx(colour)
        });
    }
}

#[test]
fn lines_pasted_with_no_brackets_are_one_draft_and_one_call() {
    let (project, server) = super::staffed("");
    let terminal = open(&project);
    let lines: String = (1..=200)
        .map(|n| format!("line {n} of the log\r"))
        .collect();
    terminal.send(&lines).wait_for("line 200 of the log");
    assert!(server.requests().is_empty());

    terminal.keys(ESC).keys(ENTER).wait_for("Noted.");
    let requests = server.requests();
    assert_eq!(requests.len(), 1);
    assert!(requests[0].mentions(lines.replace('\r', "\n").trim_end()));
}

#[test]
fn one_line_that_comes_with_its_enter_is_sent() {
    let (project, _server) = super::staffed("");
    open(&project).send("Hello there\r").wait_for("Noted.");
}

#[test]
fn the_title_and_the_progress_bar_show_the_state_and_are_given_back() {
    let project = Project::new();
    let mut command = project.command(FANOUT, &[]);
    command.env("WT_SESSION", "1");
    let mut terminal = Terminal::start(&command, 120, 36);
    let shows = |terminal: &Terminal, title: &str, progress: &str| {
        wait_until(title, || {
            let asked = terminal.requests();
            asked.titles.last() == Some(&format!("{title} · repo · fanout"))
                && asked.progress.last().is_some_and(|last| last == progress)
        });
    };
    shows(&terminal, "idle", "0;0");

    let slow = task("b", "b.txt", &format!("{}; echo > b.txt", latch("b")));
    let plan = project.plan(&checked("true", &[adds("a"), slow]));
    terminal
        .keys(&format!("/run {plan}{ENTER}"))
        .wait_for("Ctrl+Y start ·");
    shows(&terminal, "! 1 needs you", "4;0");
    terminal.keys(CTRL_Y);
    shows(&terminal, "● 1 running", "1;50");

    terminal
        .keys(CTRL_C)
        .keys(CTRL_C)
        .wait_for("Leave it running");
    terminal.keys("2").wait_restored();
    assert_eq!(terminal.exit(), 0);
    assert_eq!(terminal.requests().progress.last().unwrap(), "0;0");
}
