//! Nothing starts by accident.

use crossterm::event::Event;

use super::Rig;
use super::scenes::card;
use crate::error::Error;
use crate::link::frame::{Approval, Command, Receipt};
use crate::plan::batch::By;
use crate::plan::card::Card;
use crate::tui::app::Effect;

fn offered() -> Rig {
    let mut rig = Rig::new();
    rig.offer(card());
    rig
}

/// What was sent, but for stopping the clock.
fn decisions(rig: &mut Rig) -> Vec<String> {
    let short = |(by, command)| match command {
        Command::StopClock { .. } => None,
        Command::Approve(Approval { request, .. }) => Some(format!("approve {request} by {by:?}")),
        Command::Reject { request, words } => Some(format!("reject {request} {words:?}")),
        Command::Say { text } => Some(format!("say {text}")),
        Command::Amend { plan, budget, .. } => {
            let tasks = plan
                .iter()
                .flat_map(|plan| &plan.tasks)
                .map(|task| task.id.clone() + task.profile.as_deref().unwrap_or(""));
            Some(format!(
                "amend {}",
                tasks
                    .chain(budget.map(|budget| budget.to_string()))
                    .collect::<Vec<_>>()
                    .join(" ")
            ))
        }
        other => Some(format!("{other:?}")),
    };
    rig.sent().into_iter().filter_map(short).collect()
}

fn amended(rig: &mut Rig, card: Card) {
    rig.app.replied(
        Command::Amend {
            request: String::new(),
            plan: None,
            budget: None,
        },
        Ok(Receipt::default()),
    );
    rig.offer(Card {
        request: "new".into(),
        ..card
    });
}

#[test]
fn typing_over_a_card_decides_nothing_and_stays_whole() {
    let ways: [fn(&mut Rig) -> &mut Rig; 3] = [
        |rig| rig.types("ye").offer(card()).types("s please 1"),
        |rig| {
            rig.types("yes ")
                .offer(card())
                .wait(60_000)
                .types("please 1")
        },
        |rig| {
            rig.offer(card())
                .press("tab")
                .event(Event::Paste("yes please 1".into()))
        },
    ];
    for way in ways {
        assert_eq!(
            decisions(way(&mut Rig::new()).press("enter").wait(60_000)),
            ["say yes please 1"]
        );
    }
}

#[test]
fn typing_no_starts_nothing_and_goes_to_the_coordinator() {
    assert_eq!(
        decisions(
            offered()
                .types("no")
                .press("enter")
                .wait(60_000)
                .shows("Start 3 tasks?")
        ),
        ["say no"]
    );
}

#[test]
fn the_timer_starts_a_card_once_and_says_that_it_did() {
    let mut rig = offered();
    assert!(decisions(rig.wait(2_900).shows("Starts in 1s")).is_empty());
    assert_eq!(decisions(rig.wait(60_000)), ["approve 7f3a by Timer"]);
}

#[test]
fn any_key_stops_the_clock_for_good() {
    for keys in ["left", "x backspace", "tab esc", "f9"] {
        let mut rig = offered();
        let sent = rig
            .wait(2_000)
            .press(keys)
            .wait(60_000)
            .shows("the clock was stopped")
            .sent();
        assert!(
            matches!(&sent[..], [(By::Key, Command::StopClock { request })] if request == "7f3a"),
            "{keys}"
        );
        amended(&mut rig, card());
        assert!(decisions(rig.wait(60_000)).is_empty());
    }
}

#[test]
fn a_card_that_is_out_of_sight_or_dear_waits() {
    let dear = Card {
        no_timer: Some("the estimate is over $2.00".into()),
        ..card()
    };
    assert!(
        decisions(
            Rig::new()
                .offer(dear)
                .wait(60_000)
                .shows("the estimate is over $2.00")
        )
        .is_empty()
    );
    assert!(decisions(Rig::new().press("f1").offer(card()).wait(60_000)).is_empty());
    assert!(
        decisions(
            Rig::new()
                .resize(20, 5)
                .offer(card())
                .wait(60_000)
                .press("ctrl+y")
        )
        .is_empty()
    );

    let mut asleep = offered();
    asleep.app.advance(asleep.app.now + 3_600_000);
    assert!(decisions(asleep.wait(60_000)).is_empty());
}

