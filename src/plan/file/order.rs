//! The order in which a batch's tasks start.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use crate::plan::packet::Packet;
use crate::plan::scope::Scope;

/// Plan order, with each dependency moved ahead of its first dependant. A task that is moved takes along those
/// before it that it overlaps, so that they still go first. The error is a cycle.
pub fn start_order(packets: &[&Packet]) -> Result<Vec<usize>, Vec<usize>> {
    /// How many waiting tasks a moved one is compared with, so that a large plan is not compared pair by pair.
    const NEAREST: usize = 100;
    let index: BTreeMap<_, _> = packets
        .iter()
        .enumerate()
        .map(|(at, packet)| (packet.id.as_str(), at))
        .collect();
    let needs = |at: usize| {
        packets[at]
            .after
            .iter()
            .filter_map(|id| index.get(id.as_str()).copied())
    };
    let scopes = vec![OnceCell::new(); packets.len()];
    let scope = |at: usize| {
        scopes[at].get_or_init(|| Scope::parse(packets[at].write.iter()).unwrap_or_default())
    };
    let mut order = Vec::new();
    let mut placed = vec![false; packets.len()];
    let mut waiting: BTreeSet<_> = (0..packets.len()).collect();
    while let Some(root) = waiting.pop_first() {
        let mut path = vec![(root, needs(root))];
        while let Some((at, rest)) = path.last_mut() {
            let at = *at;
            let goes_first = |earlier: &usize| {
                needs(*earlier).all(|need| placed[need]) && scope(*earlier).overlaps(scope(at))
            };
            let overlapped = || {
                waiting
                    .range(..at)
                    .rev()
                    .take(NEAREST)
                    .copied()
                    .find(goes_first)
            };
            match rest.find(|need| !placed[*need]).or_else(overlapped) {
                Some(need) if waiting.remove(&need) => path.push((need, needs(need))),
                Some(need) => {
                    return Err(path
                        .iter()
                        .map(|(at, _)| *at)
                        .skip_while(|at| *at != need)
                        .collect());
                }
                None => {
                    placed[at] = true;
                    order.push(at);
                    path.pop();
                }
            }
        }
    }
    Ok(order)
}
