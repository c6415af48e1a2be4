//! Random plans, and random edits to them.

use actorctl::template::plan::{Body, Flag, Node, NodeId, Plan, Scope};
use fastrand::Rng;

/// Everything takes whole ticks, and a timeout half a tick more, so no two things tie.
pub const TICK_MS: u64 = 1000;

/// Which branch gets a free slot is a race. It shows in the result only when something can halt
/// the queue, so a plan with just one of these has the same result however its timing goes.
#[derive(Clone, Copy)]
pub struct Features {
    pub queues: bool,
    pub halts: bool,
}

pub fn random(rng: &mut Rng, features: Features) -> Plan {
    let mut plan = Plan { nodes: Vec::new() };
    add_node(&mut plan, rng, features, 3);
    plan
}

fn add_node(plan: &mut Plan, rng: &mut Rng, features: Features, depth: u32) -> NodeId {
    let id = plan.nodes.len();
    plan.nodes.push(Node { body: Body::Skipped, flags: Vec::new() });
    let mut children = |rng: &mut Rng| -> Vec<_> {
        (0..rng.u32(1..=3)).map(|_| add_node(plan, rng, features, depth - 1)).collect()
    };
    let body = match rng.u32(..3 + 2 * depth) {
        0 if rng.u8(..3) == 0 => Body::Skipped,
        0..3 => Body::Command(vec![format!("step{id}").into()]),
        kind if kind % 2 == 1 => Body::Sequence(children(rng)),
        _ => {
            let branches = children(rng);
            let min_successful = rng.bool().then(|| rng.u32(..=branches.len() as u32));
            Body::Parallel {
                branches,
                concurrency: if features.queues { rng.u32(1..=3) } else { 64 },
                min_successful,
            }
        }
    };
    let scopes = [Scope::Continue, Scope::Branch, Scope::Root];
    let candidates = [
        (6, Flag::DelayMs(rng.u64(1..3) * TICK_MS)),
        (5, Flag::Attempts(rng.u32(2..=3))),
        (3, Flag::Failure(scopes[rng.usize(..2 + usize::from(features.halts))])),
        (
            if features.halts { 5 } else { u32::MAX },
            Flag::TimeoutMs(rng.u64(..6) * TICK_MS + TICK_MS / 2),
        ),
        (12, Flag::RequireEvidence),
        (12, Flag::Output(format!("output{id}"))),
        (6, Flag::Label(format!("label{id}"))),
    ];
    let is_chosen = |&(odds, _): &(u32, Flag)| odds != u32::MAX && rng.u32(..odds) == 0;
    let mut flags: Vec<_> =
        candidates.into_iter().filter(is_chosen).map(|(_, flag)| flag).collect();
    if depth > 0 && rng.u8(..6) == 0 {
        flags.push(Flag::Recover(add_node(plan, rng, features, 0)));
    }
    plan.nodes[id] = Node { body, flags };
    id as NodeId
}

/// What a new value might do to a plan.
pub fn edit(plan: &mut Plan, rng: &mut Rng) {
    let index = rng.usize(..plan.nodes.len());
    let node = &mut plan.nodes[index];
    let text = rng.u32(..).to_string();
    match (&mut node.body, rng.u8(..4)) {
        (Body::Command(argv), 0) => argv.push(text.into()),
        (Body::Command(_), 1) => node.body = Body::Skipped,
        (Body::Parallel { branches, .. }, 0) if branches.len() > 1 => {
            // Two branches trade their commands.
            let (first, second) = (branches[0] as usize, branches[1] as usize);
            if let (Some(a), Some(b)) =
                (plan.nodes[first].argv().map(Vec::from), plan.nodes[second].argv().map(Vec::from))
            {
                (plan.nodes[first].body, plan.nodes[second].body) =
                    (Body::Command(b), Body::Command(a));
            }
        }
        (_, 2) => node.flags.insert(0, Flag::Label(text)),
        _ => node.flags.insert(0, Flag::Output(text)),
    }
}