#[test]
fn the_start_key_first_shows_a_card_that_was_never_seen() {
    let mut rig = Rig::new();
    assert!(
        decisions(
            rig.press("f1")
                .offer(card())
                .press("ctrl+y")
                .shows("Start 3 tasks?")
        )
        .is_empty()
    );
    assert_eq!(
        decisions(
            rig.press("tab enter")
                .shows("1h30m gives 5400")
                .press("ctrl+y")
        ),
        ["approve 7f3a by Key"]
    );
}

#[test]
fn letters_act_on_a_card_only_once_it_has_the_focus() {
    assert!(decisions(offered().press("y n")).is_empty());
    assert_eq!(decisions(offered().press("tab y")), ["approve 7f3a by Key"]);
    assert_eq!(
        decisions(offered().types("half a thought").press("ctrl+n")),
        ["reject 7f3a None"]
    );

    let mut rig = offered();
    rig.press("tab").offer(Card {
        request: "next".into(),
        batch: crate::plan::id::BatchId(2),
        ..card()
    });
    assert!(decisions(rig.press("y")).is_empty());
}

#[test]
fn leaving_a_task_out_takes_its_dependants_and_starts_only_what_was_shown() {
    let mut rig = offered();
    rig.press("tab space")
        .shows("Start 1 task?")
        .shows("flag  left out")
        .press("j space")
        .shows("Start 3 tasks?");
    assert_eq!(decisions(rig.press("k space y")), ["amend help"]);
    amended(
        &mut rig,
        Card {
            tasks: card().tasks[2..].into(),
            ..card()
        },
    );
    assert_eq!(decisions(&mut rig), ["approve new by Key"]);

    let mut rig = offered();
    rig.press("tab space y").sent();
    amended(
        &mut rig,
        Card {
            tasks: card().tasks[2..].into(),
            untrusted: vec!["make".into()],
            ..card()
        },
    );
    assert!(decisions(rig.shows("$ make")).is_empty());
}

#[test]
fn a_profile_a_budget_or_words_go_with_the_revision_that_was_shown() {
    assert_eq!(
        decisions(offered().press("tab j p down enter")),
        ["amend parser flagstrong help"]
    );
    assert_eq!(
        decisions(offered().press("tab b").types("$2.50").press("enter")),
        ["amend $2.50"]
    );
    assert!(
        decisions(
            offered()
                .press("tab b")
                .types("lots")
                .press("enter")
                .shows("is no amount")
        )
        .is_empty()
    );
    assert_eq!(
        decisions(offered().press("tab s").types("one task").press("enter")),
        ["reject 7f3a Some(\"one task\")"]
    );
}

#[test]
fn an_edit_that_is_refused_is_there_for_the_next_try() {
    let mut rig = offered();
    let error = rig
        .press("tab")
        .app
        .batch_edited("[[task]]\nid = 'a'\ngaol = 'x'".into())
        .unwrap_err();
    assert_eq!(
        error.full(),
        "the batch:3: unknown key `gaol`. Did you mean `goal`?"
    );
    assert!(
        matches!(rig.press("e").app.effects.last(), Some(Effect::EditBatch(text)) if text.contains("gaol"))
    );
}

#[test]
fn the_operator_token_is_asked_for_and_never_shown_or_kept() {
    let mut rig = offered();
    let (_, approve) = rig.press("ctrl+y").sent().pop().unwrap();
    rig.app.replied(
        approve,
        Err(Error::new("this needs the operator token").kind(crate::error::ErrorKind::NeedsToken)),
    );
    rig.types("s3cret")
        .shows("••••••")
        .hides("s3cret")
        .press("enter");
    assert!(rig.app.composer.history.is_empty());
    assert!(
        matches!(&rig.sent()[..], [(_, Command::WithToken { token, .. })] if token == "s3cret")
    );
}

#[test]
fn a_task_whose_profile_cannot_be_changed_says_why() {
    let mut rig = offered();
    rig.app.settings.profiles.clear();
    rig.press("tab p").shows("There is no profile to choose");

    let mut card = card();
    card.tasks[0].packet.run = Some("cargo fmt".into());
    let mut rig = Rig::new();
    rig.offer(card).press("tab p").shows("A command does this");
}
