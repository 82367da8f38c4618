//! The resume contract of "Resume Means Resume", modelled from a description of the paper's model.
//!
//! One process runs a line of tasks, the middle one behind a question. An effect and its checkpoint
//! are one step. A [`Fault`] changes what the runtime does. The properties read only what an
//! observer saw, and that never learns which fault is on. The paper's three further models are
//! the same runtime with one more change each: see [`COMPANIONS`].

mod narration;
mod properties;
mod world;

use crate::reachability;
use crate::report::{Claim, Report, Verdict};
use crate::search::{search, Narrated, Until};
use world::{Action, Contract, Process, World};

const MAX_RESUMES: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub tasks: u8,
    pub values: u8,
    /// The first answer, and the forks after it.
    pub resumes: u8,
    pub crashes: u8,
    pub strays: u8,
}

impl Bounds {
    pub const SMALL: Self = Self {
        tasks: 3,
        values: 2,
        resumes: 2,
        crashes: 2,
        strays: 1,
    };

    pub fn validate(&self) -> Result<(), String> {
        let fits = (1..=16).contains(&self.tasks)
            && self.values > 0
            && (1..=MAX_RESUMES).contains(&self.resumes.into());
        let limits = "the model takes 1 to 16 tasks, 1 to 8 resumes and at least 1 value";
        fits.then_some(()).ok_or(limits.into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    ReplayOnRecovery,
    IgnoreForkAnswer,
    StoreInvalid,
    NondeterministicRecovery,
    ConsumeTwice,
    ReplayPrefix,
    SecondRacer { idempotent: bool },
    RebuildState,
    ParkInMemory,
}

pub const FAULTS: [(&str, Fault); 6] = [
    ("recovery replays finished work", Fault::ReplayOnRecovery),
    ("a fork's answer is ignored", Fault::IgnoreForkAnswer),
    ("an invalid checkpoint is stored", Fault::StoreInvalid),
    (
        "recovery decides nondeterministically",
        Fault::NondeterministicRecovery,
    ),
    ("a question is consumed twice", Fault::ConsumeTwice),
    (
        "the prefix before the question replays",
        Fault::ReplayPrefix,
    ),
];

pub const COMPANIONS: [(&str, Fault); 4] = [
    ("a second racer", Fault::SecondRacer { idempotent: false }),
    (
        "a second racer and an idempotent effect",
        Fault::SecondRacer { idempotent: true },
    ),
    ("state rebuilt on recovery", Fault::RebuildState),
    ("parking in memory", Fault::ParkInMemory),
];

/// Every search is exhaustive, so a property that is not listed as violated holds under the fault.
pub fn check(bounds: Bounds, fault: Option<Fault>) -> Report {
    check_safety(&Contract {
        bounds,
        fault,
        splits_co: false,
    })
}

/// As the companions need it: with consume once in its two halves, and with liveness.
pub fn check_in_full(bounds: Bounds, fault: Option<Fault>) -> Report {
    let model = Contract {
        bounds,
        fault,
        splits_co: true,
    };
    let mut report = check_safety(&model);
    let finished = |world: &World| world.process == Process::At(bounds.tasks);
    let found = reachability::check(&model, finished, |_, action| *action != Action::Crash);
    let verdict = found.dead_end.map_or(Verdict::Holds, |states| {
        let mut trace = model.retell(&states);
        trace.push("from here, nothing finishes the run".into());
        Verdict::Violated(trace)
    });
    let name = "liveness";
    report.claims.push(Claim { name, verdict });
    report
}

fn check_safety(model: &Contract) -> Report {
    let mut known = FAULTS.iter().chain(&COMPANIONS);
    let named = known.find(|(_, fault)| model.fault == Some(*fault));
    let title = named.map_or("no fault", |(title, _)| title);
    search(model, title.into(), Until::Exhausted)
}
