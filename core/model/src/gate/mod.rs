//! Workers, clients and operators around one thread, deciding by the functions of `resumegate`.

mod admission;
mod canonical;
mod ghost;
mod holder;
mod narration;
mod properties;
mod schedule;
mod store;
mod workflow;
mod world;

use std::time::Instant;

use resumegate::Safeguards;

use crate::reachability;
use crate::report::{Claim, Report, Verdict};
use crate::search::{search, Until};
pub use workflow::Bounds;

#[derive(Clone)]
struct Gate {
    bounds: Bounds,
    safeguards: Safeguards,
    /// The Python layer's part in fork determinism: `once` keys differ between branches.
    keys_per_branch: bool,
}

/// One safeguard, and how to switch it off.
#[derive(Clone, Copy)]
pub struct Safeguard {
    pub name: &'static str,
    switch_off: fn(&mut Gate),
}

macro_rules! safeguards {
    ($($field:ident),*) => {{
        // Stops compiling when the core gains a safeguard that is not listed.
        let Safeguards { $($field: _),* } = Safeguards::ALL;
        &[
            $(Safeguard { name: stringify!($field), switch_off: |gate| gate.safeguards.$field = false },)*
            Safeguard { name: "keys_per_branch", switch_off: |gate| gate.keys_per_branch = false },
        ]
    }};
}

pub const SAFEGUARDS: &[Safeguard] = safeguards!(
    exclusive_lease,
    lease_expiry,
    compare_and_swap,
    fence,
    fenced_release,
    consume_once,
    same_answer,
    redeliver,
    require_ticket,
    hold_unsafe_task,
    hold_open_intent,
    replay_receipt,
    fork_once,
    prune_only_ended,
    prune_keeps_row
);

/// Check the safety properties and then, if they hold, that the run can always be finished.
pub fn check(bounds: Bounds, without: Option<Safeguard>) -> Report {
    let started = Instant::now();
    let mut gate = Gate {
        bounds,
        safeguards: Safeguards::ALL,
        keys_per_branch: true,
    };
    let mut title = String::from("every safeguard on");
    if let Some(safeguard) = without {
        (safeguard.switch_off)(&mut gate);
        title = format!("without {}", safeguard.name);
    }
    let mut report = search(&gate, title, Until::FirstViolation);
    let verdict = match report.exhausted {
        true => can_finish(&gate, report.distinct_states),
        false => Verdict::Undecided,
    };
    report.claims.insert(
        0,
        Claim {
            name: "can_finish",
            verdict,
        },
    );
    report.elapsed = started.elapsed();
    report
}

fn can_finish(gate: &Gate, distinct_states: usize) -> Verdict {
    let has_ended = |world: &_| properties::has_ended(gate, world);
    let found = reachability::check(gate, has_ended, properties::helps);
    assert_eq!(
        found.distinct_states, distinct_states,
        "the two searches saw different graphs"
    );
    found.dead_end.map_or(Verdict::Holds, |path| {
        let mut trace = gate.retell(&path);
        trace.push("from here, nothing finishes the run".into());
        Verdict::Violated(trace)
    })
}
