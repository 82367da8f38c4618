//! One thread that is after payments, through retries, caught errors, new input and deploys.
//!
//! It has one worker at a time, which leaves room for any number of steps, runs, faults and deploys.

mod admission;
mod ghost;
mod narration;
mod properties;
mod schedule;
mod store;
mod worker;
mod world;

use resumegate::Safeguards;

use crate::report::Report;
use crate::safeguards::{all_but, Layer, Safeguard};
use crate::search::search_to_the_end;
use world::MAX_WIDTH;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bounds {
    /// How many payments are wanted at a time. Each has its own task, and all share one name.
    pub width: u8,
    /// Whether the code may change between workers.
    pub deploys: bool,
    /// Whether a deploy may rename the `once` call.
    pub renames: bool,
    /// Whether every call carries details. Otherwise calls with an identity, and with neither, are
    /// searched too.
    pub details_only: bool,
}

impl Bounds {
    pub fn validate(&self) -> Result<(), String> {
        match usize::from(self.width) {
            1..=MAX_WIDTH => Ok(()),
            width => Err(format!(
                "width is {width}; the model takes 1 to {MAX_WIDTH}"
            )),
        }
    }
}

#[derive(Clone)]
struct Payments {
    bounds: Bounds,
    safeguards: Safeguards,
    layer: Layer,
}

pub fn check(bounds: Bounds, without: Option<Safeguard>) -> Report {
    let (title, safeguards, layer) = all_but(without);
    let model = Payments {
        bounds,
        safeguards,
        layer,
    };
    let (has_ended, helps) = (properties::has_ended, properties::helps);
    search_to_the_end(&model, title, has_ended, helps)
}
