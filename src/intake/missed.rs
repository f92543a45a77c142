//! Finds the files that a proposal's scopes probably miss. Adding them all makes no two tasks overlap.

use std::collections::{BTreeMap, BTreeSet};

use crate::config::Config;
use crate::git::Repo;
use crate::plan::decide::Proposal;
use crate::plan::gate::Gate;
use crate::plan::id::Oid;
use crate::plan::missed::MissedFile;
use crate::plan::packet::{Kind, Packet};
use crate::plan::scope::Scope;
use crate::plan::state::State;
use crate::repo_map::related::{self, Hint, MOST_HINTS};
use crate::text;

/// Of a large batch, only the first tasks are looked at.
const MOST_ENTRIES: usize = 300;

/// What a search needs to know of a proposal.
pub struct Search {
    base: Oid,
    /// Its tasks that will edit files.
    open: Vec<Packet>,
    held: Vec<Scope>,
}

impl Search {
    pub fn new(proposal: &Proposal, state: &State) -> Self {
        let open = proposal
            .entries
            .iter()
            .filter(|entry| proposal.again || entry.git_status.is_unfinished())
            .filter(|entry| entry.spec.packet.kind == Kind::Edit && entry.spec.reverts.is_none())
            .map(|entry| entry.spec.packet.clone());
        Self {
            base: proposal.header.base.clone(),
            open: open.collect(),
            held: state.held_beside(proposal),
        }
    }

    pub async fn run(self, repo: &Repo, config: &Config) -> Vec<MissedFile> {
        let Self { base, open, held } = self;
        let mut entries = BTreeSet::new();
        for entry in open.iter().flat_map(|packet| packet.write.iter()) {
            if entries.len() < MOST_ENTRIES {
                entries.insert(entry.as_str());
            }
        }
        let entries = Vec::from_iter(entries);
        let mut found = Vec::new();
        if !entries.is_empty() {
            // A batch is no worse for the lack of a hint.
            found = related::find(repo, config, &base, &entries)
                .await
                .unwrap_or_default();
        }

        let mut probable = BTreeMap::new();
        for (entry, hints) in entries.into_iter().zip(found) {
            let hints: Vec<_> = hints
                .into_iter()
                .flatten()
                .filter(|it| it.probable)
                .collect();
            probable.insert(entry, hints);
        }
        let wanted: BTreeSet<_> = probable.values().flatten().map(|hint| &hint.path).collect();
        let free = free_paths(wanted, config, &open, held);
        share_out(&open, &probable, &free)
    }
}

/// Those that are not protected or shared, and that no task holds.
fn free_paths<'a>(
    mut paths: BTreeSet<&'a String>,
    config: &Config,
    open: &[Packet],
    mut held: Vec<Scope>,
) -> BTreeSet<&'a String> {
    if paths.is_empty() {
        return paths;
    }
    let settings = &config.settings;
    let gate = Gate {
        protect: settings.protect.clone(),
        ..Gate::default()
    };
    held.extend(settings.shared.iter().map(|shared| shared.paths.clone()));
    for packet in open {
        held.extend(Scope::parse(
            packet.write.iter().chain(packet.updates.iter()),
        ));
    }
    paths.retain(|path| {
        let own = Scope::of_paths([path]);
        !own.is_empty()
            && !gate.protects(path, true)
            && !held.iter().any(|scope| scope.overlaps(&own))
    });
    paths
}

/// A file that several tasks may need goes to the one with the best evidence.
fn share_out(
    open: &[Packet],
    probable: &BTreeMap<&str, Vec<Hint>>,
    free: &BTreeSet<&String>,
) -> Vec<MissedFile> {
    let mut claims = Vec::new();
    for (task, packet) in open.iter().enumerate() {
        let hints = packet
            .write
            .iter()
            .filter_map(|it| probable.get(it.as_str()));
        let hints = hints.flatten().filter(|hint| free.contains(&hint.path));
        claims.extend(hints.map(|hint| (task, hint)));
    }
    claims.sort_by(|a, b| b.1.score.total_cmp(&a.1.score));
    let mut claimants: BTreeMap<&str, BTreeSet<usize>> = BTreeMap::new();
    for (task, hint) in &claims {
        claimants.entry(&hint.path).or_default().insert(*task);
    }

    let mut given: BTreeMap<usize, Vec<MissedFile>> = BTreeMap::new();
    for (task, hint) in claims {
        let own = given.entry(task).or_default();
        if own.len() == MOST_HINTS {
            continue;
        }
        let Some(tasks) = claimants.remove(hint.path.as_str()) else {
            continue;
        };
        let mut evidence = hint.evidence.clone();
        if tasks.len() > 1 {
            let others = tasks.iter().filter(|other| **other != task);
            let others = text::some_of(others.map(|it| format!("`{}`", open[*it].id)), 3);
            evidence += &format!("; {others} may need it too, which `shared` would allow");
        }
        own.push(MissedFile {
            task: open[task].id.clone(),
            path: hint.path.clone(),
            evidence,
        });
    }
    given.into_values().flatten().collect()
}
