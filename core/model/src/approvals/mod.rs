//! One run behind `Approvals`: its questions, the blocks of their answers, and the calls in those.
//!
//! The framework is not modelled, and so may do anything. It asks at any time, and within a block it
//! makes any call under any id, any number of times, or none.

mod admission;
mod asking;
mod block;
mod calling;
mod ghost;
mod narration;
mod properties;
mod schedule;
mod store;
mod world;

use resumegate::Safeguards;

use crate::report::Report;
use crate::safeguards::{all_but, Layer, Safeguard};
use crate::search::search_to_the_end;
use world::TICKETS;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bounds {
    /// How many tickets the run may use.
    pub questions: u8,
    /// Whether the framework may ask about, and call with, a second amount.
    pub other_details: bool,
    /// Whether one asker may pause between its read and its insert.
    pub slow_asker: bool,
    /// Whether a deploy may rename the tool.
    pub renames: bool,
    /// Whether questions may expire.
    pub expiry: bool,
    /// Whether idempotent calls are searched too.
    pub idempotent: bool,
    /// Whether calls that carry an identity are searched too.
    pub identities: bool,
}

impl Bounds {
    /// Two questions about equal calls, and nothing else.
    pub const SMALL: Self = Self {
        questions: 2,
        other_details: false,
        slow_asker: false,
        renames: false,
        expiry: false,
        idempotent: false,
        identities: false,
    };

    pub fn validate(&self) -> Result<(), String> {
        match usize::from(self.questions) {
            1..=TICKETS => Ok(()),
            questions => Err(format!(
                "questions is {questions}; the model takes 1 to {TICKETS}"
            )),
        }
    }
}

#[derive(Clone)]
struct Approvals {
    bounds: Bounds,
    safeguards: Safeguards,
    layer: Layer,
}

pub fn check(bounds: Bounds, without: Option<Safeguard>) -> Report {
    let (title, safeguards, layer) = all_but(without);
    let model = Approvals {
        bounds,
        safeguards,
        layer,
    };
    search_to_the_end(&model, title, properties::has_ended, properties::helps)
}
