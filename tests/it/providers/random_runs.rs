//! Whole runs against a provider whose replies, usage, prices and failures are random. No budget is passed by the
//! provider's own books, and nothing lands but after a normal report. `PROVIDER_SEEDS` sets the number of runs.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use serde_json::json;

use super::{unpriced, written};
use crate::support::model_server::{APIS, Bill, Reply, Request};
use crate::support::scene::Scene;

const TASKS: [&str; 4] = ["a", "b", "c", "d"];
/// Dollars for a million tokens in, from the cache, into it, and out.
const CEILING: [f64; 4] = [20.0, 2.0, 25.0, 75.0];

/// How fanout can know what a call costs.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Pricing {
    Configured,
    Reported,
    Unknown,
}

/// What the provider knows of one task. Each has its own generator, so the order of calls changes no reply.
struct Books {
    rng: Rng,
    spent: f64,
    abnormal: usize,
    has_reported: bool,
}

struct Provider {
    rates: [f64; 4],
    pricing: Pricing,
    books: Mutex<BTreeMap<&'static str, Books>>,
}

impl Provider {
    fn answer(&self, request: &Request) -> Reply {
        let mut books = self.books.lock().unwrap();
        let is_its = |id: &str| request.mentions(&format!("# Task {id}"));
        let (id, own) = books.iter_mut().find(|(id, _)| is_its(id)).unwrap();
        let rng = &mut own.rng;
        own.has_reported = false;
        if rng.u32(..8) == 0 {
            let status = *rng.choice(&[429, 500, 529]).unwrap();
            return Reply::status(status, "busy").header("retry-after", "0");
        }

        let prompt = request.body.to_string().len() as u64 / 4;
        let cache_read = rng.u64(..prompt);
        let cache_write = rng.u64(..prompt - cache_read);
        let longest = request.output_limit() / rng.choice([1, 4, 50]).unwrap();
        let mut bill = Bill {
            input: prompt - cache_read - cache_write,
            cache_read,
            cache_write,
            output: rng.u64(1..=longest),
        };
        let reply = if rng.u32(..3) == 0 {
            own.abnormal += 1;
            abnormal(rng, id, &mut bill, request.output_limit())
        } else if let step @ 0..2 = written(request) {
            Reply::write(&format!("{id}/{step}"), "ok")
        } else {
            own.has_reported = true;
            Reply::text("Done")
        };

        let counts = [bill.input, bill.cache_read, bill.cache_write, bill.output];
        let parts = counts.into_iter().zip(self.rates);
        let cost: f64 = parts.map(|(count, rate)| count as f64 * rate / 1e6).sum();
        own.spent += cost;
        match self.pricing {
            Pricing::Reported => reply.billing(bill).costing(cost),
            Pricing::Configured | Pricing::Unknown => reply.billing(bill),
        }
    }
}

/// Something that would pass for a report or write a file, if its ending were overlooked.
fn abnormal(rng: &mut Rng, id: &str, bill: &mut Bill, limit: u64) -> Reply {
    let reply = if rng.bool() {
        Reply::text("Done")
    } else {
        Reply::write(&format!("{id}/never"), "x")
    };
    let kind = rng.u32(..16);
    // A stream that breaks never reports its tokens, so the provider is taken to bill none of them.
    if kind < 3 {
        *bill = Bill::default();
    }
    match kind {
        0 => reply.cut(),
        1 => reply.failing(json!({"type": "overloaded_error", "message": "Try again in 1ms"})),
        2 => reply.failing(json!({"code": "a_new_reason"})),
        3 => reply.ending("content_filter"),
        4 => reply.ending("error"),
        5 => reply.ending("MALFORMED_FUNCTION_CALL"),
        6..9 => reply.ending(&format!("novelty_{}", rng.u8(..))),
        9..11 => Reply::text(""),
        11 => Reply::call("write", json!("{\"path\": ")),
        12 => Reply::text("<tool_call>{\"name\": \"write\""),
        _ => {
            bill.output = limit;
            reply.at_limit()
        }
    }
}

/// How many tasks landed after an abnormal ending, and how many a budget stopped.
fn run(seed: u64) -> [usize; 2] {
    let mut rng = Rng::with_seed(seed);
    let api = APIS[seed as usize % 3];
    let pricing = [Pricing::Configured, Pricing::Unknown, Pricing::Reported][seed as usize / 3 % 3];
    let share = if rng.bool() {
        1.0
    } else {
        0.2 + rng.f64() * 0.8
    };
    let rates = CEILING.map(|rate| (rate * share * 100.0).floor() / 100.0);
    let fresh = |rng| Books {
        rng,
        spent: 0.0,
        abnormal: 0,
        has_reported: false,
    };
    let provider = Arc::new(Provider {
        rates,
        pricing,
        books: Mutex::new(TASKS.map(|id| (id, fresh(rng.fork()))).into()),
    });
    let serving = provider.clone();
    let scene = Scene::worker(api, move |request| serving.answer(request));

    let mut config = format!("workers = 4\n{}", unpriced(&scene.server, api, &["worker"]));
    if pricing == Pricing::Configured {
        let [input, read, write, output] = rates;
        config += &format!(
            "price = {{ input = {input}, cache_read = {read}, cache_write = {write}, output = {output} }}\n"
        );
    }
    let task_usd = f64::from(rng.u32(15..70)) / 10.0;
    let batch_usd = f64::from(rng.u32(30..160)) / 10.0;
    scene.user_config(&format!(
        "{config}[budget]\ntask_usd = {task_usd}\nbatch_usd = {batch_usd}"
    ));
    let task = |id| {
        format!(
            "[[task]]\nid = '{id}'\ngoal = 'Write both'\nwrite = '{id}/'\nverify = 'test -d {id}'\n"
        )
    };
    let report = scene.run(&TASKS.map(task).concat());

    let books = provider.books.lock().unwrap();
    let context = format!("seed {seed}, {api}, {pricing:?}\n{report}");
    let spent: f64 = books.values().map(|own| own.spent).sum();
    assert!(spent <= batch_usd, "{spent} of {batch_usd}, {context}");
    let mut seen = [0, 0];
    for (id, own) in books.iter() {
        assert!(
            own.spent <= task_usd,
            "{id}: {} of {task_usd}, {context}",
            own.spent
        );
        let landed = scene.git(&["ls-tree", "-r", "--name-only", "main", id]);
        if own.has_reported {
            assert_eq!(landed, format!("{id}/0\n{id}/1"), "{context}");
            seen[0] += usize::from(own.abnormal > 0);
        } else {
            assert_eq!(landed, "", "{context}");
            seen[1] += usize::from(report.reason(id).contains("budget of"));
        }
    }
    seen
}

#[test]
fn no_budget_is_passed_and_no_abnormal_ending_lands() {
    let seeds = std::env::var("PROVIDER_SEEDS").map_or(9, |seeds| seeds.parse().unwrap());
    let runs: Vec<_> = (0..seeds).map(run).collect();
    let [recovered, stopped] = [0, 1].map(|kind| runs.iter().map(|seen| seen[kind]).sum::<usize>());
    println!(
        "{seeds} runs: {recovered} tasks landed after an abnormal ending, and budgets stopped {stopped}"
    );
    assert!(
        recovered > 0 && stopped > 0,
        "the runs are too tame to show anything"
    );
}
