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

use resumegate::Safeguards;

use crate::report::Report;
use crate::safeguards::{all_but, Safeguard};
use crate::search::search_to_the_end;
pub use workflow::Bounds;

#[derive(Clone)]
struct Gate {
    bounds: Bounds,
    safeguards: Safeguards,
    keys_per_branch: bool,
}

pub fn check(bounds: Bounds, without: Option<Safeguard>) -> Report {
    let (title, safeguards, layer) = all_but(without);
    let gate = Gate {
        bounds,
        safeguards,
        keys_per_branch: layer.keys_per_branch,
    };
    let has_ended = |world: &_| properties::has_ended(&gate, world);
    search_to_the_end(&gate, title, has_ended, properties::helps)
}
