//! Fuzz targets for the parsers. Each takes any bytes, and panics only if the parser does or breaks an invariant.
//!
//! The suite replays the seeds in tests/fuzz, so the targets keep working without the `fuzz` feature.

mod agents;
#[cfg(feature = "fuzz")]
pub mod driver;
mod frames;
mod hosts;
mod index;
mod journal;
mod lists;
mod models;
#[cfg(feature = "fuzz")]
mod mutate;
mod scopes;
mod texts;

/// Says whether the parser accepted the input, by which the suite knows that a seed is still of use.
type Target = fn(&[u8]) -> bool;

const TARGETS: [(&str, Target); 9] = [
    ("scopes", scopes::run),
    ("lists", lists::run),
    ("models", models::run),
    ("agents", agents::run),
    ("frames", frames::run),
    ("journal", journal::run),
    ("texts", texts::run),
    ("hosts", hosts::run),
    ("index", index::run),
];

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
        .block_on(work)
}

/// The first line, which chooses a variant of the target, and the rest.
fn headed(input: &[u8]) -> Option<(&str, &[u8])> {
    let end = input.iter().position(|byte| *byte == b'\n')?;
    Some((str::from_utf8(&input[..end]).ok()?, &input[end + 1..]))
}

#[test]
fn every_seed_is_accepted_and_breaks_nothing_when_it_is_cut_short() {
    for (name, target) in TARGETS {
        let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("tests/fuzz")
            .join(name);
        for path in folder
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().path())
        {
            let seed = std::fs::read(&path).unwrap();
            assert!(target(&seed), "{} is no longer accepted", path.display());
            (0..4).for_each(|quarters| _ = target(&seed[..seed.len() * quarters / 4]));
        }
    }
}
