//! A TOML plan if the input starts with `[[`; else two scope entries and a path, on a line each.

use crate::plan::file::{self, PlanFile};
use crate::plan::packet::Packet;
use crate::plan::scope::Scope;

pub fn run(input: &[u8]) -> bool {
    let Ok(source) = crate::text::decode(input) else {
        return false;
    };
    if source.starts_with("[[") {
        plan(&source)
    } else {
        entries(&source)
    }
    .is_some()
}

fn entries(source: &str) -> Option<()> {
    let mut lines = source.splitn(3, '\n');
    let (a, b) = (
        Scope::parse([lines.next()?]).ok()?,
        Scope::parse([lines.next()?]).ok()?,
    );
    let overlap = a.overlaps(&b);
    assert_eq!(overlap, b.overlaps(&a));
    assert!(
        !overlap
            || a.stems()
                .any(|a| b.stems().any(|b| a.starts_with(b) || b.starts_with(a)))
    );
    assert_eq!(Scope::parse(a.entries()).as_ref(), Ok(&a));

    let is_path = |path: &&str| path.split('/').all(|name| !["", ".", ".."].contains(&name));
    let path = lines.next().filter(is_path)?;
    assert!(
        overlap || !(a.contains(path) && b.contains(path)),
        "disjoint scopes share a path"
    );
    assert!(!a.names(path) || a.contains(path));
    let literal = Scope::of_paths([path]);
    if !literal.is_empty() {
        assert!(
            literal.names(path) && literal.contains(path),
            "a widened scope lacks its path"
        );
        assert!(!a.contains(path) || a.overlaps(&literal));
    }
    Some(())
}

fn plan(source: &str) -> Option<()> {
    let plan = PlanFile::parse("plan.toml", source)
        .inspect_err(|error| assert!(error.is_refused()))
        .ok()?;
    let sent = serde_json::to_string(&plan).unwrap();
    assert_eq!(serde_json::from_str::<PlanFile>(&sent).unwrap(), plan);
    let files = [
        "README.md",
        "src/a b.rs",
        "src/a-b.rs",
        "src/{*}.rs",
        "src/it's/한.rs",
    ]
    .map(String::from);
    match file::expand(&plan.tasks, &files, |id| id == "old") {
        Ok(tasks) => {
            sound(&tasks.iter().map(|task| &task.packet).collect::<Vec<_>>());
            Some(())
        }
        Err(problem) => {
            assert!(problem.in_toml("plan.toml", source).is_refused());
            None
        }
    }
}

/// What must hold of any batch that passed validation.
pub(super) fn sound(packets: &[&Packet]) {
    let order = file::start_order(packets).unwrap();
    assert_eq!(order.len(), packets.len());
    for (turn, packet) in order.iter().map(|at| packets[*at]).enumerate() {
        assert!(
            order[turn..]
                .iter()
                .all(|later| !packet.after.contains(&packets[*later].id))
        );
        assert!(Scope::parse(packet.write.iter().chain(packet.updates.iter())).is_ok());
        assert!(!packet.subject().is_empty() && !packet.subject().contains(char::is_control));
    }
}
