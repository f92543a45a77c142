//! What holds in every world.

use proptest::prelude::*;

use super::*;

#[test]
fn the_promises_hold_whatever_fails_and_whenever_the_engine_is_killed() {
    let seeds = std::env::var("SIMULATION_SEEDS").map_or(60, |seeds| seeds.parse().unwrap());
    let mut landed = 0;
    let mut together = 0;
    let mut parent_runs = 0;
    let mut told = 0;
    let mut seen = BTreeSet::new();
    for seed in 0..seeds {
        for kills in [0, 10, 100] {
            let mut world = World::new(seed, false);
            world.run(kills);
            landed += world.landed.len();
            together = together.max(world.most_together);
            parent_runs += world.parent_runs;
            told += world.told.len();
            seen.extend(world.seen);
        }
    }
    assert!(
        landed > seeds as usize && together > 1,
        "too little landed for this to show anything"
    );
    assert!(
        parent_runs > 0 && told > 0,
        "too little happened for this to show anything"
    );
    assert_eq!(
        Vec::from_iter(seen),
        [
            "amended",
            "amended on a card",
            "inherited",
            "interference",
            "landed red",
            "path check",
            "reordered",
            "replaced",
            "split",
            "widened freely"
        ]
    );
}

/// Stops a world at some step, lets nothing more go wrong, and types only what `next` says.
#[test]
fn every_unsettled_task_has_a_next_command_that_moves_it() {
    let seeds = std::env::var("SIMULATION_SEEDS").map_or(150, |seeds| seeds.parse().unwrap());
    let mut typed = BTreeSet::new();
    for seed in 0..seeds {
        let mut world = World::new(seed, false);
        world.propose();
        let steps = world.rng.usize(..80);
        world.take_steps(steps, 5);
        if world.rng.bool() {
            world.running.clear();
            world.give(Input::Restart).unwrap();
        }
        world.calm = true;

        for round in 0.. {
            while !world.running.is_empty() {
                world.finish_job();
            }
            let state = &world.state;
            let stopped: Vec<_> = state.open_tasks().map(|task| state.view(task)).collect();
            for task in &stopped {
                assert!(task.next.is_some(), "seed {seed}: no way on for {task:#?}");
            }
            let Some(task) = world.rng.choice(stopped) else {
                break;
            };
            let next = task.next.unwrap();
            assert!(round < 200, "seed {seed}: `{next}` leads nowhere");
            let events = world.events;
            if let Err(error) = world.type_command(&next) {
                panic!("seed {seed}: `{next}` for {} is refused: {error}", task.id);
            }
            assert!(world.events > events, "seed {seed}: `{next}` did nothing");
            typed.extend(next.split(' ').nth(1).map(String::from));
        }
    }
    assert_eq!(
        Vec::from_iter(typed),
        ["amend", "approve", "resume", "retry", "steer"]
    );
}

#[test]
fn with_no_failure_each_slice_costs_one_check_run() {
    for seed in 0..100 {
        let mut world = World::new(seed, true);
        world.run(0);
        assert_eq!(
            (world.landed.len(), world.check_runs),
            (world.entries.len(), world.entries.len()),
            "seed {seed}"
        );
        assert_eq!(
            (world.told.len(), world.parent_runs),
            (world.entries.len(), 0),
            "seed {seed}"
        );
    }
}

#[test]
fn a_red_slice_costs_its_rerun_and_at_most_the_runs_that_were_stacked_on_it() {
    for seed in 0..200 {
        let mut world = World::new(seed, true);
        for (n, Entry { spec, .. }) in world.entries.iter_mut().enumerate() {
            (spec.packet.write, spec.packet.after) =
                ([format!("{n}/")].into_iter().collect(), Default::default());
            (spec.ladder, spec.reviewer) = Default::default();
            world
                .bad
                .extend((world.rng.u8(..3) == 0).then(|| spec.packet.id.clone()));
        }
        world.run(0);
        let (tasks, reds, slots) = (
            world.entries.len(),
            world.bad.len(),
            world.settings.check_slots,
        );
        assert!(
            world.landed.len() == tasks - reds
                && world.bad.iter().all(|id| !world.landed.contains_key(id))
        );
        assert!(
            world.check_runs <= tasks + reds * slots,
            "seed {seed}: {} runs",
            world.check_runs
        );
    }
}

#[test]
fn no_slice_is_blamed_for_stale_output_even_with_no_reruns_allowed() {
    for seed in 0..200 {
        let mut world = World::new(seed, true);
        world.settings.check_retries = world.rng.u32(..2);
        for Entry { spec, .. } in &mut world.entries {
            (spec.ladder, spec.reviewer) = Default::default();
            if world.rng.bool() {
                world.stale.insert(spec.packet.id.clone());
            }
        }
        world.run(0);
        assert_eq!(world.landed.len(), world.entries.len(), "seed {seed}");
    }
}

#[test]
fn a_message_allows_one_quick_task_and_a_wake_allows_none() {
    let mut world = World::new(0, true);
    let propose = |world: &mut World, id: &str| {
        let packet = Packet {
            id: id.into(),
            kind: Kind::Explore,
            ..Packet::default()
        };
        let entry = Entry {
            spec: Spec {
                packet,
                ..Spec::default()
            },
            ..Entry::default()
        };
        let proposal = Proposal {
            entries: vec![entry],
            settings: world.settings.clone(),
            ..Proposal::default()
        };
        world
            .give(Input::ProposeInTurn(By::Key, Box::new(proposal)))
            .unwrap();
        world.state.find(id).unwrap().approved
    };
    for (cause, is_allowed) in [
        (TurnCause::Wake, false),
        (TurnCause::UserMessage, true),
        (TurnCause::ScopeQuestion, false),
    ] {
        world
            .give(Input::BeginTurn {
                by: By::Key,
                cause,
                branch: String::new(),
            })
            .unwrap();
        assert_eq!(
            propose(&mut world, &format!("{cause:?}-first")),
            is_allowed,
            "{cause:?}"
        );
        assert!(
            !propose(&mut world, &format!("{cause:?}-second")),
            "{cause:?}"
        );
    }
}

proptest! {
    #![proptest_config(crate::plan::seeded(200))]

    #[test]
    fn no_order_of_calls_passes_a_budget(
        limits in [(0..2_000u64, 0..2_000u64), (0..5_000, 0..5_000), (0..8_000, 0..8_000)],
        calls in prop::collection::vec((0..10u8, 0..6u64, 1..600u64, 1..600u64, 0..=100u64), 1..80),
    ) {
        let [task, batch, day] = limits.map(|(usd, tokens)| Limit { usd: Money(usd), tokens: Some(tokens) });
        let mut world = World::new(7, true);
        world.settings.budget = Budget { task, batch, day };
        world.propose();
        let usage = |cost, output| Usage::new(Tokens { output, ..Tokens::default() }, Some(Money(cost)));
        for (action, who, cost, tokens, share) in calls {
            let open = world.state.reservations.iter().nth(who as usize % 3).map(|(call, open)| (*call, open.clone()));
            match (action, open) {
                (0, _) => world.kill(),
                (1..5, Some((call, open))) => {
                    let usage = usage(open.worst.cost.0 * share / 100, open.worst.tokens.output * share / 100);
                    prop_assert_eq!(world.give(Input::Charge { call: Some(call), payer: open.payer, usage, day }), Ok(Reply::Nothing));
                }
                _ => {
                    let task = Some(TaskKey(who)).filter(|key| world.state.tasks.contains_key(key));
                    let payer = Payer { role: Role::Worker, profile: "p".into(), task, branch: None };
                    world.give(Input::Reserve { payer, worst: usage(cost, tokens), day }).unwrap();
                }
            }
            let state = &world.state;
            let within = |used: Usage, limit: Limit| used.cost <= limit.usd && Some(used.tokens.total()) <= limit.tokens;
            prop_assert!(state.tasks.values().all(|own| within(own.usage, task)));
            prop_assert!(state.batches.values().all(|own| within(own.usage, batch)));
            prop_assert!(within(state.ledger.today, day));
        }
    }
}
